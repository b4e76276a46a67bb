"""Preprocessing 10 and 100 million rows, once each: how time and memory grow, and what a block and its merge cost.

python benchmarks/large_table.py [FOLDER]

It needs 35 GB of disk. The tables are kept in FOLDER, if one is given, and used again.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from memory import peak_memory
from pairs.base import timed
from pairs.jobs import write_table

SIZES, SIZES_ON_RAY = (10_000_000, 100_000_000), (10_000_000, 20_000_000)
MOST_MEMORY, MOST_TIME = 1.5, 11


def preprocess(data: str, engine: str) -> None:
    """Threads or nodes work on the blocks, so what is left of the step's time is the merge's, or is spent once."""
    from headrace import load_dataset
    from headrace.components import preprocess_table

    preprocess_table(Path(data), Path("dataset"), "label", engine=engine)
    merging = time.thread_time() if engine == "local" else time.process_time()
    shards = len(load_dataset("dataset")["train"].shards.each)
    print(json.dumps({"blocks": shards, "merging": merging, "working": time.process_time() - merging}))


def measure(folder: Path, rows: int, engine: str) -> dict[str, float]:
    if not (data := folder / f"{rows}.csv").exists():
        write_table(data.with_suffix(".partial"), rows).rename(data)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, peak_memory() as peak:
        seconds, said = timed([sys.executable, Path(__file__).absolute(), "--once", data, engine], Path(scratch))
    found = json.loads(said) | {"seconds": seconds, "memory": peak[0]}
    print(f"{engine:>5} {rows:>11,} rows: {seconds:6.1f} s, {peak[0]:,.0f} MB, {found['blocks']} blocks", flush=True)
    return found


def for_a_block(small: dict[str, float], large: dict[str, float], key: str) -> str:
    return f"{1e3 * (large[key] - small[key]) / (large['blocks'] - small['blocks']):.1f} ms"


def in_process(folder: Path) -> None:
    small, large = (measure(folder, rows, "local") for rows in SIZES)
    for name, key, most in (("time", "seconds", MOST_TIME), ("memory", "memory", MOST_MEMORY)):
        growth = large[key] / small[key]
        print(f"{name} grows {growth:.2f}× (at most {most}×: {'met' if growth <= most else 'MISSED'})")
    work, merge = (for_a_block(small, large, key) for key in ("working", "merging"))
    print(f"each further block takes {work} of a core, and its merge {merge}")


def on_ray(folder: Path) -> None:
    small, large = (measure(folder, rows, "ray") for rows in SIZES_ON_RAY)
    print(f"on Ray, each further block takes {for_a_block(small, large, 'merging')} of the step's own process")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        preprocess(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(sys.argv[1] if sys.argv[1:] else name).absolute()
            in_process(folder)
            on_ray(folder)
