# PIPELINE DEFINITION
# Name: attempts
# Description: attempts
# Inputs:
#    state: str
components:
  comp-flaky:
    executorLabel: exec-flaky
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: NUMBER_INTEGER}}}
  comp-record:
    executorLabel: exec-record
    inputDefinitions:
      parameters:
        flaky_result: {parameterType: NUMBER_INTEGER}
        run_id: {parameterType: STRING}
        state: {parameterType: STRING}
        variable_result: {parameterType: STRING}
  comp-variable:
    executorLabel: exec-variable
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-flaky:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","retries":2,"timeout":600.0,"records":"s3://example-bucket/headrace","step":"flaky"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:flaky']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":[{"@":["flaky_result"]},{"@":["variable_result"]}]},"sources":{"flaky_result":{"form":"int"},"variable_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - all
        - --in.flaky_result
        - "{{$.inputs.parameters['flaky_result']}}"
        - --in.variable_result
        - "{{$.inputs.parameters['variable_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: {resourceCpuLimit: '0.5', resourceCpuRequest: '0.5', resourceMemoryLimit: '1Gi', resourceMemoryRequest: '1Gi'}
    exec-variable:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"variable"}'
        - --name
        - GREETING
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:variable']
        env: [{name: AWS_REGION, value: us-east-1}, {name: GREETING, value: hello there}]
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'attempts | headrace-version: 0.1.0 | headrace-code: golden, files 7579e13dc184 | headrace-components: steps.py 842dccaa47d3 (flaky, record, variable)'
  name: attempts
root:
  dag:
    tasks:
      flaky:
        cachingOptions: {}
        componentRef: {name: comp-flaky}
        inputs: {parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}, state: {componentInputParameter: state}}}
        taskInfo: {name: flaky}
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        dependentTasks: [flaky, variable]
        inputs:
          parameters:
            flaky_result: {taskOutputParameter: {outputParameterKey: result, producerTask: flaky}}
            run_id: *run_id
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
        exec-flaky: {activeDeadlineSeconds: '2220', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-record: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-variable: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
