# Generated from definition.py by `make docs`.
# PIPELINE DEFINITION
# Name: preprocess-images
# Description: Decode a folder of images once, and split them.
# Inputs:
#    backbone: str [Default: 'null']
#    data: system.Artifact
#    max_unusable: float [Default: 0.1]
#    seed: int [Default: 0.0]
#    size: int [Default: -1.0]
#    test_data: str [Default: 'null']
#    test_size: float [Default: 0.2]
#    val_data: str [Default: 'null']
#    val_size: float [Default: 0.1]
# Outputs:
#    classes: list
#    dataset: system.Dataset
#    shapes: dict
components:
  comp-preprocess-images:
    executorLabel: exec-preprocess-images
    inputDefinitions:
      artifacts:
        data:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: '0.0.1'
          description: A folder for each class, directly or under train/, validation/ and test/.
      parameters:
        backbone:
          defaultValue: 'null'
          description: The backbone that train will use, if any. It only makes the default size 224.
          isOptional: true
          parameterType: STRING
        max_unusable:
          defaultValue: 0.1
          description: The share of unreadable files that is skipped, with their names, before the step fails.
          isOptional: true
          parameterType: NUMBER_DOUBLE
        seed:
          defaultValue: 0.0
          description: Chooses the split.
          isOptional: true
          parameterType: NUMBER_INTEGER
        size:
          defaultValue: -1.0
          description: Images are stretched to this many pixels square. By default 64, less if they are smaller, and 224 with a backbone.
          isOptional: true
          parameterType: NUMBER_INTEGER
        test_data:
          defaultValue: 'null'
          description: Your own test split, in the same form as `data`.
          isOptional: true
          parameterType: STRING
        test_size:
          defaultValue: 0.2
          description: The test split's share of the whole, unless there is a folder for it.
          isOptional: true
          parameterType: NUMBER_DOUBLE
        val_data:
          defaultValue: 'null'
          description: Your own validation split. Without it, that is drawn from `data`.
          isOptional: true
          parameterType: STRING
        val_size:
          defaultValue: 0.1
          description: The validation split's share of the whole, unless there is a folder for it.
          isOptional: true
          parameterType: NUMBER_DOUBLE
    outputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: '0.0.1'
      parameters:
        classes:
          parameterType: LIST
        shapes:
          parameterType: STRUCT
deploymentSpec:
  executors:
    exec-preprocess-images:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp"}'
        - --data
        - '{{$.inputs.artifacts[''data''].path}}'
        - --size
        - '{{$.inputs.parameters[''size'']}}'
        - --backbone
        - '{{$.inputs.parameters[''backbone'']}}'
        - --max_unusable
        - '{{$.inputs.parameters[''max_unusable'']}}'
        - --test_size
        - '{{$.inputs.parameters[''test_size'']}}'
        - --val_size
        - '{{$.inputs.parameters[''val_size'']}}'
        - --seed
        - '{{$.inputs.parameters[''seed'']}}'
        - --test_data
        - '{{$.inputs.parameters[''test_data'']}}'
        - --val_data
        - '{{$.inputs.parameters[''val_data'']}}'
        - --dataset
        - '{{$.outputs.artifacts[''dataset''].path}}'
        - --shapes
        - '{{$.outputs.parameters[''shapes''].output_file}}'
        - --classes
        - '{{$.outputs.parameters[''classes''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - preprocess_images
        image: localhost/headrace-base:0.1.0
pipelineInfo:
  name: preprocess-images
root:
  dag:
    outputs:
      artifacts:
        dataset:
          artifactSelectors:
          - outputArtifactKey: dataset
            producerSubtask: preprocess-images
      parameters:
        classes:
          valueFromParameter:
            outputParameterKey: classes
            producerSubtask: preprocess-images
        shapes:
          valueFromParameter:
            outputParameterKey: shapes
            producerSubtask: preprocess-images
    tasks:
      preprocess-images:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-preprocess-images
        inputs:
          artifacts:
            data:
              componentInputArtifact: data
          parameters:
            backbone:
              componentInputParameter: backbone
            max_unusable:
              componentInputParameter: max_unusable
            seed:
              componentInputParameter: seed
            size:
              componentInputParameter: size
            test_data:
              componentInputParameter: test_data
            test_size:
              componentInputParameter: test_size
            val_data:
              componentInputParameter: val_data
            val_size:
              componentInputParameter: val_size
        taskInfo:
          name: preprocess-images
  inputDefinitions:
    artifacts:
      data:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: '0.0.1'
        description: A folder for each class, directly or under train/, validation/ and test/.
    parameters:
      backbone:
        defaultValue: 'null'
        description: The backbone that train will use, if any. It only makes the default size 224.
        isOptional: true
        parameterType: STRING
      max_unusable:
        defaultValue: 0.1
        description: The share of unreadable files that is skipped, with their names, before the step fails.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      seed:
        defaultValue: 0.0
        description: Chooses the split.
        isOptional: true
        parameterType: NUMBER_INTEGER
      size:
        defaultValue: -1.0
        description: Images are stretched to this many pixels square. By default 64, less if they are smaller, and 224 with a backbone.
        isOptional: true
        parameterType: NUMBER_INTEGER
      test_data:
        defaultValue: 'null'
        description: Your own test split, in the same form as `data`.
        isOptional: true
        parameterType: STRING
      test_size:
        defaultValue: 0.2
        description: The test split's share of the whole, unless there is a folder for it.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      val_data:
        defaultValue: 'null'
        description: Your own validation split. Without it, that is drawn from `data`.
        isOptional: true
        parameterType: STRING
      val_size:
        defaultValue: 0.1
        description: The validation split's share of the whole, unless there is a folder for it.
        isOptional: true
        parameterType: NUMBER_DOUBLE
  outputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: '0.0.1'
    parameters:
      classes:
        parameterType: LIST
      shapes:
        parameterType: STRUCT
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
