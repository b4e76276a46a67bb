# Copies a table without its repeated lines.
set -eu
awk '!seen[$0]++' "$1" > "$2"
