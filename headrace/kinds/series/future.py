"""Forecasting the steps after the origin, the latest time that has a label, as a row for each series and time.

`FutureSteps` works on some whole series, such as a partition's. What it finds wrong with them goes to `judge_future`,
which speaks once for all series.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.spelling import has_zone
from headrace.kinds.kind import Predictor, joined
from headrace.kinds.series.cadence import DAY, Cadence, find_cadence
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import Arrays, Rows, Steps, read_rows, too_short, windows_in_a_batch
from headrace.kinds.series.timeline import following_cells, is_dated, moment_text, moments
from headrace.kinds.table.features import Feature
from headrace.kinds.table.reader import model_input
from headrace.tasks.regression.outcome import predicted_columns, widened

_MOST_STEPS_BEHIND = 400  # that are forecast to reach the origin
_STEPS_UNTIL_ENDED = 14  # a series whose rows stop longer ago than this and the lookback has ended
_ROWS_FOR_A_MONTH_DAY = 12  # of a series, that show on which day of the month it falls
_SERIES_NAMED = 5  # in a message


class Detail(IntEnum):
    """What it takes to write a time column."""

    WHOLE = 0  # numbers or days
    FRACTIONS = 1
    ZONE = 2


@dataclass(frozen=True)
class SomeSeries:
    """How many series something holds for, and the names of the first few."""

    count: int
    names: list[str]

    @classmethod
    def joined(cls, parts: Sequence["SomeSeries"]) -> "SomeSeries":
        """Combine the series that several partitions found."""
        names = [name for part in parts for name in part.names]
        return cls(sum(part.count for part in parts), names[:_SERIES_NAMED])

    def in_words(self, info: SeriesManifest) -> str:
        """Name these series for a message."""
        if not info.split.group:
            return "the series"
        unnamed = [""] * (self.count - len(self.names))
        return f"{info.split.group} {listing([*self.names, *unnamed], _SERIES_NAMED)}"


@dataclass(frozen=True)
class OddStep:
    """A future row whose `time` is not one step after that of the row `before` it."""

    series: SomeSeries
    before: float
    time: float
    is_refused: bool  # whether it cannot be forecast


@dataclass(frozen=True)
class Findings:
    """What one partition's future steps are like."""

    usable: int  # how many series are forecast
    behind: SomeSeries  # those of them that are first forecast up to the origin
    ended: SomeSeries  # those that are too far behind for that
    short: SomeSeries  # the series with too little history
    unplanned: SomeSeries  # the series that lack the rows for the known columns
    most_planned: int  # the most rows that any series has after the origin
    beyond: int  # the rows after the horizon
    blanks: dict[str, np.ndarray]  # for a known column, the data's first row in which it is blank, and how many are
    odd_step: OddStep | None  # the first
    is_given: bool  # whether every step has a row
    details: list[Detail]  # for each time column


