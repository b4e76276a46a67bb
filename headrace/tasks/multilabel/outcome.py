"""The metrics of tags, pooled over every pair of an example and a tag."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.class_names import spelt_as
from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing
from headrace.formats.charts import Figure
from headrace.tasks.classification.figures import calibration_figure, curve_figures
from headrace.tasks.classification.ranking import Ranking
from headrace.tasks.classification.terms import F1, PR_AUC, PRECISION, RECALL, decision_terms
from headrace.tasks.metrics import ACCURACY, LOSS, SMALLEST_PROBABILITY, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs


class MultilabelOutcome(Outcome):
    metrics = (LOSS, ACCURACY, PRECISION, RECALL, F1, PR_AUC)
    baseline_name = "each tag's share"

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        # The model may come from other data, with other tags or other spellings of them.
        classes = spelt_as(classes, label.classes)
        self._label, self.tags = label, list(dict.fromkeys([*label.classes, *classes]))
        if set(classes).isdisjoint(label.classes):
            raise HeadraceError(
                f"the model's tags ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        more, places = len(self.tags) - len(label.classes), [self.tags.index(each) for each in classes]
        self.labels, self._shares = np.pad(split.labels > 0, ((0, 0), (0, more))), np.pad(label.shares, (0, more))
        self.predicted, self.probabilities = np.zeros_like(self.labels), np.zeros(self.labels.shape, np.float32)
        done = 0
        for batch in batches:
            rows, done = slice(done, done + len(batch["tags"])), done + len(batch["tags"])
            if len(set(classes)) < len(classes):  # it learnt two spellings of one tag
                np.logical_or.at(self.predicted[rows].T, places, batch["tags"].T)
                np.add.at(self.probabilities[rows].T, places, batch["probabilities"].T)
                self.probabilities[rows] = self.probabilities[rows].clip(max=1)
            else:
                self.predicted[rows, places] = batch["tags"]
                self.probabilities[rows, places] = batch["probabilities"]
        self.primary = PR_AUC if self.labels.any() else ACCURACY

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return self._terms(chosen, self.predicted[chosen], self.probabilities[chosen])

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        chances = np.broadcast_to(self._shares.astype(np.float32), self.labels[chosen].shape)
        return self._terms(chosen, chances >= 0.5, chances)

    def _terms(self, chosen: Chosen, said: np.ndarray, chances: np.ndarray) -> Terms:
        actual, weights = self.labels[chosen], self.weights_of(chosen)
        own = np.where(actual, chances, 1 - chances).clip(SMALLEST_PROBABILITY, 1)
        # Over the dataset's tags, so that a model gains nothing by knowing of more.
        loss = -np.log(own).sum(axis=1, dtype=np.float64) / len(self._label.classes)
        values = {"loss": loss, "accuracy": (actual == said).all(axis=1)}
        if (actual if weights is None else actual[weights > 0]).any():
            ranking = Ranking(actual.ravel(), chances.ravel(), self._pair_weights(weights))
            slopes = ranking.precision_slopes().reshape(actual.shape).sum(axis=1)
            values["pr_auc"] = ranking.average_precision + slopes * (len(actual) if weights is None else weights.sum())
        counts = (each.sum(axis=1, keepdims=True) for each in (actual & said, actual, said))
        means = Terms.means(values, {"accuracy": len(actual), "pr_auc": int(actual.sum())})
        return Terms.joined([means, decision_terms(*counts)]).weighted(weights)

    def _pair_weights(self, weights: np.ndarray | None) -> np.ndarray | None:
        return None if weights is None else weights.repeat(len(self.tags))

    def columns(self) -> dict[str, Any]:
        actual = _joined(self._label, self.tags, self.labels)
        return {"label": actual, **tag_columns(self._label, self.tags, self.predicted, self.probabilities)}

    def by_class(self) -> list[dict[str, Any]]:
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        rows = []
        for name, actual, said in zip(self.tags, self.labels.T, self.predicted.T, strict=True):
            hits, there, given = (weights[each].sum() for each in (actual & said, actual, said))
            scores = {
                "precision": ratio(hits, given),
                "recall": ratio(hits, there),
                "f1": ratio(2 * hits, given + there),
            }
            rows.append({"class": name, "examples": int(actual.sum()), **scores})
        return rows

    def definitions(self) -> str:
        return "Accuracy is the share of examples with every tag right. The other metrics pool all tags."

    def figures(self) -> list[Figure]:
        pairs = self.labels.ravel(), self.probabilities.ravel(), self._pair_weights(self.weights)
        curves = curve_figures({"all tags": Ranking(*pairs)}, "") if self.labels.any() else []
        return [*curves, calibration_figure("all tags", *pairs)]


def tag_columns(label: Label, tags: list[Any], given: np.ndarray, chances: np.ndarray) -> dict[str, Any]:
    by_tag = {f"probability_{tag}": chances[:, code] for code, tag in enumerate(tags)}
    return {"prediction": _joined(label, tags, given), **by_tag}


def _joined(label: Label, tags: list[Any], given: np.ndarray) -> pl.Series:
    names = np.array(tags, object)
    return pl.Series([label.separator.join(names[row]) for row in given], dtype=pl.String)
