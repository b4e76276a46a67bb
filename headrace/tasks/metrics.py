"""Metrics as functions of sums over examples.

Because each example only adds to a few sums, one mechanism gives the metric, its slices, its bootstrap
and paired comparisons, whatever the size of the test split.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Sums by name, each [resamples, ...] -> metrics by name, each [resamples]. NaN where one is undefined.
Formula = Callable[[dict[str, Floats]], dict[str, Floats]]

SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    lower_is_better: bool = False

    def gain(self, candidate: Floats | float, reference: Floats | float) -> Floats:
        """How much better the candidate is, whichever way the metric runs."""
        return np.asarray(reference - candidate if self.lower_is_better else candidate - reference)


LOSS, ACCURACY = Metric("loss", "Loss", lower_is_better=True), Metric("accuracy", "Accuracy")


@dataclass(frozen=True)
class Terms:
    """What each example adds to each sum, and the formula over the sums."""

    terms: dict[str, np.ndarray]
    formula: Formula

    def __len__(self) -> int:
        return len(self.terms["count"])

    def metrics(self) -> dict[str, float]:
        """Those that are defined."""
        sums = {name: each.sum(axis=0, dtype=np.float64)[None] for name, each in self.terms.items()}
        return {name: float(value[0]) for name, value in self.evaluate(sums).items() if np.isfinite(value[0])}

    def evaluate(self, sums: dict[str, Floats]) -> dict[str, Floats]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.formula(sums)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
