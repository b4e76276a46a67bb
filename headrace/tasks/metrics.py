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
        """Return how much better the candidate is, whichever way the metric runs."""
        return np.asarray(reference - candidate if self.lower_is_better else candidate - reference)


# The usual bounds.
SHARE = (0.0, 1.0)
SIZE = (0.0, math.inf)

LOSS = Metric("loss", "Loss", lower_is_better=True, bounds=SIZE)
ACCURACY = Metric("accuracy", "Accuracy", bounds=SHARE)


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
        """Make the terms of metrics that are each the mean of a value."""
        count = np.ones(len(next(iter(values.values()))))

        def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
            return {name: sums[name] / sums["count"] for name in values}

        return cls({"count": count, **values}, formula, trials)

    @classmethod
    def joined(cls, parts: list["Terms"]) -> "Terms":
        """Combine terms of the same examples, so that they give the metrics of all the parts."""

        def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
            return {name: value for part in parts for name, value in part.formula(sums).items()}

        terms = {name: term for part in parts for name, term in part.terms.items()}
        trials = {name: number for part in parts for name, number in part.trials.items()}
        return cls(terms, formula, trials)

    def __len__(self) -> int:
        return len(self.terms["count"])

    def weighted(self, weights: np.ndarray | None) -> "Terms":
        """Return the terms with each example counted by its weight."""
        if weights is None:
            return self
        terms = {name: (term.T * weights).T for name, term in self.terms.items()}
        # With uneven weights, examples say only as much as fewer even ones would.
        effective_share = ratio(weights.mean() ** 2, (weights**2).mean()) or 0
        trials = {name: math.ceil(number * effective_share) for name, number in self.trials.items()}
        return Terms(terms, self.formula, trials)

    def metrics(self) -> dict[str, float]:
        """Return the metrics over all the examples, without those that are undefined."""
        sums = {name: term.sum(axis=0, dtype=np.float64)[None] for name, term in self.terms.items()}
        return {name: float(value[0]) for name, value in self.evaluate(sums).items() if np.isfinite(value[0])}

    def evaluate(self, sums: dict[str, Floats]) -> dict[str, Floats]:
        """Apply the formula to the sums of some resamples. An undefined metric is NaN or infinite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.formula(sums)


def ratio(part: float, whole: float) -> float | None:
    """Divide, and return None if the whole is zero."""
    return float(part / whole) if whole else None
