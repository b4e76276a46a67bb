"""`predict` with a forecaster on 1 and on 6 million rows, once each: its memory must not grow with them.

A series is held whole, so for a table of one series it gives the memory for each further row.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from memory import peak_memory

SIZES = (1_000_000, 6_000_000)
MOST_GROWTH = 1.5
# The number of series, whether the rows are shuffled, and `future`.
CASES = {
    "one series": (1, False, False),
    "1,000 series, shuffled": (1_000, True, False),
    "1,000 series, shuffled, future": (1_000, True, True),
}
_MODEL = """
import keras

def build(inputs, units):
    return keras.layers.Dense(units)(keras.layers.Flatten()(inputs))
"""


def write_series(path: Path, rows: int, series: int, shuffled: bool) -> None:
    random = np.random.default_rng(0)
    step, shop = np.divmod(random.permutation(rows) if shuffled else np.arange(rows), series)
    columns = {name: random.normal(size=rows).round(3) for name in ("price", "heat")}
    sales = (20 + np.sin(step / 4) + random.normal(size=rows)).round(3)
    pl.DataFrame({"shop": shop, "step": step, "sales": sales, **columns}).write_csv(path)


def call(folder: str, code: str) -> None:
    """Run code in a process of its own, whose peak is then the component's."""
    imports = "from pathlib import Path; from headrace.components import predict, preprocess_series, train"
    done = subprocess.run([sys.executable, "-c", f"{imports}; {code}"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.csv")
        write_series(data, 2_000, 4, False)
        Path(folder, "tiny.py").write_text(_MODEL)
        call(
            folder,
            "preprocess_series(Path('data.csv'), Path('dataset'), 'sales', 8, time=['step'], group='shop'); "
            "train(Path('dataset'), Path('model'), epochs=1, model_fn='tiny.py:build')",
        )
        for name, (series, shuffled, future) in CASES.items():
            peaks = []
            for rows in SIZES:
                # From another process, since this one's memory is watched too.
                subprocess.run([sys.executable, __file__, data, str(rows), str(series), str(int(shuffled))], check=True)
                start = time.monotonic()
                with peak_memory() as peak:
                    call(folder, f"predict(Path('model'), Path('data.csv'), Path('out.csv'), Path('-'), {future=})")
                print(f"{name}, {rows:>9,} rows: {time.monotonic() - start:5.1f} s, {peak[0]:,.0f} MB", flush=True)
                peaks.append(peak[0])
            if series == 1:
                print(f"{name}: {1e6 * (peaks[1] - peaks[0]) / (SIZES[1] - SIZES[0]):.0f} bytes a row", flush=True)
                continue
            growth = peaks[1] / peaks[0]
            verdict = "met" if growth <= MOST_GROWTH else "MISSED"
            print(f"{name}: memory grows {growth:.2f}× (at most {MOST_GROWTH}×: {verdict})", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        write_series(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "1")
    else:
        main()
