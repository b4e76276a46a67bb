params:
  state: {type: str}
  left: {type: uri}
  right: {type: uri}
steps:
  left: {use: counted.py:stamp, with: {state: $params.state, name: left, data: $params.left}}
  right: {use: counted.py:stamp, with: {state: $params.state, name: right, data: $params.right}}
  repeat: {use: counted.py:repeat, for_each: [1, 2], with: {state: $params.state, made: $left.made, times: $item}}
  pack: {use: counted.py:pack, with: {state: $params.state, made: $right.made, empty: $right.empty}}
  show:
    use: counted.py:show
    with:
      state: $params.state
      files: $repeat.file
      listings: $repeat.listing
      more: [$left.result, $right.result, $pack.result]
