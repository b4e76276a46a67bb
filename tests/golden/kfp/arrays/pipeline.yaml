# PIPELINE DEFINITION
# Name: arrays
# Description: A manifest of .npy files in; a model of arrays of any length out.
# Inputs:
#    batch_size: int [Default: -1.0]
#    class_weights: str [Default: 'none']
#    data: str
#    decimal: str [Default: 'auto']
#    devices: str [Default: 'auto']
#    encoding: str [Default: 'null']
#    epochs: int [Default: -1.0]
#    group: str [Default: 'null']
#    label: str [Default: 'label']
#    learning_rate: float [Default: -1.0]
#    length: int [Default: -1.0]
#    loss: str [Default: 'null']
#    model: str [Default: 'null']
#    model_args: dict [Default: {}]
#    optimizer: str [Default: 'adamw']
#    path: str [Default: 'null']
#    patience: int [Default: -1.0]
#    precision: str [Default: 'auto']
#    seed: int [Default: 0.0]
#    slices: list [Default: []]
#    task: str [Default: 'auto']
#    test_size: float [Default: 0.1]
#    time_axis: str [Default: 'null']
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
        decimal:
          parameterType: STRING
        encoding:
          parameterType: STRING
        group:
          parameterType: STRING
        label:
          parameterType: STRING
        length:
          parameterType: NUMBER_INTEGER
        path:
          parameterType: STRING
        seed:
          parameterType: NUMBER_INTEGER
        task:
          parameterType: STRING
        test_size:
          parameterType: NUMBER_DOUBLE
        time_axis:
          parameterType: STRING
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
        params_class_weights:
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
        - --label
        - '{{$.inputs.parameters[''label'']}}'
        - --path
        - '{{$.inputs.parameters[''path'']}}'
        - --task
        - '{{$.inputs.parameters[''task'']}}'
        - --group
        - '{{$.inputs.parameters[''group'']}}'
        - --time_axis
        - '{{$.inputs.parameters[''time_axis'']}}'
        - --length
        - '{{$.inputs.parameters[''length'']}}'
        - --decimal
        - '{{$.inputs.parameters[''decimal'']}}'
        - --encoding
        - '{{$.inputs.parameters[''encoding'']}}'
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
        - preprocess_arrays
        image: registry.example.com/ml/headrace-base:0.1.0
    exec-train:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"devices":{"@":["params_devices"]},"class_weights":{"@":["params_class_weights"]}},"sources":{"params_devices":{"form":"str"},"params_class_weights":{"form":"str"}},"gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/arrays/",{"@":["run","id"]},"/checkpoints/train"]}}'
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
        - --in.params_class_weights
        - '{{$.inputs.parameters[''params_class_weights'']}}'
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
  description: A manifest of .npy files in; a model of arrays of any length out.
  name: arrays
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
            decimal:
              componentInputParameter: decimal
            encoding:
              componentInputParameter: encoding
            group:
              componentInputParameter: group
            label:
              componentInputParameter: label
            length:
              componentInputParameter: length
            path:
              componentInputParameter: path
            seed:
              componentInputParameter: seed
            task:
              componentInputParameter: task
            test_size:
              componentInputParameter: test_size
            time_axis:
              componentInputParameter: time_axis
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
            params_class_weights:
              componentInputParameter: class_weights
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
      batch_size:
        defaultValue: -1.0
        description: Over all devices. By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      class_weights:
        defaultValue: none
        description: none, balanced, or weights by class as JSON.
        isOptional: true
        parameterType: STRING
      data:
        description: A table that names .npy files in or below its folder.
        parameterType: STRING
      decimal:
        defaultValue: auto
        description: The decimal mark.
        isOptional: true
        parameterType: STRING
      devices:
        defaultValue: auto
        description: auto, a count, or such as GPU:0,GPU:2.
        isOptional: true
        parameterType: STRING
      encoding:
        defaultValue: 'null'
        description: Only if not UTF-8, UTF-16 or Windows-1252.
        isOptional: true
        parameterType: STRING
      epochs:
        defaultValue: -1.0
        description: The most epochs. By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      group:
        defaultValue: 'null'
        description: A column whose rows stay on one side.
        isOptional: true
        parameterType: STRING
      label:
        defaultValue: label
        description: The column to predict.
        isOptional: true
        parameterType: STRING
      learning_rate:
        defaultValue: -1.0
        description: By default, chosen from the data. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      length:
        defaultValue: -1.0
        description: The size to bring that axis to. -1 leaves it unset.
        isOptional: true
        parameterType: NUMBER_INTEGER
      loss:
        defaultValue: 'null'
        description: Your own per-example loss, as FILE.py:FUNCTION.
        isOptional: true
        parameterType: STRING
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
      path:
        defaultValue: 'null'
        description: The column of file names. By default, the one that names .npy files.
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
      slices:
        defaultValue: []
        description: Columns to break the metrics down by.
        isOptional: true
        parameterType: LIST
      task:
        defaultValue: auto
        isOptional: true
        parameterType: STRING
      test_size:
        defaultValue: 0.1
        description: The test part's share of the whole.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      time_axis:
        defaultValue: 'null'
        description: The axis to pad or crop. By default, the one that varies.
        isOptional: true
        parameterType: STRING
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
