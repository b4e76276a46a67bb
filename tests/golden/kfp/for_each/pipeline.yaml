# PIPELINE DEFINITION
# Name: for-each
# Description: for_each
# Inputs:
#    state: str
components:
  comp-fixed:
    executorLabel: exec-fixed
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, run_index: {parameterType: STRING}}}
    outputDefinitions:
      artifacts: {file: {artifactType: &Artifact {schemaTitle: system.Artifact, schemaVersion: '0.0.1'}}}
      parameters: {headrace_done: {parameterType: STRING}, result: {parameterType: NUMBER_INTEGER}}
  comp-for-loop-2:
    dag:
      outputs:
        artifacts: {pipelinechannel--fixed-file: {artifactSelectors: [{outputArtifactKey: file, producerSubtask: fixed}]}}
        parameters: {pipelinechannel--fixed-headrace_done: {valueFromParameter: {outputParameterKey: headrace_done, producerSubtask: fixed}}}
      tasks:
        fixed:
          cachingOptions: {}
          componentRef: {name: comp-fixed}
          inputs: {parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}, run_index: {componentInputParameter: pipelinechannel--loop-item-param-1}}}
          taskInfo: {name: fixed}
    inputDefinitions: {parameters: {pipelinechannel--loop-item-param-1: {parameterType: STRING}}}
    outputDefinitions:
      artifacts: {pipelinechannel--fixed-file: {artifactType: *Artifact, isArtifactList: true}}
      parameters: {pipelinechannel--fixed-headrace_done: {parameterType: LIST}}
  comp-for-loop-3:
    dag:
      outputs:
        artifacts: {pipelinechannel--write-file: {artifactSelectors: [{outputArtifactKey: file, producerSubtask: write}]}}
        parameters:
          pipelinechannel--write-headrace_done: {valueFromParameter: {outputParameterKey: headrace_done, producerSubtask: write}}
          pipelinechannel--write-result: {valueFromParameter: {outputParameterKey: result, producerSubtask: write}}
      tasks:
        write:
          cachingOptions: {}
          componentRef: {name: comp-write}
          inputs:
            parameters:
              run_id: *run_id
              run_index: {componentInputParameter: pipelinechannel--write-for-each-Output-loop-item}
              score_names: {componentInputParameter: pipelinechannel--score-names}
          taskInfo: {name: write}
    inputDefinitions:
      parameters:
        pipelinechannel--score-names: {parameterType: LIST}
        pipelinechannel--write-for-each-Output: {parameterType: LIST}
        pipelinechannel--write-for-each-Output-loop-item: {parameterType: STRING}
    outputDefinitions:
      artifacts: {pipelinechannel--write-file: {artifactType: *Artifact, isArtifactList: true}}
      parameters: {pipelinechannel--write-headrace_done: {parameterType: LIST}, pipelinechannel--write-result: {parameterType: LIST}}
  comp-for-loop-4:
    dag:
      outputs: {parameters: {pipelinechannel--read-result: {valueFromParameter: {outputParameterKey: result, producerSubtask: read}}}}
      tasks:
        read:
          cachingOptions: {}
          componentRef: {name: comp-read}
          inputs:
            artifacts: {write_file: {componentInputArtifact: pipelinechannel--write-file-gather-folder}}
            parameters:
              after_write: {componentInputParameter: pipelinechannel--for-loop-3-pipelinechannel--write-headrace_done}
              run_id: *run_id
              run_index: {componentInputParameter: pipelinechannel--write-for-each-Output-loop-item}
          taskInfo: {name: read}
    inputDefinitions:
      artifacts: {pipelinechannel--write-file-gather-folder: {artifactType: *Artifact}}
      parameters:
        pipelinechannel--for-loop-3-pipelinechannel--write-headrace_done: {parameterType: LIST}
        pipelinechannel--write-for-each-Output: {parameterType: LIST}
        pipelinechannel--write-for-each-Output-loop-item: {parameterType: STRING}
    outputDefinitions: {parameters: {pipelinechannel--read-result: {parameterType: LIST}}}
  comp-join:
    executorLabel: exec-join
    inputDefinitions:
      artifacts: {fixed_file: {artifactType: *Artifact, isArtifactList: true}}
      parameters: {run_id: {parameterType: STRING}}
    outputDefinitions: {artifacts: {joined: {artifactType: *Artifact}}, parameters: {result: {parameterType: STRING}}}
  comp-last:
    executorLabel: exec-last
    inputDefinitions: {parameters: {after_fixed: {parameterType: LIST}, run_id: {parameterType: STRING}, state: {parameterType: STRING}}}
  comp-read:
    executorLabel: exec-read
    inputDefinitions:
      artifacts: {write_file: {artifactType: *Artifact}}
      parameters: {after_write: {parameterType: LIST}, run_id: {parameterType: STRING}, run_index: {parameterType: STRING}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-record:
    executorLabel: exec-record
    inputDefinitions:
      parameters:
        join_result: {parameterType: STRING}
        read_result: {parameterType: LIST}
        run_id: {parameterType: STRING}
        state: {parameterType: STRING}
        write_result: {parameterType: LIST}
  comp-score:
    executorLabel: exec-score
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions:
      artifacts: {metrics_view: {artifactType: {schemaTitle: system.Metrics, schemaVersion: '0.0.1'}}}
      parameters: {auc: {parameterType: NUMBER_DOUBLE}, good: {parameterType: BOOLEAN}, metrics: {parameterType: STRUCT}, names: {parameterType: LIST}}
  comp-write:
    executorLabel: exec-write
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, run_index: {parameterType: STRING}, score_names: {parameterType: LIST}}}
    outputDefinitions:
      artifacts: {file: {artifactType: *Artifact}}
      parameters: {headrace_done: {parameterType: STRING}, result: {parameterType: NUMBER_INTEGER}}
  comp-write-file-gather:
    executorLabel: exec-write-file-gather
    inputDefinitions:
      artifacts: {write_file: {artifactType: *Artifact, isArtifactList: true}}
      parameters: {run_id: {parameterType: STRING}}
    outputDefinitions: {artifacts: {folder: {artifactType: *Artifact}}}
  comp-write-for-each:
    executorLabel: exec-write-for-each
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, score_names: {parameterType: LIST}}}
    outputDefinitions: {parameters: {Output: {parameterType: LIST}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-fixed:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"text":{"@":["item","text"]},"times":{"@":["item","times"]}},"items":[{"text":{"@text":"1.10"},"times":{"@text":"2"}},{"text":"no","times":{"@text":"1"}}],"records":"s3://example-bucket/headrace","step":"fixed"}'
        - --in.run_index
        - "{{$.inputs.parameters['run_index']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --file
        - "{{$.outputs.artifacts['file'].path}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --headrace.done
        - "{{$.outputs.parameters['headrace_done'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:write']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-join:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"files":{"@":["fixed_file"]}},"sources":{"fixed_file":{"form":"path","all":true}},"records":"s3://example-bucket/headrace","step":"join"}'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --joined
        - "{{$.outputs.artifacts['joined'].path}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:join']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-last:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"last"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - last
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-read:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"file":{"@":["write_file"]}},"sources":{"write_file":{"form":"path","all":true,"pick":true}},"records":"s3://example-bucket/headrace","step":"read"}'
        - --in.write_file
        - "{{$.inputs.artifacts['write_file'].path}}"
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
    exec-record:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":[{"@":["write_result"]},{"@":["read_result"]},{"@":["join_result"]}]},"sources":{"write_result":{"form":"int","all":true},"read_result":{"form":"str","all":true},"join_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"record"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - all
        - --in.write_result
        - "{{$.inputs.parameters['write_result']}}"
        - --in.read_result
        - "{{$.inputs.parameters['read_result']}}"
        - --in.join_result
        - "{{$.inputs.parameters['join_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-score:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"score"}'
        - --given
        - '1.0'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --auc
        - "{{$.outputs.parameters['auc'].output_file}}"
        - --good
        - "{{$.outputs.parameters['good'].output_file}}"
        - --metrics
        - "{{$.outputs.parameters['metrics'].output_file}}"
        - --names
        - "{{$.outputs.parameters['names'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:score']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-write:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"text":{"@join":["<",{"@":["item"]},">"]}},"sources":{"score_names":{"form":"list[str]"}},"items":{"@":["score_names"]},"records":"s3://example-bucket/headrace","step":"write"}'
        - --in.run_index
        - "{{$.inputs.parameters['run_index']}}"
        - --in.score_names
        - "{{$.inputs.parameters['score_names']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --file
        - "{{$.outputs.artifacts['file'].path}}"
        - --result
        - "{{$.outputs.parameters['result'].output_file}}"
        - --headrace.done
        - "{{$.outputs.parameters['headrace_done'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:write']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-write-file-gather:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"artifacts":{"@":["write_file"]}},"sources":{"write_file":{"form":"path","all":true}},"records":"s3://example-bucket/headrace","step":"write.file.gather"}'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --folder
        - "{{$.outputs.artifacts['folder'].path}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'headrace.runtime.flow:gather']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-write-for-each:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"items":{"@":["score_names"]}},"sources":{"score_names":{"form":"list[str]"}},"records":"s3://example-bucket/headrace","step":"write.for_each"}'
        - --in.score_names
        - "{{$.inputs.parameters['score_names']}}"
        - --step
        - write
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
pipelineInfo:
  description: 'for_each | headrace-version: 0.1.0 | headrace-code: golden, files e5ce1e6b21fe | headrace-components: steps.py 842dccaa47d3 (join, read, record, score, write)'
  name: for-each
