# PIPELINE DEFINITION
# Name: segmentation
# Description: Images and masks in; a model that draws masks out.
# Inputs:
#    augment: str [Default: 'auto']
#    batch_size: int [Default: -1.0]
#    data: str
#    devices: str [Default: 'auto']
#    epochs: int [Default: -1.0]
#    ignore: str [Default: 'null']
#    learning_rate: float [Default: -1.0]
#    loss: str [Default: 'null']
#    mask_values: str [Default: 'auto']
#    max_unusable: float [Default: 0.1]
#    model: str [Default: 'null']
#    model_args: dict [Default: {}]
#    optimizer: str [Default: 'adamw']
#    patience: int [Default: -1.0]
#    precision: str [Default: 'auto']
#    seed: int [Default: 0.0]
#    size: int [Default: -1.0]
#    slices: list [Default: []]
#    test_size: float [Default: 0.2]
#    val_size: float [Default: 0.1]
# Outputs:
#    classes: list
#    dataset: system.Dataset
#    evaluation: system.Artifact
#    metrics: dict
#    model: system.Model
#    report: system.HTML
#    shapes: dict
components:
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: '0.0.1'
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: '0.0.1'
      parameters:
        slices:
          parameterType: LIST
    outputDefinitions:
      artifacts:
        classification_view:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: '0.0.1'
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: '0.0.1'
        metrics_view:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: '0.0.1'
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: '0.0.1'
      parameters:
        beats_baseline:
          parameterType: BOOLEAN
        metrics:
          parameterType: STRUCT
  comp-preprocess:
    executorLabel: exec-preprocess
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        ignore:
          parameterType: STRING
        mask_values:
          parameterType: STRING
        max_unusable:
          parameterType: NUMBER_DOUBLE
        seed:
          parameterType: NUMBER_INTEGER
        size:
          parameterType: NUMBER_INTEGER
        test_size:
          parameterType: NUMBER_DOUBLE
        val_size:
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
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: '0.0.1'
      parameters:
        augment:
          parameterType: STRING
        batch_size:
          parameterType: NUMBER_INTEGER
        epochs:
          parameterType: NUMBER_INTEGER
        learning_rate:
          parameterType: NUMBER_DOUBLE
        loss:
          parameterType: STRING
        model_args:
          parameterType: STRUCT
        model_fn:
          parameterType: STRING
        optimizer:
          parameterType: STRING
        params_devices:
          parameterType: STRING
        patience:
          parameterType: NUMBER_INTEGER
        precision:
          parameterType: STRING
        run_id:
          parameterType: STRING
        seed:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: '0.0.1'
      parameters:
        validation:
          parameterType: STRUCT
defaultPipelineRoot: s3://example-bucket/headrace
deploymentSpec:
  executors:
    exec-evaluate:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp"}'
        - --dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --model
        - '{{$.inputs.artifacts[''model''].path}}'
        - --slices
        - '{{$.inputs.parameters[''slices'']}}'
        - --evaluation
        - '{{$.outputs.artifacts[''evaluation''].path}}'
        - --report
        - '{{$.outputs.artifacts[''report''].path}}'
        - --metrics
        - '{{$.outputs.parameters[''metrics''].output_file}}'
        - --beats_baseline
        - '{{$.outputs.parameters[''beats_baseline''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - evaluate
        image: registry.example.com/ml/headrace-cpu:0.1.0
    exec-preprocess:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp"}'
        - --data
        - '{{$.inputs.parameters[''data'']}}'
        - --size
        - '{{$.inputs.parameters[''size'']}}'
        - --mask_values
        - '{{$.inputs.parameters[''mask_values'']}}'
        - --ignore
        - '{{$.inputs.parameters[''ignore'']}}'
        - --max_unusable
        - '{{$.inputs.parameters[''max_unusable'']}}'
        - --test_size
        - '{{$.inputs.parameters[''test_size'']}}'
        - --val_size
        - '{{$.inputs.parameters[''val_size'']}}'
        - --seed
        - '{{$.inputs.parameters[''seed'']}}'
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
        - preprocess_masks
        image: registry.example.com/ml/headrace-base:0.1.0
    exec-train:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"devices":{"@":["params_devices"]}},"sources":{"params_devices":{"form":"str"}},"gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/segmentation/",{"@":["run","id"]},"/checkpoints/train"]}}'
        - --dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --seed
        - '{{$.inputs.parameters[''seed'']}}'
        - --epochs
        - '{{$.inputs.parameters[''epochs'']}}'
        - --batch_size
        - '{{$.inputs.parameters[''batch_size'']}}'
        - --patience
        - '{{$.inputs.parameters[''patience'']}}'
        - --in.params_devices
        - '{{$.inputs.parameters[''params_devices'']}}'
        - --precision
        - '{{$.inputs.parameters[''precision'']}}'
        - --model_fn
        - '{{$.inputs.parameters[''model_fn'']}}'
        - --model_args
        - '{{$.inputs.parameters[''model_args'']}}'
        - --loss
        - '{{$.inputs.parameters[''loss'']}}'
        - --optimizer
        - '{{$.inputs.parameters[''optimizer'']}}'
        - --learning_rate
        - '{{$.inputs.parameters[''learning_rate'']}}'
        - --augment
        - '{{$.inputs.parameters[''augment'']}}'
        - --in.run_id
        - '{{$.inputs.parameters[''run_id'']}}'
        - --model
        - '{{$.outputs.artifacts[''model''].path}}'
        - --validation
        - '{{$.outputs.parameters[''validation''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - train
        image: registry.example.com/ml/headrace-gpu:0.1.0
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
pipelineInfo:
  description: Images and masks in; a model that draws masks out.
  name: segmentation
