# PIPELINE DEFINITION
# Name: on-exit
# Description: on_exit
# Inputs:
#    state: str
components:
  comp-exit-handler-1:
    dag:
      tasks:
        flaky:
          cachingOptions: {}
          componentRef: {name: comp-flaky}
          inputs: {parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}, state: {componentInputParameter: pipelinechannel--state}}}
          taskInfo: {name: flaky}
        never:
          cachingOptions: {}
          componentRef: {name: comp-never}
          dependentTasks: [flaky]
          inputs: {parameters: {run_id: *run_id, state: {componentInputParameter: pipelinechannel--state}}}
          taskInfo: {name: never}
    inputDefinitions: {parameters: {pipelinechannel--state: {parameterType: STRING}}}
  comp-flaky:
    executorLabel: exec-flaky
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: NUMBER_INTEGER}}}
  comp-never: {executorLabel: exec-never, inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}}}}
  comp-on-exit-step:
    executorLabel: exec-on-exit-step
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, run_status: {isOptional: true, parameterType: TASK_FINAL_STATUS}, state: {parameterType: STRING}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-flaky:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"flaky"}'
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
    exec-never:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"never"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - never
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-on-exit-step:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["run","status"]}},"records":"s3://example-bucket/headrace","step":"on_exit","job":"on-exit-step"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - exit
        - --in.run_status
        - "{{$.inputs.parameters['run_status']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'on_exit | headrace-version: 0.1.0 | headrace-code: golden, files 43fab96666df | headrace-components: steps.py 842dccaa47d3 (flaky, record)'
  name: on-exit
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef: {name: comp-exit-handler-1}
        inputs: {parameters: {pipelinechannel--state: {componentInputParameter: state}}}
        taskInfo: {name: exit-handler-1}
      on-exit-step:
        cachingOptions: {}
        componentRef: {name: comp-on-exit-step}
        dependentTasks: [exit-handler-1]
        inputs:
          parameters:
            run_id: *run_id
            run_status: {taskFinalStatus: {producerTask: exit-handler-1}}
            state: {componentInputParameter: state}
        taskInfo: {name: on_exit}
        triggerPolicy: {strategy: ALL_UPSTREAM_TASKS_COMPLETED}
  inputDefinitions: {parameters: {state: {parameterType: STRING}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-flaky: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-never: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-on-exit-step: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