class FutureSteps:
    """Each series gets `horizon` steps after the origin: the rows that it has there, and then the times that follow."""

    def __init__(self, rows: Rows, info: SeriesManifest, cadence: Cadence | None, origin: float) -> None:
        self._rows = rows
        self._info = info
        self._cadence = cadence
        self._steps = Steps(rows, info)
        self._ahead = np.arange(info.window.horizon)
        self._origin = origin
        self._after_origin = origin + _leeway(cadence, rows.times.parts)

        extents = rows.extents
        has_past = extents.history >= info.window.lookback
        lasts = extents.ends[has_past] - 1
        future = extents.future[has_past]
        is_late = extents.is_future() & (rows.times.moments <= self._after_origin)
        late = np.add.reduceat(is_late, extents.begins, dtype=np.int64)[has_past]
        ends_early = rows.times.moments[lasts] < origin - _leeway(cadence, rows.times.parts)
        catches_up = ends_early & self._can_catch_up(lasts, late, future)
        late[~catches_up] = 0
        planned = future - late
        is_usable = planned >= info.window.rows - info.window.lookback

        self._short = extents.begins[~has_past]
        self._unplanned = lasts[~is_usable]
        self._most_planned = int(planned.max(initial=0))
        self._lasts = lasts[is_usable]
        self._ends_early = ends_early[is_usable]
        self._catches_up = catches_up[is_usable]
        self._planned = planned[is_usable]
        self._given = np.minimum(self._planned, info.window.horizon)
        self._is_given = self._ahead < self._given[:, None]
        # Where a step has no row, the last one before it stands in.
        firsts = self._lasts + late[is_usable] + 1
        self._places = firsts[:, None] + np.minimum(self._ahead, self._given[:, None] - 1)

    def findings(self) -> Findings:
        """Return what `judge_future` needs to know of these series."""
        is_behind = self._catches_up & (self._distances[:, 0] > 1)
        return Findings(
            usable=len(self._lasts),
            behind=self._series_of(self._lasts[is_behind]),
            ended=self._series_of(self._lasts[self._ends_early & ~self._catches_up]),
            short=self._series_of(self._short),
            unplanned=self._series_of(self._unplanned),
            most_planned=self._most_planned,
            beyond=int((self._planned - self._given).sum()),
            blanks=self._blanks(),
            odd_step=self._first_odd_step(),
            is_given=bool(self._is_given.all()),
            details=list(map(self._detail, self._info.time, self._times)),
        )

    def forecast(self, model: Predictor, keep: dict[str, str], details: list[Detail]) -> pl.DataFrame:
        """Return a row for each series and step. `keep` maps further columns' names to those that the rows have."""
        info = self._info
        columns = predicted_columns({name: values.ravel() for name, values in self._outputs(model).items()})
        named = []
        if info.split.group:
            named.append(self._rows.frame[info.split.group].gather(np.repeat(self._lasts, len(self._ahead))))
        named += map(_readable, info.time, self._times, details)
        if not info.time:
            named.append(pl.Series("step", np.tile(self._ahead + 1, len(self._lasts))))
        named += [self._cells(copy).alias(name) for name, copy in keep.items()]
        clashes = [column.name for column in named if column.name in columns]
        if clashes:
            raise HeadraceError(f"the column '{clashes[0]}' has the name of a column of the predictions.")
        return pl.DataFrame(named).hstack(pl.DataFrame(columns))

    def _series_of(self, rows: np.ndarray) -> SomeSeries:
        """Return the series of these rows, which are of one series each."""
        group = self._info.split.group
        if not (group and len(rows)):
            return SomeSeries(len(rows), [])
        names = as_text(self._rows.frame[group].gather(rows[:_SERIES_NAMED])).fill_null("(blank)")
        return SomeSeries(len(rows), names.to_list())

    def _first_odd_step(self) -> OddStep | None:
        is_odd, is_refused = self._odd_rows()
        rows = self._places[is_refused if is_refused.any() else is_odd]
        if not len(rows):
            return None
        times = self._rows.times.moments
        return OddStep(self._series_of(rows[:1]), times[rows[0] - 1], times[rows[0]], bool(is_refused.any()))

    def _can_catch_up(self, lasts: np.ndarray, late: np.ndarray, future: np.ndarray) -> np.ndarray:
        """Return which series are near enough to the origin. `late` counts their rows without a label up to it."""
        times = self._rows.times.moments
        origin = np.full(len(lasts), self._origin)
        goes_on = future > late
        if not (self._cadence and self._cadence.has_steps):
            return np.asarray((goes_on | (times[lasts + late] >= origin)) & (late <= _MOST_STEPS_BEHIND))
        has_rows = goes_on | (self._cadence.steps_between(times[lasts + late], origin) < 1)
        most = np.where(has_rows, _MOST_STEPS_BEHIND, max(self._info.window.lookback, _STEPS_UNTIL_ENDED))
        return np.asarray(self._cadence.steps_between(times[lasts], origin) <= np.minimum(most, _MOST_STEPS_BEHIND))

    def _blanks(self) -> dict[str, np.ndarray]:
        """Find blanks in known columns. The model would take one for the usual value, unless training had any."""
        places = self._places[self._is_given]
        blanks = {}
        for feature in self._info.features:
            if feature.name in self._info.window.known and not feature.missing_share:
                is_blank = _is_blank(feature, self._rows.inputs[feature.input][places])
                if is_blank.any():
                    blanks[feature.name] = np.array([self._rows.positions[places[is_blank]].min(), is_blank.sum()])
        return blanks

    def _odd_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the given steps that are not forecast for their own time, and of those that are refused."""
        cadence = self._cadence
        times = self._rows.times
        if not (self._info.time and cadence and cadence.is_even):
            return np.zeros_like(self._is_given), np.zeros_like(self._is_given)
        steps = cadence.steps_between(times.moments[self._places - 1], times.moments[self._places])
        skips = self._is_given & (steps > 1)
        is_too_soon = self._is_given & (steps < 1) & ("week" not in times.parts)  # week 53 is a short one
        # Where no step was ever absent, a history that stops short of its future has probably lost its last rows.
        is_first = (self._ahead == 0) & ~self._catches_up[:, None] & (cadence.even == 1)
        is_too_far = skips & (self._distances > _MOST_STEPS_BEHIND + len(self._ahead))
        is_odd = is_too_soon if self._info.fill_lag else is_too_soon | skips
        return is_odd, is_too_far | (is_first & (skips | is_too_soon))

    def _outputs(self, model: Predictor) -> Arrays:
        """Return each of the model's outputs as series × steps."""
        window = self._info.window
        rounds = -(-self._distances[:, -1] // window.horizon)
        batches = []
        for chosen in (np.flatnonzero(rounds == 1), np.flatnonzero(rounds > 1)):
            width = window.rows + (rounds[chosen].max(initial=1) - 1) * window.horizon
            size = max(1, windows_in_a_batch(self._info) * window.rows // width)
            batches += [chosen[start : start + size] for start in range(0, len(chosen), size)]
        outputs = joined(self._in_rounds(model, chosen, rounds[chosen]) for chosen in batches)
        order = np.argsort(np.concatenate(batches))
        return self._widened_with_distance({name: values[order] for name, values in outputs.items()})

    def _in_rounds(self, model: Predictor, chosen: np.ndarray, rounds: np.ndarray) -> Arrays:
        """Forecast a horizon at a time. Each round's forecasts are the labels that the next one looks back at."""
        lookback = self._info.window.lookback
        horizon = self._info.window.horizon
        inputs = self._inputs(self._lasts[chosen], int(rounds.max()) * horizon)
        labels = inputs[self._info.features[0].input]
        outputs: Arrays = {}
        for number in range(rounds.max()):
            start = number * horizon
            is_active = rounds > number
            batch = {name: values[is_active] for name, values in self._steps.windows(inputs, start).items()}
            for name, values in joined(model.predict_batches(iter([batch]))).items():
                if name not in outputs:
                    outputs[name] = np.zeros((len(chosen), rounds.max() * horizon), values.dtype)
                outputs[name][is_active, start : start + horizon] = values.reshape(-1, horizon)
            labels[:, lookback + start : lookback + start + horizon] = outputs["value"][:, start : start + horizon]
        return {name: np.take_along_axis(values, self._distances[chosen] - 1, 1) for name, values in outputs.items()}

    def _inputs(self, lasts: np.ndarray, steps: int) -> Arrays:
        """Return each input over the lookback and so many steps after these rows.

        A step without a row gets its own time. Any other cell that it lacks keeps the value of the last label's row.
        """
        info = self._info
        lookback = info.window.lookback
        inputs, is_absent = self._steps.inputs_around(lasts, np.arange(1 - lookback, steps + 1))
        if steps == info.window.horizon:  # no window looks back at a future step
            return inputs
        coming = {}
        if info.time and self._cadence:
            coming = dict(zip((column.name for column in info.time), self._following(lasts, steps), strict=True))
        for feature in info.features[1:]:
            future = inputs[feature.input][:, lookback:]
            if feature.name in coming:
                future[:] = np.where(is_absent[:, lookback:], _as_input(feature, coming[feature.name]), future)
            elif not feature.missing_share:
                future[:] = np.where(_is_blank(feature, future), inputs[feature.input][:, lookback - 1, None], future)
        return inputs

    def _widened_with_distance(self, outputs: Arrays) -> Arrays:
        """Widen the intervals beyond the horizon if the level wanders, since the errors of its rounds then add up."""
        window = self._info.window
        is_later = self._distances > window.horizon
        if not (window.scale.wanders and is_later.any()):
            return outputs
        within_round = (self._distances - 1) % window.horizon + 1
        wider = widened(outputs, np.sqrt(self._distances / within_round))
        lowest = 0 if self._info.label.stops_at_zero else -np.inf
        return {name: np.where(is_later, np.maximum(wider[name], lowest), outputs[name]) for name in outputs}

    def _detail(self, column: Column, values: np.ndarray) -> Detail:
        if column.type == "date" and has_zone(self._rows.frame[column.name].gather(self._lasts)):
            return Detail.ZONE
        return Detail.FRACTIONS if (values % (1 if column.type == "number" else DAY)).any() else Detail.WHOLE

    def _cells(self, name: str) -> pl.Series:
        cells = self._rows.frame[name].gather(self._places.ravel())
        return pl.select(pl.when(pl.Series(self._is_given.ravel())).then(cells)).to_series()

    def _following(self, rows: np.ndarray, steps: int) -> list[np.ndarray]:
        """Return each time column's values for the steps after these rows, as rows × steps."""
        assert self._cadence
        times = self._rows.times
        series = self._rows.series
        recent = rows[:, None] + np.arange(1 - _ROWS_FOR_A_MONTH_DAY, 1)
        is_of_series = (recent >= 0) & (series[recent.clip(0)] == series[rows, None])
        coming = np.zeros((len(times.cells), len(rows), steps))
        for cadence, chosen in self._cadence.by_series(np.where(is_of_series, times.moments[recent.clip(0)], np.nan)):
            last_cells = [cells[rows[chosen]] for cells in times.cells]
            coming[:, chosen] = following_cells(times.parts, last_cells, cadence, steps)
        return list(coming)

    @cached_property
    def _past_last_row(self) -> np.ndarray:
        """How many steps each step lies after its series' last row, or 0 if it has a row."""
        steps = np.maximum(self._ahead - self._given[:, None] + 1, 0)
        lacks_rows = self._catches_up & (self._given == 0)
        if self._cadence and self._cadence.has_steps and lacks_rows.any():
            times = self._rows.times
            last_rows = self._places[lacks_rows, -1]
            most = self._cadence.steps_between(times.moments[last_rows], np.array([self._origin])).max() + 1
            coming = moments(times.parts, [cells.ravel() for cells in self._following(last_rows, most)])
            steps[lacks_rows] += (coming.reshape(-1, most) <= self._after_origin).sum(axis=1, keepdims=True)
        return np.asarray(steps)

    @cached_property
    def _distances(self) -> np.ndarray:
        """How many steps each step lies after its series' last label."""
        numbers = self._steps.numbers
        return np.asarray(numbers[self._places] - numbers[self._lasts, None] + self._past_last_row)

    @cached_property
    def _times(self) -> list[np.ndarray]:
        """Each time column's value at each step."""
        values = [cells[self._places] for cells in self._rows.times.cells]
        if values and self._cadence and not self._is_given.all():
            coming = self._following(self._places[:, -1], int(self._past_last_row.max()))
            ahead = np.maximum(self._past_last_row - 1, 0)
            values = [
                np.where(self._is_given, given, np.take_along_axis(following, ahead, axis=1))
                for given, following in zip(values, coming, strict=True)
            ]
        return [cells.ravel() for cells in values]


def _leeway(cadence: Cadence | None, parts: list[str]) -> float:
    """Return by how much two times may differ and still be one step, as when clocks drift or change for summer."""
    if not (cadence and cadence.has_steps):
        return 0.0
    return min(cadence.step / 4, 3_600) if is_dated(parts) else cadence.step / 4


def _is_blank(feature: Feature, cells: np.ndarray) -> np.ndarray:
    return np.asarray(np.isnan(cells) if feature.type == "number" else cells == "")


def _as_input(feature: Feature, values: np.ndarray) -> np.ndarray:
    return model_input(feature, pl.Series(values.ravel())).reshape(values.shape)


def _readable(column: Column, values: np.ndarray, detail: Detail) -> pl.Series:
    cells = column.readable(pl.Series(column.name, values))
    if column.type == "number":
        return cells.cast(pl.Int64) if detail == Detail.WHOLE else cells.round(9)
    if column.date_order == "time" or detail == Detail.FRACTIONS:
        return cells
    return cells.cast(pl.Date) if detail == Detail.WHOLE else cells.dt.replace_time_zone("UTC")


def future_rows(model: Predictor, data: Any, info: SeriesManifest) -> Iterator[pl.DataFrame]:
    """Forecast the next steps of a table in memory.

    Rows after the last label give the times and the known columns. Without them, the times go on in step.
    """
    rows = read_rows(data, info)
    cadence = info.cadence or find_cadence(rows.times.moments, rows.series, is_dated(rows.times.parts))
    steps = FutureSteps(rows, info, cadence, rows.extents.last_label_time(rows.times.moments))
    yield steps.forecast(model, {}, judge_future([steps.findings()], info, rows.times.parts, cadence))


def judge_future(
    findings: Sequence[Findings], info: SeriesManifest, time_parts: list[str], cadence: Cadence | None
) -> list[Detail]:
    """Warn of, or stop at, what all partitions' findings show. Return the detail that each column of the time needs."""
    _check_histories(findings, info)
    _check_plans(findings, info)
    _refuse_blanks(findings, info)
    _check_origins(findings, info, cadence)
    _check_times(findings, info, is_dated(time_parts))
    if info.time and not all(part.is_given for part in findings):
        if not cadence:
            raise HeadraceError("the data does not show how far apart its times are. Add the future rows.")
        if not cadence.is_even:
            events.warn("the times are uneven, so the future ones are a guess. Add rows for them, with a blank label.")
    return [max(details) for details in zip(*(part.details for part in findings), strict=True)]


def _check_histories(findings: Sequence[Findings], info: SeriesManifest) -> None:
    if not any(part.usable or part.unplanned.count for part in findings):
        raise too_short(info)
    short = SomeSeries.joined([part.short for part in findings])
    if short.count:
        events.warn(f"no forecast for {short.in_words(info)}, with fewer than {info.window.lookback} rows of history.")


def _check_plans(findings: Sequence[Findings], info: SeriesManifest) -> None:
    horizon = count(info.window.horizon, "step")
    unplanned = SomeSeries.joined([part.unplanned for part in findings])
    if unplanned.count:
        needs = f"the model needs {listing(info.window.known)} for the {horizon} after the last label"
        needs += ", as rows with a blank label"
        if not any(part.usable for part in findings):
            raise HeadraceError(f"{needs}, and the data has {max(part.most_planned for part in findings) or 'none'}.")
        events.warn(f"no forecast for {unplanned.in_words(info)}: {needs}.")
    beyond = sum(part.beyond for part in findings)
    if beyond:
        events.warn(f"left out {count(beyond, 'future row')} beyond the horizon of {horizon}.")


def _refuse_blanks(findings: Sequence[Findings], info: SeriesManifest) -> None:
    for feature in info.features:
        blanks = [part.blanks[feature.name] for part in findings if feature.name in part.blanks]
        if blanks:
            firsts, counts = np.transpose(blanks)
            raise HeadraceError(
                f"'{feature.name}' must be known for the forecast steps, and is blank in "
                f"{count(int(counts.sum()), 'future row')}, first in row {firsts.min() + 1:,}."
            )


def _check_origins(findings: Sequence[Findings], info: SeriesManifest, cadence: Cadence | None) -> None:
    behind = SomeSeries.joined([part.behind for part in findings])
    if behind.count:
        events.warn(
            f"the history of {behind.in_words(info)} ends before the others'. The steps between are forecast first, "
            "so that all forecasts start together."
        )
    ended = SomeSeries.joined([part.ended for part in findings])
    if ended.count and cadence and cadence.is_even:
        events.warn(f"the history of {ended.in_words(info)} ends long before the others', and so does its forecast.")


def _check_times(findings: Sequence[Findings], info: SeriesManifest, dated: bool) -> None:
    odd_steps = [part.odd_step for part in findings if part.odd_step]
    if not odd_steps:
        return
    odd = next((step for step in odd_steps if step.is_refused), odd_steps[0])
    where = f"in {odd.series.in_words(info)}, {moment_text(odd.time, dated)} follows {moment_text(odd.before, dated)}"
    text = f"the future rows must follow the last label step by step, and {where}"
    if odd.is_refused:
        raise HeadraceError(f"{text}.")
    events.warn(f"{text}. It is forecast as the next step.")
