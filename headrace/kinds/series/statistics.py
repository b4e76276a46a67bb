"""What preprocessing learns of the label from the histories: its statistics, its season, and the unit of a window.

The season gives the seasonal baseline, and the error that MASE is measured against. The unit is the one in which a
model sees each window, so that series of any size look alike.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from headrace import events
from headrace.datasets.label import Label, LabelSums, first_wrong_weight, require_some_weight, wrong_weight
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION
from headrace.engines.blocks import kept, uniform_from
from headrace.errors import count
from headrace.kinds.series.cadence import DAY, MONTH, WEEK, Cadence
from headrace.kinds.series.histories import Histories, SeriesBlock, end_to_end
from headrace.kinds.series.manifest import WindowScale
from headrace.kinds.series.splitting import WindowCounts

WANDERING = 0.15  # a series' step, as a share of its spread

_VALUES_SAMPLED = 200_000
_CELLS = 2_000_000  # in the windows that are sampled
_FLOOR = 0.2  # of the smallest series' usual size, since a window of zeros has none
_WORTH_IT = 0.02  # in log-likelihood for each window
_MEAN_OF_RMS = 0.8  # the mean size of normal noise, as a share of its root mean square
_LONGEST_SEARCHED = 400  # steps
_ROWS_SEARCHED = 20_000
_CORRELATED = 0.3

_RuleName = Literal["constant", "level", "spread", "both"]


# The label's statistics


@dataclass(frozen=True)
class _Fitting:
    """What the work on every block is told."""

    label: Label
    cadence: Cadence | None
    season: int
    offsets: np.ndarray  # of a window's rows, from its first forecast step
    value_share: float  # of the training values, that are sampled
    window_stride: int  # between the training windows that are sampled


@dataclass(frozen=True)
class _Summary:
    """Some blocks' part of the statistics."""

    label: list[LabelSums]
    moves: np.ndarray  # the squared changes into the first forecast step of training windows: their sum and count
    lowest: float  # in training
    sampled_values: np.ndarray
    sampled_windows: np.ndarray
    sampled_series: np.ndarray  # of those windows
    learnt_until: float
    tested_from: float
    # The `_sums_by_split` of the values, their squared changes, their squared distances from the series' mean, and the
    # seasonal baseline's errors.
    by_series: np.ndarray

    def merged(self, later: "_Summary") -> "_Summary":
        return _Summary(
            label=self.label + later.label,
            moves=self.moves + later.moves,
            lowest=min(self.lowest, later.lowest),
            sampled_values=np.append(self.sampled_values, later.sampled_values),
            sampled_windows=np.concatenate([self.sampled_windows, later.sampled_windows]),
            sampled_series=np.append(self.sampled_series, later.sampled_series),
            learnt_until=max(self.learnt_until, later.learnt_until),
            tested_from=min(self.tested_from, later.tested_from),
            by_series=end_to_end(self.by_series, later.by_series),
        )


