params:
  state: {type: str}
steps:
  score: {use: steps.py:score, with: {given: 0.9}}
  high: {use: steps.py:record, when: $score.good, with: {state: $params.state, name: all, value: high}}
  low: {use: steps.py:score, when: $score.auc < 0.5, with: {given: 0}}
  each: {use: steps.py:record, for_each: $low.names, with: {state: $params.state, name: $item}}
on_exit: {use: steps.py:record, with: {state: $params.state, name: exit, value: $run.status}}
