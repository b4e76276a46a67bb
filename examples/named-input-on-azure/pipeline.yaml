name: named-input
params:
  exports: {type: uri, description: A folder of CSV files.}
steps:
  look:
    use: steps.py:look
    with: {exports: $params.exports}
    mounts: {exports: /tmp/exports}
  preprocess:
    use: preprocess_table
    with: {data: $params.exports, label: churned}
outputs: {files: $look.result, shapes: $preprocess.shapes}
