"""The task of predicting tags: a logit and a probability for each, and one threshold for all.

Its metrics are pooled over every pair of an example and a tag.
"""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.dataset import Split
from headrace.datasets.label import Label, spelt_as
from headrace.errors import HeadraceError, listing
from headrace.formats.charts import Figure
from headrace.tasks.classification.curves import Ranking, calibration_figure, curve_figures
from headrace.tasks.classification.deciding import choose_threshold, fit_calibration, is_goal, require_validation
from headrace.tasks.classification.outcome import F1, PR_AUC, PRECISION, RECALL, class_row, decision_terms
from headrace.tasks.decision import Decision, DecisionSettings, Scored
from headrace.tasks.metrics import ACCURACY, LOSS, SMALLEST_PROBABILITY, Terms
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs
from headrace.tasks.task import PerExample, Task


class Multilabel(Task):
    """Predicts any number of tags for each example, each by a sigmoid of its own."""

    loss_name = "cross-entropy, averaged over the tags"
    objective = "sigmoid"

    def loss(self, smoothing: float = 0.0) -> PerExample:
        return _cross_entropy

    def user_loss(self, checked_on: Callable[[np.ndarray], PerExample], labels: np.ndarray) -> PerExample:
        return checked_on(labels.astype(np.float32))

    def check_decision(self, settings: DecisionSettings, validation_examples: int) -> None:
        others = [name for name in settings.given if name != "threshold"]
        if others:
            raise HeadraceError(f"`{others[0]}` is for one class in each example. For tags, use `threshold`.")
        require_validation(settings.threshold, validation_examples)

    def decide(self, settings: DecisionSettings, validation: Callable[[], Scored]) -> Decision:
        """Calibrate and fix the threshold, with each pair of an example and a tag as one example of two classes."""
        scored = validation()
        tags = len(self.label.classes)
        logits = scored.outputs.ravel()
        labels = scored.labels.ravel()
        weights = scored.weights.repeat(tags)
        pairs = Scored(np.stack([np.zeros_like(logits), logits], axis=1), labels, weights)
        scale, shift = fit_calibration(pairs, np.array([0.0, 1.0]), 0.0)
        fields: dict[str, Any] = {"scale": scale, "offsets": [shift] * tags if shift else []}
        if settings.threshold and is_goal(settings.threshold):
            probabilities = tf.sigmoid(Decision(**fields).calibrated(scored.outputs)).numpy().ravel()
            threshold = choose_threshold(settings.threshold, labels > 0, probabilities, weights)
            fields |= {"threshold": threshold, "goal": settings.threshold}
        elif settings.threshold:
            fields["threshold"] = float(settings.threshold)
        return Decision(**fields)

    def last_layer(self) -> Any:
        return keras.layers.Activation("sigmoid", name="probabilities")

    def outputs(self, outputs: Any) -> dict[str, Any]:
        return self._tagged(tf.sigmoid(outputs), 0.5)

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        return outputs if decision.threshold is None else self._tagged(outputs["probabilities"], decision.threshold)

    def _tagged(self, probabilities: Any, threshold: float) -> dict[str, Any]:
        """Return the SavedModel's outputs, in which `label` has the tags that reach the threshold as one text."""
        given = probabilities >= threshold
        separator = self.label.separator
        # A separator goes before every tag, and the first one is then removed.
        prefixed = [separator + tag for tag in self.label.classes]
        joined = tf.strings.reduce_join(tf.where(given, prefixed, ""), axis=-1)
        label = tf.strings.regex_replace(joined, f"(?s)^.{{{len(separator)}}}", "", replace_global=False)
        return {"label": label, "probabilities": probabilities, "tags": given}

    def columns(self, batch: Outputs) -> pl.DataFrame:
        return pl.DataFrame(_tag_columns(self.label, self.label.classes, batch["tags"], batch["probabilities"]))

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return MultilabelOutcome(self.label, split, classes, batches)


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, tf.float32), logits), axis=-1)


