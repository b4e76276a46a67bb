"""What each example adds to classification's metrics."""

from dataclasses import dataclass

import numpy as np

from headrace.tasks.classification.ranking import Ranking
from headrace.tasks.metrics import SHARE, SIZE, SMALLEST_PROBABILITY, Floats, Metric, Terms

AUC, PR_AUC = Metric("auc", "AUC", False, SHARE), Metric("pr_auc", "PR AUC", False, SHARE)
PRECISION, RECALL = Metric("precision", "Precision", False, SHARE), Metric("recall", "Recall", False, SHARE)
F1, COST = Metric("f1", "F1", False, SHARE), Metric("cost", "Cost", True, SIZE)


@dataclass(frozen=True)
class Predictions:
    labels: np.ndarray
    predicted: np.ndarray
    own: np.ndarray  # the probability of the true class
    probabilities: np.ndarray  # without columns where there are too many classes to hold them all
    weights: np.ndarray | None = None


def classification_terms(found: Predictions, positive: int | None = None, costs: np.ndarray | None = None) -> Terms:
    """Without a `positive` class, each class is taken against the rest, and the results are averaged."""
    labels, right = found.labels, found.predicted == found.labels
    parts = [_overall(found, right, costs)]
    if found.probabilities.shape[1]:
        classes = np.union1d(labels, found.predicted) if positive is None else np.array([positive])
        actual, said = labels[:, None] == classes, found.predicted[:, None] == classes
        parts.append(decision_terms(actual & said, actual, said))
        present = np.unique(labels if found.weights is None else labels[found.weights > 0])
        if len(present) > 1:
            parts.append(_ranking_terms(found, present if positive is None else classes))
    return Terms.joined(parts).weighted(found.weights)


def _overall(found: Predictions, right: np.ndarray, costs: np.ndarray | None) -> Terms:
    own = found.own.astype(np.float64).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    values = {"loss": -np.log(own), "accuracy": right}
    if costs is not None:
        values["cost"] = costs[found.labels] * ~right
    return Terms.means(values, {"accuracy": len(right)})


def decision_terms(hits: np.ndarray, actual: np.ndarray, said: np.ndarray) -> Terms:
    """Precision, recall and F1, averaged over the columns. What is never said has a precision of 0."""

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        occurs = (sums["actual"] + sums["said"] > 0).sum(axis=1)
        wholes = {"precision": sums["said"], "recall": sums["actual"], "f1": (sums["actual"] + sums["said"]) / 2}
        found = {name: np.nansum(sums["hits"] / whole, axis=1) / occurs for name, whole in wholes.items()}
        return found | {"recall": np.where(sums["actual"].any(axis=1), found["recall"], np.nan)}

    trials = {"precision": int(said.sum()), "recall": int(actual.sum()), "f1": int(actual.sum())}
    return Terms({"hits": hits, "actual": actual, "said": said}, formula, trials)


def _ranking_terms(found: Predictions, classes: np.ndarray) -> Terms:
    """Exact on the whole sample, and to first order on a resample, which spares a sort for each."""
    rows = len(found.labels)
    mass = np.ones(rows) if found.weights is None else found.weights
    positive, placed = found.labels[:, None] == classes, np.empty((rows, len(classes)))
    precision, slopes = 0.0, np.zeros(rows)
    for at, code in enumerate(classes):
        ranking = Ranking(positive[:, at], found.probabilities[:, code], mass)
        placed[:, at] = ranking.placements()
        precision += ranking.average_precision / len(classes)
        slopes += ranking.precision_slopes() / len(classes)
    terms = {"positive": positive, "above": placed * positive, "below": placed * ~positive}
    areas = mass @ terms["above"] / (mass @ positive)

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        each = sums["above"] / sums["positive"] + sums["below"] / (sums["count"][:, None] - sums["positive"]) - areas
        return {"auc": np.nansum(each.clip(0, 1), axis=1) / np.isfinite(each).sum(axis=1)}

    fewer = rows - int(np.bincount(found.labels).max(initial=0))
    area = Terms.means({"pr_auc": precision + slopes * mass.sum()}, {"pr_auc": fewer})
    return Terms.joined([Terms(terms, formula, {"auc": fewer}), area])
