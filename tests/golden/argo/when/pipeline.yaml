apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: when
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files 4176d5ece670', headrace-components: 'steps.py 842dccaa47d3 (record, same, score)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 608400
  arguments: {parameters: [{name: state}, {name: auc, value: '0.92'}, {name: extra, value: 'false'}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag:
      tasks:
      - {name: score, template: score}
      - {name: wished, template: wished, when: "{{=lower(workflow.parameters['extra']) == 'true'}}"}
      - {name: high, template: high, depends: score.Succeeded, when: "{{=asFloat(tasks['score'].outputs.parameters['auc']) >= 0.9}}"}
      - name: low-when
        template: low-when
        depends: score.Succeeded
        arguments: {parameters: [{name: score_metrics, value: '{{tasks.score.outputs.parameters.metrics}}'}]}
      - {name: low, template: low, depends: low-when.Succeeded, when: "{{=lower(tasks['low-when'].outputs.parameters['result']) == 'true'}}"}
      - name: after-high
        template: after-high
        depends: high.Succeeded
        when: "{{=lower(tasks['score'].outputs.parameters['good']) == 'true'}}"
        arguments: {parameters: [{name: high_result, value: '{{tasks.high.outputs.parameters.result}}'}]}
      - name: after-low
        template: after-low
        depends: low.Succeeded
        arguments: {parameters: [{name: low_result, value: '{{tasks.low.outputs.parameters.result}}'}]}
      - {name: also, template: also, depends: low.Succeeded}
  - name: score
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:score']
      args: [--headrace.plan, '{"target":"argo","step":"score"}', --headrace.files, /tmp, --given, '{{workflow.parameters.auc}}']
      resources: &resources {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      <<: &container
        env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        terminationMessagePath: /opt/ml/output/message
        terminationMessagePolicy: FallbackToLogsOnError
    outputs:
      parameters:
      - {name: auc, valueFrom: {path: /tmp/outputs/auc}}
      - {name: good, valueFrom: {path: /tmp/outputs/good}}
      - {name: metrics, valueFrom: {path: /tmp/outputs/metrics}}
      - {name: names, valueFrom: {path: /tmp/outputs/names}}
    <<: &pod
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
      retryStrategy:
        backoff: {duration: '10s'}
        expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)'))"
        limit: 10
        retryPolicy: Always
  - name: wished
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args: [--headrace.plan, '{"target":"argo","step":"wished"}', --headrace.files, /tmp, --state, '{{workflow.parameters.state}}', --name, wished]
      resources: *resources
      <<: *container
    <<: *pod
  - name: high
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:same']
      args: [--headrace.plan, '{"target":"argo","step":"high"}', --headrace.files, /tmp, --text, high]
      resources: *resources
      <<: *container
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: low-when
    activeDeadlineSeconds: 3600
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'headrace.runtime.flow:holds']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"@":["score_metrics","auc"]}},"sources":{"score_metrics":{"form":"dict"}},"step":"low.when"}'
      - --headrace.files
      - /tmp
      - --in.score_metrics
      - '{{inputs.parameters.score_metrics}}'
      - --operator
      - '<'
      - --literal
      - '0.9'
      resources: {limits: {cpu: '1', memory: '1Gi'}, requests: {cpu: '100m', memory: '256Mi'}}
      <<: *container
    inputs: {parameters: [{name: score_metrics}]}
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: low
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:same']
      args: [--headrace.plan, '{"target":"argo","step":"low"}', --headrace.files, /tmp, --text, low]
      resources: *resources
      <<: *container
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: after-high
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"@":["high_result"]}},"sources":{"high_result":{"form":"str"}},"step":"after_high"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - high
      - --in.high_result
      - '{{inputs.parameters.high_result}}'
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: high_result}]}
    <<: *pod
  - name: after-low
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"@":["low_result"]}},"sources":{"low_result":{"form":"str"}},"step":"after_low"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - low
      - --in.low_result
      - '{{inputs.parameters.low_result}}'
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: low_result}]}
    <<: *pod
  - name: also
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args: [--headrace.plan, '{"target":"argo","step":"also"}', --headrace.files, /tmp, --state, '{{workflow.parameters.state}}', --name, also]
      resources: *resources
      <<: *container
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
