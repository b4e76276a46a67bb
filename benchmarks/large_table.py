"""Preprocessing 10 and 100 million rows, once each: how time and memory grow, and what a block and its merge cost.

python benchmarks/large_table.py [FOLDER]

It needs 35 GB of disk. The tables are kept in FOLDER, if one is given, and used again.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from memory import peak_memory
from pairs.base import timed
from pairs.jobs import write_table

SIZES = (10_000_000, 100_000_000)
MOST_MEMORY, MOST_TIME = 1.5, 11
_SHOPS = 1_000
_FEW_BLOCKS = 100
_MANY_BLOCKS = 400


def write_series(path: Path, rows: int) -> Path:
    """Hourly sales of many shops, in order of time, so that every block has rows for every partition."""
    import polars as pl

    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 1_000_000):
            step, shop = np.divmod(np.arange(start, min(rows, start + 1_000_000)), _SHOPS)
            sales, price, heat = random.normal(size=(3, len(step))).round(3)
            frame = pl.DataFrame({"shop": shop, "hour": np.datetime64("2010", "ms") + step * 3_600_000})
            frame = frame.with_columns(sales=(20 + np.sin(step * np.pi / 12) + sales).round(3), price=price, heat=heat)
            frame.write_csv(file, include_header=not start, datetime_format="%Y-%m-%d %H:%M:%S")
    return path


def preprocess(data: str, kind: str, engine: str) -> None:
    """Threads work on the blocks, so what is left of the step's time is the merge's, or is spent once."""
    from headrace import load_dataset
    from headrace.components import preprocess_series, preprocess_table

    if kind == "table":
        preprocess_table(Path(data), Path("dataset"), "label", engine=engine)
    else:
        preprocess_series(Path(data), Path("dataset"), "sales", time=["hour"], group="shop", engine=engine)
    merging, shards = time.thread_time(), len(load_dataset("dataset")["train"].shards.listed)
    costs = {"merging": merging, "working": time.process_time() - merging}
    print(json.dumps({"blocks": shards, "computing": resource.getrusage(resource.RUSAGE_SELF).ru_utime, **costs}))


def measure(folder: Path, kind: str, rows: int, engine: str) -> dict[str, float]:
    if not (data := folder / f"{kind}-{rows}.csv").exists():
        (write_table if kind == "table" else write_series)(data.with_suffix(".partial"), rows).rename(data)
    command = [sys.executable, Path(__file__).absolute(), "--once", data, kind, engine]
    with tempfile.TemporaryDirectory(dir=folder) as scratch, peak_memory() as peak:
        seconds, said = timed(command, Path(scratch))
    found = json.loads(said) | {"seconds": seconds, "memory": peak[0]}
    sizes = f"{peak[0]:,.0f} MB, {found['blocks']} shards"
    print(f"{kind:>6} {engine:>5} {rows:>11,} rows: {seconds:6.1f} s, {sizes}", flush=True)
    return found


def for_a_block(small: dict[str, float], large: dict[str, float], key: str) -> str:
    return f"{1e3 * (large[key] - small[key]) / (large['blocks'] - small['blocks']):.1f} ms"


def growth(folder: Path, kind: str) -> None:
    small, large = (measure(folder, kind, rows, "local") for rows in SIZES)
    for name, key, most in (("time", "seconds", MOST_TIME), ("memory", "memory", MOST_MEMORY)):
        ratio = large[key] / small[key]
        print(f"{name} grows {ratio:.2f}× (at most {most}×: {'met' if ratio <= most else 'MISSED'})")
    print(f"the cores' time outside the kernel grows {large['computing'] / small['computing']:.2f}×")
    if kind == "table":
        work, merge = (for_a_block(small, large, key) for key in ("working", "merging"))
        print(f"each further block takes {work} of a core, and its merge {merge}")
    measure(folder, kind, SIZES[0], "ray")


def ray_costs() -> None:
    """What each further block takes of the step's own thread on Ray, from one table cut into few and into many."""
    from headrace.components import preprocess_table
    from headrace.formats.tables import text

    seconds = []
    with tempfile.TemporaryDirectory() as name:
        data = write_table(Path(name, "data.csv"), 1_000_000)
        for blocks in (_FEW_BLOCKS, _FEW_BLOCKS, _MANY_BLOCKS):  # the first run pays for the imports
            text.BLOCK_BYTES = data.stat().st_size // blocks
            start = time.thread_time()  # Ray's other threads use time as the clock runs, whatever the work
            preprocess_table(data, Path(name, f"dataset-{len(seconds)}"), "label", engine="ray")
            seconds.append(time.thread_time() - start)
    cost = (seconds[2] - seconds[1]) / (_MANY_BLOCKS - _FEW_BLOCKS)
    print(f"on Ray, each further block takes {1e3 * cost:.2f} ms of the step's own thread, over all passes")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        preprocess(*sys.argv[2:])
    else:
        for each in ("table", "series"):
            with tempfile.TemporaryDirectory() as name:
                growth(Path(sys.argv[1] if sys.argv[1:] else name).absolute(), each)
        ray_costs()
