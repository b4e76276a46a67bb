"""The confusion matrix, the ROC and precision-recall curves, and the calibration plot."""

from typing import Any

import numpy as np

from headrace.formats.charts import Figure, Series, chart
from headrace.tasks.classification.ranking import Ranking

_MAX_MATRIX_CLASSES = 20
_MAX_CURVES = 8
_BINS, _FEWEST_IN_A_BIN = 10, 20


def confusion_matrix(classes: list[Any], labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """The most frequent classes; any others are pooled."""
    sizes = np.bincount(labels, minlength=len(classes))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_MATRIX_CLASSES])
    names = [str(classes[code]) for code in shown] + (["(others)"] if len(sizes) > len(shown) else [])
    place = np.full(len(sizes), len(shown))
    place[shown] = np.arange(len(shown))
    cells = place[labels] * len(names) + place[predicted]
    counts = np.bincount(cells, minlength=len(names) ** 2).reshape(len(names), -1)
    return {"classes": names, "counts": counts.tolist()}


def curve_figures(rankings: dict[str, Ranking], caption: str) -> list[Figure]:
    roc = [Series(name, *each.roc_points()[:2]) for name, each in rankings.items()]
    lines = [Series(name, *each.precision_recall_points()) for name, each in rankings.items()]
    if len(rankings) == 1:
        lines += [Series("chance", [0, 1], [each.precision[-1]] * 2, "guide") for each in rankings.values()]
    chance = Series("chance", [0, 1], [0, 1], "guide")
    return [
        Figure("ROC curve", chart([*roc, chance], "false positive rate", "true positive rate"), caption),
        Figure("Precision-recall curve", chart(lines, "recall", "precision"), caption),
    ]


def largest_classes(sizes: np.ndarray) -> tuple[list[int], str]:
    """Those that get a curve, and a caption."""
    some = f", for the {_MAX_CURVES} largest" if len(sizes) > _MAX_CURVES else ""
    largest = sorted(int(code) for code in np.argsort(-sizes, kind="stable")[:_MAX_CURVES] if sizes[code])
    return largest, f"Each against the rest{some}."


def calibration_figure(subject: str, true: np.ndarray, chances: np.ndarray, weights: np.ndarray | None) -> Figure:
    weights = np.ones(len(true)) if weights is None else weights
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    mass, said, found = (np.bincount(bins, weights * each, _BINS) for each in (1, chances, true))
    sizes = np.bincount(bins, weights > 0, _BINS)
    shown = sizes >= min(_FEWEST_IN_A_BIN, sizes.max())
    lines = [Series(subject, said[shown] / mass[shown], found[shown] / mass[shown])]
    picture = chart(
        [*lines, Series("calibrated", [0, 1], [0, 1], "guide")], "predicted probability", "share that is so"
    )
    caption = (
        f"On average, probabilities are off by {np.abs(said - found).sum() / mass.sum():.3f}. "
        f"Of {_BINS} bins, those with under {_FEWEST_IN_A_BIN} examples are not drawn."
    )
    return Figure("Calibration", picture, caption)
