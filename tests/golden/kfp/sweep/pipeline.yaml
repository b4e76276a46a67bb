# PIPELINE DEFINITION
# Name: sweep
# Description: A model for each of several settings; the best on validation data is tested.
# Inputs:
#    batch_size: int [Default: -1.0]
#    class_weights: str [Default: 'none']
#    data: str
#    date_order: str [Default: 'auto']
#    decimal: str [Default: 'auto']
#    devices: str [Default: 'auto']
#    drop: list [Default: []]
#    encoding: str [Default: 'null']
#    epochs: int [Default: -1.0]
#    group: str [Default: 'null']
#    label: str
#    learning_rate: float [Default: -1.0]
#    loss: str [Default: 'null']
#    metric: str [Default: 'auto']
#    missing: list [Default: []]
#    model: str [Default: 'null']
#    model_args: dict [Default: {}]
#    optimizer: str [Default: 'adamw']
#    patience: int [Default: -1.0]
#    precision: str [Default: 'auto']
#    seed: int [Default: 0.0]
#    settings: list [Default: [{'learning_rate': 0.0005}, {'learning_rate': 0.002}, {'learning_rate': 0.008}]]
#    shuffle: bool [Default: True]
#    slices: list [Default: []]
#    task: str [Default: 'auto']
#    test_size: float [Default: 0.2]
#    types: dict [Default: {}]
#    val_size: float [Default: 0.1]
# Outputs:
#    best: dict
#    classes: list
#    dataset: system.Dataset
#    evaluation: system.Artifact
#    metrics: dict
#    model: system.Model
#    report: system.HTML
#    scores: list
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
  comp-for-loop-1:
    dag:
      outputs:
        artifacts:
          pipelinechannel--train-model:
            artifactSelectors:
            - outputArtifactKey: model
              producerSubtask: train
      tasks:
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--preprocess-dataset
            parameters:
              batch_size:
                componentInputParameter: pipelinechannel--batch_size
              epochs:
                componentInputParameter: pipelinechannel--epochs
              learning_rate:
                componentInputParameter: pipelinechannel--learning_rate
              loss:
                componentInputParameter: pipelinechannel--loss
              model_args:
                componentInputParameter: pipelinechannel--model_args
              model_fn:
                componentInputParameter: pipelinechannel--model
              optimizer:
                componentInputParameter: pipelinechannel--optimizer
              params_class_weights:
                componentInputParameter: pipelinechannel--class_weights
              params_devices:
                componentInputParameter: pipelinechannel--devices
              params_settings:
                componentInputParameter: pipelinechannel--settings
              patience:
                componentInputParameter: pipelinechannel--patience
              precision:
                componentInputParameter: pipelinechannel--precision
              run_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              run_index:
                componentInputParameter: pipelinechannel--train-for-each-Output-loop-item
              seed:
                componentInputParameter: pipelinechannel--seed
          taskInfo:
            name: train
    inputDefinitions:
      artifacts:
        pipelinechannel--preprocess-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: '0.0.1'
      parameters:
        pipelinechannel--batch_size:
          parameterType: NUMBER_INTEGER
        pipelinechannel--class_weights:
          parameterType: STRING
        pipelinechannel--devices:
          parameterType: STRING
        pipelinechannel--epochs:
          parameterType: NUMBER_INTEGER
        pipelinechannel--learning_rate:
          parameterType: NUMBER_DOUBLE
        pipelinechannel--loss:
          parameterType: STRING
        pipelinechannel--model:
          parameterType: STRING
        pipelinechannel--model_args:
          parameterType: STRUCT
        pipelinechannel--optimizer:
          parameterType: STRING
        pipelinechannel--patience:
          parameterType: NUMBER_INTEGER
        pipelinechannel--precision:
          parameterType: STRING
        pipelinechannel--seed:
          parameterType: NUMBER_INTEGER
        pipelinechannel--settings:
          parameterType: LIST
        pipelinechannel--train-for-each-Output:
          parameterType: LIST
        pipelinechannel--train-for-each-Output-loop-item:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        pipelinechannel--train-model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: '0.0.1'
          isArtifactList: true
  comp-preprocess:
    executorLabel: exec-preprocess
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        date_order:
          parameterType: STRING
        decimal:
          parameterType: STRING
        drop:
          parameterType: LIST
        encoding:
          parameterType: STRING
        group:
          parameterType: STRING
        label:
          parameterType: STRING
        missing:
          parameterType: LIST
        seed:
          parameterType: NUMBER_INTEGER
        shuffle:
          parameterType: BOOLEAN
        task:
          parameterType: STRING
        test_size:
          parameterType: NUMBER_DOUBLE
        types:
          parameterType: STRUCT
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
  comp-select:
    executorLabel: exec-select
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: '0.0.1'
        train_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: '0.0.1'
          isArtifactList: true
      parameters:
        metric:
          parameterType: STRING
        settings:
          parameterType: LIST
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: '0.0.1'
      parameters:
        best:
          parameterType: STRUCT
        position:
          parameterType: NUMBER_INTEGER
        scores:
          parameterType: LIST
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
        params_settings:
          parameterType: LIST
        patience:
          parameterType: NUMBER_INTEGER
        precision:
          parameterType: STRING
        run_id:
          parameterType: STRING
        run_index:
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
  comp-train-for-each:
    executorLabel: exec-train-for-each
    inputDefinitions:
      parameters:
        params_settings:
          parameterType: LIST
        step:
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: LIST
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
        - --task
        - '{{$.inputs.parameters[''task'']}}'
        - --drop
        - '{{$.inputs.parameters[''drop'']}}'
        - --types
        - '{{$.inputs.parameters[''types'']}}'
        - --missing
        - '{{$.inputs.parameters[''missing'']}}'
        - --group
        - '{{$.inputs.parameters[''group'']}}'
        - --shuffle
        - '{{$.inputs.parameters[''shuffle'']}}'
        - --decimal
        - '{{$.inputs.parameters[''decimal'']}}'
        - --date_order
        - '{{$.inputs.parameters[''date_order'']}}'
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
        - preprocess_table
        image: registry.example.com/ml/headrace-base:0.1.0
    exec-select:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"models":{"@":["train_model"]}},"sources":{"train_model":{"form":"path","all":true}}}'
        - --dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --metric
        - '{{$.inputs.parameters[''metric'']}}'
        - --settings
        - '{{$.inputs.parameters[''settings'']}}'
        - --model
        - '{{$.outputs.artifacts[''model''].path}}'
        - --position
        - '{{$.outputs.parameters[''position''].output_file}}'
        - --best
        - '{{$.outputs.parameters[''best''].output_file}}'
        - --scores
        - '{{$.outputs.parameters[''scores''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - select_model
        image: registry.example.com/ml/headrace-cpu:0.1.0
    exec-train:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"settings":{"@":["item"]},"devices":{"@":["params_devices"]},"class_weights":{"@":["params_class_weights"]}},"sources":{"params_devices":{"form":"str"},"params_class_weights":{"form":"str"},"params_settings":{"form":"list"}},"items":{"@":["params_settings"]},"gpus":1,"checkpoints":{"@join":["s3://example-bucket/headrace/sweep/",{"@":["run","id"]},"/checkpoints/train","/",{"@":["run","index"]}]}}'
        - --dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --epochs
        - '{{$.inputs.parameters[''epochs'']}}'
        - --batch_size
        - '{{$.inputs.parameters[''batch_size'']}}'
        - --patience
        - '{{$.inputs.parameters[''patience'']}}'
        - --seed
        - '{{$.inputs.parameters[''seed'']}}'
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
        - --in.run_index
        - '{{$.inputs.parameters[''run_index'']}}'
        - --in.params_settings
        - '{{$.inputs.parameters[''params_settings'']}}'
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
    exec-train-for-each:
      container:
        args:
        - --headrace.plan
        - '{"target":"kfp","inputs":{"items":{"@":["params_settings"]}},"sources":{"params_settings":{"form":"list"}}}'
        - --in.params_settings
        - '{{$.inputs.parameters[''params_settings'']}}'
        - --step
        - '{{$.inputs.parameters[''step'']}}'
        - --result
        - '{{$.outputs.parameters[''Output''].output_file}}'
        - --in.executor
        - '{{$}}'
        command:
        - headrace
        - step
        - headrace.runtime.flow:positions
        image: registry.example.com/ml/headrace-base:0.1.0
