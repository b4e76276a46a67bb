name: cells
params:
  data: {type: uri}
  network: {type: uri, default: "unet.py:build"}
  devices: {type: str, default: auto}
steps:
  preprocess:
    use: preprocess_masks
    with: {data: $params.data, size: 48}
  train:
    use: train
    resources: {gpus: 4}
    with:
      dataset: $preprocess.dataset
      model_fn: $params.network
      model_args: {width: 8}
      devices: $params.devices
      batch_size: 8
      learning_rate: 0.01
      epochs: 15
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model}
outputs: {model: $train.model, metrics: $evaluate.metrics, report: $evaluate.report}
