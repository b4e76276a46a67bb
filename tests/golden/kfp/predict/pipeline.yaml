# PIPELINE DEFINITION
# Name: predict
# Description: Raw data through a model, to a prediction for each row or file.
# Inputs:
#    data: str
#    encoding: str [Default: 'null']
#    format: str [Default: 'csv']
#    keep: list [Default: []]
#    model: str
# Outputs:
#    masks: system.Artifact
#    predictions: system.Artifact
#    rows: int
components:
  comp-predict-step:
    executorLabel: exec-predict-step
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        encoding:
          parameterType: STRING
        format:
          parameterType: STRING
        keep:
          parameterType: LIST
        model:
          parameterType: STRING
        run_id:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        masks:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: '0.0.1'
        predictions:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: '0.0.1'
      parameters:
        rows:
          parameterType: NUMBER_INTEGER
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-predict-step:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp"}'
        - --model
        - '{{$.inputs.parameters[''model'']}}'
        - --data
        - '{{$.inputs.parameters[''data'']}}'
        - --keep
        - '{{$.inputs.parameters[''keep'']}}'
        - --format
        - '{{$.inputs.parameters[''format'']}}'
        - --encoding
        - '{{$.inputs.parameters[''encoding'']}}'
        - --in.run_id
        - '{{$.inputs.parameters[''run_id'']}}'
        - --predictions
        - '{{$.outputs.artifacts[''predictions''].path}}'
        - --masks
        - '{{$.outputs.artifacts[''masks''].path}}'
        - --rows
        - '{{$.outputs.parameters[''rows''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - predict
        image: registry.example.com/ml/headrace-cpu:0.1.0
pipelineInfo:
  description: Raw data through a model, to a prediction for each row or file.
  name: predict
root:
  dag:
    outputs:
      artifacts:
        masks:
          artifactSelectors:
          - outputArtifactKey: masks
            producerSubtask: predict-step
        predictions:
          artifactSelectors:
          - outputArtifactKey: predictions
            producerSubtask: predict-step
      parameters:
        rows:
          valueFromParameter:
            outputParameterKey: rows
            producerSubtask: predict-step
    tasks:
      predict-step:
        cachingOptions: {}
        componentRef:
          name: comp-predict-step
        inputs:
          parameters:
            data:
              componentInputParameter: data
            encoding:
              componentInputParameter: encoding
            format:
              componentInputParameter: format
            keep:
              componentInputParameter: keep
            model:
              componentInputParameter: model
            run_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
        taskInfo:
          name: predict
  inputDefinitions:
    parameters:
      data:
        description: A table, a folder of images, or a manifest of arrays.
        parameterType: STRING
      encoding:
        defaultValue: 'null'
        description: Only if not UTF-8, UTF-16 or Windows-1252.
        isOptional: true
        parameterType: STRING
      format:
        defaultValue: csv
        isOptional: true
        parameterType: STRING
      keep:
        defaultValue: []
        description: Columns to copy beside the predictions.
        isOptional: true
        parameterType: LIST
      model:
        description: A model, a version in a registry, or a registry for its live version.
        parameterType: STRING
  outputDefinitions:
    artifacts:
      masks:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: '0.0.1'
      predictions:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: '0.0.1'
    parameters:
      rows:
        parameterType: NUMBER_INTEGER
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-predict-step:
          securityContext:
            runAsNonRoot: true
            runAsUser: '1000'
