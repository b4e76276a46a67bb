# PIPELINE DEFINITION
# Name: nested
# Description: nested
# Inputs:
#    state: str
#    words: list [Default: ['x', 'y']]
# Outputs:
#    file: system.Artifact
#    said: str
components:
  comp-again:
    executorLabel: exec-again
    inputDefinitions: {artifacts: {file: {artifactType: &Artifact {schemaTitle: system.Artifact, schemaVersion: '0.0.1'}}}, parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-each-for-each:
    executorLabel: exec-each-for-each
    inputDefinitions: {parameters: {params_words: {parameterType: LIST}, run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {Output: {parameterType: LIST}}}
  comp-each-read:
    executorLabel: exec-each-read
    inputDefinitions:
      artifacts: {file: {artifactType: *Artifact}}
      parameters: {run_id: {parameterType: STRING}, run_index: {parameterType: STRING}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-each-write:
    executorLabel: exec-each-write
    inputDefinitions: {parameters: {params_words: {parameterType: LIST}, run_id: {parameterType: STRING}, run_index: {parameterType: STRING}}}
    outputDefinitions: {artifacts: {file: {artifactType: *Artifact}}, parameters: {result: {parameterType: NUMBER_INTEGER}}}
  comp-for-loop-1:
    dag:
      outputs: {parameters: {pipelinechannel--each-read-result: {valueFromParameter: {outputParameterKey: result, producerSubtask: each-read}}}}
      tasks:
        each-read:
          cachingOptions: {}
          componentRef: {name: comp-each-read}
          dependentTasks: [each-write]
          inputs:
            artifacts: {file: {taskOutputArtifact: {outputArtifactKey: file, producerTask: each-write}}}
            parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}, run_index: {componentInputParameter: pipelinechannel--each-for-each-Output-loop-item}}
          taskInfo: {name: each.read}
        each-write:
          cachingOptions: {}
          componentRef: {name: comp-each-write}
          inputs:
            parameters:
              params_words: {componentInputParameter: pipelinechannel--words}
              run_id: *run_id
              run_index: {componentInputParameter: pipelinechannel--each-for-each-Output-loop-item}
          taskInfo: {name: each.write}
    inputDefinitions:
      parameters:
        pipelinechannel--each-for-each-Output: {parameterType: LIST}
        pipelinechannel--each-for-each-Output-loop-item: {parameterType: STRING}
        pipelinechannel--words: {parameterType: LIST}
    outputDefinitions: {parameters: {pipelinechannel--each-read-result: {parameterType: LIST}}}
  comp-one-read:
    executorLabel: exec-one-read
    inputDefinitions: {artifacts: {file: {artifactType: *Artifact}}, parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-one-write:
    executorLabel: exec-one-write
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {artifacts: {file: {artifactType: *Artifact}}, parameters: {result: {parameterType: NUMBER_INTEGER}}}
  comp-record:
    executorLabel: exec-record
    inputDefinitions:
      parameters:
        again_result: {parameterType: STRING}
        read_result: {parameterType: STRING}
        read_result_2: {parameterType: LIST}
        run_id: {parameterType: STRING}
        state: {parameterType: STRING}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-again:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"again"}'
        - --file
        - "{{$.inputs.artifacts['file'].path}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:read']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-each-for-each:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"items":{"@":["params_words"]}},"sources":{"params_words":{"form":"list[str]"}},"records":"s3://example-bucket/headrace","step":"each.for_each"}'
        - --in.params_words
        - "{{$.inputs.parameters['params_words']}}"
        - --step
        - each
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['Output'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'headrace.runtime.flow:positions']
        env: *env
        image: registry.example.com/project:1
        resources: {resourceCpuLimit: '1', resourceCpuRequest: '100m', resourceMemoryLimit: '1Gi', resourceMemoryRequest: '256Mi'}
    exec-each-read:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"each.read"}'
        - --file
        - "{{$.inputs.artifacts['file'].path}}"
        - --in.run_index
        - "{{$.inputs.parameters['run_index']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:read']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-each-write:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"text":{"@join":[{"@":["item"]},"!"]}},"sources":{"params_words":{"form":"list[str]"}},"items":{"@":["params_words"]},"records":"s3://example-bucket/headrace","step":"each.write"}'
        - --times
        - '2'
        - --in.run_index
        - "{{$.inputs.parameters['run_index']}}"
        - --in.params_words
        - "{{$.inputs.parameters['params_words']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --file
        - "{{$.outputs.artifacts['file'].path}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:write']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-one-read:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"one.read"}'
        - --file
        - "{{$.inputs.artifacts['file'].path}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:read']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-one-write:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"one.write"}'
        - --text
        - a!
        - --times
        - '3'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --file
        - "{{$.outputs.artifacts['file'].path}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:write']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"one":{"@":["read_result"]},"each":{"@":["read_result_2"]},"again":{"@":["again_result"]}}},"sources":{"read_result":{"form":"str"},"read_result_2":{"form":"str","all":true},"again_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - all
        - --in.read_result
        - "{{$.inputs.parameters['read_result']}}"
        - --in.read_result_2
        - "{{$.inputs.parameters['read_result_2']}}"
        - --in.again_result
        - "{{$.inputs.parameters['again_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'nested | headrace-version: 0.1.0 | headrace-code: golden, files f79b2fe4b964 | headrace-components: steps.py 842dccaa47d3 (read, record, write)'
  name: nested
