"""Forecasting: regression in which a small series counts as much as a large one."""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.datasets.label import Label
from headrace.kinds.series.intervals import fitted_power, relative_roughness, roughness
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.windows import Windows, WindowSplit
from headrace.tasks.decision import Decision, Scored
from headrace.tasks.regression.quantiles import can_calibrate, widened
from headrace.tasks.regression.task import Regression

ROUGHNESS = "roughness"  # passes from the encoding to `decided`, and is no output of the model
_CHUNK = 50_000


class Forecasting(Regression):
    sized = True
    loss_caption = "On the standardised label, with a small series counting as much as a large one."

    def __init__(self, label: Label, info: SeriesManifest) -> None:
        super().__init__(label)
        self._info = info

    def calibration(self, outputs: dict[str, np.ndarray], actual: np.ndarray, scored: Scored) -> Decision:
        """First even out the coverage of the series, and then set that of all."""
        if not (can_calibrate(outputs) and isinstance(scored.split, WindowSplit)):
            return super().calibration(outputs, actual, scored)
        relative = relative_roughness(outputs, self._roughness(scored.split, scored.chosen)).numpy()
        power = fitted_power(outputs, actual, relative, scored.split.array("series")[scored.chosen])
        centre = float(relative.mean())
        evened = widened(outputs, np.exp(power * (relative - centre)))
        decision = super().calibration(evened, actual, scored)
        return decision.model_copy(update={"roughness_power": power, "roughness_centre": centre})

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        rough = outputs.pop(ROUGHNESS, None)
        if decision.roughness_power:
            relative = relative_roughness(outputs, rough) - decision.roughness_centre
            outputs = widened(outputs, tf.exp(decision.roughness_power * relative))
        return super().decided(outputs, decision)

    def _roughness(self, split: WindowSplit, chosen: np.ndarray) -> np.ndarray:
        pasts = Windows(split.array("features")[:, 0], split.starts[chosen], split.lookback)
        pieces = [roughness(pasts[at : at + _CHUNK], self._info.season) for at in range(0, len(pasts), _CHUNK)]
        return np.asarray(np.concatenate(pieces) * self._info.features[0].slots[0].scale)
