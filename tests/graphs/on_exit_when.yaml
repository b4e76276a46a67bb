params:
  state: {type: str}
steps:
  record: {use: steps.py:record, with: {state: $params.state, name: all, value: done}}
on_exit: {use: steps.py:flaky, when: $run.status == failed, with: {state: $params.state}}
