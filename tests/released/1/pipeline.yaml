version: 1
name: sample
params:
  data: {type: uri, default: data.csv}
  epochs: {type: int, default: 2}
steps:
  preprocess:
    use: preprocess_table
    with: {data: $params.data, label: churned}
  train:
    use: train
    with: {dataset: $preprocess.dataset, epochs: $params.epochs, patience: 0, model_fn: "model.py:build"}
    resources: {gpus: 1, memory: 2Gi}
    retries: 1
    timeout: 10m
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model, slices: [region]}
outputs: {dataset: $preprocess.dataset, model: $train.model, evaluation: $evaluate.evaluation, metrics: $evaluate.metrics}
schedule: {cron: "0 3 * * MON", timezone: Europe/Berlin, with: {data: "s3://bucket/${run.date}/"}}
