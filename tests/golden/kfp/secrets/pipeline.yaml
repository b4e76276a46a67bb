# PIPELINE DEFINITION
# Name: secrets
# Description: secrets
# Inputs:
#    state: str
components:
  comp-record:
    executorLabel: exec-record
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}, variable_result: {parameterType: STRING}}}
  comp-variable:
    executorLabel: exec-variable
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["variable_result"]}},"sources":{"variable_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - secret
        - --in.variable_result
        - "{{$.inputs.parameters['variable_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-variable:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","hidden":["API_TOKEN"],"step":"variable"}'
        - --name
        - API_TOKEN
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:variable']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'secrets | headrace-version: 0.1.0 | headrace-code: golden, files 039a78304e6c | headrace-components: steps.py 842dccaa47d3 (record, variable)'
  name: secrets
root:
  dag:
    tasks:
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        dependentTasks: [variable]
        inputs:
          parameters:
            run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}
            state: {componentInputParameter: state}
            variable_result: {taskOutputParameter: {outputParameterKey: result, producerTask: variable}}
        taskInfo: {name: record}
      variable:
        cachingOptions: {}
        componentRef: {name: comp-variable}
        inputs: {parameters: {run_id: *run_id}}
        taskInfo: {name: variable}
  inputDefinitions: {parameters: {state: {parameterType: STRING}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-record: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-variable:
          activeDeadlineSeconds: '86400'
          secretAsEnv:
          - {keyToEnv: [{envVar: API_TOKEN, secretKey: token}], optional: false, secretName: service, secretNameParameter: {runtimeValue: {constant: service}}}
          securityContext: *securityContext
