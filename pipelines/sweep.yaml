version: 1
name: sweep
description: A model for each of several settings; the best on validation data is tested.
params:
  data: {type: uri, description: "CSV, TSV, Parquet, JSON Lines or .xlsx: a file, a folder or a glob."}
  label: {type: str, description: The column to predict.}
  settings:
    type: list
    description: "What to try: a list of train's inputs, as JSON."
    default:
      - {learning_rate: 0.0005}
      - {learning_rate: 0.002}
      - {learning_rate: 0.008}
  metric: {type: str, default: auto, description: "What to choose by. auto is AUC, accuracy or RMSE."}
  task: {type: str, default: auto, choices: [auto, classification, regression]}
  drop: {type: "list[str]", default: [], description: Columns not to learn from.}
  types: {type: dict, default: {}, description: "Column types, as zip=category,joined=date."}
  missing: {type: "list[str]", default: [], description: More markers of a missing value.}
  group: {type: str, default: null, description: A column whose rows stay on one side.}
  shuffle: {type: bool, default: true, description: false splits in file order.}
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
  class_weights: {type: str, default: none, description: "none, balanced, or weights by class as JSON."}
  slices: {type: "list[str]", default: [], description: Columns to break the metrics down by.}
steps:
  preprocess:
    use: preprocess_table
    with:
      data: $params.data
      label: $params.label
      task: $params.task
      drop: $params.drop
      types: $params.types
      missing: $params.missing
      group: $params.group
      shuffle: $params.shuffle
      decimal: $params.decimal
      date_order: $params.date_order
      encoding: $params.encoding
      test_size: $params.test_size
      val_size: $params.val_size
      seed: $params.seed
  train:
    use: train
    for_each: $params.settings
    with:
      settings: $item
      dataset: $preprocess.dataset
      epochs: $params.epochs
      batch_size: $params.batch_size
      patience: $params.patience
      seed: $params.seed
      devices: $params.devices
      precision: $params.precision
      model_fn: $params.model
      model_args: $params.model_args
      loss: $params.loss
      optimizer: $params.optimizer
      learning_rate: $params.learning_rate
      class_weights: $params.class_weights
  select:
    use: select_model
    with: {dataset: $preprocess.dataset, models: $train.model, metric: $params.metric, settings: $params.settings}
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $select.model, slices: $params.slices}
outputs:
  dataset: $preprocess.dataset
  shapes: $preprocess.shapes
  classes: $preprocess.classes
  model: $select.model
  best: $select.best
  scores: $select.scores
  metrics: $evaluate.metrics
  evaluation: $evaluate.evaluation
  report: $evaluate.report
