"""From raw rows to the windows that an exported forecaster takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.rows import hash_cells
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.timeline import in_time_order, moments
from headrace.kinds.series.windows import Windows, WindowSplit, window_starts
from headrace.kinds.table.frames import frames_of
from headrace.kinds.table.notation import as_written_in
from headrace.kinds.table.reader import InputReader, refuse_other_order

_BATCH_CELLS = 500_000
_CHUNK_ROWS = 200_000

Arrays = dict[str, np.ndarray]


def ordered_rows(data: Any, info: SeriesManifest) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """The rows sorted as in training, their places in `data`, and the start of every whole window."""
    group, lookback = info.split.group, info.window.lookback
    names = dict.fromkeys([*info.raw_names, *(each.name for each in info.time), *filter(None, [group])])
    frames = list(frames_of(data, list(names)))
    frame = (
        pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    )
    series = np.zeros(frame.height, np.int64)
    if group:
        keys = hash_cells(Column(group, "category").parse(frame[group]))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        series = first[inverse]
    times, dated = row_times(info, frame) if info.time and frames else (np.zeros(frame.height), False)
    is_blank = np.logical_and.reduce(
        [(as_text(each).str.strip_chars().fill_null("") == "").to_numpy() for each in frame]
    )
    if undated := np.flatnonzero(np.isnan(times) & ~is_blank).tolist():
        events.warn(
            f"{count(len(undated), 'row')} without a time in {listing(each.name for each in info.time)} can have no "
            f"forecast; the first is row {undated[0] + 1:,}."
        )
    order, _ = in_time_order(np.where(is_blank, np.nan, times), series, dated)
    starts = window_starts(series[order], lookback)
    if not len(starts):
        raise HeadraceError(f"the model looks back {lookback} rows, and no series in the data is that long.")
    return frame[order], order, starts


def row_times(info: SeriesManifest, frame: pl.DataFrame) -> tuple[np.ndarray, bool]:
    columns, values = as_written_in(info.time, frame, lambda: iter([frame])), []
    for column in columns:
        cells = frame[column.name]
        values.append(parsed := column.parse(cells))
        refuse_other_order(column, as_text(cells.gather(column.strays(cells, parsed))))
    return moments(columns, [each.to_numpy() for each in values])


def window_batches(columns: Arrays, starts: np.ndarray, lookback: int) -> Iterator[tuple[Arrays, np.ndarray]]:
    size = max(1, _BATCH_CELLS // (lookback * len(columns)))
    for first in range(0, len(starts), size):
        chosen = starts[first : first + size]
        yield {name: Windows(values, chosen, lookback)[:] for name, values in columns.items()}, chosen


def split_windows(split: WindowSplit, info: SeriesManifest) -> Iterator[Arrays]:
    """For a model that was trained on the dataset `info`, which need not be the split's."""
    lookback = info.window.lookback
    if info.window.horizon != split.horizon:
        raise HeadraceError(f"the model's horizon is {info.window.horizon}, but the dataset's is {split.horizon}.")
    if lookback > split.lookback:
        raise HeadraceError(f"the model looks back {lookback} rows, but the dataset's windows hold {split.lookback}.")
    reader = InputReader(info, lambda: split.row_batches(info.raw_names, _CHUNK_ROWS))
    starts, held, offset = split.starts + (split.lookback - lookback), None, 0
    for chunk in split.row_batches(info.raw_names, _CHUNK_ROWS):
        held = chunk if held is None else pl.concat([held, chunk])
        inside = starts[(starts >= offset) & (starts + lookback <= offset + held.height)] - offset
        yield from (batch for batch, _ in window_batches(reader.arrays(held), inside, lookback))
        spent = max(0, held.height - lookback + 1)  # the rest may begin a window that ends in the next chunk
        held, offset = held.slice(spent), offset + spent
    reader.warn(of_drift=False)
