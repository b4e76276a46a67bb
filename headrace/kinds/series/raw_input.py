"""From raw rows to the windows that an exported forecaster takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.rows import hash_cells
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.timeline import moments
from headrace.kinds.series.windows import Windows, WindowSplit, window_starts
from headrace.kinds.table.raw_input import as_spelt_in, column_arrays, frames_of

_BATCH_CELLS = 500_000
_CHUNK_ROWS = 200_000

Arrays = dict[str, np.ndarray]


def ordered_rows(data: Any, info: SeriesManifest) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """The rows sorted as in training, their places in `data`, and the start of every whole window.

    Data without the time or the group column is taken as one series, in order.
    """
    group, lookback, time = info.split.group, info.window.lookback, info.time
    optional = [*(each.name for each in time), *([group] if group else [])]
    frames = list(frames_of(data, info.feature_names, optional))
    frame = pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()
    series = np.zeros(frame.height, np.int64)
    if group and group in frame.columns:
        keys = hash_cells(Column(group, "category").parse(frame[group]))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        series = first[inverse]
    times = np.zeros(frame.height)
    if time and all(each.name in frame.columns for each in time):
        time = as_spelt_in(time, frame)
        times = moments(time, [each.parse(frame[each.name]).to_numpy() for each in time])[0]
    order = np.lexsort((times, series))
    order = order[~np.isnan(times[order])]
    starts = window_starts(series[order], lookback)
    if not len(starts):
        raise HeadraceError(f"the model looks back {lookback} rows, and no series in the data is that long.")
    return frame[order], order, starts


def window_batches(columns: Arrays, starts: np.ndarray, lookback: int) -> Iterator[tuple[Arrays, np.ndarray]]:
    size = max(1, _BATCH_CELLS // (lookback * len(columns)))
    for first in range(0, len(starts), size):
        chosen = starts[first : first + size]
        yield {name: Windows(values, chosen, lookback)[:] for name, values in columns.items()}, chosen


def split_windows(split: WindowSplit, info: SeriesManifest) -> Iterator[Arrays]:
    """For a model that was trained on the dataset `info`, which need not be the split's."""
    features, lookback = info.features, info.window.lookback
    if info.window.horizon != split.horizon:
        raise HeadraceError(f"the model's horizon is {info.window.horizon}, but the dataset's is {split.horizon}.")
    if lookback > split.lookback:
        raise HeadraceError(f"the model looks back {lookback} rows, but the dataset's windows hold {split.lookback}.")
    starts, held, offset = split.starts + (split.lookback - lookback), None, 0
    for chunk in split.row_batches(info.feature_names, _CHUNK_ROWS):
        held = chunk if held is None else pl.concat([held, chunk])
        inside = starts[(starts >= offset) & (starts + lookback <= offset + held.height)] - offset
        yield from (batch for batch, _ in window_batches(column_arrays(features, held), inside, lookback))
        spent = max(0, held.height - lookback + 1)  # the rest may begin a window that ends in the next chunk
        held, offset = held.slice(spent), offset + spent
