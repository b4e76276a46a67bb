"""Metrics as functions of sums over examples.

Because each example only adds to a few sums, one mechanism gives the metric, its slices, its bootstrap
and paired comparisons, whatever the size of the test split.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Sums by name, each [resamples, ...] -> metrics by name, each [resamples]. NaN where one is undefined.
Formula = Callable[[dict[str, Floats]], dict[str, Floats]]

SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Metric:
    """One of a task's metrics.

    Attributes:
        name: Its key in `metrics`.
        title: Its name in the report.
        lower_is_better: True for an error or a loss.
        bounds: The least and the greatest value that it can have.
    """

    name: str
    title: str
    lower_is_better: bool = False
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def gain(self, candidate: Floats | float, reference: Floats | float) -> Floats:
        """How much better the candidate is, whichever way the metric runs."""
        return np.asarray(reference - candidate if self.lower_is_better else candidate - reference)


SHARE, SIZE = (0.0, 1.0), (0.0, math.inf)
LOSS, ACCURACY = Metric("loss", "Loss", True, SIZE), Metric("accuracy", "Accuracy", False, SHARE)


@dataclass(frozen=True)
class Terms:
    """What each example adds to each sum, and the formula over the sums.

    Attributes:
        terms: For each sum, an array of what each example adds. One sum is named `count`.
        formula: A function from the sums to the metrics, both by name. Each array's first axis is the resamples.
        trials: For each metric that is a share of successes, the number of trials.
    """

    terms: dict[str, np.ndarray]
    formula: Formula
    trials: dict[str, int] = field(default_factory=dict)

    @classmethod
    def means(cls, values: dict[str, np.ndarray], trials: dict[str, int]) -> "Terms":
        """Metrics that are each the mean of a value."""
        count = np.ones(len(next(iter(values.values()))))
        return cls(
            {"count": count, **values}, lambda sums: {name: sums[name] / sums["count"] for name in values}, trials
        )

    @classmethod
    def joined(cls, parts: list["Terms"]) -> "Terms":
        return cls(
            {name: each for part in parts for name, each in part.terms.items()},
            lambda sums: {name: each for part in parts for name, each in part.formula(sums).items()},
            {name: each for part in parts for name, each in part.trials.items()},
        )

    def __len__(self) -> int:
        return len(self.terms["count"])

    def weighted(self, weights: np.ndarray | None) -> "Terms":
        """With uneven weights, examples say as much as fewer even ones would."""
        if weights is None:
            return self
        terms = {name: (each.T * weights).T for name, each in self.terms.items()}
        worth = ratio(weights.mean() ** 2, (weights**2).mean()) or 0
        return Terms(terms, self.formula, {name: math.ceil(each * worth) for name, each in self.trials.items()})

    def metrics(self) -> dict[str, float]:
        """Those that are defined."""
        sums = {name: each.sum(axis=0, dtype=np.float64)[None] for name, each in self.terms.items()}
        return {name: float(value[0]) for name, value in self.evaluate(sums).items() if np.isfinite(value[0])}

    def evaluate(self, sums: dict[str, Floats]) -> dict[str, Floats]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.formula(sums)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
