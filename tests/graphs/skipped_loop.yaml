params:
  state: {type: str}
  extra: {type: bool, default: false}
  limit: {type: int, default: 3}
steps:
  skipped: {use: steps.py:same, when: $params.extra, for_each: [a, b], with: {text: $item}}
  never: {use: steps.py:record, after: skipped, with: {state: $params.state, name: never}}
  write: {use: steps.py:write, for_each: [a, b], with: {text: $item}}
  join: {use: steps.py:join, when: $params.limit != 2, with: {files: $write.file}}
  record: {use: steps.py:record, with: {state: $params.state, name: unequal, value: $join.result}}
