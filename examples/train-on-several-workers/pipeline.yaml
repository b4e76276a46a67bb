name: churn
params:
  data: {type: uri}
  stream: {type: bool, default: false}
steps:
  preprocess:
    use: preprocess_table
    with: {data: $params.data, label: churned}
  train:
    use: train
    resources: {workers: 2}
    retries: 1
    with: {dataset: $preprocess.dataset, batch_size: 128, epochs: 8, stream: $params.stream}
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model}
outputs: {model: $train.model, metrics: $evaluate.metrics}
