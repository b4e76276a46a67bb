apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: secrets
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files 039a78304e6c', headrace-components: 'steps.py 842dccaa47d3 (record, variable)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 604800
  arguments: {parameters: [{name: state}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag:
      tasks:
      - {name: variable, template: variable}
      - name: record
        template: record
        depends: variable.Succeeded
        arguments: {parameters: [{name: variable_result, value: '{{tasks.variable.outputs.parameters.result}}'}]}
  - name: variable
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:variable']
      args: [--headrace.plan, '{"target":"argo","hidden":["API_TOKEN"],"step":"variable"}', --headrace.files, /tmp, --name, API_TOKEN]
      env:
      - {name: API_TOKEN, valueFrom: {secretKeyRef: {name: service, key: token}}}
      - {name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}
      - {name: HEADRACE_RUN, value: '{{workflow.uid}}'}
      resources: &resources {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: &pod
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
      retryStrategy:
        backoff: {duration: '10s'}
        expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)'))"
        limit: 10
        retryPolicy: Always
  - name: record
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"@":["variable_result"]}},"sources":{"variable_result":{"form":"str"}},"step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - secret
      - --in.variable_result
      - '{{inputs.parameters.variable_result}}'
      env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
      resources: *resources
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    inputs: {parameters: [{name: variable_result}]}
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
