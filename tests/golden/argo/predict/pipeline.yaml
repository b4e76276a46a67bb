apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  annotations:
    workflows.argoproj.io/description: Raw data through a model, to a prediction for each row or file.
  labels:
    app.kubernetes.io/managed-by: headrace
  name: predict
  namespace: argo
spec:
  arguments:
    parameters:
    - description: A model, a version in a registry, or a registry for its live version.
      name: model
    - description: A table, a folder of images, or a manifest of arrays.
      name: data
    - description: Columns to copy beside the predictions.
      name: keep
      value: '[]'
    - enum:
      - csv
      - parquet
      name: format
      value: csv
    - description: Only if not UTF-8, UTF-16 or Windows-1252.
      name: encoding
      value: 'null'
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - dag:
      tasks:
      - arguments:
          parameters:
          - name: model
            value: '{{workflow.parameters.model}}'
          - name: data
            value: '{{workflow.parameters.data}}'
          - name: keep
            value: '{{workflow.parameters.keep}}'
          - name: format
            value: '{{workflow.parameters.format}}'
          - name: encoding
            value: '{{workflow.parameters.encoding}}'
          - name: run_id
            value: '{{workflow.uid}}'
        name: predict
        template: predict
    name: main
    outputs:
      artifacts:
      - from: '{{tasks.predict.outputs.artifacts.predictions}}'
        name: predictions
      - from: '{{tasks.predict.outputs.artifacts.masks}}'
        name: masks
      parameters:
      - name: rows
        valueFrom:
          parameter: '{{tasks.predict.outputs.parameters.rows}}'
  - container:
      args:
      - --headrace.plan
      - '{"target":"argo"}'
      - --model
      - '{{inputs.parameters.model}}'
      - --data
      - '{{inputs.parameters.data}}'
      - --keep
      - '{{inputs.parameters.keep}}'
      - --format
      - '{{inputs.parameters.format}}'
      - --encoding
      - '{{inputs.parameters.encoding}}'
      - --in.run_id
      - '{{inputs.parameters.run_id}}'
      - --predictions
      - /tmp/headrace/outputs/predictions
      - --masks
      - /tmp/headrace/outputs/masks
      - --rows
      - /tmp/headrace/outputs/rows
      command:
      - headrace
      - step
      - predict
      image: registry.example.com/ml/headrace-cpu:0.1.0
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    inputs:
      parameters:
      - name: model
      - name: data
      - name: keep
      - name: format
      - name: encoding
      - name: run_id
    name: predict
    outputs:
      artifacts:
      - archive:
          none: {}
        name: predictions
        path: /tmp/headrace/outputs/predictions
      - archive:
          none: {}
        name: masks
        path: /tmp/headrace/outputs/masks
      parameters:
      - name: rows
        valueFrom:
          path: /tmp/headrace/outputs/rows
    podSpecPatch: '{"initContainers": [{"name": "init", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}], "containers": [{"name": "wait", "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}]}'
    retryStrategy:
      backoff:
        duration: '10s'
      expression: '(lastRetry.message matches ''^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)'') || (lastRetry.exitCode == ''143'' && !(lastRetry.message matches ''^(Pod was active on the node longer|Step exceeded its deadline)''))'
      limit: 10
      retryPolicy: Always
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      seccompProfile:
        type: RuntimeDefault
