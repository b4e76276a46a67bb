name: clicks
params:
  data: {type: uri, default: "s3://example-bucket/clicks/"}
  shards: {type: uri, default: "s3://example-bucket/shards"}
steps:
  preprocess:
    use: preprocess_table
    image: registry.example.com/ml/headrace-ray:1
    env: {RAY_ADDRESS: "ray://headrace-head-svc.ray.svc:10001"}
    secrets: {RAY_AUTH_TOKEN: ray-token/auth_token}
    with: {data: $params.data, label: clicked, engine: ray, shards: $params.shards}
  train:
    use: train
    resources: {workers: 2}
    with: {dataset: $preprocess.dataset, stream: true}
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model}
outputs: {model: $train.model, report: $evaluate.report}
