version: 1
name: segmentation
description: Images and masks in; a model that draws masks out.
params:
  data: {type: uri, description: A folder that holds images/ and masks/.}
  size: {type: int, default: null, description: Pixels a side. By default up to 256.}
  mask_values: {type: str, default: auto, choices: [auto, classes, binary], description: binary makes all but zero one class.}
  ignore: {type: str, default: null, description: "The value of unlabelled pixels, such as 255."}
  max_unusable: {type: float, default: 0.1, description: The share of files that may be skipped.}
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
  augment: {type: str, default: auto, choices: [auto, none, crop, flip], description: How training images are varied.}
  slices: {type: "list[str]", default: [], description: "Any of file, folder, width and height."}
steps:
  preprocess:
    use: preprocess_masks
    with:
      data: $params.data
      size: $params.size
      mask_values: $params.mask_values
      ignore: $params.ignore
      max_unusable: $params.max_unusable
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
      augment: $params.augment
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
