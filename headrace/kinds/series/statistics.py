"""The statistics of series.

What is learnt of the label and the times from the histories: a summary of each block, and their merge.

Choosing the unit in which a model sees each window, so that series of any size look alike.

A series' season, the seasonal baseline, and the error that MASE is measured against.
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
from headrace.kinds.series.histories import Histories, SeriesBlock
from headrace.kinds.series.manifest import WindowScale

_VALUES_SAMPLED = 200_000


def sums_by_split(block: SeriesBlock, values: np.ndarray) -> np.ndarray:
    """Return the sum and the count of the finite values, as 2 × splits × series. Unused rows count as test rows."""
    series_count = len(block.lengths)
    splits = block["split"].astype(np.int64)
    splits[splits == UNUSED] = TEST
    is_finite = np.isfinite(values)
    cells = (splits * series_count + block.series_by_row())[is_finite]
    sums = np.bincount(cells, values[is_finite], len(SPLITS) * series_count)
    counts = np.bincount(cells, None, len(SPLITS) * series_count)
    return np.array([sums, counts]).reshape(2, len(SPLITS), series_count)


def series_means(sums: np.ndarray, up_to: int = TRAIN) -> np.ndarray:
    """Return each series' mean over the splits up to this one, from `sums_by_split`.

    A series that has no value in those splits gets its mean over all rows, or else NaN.
    """
    chosen = sums[:, : up_to + 1].sum(axis=1)
    total, counts = np.where(chosen[1] > 0, chosen, sums.sum(axis=1))
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)


@dataclass(frozen=True)
class _Summary:
    """One block's part of the statistics."""

    label: LabelSums
    moves: np.ndarray  # the squared changes into the first forecast step of training windows: their sum and count
    lowest: float  # in training
    sample: np.ndarray  # of the training values
    learnt_until: float
    tested_from: float
    by_series: np.ndarray  # the `sums_by_split` of values, of squared changes, and of squared distances from the mean


class Statistics:
    """The label's statistics, in all and for each series.

    Attributes:
        label: The label as the manifest has it.
        typical_change: The root mean square of its change from one row to the next, in training.
        means: Each series' mean in training.
        spreads: Each series' standard deviation in training.
    """

    def __init__(self, histories: Histories, name: str, weight: str | None, training_rows: int) -> None:
        if weight:
            _check_weights(histories, weight)
        label = Label(name, "regression")
        summaries = list(histories.map(lambda block: _summarise(block, label, bool(weight), training_rows), "fitting"))

        self.label = label.with_sums([summary.label for summary in summaries])
        is_never_negative = min(summary.lowest for summary in summaries) >= 0
        if is_never_negative and _is_often_near_zero(np.concatenate([summary.sample for summary in summaries])):
            events.note(f"'{name}' is often near zero and never below, so no forecast will be negative")
            self.label = replace(self.label, stops_at_zero=True)
        squares, moves = np.sum([summary.moves for summary in summaries], axis=0)
        self.typical_change = float(np.sqrt(squares / (moves + 1)))

        values, self._squared_changes, squared_distances = histories.by_series(each.by_series for each in summaries)
        self.means = series_means(values)
        self.spreads = np.sqrt(series_means(squared_distances))
        self._has_several = histories.has_several
        self._learnt_until = max(summary.learnt_until for summary in summaries)
        self._tested_from = min(summary.tested_from for summary in summaries)

    def typical_changes(self, up_to: int = TRAIN) -> np.ndarray:
        """Return each series' typical change in the splits up to this one. One without any gets the others' median."""
        changes = np.sqrt(series_means(self._squared_changes, up_to))
        changes_at_all = changes > 0
        otherwise = np.median(changes[changes_at_all]) if changes_at_all.any() else 1
        return np.where(changes_at_all, changes, otherwise)

    def learnt_until(self, is_given: bool) -> float | None:
        """Return the last time in the training and validation splits.

        It is None where the user holds out whole series, since a time then says nothing of what was learnt.
        """
        return None if is_given and self._tested_from <= self._learnt_until else self._learnt_until

    def warn_of_rounding(self) -> None:
        """Warn of series that barely move beside the others: a model computes in float32, which keeps seven digits."""
        distances = np.abs(self.means - self.label.mean)
        lost = int((self.typical_changes() < 1e-6 * distances).sum())
        if lost and self._has_several:
            events.warn(
                f"{count(lost, 'series', 'series')} move by less than a millionth of the others' size, which rounding "
                "hides from the model. Train on the small series apart, or bring all to one unit with `derive`."
            )


