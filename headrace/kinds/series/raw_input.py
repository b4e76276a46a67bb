"""From raw rows to the windows that an exported forecaster takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.rows import hash_cells
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.kinds.request import Request
from headrace.kinds.series.cadence import find_cadence
from headrace.kinds.series.cutting import after_last_label
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.timeline import in_time_order, is_dated, moments, span_text, time_parts
from headrace.kinds.series.windows import Windows, WindowSplit, window_starts
from headrace.kinds.table.frames import frames_of
from headrace.kinds.table.notation import as_written_in, searching
from headrace.kinds.table.reader import InputReader, refuse_other_order
from headrace.kinds.table.requests import frame_of

_BATCH_CELLS = 500_000
_CELLS_OF_A_STEP = 16  # a network takes far more memory for a step that it forecasts than for a cell
_CHUNK_ROWS = 200_000

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Times:
    parts: list[str]
    cells: list[np.ndarray]  # each time column's, as numbers
    moments: np.ndarray


@dataclass(frozen=True)
class Rows:
    """A user's rows, sorted as in training."""

    frame: pl.DataFrame
    order: np.ndarray  # their places in the data
    series: np.ndarray  # rising numbers
    times: Times
    inputs: Arrays
    is_future: np.ndarray


def read_rows(data: Any, info: SeriesManifest, keep: list[str]) -> Rows:
    is_sent = isinstance(data, Request)
    group = info.split.group
    names = dict.fromkeys([*info.raw_names, *(each.name for each in info.time), *filter(None, [group]), *keep])
    frames = [frame_of(data, info.raw_columns)] if is_sent else list(frames_of(data, list(names)))
    frame = (
        pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    )
    series = np.zeros(frame.height, np.int64)
    if group:
        keys = hash_cells(Column(group, "category").parse(frame[group]))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        series = first[inverse]
    times = row_times(info, frame) if info.time and frame.height else Times([], [], np.zeros(frame.height))
    is_blank = np.logical_and.reduce(
        [(as_text(each).str.strip_chars().fill_null("") == "").to_numpy() for each in frame]
    )
    if undated := np.flatnonzero(np.isnan(times.moments) & ~is_blank).tolist():
        if is_sent:
            raise HeadraceError(f"row {undated[0] + 1:,} has no time in {listing(repr(t.name) for t in info.time)}.")
        events.warn(
            f"{count(len(undated), 'row')} without a time in {listing(each.name for each in info.time)} can have no "
            f"forecast; the first is row {undated[0] + 1:,}."
        )
    order, _ = in_time_order(np.where(is_blank, np.nan, times.moments), series, is_dated(times.parts))
    if not len(order):
        raise too_short(info)
    if is_sent:  # before sorting, so that an error names the client's own row
        InputReader(info, lambda: iter([frame]), strict=True).arrays(frame)
    frame, series = frame[order], series[order]
    times = Times(times.parts, [each[order] for each in times.cells], times.moments[order])
    reader = InputReader(info, lambda: iter([frame]))
    inputs = reader.arrays(frame)
    is_future = after_last_label(series, inputs[info.features[0].input])
    # Most cells of the future are blank, which is no drift.
    reader.warn(of_drift=True, blanks_expected=int(is_future.sum()))
    _warn_of_other_step(info, times, series)
    return Rows(frame, order, series, times, inputs, is_future)


def too_short(info: SeriesManifest) -> HeadraceError:
    return HeadraceError(f"the model looks back {info.window.lookback} rows, and no series in the data is that long.")


def _warn_of_other_step(info: SeriesManifest, times: Times, series: np.ndarray) -> None:
    if not (info.cadence and info.cadence.is_even and times.parts):
        return
    found = find_cadence(times.moments, series, dated := is_dated(times.parts))
    if found and found.is_even and not 2 / 3 < found.step / info.cadence.step < 3 / 2:
        now, then = (span_text(each.step, dated) for each in (found, info.cadence))
        events.warn(f"the rows are {now} apart, and the model learnt from rows that are {then} apart.")


def forecast_starts(rows: Rows, info: SeriesManifest) -> np.ndarray:
    """Every window that ends in a series' history, and has the rows that its known columns need after it."""
    window = info.window
    if not len(starts := window_starts(rows.series, window.lookback)):
        raise too_short(info)
    starts = starts[~rows.is_future[starts + window.lookback - 1]]
    if future := int(rows.is_future.sum()):
        events.warn(
            f"no forecast follows the {count(future, 'row')} after the last label of a series, which are its future. "
            "`future` gives a forecast for each of them."
        )
    whole = starts[np.isin(starts, window_starts(rows.series, window.rows))]
    if len(whole) < len(starts):
        needs = f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} that it forecasts"
        if not len(whole):
            raise HeadraceError(f"{needs}. Add a row for each, with a blank label.")
        events.note(f"{needs}, so no forecast follows the last rows of a series")
    if not len(whole):
        raise too_short(info)
    return np.asarray(whole)


def row_times(info: SeriesManifest, frame: pl.DataFrame) -> Times:
    columns, values = as_written_in(info.time, frame, searching(lambda: iter([frame]))), []
    for column in columns:
        cells = frame[column.name]
        values.append((parsed := column.parse(cells)).to_numpy())
        refuse_other_order(column, as_text(cells.gather(column.strays(cells, parsed))))
    parts = info.time_parts or time_parts(columns, values)
    return Times(parts, values, moments(parts, values))


def windows_in_a_batch(info: SeriesManifest) -> int:
    return max(1, _BATCH_CELLS // (info.window.rows * len(info.features) + _CELLS_OF_A_STEP * info.window.horizon))


def window_batches(inputs: Arrays, starts: np.ndarray, info: SeriesManifest) -> Iterator[tuple[Arrays, np.ndarray]]:
    for first in range(0, len(starts), size := windows_in_a_batch(info)):
        chosen = starts[first : first + size]
        yield {each.input: Windows(inputs[each.input], chosen, info.rows_of(each))[:] for each in info.features}, chosen


def split_windows(split: WindowSplit, info: SeriesManifest) -> Iterator[Arrays]:
    """For a model that was trained on the dataset `info`, which need not be the split's."""
    lookback, length = info.window.lookback, info.window.rows
    if info.window.horizon != split.horizon:
        raise HeadraceError(f"the model's horizon is {info.window.horizon}, but the dataset's is {split.horizon}.")
    if lookback > split.lookback:
        raise HeadraceError(f"the model looks back {lookback} rows, but the dataset's windows hold {split.lookback}.")
    reader = InputReader(info, lambda: split.row_batches(info.raw_names, _CHUNK_ROWS))
    starts, held, offset = split.starts + (split.lookback - lookback), None, 0
    for chunk in split.row_batches(info.raw_names, _CHUNK_ROWS):
        held = chunk if held is None else pl.concat([held, chunk])
        inside = starts[(starts >= offset) & (starts + length <= offset + held.height)] - offset
        yield from (batch for batch, _ in window_batches(reader.arrays(held), inside, info))
        spent = max(0, held.height - length + 1)  # the rest may begin a window that ends in the next chunk
        held, offset = held.slice(spent), offset + spent
    reader.warn(of_drift=False)
