name: Head
description: Keeps the first rows of a table.
inputs:
  - {name: Table, type: CSV}
  - {name: Number of rows, type: Integer}
outputs:
  - {name: First rows, type: CSV}
implementation:
  container:
    image: docker.io/library/debian:bookworm-slim
    command: [sh, -ec, 'mkdir -p "$(dirname "$2")"; head -n "$(($1 + 1))" "$0" > "$2"']
    args: [{inputPath: Table}, {inputValue: Number of rows}, {outputPath: First rows}]
