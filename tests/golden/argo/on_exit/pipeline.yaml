apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: on-exit
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files 43fab96666df', headrace-components: 'steps.py 842dccaa47d3 (flaky, record)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 604800
  arguments: {parameters: [{name: state}]}
  entrypoint: main
  onExit: main-exit
  serviceAccountName: argo-workflow
  templates:
  - {name: main, dag: {tasks: [{name: flaky, template: flaky}, {name: never, template: never, depends: flaky.Succeeded}]}}
  - name: flaky
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:flaky']
      args: [--headrace.plan, '{"target":"argo","step":"flaky"}', --headrace.files, /tmp, --state, '{{workflow.parameters.state}}']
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
  - name: never
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args: [--headrace.plan, '{"target":"argo","step":"never"}', --headrace.files, /tmp, --state, '{{workflow.parameters.state}}', --name, never]
      resources: *resources
      <<: *container
    <<: *pod
  - name: on-exit
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"@":["run","status"]}},"step":"on_exit"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - exit
      - --in.run_status
      - '{{workflow.status}}'
      resources: *resources
      <<: *container
    <<: *pod
  - {name: main-exit, dag: {tasks: [{name: on-exit, template: on-exit}]}}
  ttlStrategy: {secondsAfterCompletion: 2592000}
