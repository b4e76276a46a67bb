type: pipeline
display_name: segmentation
description: Images and masks in; a model that draws masks out.
experiment_name: segmentation
tags:
  managed-by: headrace
settings:
  default_compute: azureml:cpu-cluster
  force_rerun: true
inputs:
  data:
    type: uri_folder
    mode: ro_mount
  size: 'null'
  mask_values: auto
  ignore: 'null'
  max_unusable: 0.1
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
  augment: auto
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
        size:
          type: string
        mask_values:
          type: string
        ignore:
          type: string
        max_unusable:
          type: number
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
      command: headrace step 'preprocess_masks' --headrace.plan '{"target":"azureml"}' --data '${{inputs.data}}' --size '${{inputs.size}}' --mask_values '${{inputs.mask_values}}' --ignore '${{inputs.ignore}}' --max_unusable '${{inputs.max_unusable}}' --test_size '${{inputs.test_size}}' --val_size '${{inputs.val_size}}' --seed '${{inputs.seed}}' --dataset '${{outputs.dataset}}/' --headrace.values '${{outputs.headrace_values}}/'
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
      size: '${{parent.inputs.size}}'
      mask_values: '${{parent.inputs.mask_values}}'
      ignore: '${{parent.inputs.ignore}}'
      max_unusable: '${{parent.inputs.max_unusable}}'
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
        augment:
          type: string
      outputs:
        model:
          type: uri_folder
        headrace_values:
          type: uri_folder
        headrace_checkpoints:
          type: uri_folder
      command: headrace step 'train' --headrace.plan '{"target":"azureml","inputs":{"devices":{"@":["params_devices"]}},"sources":{"params_devices":{"form":"str"}},"gpus":1}' --dataset '${{inputs.dataset}}' --seed '${{inputs.seed}}' --epochs '${{inputs.epochs}}' --batch_size '${{inputs.batch_size}}' --patience '${{inputs.patience}}' --in.params_devices '${{inputs.params_devices}}' --precision '${{inputs.precision}}' --model_fn '${{inputs.model_fn}}' --model_args '${{inputs.model_args}}' --loss '${{inputs.loss}}' --optimizer '${{inputs.optimizer}}' --learning_rate '${{inputs.learning_rate}}' --augment '${{inputs.augment}}' --model '${{outputs.model}}/' --headrace.values '${{outputs.headrace_values}}/' --checkpoints '${{outputs.headrace_checkpoints}}/'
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
      augment: '${{parent.inputs.augment}}'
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