class Statistics:
    """The label's statistics, in all and for each series, from one pass over histories that have their windows.

    That pass has each block keep its rows' "season_lag" and "season_value", which are the seasonal baseline.

    Attributes:
        label: The label as the manifest has it.
        typical_change: The root mean square of its change from one row to the next, in training.
        scale: The unit in which a model is to see each window.
    """

    def __init__(
        self,
        histories: Histories,
        counts: WindowCounts,
        name: str,
        cadence: Cadence | None,
        season: int,
        lookback: int,
        horizon: int,
    ) -> None:
        windows = counts.windows[TRAIN]
        fitting = _Fitting(
            label=Label(name, "regression"),
            cadence=cadence,
            season=season,
            offsets=np.arange(-lookback, horizon),
            value_share=_VALUES_SAMPLED / int(counts.ends[TRAIN].sum()),
            window_stride=1 + int(windows.sum()) * (lookback + horizon) // _CELLS,
        )

        def fit_label(block: SeriesBlock, windows_before: np.ndarray) -> _Summary:
            return _summarise(block, fitting, int(windows_before[0]))

        summary = histories.reduce_with(fit_label, windows.cumsum() - windows, _Summary.merged, "fitting")
        self._summary = summary
        self._has_several = histories.has_several
        self._season = season

        self.label = fitting.label.with_sums(summary.label)
        if summary.lowest >= 0 and _is_often_near_zero(summary.sampled_values):
            events.note(f"'{name}' is often near zero and never below, so no forecast will be negative")
            self.label = replace(self.label, stops_at_zero=True)
        squares, moves = summary.moves
        self.typical_change = float(np.sqrt(squares / (moves + 1)))

        values, self._squared_changes, squared_distances, self._seasonal_errors = summary.by_series
        self._means = _series_means(values)
        moves_slowly = self.typical_changes() < WANDERING * np.sqrt(_series_means(squared_distances))
        wanders = bool(moves_slowly[windows > 0].mean() > 0.5)
        self.scale = _best_scale(summary.sampled_windows, summary.sampled_series, self._means, lookback, wanders)

    def typical_changes(self, up_to: int = TRAIN) -> np.ndarray:
        """Return each series' typical change in the splits up to this one. One without any gets the others' median."""
        changes = np.sqrt(_series_means(self._squared_changes, up_to))
        changes_at_all = changes > 0
        otherwise = np.median(changes[changes_at_all]) if changes_at_all.any() else 1
        return np.where(changes_at_all, changes, otherwise)

    def seasonal_errors(self, up_to: int = TRAIN) -> np.ndarray:
        """Return each series' mean absolute error of the seasonal baseline, in the splits up to this one."""
        return _series_means(self._seasonal_errors, up_to)

    def best_fill_lag(self) -> int:
        """Return the season if it guesses most series' labels better than the last value does, and otherwise 1."""
        is_better = self.seasonal_errors() < _MEAN_OF_RMS * self.typical_changes()
        return self._season if is_better.mean() > 0.5 else 1

    def learnt_until(self, is_given: bool) -> float | None:
        """Return the last time in the training and validation splits.

        It is None where the user holds out whole series, since a time then says nothing of what was learnt.
        """
        summary = self._summary
        return None if is_given and summary.tested_from <= summary.learnt_until else summary.learnt_until

    def warn_of_rounding(self) -> None:
        """Warn of series that barely move beside the others: a model computes in float32, which keeps seven digits."""
        distances = np.abs(self._means - self.label.mean)
        lost = int((self.typical_changes() < 1e-6 * distances).sum())
        if lost and self._has_several:
            events.warn(
                f"{count(lost, 'series', 'series')} move by less than a millionth of the others' size, which rounding "
                "hides from the model. Train on the small series apart, or bring all to one unit with `derive`."
            )


def _summarise(block: SeriesBlock, fitting: _Fitting, windows_before: int) -> _Summary:
    values = block["value"]
    times = block["time"]
    splits = block["split"]
    has_window = block["window"] == TRAIN
    label_sums = fitting.label.sums(values[has_window], block["weight"][has_window] if "weight" in block.kept else None)

    seasonal_errors = _sums_by_split(block, np.abs(values - _keep_seasonal_baseline(block, fitting)))
    value_sums = _sums_by_split(block, values)
    squared_distances = _sums_by_split(block, (values - block.by_row(_series_means(value_sums))) ** 2)
    squared_changes = (values - block.previous(values)) ** 2
    change_sums = _sums_by_split(block, squared_changes)
    moves = squared_changes[has_window]

    is_known = (splits == TRAIN) & ~np.isnan(values)
    is_sampled = uniform_from(block.rows.start, len(block)) < fitting.value_share
    sampled_firsts = np.flatnonzero(has_window)[-windows_before % fitting.window_stride :: fitting.window_stride]
    return _Summary(
        label=[label_sums],
        moves=np.array([np.nansum(moves), np.count_nonzero(~np.isnan(moves))]),
        lowest=values.min(initial=np.inf, where=is_known),
        sampled_values=values[is_known & is_sampled],
        sampled_windows=values[sampled_firsts[:, None] + fitting.offsets],
        sampled_series=block.series.start + block.series_by_row()[sampled_firsts],
        learnt_until=float(times.max(initial=-np.inf, where=(splits == TRAIN) | (splits == VALIDATION))),
        tested_from=float(times.min(initial=np.inf, where=splits == TEST)),
        by_series=np.array([value_sums, change_sums, squared_distances, seasonal_errors]),
    )


def _sums_by_split(block: SeriesBlock, values: np.ndarray) -> np.ndarray:
    """Return the sum and the count of the finite values, as 2 × splits × series. Unused rows count as test rows."""
    series_count = len(block.lengths)
    splits = block["split"]
    cells = np.where(splits == UNUSED, np.int64(TEST), splits)
    cells *= series_count
    cells += block.series_by_row()
    cell_count = len(SPLITS) * series_count
    cells[~np.isfinite(values)] = cell_count  # one more, which is dropped
    sums = np.bincount(cells, values, cell_count)[:cell_count]
    counts = np.bincount(cells, None, cell_count)[:cell_count]
    return np.array([sums, counts]).reshape(2, len(SPLITS), series_count)


