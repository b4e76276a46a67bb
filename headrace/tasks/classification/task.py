"""Classification's loss and outputs."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.dataset import Split
from headrace.errors import HeadraceError, suggest
from headrace.tasks.classification.outcome import MOST_PROBABILITIES, ClassificationOutcome, chosen_classes
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.task import PerExample, Task

_LABEL_TYPES = {bool: tf.bool, int: tf.int64, float: tf.float64, str: tf.string}


class Classification(Task):
    loss_name = "cross-entropy"

    def loss(self, smoothing: float = 0.0) -> PerExample:
        def smoothed(labels: Any, logits: Any) -> Any:
            plain = (1 - smoothing) * _cross_entropy(labels, logits)
            return plain - smoothing * tf.reduce_mean(tf.nn.log_softmax(logits), axis=-1)

        return smoothed if smoothing else _cross_entropy

    def weighted(self, loss: PerExample, weights: dict[str, float] | None) -> PerExample:
        """Weigh each example by its class. Without `weights`, every class counts the same in total."""
        counts, names = self.label.sizes, [str(each).lower() for each in self.label.classes]
        if weights is None:
            by_class = 1 / np.where(counts > 0, counts, 1)
        else:
            given = {name.lower(): weight for name, weight in weights.items()}
            if unknown := [name for name in given if name not in names]:
                raise HeadraceError(
                    f"`class_weights` names no class '{unknown[0]}'.{suggest(unknown[0], names, 'The classes')}"
                )
            by_class = np.array([given.get(name, 1.0) for name in names])
        scaled = (by_class * counts.sum() / (by_class @ counts)).astype(np.float32)
        return lambda labels, outputs: loss(labels, outputs) * tf.gather(scaled, labels)

    def running_metrics(self) -> dict[str, PerExample]:
        return {"accuracy": accuracy}

    def last_layer(self) -> Any:
        return keras.layers.Softmax(name="probabilities")

    def outputs(self, outputs: Any) -> dict[str, Any]:
        classes = tf.constant(self.label.classes, _LABEL_TYPES[type(self.label.classes[0])])
        return {"label": tf.gather(classes, tf.argmax(outputs, axis=-1)), "probabilities": tf.nn.softmax(outputs)}

    def columns(self, batch: Outputs) -> pl.DataFrame:
        chances, classes = batch["probabilities"], self.label.classes
        labels = {"prediction": pl.Series(classes).gather(chosen := chosen_classes(batch))}
        if len(classes) > MOST_PROBABILITIES:
            return pl.DataFrame({**labels, "probability": chances[np.arange(len(chosen)), chosen]})
        return pl.DataFrame(labels | {f"probability_{name}": chances[:, code] for code, name in enumerate(classes)})

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return ClassificationOutcome(self.label, split, classes, batches)


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def accuracy(labels: Any, logits: Any) -> Any:
    return tf.cast(tf.argmax(logits, axis=-1) == labels, tf.float32)
