apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: for-each
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files e5ce1e6b21fe', headrace-components: 'steps.py 842dccaa47d3 (join, read, record, score, write)'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  arguments: {parameters: [{name: state}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag:
      tasks:
      - {name: score, template: score}
      - {name: fixed, template: fixed, arguments: {parameters: [{name: run_index, value: '{{item}}'}]}, withItems: [0, 1]}
      - name: write-for-each
        template: write-for-each
        depends: score.Succeeded
        arguments: {parameters: [{name: score_names, value: '{{tasks.score.outputs.parameters.names}}'}]}
      - name: write
        template: write
        depends: write-for-each.Succeeded
        arguments: {parameters: [{name: run_index, value: '{{item}}'}, {name: score_names, value: '{{tasks.score.outputs.parameters.names}}'}]}
        withParam: '{{tasks.write-for-each.outputs.parameters.result}}'
      - {name: join, template: join, depends: fixed.Succeeded && fixed.AnySucceeded}
      - {name: last, template: last, depends: fixed.Succeeded && fixed.AnySucceeded}
      - name: read
        template: read
        depends: write.Succeeded && write.AnySucceeded
        arguments: {parameters: [{name: run_index, value: '{{item}}'}]}
        withParam: '{{tasks.write-for-each.outputs.parameters.result}}'
      - name: record
        template: record
        depends: read.Succeeded && read.AnySucceeded && join.Succeeded
        arguments: {parameters: [{name: join_result, value: '{{tasks.join.outputs.parameters.result}}'}]}
  - name: score
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:score']
      args: [--headrace.plan, '{"target":"argo","step":"score"}', --headrace.files, /tmp, --given, '1.0']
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
  - name: fixed
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:write']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"text":{"@":["item","text"]},"times":{"@":["item","times"]}},"items":[{"text":{"@text":"1.10"},"times":{"@text":"2"}},{"text":"no","times":{"@text":"1"}}],"step":"fixed"}'
      - --headrace.files
      - /tmp
      - --in.run_index
      - '{{inputs.parameters.run_index}}'
      - --headrace.values
      - /tmp/outputs/all-values/
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: run_index}]}
    outputs:
      artifacts:
      - {name: file, path: /tmp/outputs/file, archive: {none: {}}, s3: {key: '{{workflow.uid}}/fixed/file/{{inputs.parameters.run_index}}'}}
      - {name: all-values, path: /tmp/outputs/all-values, archive: {none: {}}, s3: {key: '{{workflow.uid}}/fixed/all-values/{{inputs.parameters.run_index}}'}}
    <<: *pod
  - name: write-for-each
    activeDeadlineSeconds: 3600
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'headrace.runtime.flow:positions']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"items":{"@":["score_names"]}},"sources":{"score_names":{"form":"list[str]"}},"step":"write.for_each"}'
      - --headrace.files
      - /tmp
      - --in.score_names
      - '{{inputs.parameters.score_names}}'
      - --step
      - write
      resources: {limits: {cpu: '1', memory: '1Gi'}, requests: {cpu: '100m', memory: '256Mi'}}
      <<: *container
    inputs: {parameters: [{name: score_names}]}
    outputs: {parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: write
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:write']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"text":{"@join":["<",{"@":["item"]},">"]}},"sources":{"score_names":{"form":"list[str]"}},"items":{"@":["score_names"]},"step":"write"}'
      - --headrace.files
      - /tmp
      - --in.run_index
      - '{{inputs.parameters.run_index}}'
      - --in.score_names
      - '{{inputs.parameters.score_names}}'
      - --headrace.values
      - /tmp/outputs/all-values/
      resources: *resources
      <<: *container
    inputs: {parameters: [{name: run_index}, {name: score_names}]}
    outputs:
      artifacts:
      - {name: file, path: /tmp/outputs/file, archive: {none: {}}, s3: {key: '{{workflow.uid}}/write/file/{{inputs.parameters.run_index}}'}}
      - {name: all-values, path: /tmp/outputs/all-values, archive: {none: {}}, s3: {key: '{{workflow.uid}}/write/all-values/{{inputs.parameters.run_index}}'}}
    <<: *pod
  - name: join
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:join']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"files":{"@":["fixed_file"]}},"sources":{"fixed_file":{"form":"path","all":true}},"step":"join"}'
      - --headrace.files
      - /tmp
      resources: *resources
      <<: *container
    inputs:
      artifacts: [{name: fixed_file, path: /tmp/inputs/fixed_file, archive: {none: {}}, mode: 493, recurseMode: true, s3: {key: '{{workflow.uid}}/fixed/file'}}]
    outputs: {artifacts: [{name: joined, path: /tmp/outputs/joined, archive: {none: {}}}], parameters: [{name: result, valueFrom: {path: /tmp/outputs/result}}]}
    <<: *pod
  - name: last
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args: [--headrace.plan, '{"target":"argo","step":"last"}', --headrace.files, /tmp, --state, '{{workflow.parameters.state}}', --name, last]
      resources: *resources
      <<: *container
    <<: *pod
  - name: read
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:read']
      args:
      - --headrace.plan
      - '{"target":"argo","step":"read"}'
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
        s3: {key: '{{workflow.uid}}/write/file/{{inputs.parameters.run_index}}'}
      parameters: [{name: run_index}]
    outputs:
      artifacts: [{name: all-values, path: /tmp/outputs/all-values, archive: {none: {}}, s3: {key: '{{workflow.uid}}/read/all-values/{{inputs.parameters.run_index}}'}}]
    <<: *pod
  - name: record
    activeDeadlineSeconds: 86400
    container:
      image: registry.example.com/project:1
      command: [headrace, step, 'steps.py:record']
      args:
      - --headrace.plan
      - '{"target":"argo","inputs":{"value":[{"@":["write_values","result"]},{"@":["read_values","result"]},{"@":["join_result"]}]},"sources":{"write_values":{"form":"values","all":true},"read_values":{"form":"values","all":true},"join_result":{"form":"str"}},"step":"record"}'
      - --headrace.files
      - /tmp
      - --state
      - '{{workflow.parameters.state}}'
      - --name
      - all
      - --in.join_result
      - '{{inputs.parameters.join_result}}'
      resources: *resources
      <<: *container
    inputs:
      artifacts:
      - {name: write_values, path: /tmp/inputs/write_values, mode: 493, recurseMode: true, s3: {key: '{{workflow.uid}}/write/all-values'}}
      - {name: read_values, path: /tmp/inputs/read_values, mode: 493, recurseMode: true, s3: {key: '{{workflow.uid}}/read/all-values'}}
      parameters: [{name: join_result}]
    <<: *pod
  ttlStrategy: {secondsAfterCompletion: 2592000}
