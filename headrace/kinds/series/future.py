"""The steps after each series' last label, as a row for each series and time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import ranks_within
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.kinds.kind import Predictor
from headrace.kinds.series.cadence import DAY, Cadence, find_cadence
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import Rows, read_rows, too_short, window_batches
from headrace.kinds.series.timeline import following_cells, is_dated, moment_text
from headrace.tasks.regression.outcome import predicted_columns


def future_rows(model: Predictor, data: Any, info: SeriesManifest, keep: list[str]) -> Iterator[pl.DataFrame]:
    """Rows after a series' last label give the times and the known columns. Without them, the times go on in step."""
    keep = [name for name in dict.fromkeys(keep) if name != info.split.group and all(name != t.name for t in info.time)]
    future = _Future(read_rows(data, info, keep), info)
    batches = (batch for batch, _ in window_batches(future.rows.inputs, future.first - info.window.lookback, info))
    made = list(model.predict_batches(batches))
    columns = predicted_columns({name: np.concatenate([each[name].ravel() for each in made]) for name in made[0]})
    named = [*future.groups(), *future.times(), *map(future.cells, keep)]
    if clashes := [each.name for each in named if each.name in columns]:
        raise HeadraceError(f"the column '{clashes[0]}' has the name of a column of the predictions.")
    yield pl.DataFrame(named).hstack(pl.DataFrame(columns))


class _Future:
    """Of each series that can be forecast: its `first` row after the history, and how many such rows are `given`."""

    def __init__(self, rows: Rows, info: SeriesManifest) -> None:
        self.rows, self._info, window = rows, info, info.window
        begins = np.flatnonzero(ranks_within(rows.series) == 0)
        history, given = (np.add.reduceat(each.astype(np.int64), begins) for each in (~rows.is_future, rows.is_future))
        if (short := history < window.lookback).all():
            raise too_short(info)
        if short.any():
            events.warn(
                f"no forecast for {self._named(begins[short])}, with fewer than {window.lookback} rows of history."
            )
        if (unplanned := ~short & (given < window.rows - window.lookback)).any():
            text = (
                f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} after the "
                "last label, as rows with a blank label"
            )
            if (short | unplanned).all():
                raise HeadraceError(f"{text}, and the data has {given[~short].max() or 'none'}.")
            events.warn(f"no forecast for {self._named(begins[unplanned])}: {text}.")
        usable = ~short & ~unplanned
        if beyond := int(np.maximum(given[usable] - window.horizon, 0).sum()):
            events.warn(
                f"left out {count(beyond, 'future row')} beyond the horizon of {count(window.horizon, 'step')}."
            )
        self.first, self._given = (begins + history)[usable], np.minimum(given[usable], window.horizon)
        self._steps = np.arange(window.horizon)
        self._is_given = self._steps < self._given[:, None]
        # Where no row is given, the last one stands in.
        self._places = self.first[:, None] + np.minimum(self._steps, self._given[:, None] - 1)
        self._refuse_blanks()
        self._check_times()

    def _named(self, places: np.ndarray) -> str:
        if not (group := self._info.split.group):
            return "the series"
        return f"{group} {listing(as_text(self.rows.frame[group].gather(places)).fill_null('(blank)'))}"

    def _refuse_blanks(self) -> None:
        """The model would take a blank for the usual value, unless it has learnt what one means."""
        places = self._places[self._is_given]
        for feature in (each for each in self._info.features if each.name in self._info.window.known):
            cells = self.rows.inputs[feature.input][places]
            if (
                not feature.missing_share
                and (blank := np.isnan(cells) if feature.type == "number" else cells == "").any()
            ):
                raise HeadraceError(
                    f"'{feature.name}' must be known for the forecast steps, and is blank in "
                    f"{count(int(blank.sum()), 'future row')}, "
                    f"first in row {self.rows.order[places[blank]].min() + 1:,}."
                )

    def _cadence(self) -> Cadence | None:
        times = self.rows.times
        return self._info.cadence or find_cadence(times.moments, self.rows.series, is_dated(times.parts))

    def _check_times(self) -> None:
        """The model forecasts the next steps, whatever dates the rows have."""
        if not (self._info.time and (cadence := self._cadence()) and cadence.is_even):
            return
        times, places = self.rows.times, self._places[self._is_given]
        ends = times.moments[self.first - 1]
        if len(early := self.first[cadence.steps_between(ends, ends.max(keepdims=True)) > 0]):
            events.warn(f"the history of {self._named(early - 1)} ends before the others', and so does its forecast.")
        steps = cadence.steps_between(times.moments[places - 1], times.moments[places])
        if not len(odd := places[steps > 1 if "week" in times.parts else steps != 1]):  # week 53 is a short one
            return
        before, after = (moment_text(times.moments[odd[0] + at], is_dated(times.parts)) for at in (-1, 0))
        found = f"in {self._named(odd[:1])}, {after} follows {before}"
        text = f"the future rows must follow the last label step by step, and {found}"
        if cadence.even == 1 and np.isin(odd, self.first).any():
            raise HeadraceError(f"{text}.")
        events.warn(f"{text}. It is forecast as the next step.")

    def groups(self) -> list[pl.Series]:
        group = self._info.split.group
        return [self.rows.frame[group].gather(np.repeat(self.first - 1, len(self._steps)))] if group else []

    def cells(self, name: str) -> pl.Series:
        cells = self.rows.frame[name].gather(self._places.ravel())
        return pl.select(pl.when(pl.Series(self._is_given.ravel())).then(cells)).to_series()

    def times(self) -> list[pl.Series]:
        if not self._info.time:
            return [pl.Series("step", np.tile(self._steps + 1, len(self.first)))]
        times = self.rows.times
        values = [each[self._places] for each in times.cells]
        if not self._is_given.all():
            cadence = self._cadence()
            if not cadence:
                raise HeadraceError("the data does not show how far apart its times are. Add the future rows.")
            if not cadence.is_even:
                events.warn(
                    "the times are uneven, so the future ones are a guess. Add rows for them, with a blank label."
                )
            coming = following_cells(times.parts, [each[:, -1] for each in values], cadence, len(self._steps))
            ahead = np.maximum(self._steps - self._given[:, None], 0)
            values = [
                np.where(self._is_given, own, np.take_along_axis(more, ahead, axis=1))
                for own, more in zip(values, coming, strict=True)
            ]
        return [_readable(column, each.ravel()) for column, each in zip(self._info.time, values, strict=True)]


def _readable(column: Column, values: np.ndarray) -> pl.Series:
    cells = column.readable(pl.Series(column.name, values))
    if column.type == "number":
        return cells.round(9) if (values % 1).any() else cells.cast(pl.Int64)
    return cells if column.date_order == "time" or (values % DAY).any() else cells.cast(pl.Date)
