"""Choosing the unit in which a model sees each window, so that series of any size look alike."""

from typing import Any

import numpy as np

from headrace.kinds.series.manifest import WindowScale
from headrace.kinds.series.seasons import mean_by_series

WANDERING = 0.15  # a series' step, as a share of its spread
_CELLS = 2_000_000
_FLOOR = 0.2  # of the smallest series' usual size, since a window of zeros has none
_WORTH_IT = 0.02  # in log-likelihood for each window


def window_size(by: str, past: Any, ops: Any) -> Any:
    """For windows × lookback, with NumPy's or Keras' `ops`."""
    level = ops.mean(ops.abs(past), axis=1, keepdims=True)
    if by == "level":
        return level
    spread = ops.mean(ops.abs(past[:, 1:] - past[:, :-1]), axis=1, keepdims=True)
    return spread if by == "spread" else ops.sqrt(level) * ops.sqrt(spread)


def typical_changes(values: np.ndarray, series: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each series, from one row to the next. One that never changes gets the others' median."""
    squares = np.append(np.nan, np.where(np.diff(series) == 0, np.diff(values) ** 2, np.nan))
    changes = np.sqrt(mean_by_series(squares, series, counted))
    return np.where(changes > 0, changes, np.median(changes[changes > 0]) if (changes > 0).any() else 1)


def fit_scale(
    values: np.ndarray, series: np.ndarray, training: np.ndarray, starts: np.ndarray, lookback: int, horizon: int
) -> WindowScale:
    """The rule under which the training windows' moves are most alike in size."""
    present = np.unique(series[starts])
    means = mean_by_series(values, series, training)
    spreads = np.sqrt(mean_by_series((values - means[series]) ** 2, series, training))
    wanders = bool(np.mean((typical_changes(values, series, training) < WANDERING * spreads)[present]) > 0.5)

    starts = starts[:: 1 + len(starts) * (lookback + horizon) // _CELLS]
    windows = values[starts[:, None] + np.arange(lookback + horizon)]
    past = np.where(np.isnan(windows), means[series[starts], None], windows)[:, :lookback]
    centres = past[:, -1:] if wanders else past.mean(axis=1, keepdims=True)
    moves = np.abs(windows[:, lookback:] - centres).mean(axis=1)
    moves = moves if moves.any() else np.ones(len(moves))
    fits = {"constant": (np.log(moves.mean()) - _WORTH_IT, np.ones(len(moves)), 0.0)}
    for by in ("level", "spread", "both") if lookback > 2 else ("level",):
        if (sizes := window_size(by, past, np)[:, 0]).any():
            floor = _FLOOR * float(
                np.nanmin(mean_by_series(np.where(sizes > 0, sizes, np.nan), series[starts], sizes > 0))
            )
            fits[by] = np.log(sizes + floor).mean() + np.log((moves / (sizes + floor)).mean()), sizes + floor, floor
    _, sizes, floor = fits[by := min(fits, key=lambda each: fits[each][0])]
    factor = float((moves / sizes).mean())
    units, levels = ([float(each.min()), float(each.max())] for each in (factor * sizes, centres))
    return WindowScale(by=by, factor=factor, floor=floor, wanders=wanders, units=units, levels=levels)  # type: ignore[arg-type]


def stops_at_zero(values: np.ndarray) -> bool:
    """Whether the training values are often at or near zero, and never below."""
    values = values[~np.isnan(values)]
    return bool(values.min() >= 0 and np.quantile(values, 0.02) <= 0.02 * np.median(values))
