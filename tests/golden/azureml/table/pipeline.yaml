type: pipeline
display_name: table
description: A table in; a trained, evaluated, servable model out.
experiment_name: table
tags:
  managed-by: headrace
settings:
  default_compute: azureml:cpu-cluster
  force_rerun: true
inputs:
  data:
    type: uri_folder
    mode: ro_mount
  label: '(required)'
  task: auto
  drop: '[]'
  types: '{}'
  missing: '[]'
  group: 'null'
  shuffle: true
  decimal: auto
  date_order: auto
  encoding: 'null'
  test_size: 0.2
  val_size: 0.1
  seed: 0
  epochs: 'null'
  batch_size: 'null'
  patience: 'null'
  devices: auto
  precision: auto
  model: 'null'
  model_args: '{}'
  loss: 'null'
  optimizer: adamw
  learning_rate: 'null'
  class_weights: none
  slices: '[]'
outputs:
  dataset:
    type: uri_folder
    mode: upload
  model:
    type: uri_folder
    mode: upload
  evaluation:
    type: uri_folder
    mode: upload
  report:
    type: uri_folder
    mode: upload
jobs:
  preprocess:
    type: command
    component:
      type: command
      name: headrace_preprocess
      display_name: preprocess
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-base:0.1.0-root
      inputs:
        data:
          type: uri_folder
        label:
          type: string
        task:
          type: string
        drop:
          type: string
        types:
          type: string
        missing:
          type: string
        group:
          type: string
        shuffle:
          type: boolean
        decimal:
          type: string
        date_order:
          type: string
        encoding:
          type: string
        test_size:
          type: number
        val_size:
          type: number
        seed:
          type: integer
      outputs:
        dataset:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'preprocess_table' --headrace.plan '{"target":"azureml"}' --data '${{inputs.data}}' --label '${{inputs.label}}' --task '${{inputs.task}}' --drop '${{inputs.drop}}' --types '${{inputs.types}}' --missing '${{inputs.missing}}' --group '${{inputs.group}}' --shuffle '${{inputs.shuffle}}' --decimal '${{inputs.decimal}}' --date_order '${{inputs.date_order}}' --encoding '${{inputs.encoding}}' --test_size '${{inputs.test_size}}' --val_size '${{inputs.val_size}}' --seed '${{inputs.seed}}' --dataset '${{outputs.dataset}}/' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    identity:
      type: managed
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      data:
        type: uri_folder
        path: '${{parent.inputs.data}}'
        mode: ro_mount
      label: '${{parent.inputs.label}}'
      task: '${{parent.inputs.task}}'
      drop: '${{parent.inputs.drop}}'
      types: '${{parent.inputs.types}}'
      missing: '${{parent.inputs.missing}}'
      group: '${{parent.inputs.group}}'
      shuffle: '${{parent.inputs.shuffle}}'
      decimal: '${{parent.inputs.decimal}}'
      date_order: '${{parent.inputs.date_order}}'
      encoding: '${{parent.inputs.encoding}}'
      test_size: '${{parent.inputs.test_size}}'
      val_size: '${{parent.inputs.val_size}}'
      seed: '${{parent.inputs.seed}}'
    outputs:
      dataset: '${{parent.outputs.dataset}}'
      headrace_values:
        type: uri_folder
        mode: upload
  train:
    type: command
    component:
      type: command
      name: headrace_train
      display_name: train
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-gpu:0.1.0-root
      inputs:
        dataset:
          type: uri_folder
        epochs:
          type: string
        batch_size:
          type: string
        patience:
          type: string
        seed:
          type: integer
        params_devices:
          type: string
        precision:
          type: string
        model_fn:
          type: string
        model_args:
          type: string
        loss:
          type: string
        optimizer:
          type: string
        learning_rate:
          type: string
        params_class_weights:
          type: string
      outputs:
        model:
          type: uri_folder
        headrace_values:
          type: uri_folder
        headrace_checkpoints:
          type: uri_folder
      command: headrace step 'train' --headrace.plan '{"target":"azureml","inputs":{"devices":{"@":["params_devices"]},"class_weights":{"@":["params_class_weights"]}},"sources":{"params_devices":{"form":"str"},"params_class_weights":{"form":"str"}},"gpus":1}' --dataset '${{inputs.dataset}}' --epochs '${{inputs.epochs}}' --batch_size '${{inputs.batch_size}}' --patience '${{inputs.patience}}' --seed '${{inputs.seed}}' --in.params_devices '${{inputs.params_devices}}' --precision '${{inputs.precision}}' --model_fn '${{inputs.model_fn}}' --model_args '${{inputs.model_args}}' --loss '${{inputs.loss}}' --optimizer '${{inputs.optimizer}}' --learning_rate '${{inputs.learning_rate}}' --in.params_class_weights '${{inputs.params_class_weights}}' --model '${{outputs.model}}/' --headrace.values '${{outputs.headrace_values}}/' --checkpoints '${{outputs.headrace_checkpoints}}/'
    compute: azureml:gpu-cluster
    resources:
      instance_count: 1
      shm_size: '16g'
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      dataset:
        type: uri_folder
        path: '${{parent.jobs.preprocess.outputs.dataset}}'
        mode: ro_mount
      epochs: '${{parent.inputs.epochs}}'
      batch_size: '${{parent.inputs.batch_size}}'
      patience: '${{parent.inputs.patience}}'
      seed: '${{parent.inputs.seed}}'
      params_devices: '${{parent.inputs.devices}}'
      precision: '${{parent.inputs.precision}}'
      model_fn: '${{parent.inputs.model}}'
      model_args: '${{parent.inputs.model_args}}'
      loss: '${{parent.inputs.loss}}'
      optimizer: '${{parent.inputs.optimizer}}'
      learning_rate: '${{parent.inputs.learning_rate}}'
      params_class_weights: '${{parent.inputs.class_weights}}'
    outputs:
      model: '${{parent.outputs.model}}'
      headrace_values:
        type: uri_folder
        mode: upload
      headrace_checkpoints:
        type: uri_folder
        mode: rw_mount
  evaluate:
    type: command
    component:
      type: command
      name: headrace_evaluate
      display_name: evaluate
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-cpu:0.1.0-root
      inputs:
        dataset:
          type: uri_folder
        model:
          type: uri_folder
        slices:
          type: string
      outputs:
        evaluation:
          type: uri_folder
        report:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'evaluate' --headrace.plan '{"target":"azureml"}' --dataset '${{inputs.dataset}}' --model '${{inputs.model}}' --slices '${{inputs.slices}}' --evaluation '${{outputs.evaluation}}/' --report '${{outputs.report}}/' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      dataset:
        type: uri_folder
        path: '${{parent.jobs.preprocess.outputs.dataset}}'
        mode: ro_mount
      model:
        type: uri_folder
        path: '${{parent.jobs.train.outputs.model}}'
        mode: ro_mount
      slices: '${{parent.inputs.slices}}'
    outputs:
      evaluation: '${{parent.outputs.evaluation}}'
      report: '${{parent.outputs.report}}'
      headrace_values:
        type: uri_folder
        mode: upload
