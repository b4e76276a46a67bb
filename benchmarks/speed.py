"""Headrace beside what a competent user would write, in turns on this machine.

python benchmarks/speed.py [NAME ...]
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pairs import PAIRS

ROUNDS = 3


def measure(name: str, result: Path) -> None:
    """Runs in a process of its own, so that one pair's devices and memory do not touch the next."""
    sides = PAIRS[name].prepare(result.parent)
    figures = [[side() for side in sides] for _ in range(ROUNDS)]
    result.write_text(json.dumps([statistics.median(side) for side in zip(*figures, strict=True)]))


def main(names: list[str]) -> None:
    if unknown := set(names) - PAIRS.keys():
        sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(PAIRS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; medians of {ROUNDS}\n")
    for name in names or PAIRS:
        pair = PAIRS[name]
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "result.json"
            done = subprocess.run([sys.executable, __file__, "--measure", name, result], capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
            ours, theirs = json.loads(result.read_text())
        ratio = ours / theirs
        verdict = "met" if ratio >= pair.target else "MISSED"
        print(f"{name}: {pair.work}")
        print(f"  {ours:>12,.0f} {pair.unit}  Headrace\n  {theirs:>12,.0f} {pair.unit}  {pair.baseline}")
        print(f"  {ratio:>11.1f}× (target {pair.target:g}×: {verdict})\n", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], Path(sys.argv[3]))
        os._exit(0)  # without freeing TensorFlow's iterators
    else:
        main(sys.argv[1:])
