"""Choosing the unit in which a model sees each window, so that series of any size look alike."""

from typing import Any

import numpy as np

from headrace.datasets.splits import TRAIN
from headrace.kinds.series.cutting import WindowCounts
from headrace.kinds.series.manifest import WindowScale
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.series_means import series_means, sums_by_split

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


def typical_changes(squares: np.ndarray, up_to: int = TRAIN) -> np.ndarray:
    """For each series, from the `sums_by_split` of its squared changes. With none, it gets the others' median."""
    changes = np.sqrt(series_means(squares, up_to))
    return np.where(changes > 0, changes, np.median(changes[changes > 0]) if (changes > 0).any() else 1)


def fit_scale(
    rows: Ordered, counts: WindowCounts, means: np.ndarray, changes: np.ndarray, lookback: int, horizon: int
) -> WindowScale:
    """`means` and `changes` are each series' in training. Windows are sampled evenly."""
    by_part = counts.by_part[TRAIN]
    every = 1 + int(by_part.sum()) * (lookback + horizon) // _CELLS

    def look(part: OrderedPart, earlier: int, means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(part["windows"] == TRAIN)[-earlier % every :: every]
        windows = part.around("values", lookback, horizon - 1)[firsts[:, None] + np.arange(lookback + horizon)]
        squares = sums_by_split(part, (part["values"] - part.by_row(means)) ** 2)
        return squares, windows, part.series.start + part.members[firsts]

    squares, samples = np.zeros((2, 3, len(means))), []
    found = rows.map_with(look, means, each=(by_part.cumsum() - by_part).tolist(), text="fitting")
    for part, (own, *sample) in zip(rows.each, found, strict=True):
        squares[..., part.series] += own
        samples.append(sample)
    wanders = np.mean((changes < WANDERING * np.sqrt(series_means(squares)))[counts.by_series[TRAIN] > 0]) > 0.5
    windows, series = map(np.concatenate, zip(*samples, strict=True))
    return _best_scale(windows, series, means, lookback, bool(wanders))


def _best_scale(
    windows: np.ndarray, series: np.ndarray, means: np.ndarray, lookback: int, wanders: bool
) -> WindowScale:
    """The rule under which these windows' moves are most alike in size."""
    past = np.where(np.isnan(windows), means[series, None], windows)[:, :lookback]
    centres = past[:, -1:] if wanders else past.mean(axis=1, keepdims=True)
    moves = np.abs(windows[:, lookback:] - centres).mean(axis=1)
    moves = moves if moves.any() else np.ones(len(moves))
    fits = {"constant": (np.log(moves.mean()) - _WORTH_IT, np.ones(len(moves)), 0.0)}
    for by in ("level", "spread", "both") if lookback > 2 else ("level",):
        if (sizes := window_size(by, past, np)[:, 0]).any():
            totals, counts = (np.bincount(series[sizes > 0], each) for each in (sizes[sizes > 0], None))
            floor = _FLOOR * float((totals[counts > 0] / counts[counts > 0]).min())
            fits[by] = np.log(sizes + floor).mean() + np.log((moves / (sizes + floor)).mean()), sizes + floor, floor
    _, sizes, floor = fits[by := min(fits, key=lambda each: fits[each][0])]
    factor = float((moves / sizes).mean())
    units = np.exp(_rounded_range(np.log(factor * sizes))).tolist()
    levels = _rounded_range(centres)
    return WindowScale(by=by, factor=factor, floor=floor, wanders=wanders, units=units, levels=levels)  # type: ignore[arg-type]


def _rounded_range(values: np.ndarray) -> list[float]:
    """Return bounds a little beyond the least and the most. Those themselves can each be one row's label."""
    span = float(np.ptp(values)) or 1.0
    grain = 2.0 ** np.floor(np.log2(span / 32))
    return [float((np.ceil(values.min() / grain) - 1) * grain), float((np.floor(values.max() / grain) + 1) * grain)]
