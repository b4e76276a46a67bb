apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: texts
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files c68a4e5d650d', headrace-components: 'steps.py 842dccaa47d3 (record, same)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 604800
  arguments:
    parameters:
    - {name: state}
    - name: text
      value: percent:a%20%22b%22%20%27c%27%20%24%28HOME%29%20%24%24%20%7B%7Bworkflow.name%7D%7D%20%24%7B%7Binputs.x%7D%7D%3B%20%60id%60%20%5C%20%C3%A9%0A
    - name: long
      value: '0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789'
    - {name: flag, value: 'false'}
    - {name: none, value: 'null'}
    - {name: odd, value: '{"it''s": [1, 2.5, "percent:%7B%7Bx%7D%7D"]}'}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag:
      tasks:
      - {name: same, template: same}
      - {name: literal, template: literal}
      - {name: empty, template: empty}
      - name: record
        template: record
        depends: same.Succeeded && literal.Succeeded && empty.Succeeded
        arguments:
          parameters:
          - {name: same_result, value: '{{tasks.same.outputs.parameters.result}}'}
          - {name: literal_result, value: '{{tasks.literal.outputs.parameters.result}}'}
          - {name: empty_result, value: '{{tasks.empty.outputs.parameters.result}}'}
  - name: same
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:same']
      args: [--headrace.plan, '{"target":"argo","step":"same"}', --headrace.files, /tmp, --text, '{{workflow.parameters.text}}']
      resources: &resources {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      <<: &container
        env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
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
  - name: literal
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:same']
      args:
      - --headrace.plan
      - '{"target":"argo","step":"literal"}'
      - --headrace.files
      - /tmp
      - --text
      - percent:--text%20%27%24%28x%29%27%20%7B%7By%7D%7D%200123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789
      resources: *resources
      <<: *container
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: empty
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:same']
      args: [--headrace.plan, '{"target":"argo","step":"empty"}', --headrace.files, /tmp, --text, 'percent:']
      resources: *resources
      <<: *container
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: record
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":[{"@":["same_result"]},{"@join":["<",{"@":["same_result"]},">"]},{"@":["literal_result"]},{"@":["empty_result"]},{"@":["params_long"]},{"@":["params_flag"]},{"@":["params_none"]},{"@":["params_odd"]},"null","12",12]},"sources":{"same_result":{"form":"str"},"literal_result":{"form":"str"},"empty_result":{"form":"str"},"params_long":{"form":"str"},"params_flag":{"form":"bool"},"params_none":{"form":"int","null":true},"params_odd":{"form":"dict"}},"step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - all
      - --in.same_result
      - '{{inputs.parameters.same_result}}'
      - --in.literal_result
      - '{{inputs.parameters.literal_result}}'
      - --in.empty_result
      - '{{inputs.parameters.empty_result}}'
      - --in.params_long
      - '{{workflow.parameters.long}}'
      - --in.params_flag
      - '{{workflow.parameters.flag}}'
      - --in.params_none
      - '{{workflow.parameters.none}}'
      - --in.params_odd
      - '{{workflow.parameters.odd}}'
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: same_result}, {name: literal_result}, {name: empty_result}]}
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
