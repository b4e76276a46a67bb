"""From raw rows to the windows that an exported forecaster takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.rows import hash_cells
from headrace.errors import HeadraceError, RowError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.mixed_types import stacked
from headrace.kinds.request import Request
from headrace.kinds.series.cadence import Cadence, find_cadence
from headrace.kinds.series.extents import Extents, after_last_label
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.repeats import Repeats, without_repeats
from headrace.kinds.series.steps import Steps, check_step
from headrace.kinds.series.timeline import in_time_order, is_dated, moments, time_parts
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
    """A user's rows, sorted as in training: all of them, or a part with those around it that its windows reach."""

    frame: pl.DataFrame
    order: np.ndarray  # their places in the data
    series: np.ndarray  # rising numbers
    times: Times
    inputs: Arrays
    is_future: np.ndarray
    own: slice  # the part
    offset: int = 0  # how many sorted rows come before the first

    @cached_property
    def extents(self) -> Extents:
        return Extents.of(self.series, self.is_future)

    def owns(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray((rows >= self.own.start) & (rows < self.own.stop))

    def cadence(self) -> Cadence | None:
        return find_cadence(self.times.moments, self.series, is_dated(self.times.parts))


def read_rows(data: Any, info: SeriesManifest) -> Rows:
    """In memory. `sorted_parts` does the same for a table of any size."""
    is_sent, names = isinstance(data, Request), names_to_read(info)
    frames = [frame_of(data, info.raw_columns)] if is_sent else list(frames_of(data, names))
    frame = stacked(frames) if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    series = np.zeros(frame.height, np.int64)
    if info.split.group:
        _, first, inverse = np.unique(series_keys(info, frame), return_index=True, return_inverse=True)
        series = first[inverse]
    times = row_times(info, frame) if info.time and frame.height else Times([], [], np.zeros(frame.height))
    is_blank = blank_rows(frame)
    if len(undated := np.flatnonzero(np.isnan(times.moments) & ~is_blank)):
        if is_sent:
            raise HeadraceError(f"row {undated[0] + 1:,} has no time in {listing(repr(t.name) for t in info.time)}.")
        warn_of_undated(info, len(undated), undated[0])
    order = in_time_order(np.where(is_blank, np.nan, times.moments), series, is_dated(times.parts))
    if not len(order):
        raise too_short(info)
    if is_sent:  # before sorting, so that an error names the client's own row
        InputReader(info, lambda: iter([frame]), strict=True).arrays(frame)
    is_kept, repeats = find_repeats(info, frame[order], series[order], times.moments[order])
    judge_repeats(info, repeats, len(order))
    order = order[is_kept]
    frame, series = frame[order], series[order]
    times = Times(times.parts, [each[order] for each in times.cells], times.moments[order])
    reader = InputReader(info, lambda: iter([frame]), strict=is_sent)
    try:
        inputs = reader.arrays(frame)
    except RowError as error:
        raise error.at(int(order[error.row])) from None
    is_future = after_last_label(series, inputs[info.features[0].input])
    rows = Rows(frame, order, series, times, inputs, is_future, slice(0, len(order)))
    check_step(info, times.moments, series, times.parts)
    reader.warn(of_drift=True, blanks_expected=int(is_future.sum()))  # the future's blank cells are no drift
    return rows


def names_to_read(info: SeriesManifest) -> list[str]:
    return list(dict.fromkeys([*info.raw_names, *(each.name for each in info.time), *filter(None, [info.split.group])]))


def series_keys(info: SeriesManifest, frame: pl.DataFrame) -> np.ndarray:
    group = info.split.group
    return hash_cells(Column(group, "category").parse(frame[group])) if group else np.zeros(frame.height, np.uint64)


def blank_rows(frame: pl.DataFrame) -> np.ndarray:
    blanks = [(as_text(each).str.strip_chars().fill_null("") == "").to_numpy() for each in frame]
    return np.asarray(np.logical_and.reduce(blanks))


def warn_of_undated(info: SeriesManifest, rows: int, first: int) -> None:
    events.warn(
        f"{count(rows, 'row')} without a time in {listing(each.name for each in info.time)} can have no "
        f"forecast; the first is row {first + 1:,}."
    )


def too_short(info: SeriesManifest) -> HeadraceError:
    return HeadraceError(f"the model looks back {info.window.lookback} rows, and no series in the data is that long.")


def find_repeats(
    info: SeriesManifest, frame: pl.DataFrame, series: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, Repeats]:
    """Do what `without_repeats` does, for sorted raw rows. Their labels are compared as they are written."""
    if not (info.distinct_times and ((np.diff(times) == 0) & (np.diff(series) == 0)).any()):
        return np.ones(len(times), bool), Repeats()
    name = next(name for name, fed in info.inputs_by_column.items() if info.features[0].input in fed)
    labels = Column(name, "category").parse(frame[name]).rank("dense").cast(pl.Float64).to_numpy()
    return without_repeats(series, times, labels, is_dated(info.time_parts))


def judge_repeats(info: SeriesManifest, repeats: Repeats, rows: int) -> None:
    """Stop if the rows that repeat a time are other series, and not corrections."""
    dated = is_dated(info.time_parts)
    if repeats.are_many(rows):
        advice = "The model was trained without `group`, so give it one series, with one row for each time."
        if info.split.group:
            advice = f"Give each '{info.split.group}' one row for each time."
        raise repeats.error(dated, advice)
    repeats.warn(dated)


def check_windows(series: Extents, info: SeriesManifest) -> None:
    """Say which rows no forecast will follow, and fail if that is all of them."""
    window = info.window
    if series.lengths.max() < window.lookback:
        raise too_short(info)
    if future := int(series.future.sum()):
        events.warn(
            f"no forecast follows the {count(future, 'row')} after the last label of a series, which are its future. "
            "`future` gives a forecast for each of them."
        )
    if not (has_past := series.history >= window.lookback).any():
        raise too_short(info)
    if (series.future[has_past] < window.rows - window.lookback).any():
        needs = f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} that it forecasts"
        if series.lengths[has_past].max() < window.rows:
            raise HeadraceError(f"{needs}. Add a row for each, with a blank label.")
        events.note(f"{needs}, so no forecast follows the last rows of a series")


def row_batches(rows: Rows, info: SeriesManifest) -> Iterator[Arrays]:
    """Every window that ends in a series' history, and has the rows that its known columns need after it."""
    starts, reach = window_starts(rows.series, info.window.rows), info.window.lookback - 1
    starts = starts[rows.owns(starts + reach) & ~rows.is_future[starts + reach]]
    steps = Steps(rows, info)
    for batch, chosen in window_batches(rows.inputs, starts, info):
        if steps.has_gaps:
            batch = steps.windows(steps.inputs_around(chosen + reach, np.arange(info.window.rows) - reach)[0])
        yield {**batch, "+last_row": rows.order[chosen + reach]}


def row_times(info: SeriesManifest, frame: pl.DataFrame) -> Times:
    columns = as_written_in(info.time, frame, searching(lambda: iter([frame])))
    values = time_cells(columns, frame)
    parts = info.time_parts or time_parts(columns, values)
    return Times(parts, values, moments(parts, values))


def time_cells(columns: list[Column], frame: pl.DataFrame) -> list[np.ndarray]:
    values = []
    for column in columns:
        cells = frame[column.name]
        values.append((parsed := column.parse(cells)).to_numpy())
        refuse_other_order(column, as_text(cells.gather(column.strays(cells, parsed))))
    return values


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