root:
  dag:
    outputs:
      artifacts: {file: {artifactSelectors: [{outputArtifactKey: file, producerSubtask: one-write}]}}
      parameters: {said: {valueFromParameter: {outputParameterKey: result, producerSubtask: one-read}}}
    tasks:
      again:
        cachingOptions: {}
        componentRef: {name: comp-again}
        dependentTasks: [one-write]
        inputs:
          artifacts: {file: {taskOutputArtifact: {outputArtifactKey: file, producerTask: one-write}}}
          parameters: {run_id: *run_id}
        taskInfo: {name: again}
      each-for-each:
        cachingOptions: {}
        componentRef: {name: comp-each-for-each}
        inputs: {parameters: {params_words: {componentInputParameter: words}, run_id: *run_id}}
        taskInfo: {name: each.for_each}
      for-loop-1:
        componentRef: {name: comp-for-loop-1}
        dependentTasks: [each-for-each]
        inputs:
          parameters:
            pipelinechannel--each-for-each-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: each-for-each}}
            pipelinechannel--words: {componentInputParameter: words}
        iteratorPolicy: {parallelismLimit: 10}
        parameterIterator: {itemInput: pipelinechannel--each-for-each-Output-loop-item, items: {inputParameter: pipelinechannel--each-for-each-Output}}
        taskInfo: {name: for-loop-1}
      one-read:
        cachingOptions: {}
        componentRef: {name: comp-one-read}
        dependentTasks: [one-write]
        inputs:
          artifacts: {file: {taskOutputArtifact: {outputArtifactKey: file, producerTask: one-write}}}
          parameters: {run_id: *run_id}
        taskInfo: {name: one.read}
      one-write:
        cachingOptions: {}
        componentRef: {name: comp-one-write}
        inputs: {parameters: {run_id: *run_id}}
        taskInfo: {name: one.write}
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        dependentTasks: [again, for-loop-1, one-read]
        inputs:
          parameters:
            again_result: {taskOutputParameter: {outputParameterKey: result, producerTask: again}}
            read_result: {taskOutputParameter: {outputParameterKey: result, producerTask: one-read}}
            read_result_2: {taskOutputParameter: {outputParameterKey: pipelinechannel--each-read-result, producerTask: for-loop-1}}
            run_id: *run_id
            state: {componentInputParameter: state}
        taskInfo: {name: record}
  inputDefinitions: {parameters: {state: {parameterType: STRING}, words: {defaultValue: [x, 'y'], isOptional: true, parameterType: LIST}}}
  outputDefinitions: {artifacts: {file: {artifactType: *Artifact}}, parameters: {said: {parameterType: STRING}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-again: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-each-for-each: {activeDeadlineSeconds: '3600', securityContext: *securityContext}
        exec-each-read: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-each-write: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-one-read: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-one-write: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-record: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
