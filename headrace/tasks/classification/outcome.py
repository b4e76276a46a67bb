"""A classifier's outcome: its predictions beside a baseline's, and what each example adds to the metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.label import Label, spelt_as
from headrace.errors import HeadraceError, listing, shorten
from headrace.formats.charts import Figure
from headrace.tasks.classification.curves import (
    Ranking,
    calibration_figure,
    confusion_matrix,
    curve_figures,
    largest_classes,
)
from headrace.tasks.classification.deciding import positive_class
from headrace.tasks.decision import Decision
from headrace.tasks.metrics import ACCURACY, LOSS, SHARE, SIZE, SMALLEST_PROBABILITY, Floats, Metric, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

AUC = Metric("auc", "AUC", bounds=SHARE)
PR_AUC = Metric("pr_auc", "PR AUC", bounds=SHARE)
PRECISION = Metric("precision", "Precision", bounds=SHARE)
RECALL = Metric("recall", "Recall", bounds=SHARE)
F1 = Metric("f1", "F1", bounds=SHARE)
COST = Metric("cost", "Cost", lower_is_better=True, bounds=SIZE)

MOST_PROBABILITIES = 100  # with more classes, only the predicted one's is written
_MAX_AUC_CLASSES = 200


class ClassificationOutcome(Outcome):
    """Predicted classes and their probabilities. The baseline always predicts one class.

    Attributes:
        classes: The dataset's classes, followed by any that only the model knows. A code is a position in this list.
        labels: The code of each example's true class.
        predicted: The code of each example's predicted class.
        probabilities: Examples × classes, but without columns where there are too many classes to hold them all.
    """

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
        self.labels = np.asarray(split.labels)
        self._read_batches(batches, classes)
        counts = np.pad(label.sizes, (0, len(self.classes) - len(label.classes)))
        self._shares = counts / counts.sum()
        self.primary = AUC if len(self.classes) == 2 and np.ptp(self.labels) else ACCURACY
        self._label = label
        self.judge_by(self.decision)

    def _read_batches(self, batches: Iterator[Outputs], model_classes: list[Any]) -> None:
        """Gather the predictions and the probabilities, with the model's classes turned into codes."""
        code_of = {name: code for code, name in enumerate(self.classes)}
        codes = np.array([code_of[name] for name in model_classes])
        has_two_spellings = len(set(model_classes)) < len(model_classes)  # which the model learnt as two classes
        predicted = []
        confidences = []
        label_probabilities = []
        kept = []
        done = 0
        for batch in batches:
            given = batch["probabilities"]
            probabilities = np.zeros((len(given), len(self.classes)), given.dtype)
            if has_two_spellings:
                np.add.at(probabilities.T, codes, given.T)
            else:
                probabilities[:, codes] = given
            labels = self.labels[done : done + len(given)]
            done += len(given)
            rows = np.arange(len(labels))
            answers = codes[chosen_classes(batch)]
            predicted.append(answers)
            confidences.append(probabilities[rows, answers])
            label_probabilities.append(probabilities[rows, labels])
            kept.append(probabilities if len(self.classes) <= _MAX_AUC_CLASSES else probabilities[:, :0].copy())
        self.predicted = np.concatenate(predicted)
        self.probabilities = np.concatenate(kept)
        self._confidence = np.concatenate(confidences)  # the probability of the predicted class
        self._label_probability = np.concatenate(label_probabilities)

    def judge_by(self, decision: Decision) -> None:
        super().judge_by(decision)
        classes = self._label.classes
        named = None if decision.positive is None else spelt_as([decision.positive], classes)[0]
        self._positive = positive_class(self._label, named if named in classes else None)
        names = [str(name) for name in self.classes]
        costs = dict(zip(spelt_as(list(decision.costs), names), decision.costs.values(), strict=True))
        self._costs = np.array([costs.get(name, 1) for name in names]) if costs else None
        self._baseline_class = int(np.argmax(self._shares if self._costs is None else self._shares * self._costs))
        self.baseline_name = f"always '{self.classes[self._baseline_class]}'"

    def terms(self, chosen: Chosen = ALL) -> Terms:
        predictions = ClassPredictions(
            labels=self.labels[chosen],
            predicted=self.predicted[chosen],
            label_probability=self._label_probability[chosen],
            probabilities=self.probabilities[chosen],
            weights=self.weights_of(chosen),
        )
        return classification_terms(predictions, self._positive, self._costs)

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        labels = self.labels[chosen]
        shares = self._shares[: self.probabilities.shape[1]]
        predictions = ClassPredictions(
            labels=labels,
            predicted=np.full(len(labels), self._baseline_class),
            label_probability=self._shares[labels],
            probabilities=np.broadcast_to(shares, (len(labels), len(shares))),
            weights=self.weights_of(chosen),
        )
        return classification_terms(predictions, self._positive, self._costs)

    def columns(self) -> dict[str, Any]:
        names = pl.Series(self.classes)
        columns = {"label": names.gather(self.labels), "prediction": names.gather(self.predicted)}
        if len(names) > MOST_PROBABILITIES:
            return {**columns, "probability": self._confidence}
        return columns | {f"probability_{name}": self.probabilities[:, code] for code, name in enumerate(self.classes)}

    def by_class(self) -> list[dict[str, Any]]:
        size = len(self.classes)
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        hits = np.bincount(self.labels, weights * (self.labels == self.predicted), size)
        actual = np.bincount(self.labels, weights, size)
        predicted = np.bincount(self.predicted, weights, size)
        examples = np.bincount(self.labels, minlength=size)
        return [
            class_row(name, int(examples[code]), hits[code], actual[code], predicted[code])
            for code, name in enumerate(self.classes)
        ]

    def details(self) -> dict[str, Any]:
        details = {"confusion_matrix": confusion_matrix(self.classes, self.labels, self.predicted)}
        if self._positive is not None:
            details["positive"] = self.classes[self._positive]
        if self.primary != AUC or self._positive is None:
            return details
        false_rates, true_rates, thresholds = self._ranking(self._positive).roc_points()
        roc = np.stack([thresholds, false_rates, true_rates], axis=1)
        return {**details, "roc": roc.round(6).tolist()}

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
        if self.probabilities.size:
            return f"Precision, recall, F1 and both areas are means over the classes.{cost}"
        return cost

    def figures(self) -> list[Figure]:
        positive = self._positive
        if positive is None:
            codes, caption = largest_classes(np.bincount(self.labels, minlength=len(self.classes)))
            is_right = self.labels == self.predicted
            calibration = calibration_figure("the predicted class", is_right, self._confidence, self.weights)
        else:
            codes = [positive]
            caption = ""
            name = str(self.classes[positive])
            calibration = calibration_figure(
                name, self.labels == positive, self.probabilities[:, positive], self.weights
            )
        if not self.probabilities.size or not np.ptp(self.labels):
            return [calibration]
        rankings = {str(self.classes[code]): self._ranking(code) for code in codes}
        return [*curve_figures(rankings, caption), calibration]

    def _ranking(self, code: int) -> Ranking:
        return Ranking(self.labels == code, self.probabilities[:, code], self.weights)

    def mistakes(self, most: int) -> dict[int, str]:
        names = [shorten(str(name), 30) for name in self.classes]
        badness = np.where(self.labels == self.predicted, 0, self._confidence)
        mistakes = {}
        for position in worst(badness, most):
            actual = names[self.labels[position]]
            predicted = names[self.predicted[position]]
            mistakes[position] = f"{actual}, taken for {predicted} ({self._confidence[position]:.0%})"
        return mistakes