class MultilabelOutcome(Outcome):
    """Predicted tags and their probabilities. The baseline gives each tag its share of the training split.

    Attributes:
        tags: The dataset's tags, followed by any that only the model knows.
        labels: Examples × tags: whether an example has a tag.
        predicted: Examples × tags: whether the model gave it.
        probabilities: Examples × tags.
    """

    metrics = (LOSS, ACCURACY, PRECISION, RECALL, F1, PR_AUC)
    baseline_name = "each tag's share"

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        # The model may come from other data, with other tags or other spellings of them.
        classes = spelt_as(classes, label.classes)
        self._label = label
        self.tags = list(dict.fromkeys([*label.classes, *classes]))
        if set(classes).isdisjoint(label.classes):
            raise HeadraceError(
                f"the model's tags ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        extra_tags = len(self.tags) - len(label.classes)
        self.labels = np.pad(split.labels > 0, ((0, 0), (0, extra_tags)))
        self._shares = np.pad(label.shares, (0, extra_tags))
        self.predicted = np.zeros_like(self.labels)
        self.probabilities = np.zeros(self.labels.shape, np.float32)
        self._read_batches(batches, classes)
        self.primary = PR_AUC if self.labels.any() else ACCURACY

    def _read_batches(self, batches: Iterator[Outputs], model_tags: list[Any]) -> None:
        """Fill the predictions and the probabilities, with each of the model's tags in its column."""
        columns = [self.tags.index(tag) for tag in model_tags]
        has_two_spellings = len(set(model_tags)) < len(model_tags)  # which the model learnt as two tags
        done = 0
        for batch in batches:
            rows = slice(done, done + len(batch["tags"]))
            done += len(batch["tags"])
            if has_two_spellings:
                np.logical_or.at(self.predicted[rows].T, columns, batch["tags"].T)
                np.add.at(self.probabilities[rows].T, columns, batch["probabilities"].T)
                self.probabilities[rows] = self.probabilities[rows].clip(max=1)
            else:
                self.predicted[rows, columns] = batch["tags"]
                self.probabilities[rows, columns] = batch["probabilities"]

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return self._terms(chosen, self.predicted[chosen], self.probabilities[chosen])

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        probabilities = np.broadcast_to(self._shares.astype(np.float32), self.labels[chosen].shape)
        return self._terms(chosen, probabilities >= 0.5, probabilities)

    def _terms(self, chosen: Chosen, predicted: np.ndarray, probabilities: np.ndarray) -> Terms:
        actual = self.labels[chosen]
        weights = self.weights_of(chosen)
        label_probabilities = np.where(actual, probabilities, 1 - probabilities).clip(SMALLEST_PROBABILITY, 1)
        # Over the dataset's tags, so that a model gains nothing by knowing of more.
        loss = -np.log(label_probabilities).sum(axis=1, dtype=np.float64) / len(self._label.classes)
        values = {"loss": loss, "accuracy": (actual == predicted).all(axis=1)}
        counted = actual if weights is None else actual[weights > 0]
        if counted.any():
            ranking = Ranking(actual.ravel(), probabilities.ravel(), self._pair_weights(weights))
            slopes = ranking.precision_slopes().reshape(actual.shape).sum(axis=1)
            total_weight = len(actual) if weights is None else weights.sum()
            values["pr_auc"] = ranking.average_precision + slopes * total_weight
        means = Terms.means(values, trials={"accuracy": len(actual), "pr_auc": int(actual.sum())})
        pooled = decision_terms(
            hits=(actual & predicted).sum(axis=1, keepdims=True),
            actual=actual.sum(axis=1, keepdims=True),
            predicted=predicted.sum(axis=1, keepdims=True),
        )
        return Terms.joined([means, pooled]).weighted(weights)

    def _pair_weights(self, weights: np.ndarray | None) -> np.ndarray | None:
        """Give each pair of an example and a tag the weight of its example."""
        return None if weights is None else weights.repeat(len(self.tags))

    def columns(self) -> dict[str, Any]:
        actual = _as_text(self._label, self.tags, self.labels)
        return {"label": actual, **_tag_columns(self._label, self.tags, self.predicted, self.probabilities)}

    def by_class(self) -> list[dict[str, Any]]:
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        rows = []
        for name, actual, predicted in zip(self.tags, self.labels.T, self.predicted.T, strict=True):
            hits = weights[actual & predicted].sum()
            rows.append(class_row(name, int(actual.sum()), hits, weights[actual].sum(), weights[predicted].sum()))
        return rows

    def definitions(self) -> str:
        return "Accuracy is the share of examples with every tag right. The other metrics pool all tags."

    def figures(self) -> list[Figure]:
        actual = self.labels.ravel()
        probabilities = self.probabilities.ravel()
        weights = self._pair_weights(self.weights)
        curves = curve_figures({"all tags": Ranking(actual, probabilities, weights)}, "") if actual.any() else []
        return [*curves, calibration_figure("all tags", actual, probabilities, weights)]


def _tag_columns(label: Label, tags: list[Any], given: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    """Return a column of the tags that each example was given, as one text, and one for each tag's probability."""
    by_tag = {f"probability_{tag}": probabilities[:, code] for code, tag in enumerate(tags)}
    return {"prediction": _as_text(label, tags, given), **by_tag}


def _as_text(label: Label, tags: list[Any], given: np.ndarray) -> pl.Series:
    """Join the tags that each example was given, as the user's label column does."""
    names = np.array(tags, object)
    return pl.Series([label.separator.join(names[row]) for row in given], dtype=pl.String)
