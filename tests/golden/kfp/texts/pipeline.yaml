# PIPELINE DEFINITION
# Name: texts
# Description: texts
# Inputs:
#    flag: bool [Default: False]
#    long: str [Default: '0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789']
#    none: str [Default: 'null']
#    odd: dict [Default: {"it's": [1.0, 2.5, 'percent:%7B%7Bx%7D%7D']}]
#    state: str
#    text: str [Default: 'percent:a%20%22b%22%20%27c%27%20%24%28HOME%29%20%24%24%20%7B%7Bworkflow.name%7D%7D%20%24%7B%7Binputs.x%7D%7D%3B%20%60id%60%20%5C%20%C3%A9%0A']
components:
  comp-empty:
    executorLabel: exec-empty
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-literal:
    executorLabel: exec-literal
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-record:
    executorLabel: exec-record
    inputDefinitions:
      parameters:
        empty_result: {parameterType: STRING}
        literal_result: {parameterType: STRING}
        params_flag: {parameterType: BOOLEAN}
        params_long: {parameterType: STRING}
        params_none: {parameterType: STRING}
        params_odd: {parameterType: STRUCT}
        run_id: {parameterType: STRING}
        same_result: {parameterType: STRING}
        state: {parameterType: STRING}
  comp-same:
    executorLabel: exec-same
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, text: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-empty:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"empty"}'
        - --text
        - 'percent:'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:same']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-literal:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"literal"}'
        - --text
        - percent:--text%20%27%24%28x%29%27%20%7B%7By%7D%7D%200123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:same']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":[{"@":["same_result"]},{"@join":["<",{"@":["same_result"]},">"]},{"@":["literal_result"]},{"@":["empty_result"]},{"@":["params_long"]},{"@":["params_flag"]},{"@":["params_none"]},{"@":["params_odd"]},"null","12",12]},"sources":{"same_result":{"form":"str"},"literal_result":{"form":"str"},"empty_result":{"form":"str"},"params_long":{"form":"str"},"params_flag":{"form":"bool"},"params_none":{"form":"int","null":true},"params_odd":{"form":"dict"}},"records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - all
        - --in.same_result
        - "{{$.inputs.parameters['same_result']}}"
        - --in.literal_result
        - "{{$.inputs.parameters['literal_result']}}"
        - --in.empty_result
        - "{{$.inputs.parameters['empty_result']}}"
        - --in.params_long
        - "{{$.inputs.parameters['params_long']}}"
        - --in.params_flag
        - "{{$.inputs.parameters['params_flag']}}"
        - --in.params_none
        - "{{$.inputs.parameters['params_none']}}"
        - --in.params_odd
        - "{{$.inputs.parameters['params_odd']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-same:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"same"}'
        - --text
        - "{{$.inputs.parameters['text']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:same']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'texts | headrace-version: 0.1.0 | headrace-code: golden, files c68a4e5d650d | headrace-components: steps.py 842dccaa47d3 (record, same)'
  name: texts
root:
  dag:
    tasks:
      empty:
        cachingOptions: {}
        componentRef: {name: comp-empty}
        inputs: {parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}}}
        taskInfo: {name: empty}
      literal:
        cachingOptions: {}
        componentRef: {name: comp-literal}
        inputs: {parameters: {run_id: *run_id}}
        taskInfo: {name: literal}
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        dependentTasks: [empty, literal, same]
        inputs:
          parameters:
            empty_result: {taskOutputParameter: {outputParameterKey: result, producerTask: empty}}
            literal_result: {taskOutputParameter: {outputParameterKey: result, producerTask: literal}}
            params_flag: {componentInputParameter: flag}
            params_long: {componentInputParameter: long}
            params_none: {componentInputParameter: none}
            params_odd: {componentInputParameter: odd}
            run_id: *run_id
            same_result: {taskOutputParameter: {outputParameterKey: result, producerTask: same}}
            state: {componentInputParameter: state}
        taskInfo: {name: record}
      same:
        cachingOptions: {}
        componentRef: {name: comp-same}
        inputs: {parameters: {run_id: *run_id, text: {componentInputParameter: text}}}
        taskInfo: {name: same}
  inputDefinitions:
    parameters:
      flag: {defaultValue: false, isOptional: true, parameterType: BOOLEAN}
      long:
        defaultValue: '0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789'
        isOptional: true
        parameterType: STRING
      none: {defaultValue: 'null', isOptional: true, parameterType: STRING}
      odd: {defaultValue: {it's: [1.0, 2.5, 'percent:%7B%7Bx%7D%7D']}, isOptional: true, parameterType: STRUCT}
      state: {parameterType: STRING}
      text:
        defaultValue: percent:a%20%22b%22%20%27c%27%20%24%28HOME%29%20%24%24%20%7B%7Bworkflow.name%7D%7D%20%24%7B%7Binputs.x%7D%7D%3B%20%60id%60%20%5C%20%C3%A9%0A
        isOptional: true
        parameterType: STRING
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-empty: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-literal: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-record: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-same: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
