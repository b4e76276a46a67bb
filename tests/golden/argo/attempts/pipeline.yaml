apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: attempts
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files 7579e13dc184', headrace-components: 'steps.py 842dccaa47d3 (flaky, record, variable)'}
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
      - {name: flaky, template: flaky}
      - {name: variable, template: variable}
      - name: record
        template: record
        depends: flaky.Succeeded && variable.Succeeded
        arguments:
          parameters: [{name: flaky_result, value: '{{tasks.flaky.outputs.parameters.result}}'}, {name: variable_result, value: '{{tasks.variable.outputs.parameters.result}}'}]
  - name: flaky
    activeDeadlineSeconds: 2220
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:flaky']
      args:
      - --headrace.plan
      - '{"target":"argo","retries":2,"timeout":600.0,"step":"flaky"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      resources: &resources {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      <<: &container
        env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        terminationMessagePath: /opt/ml/output/message
        terminationMessagePolicy: FallbackToLogsOnError
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
    retryStrategy:
      backoff: {duration: '10s'}
      expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)')) || (asInt(retries) < 2 && !(lastRetry.exitCode in ['1', '2']))"
      limit: 12
      retryPolicy: Always
    securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  - name: variable
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:variable']
      args: [--headrace.plan, '{"target":"argo","step":"variable"}', --headrace.files, /tmp, --name, GREETING]
      env:
      - {name: GREETING, value: hello there}
      - {name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}
      - {name: HEADRACE_RUN, value: '{{workflow.uid}}'}
      resources: *resources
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
      - '{"target":"argo","inputs":{"value":[{"@":["flaky_result"]},{"@":["variable_result"]}]},"sources":{"flaky_result":{"form":"int"},"variable_result":{"form":"str"}},"step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - all
      - --in.flaky_result
      - '{{inputs.parameters.flaky_result}}'
      - --in.variable_result
      - '{{inputs.parameters.variable_result}}'
      resources: {limits: {cpu: '0.5', memory: '1Gi'}, requests: {cpu: '0.5', memory: '1Gi'}}
      <<: *container
    inputs: {parameters: [{name: flaky_result}, {name: variable_result}]}
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
