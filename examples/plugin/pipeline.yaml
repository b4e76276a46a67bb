name: dna
params:
  data: {type: uri, description: A FASTA file whose headers end in a class.}
  registry: {type: uri}
steps:
  preprocess:
    use: preprocess_dna
    with: {data: $params.data}
  train:
    use: train
    with: {dataset: $preprocess.dataset}
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model, slices: [length]}
  compare:
    use: compare_models
    with: {dataset: $preprocess.dataset, model: $train.model, registry: $params.registry}
  register:
    use: register_model
    with:
      model: $train.model
      verdict: $compare.verdict
      registry: $params.registry
      evaluation: $evaluate.evaluation
      report: $evaluate.report
outputs:
  metrics: $evaluate.metrics
  report: $evaluate.report
  version: $register.version
