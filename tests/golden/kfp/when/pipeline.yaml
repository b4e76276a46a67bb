# PIPELINE DEFINITION
# Name: when
# Description: when
# Inputs:
#    auc: float [Default: 0.92]
#    extra: bool [Default: False]
#    state: str
components:
  comp-after-high:
    executorLabel: exec-after-high
    inputDefinitions: {parameters: {high_result: {parameterType: STRING}, run_id: {parameterType: STRING}, state: {parameterType: STRING}}}
  comp-after-high-when:
    executorLabel: exec-after-high-when
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, score_good: {parameterType: BOOLEAN}}}
    outputDefinitions: {parameters: {Output: {parameterType: BOOLEAN}}}
  comp-after-low:
    executorLabel: exec-after-low
    inputDefinitions: {parameters: {low_result: {parameterType: STRING}, run_id: {parameterType: STRING}, state: {parameterType: STRING}}}
  comp-also: {executorLabel: exec-also, inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}}}}
  comp-condition-1:
    dag:
      tasks:
        wished:
          cachingOptions: {}
          componentRef: {name: comp-wished}
          inputs: {parameters: {run_id: &run_id {runtimeValue: {constant: '{{$.pipeline_job_uuid}}'}}, state: {componentInputParameter: pipelinechannel--state}}}
          taskInfo: {name: wished}
    inputDefinitions: {parameters: {pipelinechannel--extra: {parameterType: BOOLEAN}, pipelinechannel--state: {parameterType: STRING}}}
  comp-condition-2:
    dag:
      tasks:
        after-low:
          cachingOptions: {}
          componentRef: {name: comp-after-low}
          dependentTasks: [low]
          inputs:
            parameters:
              low_result: {taskOutputParameter: {outputParameterKey: result, producerTask: low}}
              run_id: *run_id
              state: {componentInputParameter: pipelinechannel--state}
          taskInfo: {name: after_low}
        also:
          cachingOptions: {}
          componentRef: {name: comp-also}
          dependentTasks: [low]
          inputs: {parameters: {run_id: *run_id, state: {componentInputParameter: pipelinechannel--state}}}
          taskInfo: {name: also}
        low:
          cachingOptions: {}
          componentRef: {name: comp-low}
          inputs: {parameters: {run_id: *run_id}}
          taskInfo: {name: low}
    inputDefinitions: {parameters: {pipelinechannel--low-when-Output: {parameterType: BOOLEAN}, pipelinechannel--state: {parameterType: STRING}}}
  comp-condition-3:
    dag:
      tasks:
        condition-4:
          componentRef: {name: comp-condition-4}
          dependentTasks: [high]
          inputs:
            parameters:
              pipelinechannel--after-high-when-Output: {componentInputParameter: pipelinechannel--after-high-when-Output}
              pipelinechannel--high-result: {taskOutputParameter: {outputParameterKey: result, producerTask: high}}
              pipelinechannel--high-when-Output: {componentInputParameter: pipelinechannel--high-when-Output}
              pipelinechannel--state: {componentInputParameter: pipelinechannel--state}
          taskInfo: {name: condition-4}
          triggerPolicy: {condition: 'inputs.parameter_values[''pipelinechannel--after-high-when-Output''] == true'}
        high:
          cachingOptions: {}
          componentRef: {name: comp-high}
          inputs: {parameters: {run_id: *run_id}}
          taskInfo: {name: high}
    inputDefinitions:
      parameters:
        pipelinechannel--after-high-when-Output: {parameterType: BOOLEAN}
        pipelinechannel--high-when-Output: {parameterType: BOOLEAN}
        pipelinechannel--state: {parameterType: STRING}
  comp-condition-4:
    dag:
      tasks:
        after-high:
          cachingOptions: {}
          componentRef: {name: comp-after-high}
          inputs:
            parameters:
              high_result: {componentInputParameter: pipelinechannel--high-result}
              run_id: *run_id
              state: {componentInputParameter: pipelinechannel--state}
          taskInfo: {name: after_high}
    inputDefinitions:
      parameters:
        pipelinechannel--after-high-when-Output: {parameterType: BOOLEAN}
        pipelinechannel--high-result: {parameterType: STRING}
        pipelinechannel--high-when-Output: {parameterType: BOOLEAN}
        pipelinechannel--state: {parameterType: STRING}
  comp-high:
    executorLabel: exec-high
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-high-when:
    executorLabel: exec-high-when
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, score_auc: {parameterType: NUMBER_DOUBLE}}}
    outputDefinitions: {parameters: {Output: {parameterType: BOOLEAN}}}
  comp-low:
    executorLabel: exec-low
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}}}
    outputDefinitions: {parameters: {result: {parameterType: STRING}}}
  comp-low-when:
    executorLabel: exec-low-when
    inputDefinitions: {parameters: {run_id: {parameterType: STRING}, score_metrics: {parameterType: STRUCT}}}
    outputDefinitions: {parameters: {Output: {parameterType: BOOLEAN}}}
  comp-score:
    executorLabel: exec-score
    inputDefinitions: {parameters: {given: {parameterType: NUMBER_DOUBLE}, run_id: {parameterType: STRING}}}
    outputDefinitions:
      artifacts: {metrics_view: {artifactType: {schemaTitle: system.Metrics, schemaVersion: '0.0.1'}}}
      parameters: {auc: {parameterType: NUMBER_DOUBLE}, good: {parameterType: BOOLEAN}, metrics: {parameterType: STRUCT}, names: {parameterType: LIST}}
  comp-wished: {executorLabel: exec-wished, inputDefinitions: {parameters: {run_id: {parameterType: STRING}, state: {parameterType: STRING}}}}
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-after-high:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["high_result"]}},"sources":{"high_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"after_high"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - high
        - --in.high_result
        - "{{$.inputs.parameters['high_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: &env [{name: AWS_REGION, value: us-east-1}]
        image: registry.example.com/project:1
        resources: &resources {resourceCpuLimit: '4', resourceCpuRequest: '1', resourceMemoryLimit: '16Gi', resourceMemoryRequest: '2Gi'}
    exec-after-high-when:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["score_good"]}},"sources":{"score_good":{"form":"bool"}},"records":"s3://example-bucket/headrace","step":"after_high.when"}'
        - --in.score_good
        - "{{$.inputs.parameters['score_good']}}"
        - --operator
        - '=='
        - --literal
        - 'true'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['Output'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'headrace.runtime.flow:holds']
        env: *env
        image: registry.example.com/project:1
        resources: &resources-2 {resourceCpuLimit: '1', resourceCpuRequest: '100m', resourceMemoryLimit: '1Gi', resourceMemoryRequest: '256Mi'}
    exec-after-low:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["low_result"]}},"sources":{"low_result":{"form":"str"}},"records":"s3://example-bucket/headrace","step":"after_low"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - low
        - --in.low_result
        - "{{$.inputs.parameters['low_result']}}"
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-also:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"also"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - also
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
    exec-high:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"high"}'
        - --text
        - high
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
    exec-high-when:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["score_auc"]}},"sources":{"score_auc":{"form":"float"}},"records":"s3://example-bucket/headrace","step":"high.when"}'
        - --in.score_auc
        - "{{$.inputs.parameters['score_auc']}}"
        - --operator
        - '>='
        - --literal
        - '0.9'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['Output'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'headrace.runtime.flow:holds']
        env: *env
        image: registry.example.com/project:1
        resources: *resources-2
    exec-low:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"low"}'
        - --text
        - low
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
    exec-low-when:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"value":{"@":["score_metrics","auc"]}},"sources":{"score_metrics":{"form":"dict"}},"records":"s3://example-bucket/headrace","step":"low.when"}'
        - --in.score_metrics
        - "{{$.inputs.parameters['score_metrics']}}"
        - --operator
        - '<'
        - --literal
        - '0.9'
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --result
        - "{{$.outputs.parameters['Output'].output_file}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'headrace.runtime.flow:holds']
        env: *env
        image: registry.example.com/project:1
        resources: *resources-2
    exec-score:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"score"}'
        - --given
        - "{{$.inputs.parameters['given']}}"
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
    exec-wished:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","records":"s3://example-bucket/headrace","step":"wished"}'
        - --state
        - "{{$.inputs.parameters['state']}}"
        - --name
        - wished
        - --in.run_id
        - "{{$.inputs.parameters['run_id']}}"
        - --in.executor
        - '{{$}}'
        command: [headrace, step, 'steps.py:record']
        env: *env
        image: registry.example.com/project:1
        resources: *resources
