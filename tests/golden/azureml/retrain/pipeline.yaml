type: pipeline
display_name: retrain
description: Checks a table, trains on it, and makes the model live if it is shown to be better.
experiment_name: retrain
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
  registry: '(required)'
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
  warn: '{}'
  stop: '{}'
  ignore: '[]'
  metric: auto
  margin: 'null'
  risk: 0.05
  floors: '{}'
  slice_floor: 'null'
  slice_drop: 'null'
outputs:
  data_report:
    type: uri_folder
    mode: upload
  comparison:
    type: uri_folder
    mode: upload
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
  validate:
    type: command
    component:
      type: command
      name: headrace_validate
      display_name: validate
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-base:0.1.0-root
      inputs:
        data:
          type: uri_folder
        registry:
          type: string
        warn:
          type: string
        stop:
          type: string
        ignore:
          type: string
        types:
          type: string
        missing:
          type: string
        decimal:
          type: string
        date_order:
          type: string
        encoding:
          type: string
      outputs:
        profile:
          type: uri_folder
        report:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'validate_data' --headrace.plan '{"target":"azureml"}' --data '${{inputs.data}}' --registry '${{inputs.registry}}' --warn '${{inputs.warn}}' --stop '${{inputs.stop}}' --ignore '${{inputs.ignore}}' --fail 'false' --types '${{inputs.types}}' --missing '${{inputs.missing}}' --decimal '${{inputs.decimal}}' --date_order '${{inputs.date_order}}' --encoding '${{inputs.encoding}}' --profile '${{outputs.profile}}/' --report '${{outputs.report}}/' --headrace.values '${{outputs.headrace_values}}/'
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
      registry: '${{parent.inputs.registry}}'
      warn: '${{parent.inputs.warn}}'
      stop: '${{parent.inputs.stop}}'
      ignore: '${{parent.inputs.ignore}}'
      types: '${{parent.inputs.types}}'
      missing: '${{parent.inputs.missing}}'
      decimal: '${{parent.inputs.decimal}}'
      date_order: '${{parent.inputs.date_order}}'
      encoding: '${{parent.inputs.encoding}}'
    outputs:
      profile:
        type: uri_folder
        mode: upload
      report: '${{parent.outputs.data_report}}'
      headrace_values:
        type: uri_folder
        mode: upload
  check:
    type: command
    component:
      type: command
      name: headrace_check
      display_name: check
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-base:0.1.0-root
      inputs:
        validate_values:
          type: uri_folder
      outputs:
        headrace_values:
          type: uri_folder
      command: headrace step 'stop_if' --headrace.plan '{"target":"azureml","inputs":{"problems":{"@":["validate_values","problems"]}},"sources":{"validate_values":{"form":"values"}}}' --in.validate_values '${{inputs.validate_values}}' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      validate_values:
        type: uri_folder
        path: '${{parent.jobs.validate.outputs.headrace_values}}'
        mode: ro_mount
    outputs:
      headrace_values:
        type: uri_folder
        mode: upload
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
        after_check:
          type: uri_folder
      outputs:
        dataset:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'preprocess_table' --headrace.plan '{"target":"azureml"}' --data '${{inputs.data}}' --label '${{inputs.label}}' --task '${{inputs.task}}' --drop '${{inputs.drop}}' --types '${{inputs.types}}' --missing '${{inputs.missing}}' --group '${{inputs.group}}' --shuffle '${{inputs.shuffle}}' --decimal '${{inputs.decimal}}' --date_order '${{inputs.date_order}}' --encoding '${{inputs.encoding}}' --test_size '${{inputs.test_size}}' --val_size '${{inputs.val_size}}' --seed '${{inputs.seed}}' --in.after_check '${{inputs.after_check}}' --dataset '${{outputs.dataset}}/' --headrace.values '${{outputs.headrace_values}}/'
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
      after_check:
        type: uri_folder
        path: '${{parent.jobs.check.outputs.headrace_values}}'
        mode: ro_mount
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
  compare:
    type: command
    component:
      type: command
      name: headrace_compare
      display_name: compare
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-cpu:0.1.0-root
      inputs:
        dataset:
          type: uri_folder
        model:
          type: uri_folder
        registry:
          type: string
        metric:
          type: string
        margin:
          type: string
        risk:
          type: number
        floors:
          type: string
        slices:
          type: string
        slice_floor:
          type: string
        slice_drop:
          type: string
      outputs:
        verdict:
          type: uri_folder
        report:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'compare_models' --headrace.plan '{"target":"azureml"}' --dataset '${{inputs.dataset}}' --model '${{inputs.model}}' --registry '${{inputs.registry}}' --metric '${{inputs.metric}}' --margin '${{inputs.margin}}' --risk '${{inputs.risk}}' --floors '${{inputs.floors}}' --slices '${{inputs.slices}}' --slice_floor '${{inputs.slice_floor}}' --slice_drop '${{inputs.slice_drop}}' --verdict '${{outputs.verdict}}/' --report '${{outputs.report}}/' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    identity:
      type: managed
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
      registry: '${{parent.inputs.registry}}'
      metric: '${{parent.inputs.metric}}'
      margin: '${{parent.inputs.margin}}'
      risk: '${{parent.inputs.risk}}'
      floors: '${{parent.inputs.floors}}'
      slices: '${{parent.inputs.slices}}'
      slice_floor: '${{parent.inputs.slice_floor}}'
      slice_drop: '${{parent.inputs.slice_drop}}'
    outputs:
      verdict:
        type: uri_folder
        mode: upload
      report: '${{parent.outputs.comparison}}'
      headrace_values:
        type: uri_folder
        mode: upload
  register:
    type: command
    component:
      type: command
      name: headrace_register
      display_name: register
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-base:0.1.0-root
      inputs:
        model:
          type: uri_folder
        verdict:
          type: uri_folder
        registry:
          type: string
        after_evaluate:
          type: uri_folder
      outputs:
        headrace_values:
          type: uri_folder
      command: headrace step 'register_model' --headrace.plan '{"target":"azureml"}' --model '${{inputs.model}}' --verdict '${{inputs.verdict}}' --registry '${{inputs.registry}}' --in.after_evaluate '${{inputs.after_evaluate}}' --headrace.values '${{outputs.headrace_values}}/'
    compute: azureml:cpu-cluster
    resources:
      instance_count: 1
    identity:
      type: managed
    environment_variables:
      AZURE_STORAGE_ACCOUNT: examplestorage
    inputs:
      model:
        type: uri_folder
        path: '${{parent.jobs.train.outputs.model}}'
        mode: ro_mount
      verdict:
        type: uri_folder
        path: '${{parent.jobs.compare.outputs.verdict}}'
        mode: ro_mount
      registry: '${{parent.inputs.registry}}'
      after_evaluate:
        type: uri_folder
        path: '${{parent.jobs.evaluate.outputs.headrace_values}}'
        mode: ro_mount
    outputs:
      headrace_values:
        type: uri_folder
        mode: upload
