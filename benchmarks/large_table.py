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

SIZES = (10_000_000, 100_000_000)
MOST_MEMORY, MOST_TIME = 1.5, 11


def preprocess(data: Path, dataset: Path) -> None:
    """Blocks are worked on in other threads, so this one's time is the merge's, and what is done only once."""
    from headrace import load_dataset
    from headrace.components import preprocess_table

    preprocess_table(data, dataset, "label")
    merging, shards = time.thread_time(), len(load_dataset(dataset)["train"].shards.each)
    print(json.dumps({"blocks": shards, "merging": merging, "working": time.process_time() - merging}))


def main(folder: Path) -> None:
    found = []
    for rows in SIZES:
        if not (data := folder / f"{rows}.csv").exists():
            write_table(data.with_suffix(".partial"), rows).rename(data)
        with tempfile.TemporaryDirectory(dir=folder) as scratch, peak_memory() as peak:
            seconds, said = timed([sys.executable, Path(__file__).absolute(), "--once", data, "dataset"], Path(scratch))
        found.append(own := json.loads(said) | {"seconds": seconds, "memory": peak[0]})
        print(f"{rows:>11,} rows: {seconds:6.1f} s, {peak[0]:,.0f} MB, {own['blocks']} blocks", flush=True)
    small, large = found
    for name, key, most in (("time", "seconds", MOST_TIME), ("memory", "memory", MOST_MEMORY)):
        growth = large[key] / small[key]
        print(f"{name} grows {growth:.2f}× (at most {most}×: {'met' if growth <= most else 'MISSED'})")
    work, merge = ((large[key] - small[key]) / (large["blocks"] - small["blocks"]) for key in ("working", "merging"))
    print(f"each further block takes {work * 1e3:.0f} ms of a core, and its merge {merge * 1e3:.1f} ms")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        preprocess(*map(Path, sys.argv[2:]))
    elif sys.argv[1:]:
        main(Path(sys.argv[1]).absolute())
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