pipelineInfo:
  description: 'when | headrace-version: 0.1.0 | headrace-code: golden, files 4176d5ece670 | headrace-components: steps.py 842dccaa47d3 (record, same, score)'
  name: when
root:
  dag:
    tasks:
      after-high-when:
        cachingOptions: {}
        componentRef: {name: comp-after-high-when}
        dependentTasks: [score]
        inputs:
          parameters: {run_id: *run_id, score_good: {taskOutputParameter: {outputParameterKey: good, producerTask: score}}}
        taskInfo: {name: after_high.when}
      condition-1:
        componentRef: {name: comp-condition-1}
        inputs: {parameters: {pipelinechannel--extra: {componentInputParameter: extra}, pipelinechannel--state: {componentInputParameter: state}}}
        taskInfo: {name: condition-1}
        triggerPolicy: {condition: 'inputs.parameter_values[''pipelinechannel--extra''] == true'}
      condition-2:
        componentRef: {name: comp-condition-2}
        dependentTasks: [low-when]
        inputs:
          parameters:
            pipelinechannel--low-when-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: low-when}}
            pipelinechannel--state: {componentInputParameter: state}
        taskInfo: {name: condition-2}
        triggerPolicy: {condition: 'inputs.parameter_values[''pipelinechannel--low-when-Output''] == true'}
      condition-3:
        componentRef: {name: comp-condition-3}
        dependentTasks: [after-high-when, high-when]
        inputs:
          parameters:
            pipelinechannel--after-high-when-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: after-high-when}}
            pipelinechannel--high-when-Output: {taskOutputParameter: {outputParameterKey: Output, producerTask: high-when}}
            pipelinechannel--state: {componentInputParameter: state}
        taskInfo: {name: condition-3}
        triggerPolicy: {condition: 'inputs.parameter_values[''pipelinechannel--high-when-Output''] == true'}
      high-when:
        cachingOptions: {}
        componentRef: {name: comp-high-when}
        dependentTasks: [score]
        inputs:
          parameters: {run_id: *run_id, score_auc: {taskOutputParameter: {outputParameterKey: auc, producerTask: score}}}
        taskInfo: {name: high.when}
      low-when:
        cachingOptions: {}
        componentRef: {name: comp-low-when}
        dependentTasks: [score]
        inputs:
          parameters:
            run_id: *run_id
            score_metrics: {taskOutputParameter: {outputParameterKey: metrics, producerTask: score}}
        taskInfo: {name: low.when}
      score:
        cachingOptions: {}
        componentRef: {name: comp-score}
        inputs: {parameters: {given: {componentInputParameter: auc}, run_id: *run_id}}
        taskInfo: {name: score}
  inputDefinitions:
    parameters:
      auc: {defaultValue: 0.92, isOptional: true, parameterType: NUMBER_DOUBLE}
      extra: {defaultValue: false, isOptional: true, parameterType: BOOLEAN}
      state: {parameterType: STRING}
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-after-high: {activeDeadlineSeconds: '86400', securityContext: &securityContext {runAsNonRoot: true, runAsUser: '1000'}}
        exec-after-high-when: {activeDeadlineSeconds: '3600', securityContext: *securityContext}
        exec-after-low: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-also: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-high: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-high-when: {activeDeadlineSeconds: '3600', securityContext: *securityContext}
        exec-low: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-low-when: {activeDeadlineSeconds: '3600', securityContext: *securityContext}
        exec-score: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
        exec-wished: {activeDeadlineSeconds: '86400', securityContext: *securityContext}
