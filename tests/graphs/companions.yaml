params:
  state: {type: str}
steps:
  make: {use: steps.py:list_arrays}
  read: {use: steps.py:read_arrays, with: {listing: $make.listing}}
  record: {use: steps.py:record, with: {state: $params.state, name: all, value: $read.result}}
outputs: {listing: $make.listing}
