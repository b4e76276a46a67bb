params:
  state: {type: str}
  words: {type: "list[str]", default: [a, "a \"b\" 'c' $(HOME) $$$$ {{workflow.name}} $${{inputs.x}}; `id` \\ é\n"]}
steps:
  first: {use: steps.py:same, with: {text: fine}}
  check_word: {use: steps.py:check, after: first, for_each: $params.words, with: {word: $item}}
on_exit:
  use: steps.py:record
  with: {state: $params.state, name: exit, value: [$run.status, $run.failed_step, $run.error]}
