apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: nested
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files f79b2fe4b964', headrace-components: 'steps.py 842dccaa47d3 (read, record, write)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  arguments: {parameters: [{name: state}, {name: words, value: '["x", "y"]'}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag:
      tasks:
      - {name: one-write, template: one-write}
      - name: one-read
        template: one-read
        depends: one-write.Succeeded
        arguments: {artifacts: [{name: file, from: '{{tasks.one-write.outputs.artifacts.file}}'}]}
      - {name: each-for-each, template: each-for-each}
      - name: each-write
        template: each-write
        depends: each-for-each.Succeeded
        arguments: {parameters: [{name: run_index, value: '{{item}}'}]}
        withParam: '{{tasks.each-for-each.outputs.parameters.result}}'
      - name: each-read
        template: each-read
        depends: each-write.Succeeded && each-write.AnySucceeded
        arguments: {parameters: [{name: run_index, value: '{{item}}'}]}
        withParam: '{{tasks.each-for-each.outputs.parameters.result}}'
      - name: again
        template: again
        depends: one-write.Succeeded
        arguments: {artifacts: [{name: file, from: '{{tasks.one-write.outputs.artifacts.file}}'}]}
      - name: record
        template: record
        depends: one-read.Succeeded && each-read.Succeeded && each-read.AnySucceeded && again.Succeeded
        arguments:
          parameters: [{name: read_result, value: '{{tasks.one-read.outputs.parameters.result}}'}, {name: again_result, value: '{{tasks.again.outputs.parameters.result}}'}]
    outputs:
      artifacts: [{name: file, from: '{{tasks.one-write.outputs.artifacts.file}}'}]
      parameters: [{name: said, valueFrom: {parameter: '{{tasks.one-read.outputs.parameters.result}}'}}]
  - name: one-write
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:write']
      args: [--headrace.plan, '{"target":"argo","step":"one.write"}', --headrace.files, /tmp, --text, a!, --times, '3']
      resources: &resources {limits: {cpu: '4', memory: '16Gi'}, requests: {cpu: '1', memory: '2Gi'}}
      <<: &container
        env: [{name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}, {name: HEADRACE_RUN, value: '{{workflow.uid}}'}]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        terminationMessagePath: /opt/ml/output/message
        terminationMessagePolicy: FallbackToLogsOnError
    outputs: {artifacts: [{name: file, path: /tmp/outputs/file, archive: {none: {}}}], parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: &pod
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
      retryStrategy:
        backoff: {duration: '10s'}
        expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)'))"
        limit: 10
        retryPolicy: Always
  - name: one-read
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:read']
      args: [--headrace.plan, '{"target":"argo","step":"one.read"}', --headrace.files, /tmp]
      resources: *resources
      <<: *container
    inputs: {artifacts: [{name: file, path: /tmp/inputs/file, archive: {none: {}}, mode: 493, recurseMode: true}]}
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: each-for-each
    activeDeadlineSeconds: 3600
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'headrace.runtime.flow:positions']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"items":{"@":["params_words"]}},"sources":{"params_words":{"form":"list[str]"}},"step":"each.for_each"}'
      - --headrace.files
      - /tmp
      - --in.params_words
      - '{{workflow.parameters.words}}'
      - --step
      - each
      resources: {limits: {cpu: '1', memory: '1Gi'}, requests: {cpu: '100m', memory: '256Mi'}}
      <<: *container
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: each-write
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:write']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"text":{"@join":[{"@":["item"]},"!"]}},"sources":{"params_words":{"form":"list[str]"}},"items":{"@":["params_words"]},"step":"each.write"}'
      - --headrace.files
      - /tmp
      - --times
      - '2'
      - --in.run_index
      - '{{inputs.parameters.run_index}}'
      - --in.params_words
      - '{{workflow.parameters.words}}'
      - --headrace.values
      - /tmp/outputs/all-values/
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: run_index}]}
    outputs:
      artifacts:
      - {name: file, path: /tmp/outputs/file, archive: {none: {}}, s3: {key: '{{workflow.uid}}/each-write/file/{{inputs.parameters.run_index}}'}}
      - name: all-values
        path: /tmp/outputs/all-values
        archive: {none: {}}
        s3: {key: '{{workflow.uid}}/each-write/all-values/{{inputs.parameters.run_index}}'}
    <<: *pod
  - name: each-read
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:read']
      args:
      - --headrace.plan
      - '{"target":"argo","step":"each.read"}'
      - --headrace.files
      - /tmp
      - --in.run_index
      - '{{inputs.parameters.run_index}}'
      - --headrace.values
      - /tmp/outputs/all-values/
      resources: *resources
      <<: *container
    inputs:
      artifacts:
      - name: file
        path: /tmp/inputs/file
        archive: {none: {}}
        mode: 493
        recurseMode: true
        s3: {key: '{{workflow.uid}}/each-write/file/{{inputs.parameters.run_index}}'}
      parameters: [{name: run_index}]
    outputs:
      artifacts:
      - name: all-values
        path: /tmp/outputs/all-values
        archive: {none: {}}
        s3: {key: '{{workflow.uid}}/each-read/all-values/{{inputs.parameters.run_index}}'}
    <<: *pod
  - name: again
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:read']
      args: [--headrace.plan, '{"target":"argo","step":"again"}', --headrace.files, /tmp]
      resources: *resources
      <<: *container
    inputs: {artifacts: [{name: file, path: /tmp/inputs/file, archive: {none: {}}, mode: 493, recurseMode: true}]}
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: record
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":{"one":{"@":["read_result"]},"each":{"@":["read_values","result"]},"again":{"@":["again_result"]}}},"sources":{"read_result":{"form":"str"},"read_values":{"form":"values","all":true},"again_result":{"form":"str"}},"step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - all
      - --in.read_result
      - '{{inputs.parameters.read_result}}'
      - --in.again_result
      - '{{inputs.parameters.again_result}}'
      resources: *resources
      <<: *container
    inputs:
      artifacts: [{name: read_values, path: /tmp/inputs/read_values, mode: 493, recurseMode: true, s3: {key: '{{workflow.uid}}/each-read/all-values'}}]
      parameters: [{name: read_result}, {name: again_result}]
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
