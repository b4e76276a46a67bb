apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: scheduled
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files 7f040efec65b', headrace-components: steps.py 842dccaa47d3 (record)}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 604800
  arguments: {parameters: [{name: state, value: /state}, {name: data}, {name: headrace_tick, value: now}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - {name: main, dag: {tasks: [{name: record, template: record}]}}
  - name: record
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"name":{"@join":["day-",{"@":["run","date"]}]},"value":[{"@":["params_data"]},{"@":["run","time"]}]},"sources":{"params_data":{"form":"str","ticks":true}},"zone":"Europe/Berlin","step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --in.run_time
      - '{{workflow.parameters.headrace_tick}}'
      - --in.run_start
      - '{{workflow.creationTimestamp}}'
      - --in.params_data
      - '{{workflow.parameters.data}}'
      env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
      resources: {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
    retryStrategy:
      backoff: {duration: '10s'}
      expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)'))"
      limit: 10
      retryPolicy: Always
    securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  ttlStrategy: {secondsAfterCompletion: 2592000}
