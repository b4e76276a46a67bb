# Generated from definitions.py by `make docs`.
version: 1
name: backtest
description: Retrains a forecast at several cut-offs, and pools what followed each.
params:
  data: {type: uri, description: 'CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx: a file, a folder or a glob.'}
  label: {type: str, description: The column to forecast. Its own past is a feature.}
  folds: {type: int, default: 3, description: How many cut-offs to retrain at. The test split is cut into as many periods.}
  lookback: {type: int, default: 24, description: Rows in a window.}
  horizon: {type: int, default: 1, description: How many steps after the window to forecast.}
  time: {type: 'list[str]', default: [], description: 'The column to sort by, or several: date,hour. By default it is found in the data. none takes the rows in file order.'}
  group: {type: str, default: null, description: A column that tells several series apart. No window crosses two. By default it is found where the time repeats.}
  drop: {type: 'list[str]', default: [], description: Columns not to learn from. They can still serve as slices.}
  types: {type: dict, default: {}, description: 'Column types to use in place of the inferred ones, as zip=category,joined=date.'}
  missing: {type: 'list[str]', default: [], description: More texts or numbers that stand for a missing value.}
  shuffle: {type: bool, default: true, description: Whether training takes its windows in random order. The split is always in time order.}
  test_size: {type: float, default: 0.2, description: 'The share of the steps, at the end, to test on.'}
  val_size: {type: float, default: 0.1, description: 'The share of the steps, before those, to validate on.'}
  seed: {type: int, default: 0, description: 'Chooses the split, the first weights and the order of examples.'}
  decimal: {type: str, choices: [auto, ., ','], default: auto, description: 'The decimal mark, where the file leaves it open.'}
  date_order: {type: str, choices: [auto, dmy, mdy, ymd], default: auto, description: 'Day, month or year first, where the file leaves it open.'}
  encoding: {type: str, default: null, description: 'Needed only if the text is not UTF-8, UTF-16 or Windows-1252.'}
  id: {type: str, default: null, description: A column that names each row for good. It is not learnt from.}
  not_missing: {type: 'list[str]', default: [], description: Words such as NA that are real categories or classes here.}
  skip_rows: {type: str, choices: [auto, none], default: auto, description: 'auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.'}
  split: {type: str, default: null, description: 'A column that says train, validation or test. none also ignores the names of a folder''s files.'}
  weight: {type: str, default: null, description: 'A column of sample weights, for training and for the metrics. It is not learnt from.'}
  derive: {type: dict, default: {}, description: 'New columns as SQL expressions over one row, such as {"ratio": "charges / months"}.'}
  known: {type: 'list[str]', default: [], description: 'Columns whose future is known, such as promotions and prices. The model gets them for the steps that it forecasts, as it does their calendar.'}
  season: {type: int, default: null, description: 'The steps after which the series repeats, for the model, the seasonal baseline and MASE; 1 for none. By default, found from the data.'}
  engine: {type: str, choices: [local, ray], default: local, description: 'ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.'}
  shards: {type: uri, default: null, description: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.}
  allow_leaks: {type: 'list[str]', default: [], description: Columns that may give the label away.}
  epochs: {type: int, default: null, description: 'The most passes over the training split. By default, chosen from the data.'}
  batch_size: {type: int, default: null, description: 'Examples in a step, over all devices. By default, chosen from the data.'}
  patience: {type: int, default: null, description: 'Stop after this many epochs without a better validation loss, and restore the best weights. 0 turns early stopping off. By default, chosen from the data.'}
  devices: {type: str, default: auto, description: 'auto (all GPUs, else the CPU), a count, or a list such as GPU:0,GPU:2.'}
  precision: {type: str, choices: [auto, float32, bfloat16, float16], default: auto, description: 'What the network computes in while it trains. auto is float16 with loss scaling for images and arrays on a GPU, and bfloat16 for images on a CPU that has it in hardware. The exported model is float32.'}
  model: {type: str, default: null, description: 'Your own network, a function of (encoded input, output units) that returns logits. As FILE.py:FUNCTION.'}
  model_args: {type: dict, default: {}, description: 'More arguments for that function, by name.'}
  loss: {type: str, default: null, description: 'Your own loss, a function of (labels, outputs) that returns one value for each example. As FILE.py:FUNCTION.'}
  optimizer: {type: str, default: adamw, description: 'adamw, adam, sgd (with momentum 0.9), rmsprop, adagrad or lion; or your own, a function of the learning rate that returns a Keras optimizer. As FILE.py:FUNCTION.'}
  learning_rate: {type: float, default: null, description: 'The peak of the schedule. By default, chosen from the data.'}
  deterministic: {type: bool, default: false, description: 'Makes the same seed give the same weights on a GPU too, with slower kernels.'}
  algorithm: {type: str, default: network, description: 'network; trees, which LightGBM fits; auto, a blend of both; or a plug-in''s.'}
  start_from: {type: uri, default: null, description: 'A model, or a registry for its live version, to go on training. Its encoding is kept.'}
  weight_decay: {type: float, default: null, description: 'For adamw. By default, chosen from the data.'}
  tree_args: {type: dict, default: {}, description: 'LightGBM''s parameters by name, such as num_leaves=63. One forest is then fitted, in place of several.'}
  quantiles: {type: 'list[float]', default: [], description: 'For a number or a forecast, quantiles to predict beside the mean, such as 0.1,0.5,0.9.'}
  stream: {type: bool, default: false, description: 'Whether each worker fetches only its own share of the dataset, while it trains. The data may then be larger than the disk, but the weights depend on the number of workers.'}
  slices: {type: 'list[str]', default: [], description: Columns to break the metrics down by. Numbers and dates are cut into ranges.}
steps:
  folds:
    use: list_folds
    with:
      folds: $params.folds
  preprocess:
    use: preprocess_series
    for_each: $folds.names
    with:
      fold: $item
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
      test_size: $params.test_size
      val_size: $params.val_size
      seed: $params.seed
      decimal: $params.decimal
      date_order: $params.date_order
      encoding: $params.encoding
      id: $params.id
      not_missing: $params.not_missing
      skip_rows: $params.skip_rows
      split: $params.split
      weight: $params.weight
      derive: $params.derive
      known: $params.known
      season: $params.season
      engine: $params.engine
      shards: $params.shards
      allow_leaks: $params.allow_leaks
  train:
    use: train
    for_each: $preprocess.dataset
    with:
      dataset: $item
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
      deterministic: $params.deterministic
      algorithm: $params.algorithm
      start_from: $params.start_from
      weight_decay: $params.weight_decay
      tree_args: $params.tree_args
      quantiles: $params.quantiles
      stream: $params.stream
  evaluate:
    use: evaluate_folds
    with:
      datasets: $preprocess.dataset
      models: $train.model
      slices: $params.slices
outputs:
  model: $evaluate.model
  metrics: $evaluate.metrics
  folds: $evaluate.folds
  evaluation: $evaluate.evaluation
  report: $evaluate.report