def chosen_classes(batch: Outputs) -> np.ndarray:
    """Return each answer's position among the model's classes: the likeliest, unless the model decides itself."""
    return batch["class"] if "class" in batch else np.asarray(batch["probabilities"].argmax(axis=1))


def class_row(name: Any, examples: int, hits: float, actual: float, predicted: float) -> dict[str, Any]:
    """Return one class's row for `Outcome.by_class`, from its weighted counts."""
    return {
        "class": name,
        "examples": examples,
        "precision": ratio(hits, predicted),
        "recall": ratio(hits, actual),
        "f1": ratio(2 * hits, predicted + actual),
    }


# The terms of the metrics


@dataclass(frozen=True)
class ClassPredictions:
    """A classifier's answers for some examples, beside their labels. Classes are given by position."""

    labels: np.ndarray
    predicted: np.ndarray
    label_probability: np.ndarray  # the probability of the true class
    probabilities: np.ndarray  # without columns where there are too many classes to hold them all
    weights: np.ndarray | None = None


def classification_terms(
    predictions: ClassPredictions, positive: int | None = None, costs: np.ndarray | None = None
) -> Terms:
    """Return the terms of every metric that these predictions allow.

    Without a `positive` class, each class is taken against the rest, and the results are averaged.
    """
    labels = predictions.labels
    weights = predictions.weights
    parts = [_overall_terms(predictions, costs)]
    if predictions.probabilities.shape[1]:
        classes = np.union1d(labels, predictions.predicted) if positive is None else np.array([positive])
        actual = labels[:, None] == classes
        predicted = predictions.predicted[:, None] == classes
        parts.append(decision_terms(actual & predicted, actual, predicted))
        present = np.unique(labels if weights is None else labels[weights > 0])
        if len(present) > 1:
            parts.append(_ranking_terms(predictions, present if positive is None else classes))
    return Terms.joined(parts).weighted(weights)


