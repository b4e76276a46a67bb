"""A series' season, the seasonal baseline, and the error that MASE is measured against."""

import numpy as np

from headrace.kinds.series.cadence import DAY, MONTH, WEEK, Cadence

_LONGEST_SEARCHED, _ROWS_SEARCHED = 400, 20_000
_CORRELATED = 0.3


def find_season(
    values: np.ndarray, series: np.ndarray, positions: np.ndarray, cadence: Cadence | None, dated: bool
) -> int:
    """In steps, or 1 for none. Of a day, a week and a year, it is the one that repeats best."""
    if not (cadence and dated):
        return _by_correlation(values[:_ROWS_SEARCHED], series[:_ROWS_SEARCHED])
    per_week = len(cadence.phases) or WEEK / cadence.step
    days = len({phase // DAY for phase in cadence.phases}) or 7
    spans = [per_week / days, per_week] if cadence.step < WEEK else [12 * MONTH / cadence.step]
    errors = {}
    for season in (round(each) for each in spans if each > 1.5):
        lags = seasonal_lags(series, positions, season)
        changes = np.abs(values - earlier_values(values, lags))
        if np.isfinite(changes).sum() >= min(season, len(values) / 2):
            errors[season] = np.nanmean(changes)
    return min(errors, key=lambda each: errors[each]) if errors else 1


def _by_correlation(values: np.ndarray, series: np.ndarray) -> int:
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


def step_positions(series: np.ndarray, times: np.ndarray | None, cadence: Cadence | None) -> np.ndarray:
    """Rising numbers that count absent steps too, so that a gap does not shift the season."""
    if times is None or cadence is None or not cadence.is_even:
        return np.arange(len(series))
    steps = np.where(np.diff(series) == 0, cadence.steps_between(times[:-1], times[1:]), 1)
    return np.append(0, np.cumsum(steps))


def seasonal_lags(series: np.ndarray, positions: np.ndarray, season: int) -> np.ndarray:
    """How many rows back the same series was one season earlier, or 0 where it has no such row."""
    earlier = np.searchsorted(positions, positions - season)
    found = (positions[earlier] == positions - season) & (series[earlier] == series)
    return np.where(found, np.arange(len(series)) - earlier, 0)


def earlier_values(values: np.ndarray, lags: np.ndarray) -> np.ndarray:
    return np.where(lags > 0, values[np.arange(len(values)) - lags], np.nan)


def seasonal_forecasts(earlier: np.ndarray, lags: np.ndarray, first: np.ndarray, horizon: int) -> np.ndarray:
    """For each step, the latest value of its place in the season from before the `first` forecast row."""
    rows = first[:, None] + np.arange(horizon)
    while (unknown := (lags[rows] > 0) & (rows - lags[rows] >= first[:, None])).any():
        rows = np.where(unknown, rows - lags[rows], rows)
    return np.asarray(earlier[rows])


def mean_by_series(values: np.ndarray, series: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of the `counted` rows, or for a series that has none, of all its rows."""
    means = []
    for chosen in (np.isfinite(values) & counted, np.isfinite(values)):
        sums, counts = (np.bincount(series, each) for each in (np.where(chosen, values, 0), chosen))
        means.append(np.where(counts > 0, sums / np.maximum(counts, 1), np.nan))
    return np.where(np.isnan(means[0]), means[1], means[0])
