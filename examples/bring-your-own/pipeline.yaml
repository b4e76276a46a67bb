name: bring-your-own
params:
  data: {type: uri}
steps:
  clean:
    command: [sh, clean.sh, $inputs.raw, $outputs.table]
    inputs: {raw: File}
    outputs: {table: File}
    with: {raw: $params.data}
  count:
    image: docker.io/library/debian:bookworm-slim
    command: [sh, -c, 'tail -n +2 "$0" | wc -l > "$1"', $inputs.table, $outputs.rows]
    inputs: {table: File}
    outputs: {rows: int}
    with: {table: $clean.table}
  head:
    use: head.yaml
    with: {table: $clean.table, number_of_rows: $count.rows}
  preprocess:
    use: preprocess_table
    with: {data: $head.first_rows, label: churned}
  fit:
    use: fit.py:fit
    image: cpu
    with: {dataset: $preprocess.dataset}
  evaluate:
    use: evaluate
    with: {dataset: $preprocess.dataset, model: $fit.model}
outputs: {rows: $count.rows, metrics: $evaluate.metrics, report: $evaluate.report}
