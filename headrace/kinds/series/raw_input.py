"""From a user's raw rows to the windows that an exported forecaster takes.

The rows are sorted as in training, checked against the model's steps in time, and filled where a step has no row.
Windows may also come ready-made: from a stored split, or in a server's request with a list of values for each field.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.row_identity import hash_cells
from headrace.errors import HeadraceError, RowError, count, listing
from headrace.formats.tables.columns import Column, as_text, concat_frames
from headrace.kinds.kind import Batch
from headrace.kinds.request import Request, bad_cell, is_list
from headrace.kinds.series.cadence import find_cadence, neighbouring_times
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.ordering import BY_TIME, Extents, SortReport, sort_series
from headrace.kinds.series.timeline import is_dated, moment_text, moments, span_text, time_parts
from headrace.kinds.series.windows import Windows, WindowSplit, window_starts
from headrace.kinds.table.features import Feature
from headrace.kinds.table.reader import (
    InputReader,
    Notation,
    as_written_in,
    frames_of,
    model_input,
    refuse_other_order,
    searching,
)
from headrace.kinds.table.requests import as_series, cells_of, frame_of

_FEW = 0.2  # of the rows
_BATCH_CELLS = 500_000
_CELLS_OF_A_STEP = 16  # a network takes far more memory for a step that it forecasts than for a cell
_CHUNK_ROWS = 200_000
_LONGEST_REPEATED = 1_000  # characters of a single value, which is copied to each row of its window

Arrays = dict[str, np.ndarray]


# Reading and sorting


@dataclass(frozen=True)
class Times:
    """When some rows happened."""

    parts: list[str]  # what each column of the time holds
    cells: list[np.ndarray]  # each of those columns, as numbers
    moments: np.ndarray


@dataclass(frozen=True)
class RawRows:
    """A user's rows of whole series, each with a time."""

    frame: pl.DataFrame
    positions: np.ndarray  # in the data
    series: np.ndarray  # a number for each row's
    times: Times

    def take(self, chosen: np.ndarray) -> "RawRows":
        """Return the rows at these indices."""
        times = Times(self.times.parts, [cells[chosen] for cells in self.times.cells], self.times.moments[chosen])
        return RawRows(self.frame[chosen], self.positions[chosen], self.series[chosen], times)

    def in_order(self, info: SeriesManifest, direction: int) -> tuple["RawRows", SortReport]:
        """Return the rows as `sort_series` leaves them. The labels of repeats are compared as they are written."""

        def written_labels() -> np.ndarray:
            name = next(name for name, fed in info.inputs_by_column.items() if info.features[0].input in fed)
            return Column(name, "category").parse(self.frame[name]).rank("dense").cast(pl.Float64).to_numpy()

        labels = written_labels if info.distinct_times else None
        order, report = sort_series(self.series, self.times.moments, is_dated(self.times.parts), direction, labels)
        return self.take(order), report

    def parsed(self, reader: InputReader) -> list[pl.Series]:
        """Return each feature's values. An error names its row by the position in the data."""
        try:
            return reader.parsed(self.frame)
        except RowError as error:
            raise error.at(int(self.positions[error.row])) from None

    def read(self, reader: InputReader, info: SeriesManifest) -> "Rows":
        """Return these rows, which are in order, with the model's inputs."""
        parsed = zip(info.features, self.parsed(reader), strict=True)
        inputs = {feature.input: model_input(feature, values) for feature, values in parsed}
        extents = Extents.of(self.series, inputs[info.features[0].input])
        return Rows(self.frame, self.positions, self.series, self.times, inputs, extents)


@dataclass(frozen=True)
class Rows(RawRows):
    """A user's rows, sorted as in training, with their `inputs` as the model takes them."""

    inputs: Arrays
    extents: Extents


def read_rows(data: Any, info: SeriesManifest) -> Rows:
    """Read, sort and check a table or a request in memory. `predictions` does the same for a table of any size."""
    is_sent = isinstance(data, Request)
    names = names_to_read(info)
    frames = [frame_of(data, info.raw_columns)] if is_sent else list(frames_of(data, names))
    frame = concat_frames(frames) if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    unsorted = _dated_rows(frame, info, is_sent)
    notation = Notation(as_written_in(info.raw_features, frame, searching(lambda: iter([frame]))), {})

    in_order, report = unsorted.in_order(info, BY_TIME)
    if report.direction != BY_TIME:
        in_order, report = unsorted.in_order(info, report.direction)
    report.note_clock_change()
    if is_sent:  # as they came, so that an error names the client's own row
        InputReader(info, notation, strict=True).parsed(frame)
    judge_repeats(info, report)

    reader = InputReader(info, notation, strict=is_sent)
    rows = in_order.read(reader, info)
    check_step(info, rows.times.moments, rows.series, rows.times.parts)
    reader.warn(of_drift=True, blanks_expected=int(rows.extents.future.sum()))  # the future's blank cells are no drift
    return rows


