"""A series' season, the seasonal baseline, and the error that MASE is measured against."""

from dataclasses import dataclass

import numpy as np

from headrace.datasets.splits import TRAIN
from headrace.kinds.series.cadence import DAY, MONTH, WEEK, Cadence
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.series_means import sums_by_split

_LONGEST_SEARCHED, _ROWS_SEARCHED = 400, 20_000
_CORRELATED = 0.3

_Placed = tuple[OrderedPart, int]  # with the steps that come before it


class Seasons:
    """Steps are counted along all rows. Absent ones count too, so that a gap does not shift the season."""

    def __init__(self, rows: Ordered, cadence: Cadence | None) -> None:
        self._rows = rows
        self._even = even = cadence if cadence and cadence.is_even else None

        def count_steps(part: OrderedPart) -> int:
            steps, times = np.ones(len(part), np.int64), part.around("times", 1, 0)
            if even:
                inside = np.flatnonzero(part.ranks > 0)
                steps[inside] = even.steps_between(times[inside], times[inside + 1])
            part.keep("steps", steps.cumsum())
            return int(steps.sum())

        self._bounds = np.cumsum([0, *rows.map(count_steps)])

    def find(self, training: np.ndarray, dated: bool) -> int:
        """In steps, or 1 for none. `training` is how many rows each series has in that split.

        Of a day, a week and a year, it is the one that repeats best.
        """
        if not (dated and (cadence := self._even)):
            return season_by_correlation(*self._first_rows(training))
        per_week = len(cadence.phases) or WEEK / cadence.step
        days = len({phase // DAY for phase in cadence.phases}) or 7
        spans = [per_week / days, per_week] if cadence.step < WEEK else [12 * MONTH / cadence.step]

        def training_errors(part: OrderedPart, back: _LookBack) -> np.ndarray:
            changes = np.abs(part["values"] - back(part)[1])[part["splits"] == TRAIN]
            return np.array([np.nansum(changes), np.isfinite(changes).sum()])

        errors = {}
        for season in (round(each) for each in spans if each > 1.5):
            total, compared = np.sum(list(self._rows.map_with(training_errors, each=self._backs(season))), axis=0)
            if compared >= min(season, training.sum() / 2):
                errors[season] = total / compared
        return min(errors, key=lambda each: errors[each]) if errors else 1

    def look_back(self, season: int) -> np.ndarray:
        """Each part then keeps "season_lags" and "season_values". Returns the `sums_by_split` of their errors."""

        def keep(part: OrderedPart, back: _LookBack) -> np.ndarray:
            lags, earlier = back(part)
            part.keep("season_lags", lags)
            part.keep("season_values", earlier)
            return sums_by_split(part, np.abs(part["values"] - earlier))

        return self._rows.by_series(keep, each=self._backs(season), text="fitting")

    def _backs(self, season: int) -> list["_LookBack"]:
        starts, ends = self._bounds[:-1], self._bounds[1:]
        placed = list(zip(self._rows.each, starts.tolist(), strict=True))
        firsts, stops = np.searchsorted(ends, starts - season), np.searchsorted(starts, ends - season, "right")
        return [_LookBack(start - season, placed[a:b]) for (_, start), a, b in zip(placed, firsts, stops, strict=True)]

    def _first_rows(self, training: np.ndarray) -> tuple[np.ndarray, ...]:
        """Values and series."""

        def take(part: OrderedPart, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chosen = part.ranks < part.by_row(wanted)
            return part["values"][chosen], part.series.start + part.members[chosen]

        wanted = np.diff(np.minimum(training.cumsum(), _ROWS_SEARCHED), prepend=0)
        return tuple(map(np.concatenate, zip(*self._rows.map_with(take, wanted), strict=True)))


@dataclass(frozen=True)
class _LookBack:
    shift: int  # from a part's own count of steps to the count along all rows, one season earlier
    sources: list[_Placed]  # the parts that may hold those steps

    def __call__(self, part: OrderedPart) -> tuple[np.ndarray, np.ndarray]:
        """How many rows back the same series was one season earlier, and its value then. Or else 0 and NaN."""
        wanted, places = part["steps"] + self.shift, part.positions
        lags, values = np.zeros(len(part), np.int64), np.full(len(part), np.nan)
        for source, before in reversed(self.sources):  # of rows at one step, the first counts
            steps = source["steps"] + before
            at = np.searchsorted(steps, wanted).clip(max=len(steps) - 1)
            found = np.flatnonzero(steps[at] == wanted)
            lags[found], values[found] = places[found] - source.rows.start - at[found], source["values"][at[found]]
        is_own = lags <= part.ranks
        return np.where(is_own, lags, 0), np.where(is_own, values, np.nan)


def season_by_correlation(values: np.ndarray, series: np.ndarray) -> int:
    """Of the changes, since a trend correlates with itself at every lag."""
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
    """For each step, the latest value of its place in the season from before the `first` forecast row."""
    rows = first[:, None] + np.arange(horizon)
    while (unknown := (lags[rows] > 0) & (rows - lags[rows] >= first[:, None])).any():
        rows = np.where(unknown, rows - lags[rows], rows)
    return np.asarray(earlier[rows])
