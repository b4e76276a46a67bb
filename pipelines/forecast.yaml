version: 1
name: forecast
description: A table in time order in; a model of its next steps out.
params:
  data: {type: uri, description: "CSV, TSV, Parquet, JSON Lines or .xlsx: a file, a folder or a glob."}
  label: {type: str, description: The column to forecast.}
  lookback: {type: int, default: 24, description: Rows in a window.}
  horizon: {type: int, default: 1, description: Steps to forecast after each window.}
  time: {type: "list[str]", default: [], description: "The column to sort by, or several: date,hour."}
  group: {type: str, default: null, description: A column that tells several series apart.}
  drop: {type: "list[str]", default: [], description: Columns not to learn from.}
  types: {type: dict, default: {}, description: "Column types, as zip=category,joined=date."}
  missing: {type: "list[str]", default: [], description: More markers of a missing value.}
  shuffle: {type: bool, default: true, description: Whether training takes windows in random order.}
  decimal: {type: str, default: auto, choices: [auto, ".", ","], description: The decimal mark.}
  date_order: {type: str, default: auto, choices: [auto, dmy, mdy]}
  encoding: {type: str, default: null, description: "Only if not UTF-8, UTF-16 or Windows-1252."}
  test_size: {type: float, default: 0.2, description: The test part's share of the whole.}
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
  slices: {type: "list[str]", default: [], description: Columns to break the metrics down by.}
steps:
  preprocess:
    use: preprocess_series
    with:
      data: $params.data
      label: $params.label
      lookback: $params.lookback
      horizon: $params.horizon
      time: $params.time
      group: $params.group
      drop: $params.drop
      types: $params.types
      missing: $params.missing
      shuffle: $params.shuffle
      decimal: $params.decimal
      date_order: $params.date_order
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
