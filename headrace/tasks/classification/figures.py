"""The confusion matrix and ROC curves."""

from typing import Any

import numpy as np

from headrace.formats.charts import Figure, Series, chart

_MAX_MATRIX_CLASSES = 20
_MAX_ROC_CLASSES = 8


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


def roc_points(
    positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, most: int = 200
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """False and true positive rates, and thresholds, thinned evenly along the curve."""
    thresholds, level = np.unique(-scores, return_inverse=True)
    sides = (each if weights is None else each * weights for each in (~positive, positive))
    false, true = (np.append(0, np.cumsum(np.bincount(level, each))) / (each.sum() or 1) for each in sides)
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, most)).clip(0, len(false) - 1))
    kept = np.arange(len(false)) if len(false) <= most else kept
    return false[kept], true[kept], np.append(1.0, -thresholds)[kept]


def roc_figures(
    classes: list[Any], labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> list[Figure]:
    sizes = np.bincount(labels, minlength=len(classes))
    if np.count_nonzero(sizes) < 2:
        return []
    largest = sorted(code for code in np.argsort(-sizes, kind="stable")[:_MAX_ROC_CLASSES] if sizes[code])
    series = [
        Series(str(classes[code]), *roc_points(labels == code, probabilities[:, code], weights)[:2])
        for code in ([1] if len(sizes) == 2 else largest)
    ]
    picture = chart([*series, Series("chance", [0, 1], [0, 1], "guide")], "false positive rate", "true positive rate")
    some = f", for the {_MAX_ROC_CLASSES} largest" if len(sizes) > _MAX_ROC_CLASSES else ""
    return [Figure("ROC curve", picture, "" if len(sizes) == 2 else f"Each class against the rest{some}.")]
