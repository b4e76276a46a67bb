"""The steps after each series' last label, as a row for each series and time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.dates import has_zone
from headrace.kinds.kind import Predictor
from headrace.kinds.series.cadence import DAY, Cadence
from headrace.kinds.series.extents import Extents
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import Rows, read_rows, too_short, window_batches
from headrace.kinds.series.timeline import following_cells, is_dated, moment_text
from headrace.tasks.regression.outcome import predicted_columns

_NAMED = 5  # series, in a message


def future_rows(model: Predictor, data: Any, info: SeriesManifest) -> Iterator[pl.DataFrame]:
    """Rows after a series' last label give the times and the known columns. Without them, the times go on in step."""
    rows = read_rows(data, info)
    cadence = info.cadence or rows.cadence()
    checks = FutureChecks(info, rows.extents, rows.times.parts, cadence, lambda name, at: rows.frame[name].gather(at))
    steps = FutureSteps(rows, info, cadence)
    yield steps.forecast(model, {}, checks.judge([steps.findings()]))


class Detail(IntEnum):
    """What it takes to write a time column."""

    WHOLE = 0  # numbers or days
    FRACTIONS = 1
    ZONE = 2


@dataclass(frozen=True)
class Findings:
    """Of the future steps in some rows. Places count among all sorted rows."""

    ends: np.ndarray  # the time at which each series' history ends
    blanks: dict[str, np.ndarray]  # for a known column, the data's first row in which it is blank, and how many are
    odd: tuple[int, float, float] | None  # the first row that is no step after the last: its place, and both times
    begins_oddly: bool  # whether such a row comes straight after a history
    is_given: bool  # whether every step has a row
    details: list[Detail]  # for each time column


class FutureSteps:
    """Of each series that can be forecast: its `first` row after the history, and how many such rows are `given`."""

    def __init__(self, rows: Rows, info: SeriesManifest, cadence: Cadence | None) -> None:
        self._rows, self._info, self._cadence, series = rows, info, cadence, rows.extents
        usable = ~np.logical_or(*_unfit(series, info)) & rows.owns(series.ends - 1)
        self._first, self._given = series.ends[usable], np.minimum(series.future[usable], info.window.horizon)
        self._steps = np.arange(info.window.horizon)
        self._is_given = self._steps < self._given[:, None]
        # Where no row is given, the last one stands in.
        self._places = self._first[:, None] + np.minimum(self._steps, self._given[:, None] - 1)

    def findings(self) -> Findings:
        rows, times, places, blanks = self._rows, self._rows.times, self._places[self._is_given], {}
        # The model would take a blank for the usual value, unless it has learnt what one means.
        for feature in self._info.features:
            if feature.name in self._info.window.known and not feature.missing_share:
                cells = rows.inputs[feature.input][places]
                if (blank := np.isnan(cells) if feature.type == "number" else cells == "").any():
                    blanks[feature.name] = np.array([rows.order[places[blank]].min(), blank.sum()])
        odd = places[:0]
        if self._info.time and self._cadence and self._cadence.is_even:
            steps = self._cadence.steps_between(times.moments[places - 1], times.moments[places])
            odd = places[steps > 1 if "week" in times.parts else steps != 1]  # week 53 is a short one
        return Findings(
            times.moments[self._first - 1],
            blanks,
            (rows.offset + odd[0], times.moments[odd[0] - 1], times.moments[odd[0]]) if len(odd) else None,
            bool(len(odd) and np.isin(odd, self._first).any()),
            bool(self._is_given.all()),
            list(map(self._detail, self._info.time, self._times)),
        )

    def forecast(self, model: Predictor, keep: dict[str, str], details: list[Detail]) -> pl.DataFrame:
        """`keep` maps the names of further columns to the names that the rows have for them."""
        info, frame = self._info, self._rows.frame
        batches = (batch for batch, _ in window_batches(self._rows.inputs, self._first - info.window.lookback, info))
        made = list(model.predict_batches(batches))
        columns = predicted_columns({name: np.concatenate([each[name].ravel() for each in made]) for name in made[0]})
        group = info.split.group
        named = [frame[group].gather(np.repeat(self._first - 1, len(self._steps)))] if group else []
        named += map(_readable, info.time, self._times, details)
        named += [] if info.time else [pl.Series("step", np.tile(self._steps + 1, len(self._first)))]
        named += [self._cells(own).alias(name) for name, own in keep.items()]
        if clashes := [each.name for each in named if each.name in columns]:
            raise HeadraceError(f"the column '{clashes[0]}' has the name of a column of the predictions.")
        return pl.DataFrame(named).hstack(pl.DataFrame(columns))

    def _detail(self, column: Column, values: np.ndarray) -> Detail:
        if column.type == "date" and has_zone(self._rows.frame[column.name].gather(self._first - 1)):
            return Detail.ZONE
        return Detail.FRACTIONS if (values % (1 if column.type == "number" else DAY)).any() else Detail.WHOLE

    def _cells(self, name: str) -> pl.Series:
        cells = self._rows.frame[name].gather(self._places.ravel())
        return pl.select(pl.when(pl.Series(self._is_given.ravel())).then(cells)).to_series()

    @cached_property
    def _times(self) -> list[np.ndarray]:
        """Each time column's value at each step."""
        times = self._rows.times
        values = [each[self._places] for each in times.cells]
        if values and self._cadence and not self._is_given.all():
            coming = following_cells(times.parts, [each[:, -1] for each in values], self._cadence, len(self._steps))
            ahead = np.maximum(self._steps - self._given[:, None], 0)
            values = [
                np.where(self._is_given, own, np.take_along_axis(more, ahead, axis=1))
                for own, more in zip(values, coming, strict=True)
            ]
        return [each.ravel() for each in values]


