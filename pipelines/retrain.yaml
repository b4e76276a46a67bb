version: 1
name: retrain
description: Checks a table, trains on it, and makes the model live if it is shown to be better.
params:
  data: {type: uri, description: "CSV, TSV, Parquet, JSON Lines or .xlsx: a file, a folder or a glob."}
  label: {type: str, description: The column to predict.}
  registry: {type: uri, description: "A folder or a prefix for the numbered versions. It need not exist yet."}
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
  warn: {type: dict, default: {}, description: "Differences in the data that warn, as drift=0.05."}
  stop: {type: dict, default: {}, description: "Differences in the data that stop the run, as drift=0.5."}
  ignore: {type: "list[str]", default: [], description: Columns whose differences do not matter.}
  metric: {type: str, default: auto, description: "What to compare by. auto is AUC, accuracy or RMSE."}
  margin: {type: float, default: null, description: Promote a model that is not worse by this much.}
  risk: {type: float, default: 0.05, description: The chance of promoting a model that is only as good.}
  floors: {type: dict, default: {}, description: "Limits on metrics, as auc=0.8."}
  slice_floor: {type: float, default: null, description: The limit on the metric in every slice.}
  slice_drop: {type: float, default: null, description: How far any slice may fall behind the live model.}
steps:
  validate:
    use: validate_data
    with:
      data: $params.data
      registry: $params.registry
      warn: $params.warn
      stop: $params.stop
      ignore: $params.ignore
      fail: false
      types: $params.types
      missing: $params.missing
      decimal: $params.decimal
      date_order: $params.date_order
      encoding: $params.encoding
  check:
    use: stop_if
    with: {problems: $validate.problems}
  preprocess:
    use: preprocess_table
    after: check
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
    with:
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
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $train.model, slices: $params.slices}
  compare:
    use: compare_models
    with:
      dataset: $preprocess.dataset
      model: $train.model
      registry: $params.registry
      metric: $params.metric
      margin: $params.margin
      risk: $params.risk
      floors: $params.floors
      slices: $params.slices
      slice_floor: $params.slice_floor
      slice_drop: $params.slice_drop
  register:
    use: register_model
    after: evaluate
    with: {model: $train.model, verdict: $compare.verdict, registry: $params.registry}
outputs:
  promoted: $register.promoted
  version: $register.version
  reasons: $compare.reasons
  data_report: $validate.report
  comparison: $compare.report
  dataset: $preprocess.dataset
  shapes: $preprocess.shapes
  classes: $preprocess.classes
  model: $train.model
  metrics: $evaluate.metrics
  evaluation: $evaluate.evaluation
  report: $evaluate.report