def _summarise(block: SeriesBlock, label: Label, has_weights: bool, training_rows: int) -> _Summary:
    values = block["value"]
    times = block["time"]
    splits = block["split"]
    has_window = block["window"] == TRAIN
    is_known = (splits == TRAIN) & ~np.isnan(values)
    is_sampled = uniform_from(block.rows.start, len(block)) < _VALUES_SAMPLED / training_rows
    squared_changes = (values - block.previous(values)) ** 2
    moves = squared_changes[has_window]
    value_sums = sums_by_split(block, values)
    squared_distances = (values - block.by_row(series_means(value_sums))) ** 2
    return _Summary(
        label=label.sums(values[has_window], block["weight"][has_window] if has_weights else None),
        moves=np.array([np.nansum(moves), np.count_nonzero(~np.isnan(moves))]),
        lowest=values[is_known].min(initial=np.inf),
        sample=values[is_known & is_sampled],
        learnt_until=float(times[(splits == TRAIN) | (splits == VALIDATION)].max(initial=-np.inf)),
        tested_from=float(times[splits == TEST].min(initial=np.inf)),
        by_series=np.array(
            [value_sums, sums_by_split(block, squared_changes), sums_by_split(block, squared_distances)]
        ),
    )


def _is_often_near_zero(values: np.ndarray) -> bool:
    return bool(len(values) and np.quantile(values, 0.02) <= 0.02 * np.median(values))


def _check_weights(histories: Histories, name: str) -> None:
    """Stop at a wrong weight. A window has the weight of its first forecast step, so no other row's counts."""

    def first_wrong(block: SeriesBlock) -> tuple[int, float] | None:
        return first_wrong_weight(block["weight"], block["window"] != UNUSED, block["row"])

    wrong = min(filter(None, histories.map(first_wrong)), default=None)
    if wrong:
        raise wrong_weight(name, *wrong)
    require_some_weight(histories, kept("weight"), kept("window"), name)


WANDERING = 0.15  # a series' step, as a share of its spread
_CELLS = 2_000_000
_FLOOR = 0.2  # of the smallest series' usual size, since a window of zeros has none
_WORTH_IT = 0.02  # in log-likelihood for each window

_RuleName = Literal["constant", "level", "spread", "both"]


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