class FutureChecks:
    """What is said of all series together. `cells` gives a column's cells at a few places among the sorted rows."""

    def __init__(
        self,
        info: SeriesManifest,
        series: Extents,
        parts: list[str],
        cadence: Cadence | None,
        cells: Callable[[str, np.ndarray], pl.Series],
    ) -> None:
        self._info, self._parts, self._cadence, self._cells, window = info, parts, cadence, cells, info.window
        short, unplanned = _unfit(series, info)
        if short.all():
            raise too_short(info)
        if short.any():
            named = self._named(series.begins[short])
            events.warn(f"no forecast for {named}, with fewer than {window.lookback} rows of history.")
        if unplanned.any():
            text = (
                f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} after the "
                "last label, as rows with a blank label"
            )
            if (short | unplanned).all():
                raise HeadraceError(f"{text}, and the data has {series.future[~short].max() or 'none'}.")
            events.warn(f"no forecast for {self._named(series.begins[unplanned])}: {text}.")
        usable = ~short & ~unplanned
        if beyond := int(np.maximum(series.future[usable] - window.horizon, 0).sum()):
            events.warn(
                f"left out {count(beyond, 'future row')} beyond the horizon of {count(window.horizon, 'step')}."
            )
        self.lasts = series.ends[usable] - 1  # the last row of each history that is forecast

    def judge(self, found: Sequence[Findings]) -> list[Detail]:
        """Returns the `details` of all, so that a column has one type throughout."""
        self._refuse_blanks(found)
        if self._info.time and self._cadence and self._cadence.is_even:
            self._check_times(found, self._cadence)
        if self._info.time and not all(each.is_given for each in found):
            if not self._cadence:
                raise HeadraceError("the data does not show how far apart its times are. Add the future rows.")
            if not self._cadence.is_even:
                events.warn(
                    "the times are uneven, so the future ones are a guess. Add rows for them, with a blank label."
                )
        return list(map(max, zip(*(each.details for each in found), strict=True)))

    def _refuse_blanks(self, found: Sequence[Findings]) -> None:
        for name in (each.name for each in self._info.features):
            if blanks := [each.blanks[name] for each in found if name in each.blanks]:
                firsts, counts = np.transpose(blanks)
                raise HeadraceError(
                    f"'{name}' must be known for the forecast steps, and is blank in "
                    f"{count(int(counts.sum()), 'future row')}, first in row {firsts.min() + 1:,}."
                )

    def _check_times(self, found: Sequence[Findings], cadence: Cadence) -> None:
        """The model forecasts the next steps, whatever dates the rows have."""
        ends = np.concatenate([each.ends for each in found])
        if len(early := self.lasts[cadence.steps_between(ends, ends.max(keepdims=True)) > 0]):
            events.warn(f"the history of {self._named(early)} ends before the others', and so does its forecast.")
        if not (odd := next((each.odd for each in found if each.odd), None)):
            return
        before, after = (moment_text(each, is_dated(self._parts)) for each in odd[1:])
        where = f"in {self._named(np.array(odd[:1]))}, {after} follows {before}"
        text = f"the future rows must follow the last label step by step, and {where}"
        if cadence.even == 1 and any(each.begins_oddly for each in found):
            raise HeadraceError(f"{text}.")
        events.warn(f"{text}. It is forecast as the next step.")

    def _named(self, places: np.ndarray) -> str:
        if not (group := self._info.split.group):
            return "the series"
        names = as_text(self._cells(group, places[:_NAMED])).fill_null("(blank)")
        return f"{group} {listing([*names, *[''] * (len(places) - len(names))], _NAMED)}"


def _unfit(series: Extents, info: SeriesManifest) -> tuple[np.ndarray, np.ndarray]:
    """Which have too short a history, and which others lack the rows that give the known columns."""
    short = series.history < info.window.lookback
    return short, ~short & (series.future < info.window.rows - info.window.lookback)


def _readable(column: Column, values: np.ndarray, detail: Detail) -> pl.Series:
    cells = column.readable(pl.Series(column.name, values))
    if column.type == "number":
        return cells.cast(pl.Int64) if detail == Detail.WHOLE else cells.round(9)
    if column.date_order == "time" or detail == Detail.FRACTIONS:
        return cells
    return cells.cast(pl.Date) if detail == Detail.WHOLE else cells.dt.replace_time_zone("UTC")