def _overall_terms(predictions: ClassPredictions, costs: np.ndarray | None) -> Terms:
    """Return the terms of the loss, the accuracy and any cost."""
    is_right = predictions.predicted == predictions.labels
    probability = predictions.label_probability.astype(np.float64).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    values = {"loss": -np.log(probability), "accuracy": is_right}
    if costs is not None:
        values["cost"] = costs[predictions.labels] * ~is_right
    return Terms.means(values, trials={"accuracy": len(is_right)})


def decision_terms(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> Terms:
    """Return the terms of precision, recall and F1, from counts that are examples × classes.

    Each is a mean over the classes that occur. A class that is never predicted has a precision of 0.
    """

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        both = sums["actual"] + sums["predicted"]
        occurring = (both > 0).sum(axis=1)

        def mean_share_of(whole: Floats) -> Floats:
            return np.asarray(np.nansum(sums["hits"] / whole, axis=1) / occurring)

        return {
            "precision": mean_share_of(sums["predicted"]),
            "recall": np.where(sums["actual"].any(axis=1), mean_share_of(sums["actual"]), np.nan),
            "f1": mean_share_of(both / 2),
        }

    trials = {"precision": int(predicted.sum()), "recall": int(actual.sum()), "f1": int(actual.sum())}
    return Terms({"hits": hits, "actual": actual, "predicted": predicted}, formula, trials)


def _ranking_terms(predictions: ClassPredictions, classes: np.ndarray) -> Terms:
    """Return the terms of the AUC and the PR AUC, as means over `classes`.

    They are exact on the whole sample, and right to first order on a resample, which spares a sort for each.
    """
    rows = len(predictions.labels)
    weights = np.ones(rows) if predictions.weights is None else predictions.weights
    positive = predictions.labels[:, None] == classes
    placements = np.empty((rows, len(classes)))
    average_precision = 0.0
    slopes = np.zeros(rows)
    for column, code in enumerate(classes):
        ranking = Ranking(positive[:, column], predictions.probabilities[:, code], weights)
        placements[:, column] = ranking.placements()
        average_precision += ranking.average_precision / len(classes)
        slopes += ranking.precision_slopes() / len(classes)
    terms = {"positive": positive, "above": placements * positive, "below": placements * ~positive}
    whole_sample_aucs = weights @ terms["above"] / (weights @ positive)

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        # The mean placement of either side is the AUC, and a resample moves it by what it moves both.
        negatives = sums["count"][:, None] - sums["positive"]
        aucs = sums["above"] / sums["positive"] + sums["below"] / negatives - whole_sample_aucs
        return {"auc": np.nansum(aucs.clip(0, 1), axis=1) / np.isfinite(aucs).sum(axis=1)}

    minority = rows - int(np.bincount(predictions.labels).max(initial=0))  # the examples outside the largest class
    auc = Terms(terms, formula, trials={"auc": minority})
    pr_auc = Terms.means({"pr_auc": average_precision + slopes * weights.sum()}, trials={"pr_auc": minority})
    return Terms.joined([auc, pr_auc])