root:
  dag:
    outputs:
      artifacts:
        dataset:
          artifactSelectors:
          - outputArtifactKey: dataset
            producerSubtask: preprocess
        evaluation:
          artifactSelectors:
          - outputArtifactKey: evaluation
            producerSubtask: evaluate
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: train
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: evaluate
      parameters:
        classes:
          valueFromParameter:
            outputParameterKey: classes
            producerSubtask: preprocess
        metrics:
          valueFromParameter:
            outputParameterKey: metrics
            producerSubtask: evaluate
        shapes:
          valueFromParameter:
            outputParameterKey: shapes
            producerSubtask: preprocess
    tasks:
      evaluate:
        cachingOptions: {}
        componentRef:
          name: comp-evaluate
        dependentTasks:
        - preprocess
        - train
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: preprocess
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train
          parameters:
            slices:
              componentInputParameter: slices
        taskInfo:
          name: evaluate
      preprocess:
        cachingOptions: {}
        componentRef:
          name: comp-preprocess
        inputs:
          parameters:
            data:
              componentInputParameter: data
            ignore:
              componentInputParameter: ignore
            mask_values:
              componentInputParameter: mask_values
            max_unusable:
              componentInputParameter: max_unusable
            seed:
              componentInputParameter: seed
            size:
              componentInputParameter: size
            test_size:
              componentInputParameter: test_size
            val_size:
              componentInputParameter: val_size
        taskInfo:
          name: preprocess
      train:
        cachingOptions: {}
        componentRef:
          name: comp-train
        dependentTasks:
        - preprocess
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: preprocess
          parameters:
            augment:
              componentInputParameter: augment
            batch_size:
              componentInputParameter: batch_size
            epochs:
              componentInputParameter: epochs
            learning_rate:
              componentInputParameter: learning_rate
            loss:
              componentInputParameter: loss
            model_args:
              componentInputParameter: model_args
            model_fn:
              componentInputParameter: model
            optimizer:
              componentInputParameter: optimizer
            params_devices:
              componentInputParameter: devices
            patience:
              componentInputParameter: patience
            precision:
              componentInputParameter: precision
            run_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            seed:
              componentInputParameter: seed
        taskInfo:
          name: train
  inputDefinitions:
    parameters:
      augment:
        defaultValue: auto
        description: How training images are varied.
        isOptional: true
        parameterType: STRING
      batch_size:
        defaultValue: -1.0
        description: Over all devices. By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      data:
        description: A folder that holds images/ and masks/.
        parameterType: STRING
      devices:
        defaultValue: auto
        description: auto, a count, or such as GPU:0,GPU:2.
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: -1.0
        description: The most epochs. By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      ignore:
        defaultValue: 'null'
        description: The value of unlabelled pixels, such as 255.
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: -1.0
        description: By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      loss:
        defaultValue: 'null'
        description: Your own per-example loss, as FILE.py:FUNCTION.
        isOptional: true
        parameterType: STRING
      mask_values:
        defaultValue: auto
        description: binary makes all but zero one class.
        isOptional: true
        parameterType: STRING
      max_unusable:
        defaultValue: 0.1
        description: The share of files that may be skipped.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      model:
        defaultValue: 'null'
        description: Your own network, as FILE.py:FUNCTION.
        isOptional: true
        parameterType: STRING
      model_args:
        defaultValue: {}
        description: More arguments for that function.
        isOptional: true
        parameterType: STRUCT
      optimizer:
        defaultValue: adamw
        description: adamw, adam, sgd, rmsprop, adagrad or lion.
        isOptional: true
        parameterType: STRING
      patience:
        defaultValue: -1.0
        description: Epochs without gain before stopping; 0 never stops early. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      precision:
        defaultValue: auto
        isOptional: true
        parameterType: STRING
      seed:
        defaultValue: 0.0
        isOptional: true
        parameterType: NUMBER_INTEGER
      size:
        defaultValue: -1.0
        description: Pixels a side. By default up to 256. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      slices:
        defaultValue: []
        description: Any of file, folder, width and height.
        isOptional: true
        parameterType: LIST
      test_size:
        defaultValue: 0.2
        description: The test part's share of the whole.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      val_size:
        defaultValue: 0.1
        description: The validation part's share of the whole.
        isOptional: true
        parameterType: NUMBER_DOUBLE
  outputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: '0.0.1'
      evaluation:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: '0.0.1'
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: '0.0.1'
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: '0.0.1'
    parameters:
      classes:
        parameterType: LIST
      metrics:
        parameterType: STRUCT
      shapes:
        parameterType: STRUCT
schemaVersion: '2.1.0'
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-evaluate:
          securityContext:
            runAsNonRoot: true
            runAsUser: '1000'
        exec-preprocess:
          securityContext:
            runAsNonRoot: true
            runAsUser: '1000'
        exec-train:
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            volumeName: shared-memory
          nodeSelector:
            labels:
              nvidia.com/gpu.present: 'true'
          securityContext:
            runAsNonRoot: true
            runAsUser: '1000'
          tolerations:
          - effect: NoSchedule
            key: nvidia.com/gpu
            operator: Exists
