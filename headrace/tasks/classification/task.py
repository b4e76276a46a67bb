"""Classification's loss and outputs."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.dataset import Split
from headrace.tasks.classification import deciding
from headrace.tasks.classification.outcome import MOST_PROBABILITIES, ClassificationOutcome, chosen_classes
from headrace.tasks.decision import Decision, DecisionSettings, Scored
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.task import PerExample, Task

_LABEL_TYPES = {bool: tf.bool, int: tf.int64, float: tf.float64, str: tf.string}


class Classification(Task):
    """Predicts one class for each example, from a logit for each class."""

    loss_name = "cross-entropy"
    objective = "softmax"

    def loss(self, smoothing: float = 0.0) -> PerExample:
        def smoothed(labels: Any, logits: Any) -> Any:
            plain = (1 - smoothing) * _cross_entropy(labels, logits)
            return plain - smoothing * tf.reduce_mean(tf.nn.log_softmax(logits), axis=-1)

        return smoothed if smoothing else _cross_entropy

    def class_weights(self, given: dict[str, float] | None) -> np.ndarray:
        return deciding.class_weights(self.label, given)

    def running_metrics(self) -> dict[str, PerExample]:
        return {"accuracy": accuracy}

    def last_layer(self) -> Any:
        return keras.layers.Softmax(name="probabilities")

    def check_decision(self, settings: DecisionSettings, validation_examples: int) -> None:
        deciding.check_settings(self.label, settings, validation_examples)

    def decide(self, settings: DecisionSettings, validation: Callable[[], Scored]) -> Decision:
        return deciding.decide(self.label, settings, validation())

    def outputs(self, outputs: Any) -> dict[str, Any]:
        return {"label": self._named(tf.argmax(outputs, axis=-1)), "probabilities": tf.nn.softmax(outputs)}

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        probabilities = outputs["probabilities"]
        if decision.threshold is not None:
            positive = self.label.classes.index(decision.positive)
            is_positive = probabilities[:, positive] >= decision.threshold
            chosen = tf.where(is_positive, np.int64(positive), np.int64(1 - positive))
        elif decision.factors:
            chosen = tf.argmax(probabilities * decision.factors, axis=-1)
        else:
            return outputs
        return outputs | {"label": self._named(chosen), "class": chosen}

    def _named(self, positions: Any) -> Any:
        return tf.gather(tf.constant(self.label.classes, _LABEL_TYPES[type(self.label.classes[0])]), positions)

    def columns(self, batch: Outputs) -> pl.DataFrame:
        probabilities = batch["probabilities"]
        classes = self.label.classes
        chosen = chosen_classes(batch)
        columns: dict[str, Any] = {"prediction": pl.Series(classes).gather(chosen)}
        if len(classes) > MOST_PROBABILITIES:
            columns["probability"] = probabilities[np.arange(len(chosen)), chosen]
        else:
            columns |= {f"probability_{name}": probabilities[:, code] for code, name in enumerate(classes)}
        return pl.DataFrame(columns)

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return ClassificationOutcome(self.label, split, classes, batches)


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def accuracy(labels: Any, logits: Any) -> Any:
    """Return 1 where the likeliest class is the label, and 0 elsewhere."""
    return tf.cast(tf.argmax(logits, axis=-1) == labels, tf.float32)