def _series_means(sums: np.ndarray, up_to: int = TRAIN) -> np.ndarray:
    """Return each series' mean over the splits up to this one, from `_sums_by_split`.

    A series that has no value in those splits gets its mean over all rows, or else NaN.
    """
    chosen = sums[:, : up_to + 1].sum(axis=1)
    total, counts = np.where(chosen[1] > 0, chosen, sums.sum(axis=1))
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)


def _is_often_near_zero(values: np.ndarray) -> bool:
    return bool(len(values) and np.quantile(values, 0.02) <= 0.02 * np.median(values))


def check_window_weights(histories: Histories, name: str) -> None:
    """Stop at a wrong weight. A window has the weight of its first forecast step, so no other row's counts."""

    def first_wrong(block: SeriesBlock) -> list[tuple[int, float]]:
        wrong = first_wrong_weight(block["weight"], block["window"] != UNUSED, block["row"])
        return [wrong] if wrong else []

    for row, weight in histories.reduce(first_wrong, lambda earlier, later: sorted(earlier + later)[:1]):
        raise wrong_weight(name, row, weight)
    require_some_weight(histories, kept("weight"), kept("window"), name)


# The unit of a window


@dataclass(frozen=True)
class _Rule:
    """One way to size the sampled windows. `loss` is the negative log-likelihood of their moves under it."""

    name: _RuleName
    sizes: np.ndarray
    floor: float
    loss: float


def window_size(by: str, past: Any, ops: Any) -> Any:
    """Return each window's size by this rule. `past` is windows × lookback, and `ops` is NumPy or Keras' `ops`."""
    level = ops.mean(ops.abs(past), axis=1, keepdims=True)
    if by == "level":
        return level
    spread = ops.mean(ops.abs(past[:, 1:] - past[:, :-1]), axis=1, keepdims=True)
    return spread if by == "spread" else ops.sqrt(level) * ops.sqrt(spread)


def _best_scale(
    windows: np.ndarray, series: np.ndarray, means: np.ndarray, lookback: int, wanders: bool
) -> WindowScale:
    """Return the rule under which these windows' moves are most alike in size."""
    past = np.where(np.isnan(windows), means[series, None], windows)[:, :lookback]
    centres = past[:, -1:] if wanders else past.mean(axis=1, keepdims=True)
    moves = np.abs(windows[:, lookback:] - centres).mean(axis=1)
    if not moves.any():
        moves = np.ones(len(moves))

    rules = [_Rule("constant", np.ones(len(moves)), floor=0.0, loss=np.log(moves.mean()) - _WORTH_IT)]
    names: list[_RuleName] = ["level", "spread", "both"] if lookback > 2 else ["level"]
    for name in names:
        sizes = window_size(name, past, np)[:, 0]
        if sizes.any():
            floor = _FLOOR * _smallest_usual_size(sizes, series)
            sizes = sizes + floor
            rules.append(_Rule(name, sizes, floor, loss=np.log(sizes).mean() + np.log((moves / sizes).mean())))
    best = min(rules, key=lambda rule: rule.loss)

    factor = float((moves / best.sizes).mean())
    units = np.exp(_rounded_range(np.log(factor * best.sizes))).tolist()
    levels = _rounded_range(centres)
    return WindowScale(by=best.name, factor=factor, floor=best.floor, wanders=wanders, units=units, levels=levels)


def _smallest_usual_size(sizes: np.ndarray, series: np.ndarray) -> float:
    """Return the least of the series' mean sizes, among their windows that have any."""
    has_size = sizes > 0
    totals = np.bincount(series[has_size], sizes[has_size])
    counts = np.bincount(series[has_size])
    return float((totals[counts > 0] / counts[counts > 0]).min())


def _rounded_range(values: np.ndarray) -> list[float]:
    """Return bounds a little beyond the least and the most. Those themselves can each be one row's label."""
    span = float(np.ptp(values)) or 1.0
    grain = 2.0 ** np.floor(np.log2(span / 32))
    return [float((np.ceil(values.min() / grain) - 1) * grain), float((np.floor(values.max() / grain) + 1) * grain)]


# The season


