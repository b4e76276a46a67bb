# Generated from definitions.py by `make docs`.
version: 1
name: predict
description: Raw data through a model, to a prediction for each row or file.
params:
  model: {type: uri, description: 'What train wrote, a version in a registry, or a registry, which stands for its live version.'}
  data: {type: uri, description: 'A table, a folder of images or sounds, or a manifest of arrays or its folder. No label is needed.'}
  keep: {type: 'list[str]', default: [], description: 'Columns of the table or manifest to copy beside the predictions, such as an id.'}
  format: {type: str, choices: [csv, parquet], default: csv, description: What `predictions` is written as.}
  encoding: {type: str, default: null, description: 'Needed only if the text is not UTF-8, UTF-16 or Windows-1252.'}
  escape_formulas: {type: bool, default: true, description: 'In CSV, puts an apostrophe before kept text that a spreadsheet would run, such as @bob.'}
  skip_rows: {type: str, choices: [auto, none], default: auto, description: 'auto leaves out, and reports, titles, units, repeated headers and remarks under the table.'}
  future: {type: bool, default: false, description: 'For a series, write only the steps after its last label, as a row for each series and time. Rows at the end with a blank label give their times and the known columns.'}
  engine: {type: str, choices: [local, ray], default: local, description: 'ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.'}
  shards: {type: uri, default: null, description: A bucket prefix or a shared folder for the predictions as many files. `predictions` then lists them.}
  allow_drift: {type: 'list[str]', default: [], description: 'Columns to predict from even if they are unreadable, empty, recoded or on another scale. For files on another scale, image or array.'}
steps:
  predict:
    use: predict
    with:
      model: $params.model
      data: $params.data
      keep: $params.keep
      format: $params.format
      encoding: $params.encoding
      escape_formulas: $params.escape_formulas
      skip_rows: $params.skip_rows
      future: $params.future
      engine: $params.engine
      shards: $params.shards
      allow_drift: $params.allow_drift
outputs:
  predictions: $predict.predictions
  masks: $predict.masks
  rows: $predict.rows
