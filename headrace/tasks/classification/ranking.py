"""Examples in the order of their scores: the ROC and precision-recall curves, and the areas under them."""

import numpy as np

from headrace.tasks.metrics import Floats

_POINTS = 200


class Ranking:
    """Each distinct score is a level, the highest first. `true` and `false` count what lies at a level or above."""

    def __init__(self, positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self.scores, self._positive = -negated, positive
        sides = (each if weights is None else each * weights for each in (positive, ~positive))
        self._positives, self._negatives = (np.bincount(self._level, each) for each in sides)
        self.true, self.false = np.cumsum(self._positives), np.cumsum(self._negatives)
        self.said = np.maximum(self.true + self.false, 1e-300)
        self.precision, self.recall = self.true / self.said, self.true / (self.true[-1] or 1)

    def placements(self) -> Floats:
        """For each example, the share of the other class that it is ranked correctly against; ties count half."""
        negatives_below = 1 - (self.false - self._negatives / 2) / self.false[-1]
        positives_above = (self.true - self._positives / 2) / self.true[-1]
        return np.asarray(np.where(self._positive, negatives_below[self._level], positives_above[self._level]))

    @property
    def average_precision(self) -> float:
        return float(self._positives @ self.precision / self.true[-1])

    def precision_slopes(self) -> Floats:
        """How much the average precision rises with each example's weight."""

        def from_here_down(values: Floats) -> Floats:
            return np.cumsum(values[::-1])[::-1]

        as_negative = -from_here_down(self._positives * self.precision / self.said)
        as_positive = as_negative + from_here_down(self._positives / self.said)
        as_positive += self.precision - self.average_precision
        return np.asarray(np.where(self._positive, as_positive[self._level], as_negative[self._level]) / self.true[-1])

    def roc_points(self) -> tuple[Floats, Floats, Floats]:
        """False and true positive rates, and thresholds."""
        false, true = np.append(0, self.false / (self.false[-1] or 1)), np.append(0, self.recall)
        kept = _evenly(false + true, 2)
        return false[kept], true[kept], np.append(1.0, self.scores)[kept]

    def precision_recall_points(self) -> tuple[Floats, Floats]:
        kept = _evenly(self.recall, 1)
        return self.recall[kept], self.precision[kept]


def _evenly(rising: Floats, end: float) -> np.ndarray:
    """Positions that thin a curve out."""
    if len(rising) <= _POINTS:
        return np.arange(len(rising))
    return np.unique(np.searchsorted(rising, np.linspace(0, end, _POINTS)).clip(0, len(rising) - 1))
