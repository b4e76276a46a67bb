"""Metrics as functions of sums over examples.

Because each example only adds to a few sums, one mechanism gives the metric, its slices, its bootstrap
and paired comparisons, whatever the size of the test part.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Sums by name, each [resamples, ...] -> metrics by name, each [resamples]. NaN where one is undefined.
Formula = Callable[[dict[str, Floats]], dict[str, Floats]]

LOWER_IS_BETTER = {"loss", "rmse", "mae"}
LABELS = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "mean_iou": "Mean IoU",
    "foreground_iou": "Foreground IoU",
}
_MAX_AUC_CLASSES = 200
SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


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


def classification_terms(labels: np.ndarray, probabilities: np.ndarray) -> Terms:
    """AUC is one-against-the-rest, averaged over the classes present, when there are more than two."""
    rows, classes = probabilities.shape
    own = probabilities[np.arange(rows), labels].astype(np.float64)
    terms = {
        "count": np.ones(rows),
        "loss": -np.log(own.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)),
        "correct": (probabilities.argmax(axis=1) == labels).astype(np.float64),
    }
    present = np.unique(labels)
    scored = [] if len(present) < 2 or classes > _MAX_AUC_CLASSES else [1] if classes == 2 else list(present)
    if scored:
        terms["positive"] = labels[:, None] == np.array(scored)
        placed = np.stack([_placements(labels == each, probabilities[:, each]) for each in scored], axis=1)
        terms["above"], terms["below"] = placed * terms["positive"], placed * ~terms["positive"]
        areas = terms["above"].sum(axis=0) / terms["positive"].sum(axis=0)

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        count = sums["count"]
        found = {"loss": sums["loss"] / count, "accuracy": sums["correct"] / count}
        if scored:
            # Exact on the whole sample, and to first order on a resample, which spares a sort for each.
            each = sums["above"] / sums["positive"] + sums["below"] / (count[:, None] - sums["positive"]) - areas
            found["auc"] = np.nansum(each.clip(0, 1), axis=1) / np.isfinite(each).sum(axis=1)
        return found

    return Terms(terms, formula)


def _placements(positive: NDArray[np.bool_], scores: np.ndarray) -> Floats:
    """For each example, the share of the other class that it is ranked correctly against; ties count half."""
    _, level = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(level, positive), np.bincount(level, ~positive)
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    positives_above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    return np.asarray(np.where(positive, negatives_below[level], positives_above[level]))


def regression_terms(actual: np.ndarray, predicted: np.ndarray) -> Terms:
    """With several values an example, as in a forecast, all of them are pooled."""
    actual = actual.reshape(len(actual), -1).astype(np.float64)
    errors, centred = predicted.reshape(len(actual), -1) - actual, actual - actual.mean()
    terms = {
        "count": np.ones(len(actual)),
        "squared": (errors**2).mean(axis=1),
        "absolute": np.abs(errors).mean(axis=1),
        "value": centred.mean(axis=1),
        "value_squared": (centred**2).mean(axis=1),
    }

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        mean = {name: total / sums["count"] for name, total in sums.items()}
        variance = mean["value_squared"] - mean["value"] ** 2
        return {
            "loss": mean["squared"],
            "rmse": np.sqrt(mean["squared"]),
            "mae": mean["absolute"],
            "r2": np.where(variance > 1e-12 * mean["value_squared"], 1 - mean["squared"] / variance, np.nan),
        }

    return Terms(terms, formula)


def segmentation_terms(
    hits: np.ndarray, actual: np.ndarray, said: np.ndarray, losses: Floats, background: int
) -> Terms:
    """From each image's pixel counts by class. Pixels are pooled over images; classes that do not occur
    are left out of the means."""

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        def mean(values: Floats) -> Floats:
            return np.asarray(np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1))

        iou = sums["hits"] / (sums["actual"] + sums["said"] - sums["hits"])
        return {
            "loss": sums["loss"] / sums["count"],
            "accuracy": sums["hits"].sum(axis=1) / sums["actual"].sum(axis=1),
            "mean_iou": mean(iou),
            "foreground_iou": mean(np.delete(iou, background, axis=1)),
        }

    return Terms({"count": np.ones(len(hits)), "hits": hits, "actual": actual, "said": said, "loss": losses}, formula)
