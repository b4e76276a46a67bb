params:
  state: {type: str}
  commit: {type: str, default: "77950e8"}
steps:
  padded: {use: steps.py:same, with: {text: "008"}}
  small: {use: steps.py:same, with: {text: "1e-5"}}
  variable: {use: steps.py:variable, env: {LIMIT: "1e3"}, with: {name: LIMIT}}
  record:
    use: steps.py:record
    with: {state: $params.state, name: all, value: [$padded.result, $small.result, $params.commit, $variable.result]}
