# PIPELINE DEFINITION
# Name: workers
# Description: workers
# Inputs:
#    dataset: str
# Outputs:
#    model: system.Model
components:
  comp-train:
    executorLabel: exec-train
    inputDefinitions: {parameters: {dataset: {parameterType: STRING}, run_id: {parameterType: STRING}}}
    outputDefinitions: {artifacts: {model: {artifactType: &Model {schemaTitle: system.Model, schemaVersion: '0.0.1'}}}, parameters: {validation: {parameterType: STRUCT}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-train:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/workers/",{"@":["run","id"]},"/checkpoints/train"]},"launch":{"name":"train","workers":2,"restarts":10,"exchange":{"@join":["s3://example-bucket/headrace/workers/",{"@":["run","id"]},"/workers"]},"pod":{"containers":[{"name":"worker","image":"registry.example.com/project:2","command":["headrace"],"ports":[{"containerPort":2222}],"env":[{"name":"AWS_REGION","value":"us-east-1"}],"resources":{"requests":{"cpu":"2","memory":"8Gi","nvidia.com/gpu":"1"},"limits":{"cpu":"8","memory":"32Gi","nvidia.com/gpu":"1"}},"volumeMounts":[{"name":"shared-memory","mountPath":"/dev/shm"}],"securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}},"terminationMessagePath":"/opt/ml/output/message","terminationMessagePolicy":"FallbackToLogsOnError"}],"nodeSelector":{"nvidia.com/gpu.present":"true"},"tolerations":[{"effect":"NoSchedule","key":"nvidia.com/gpu","operator":"Exists"}],"volumes":[{"name":"shared-memory","emptyDir":{"medium":"Memory"}}],"securityContext":{"runAsNonRoot":true,"runAsUser":1000,"seccompProfile":{"type":"RuntimeDefault"}},"terminationGracePeriodSeconds":120}},"records":"s3://example-bucket/headrace","step":"train"}'
        - --dataset
        - "{{$.inputs.parameters['dataset']}}"
        - --epochs
        - '2'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --model
        - "{{$.outputs.artifacts['model'].path}}"
        - --validation
        - "{{$.outputs.parameters['validation'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, train]
        env: [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:2
        resources: {resourceCpuLimit: '1', resourceCpuRequest: '100m', resourceMemoryLimit: '1Gi', resourceMemoryRequest: '256Mi'}
pipelineInfo: {description: 'workers | headrace-version: 0.1.0 | headrace-code: golden, files abd48e30eb3f', name: workers}
root:
  dag:
    outputs: {artifacts: {model: {artifactSelectors: [{outputArtifactKey: model, producerSubtask: train}]}}}
    tasks:
      train:
        cachingOptions: {}
        componentRef: {name: comp-train}
        inputs: {parameters: {dataset: {componentInputParameter: dataset}, run_id: {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}}}
        taskInfo: {name: train}
  inputDefinitions: {parameters: {dataset: {parameterType: STRING}}}
  outputDefinitions: {artifacts: {model: {artifactType: *Model}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms: {kubernetes: {deploymentSpec: {executors: {exec-train: {activeDeadlineSeconds: '432000', securityContext: {runAsNonRoot: true, runAsUser: '1000'}}}}}}