def _dated_rows(frame: pl.DataFrame, info: SeriesManifest, is_sent: bool) -> RawRows:
    """Return the rows that have a time. Series are numbered in the order in which they appear."""
    series = np.zeros(frame.height, np.int64)
    if info.split.group:
        _, first, inverse = np.unique(series_keys(info, frame), return_index=True, return_inverse=True)
        series = first[inverse]
    times = row_times(info, frame) if info.time and frame.height else Times([], [], np.zeros(frame.height))

    is_blank = blank_rows(frame)
    has_time = ~np.isnan(times.moments)
    undated = np.flatnonzero(~has_time & ~is_blank)
    if len(undated):
        if is_sent:
            time = listing(repr(column.name) for column in info.time)
            raise HeadraceError(f"row {undated[0] + 1:,} has no time in {time}.")
        warn_of_undated(info, len(undated), undated[0])
    usable = np.flatnonzero(has_time & ~is_blank)
    if not len(usable):
        raise too_short(info)
    rows = RawRows(frame, np.arange(frame.height), series, times)
    return rows if len(usable) == frame.height else rows.take(usable)


def names_to_read(info: SeriesManifest) -> list[str]:
    """Return the columns that a forecast needs: the features' own, the time's, and any group."""
    names = [*info.raw_names, *(column.name for column in info.time), *filter(None, [info.split.group])]
    return list(dict.fromkeys(names))


def series_keys(info: SeriesManifest, frame: pl.DataFrame) -> np.ndarray:
    """Return a hash of each row's series."""
    group = info.split.group
    return hash_cells(Column(group, "category").parse(frame[group])) if group else np.zeros(frame.height, np.uint64)


def blank_rows(frame: pl.DataFrame) -> np.ndarray:
    """Return a mask of the rows in which every cell is blank."""
    is_blank = np.ones(frame.height, bool)
    for cells in frame:
        if is_blank.any():
            is_blank[is_blank] = (as_text(cells.filter(is_blank)).str.strip_chars().fill_null("") == "").to_numpy()
    return is_blank


def row_times(info: SeriesManifest, frame: pl.DataFrame) -> Times:
    """Read the time of raw rows, in the notation that they have."""
    columns = as_written_in(info.time, frame, searching(lambda: iter([frame])))
    values = time_cells(columns, frame)
    parts = info.time_parts or time_parts(columns, values)
    return Times(parts, values, moments(parts, values))


def time_cells(columns: list[Column], frame: pl.DataFrame) -> list[np.ndarray]:
    """Return each column of the time as numbers, and stop at dates whose day and month are in another order."""
    values = []
    for column in columns:
        cells = frame[column.name]
        parsed = column.parse(cells)
        refuse_other_order(column, as_text(cells.gather(column.unparseable_rows(cells, parsed))))
        values.append(parsed.to_numpy())
    return values


# Checks


def warn_of_undated(info: SeriesManifest, rows: int, first: int) -> None:
    """Warn that so many rows have no time, of which `first` is the first position."""
    events.warn(
        f"{count(rows, 'row')} without a time in {listing(column.name for column in info.time)} can have no "
        f"forecast; the first is row {first + 1:,}."
    )


def too_short(info: SeriesManifest) -> HeadraceError:
    """Return the error for data in which no series fills a window."""
    return HeadraceError(f"the model looks back {info.window.lookback} rows, and no series in the data is that long.")


def judge_repeats(info: SeriesManifest, report: SortReport) -> None:
    """Stop if the rows that repeat a time are other series, and not corrections."""
    dated = is_dated(info.time_parts)
    if report.repeats.are_many(report.rows):
        advice = "The model was trained without `group`, so give it one series, with one row for each time."
        if info.split.group:
            advice = f"Give each '{info.split.group}' one row for each time."
        raise report.repeats.error(dated, advice)
    report.repeats.warn(dated)


def check_step(info: SeriesManifest, times: np.ndarray, series: np.ndarray, parts: list[str]) -> None:
    """Stop if sorted rows are further apart or closer together than those that the model learnt from."""
    trained = info.cadence
    if not (trained and trained.has_steps and parts):
        return
    if trained.is_shared:
        others = trained.series_with_other_step(times, series)
        if len(others):
            times = times[series == others[0]]
            series = np.zeros(len(times))
    earlier, later = neighbouring_times(times, series)
    steps = trained.steps_between(earlier, later)
    is_finer = np.count_nonzero(steps < 1) > max(2, _FEW * len(steps))
    is_off_step = len(steps) >= 2 and np.mean(steps == 1) < _FEW
    if not (is_finer or is_off_step):
        return
    dated = is_dated(parts)
    given = find_cadence(times, series, dated)
    if not given or not (is_finer or given.has_steps):  # the model's steps, of which many have no row
        return
    if given.step == trained.step:
        if not trained.is_shared:  # training may have had such a series, as a shop that also opens at weekends
            return
        raise HeadraceError(
            f"the rows have times, such as {moment_text(later[steps.argmin()], dated)}, in a part of the week that the "
            "model's training rows skip. Leave those rows out, or train a model on rows like these."
        )
    raise HeadraceError(
        f"the rows are {span_text(given.step, dated)} apart, and the model learnt from rows that are "
        f"{span_text(trained.step, dated)} apart. Give it rows at that step, or train a model on these."
    )


