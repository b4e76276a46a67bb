params:
  state: {type: str}
steps:
  nothing: {use: steps.py:nothing}
  names: {use: steps.py:names, with: {folder: $nothing.folder}}
  each: {use: steps.py:nothing, for_each: [a, b], with: {tag: $item}}
  each_names: {use: steps.py:names, for_each: $each.folder, with: {folder: $item}}
  record: {use: steps.py:record, with: {state: $params.state, name: all, value: [$names.result, $each_names.result]}}
