"""A classifier's ROC and precision-recall curves, its confusion matrix and its calibration plot.

A `Ranking` puts the examples in the order of their scores. The curves, the areas under them and the choice of a
threshold all come from it.
"""

from typing import Any

import numpy as np

from headrace.formats.charts import Figure, Series, chart
from headrace.tasks.metrics import Floats

_POINTS = 200
_MAX_MATRIX_CLASSES = 20
_MAX_CURVES = 8
_BINS = 10
_FEWEST_IN_A_BIN = 20


class Ranking:
    """Positive and negative examples, ordered by score. Each distinct score is a level, the highest first.

    The attributes have an entry for each level, as if the threshold lay there. Examples count by their weights.

    Attributes:
        scores: The level's score.
        true_positives: The positive examples at the level or above.
        false_positives: The negative examples at the level or above.
        flagged: Both together, and never quite zero.
    """

    def __init__(self, positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> None:
        negated, self._level = np.unique(-scores, return_inverse=True)
        self.scores = -negated
        self._positive = positive
        # What lies at each level exactly.
        self._positives = np.bincount(self._level, positive if weights is None else positive * weights)
        self._negatives = np.bincount(self._level, ~positive if weights is None else ~positive * weights)
        self.true_positives = np.cumsum(self._positives)
        self.false_positives = np.cumsum(self._negatives)
        self.flagged = np.maximum(self.true_positives + self.false_positives, 1e-300)
        self.precision = self.true_positives / self.flagged
        self.recall = self.true_positives / (self.true_positives[-1] or 1)

    def placements(self) -> Floats:
        """Return the share of the other class that each example is ranked correctly against; ties count half."""
        negatives_below = 1 - (self.false_positives - self._negatives / 2) / self.false_positives[-1]
        positives_above = (self.true_positives - self._positives / 2) / self.true_positives[-1]
        return np.asarray(np.where(self._positive, negatives_below[self._level], positives_above[self._level]))

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve."""
        return float(self._positives @ self.precision / self.true_positives[-1])

    def precision_slopes(self) -> Floats:
        """Return how much the average precision rises with each example's weight."""

        def from_here_down(values: Floats) -> Floats:
            return np.cumsum(values[::-1])[::-1]

        as_negative = -from_here_down(self._positives * self.precision / self.flagged)
        as_positive = as_negative + from_here_down(self._positives / self.flagged)
        as_positive += self.precision - self.average_precision
        slopes = np.where(self._positive, as_positive[self._level], as_negative[self._level])
        return np.asarray(slopes / self.true_positives[-1])

    def roc_points(self) -> tuple[Floats, Floats, Floats]:
        """Return the false positive rates, true positive rates and thresholds of some points along the ROC curve."""
        false_rates = np.append(0, self.false_positives / (self.false_positives[-1] or 1))
        true_rates = np.append(0, self.recall)
        thresholds = np.append(1.0, self.scores)
        kept = _evenly(false_rates + true_rates, 2)
        return false_rates[kept], true_rates[kept], thresholds[kept]

    def precision_recall_points(self) -> tuple[Floats, Floats]:
        """Return the recalls and the precisions of some points along the curve."""
        kept = _evenly(self.recall, 1)
        return self.recall[kept], self.precision[kept]


def _evenly(rising: Floats, end: float) -> np.ndarray:
    """Return the positions that thin a curve out, evenly spaced in a value that rises from 0 to `end`."""
    if len(rising) <= _POINTS:
        return np.arange(len(rising))
    return np.unique(np.searchsorted(rising, np.linspace(0, end, _POINTS)).clip(0, len(rising) - 1))


def confusion_matrix(classes: list[Any], labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Count the examples of each true and predicted class. Beyond the most frequent classes, they are pooled."""
    sizes = np.bincount(labels, minlength=len(classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_MATRIX_CLASSES])
    names = [str(classes[code]) for code in shown]
    if len(sizes) > len(shown):
        names.append("(others)")
    row_of_class = np.full(len(sizes), len(shown))
    row_of_class[shown] = np.arange(len(shown))
    cells = row_of_class[labels] * len(names) + row_of_class[predicted]
    counts = np.bincount(cells, minlength=len(names) ** 2).reshape(len(names), -1)
    return {"classes": names, "counts": counts.tolist()}


def curve_figures(rankings: dict[str, Ranking], caption: str) -> list[Figure]:
    """Draw the ROC and the precision-recall curves, with a line in both for each ranking."""
    roc_lines = []
    precision_lines = []
    for name, ranking in rankings.items():
        false_rates, true_rates, _ = ranking.roc_points()
        roc_lines.append(Series(name, false_rates, true_rates))
        precision_lines.append(Series(name, *ranking.precision_recall_points()))
        if len(rankings) == 1:  # chance's precision is the class's share, so several classes have no common line
            precision_lines.append(Series("chance", [0, 1], [ranking.precision[-1]] * 2, "guide"))
    roc_lines.append(Series("chance", [0, 1], [0, 1], "guide"))
    return [
        Figure("ROC curve", chart(roc_lines, "false positive rate", "true positive rate"), caption),
        Figure("Precision-recall curve", chart(precision_lines, "recall", "precision"), caption),
    ]


def largest_classes(sizes: np.ndarray) -> tuple[list[int], str]:
    """Choose the classes that get a curve, from their sizes, and return them with a caption."""
    some = f", for the {_MAX_CURVES} largest" if len(sizes) > _MAX_CURVES else ""
    largest = sorted(int(code) for code in np.argsort(-sizes, kind="stable")[:_MAX_CURVES] if sizes[code])
    return largest, f"Each against the rest{some}."


def calibration_figure(subject: str, true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> Figure:
    """Draw how often something is `true` against the probability that it was given, in bins of probability."""
    if weights is None:
        weights = np.ones(len(true))
    bins = np.minimum(probabilities * _BINS, _BINS - 1).astype(int)
    mass = np.bincount(bins, weights, _BINS)
    expected = np.bincount(bins, weights * probabilities, _BINS)
    observed = np.bincount(bins, weights * true, _BINS)
    sizes = np.bincount(bins, weights > 0, _BINS)
    shown = sizes >= min(_FEWEST_IN_A_BIN, sizes.max())
    lines = [
        Series(subject, expected[shown] / mass[shown], observed[shown] / mass[shown]),
        Series("calibrated", [0, 1], [0, 1], "guide"),
    ]
    caption = (
        f"On average, probabilities are off by {np.abs(expected - observed).sum() / mass.sum():.3f}. "
        f"Of {_BINS} bins, those with under {_FEWEST_IN_A_BIN} examples are not drawn."
    )
    return Figure("Calibration", chart(lines, "predicted probability", "share that is so"), caption)