def check_windows(series: Extents, info: SeriesManifest) -> None:
    """Say which rows no forecast will follow, and fail if that is all of them."""
    window = info.window
    if series.lengths.max() < window.lookback:
        raise too_short(info)
    future_rows = int(series.future.sum())
    if future_rows:
        events.warn(
            f"no forecast follows the {count(future_rows, 'row')} after the last label of a series, which are its "
            "future. `future` gives a forecast for each of them."
        )
    has_past = series.history >= window.lookback
    if not has_past.any():
        raise too_short(info)
    if (series.future[has_past] < window.rows - window.lookback).any():
        needs = f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} that it forecasts"
        if series.lengths[has_past].max() < window.rows:
            raise HeadraceError(f"{needs}. Add a row for each, with a blank label.")
        events.note(f"{needs}, so no forecast follows the last rows of a series")


# Windows of rows


class Steps:
    """Numbers sorted rows by their step. If the model was trained without fillers, each row is the next step."""

    def __init__(self, rows: Rows, info: SeriesManifest) -> None:
        series = rows.series
        times = rows.times.moments
        self._series = series
        self._inputs = rows.inputs
        self._info = info
        sizes = np.ones(len(series), np.int64)
        if info.cadence and info.fill_lag:
            inside = np.flatnonzero(np.diff(series) == 0)
            sizes[inside + 1] = np.maximum(info.cadence.steps_between(times[inside], times[inside + 1]), 1)
        self.numbers = sizes.cumsum()
        self.has_gaps = bool((sizes > 1).any())

    def inputs_around(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Return each input as rows × offsets, so many steps from each row, and a mask of the steps that have no row.

        Such a step is filled as `histories` fills it in training.
        """
        series = self._series
        wanted = self.numbers[rows, None] + offsets
        series_ends = np.searchsorted(series, series[rows], "right")[:, None]
        places = np.minimum(np.searchsorted(self.numbers, wanted, "right"), series_ends) - 1
        is_absent = self.numbers[places] != wanted
        inputs = {name: values[places] for name, values in self._inputs.items()}
        if self._info.fill_lag > 1 and is_absent.any():
            label = self._info.features[0].input
            season_before = wanted - self._info.fill_lag
            sources = np.minimum(np.searchsorted(self.numbers, season_before), len(series) - 1)
            earlier = self._inputs[label][sources]
            is_there = (self.numbers[sources] == season_before) & (series[sources] == series[rows, None])
            inputs[label] = np.where(is_absent & is_there & ~np.isnan(earlier), earlier, inputs[label])
        return inputs, is_absent

    def windows(self, inputs: Arrays, start: int = 0) -> Arrays:
        """Cut the model's batch out of what `inputs_around` gave."""
        info = self._info
        return {
            feature.input: inputs[feature.input][:, start : start + info.rows_of(feature)] for feature in info.features
        }


def row_batches(rows: Rows, info: SeriesManifest) -> Iterator[Arrays]:
    """Yield every window that ends in a series' history, and has the rows that its known columns need after it."""
    to_last_row = info.window.lookback - 1
    starts = window_starts(rows.series, info.window.rows)
    starts = starts[~rows.extents.is_future()[starts + to_last_row]]
    steps = Steps(rows, info)
    for batch, batch_starts in _window_batches(rows.inputs, starts, info):
        last_rows = batch_starts + to_last_row
        if steps.has_gaps:
            inputs, _ = steps.inputs_around(last_rows, np.arange(info.window.rows) - to_last_row)
            batch = steps.windows(inputs)
        yield {**batch, "+last_row": rows.positions[last_rows]}


def windows_in_a_batch(info: SeriesManifest) -> int:
    """Return how many windows the model is given at once."""
    return max(1, _BATCH_CELLS // (info.window.rows * len(info.features) + _CELLS_OF_A_STEP * info.window.horizon))


def _window_batches(inputs: Arrays, starts: np.ndarray, info: SeriesManifest) -> Iterator[tuple[Arrays, np.ndarray]]:
    """Yield the windows that begin at these rows, as batches for the model, each with its own starts."""
    size = windows_in_a_batch(info)
    for first in range(0, len(starts), size):
        chosen = starts[first : first + size]
        batch = {
            feature.input: Windows(inputs[feature.input], chosen, info.rows_of(feature))[:] for feature in info.features
        }
        yield batch, chosen


# Windows that come ready-made


def split_windows(split: WindowSplit, info: SeriesManifest) -> Iterator[Arrays]:
    """Yield a split's windows for a model that was trained on the dataset `info`, which need not be the split's."""
    lookback = info.window.lookback
    length = info.window.rows
    if info.window.horizon != split.horizon:
        raise HeadraceError(f"the model's horizon is {info.window.horizon}, but the dataset's is {split.horizon}.")
    if lookback > split.lookback:
        raise HeadraceError(f"the model looks back {lookback} rows, but the dataset's windows hold {split.lookback}.")
    reader = InputReader(info, lambda: split.row_batches(info.raw_names, _CHUNK_ROWS))
    starts = split.starts + (split.lookback - lookback)
    held = None
    first_held = 0
    for chunk in split.row_batches(info.raw_names, _CHUNK_ROWS):
        held = chunk if held is None else pl.concat([held, chunk])
        inside = starts[(starts >= first_held) & (starts + length <= first_held + held.height)] - first_held
        yield from (batch for batch, _ in _window_batches(reader.arrays(held), inside, info))
        spent = max(0, held.height - length + 1)  # the rest may begin a window that ends in the next chunk
        held = held.slice(spent)
        first_held += spent
    reader.warn(of_drift=False)


def holds_windows(request: Request, info: SeriesManifest) -> bool:
    """Tell whether the request's examples are whole windows, and not single rows."""
    return is_list(cells_of(request, info.features[0])[0])


def sent_windows(request: Request, info: SeriesManifest) -> Iterator[Batch]:
    """Check a request's windows, and turn them into batches of raw input."""
    window = info.window
    label = info.features[0]
    past_lengths = []
    for example, cell in enumerate(cells_of(request, label)):
        if not is_list(cell) or len(cell) < window.lookback:
            raise bad_cell(
                label.name, example, f"must be a list of at least {window.lookback} values, the oldest first"
            )
        past_lengths.append(len(cell))
    known = {feature.input for feature in info.features if feature.name in window.known}
    inputs_by_column = info.inputs_by_column
    columns = []
    for feature in info.raw_features:
        ahead = window.horizon if known.intersection(inputs_by_column[feature.name]) else 0
        cells = []
        for example, cell in enumerate(cells_of(request, feature)):
            cells += _values_by_row(cell, feature, example, past_lengths[example], ahead, info)
        columns.append(as_series(cells, feature, lambda position: position // window.rows))
    frame = pl.DataFrame(columns)
    reader = InputReader(info, lambda: iter([frame]), strict=True)
    inputs = reader.arrays(frame)
    _check_times(frame, info)
    reader.warn(of_drift=True, blanks_expected=request.size * (window.rows - window.lookback))
    return (batch for batch, _ in _window_batches(inputs, np.arange(request.size) * window.rows, info))


def _values_by_row(cell: Any, feature: Feature, example: int, past: int, ahead: int, info: SeriesManifest) -> list[Any]:
    """Return one field's value for each row of a window. A single value holds for all of them."""
    window = info.window
    if not is_list(cell):
        if isinstance(cell, str) and len(cell) > _LONGEST_REPEATED:
            raise bad_cell(feature.name, example, f"has more than {_LONGEST_REPEATED:,} characters")
        return [cell] * window.rows
    if len(cell) != past + ahead:
        label = info.features[0].name
        more = f", and {ahead} more for the steps that are forecast" if ahead else ""
        raise bad_cell(feature.name, example, f"has {len(cell):,} values. It needs {past:,}, as '{label}' has{more}")
    values = cell[past - window.lookback :]
    if isinstance(values, np.ndarray):
        values = values.tolist()
    has_blank = any(value in (None, "") or value != value for value in values[window.lookback :])
    if has_blank and not feature.missing_share:
        raise bad_cell(feature.name, example, "must be known for the steps that are forecast, and has a blank there")
    return [*values, *[None] * (window.rows - len(values))]


def _check_times(frame: pl.DataFrame, info: SeriesManifest) -> None:
    """Where the windows hold the time, stop if it runs backwards, or in other steps than the model's."""
    if not info.time or not {column.name for column in info.time} <= set(frame.columns):
        return
    times = row_times(info, frame)
    changes = np.diff(times.moments.reshape(-1, info.window.rows))
    is_backwards = (changes < 0).sum(axis=1) > (changes > 0).sum(axis=1)
    if is_backwards.any():
        raise bad_cell(info.time[0].name, int(is_backwards.argmax()), "must have the oldest time first")
    check_step(info, times.moments, np.arange(frame.height) // info.window.rows, times.parts)
