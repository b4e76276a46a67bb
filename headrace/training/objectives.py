"""Each task's loss and running metrics, one number for each example."""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.data.target import Target
from headrace.errors import HeadraceError, suggest
from headrace.training.loop import PerExample


def stock_loss(target: Target) -> PerExample:
    return _squared_error if target.task == "regression" else _cross_entropy


def running_metrics(target: Target) -> dict[str, PerExample]:
    return {} if target.task == "regression" else {"accuracy": _accuracy}


def with_class_weights(loss: PerExample, target: Target, weights: dict[str, float] | None) -> PerExample:
    """Weigh each example by its class. Without `weights`, every class counts the same in total."""
    if target.task != "classification":
        raise HeadraceError(f"`class_weights` is for classification, and this task is {target.task}.")
    counts, names = np.array(target.counts), [str(each).lower() for each in target.classes]
    if weights is None:
        by_class = 1 / np.maximum(counts, 1)
    else:
        given = {name.lower(): weight for name, weight in weights.items()}
        if unknown := [name for name in given if name not in names]:
            raise HeadraceError(
                f"`class_weights` names no class '{unknown[0]}'.{suggest(unknown[0], names, 'The classes')}"
            )
        by_class = np.array([given.get(name, 1.0) for name in names])
    scaled = (by_class * counts.sum() / (by_class @ counts)).astype(np.float32)
    return lambda labels, outputs: loss(labels, outputs) * tf.gather(scaled, labels)


def _cross_entropy(labels: Any, logits: Any) -> Any:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def _squared_error(labels: Any, outputs: Any) -> Any:
    return tf.reduce_mean(tf.square(outputs - labels), axis=-1)


def _accuracy(labels: Any, logits: Any) -> Any:
    return tf.cast(tf.argmax(logits, axis=-1, output_type=tf.int32) == labels, tf.float32)
