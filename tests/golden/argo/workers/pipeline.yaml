apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: workers
  annotations: {headrace-version: '0.1.0', headrace-code: 'golden, files abd48e30eb3f'}
  labels: {app.kubernetes.io/managed-by: headrace}
  namespace: argo
spec:
  activeDeadlineSeconds: 604800
  arguments: {parameters: [{name: dataset}]}
  entrypoint: main
  serviceAccountName: argo-workflow
  templates:
  - name: main
    dag: {tasks: [{name: train, template: train}]}
    outputs: {artifacts: [{name: model, from: '{{tasks.train.outputs.artifacts.model}}'}]}
  - name: train
    activeDeadlineSeconds: 432000
    container:
      image: registry.example.com/project:2
      command: [headrace, step, train]
      args:
      - --headrace.plan
      - '{"target":"argo","gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/workers/",{"@":["run","id"]},"/checkpoints/train"]},"launch":{"name":"train","workers":2,"restarts":10,"exchange":{"@join":["s3://example-bucket/headrace/workers/",{"@":["run","id"]},"/workers"]},"pod":{"containers":[{"name":"worker","image":"registry.example.com/project:2","command":["headrace"],"ports":[{"containerPort":2222}],"resources":{"requests":{"cpu":"2","memory":"8Gi","nvidia.com/gpu":"1"},"limits":{"cpu":"8","memory":"32Gi","nvidia.com/gpu":"1"}},"volumeMounts":[{"name":"shared-memory","mountPath":"/dev/shm"}],"securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}},"terminationMessagePath":"/opt/ml/output/message","terminationMessagePolicy":"FallbackToLogsOnError"}],"nodeSelector":{"nvidia.com/gpu.present":"true"},"tolerations":[{"effect":"NoSchedule","key":"nvidia.com/gpu","operator":"Exists"}],"volumes":[{"name":"shared-memory","emptyDir":{"medium":"Memory"}}],"securityContext":{"runAsNonRoot":true,"runAsUser":1000,"seccompProfile":{"type":"RuntimeDefault"}},"terminationGracePeriodSeconds":120}},"step":"train"}'
      - --headrace.files
      - /tmp
      - --dataset
      - '{{workflow.parameters.dataset}}'
      - --epochs
      - '2'
      env:
      - {name: ARGO_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: HEADRACE_RECORDS, value: 's3://example-bucket/headrace'}
      - {name: HEADRACE_RUN, value: '{{workflow.uid}}'}
      resources: {limits: {cpu: '1', memory: '1Gi'}, requests: {cpu: '100m', memory: '256Mi'}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      terminationMessagePath: /opt/ml/output/message
      terminationMessagePolicy: FallbackToLogsOnError
    outputs:
      artifacts: [{name: model, path: /tmp/outputs/model, archive: {none: {}}}]
      parameters: [{name: validation, valueFrom: {path: /tmp/outputs/validation}}]
    podSpecPatch: '{"terminationGracePeriodSeconds":120,"initContainers":[{"name":"init","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}],"containers":[{"name":"wait","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}'
    retryStrategy:
      backoff: {duration: '10s'}
      expression: "(lastRetry.message matches '^(pod deleted|Pod was terminated in response to imminent node shutdown|Pod was rejected)') || (lastRetry.exitCode == '143' && !(lastRetry.message matches '^(Pod was active on the node longer|Step exceeded its deadline)'))"
      limit: 10
      retryPolicy: Always
    securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  ttlStrategy: {secondsAfterCompletion: 2592000}
