"""Input pipelines by themselves: examples delivered in shuffled batches, after one epoch to warm up."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .base import Pair, Side

BATCH = 256
SERIES_ROWS, SERIES_COLUMNS, LOOKBACK = 50_000, 8, 24
ARRAYS, ARRAY_SHAPE = 4_000, (64, 32)

# Freeing an iterator whose threads call Python can hang, so the baselines' last until the process ends.
_KEPT: list[Any] = []


def our_side(dataset: Path) -> Side:
    from headrace import load_dataset
    from headrace.training.devices import make_strategy
    from headrace.training.input import BatchBlocks

    blocks = BatchBlocks(load_dataset(dataset)["train"], BATCH, seed=0)

    def epochs(number: int) -> None:
        with blocks.distribute(strategy) as iterator:
            for _ in range(number * blocks.blocks_per_epoch):
                next(iterator)

    strategy, _ = make_strategy("1")
    return _rate(epochs, len(blocks.examples), 20)


def their_side(dataset: Any, examples: int) -> Side:
    import tensorflow as tf

    def epochs(number: int) -> None:
        _KEPT.append(iter(dataset.repeat(number).prefetch(tf.data.AUTOTUNE)))
        for _ in _KEPT[-1]:
            pass

    return _rate(epochs, examples, 1)


def _rate(epochs: Callable[[int], None], examples: int, number: int) -> Side:
    def side() -> float:
        began = time.perf_counter()
        epochs(number)
        return number * examples / (time.perf_counter() - began)

    epochs(1)
    return side


def windows(folder: Path) -> tuple[Side, Side]:
    import keras
    import pandas as pd

    from headrace.components import preprocess_series

    rows = np.random.default_rng(0).normal(size=(SERIES_ROWS, SERIES_COLUMNS)).astype(np.float32)
    pd.DataFrame(rows).add_prefix("c").to_parquet(folder / "series.parquet")
    shapes, _ = preprocess_series(folder / "series.parquet", folder / "dataset", "c0", LOOKBACK)
    count = shapes["train"]["labels"][0]
    ours, rows = our_side(folder / "dataset"), rows[: count + LOOKBACK]
    theirs = keras.utils.timeseries_dataset_from_array(
        rows[:-1], rows[LOOKBACK:, 0], LOOKBACK, batch_size=BATCH, shuffle=True
    )
    return ours, their_side(theirs, count)


def npy_files(folder: Path) -> tuple[Side, Side]:
    import tensorflow as tf

    from headrace import load_dataset
    from headrace.components import preprocess_arrays

    random = np.random.default_rng(0)
    for number in range(ARRAYS):
        np.save(folder / f"{number}.npy", random.normal(size=ARRAY_SHAPE).astype(np.float32))
    (folder / "manifest.csv").write_text("path,label\n" + "".join(f"{n}.npy,{n % 10}\n" for n in range(ARRAYS)))
    preprocess_arrays(folder / "manifest.csv", folder / "dataset")
    ours, numbers = our_side(folder / "dataset"), load_dataset(folder / "dataset")["train"].source_rows

    def load(path: Any, label: Any) -> tuple[Any, Any]:
        return tf.ensure_shape(tf.numpy_function(np.load, [path], tf.float32), ARRAY_SHAPE), label

    listed = tf.data.Dataset.from_tensor_slices(([str(folder / f"{n}.npy") for n in numbers], numbers % 10))
    theirs = listed.shuffle(len(numbers)).map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH)
    return ours, their_side(theirs, len(numbers))


PAIRS = {
    "windows": Pair(
        f"input of {LOOKBACK}×{SERIES_COLUMNS} windows, batch {BATCH}", "timeseries_dataset_from_array", 50, windows
    ),
    "npy": Pair(f"input of 64×32 arrays, batch {BATCH}", "map(tf.numpy_function(np.load)), in parallel", 20, npy_files),
}
