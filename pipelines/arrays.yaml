# Generated from definitions.py by `make docs`.
version: 1
name: arrays
description: A manifest of .npy files in; a model of arrays of any length out.
params:
  data: {type: uri, description: A table with a row for each array. The files lie in or below its folder.}
  label: {type: str, default: label, description: The manifest's column to predict.}
  path: {type: str, default: null, description: 'The column of file names, relative to the manifest. By default, the one that names .npy files.'}
  task: {type: str, choices: [auto, classification, regression], default: auto, description: 'auto takes text and codes as classes, and counts as numbers.'}
  group: {type: str, default: null, description: 'A column whose arrays stay in one split, such as a speaker. By default, one that plainly names ten or more individuals. none turns that off.'}
  time_axis: {type: int, default: null, description: 'The axis to pad or crop. By default the one whose size varies, else the first.'}
  length: {type: int, default: null, description: 'The size of that axis. By default, enough for 99% of the training arrays.'}
  test_size: {type: float, default: 0.1, description: The test split's share of the whole.}
  val_size: {type: float, default: 0.1, description: The validation split's share of the whole.}
  seed: {type: int, default: 0, description: 'Chooses the split, the first weights and the order of examples.'}
  decimal: {type: str, choices: [auto, ., ','], default: auto, description: 'The manifest''s decimal mark, where the file leaves it open.'}
  encoding: {type: str, default: null, description: 'Needed only if the manifest is not UTF-8, UTF-16 or Windows-1252.'}
  id: {type: str, default: null, description: 'A column that names each row for good. It decides the row''s split, and is not learnt from.'}
  not_missing: {type: 'list[str]', default: [], description: Words such as NA that are real categories or classes here.}
  skip_rows: {type: str, choices: [auto, none], default: auto, description: 'auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.'}
  test_data: {type: uri, default: null, description: 'Your own test split, in the same form as `data`.'}
  val_data: {type: uri, default: null, description: 'Your own validation split. Without it, that is drawn from `data`.'}
  split: {type: str, default: null, description: 'A column that says train, validation or test. none also ignores the names of a folder''s files.'}
  weight: {type: str, default: null, description: 'A column of sample weights, for training and for the metrics. It is not learnt from.'}
  content: {type: str, choices: [auto, spectrogram, other], default: auto, description: 'A spectrogram is normalised and augmented as sound is. auto takes arrays for spectrograms where they have 16 channels or more, and each goes with the next.'}
  engine: {type: str, choices: [local, ray], default: local, description: 'ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.'}
  shards: {type: uri, default: null, description: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.}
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
  class_weights: {type: str, default: none, description: 'balanced makes each class count the same; or give weights by class, as JSON.'}
  augment: {type: str, choices: [auto, none, crop, flip], default: auto, description: 'For training images, crop takes random crops and varies the light, and flip also mirrors. auto mirrors photographs and images with masks, and varies a spectrogram''s pitch, tempo and noise.'}
  deterministic: {type: bool, default: false, description: 'Makes the same seed give the same weights on a GPU too, with slower kernels.'}
  algorithm: {type: str, default: network, description: 'network; trees, which LightGBM fits; auto, a blend of both; or a plug-in''s.'}
  threshold: {type: str, default: null, description: 'The probability from which the positive class, or a tag, is predicted. Or a goal to choose it for on the validation split, which is f1, recall>=0.9 or precision>=0.8.'}
  positive: {type: str, default: null, description: 'Of two classes, the one that `threshold`, precision and recall are about. By default, the rarer.'}
  costs: {type: dict, default: {}, description: 'What it costs to miss each class, such as yes=5,no=1. The model predicts what is cheapest.'}
  start_from: {type: uri, default: null, description: 'A model, or a registry for its live version, to go on training. Its encoding is kept.'}
  weight_decay: {type: float, default: null, description: 'For adamw. By default, chosen from the data.'}
  quantiles: {type: 'list[float]', default: [], description: 'For a number or a forecast, quantiles to predict beside the mean, such as 0.1,0.5,0.9.'}
  stream: {type: bool, default: false, description: 'Whether each worker fetches only its own share of the dataset, while it trains. The data may then be larger than the disk, but the weights depend on the number of workers.'}
  slices: {type: 'list[str]', default: [], description: Columns to break the metrics down by. Numbers and dates are cut into ranges.}
  importance: {type: bool, default: true, description: 'Whether to measure how much the model needs each column, by shuffling it.'}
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
      test_size: $params.test_size
      val_size: $params.val_size
      seed: $params.seed
      decimal: $params.decimal
      encoding: $params.encoding
      id: $params.id
      not_missing: $params.not_missing
      skip_rows: $params.skip_rows
      test_data: $params.test_data
      val_data: $params.val_data
      split: $params.split
      weight: $params.weight
      content: $params.content
      engine: $params.engine
      shards: $params.shards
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
      augment: $params.augment
      deterministic: $params.deterministic
      algorithm: $params.algorithm
      threshold: $params.threshold
      positive: $params.positive
      costs: $params.costs
      start_from: $params.start_from
      weight_decay: $params.weight_decay
      quantiles: $params.quantiles
      stream: $params.stream
  evaluate:
    use: evaluate
    with:
      dataset: $preprocess.dataset
      model: $train.model
      slices: $params.slices
      importance: $params.importance
outputs:
  dataset: $preprocess.dataset
  shapes: $preprocess.shapes
  classes: $preprocess.classes
  model: $train.model
  metrics: $evaluate.metrics
  evaluation: $evaluate.evaluation
  report: $evaluate.report