pipelineInfo:
  description: A model for each of several settings; the best on validation data is tested.
  name: sweep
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
            producerSubtask: select
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: evaluate
      parameters:
        best:
          valueFromParameter:
            outputParameterKey: best
            producerSubtask: select
        classes:
          valueFromParameter:
            outputParameterKey: classes
            producerSubtask: preprocess
        metrics:
          valueFromParameter:
            outputParameterKey: metrics
            producerSubtask: evaluate
        scores:
          valueFromParameter:
            outputParameterKey: scores
            producerSubtask: select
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
        - select
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: preprocess
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: select
          parameters:
            slices:
              componentInputParameter: slices
        taskInfo:
          name: evaluate
      for-loop-1:
        componentRef:
          name: comp-for-loop-1
        dependentTasks:
        - preprocess
        - train-for-each
        inputs:
          artifacts:
            pipelinechannel--preprocess-dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: preprocess
          parameters:
            pipelinechannel--batch_size:
              componentInputParameter: batch_size
            pipelinechannel--class_weights:
              componentInputParameter: class_weights
            pipelinechannel--devices:
              componentInputParameter: devices
            pipelinechannel--epochs:
              componentInputParameter: epochs
            pipelinechannel--learning_rate:
              componentInputParameter: learning_rate
            pipelinechannel--loss:
              componentInputParameter: loss
            pipelinechannel--model:
              componentInputParameter: model
            pipelinechannel--model_args:
              componentInputParameter: model_args
            pipelinechannel--optimizer:
              componentInputParameter: optimizer
            pipelinechannel--patience:
              componentInputParameter: patience
            pipelinechannel--precision:
              componentInputParameter: precision
            pipelinechannel--seed:
              componentInputParameter: seed
            pipelinechannel--settings:
              componentInputParameter: settings
            pipelinechannel--train-for-each-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: train-for-each
        iteratorPolicy:
          parallelismLimit: 10
        parameterIterator:
          itemInput: pipelinechannel--train-for-each-Output-loop-item
          items:
            inputParameter: pipelinechannel--train-for-each-Output
        taskInfo:
          name: for-loop-1
      preprocess:
        cachingOptions: {}
        componentRef:
          name: comp-preprocess
        inputs:
          parameters:
            data:
              componentInputParameter: data
            date_order:
              componentInputParameter: date_order
            decimal:
              componentInputParameter: decimal
            drop:
              componentInputParameter: drop
            encoding:
              componentInputParameter: encoding
            group:
              componentInputParameter: group
            label:
              componentInputParameter: label
            missing:
              componentInputParameter: missing
            seed:
              componentInputParameter: seed
            shuffle:
              componentInputParameter: shuffle
            task:
              componentInputParameter: task
            test_size:
              componentInputParameter: test_size
            types:
              componentInputParameter: types
            val_size:
              componentInputParameter: val_size
        taskInfo:
          name: preprocess
      select:
        cachingOptions: {}
        componentRef:
          name: comp-select
        dependentTasks:
        - for-loop-1
        - preprocess
        inputs:
          artifacts:
            dataset:
              taskOutputArtifact:
                outputArtifactKey: dataset
                producerTask: preprocess
            train_model:
              taskOutputArtifact:
                outputArtifactKey: pipelinechannel--train-model
                producerTask: for-loop-1
          parameters:
            metric:
              componentInputParameter: metric
            settings:
              componentInputParameter: settings
        taskInfo:
          name: select
      train-for-each:
        cachingOptions: {}
        componentRef:
          name: comp-train-for-each
        inputs:
          parameters:
            params_settings:
              componentInputParameter: settings
            step:
              runtimeValue:
                constant: train
        taskInfo:
          name: train.for_each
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
        description: 'CSV, TSV, Parquet, JSON Lines or .xlsx: a file, a folder or a glob.'
        parameterType: STRING
      date_order:
        defaultValue: auto
        isOptional: true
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
      drop:
        defaultValue: []
        description: Columns not to learn from.
        isOptional: true
        parameterType: LIST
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
        description: The column to predict.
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
      metric:
        defaultValue: auto
        description: What to choose by. auto is AUC, accuracy or RMSE.
        isOptional: true
        parameterType: STRING
      missing:
        defaultValue: []
        description: More markers of a missing value.
        isOptional: true
        parameterType: LIST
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
      settings:
        defaultValue:
        - learning_rate: 0.0005
        - learning_rate: 0.002
        - learning_rate: 0.008
        description: 'What to try: a list of train''s inputs, as JSON.'
        isOptional: true
        parameterType: LIST
      shuffle:
        defaultValue: true
        description: false splits in file order.
        isOptional: true
        parameterType: BOOLEAN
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
        defaultValue: 0.2
        description: The test part's share of the whole.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      types:
        defaultValue: {}
        description: Column types, as zip=category,joined=date.
        isOptional: true
        parameterType: STRUCT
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
      best:
        parameterType: STRUCT
      classes:
        parameterType: LIST
      metrics:
        parameterType: STRUCT
      scores:
        parameterType: LIST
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
        exec-select:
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
        exec-train-for-each:
          securityContext:
            runAsNonRoot: true
            runAsUser: '1000'