def calendar_seasons(cadence: Cadence | None, dated: bool) -> list[int] | None:
    """Return the seasons that a calendar suggests, or None unless the times are evenly spaced dates.

    They are the steps in a day and in a week, or for long steps those in a year, where there are several.
    """
    if not (dated and cadence and cadence.is_even):
        return None
    if cadence.step >= WEEK:
        spans = [12 * MONTH / cadence.step]
    else:
        steps_in_a_week = len(cadence.phases) or WEEK / cadence.step
        days_in_a_week = len({phase // DAY for phase in cadence.phases}) or 7
        spans = [steps_in_a_week / days_in_a_week, steps_in_a_week]
    return [round(span) for span in spans if span > 1.5]


def season_errors(block: SeriesBlock, cadence: Cadence | None, seasons: list[int]) -> np.ndarray:
    """Return for each season the total and the number of its baseline's errors, in a block's training split."""
    totals = np.zeros((len(seasons), 2))
    if seasons:
        steps = _step_numbers(block, cadence)
        is_training = block["split"] == TRAIN
        for position, season in enumerate(seasons):
            _, earlier_values = _look_back(block, steps, season)
            errors = np.abs(block["value"] - earlier_values)[is_training]
            totals[position] = np.nansum(errors), np.isfinite(errors).sum()
    return totals


def find_season(histories: Histories, training: np.ndarray, seasons: list[int] | None, errors: np.ndarray) -> int:
    """Return the season in steps, or 1 for none: of the `calendar_seasons` the one that repeats best, if there are any.

    `training` is how many rows each series has in that split, and `errors` is the total of the `season_errors`.
    """
    if seasons is None:
        values, series = _first_rows(histories, training)
        return season_by_correlation(values, series)
    mean_errors = {
        season: total / compared
        for season, (total, compared) in zip(seasons, errors, strict=True)
        if compared >= min(season, training.sum() / 2)
    }
    return min(mean_errors, key=lambda season: mean_errors[season], default=1)


def _first_rows(histories: Histories, training: np.ndarray) -> np.ndarray:
    """Return the values of the first training rows, and their series."""

    def first_values(block: SeriesBlock, wanted: np.ndarray) -> np.ndarray:
        if not wanted.any():
            return np.zeros((2, 0))
        is_wanted = block.ranks() < block.by_row(wanted)
        return np.array([block["value"][is_wanted], block.series.start + block.series_by_row()[is_wanted]])

    wanted = np.diff(np.minimum(training.cumsum(), _ROWS_SEARCHED), prepend=0)
    return histories.reduce_with(first_values, wanted, end_to_end, "finding the season")


def season_by_correlation(values: np.ndarray, series: np.ndarray) -> int:
    """Return the lag at which the changes repeat, or 1. Values would not do: a trend correlates at every lag."""
    changes = np.where(np.diff(series) == 0, np.diff(values), np.nan)
    if not np.isfinite(changes).any():
        return 1
    changes = np.nan_to_num(changes - np.nanmean(changes))
    lags = np.arange(2, min(_LONGEST_SEARCHED, len(changes) // 3))
    if not len(lags) or not changes.any():
        return 1
    products = np.array([changes[lag:] @ changes[:-lag] for lag in [1, *lags, lags[-1] + 1]])
    correlations = products / (changes @ changes)
    inner = correlations[1:-1]
    peaks = np.where((inner > correlations[:-2]) & (inner >= correlations[2:]), inner, 0)
    if peaks.max() <= max(_CORRELATED, 4.5 / np.sqrt(len(changes))):  # as chance gives
        return 1
    return int(lags[(peaks >= 0.9 * peaks.max()).argmax()])


def _keep_seasonal_baseline(block: SeriesBlock, fitting: _Fitting) -> np.ndarray:
    lags, earlier_values = _look_back(block, _step_numbers(block, fitting.cadence), fitting.season)
    block.keep("season_lag", lags)
    block.keep("season_value", earlier_values)
    return earlier_values


def _step_numbers(block: SeriesBlock, cadence: Cadence | None) -> np.ndarray:
    """Number the rows by their steps. Absent steps count too, so that a gap does not shift the season."""
    steps = np.ones(len(block), np.int64)
    if cadence and cadence.is_even:
        times = block["time"]
        np.copyto(steps[1:], cadence.steps_between(times[:-1], times[1:]), where=block.follows()[1:])
    return steps.cumsum()


def _look_back(block: SeriesBlock, steps: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many rows back each row's series was one season earlier, and its value then, or else 0 and NaN."""
    sources = np.searchsorted(steps, steps - season)  # of several rows at one step, the first
    is_absent = steps[sources] != steps - season
    is_absent |= sources < block.by_row(block.begins)
    lags = np.arange(len(block)) - sources
    lags[is_absent] = 0
    earlier_values = block["value"][sources]
    earlier_values[is_absent] = np.nan
    return lags, earlier_values


def seasonal_forecasts(earlier: np.ndarray, lags: np.ndarray, first: np.ndarray, horizon: int) -> np.ndarray:
    """Return for each step the latest value of its place in the season from before the `first` forecast row."""
    rows = first[:, None] + np.arange(horizon)
    while True:
        is_unknown = (lags[rows] > 0) & (rows - lags[rows] >= first[:, None])
        if not is_unknown.any():
            return np.asarray(earlier[rows])
        rows = np.where(is_unknown, rows - lags[rows], rows)
