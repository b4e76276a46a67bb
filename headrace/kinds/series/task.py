"""The task of forecasting: regression in which a small series counts as much as a large one.

One model for all series draws their intervals towards one width, so calibration widens those of noisy series and
narrows those of steady ones. The model is not told which series a window is from, so the correction goes by how rough
the window's past is beside its interval.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.datasets.label import Label
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.windows import Windows, WindowSplit
from headrace.tasks.decision import Decision, Scored
from headrace.tasks.regression.outcome import can_calibrate, middle_of, quantiles_in, widened
from headrace.tasks.regression.task import Regression

ROUGHNESS = "roughness"  # passes from the encoding to `decided`, and is no output of the model
_CHUNK = 50_000
_LEAST_RATIO = 0.02  # between a roughness and a width, since either may be zero
_FEWEST_CHANGES = 5
_LARGEST_CORRECTION = 4.0  # that one series can call for
_SHRINKAGE = 3.0  # in windows, so that a few short series give no strong correction
_ROUNDS = 5
_HIGHEST_POWER = 1.5  # at 1, an interval is as wide as its window is rough


class Forecasting(Regression):
    """Regression on windows, whose intervals are calibrated for each series as well as in all."""

    sized = True
    loss_caption = "On the standardised label, with a small series counting as much as a large one."

    def __init__(self, label: Label, info: SeriesManifest) -> None:
        super().__init__(label)
        self._info = info

    def calibration(self, outputs: dict[str, np.ndarray], actual: np.ndarray, scored: Scored) -> Decision:
        """Fit the intervals' widths: first so that the series are covered alike, and then so that all are covered."""
        if not (can_calibrate(outputs) and isinstance(scored.split, WindowSplit)):
            return super().calibration(outputs, actual, scored)
        relative = _relative_roughness(outputs, self._roughness(scored.split, scored.chosen)).numpy()
        power = _fitted_power(outputs, actual, relative, scored.split.array("series")[scored.chosen])
        centre = float(relative.mean())
        evened = widened(outputs, np.exp(power * (relative - centre)))
        decision = super().calibration(evened, actual, scored)
        return decision.model_copy(update={"roughness_power": power, "roughness_centre": centre})

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        rough = outputs.pop(ROUGHNESS, None)
        if decision.roughness_power:
            relative = _relative_roughness(outputs, rough) - decision.roughness_centre
            outputs = widened(outputs, tf.exp(decision.roughness_power * relative))
        return super().decided(outputs, decision)

    def _roughness(self, split: WindowSplit, chosen: np.ndarray) -> np.ndarray:
        pasts = Windows(split.array("features")[:, 0], split.starts[chosen], split.lookback)
        chunks = [roughness(pasts[start : start + _CHUNK], self._info.season) for start in range(0, len(pasts), _CHUNK)]
        return np.asarray(np.concatenate(chunks) * self._info.features[0].slots[0].scale)


def roughness(past: Any, season: int) -> Any:
    """Return the usual size of what neither the last values nor the season explain, for windows × lookback."""
    past = tf.cast(past, tf.float64)
    steps = past[:, 1:] - past[:, :-1]
    candidates = [(steps[:, 1:] - steps[:, :-1]) / 3**0.5]  # scaled to be as large as the others on pure noise
    if season > 1:
        candidates.append(past[:, season:] - past[:, :-season])
    sizes = [_mean_size(steps)]
    sizes += [_mean_size(changes) for changes in candidates if changes.shape[1] >= _FEWEST_CHANGES]
    return tf.reduce_min(sizes, axis=0)


def _mean_size(changes: Any) -> Any:
    is_known = tf.math.is_finite(changes)
    total = tf.reduce_sum(tf.where(is_known, tf.abs(changes), tf.zeros_like(changes)), axis=1)
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.cast(is_known, tf.float64), axis=1))


def _relative_roughness(outputs: dict[str, Any], rough: Any) -> Any:
    """Return the logarithm of each window's roughness over the width of its interval, shaped to scale the outputs."""
    quantiles = list(quantiles_in(outputs).values())
    width = tf.convert_to_tensor(quantiles[-1] - quantiles[0])
    if len(width.shape) > 1:
        width = tf.reduce_mean(width, axis=1, keepdims=True)
        rough = rough[:, None]
    tiny = np.finfo(np.float64).tiny
    return tf.math.log(rough + _LEAST_RATIO * width + tiny) - tf.math.log(width + _LEAST_RATIO * rough + tiny)


def _fitted_power(
    outputs: dict[str, np.ndarray], actual: np.ndarray, relative: np.ndarray, series: np.ndarray
) -> float:
    """Return the power of the relative roughness by which to widen the intervals, so that all series are covered alike.

    It is the slope of each series' lack of width against its mean relative roughness.
    """
    quantiles = quantiles_in(outputs)
    low = min(quantiles)
    high = max(quantiles)
    error = actual - middle_of(outputs)
    reach = np.where(error > 0, quantiles[high], quantiles[low]) - middle_of(outputs)
    tiny = 1e-9 * np.abs(error).mean() + np.finfo(np.float64).tiny
    lacking = np.log(np.abs(error) + tiny) - np.log(np.abs(reach) + tiny)

    _, firsts, sizes = np.unique(series, return_index=True, return_counts=True)
    means = np.add.reduceat(relative.ravel(), firsts) / sizes
    means -= np.average(means, weights=sizes)
    centred = relative - relative.mean()
    limit = np.log(_LARGEST_CORRECTION)
    power = 0.0
    for _ in range(_ROUNDS):
        by_series = np.split(lacking - power * centred, firsts[1:])
        needed = np.clip([np.quantile(values, high - low) for values in by_series], -limit, limit)
        power += (sizes @ (means * needed) - _SHRINKAGE * power) / (sizes @ means**2 + _SHRINKAGE)
    return float(np.clip(power, -1, _HIGHEST_POWER))
