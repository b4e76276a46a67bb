version: 1
name: arrays
description: A manifest of .npy files in; a model of arrays of any length out.
params:
  data: {type: uri, description: A table that names .npy files in or below its folder.}
  label: {type: str, default: label, description: The column to predict.}
  path: {type: str, default: null, description: "The column of file names. By default, the one that names .npy files."}
  task: {type: str, default: auto, choices: [auto, classification, regression]}
  group: {type: str, default: null, description: A column whose rows stay on one side.}
  time_axis: {type: int, default: null, description: "The axis to pad or crop. By default, the one that varies."}
  length: {type: int, default: null, description: The size to bring that axis to.}
  decimal: {type: str, default: auto, choices: [auto, ".", ","], description: The decimal mark.}
  encoding: {type: str, default: null, description: "Only if not UTF-8, UTF-16 or Windows-1252."}
  test_size: {type: float, default: 0.1, description: The test part's share of the whole.}
  val_size: {type: float, default: 0.1, description: The validation part's share of the whole.}
  seed: {type: int, default: 0}
  epochs: {type: int, default: null, description: "The most epochs. By default, chosen from the data."}
  batch_size: {type: int, default: null, description: "Over all devices. By default, chosen from the data."}
  patience: {type: int, default: null, description: Epochs without gain before stopping; 0 never stops early.}
  devices: {type: str, default: auto, description: "auto, a count, or such as GPU:0,GPU:2."}
  precision: {type: str, default: auto, choices: [auto, float32, bfloat16, float16]}
  model: {type: str, default: null, description: "Your own network, as FILE.py:FUNCTION."}
  model_args: {type: dict, default: {}, description: More arguments for that function.}
  loss: {type: str, default: null, description: "Your own per-example loss, as FILE.py:FUNCTION."}
  optimizer: {type: str, default: adamw, description: "adamw, adam, sgd, rmsprop, adagrad or lion."}
  learning_rate: {type: float, default: null, description: "By default, chosen from the data."}
  class_weights: {type: str, default: none, description: "none, balanced, or weights by class as JSON."}
  slices: {type: "list[str]", default: [], description: Columns to break the metrics down by.}
steps:
  preprocess:
    use: preprocess_arrays
    with:
      data: $params.data
      label: $params.label
      path: $params.path
      task: $params.task
      group: $params.group
      time_axis: $params.time_axis
      length: $params.length
      decimal: $params.decimal
      encoding: $params.encoding
      test_size: $params.test_size
      val_size: $params.val_size
      seed: $params.seed
  train:
    use: train
    with:
      dataset: $preprocess.dataset
      seed: $params.seed
      epochs: $params.epochs
      batch_size: $params.batch_size
      patience: $params.patience
      devices: $params.devices
      precision: $params.precision
      model_fn: $params.model
      model_args: $params.model_args
      loss: $params.loss
      optimizer: $params.optimizer
      learning_rate: $params.learning_rate
      class_weights: $params.class_weights
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model, slices: $params.slices}
outputs:
  dataset: $preprocess.dataset
  shapes: $preprocess.shapes
  classes: $preprocess.classes
  model: $train.model
  metrics: $evaluate.metrics
  evaluation: $evaluate.evaluation
  report: $evaluate.report
