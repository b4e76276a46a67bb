"""Headrace beside what a competent user would write, in turns on this machine.

python benchmarks/speed.py [NAME ...]
"""

import compileall
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from memory import peak_memory
from pairs import PAIRS

ROUNDS = 5


def measure(name: str, result: Path) -> None:
    """Runs in a process of its own, so that one pair's devices and memory do not touch the next."""
    os.environ["HEADRACE_HOME"] = str(result.parent / "home")
    if obstacle := PAIRS[name].obstacle():
        result.write_text(json.dumps(obstacle))
        return
    sides = PAIRS[name].prepare(result.parent)
    figures: list[list[tuple[float, float]]] = [[], []]
    for _ in range(ROUNDS):
        for side, found in zip(sides, figures, strict=True):
            with peak_memory() as peak:
                figure = side()
            found.append((figure, peak[0]))
    result.write_text(
        json.dumps(
            [[statistics.median(each[0] for each in found), max(each[1] for each in found)] for found in figures]
        )
    )


def main(names: list[str]) -> None:
    if unknown := set(names) - PAIRS.keys():
        sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(PAIRS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; medians of {ROUNDS}\n")
    # An editable install has no bytecode of its own, and the baselines' libraries have theirs.
    for package in ("headrace", "components"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    for name in names or [name for name in PAIRS if not name.startswith("gpu-")]:
        pair = PAIRS[name]
        print(f"{name}: {pair.work}")
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "result.json"
            done = subprocess.run([sys.executable, __file__, "--measure", name, result], capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stderr[-4000:]}")
            found = json.loads(result.read_text())
        if isinstance(found, str):
            print(f"  NOT MEASURED: {found}\n")
            continue
        ours, theirs = found
        ratio = theirs[0] / ours[0] if pair.unit == "s" else ours[0] / theirs[0]
        for (figure, memory), side in ((ours, "Headrace"), (theirs, pair.baseline)):
            peak = f"{memory:,.0f} MB" if memory else "too brief"  # to be sampled
            print(f"  {figure:>12,.{2 if pair.unit == 's' else 0}f} {pair.unit}  {peak:>9}  {side}")
        verdict = f" (target {pair.target:g}×: {'met' if ratio >= pair.target else 'MISSED'})" if pair.target else ""
        print(f"  {ratio:>11.2f}×{verdict}\n", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], Path(sys.argv[3]))
        os._exit(0)  # without freeing TensorFlow's iterators
    else:
        main(sys.argv[1:])
