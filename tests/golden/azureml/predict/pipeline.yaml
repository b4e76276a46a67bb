type: pipeline
display_name: predict
description: Raw data through a model, to a prediction for each row or file.
experiment_name: predict
tags:
  managed-by: headrace
settings:
  default_compute: azureml:cpu-cluster
  force_rerun: true
inputs:
  model:
    type: uri_folder
    mode: ro_mount
  data:
    type: uri_folder
    mode: ro_mount
  keep: '[]'
  format: csv
  encoding: 'null'
outputs:
  predictions:
    type: uri_folder
    mode: upload
  masks:
    type: uri_folder
    mode: upload
jobs:
  predict:
    type: command
    component:
      type: command
      name: headrace_predict
      display_name: predict
      is_deterministic: false
      environment:
        image: registry.example.com/ml/headrace-cpu:0.1.0-root
      inputs:
        model:
          type: uri_folder
        data:
          type: uri_folder
        keep:
          type: string
        format:
          type: string
        encoding:
          type: string
      outputs:
        predictions:
          type: uri_folder
        masks:
          type: uri_folder
        headrace_values:
          type: uri_folder
      command: headrace step 'predict' --headrace.plan '{"target":"azureml"}' --model '${{inputs.model}}' --data '${{inputs.data}}' --keep '${{inputs.keep}}' --format '${{inputs.format}}' --encoding '${{inputs.encoding}}' --predictions '${{outputs.predictions}}/' --masks '${{outputs.masks}}/' --headrace.values '${{outputs.headrace_values}}/'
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
        path: '${{parent.inputs.model}}'
        mode: ro_mount
      data:
        type: uri_folder
        path: '${{parent.inputs.data}}'
        mode: ro_mount
      keep: '${{parent.inputs.keep}}'
      format: '${{parent.inputs.format}}'
      encoding: '${{parent.inputs.encoding}}'
    outputs:
      predictions: '${{parent.outputs.predictions}}'
      masks: '${{parent.outputs.masks}}'
      headrace_values:
        type: uri_folder
        mode: upload
