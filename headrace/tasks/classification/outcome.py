"""Classification's metrics and baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.class_names import spelt_as
from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing, shorten
from headrace.formats.charts import Figure
from headrace.tasks.classification.deciding import positive_class
from headrace.tasks.classification.figures import calibration_figure, confusion_matrix, curve_figures, largest_classes
from headrace.tasks.classification.ranking import Ranking
from headrace.tasks.classification.terms import (
    AUC,
    COST,
    F1,
    PR_AUC,
    PRECISION,
    RECALL,
    Predictions,
    classification_terms,
)
from headrace.tasks.decision import Decision
from headrace.tasks.metrics import ACCURACY, LOSS, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

MOST_PROBABILITIES = 100  # with more classes, only the predicted one's is written
_MAX_AUC_CLASSES = 200


class ClassificationOutcome(Outcome):
    metrics = (LOSS, ACCURACY, AUC, PRECISION, RECALL, F1, PR_AUC, COST)

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        # The model may come from other data, with other classes or other spellings of them.
        classes = spelt_as(classes, label.classes)
        self.classes = list(dict.fromkeys([*label.classes, *classes]))
        if set(classes).isdisjoint(label.classes):
            raise HeadraceError(
                f"the model's classes ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        codes = {name: code for code, name in enumerate(self.classes)}
        places, self.labels = np.array([codes[each] for each in classes]), np.asarray(split.labels)
        pieces, done = [], 0
        for batch in batches:
            chances = np.zeros((len(batch["probabilities"]), len(codes)), batch["probabilities"].dtype)
            if len(set(classes)) < len(classes):  # it learnt two spellings of one class
                np.add.at(chances.T, places, batch["probabilities"].T)
            else:
                chances[:, places] = batch["probabilities"]
            labels = self.labels[done:][: len(chances)]
            done += len(chances)
            kept = chances if len(codes) <= _MAX_AUC_CLASSES else chances[:, :0].copy()
            rows, said = np.arange(len(labels)), places[chosen_classes(batch)]
            pieces.append((said, chances[rows, said], chances[rows, labels], kept))
        # `probabilities` has no columns where there are too many classes to hold them all.
        self.predicted, self._sureness, self._own, self.probabilities = map(np.concatenate, zip(*pieces, strict=True))
        counts = np.pad(label.sizes, (0, len(self.classes) - len(label.classes)))
        self._shares = counts / counts.sum()
        self.primary = AUC if len(self.classes) == 2 and np.ptp(self.labels) else ACCURACY
        self._label = label
        self.judge_by(self.decision)

    def judge_by(self, decision: Decision) -> None:
        super().judge_by(decision)
        classes = self._label.classes
        named = None if decision.positive is None else spelt_as([decision.positive], classes)[0]
        self._positive = positive_class(self._label, named if named in classes else None)
        names = [str(name) for name in self.classes]
        costs = dict(zip(spelt_as(list(decision.costs), names), decision.costs.values(), strict=True))
        self._costs = np.array([costs.get(name, 1) for name in names]) if costs else None
        self._trivial = int(np.argmax(self._shares if self._costs is None else self._shares * self._costs))
        self.baseline_name = f"always '{self.classes[self._trivial]}'"

    def terms(self, chosen: Chosen = ALL) -> Terms:
        arrays = (self.labels[chosen], self.predicted[chosen], self._own[chosen], self.probabilities[chosen])
        return classification_terms(Predictions(*arrays, self.weights_of(chosen)), self._positive, self._costs)

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        labels, shares = self.labels[chosen], self._shares[: self.probabilities.shape[1]]
        predicted, chances = np.full(len(labels), self._trivial), np.broadcast_to(shares, (len(labels), len(shares)))
        found = Predictions(labels, predicted, self._shares[labels], chances, self.weights_of(chosen))
        return classification_terms(found, self._positive, self._costs)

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
        if self._positive is not None:
            found["positive"] = self.classes[self._positive]
        if self.primary != AUC:
            return found
        false, true, thresholds = self._ranking(1).roc_points()
        return {**found, "roc": np.stack([thresholds, false, true], axis=1).round(6).tolist()}

    def caveat(self, metrics: dict[str, float], baseline: dict[str, float]) -> str | None:
        if self.primary != AUC or metrics["accuracy"] > baseline["accuracy"] or self.decision.in_words():
            return None
        return (
            f"the model ranks better than chance, but its accuracy of {metrics['accuracy']:.4g} does not beat the "
            f"baseline's {baseline['accuracy']:.4g}. Train it with a `threshold` or `costs`."
        )

    def definitions(self) -> str:
        cost = " Cost is the mean over the examples." if self.decision.costs else ""
        if self._positive is not None:
            return f"Precision, recall, F1 and PR AUC are those of '{self.classes[self._positive]}'.{cost}"
        return (
            f"Precision, recall, F1 and both areas are means over the classes.{cost}"
            if self.probabilities.size
            else cost
        )

    def figures(self) -> list[Figure]:
        if (code := self._positive) is None:
            codes, caption = largest_classes(np.bincount(self.labels, minlength=len(self.classes)))
            subject, true, chances = "the predicted class", self.labels == self.predicted, self._sureness
        else:
            codes, caption = [code], ""
            subject, true, chances = str(self.classes[code]), self.labels == code, self.probabilities[:, code]
        calibration = calibration_figure(subject, true, chances, self.weights)
        if not self.probabilities.size or not np.ptp(self.labels):
            return [calibration]
        return [*curve_figures({str(self.classes[each]): self._ranking(each) for each in codes}, caption), calibration]

    def _ranking(self, code: int) -> Ranking:
        return Ranking(self.labels == code, self.probabilities[:, code], self.weights)

    def mistakes(self, most: int) -> dict[int, str]:
        sureness, names = self._sureness, [shorten(str(each), 30) for each in self.classes]
        return {
            at: f"{names[self.labels[at]]}, taken for {names[self.predicted[at]]} ({sureness[at]:.0%})"
            for at in worst(np.where(self.labels == self.predicted, 0, sureness), most)
        }


def chosen_classes(batch: Outputs) -> np.ndarray:
    """Positions among the model's classes: the likeliest, unless the model decides by itself."""
    return batch["class"] if "class" in batch else np.asarray(batch["probabilities"].argmax(axis=1))
