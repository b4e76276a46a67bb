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
from headrace.tasks.metrics import ACCURACY, LOSS, SMALLEST_PROBABILITY, Floats, Metric, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

AUC = Metric("auc", "AUC")
_MAX_AUC_CLASSES = 200


class ClassificationOutcome(Outcome):
    metrics = (LOSS, ACCURACY, AUC)

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        own = np.concatenate([batch["probabilities"] for batch in batches])
        # The model may come from other data, with other classes.
        self.classes = [*label.classes, *(each for each in classes if each not in label.classes)]
        if len(self.classes) == len(label.classes) + len(classes):
            raise HeadraceError(
                f"the model's classes ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        self.probabilities = np.zeros((len(own), len(self.classes)), own.dtype)
        self.probabilities[:, [self.classes.index(each) for each in classes]] = own
        self.labels = np.asarray(split.labels)
        self.predicted = self.probabilities.argmax(axis=1)
        counts = np.pad(label.counts, (0, len(self.classes) - len(label.classes)))
        self._shares = counts / counts.sum()
        self.primary = AUC if len(self.classes) == 2 and np.ptp(self.labels) else ACCURACY
        self.baseline_name = f"always '{self.classes[counts.argmax()]}'"

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return classification_terms(self.labels[chosen], self.probabilities[chosen])

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        labels = self.labels[chosen]
        return classification_terms(labels, np.broadcast_to(self._shares, (len(labels), len(self._shares))))

    def columns(self) -> dict[str, Any]:
        names = pl.Series(self.classes)
        chances = {f"probability_{name}": self.probabilities[:, code] for code, name in enumerate(self.classes)}
        return {"label": names.gather(self.labels), "prediction": names.gather(self.predicted), **chances}

    def by_class(self) -> list[dict[str, Any]]:
        right = self.labels[self.labels == self.predicted]
        hits, actual, said = (
            np.bincount(each, minlength=len(self.classes)) for each in (right, self.labels, self.predicted)
        )
        return [
            {
                "class": name,
                "examples": int(actual[code]),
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
        false, true, thresholds = roc_points(self.labels == 1, self.probabilities[:, 1])
        return {**found, "roc": np.stack([thresholds, false, true], axis=1).round(6).tolist()}

    def caveat(self, metrics: dict[str, float], baseline: dict[str, float]) -> str | None:
        if self.primary != AUC or metrics["accuracy"] > baseline["accuracy"]:
            return None
        return (
            f"the model ranks better than chance, but its accuracy of {metrics['accuracy']:.4g} does not beat the "
            f"baseline's {baseline['accuracy']:.4g}. Use its probabilities with a threshold of your own."
        )

    def figures(self) -> list[Figure]:
        return roc_figures(self.classes, self.labels, self.probabilities)

    def mistakes(self, most: int) -> dict[int, str]:
        sureness, names = self.probabilities.max(axis=1), [shorten(str(each), 30) for each in self.classes]
        return {
            at: f"{names[self.labels[at]]}, taken for {names[self.predicted[at]]} ({sureness[at]:.0%})"
            for at in worst(np.where(self.labels == self.predicted, 0, sureness), most)
        }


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
