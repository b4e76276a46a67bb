"""Classification's metrics and baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing, shorten
from headrace.formats.charts import Figure
from headrace.tasks.classification.figures import confusion_matrix, roc_figures, roc_points
from headrace.tasks.metrics import ACCURACY, LOSS, SHARE, SMALLEST_PROBABILITY, Floats, Metric, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

AUC = Metric("auc", "AUC", False, SHARE)
MOST_PROBABILITIES = 100  # with more classes, only the predicted one's is written
_MAX_AUC_CLASSES = 200


class ClassificationOutcome(Outcome):
    metrics = (LOSS, ACCURACY, AUC)

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        # The model may come from other data, with other classes.
        self.classes = list(dict.fromkeys([*label.classes, *classes]))
        if len(self.classes) == len(label.classes) + len(classes):
            raise HeadraceError(
                f"the model's classes ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        codes = {name: code for code, name in enumerate(self.classes)}
        places, self.labels = np.array([codes[each] for each in classes]), np.asarray(split.labels)
        pieces, done = [], 0
        for batch in batches:
            chances = np.zeros((len(batch["probabilities"]), len(codes)), batch["probabilities"].dtype)
            chances[:, places], labels, done = (
                batch["probabilities"],
                self.labels[done:][: len(chances)],
                done + len(chances),
            )
            kept = chances if len(codes) <= _MAX_AUC_CLASSES else chances[:, :0].copy()
            rows, said = np.arange(len(labels)), places[chosen_classes(batch)]
            pieces.append((said, chances[rows, said], chances[rows, labels], kept))
        # `probabilities` has no columns where there are too many classes to hold them all.
        self.predicted, self._sureness, self._own, self.probabilities = map(np.concatenate, zip(*pieces, strict=True))
        counts = np.pad(label.sizes, (0, len(self.classes) - len(label.classes)))
        self._shares = counts / counts.sum()
        self.primary = AUC if len(self.classes) == 2 and np.ptp(self.labels) else ACCURACY
        self.baseline_name = f"always '{self.classes[counts.argmax()]}'"

    def terms(self, chosen: Chosen = ALL) -> Terms:
        found = (self.labels, self.predicted, self._own, self.probabilities)
        labels, predicted, own, probabilities = (each[chosen] for each in found)
        return _terms(labels, predicted, own, probabilities, self.weights_of(chosen))

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        labels, shares = self.labels[chosen], self._shares[: self.probabilities.shape[1]]
        predicted = np.full(len(labels), self._shares.argmax())
        chances = np.broadcast_to(shares, (len(labels), len(shares)))
        return _terms(labels, predicted, self._shares[labels], chances, self.weights_of(chosen))

    def columns(self) -> dict[str, Any]:
        names = pl.Series(self.classes)
        found = {"label": names.gather(self.labels), "prediction": names.gather(self.predicted)}
        if len(names) > MOST_PROBABILITIES:
            return {**found, "probability": self._sureness}
        return found | {f"probability_{name}": self.probabilities[:, code] for code, name in enumerate(self.classes)}

    def by_class(self) -> list[dict[str, Any]]:
        size, weights = len(self.classes), np.ones(len(self.labels)) if self.weights is None else self.weights
        hits = np.bincount(self.labels, weights * (self.labels == self.predicted), size)
        actual, said = (np.bincount(each, weights, size) for each in (self.labels, self.predicted))
        examples = np.bincount(self.labels, minlength=size)
        return [
            {
                "class": name,
                "examples": int(examples[code]),
                "precision": ratio(hits[code], said[code]),
                "recall": ratio(hits[code], actual[code]),
                "f1": ratio(2 * hits[code], said[code] + actual[code]),
            }
            for code, name in enumerate(self.classes)
        ]

    def details(self) -> dict[str, Any]:
        found = {"confusion_matrix": confusion_matrix(self.classes, self.labels, self.predicted)}
        if self.primary != AUC:
            return found
        false, true, thresholds = roc_points(self.labels == 1, self.probabilities[:, 1], self.weights)
        return {**found, "roc": np.stack([thresholds, false, true], axis=1).round(6).tolist()}

    def caveat(self, metrics: dict[str, float], baseline: dict[str, float]) -> str | None:
        if self.primary != AUC or metrics["accuracy"] > baseline["accuracy"]:
            return None
        return (
            f"the model ranks better than chance, but its accuracy of {metrics['accuracy']:.4g} does not beat the "
            f"baseline's {baseline['accuracy']:.4g}. Use its probabilities with a threshold of your own."
        )

    def figures(self) -> list[Figure]:
        return (
            roc_figures(self.classes, self.labels, self.probabilities, self.weights) if self.probabilities.size else []
        )

    def mistakes(self, most: int) -> dict[int, str]:
        sureness, names = self._sureness, [shorten(str(each), 30) for each in self.classes]
        return {
            at: f"{names[self.labels[at]]}, taken for {names[self.predicted[at]]} ({sureness[at]:.0%})"
            for at in worst(np.where(self.labels == self.predicted, 0, sureness), most)
        }


def chosen_classes(batch: Outputs) -> np.ndarray:
    """Positions among the model's classes: the likeliest, unless the model decides by itself."""
    return batch["class"] if "class" in batch else np.asarray(batch["probabilities"].argmax(axis=1))


def classification_terms(labels: np.ndarray, probabilities: np.ndarray) -> Terms:
    return _terms(labels, probabilities.argmax(axis=1), probabilities[np.arange(len(labels)), labels], probabilities)


def _terms(
    labels: np.ndarray,
    predicted: np.ndarray,
    own: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None = None,
) -> Terms:
    """AUC is one-against-the-rest, averaged over the classes present, when there are more than two."""
    (rows, classes), own = probabilities.shape, own.astype(np.float64)
    terms = {
        "count": np.ones(rows),
        "loss": -np.log(own.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)),
        "correct": (predicted == labels).astype(np.float64),
    }
    mass = np.ones(rows) if weights is None else weights
    present = np.unique(labels[mass > 0])
    scored = [] if len(present) < 2 or not classes else [1] if classes == 2 else list(present)
    if scored:
        terms["positive"] = labels[:, None] == np.array(scored)
        placed = np.stack([_placements(labels == each, probabilities[:, each], mass) for each in scored], axis=1)
        terms["above"], terms["below"] = placed * terms["positive"], placed * ~terms["positive"]
        areas = mass @ terms["above"] / (mass @ terms["positive"])

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        count = sums["count"]
        found = {"loss": sums["loss"] / count, "accuracy": sums["correct"] / count}
        if scored:
            # Exact on the whole sample, and to first order on a resample, which spares a sort for each.
            each = sums["above"] / sums["positive"] + sums["below"] / (count[:, None] - sums["positive"]) - areas
            found["auc"] = np.nansum(each.clip(0, 1), axis=1) / np.isfinite(each).sum(axis=1)
        return found

    trials = {"accuracy": rows, "auc": rows - int(np.bincount(labels).max(initial=0))}
    return Terms(terms, formula, trials).weighted(weights)


def _placements(positive: NDArray[np.bool_], scores: np.ndarray, weights: np.ndarray) -> Floats:
    """For each example, the share of the other class that it is ranked correctly against; ties count half."""
    _, level = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(level, positive * weights), np.bincount(level, ~positive * weights)
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    positives_above = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    return np.asarray(np.where(positive, negatives_below[level], positives_above[level]))
