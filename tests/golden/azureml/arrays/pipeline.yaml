type: pipeline
display_name: arrays
description: A manifest of .npy files in; a model of arrays of any length out.
experiment_name: arrays
tags:
  managed-by: headrace
settings:
  default_compute: azureml:cpu-cluster
  force_rerun: true
inputs:
  data: '(required)'
  label: label
  path: 'null'
  task: auto
  group: 'null'
  time_axis: 'null'
  length: 'null'
  decimal: auto
  encoding: 'null'
  test_size: 0.1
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
          type: string
        label:
          type: string
        path:
          type: string
        task:
          type: string
        group:
          type: string
        time_axis:
          type: string
        length:
          type: string
        decimal:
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
      command: headrace step 'preprocess_arrays' --headrace.plan '{"target":"azureml"}' --data '${{inputs.data}}' --label '${{inputs.label}}' --path '${{inputs.path}}' --task '${{inputs.task}}' --group '${{inputs.group}}' --time_axis '${{inputs.time_axis}}' --length '${{inputs.length}}' --decimal '${{inputs.decimal}}' --encoding '${{inputs.encoding}}' --test_size '${{inputs.test_size}}' --val_size '${{inputs.val_size}}' --seed '${{inputs.seed}}' --dataset '${{outputs.dataset}}/' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    identity:
      type: managed
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      data: '${{parent.inputs.data}}'
      label: '${{parent.inputs.label}}'
      path: '${{parent.inputs.path}}'
      task: '${{parent.inputs.task}}'
      group: '${{parent.inputs.group}}'
      time_axis: '${{parent.inputs.time_axis}}'
      length: '${{parent.inputs.length}}'
      decimal: '${{parent.inputs.decimal}}'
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
        seed:
          type: integer
        epochs:
          type: string
        batch_size:
          type: string
        patience:
          type: string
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
      command: headrace step 'train' --headrace.plan '{"target":"azureml","inputs":{"devices":{"@":["params_devices"]},"class_weights":{"@":["params_class_weights"]}},"sources":{"params_devices":{"form":"str"},"params_class_weights":{"form":"str"}},"gpus":1}' --dataset '${{inputs.dataset}}' --seed '${{inputs.seed}}' --epochs '${{inputs.epochs}}' --batch_size '${{inputs.batch_size}}' --patience '${{inputs.patience}}' --in.params_devices '${{inputs.params_devices}}' --precision '${{inputs.precision}}' --model_fn '${{inputs.model_fn}}' --model_args '${{inputs.model_args}}' --loss '${{inputs.loss}}' --optimizer '${{inputs.optimizer}}' --learning_rate '${{inputs.learning_rate}}' --in.params_class_weights '${{inputs.params_class_weights}}' --model '${{outputs.model}}/' --headrace.values '${{outputs.headrace_values}}/' --checkpoints '${{outputs.headrace_checkpoints}}/'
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
      seed: '${{parent.inputs.seed}}'
      epochs: '${{parent.inputs.epochs}}'
      batch_size: '${{parent.inputs.batch_size}}'
      patience: '${{parent.inputs.patience}}'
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