root:
  dag:
    tasks:
      for-loop-2:
        componentRef: {name: comp-for-loop-2}
        iteratorPolicy: {parallelismLimit: 10}
        parameterIterator: {itemInput: pipelinechannel--loop-item-param-1, items: {raw: '["0", "1"]'}}
        taskInfo: {name: for-loop-2}
      for-loop-3:
        componentRef: {name: comp-for-loop-3}
        dependentTasks: [score, write-for-each]
        inputs:
          parameters:
            pipelinechannel--score-names: {taskOutputParameter: {outputParameterKey: names, producerTask: score}}
            pipelinechannel--write-for-each-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: write-for-each}}
        iteratorPolicy: {parallelismLimit: 10}
        parameterIterator: {itemInput: pipelinechannel--write-for-each-Output-loop-item, items: {inputParameter: pipelinechannel--write-for-each-Output}}
        taskInfo: {name: for-loop-3}
      for-loop-4:
        componentRef: {name: comp-for-loop-4}
        dependentTasks: [for-loop-3, write-file-gather, write-for-each]
        inputs:
          artifacts: {pipelinechannel--write-file-gather-folder: {taskOutputArtifact: {outputArtifactKey: folder, producerTask: write-file-gather}}}
          parameters:
            pipelinechannel--for-loop-3-pipelinechannel--write-headrace_done: {taskOutputParameter: {outputParameterKey: pipelinechannel--write-headrace_done, producerTask: for-loop-3}}
            pipelinechannel--write-for-each-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: write-for-each}}
        iteratorPolicy: {parallelismLimit: 10}
        parameterIterator: {itemInput: pipelinechannel--write-for-each-Output-loop-item, items: {inputParameter: pipelinechannel--write-for-each-Output}}
        taskInfo: {name: for-loop-4}
      join:
        cachingOptions: {}
        componentRef: {name: comp-join}
        dependentTasks: [for-loop-2]
        inputs:
          artifacts: {fixed_file: {taskOutputArtifact: {outputArtifactKey: pipelinechannel--fixed-file, producerTask: for-loop-2}}}
          parameters: {run_id: *run_id}
        taskInfo: {name: join}
      last:
        cachingOptions: {}
        componentRef: {name: comp-last}
        dependentTasks: [for-loop-2]
        inputs:
          parameters:
            after_fixed: {taskOutputParameter: {outputParameterKey: pipelinechannel--fixed-headrace_done, producerTask: for-loop-2}}
            run_id: *run_id
            state: {componentInputParameter: state}
        taskInfo: {name: last}
      record:
        cachingOptions: {}
        componentRef: {name: comp-record}
        dependentTasks: [for-loop-3, for-loop-4, join]
        inputs:
          parameters:
            join_result: {taskOutputParameter: {outputParameterKey: result, producerTask: join}}
            read_result: {taskOutputParameter: {outputParameterKey: pipelinechannel--read-result, producerTask: for-loop-4}}
            run_id: *run_id
            state: {componentInputParameter: state}
            write_result: {taskOutputParameter: {outputParameterKey: pipelinechannel--write-result, producerTask: for-loop-3}}
        taskInfo: {name: record}
      score:
        cachingOptions: {}
        componentRef: {name: comp-score}
        inputs: {parameters: {run_id: *run_id}}
        taskInfo: {name: score}
      write-file-gather:
        cachingOptions: {}
        componentRef: {name: comp-write-file-gather}
        dependentTasks: [for-loop-3]
        inputs:
          artifacts: {write_file: {taskOutputArtifact: {outputArtifactKey: pipelinechannel--write-file, producerTask: for-loop-3}}}
          parameters: {run_id: *run_id}
        taskInfo: {name: write.file.gather}
      write-for-each:
        cachingOptions: {}
        componentRef: {name: comp-write-for-each}
        dependentTasks: [score]
        inputs:
          parameters: {run_id: *run_id, score_names: {taskOutputParameter: {outputParameterKey: names, producerTask: score}}}
        taskInfo: {name: write.for_each}
  inputDefinitions: {parameters: {state: {parameterType: STRING}}}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-fixed: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-join: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-last: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-read: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-record: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-score: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-write: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-write-file-gather: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-write-for-each: {activeDeadlineSeconds: '3600', securityContext: *securityContext}
