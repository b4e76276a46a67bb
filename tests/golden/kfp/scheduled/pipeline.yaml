# PIPELINE DEFINITION
# Name: scheduled
# Description: scheduled
# Inputs:
#    data: str
#    state: str [Default: '/state']
components:
  comp-record:
    executorLabel: exec-record
    inputDefinitions:
      parameters: {params_data: {parameterType: STRING}, run_id: {parameterType: STRING}, run_time: {parameterType: STRING}, state: {parameterType: STRING}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"name":{"@join":["day-",{"@":["run","date"]}]},"value":[{"@":["params_data"]},{"@":["run","time"]}]},"sources":{"params_data":{"form":"str","ticks":true}},"zone":"Europe/Berlin","records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --in.run_time
        - "{{$.inputs.parameters['run_time']}}"
        - --in.params_data
        - "{{$.inputs.parameters['params_data']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
pipelineInfo:
  description: 'scheduled | headrace-version: 0.1.0 | headrace-code: golden, files 7f040efec65b | headrace-components: steps.py 842dccaa47d3 (record)'
  name: scheduled
root:
  dag:
    tasks:
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        inputs:
          parameters:
            params_data: {componentInputParameter: data}
            run_id: {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}
            run_time: {runtimeValue: {constant: '{{$.pipeline_job_schedule_time_utc}}'}}
            state: {componentInputParameter: state}
        taskInfo: {name: record}
  inputDefinitions: {parameters: {data: {parameterType: STRING}, state: {defaultValue: /state, isOptional: true, parameterType: STRING}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms: {kubernetes: {deploymentSpec: {executors: {exec-record: {activeDeadlineSeconds: '86400', securityContext: {runAsNonRoot: true, runAsUser: '1000'}}}}}}