def fit_scale(
    histories: Histories, windows: np.ndarray, statistics: Statistics, lookback: int, horizon: int
) -> WindowScale:
    """Choose the unit from an even sample of the training windows, of which `windows` counts each series'."""
    every = 1 + int(windows.sum()) * (lookback + horizon) // _CELLS

    def sample(block: SeriesBlock, windows_before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(block["window"] == TRAIN)[-windows_before[0] % every :: every]
        values = block["value"][firsts[:, None] + np.arange(-lookback, horizon)]
        return values, block.series.start + block.series_by_row()[firsts]

    samples = list(histories.map_with(sample, windows.cumsum() - windows, text="fitting"))
    values = np.concatenate([values for values, _ in samples])
    series = np.concatenate([series for _, series in samples])
    moves_slowly = statistics.typical_changes() < WANDERING * statistics.spreads
    wanders = bool(moves_slowly[windows > 0].mean() > 0.5)
    return _best_scale(values, series, statistics.means, lookback, wanders)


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


_LONGEST_SEARCHED = 400  # steps
_ROWS_SEARCHED = 20_000
_CORRELATED = 0.3


def find_season(histories: Histories, cadence: Cadence | None, training: np.ndarray, dated: bool) -> int:
    """Return the season in steps, or 1 for none. `training` is how many rows each series has in that split.

    With evenly spaced dates, it is whichever of a day, a week and a year repeats best.
    """
    if not (dated and cadence and cadence.is_even):
        return season_by_correlation(*_first_rows(histories, training))
    candidates = _calendar_seasons(cadence)
    if not candidates:
        return 1

    def training_errors(block: SeriesBlock) -> list[tuple[float, int]]:
        steps = _step_numbers(block, cadence)
        values = block["value"]
        is_training = block["split"] == TRAIN
        errors = [np.abs(values - _look_back(block, steps, season)[1])[is_training] for season in candidates]
        return [(np.nansum(error), np.isfinite(error).sum()) for error in errors]

    totals = np.sum(list(histories.map(training_errors)), axis=0)
    mean_errors = {
        season: total / compared
        for season, (total, compared) in zip(candidates, totals, strict=True)
        if compared >= min(season, training.sum() / 2)
    }
    return min(mean_errors, key=lambda season: mean_errors[season], default=1)


def keep_seasonal_baseline(histories: Histories, cadence: Cadence | None, season: int) -> np.ndarray:
    """Have each block keep its rows' "season_lag" and "season_value". Return the `sums_by_split` of their errors."""

    def keep(block: SeriesBlock) -> np.ndarray:
        lags, earlier_values = _look_back(block, _step_numbers(block, cadence), season)
        block.keep("season_lag", lags)
        block.keep("season_value", earlier_values)
        return sums_by_split(block, np.abs(block["value"] - earlier_values))

    return histories.by_series(histories.map(keep, "fitting"))


def _calendar_seasons(cadence: Cadence) -> list[int]:
    """Return the steps in a day and in a week, or for long steps those in a year, where there are several."""
    if cadence.step >= WEEK:
        spans = [12 * MONTH / cadence.step]
    else:
        steps_in_a_week = len(cadence.phases) or WEEK / cadence.step
        days_in_a_week = len({phase // DAY for phase in cadence.phases}) or 7
        spans = [steps_in_a_week / days_in_a_week, steps_in_a_week]
    return [round(span) for span in spans if span > 1.5]


def _step_numbers(block: SeriesBlock, cadence: Cadence | None) -> np.ndarray:
    """Number the rows by their steps. Absent steps count too, so that a gap does not shift the season."""
    steps = np.ones(len(block), np.int64)
    if cadence and cadence.is_even:
        times = block["time"]
        later = np.flatnonzero(block.ranks() > 0)
        steps[later] = cadence.steps_between(times[later - 1], times[later])
    return steps.cumsum()


def _look_back(block: SeriesBlock, steps: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many rows back each row's series was one season earlier, and its value then, or else 0 and NaN."""
    sources = np.searchsorted(steps, steps - season)  # of several rows at one step, the first
    lags = np.arange(len(block)) - sources
    is_there = (steps[sources] == steps - season) & (lags <= block.ranks())
    return np.where(is_there, lags, 0), np.where(is_there, block["value"][sources], np.nan)


def _first_rows(histories: Histories, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of the first training rows, and their series."""

    def take(block: SeriesBlock, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_wanted = block.ranks() < block.by_row(wanted)
        return block["value"][is_wanted], block.series.start + block.series_by_row()[is_wanted]

    wanted = np.diff(np.minimum(training.cumsum(), _ROWS_SEARCHED), prepend=0)
    values, series = zip(*histories.map_with(take, wanted), strict=True)
    return np.concatenate(values), np.concatenate(series)


def season_by_correlation(values: np.ndarray, series: np.ndarray) -> int:
    """Return the lag at which the changes repeat, or 1. Values would not do: a trend correlates at every lag."""
    changes = np.where(np.diff(series) == 0, np.diff(values), np.nan)
    if not np.isfinite(changes).any():
        return 1
    changes = np.nan_to_num(changes - np.nanmean(changes))
    lags = np.arange(2, min(_LONGEST_SEARCHED, len(changes) // 3))
    if not len(lags) or not changes.any():
        return 1
    found = np.array([changes[lag:] @ changes[:-lag] for lag in [1, *lags, lags[-1] + 1]]) / (changes @ changes)
    peaks = np.where((found[1:-1] > found[:-2]) & (found[1:-1] >= found[2:]), found[1:-1], 0)
    beyond_chance = max(_CORRELATED, 4.5 / np.sqrt(len(changes)))
    return int(lags[(peaks >= 0.9 * peaks.max()).argmax()]) if peaks.max() > beyond_chance else 1


def seasonal_forecasts(earlier: np.ndarray, lags: np.ndarray, first: np.ndarray, horizon: int) -> np.ndarray:
    """Return for each step the latest value of its place in the season from before the `first` forecast row."""
    rows = first[:, None] + np.arange(horizon)
    while (unknown := (lags[rows] > 0) & (rows - lags[rows] >= first[:, None])).any():
        rows = np.where(unknown, rows - lags[rows], rows)
    return np.asarray(earlier[rows])
