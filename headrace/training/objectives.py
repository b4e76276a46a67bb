"""Each task's loss and running metrics, one number for each example."""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.data.pictures.masks import IGNORED
from headrace.data.target import Target
from headrace.errors import HeadraceError, suggest
from headrace.training.loop import PerExample


def stock_loss(target: Target, smoothing: float = 0.0) -> PerExample:
    if smoothing and target.task == "classification":
        return lambda labels, logits: (
            (1 - smoothing) * _cross_entropy(labels, logits)
            - smoothing * tf.reduce_mean(tf.nn.log_softmax(logits), axis=-1)
        )
    return {"regression": _squared_error, "classification": _cross_entropy, "segmentation": _mask_loss}[target.task]


def running_metrics(target: Target) -> dict[str, PerExample]:
    if target.task == "segmentation":
        return {"accuracy": over_labelled_pixels(_accuracy)}
    return {} if target.task == "regression" else {"accuracy": _accuracy}


def mean_per_example(function: PerExample) -> PerExample:
    def averaged(labels: Any, outputs: Any) -> Any:
        values = function(labels, outputs)
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return averaged


def over_labelled_pixels(function: PerExample) -> PerExample:
    """Average a value for each pixel over those that are labelled. The others are passed as class 0."""

    def averaged(masks: Any, logits: Any) -> Any:
        known, labels = _labelled(masks)
        values = function(labels, logits)
        if values.shape != known.shape:
            return values
        return tf.reduce_sum(values * known, axis=(1, 2)) / tf.maximum(tf.reduce_sum(known, axis=(1, 2)), 1)

    return averaged


def _labelled(masks: Any) -> tuple[Any, Any]:
    labels = tf.cast(masks, tf.int64)
    return tf.cast(labels != IGNORED, tf.float32), tf.where(labels == IGNORED, tf.zeros_like(labels), labels)


def _mask_loss(masks: Any, logits: Any) -> Any:
    """Cross-entropy plus soft Dice, which weighs each class in an image alike however few its pixels."""
    known, labels = _labelled(masks)
    # Classes first: ops over a short last axis are several times slower on a CPU.
    logits, known = tf.transpose(logits, (0, 3, 1, 2)), known[:, None]
    truth = tf.cast(labels[:, None] == np.arange(logits.shape[1])[:, None, None], tf.float32) * known
    log_chances = logits - tf.reduce_logsumexp(logits, axis=1, keepdims=True)
    chances = tf.exp(log_chances) * known
    actual, said, overlap = (tf.reduce_sum(each, axis=(2, 3)) for each in (truth, chances, truth * chances))
    present = tf.cast(actual > 0, tf.float32)
    dice = tf.reduce_sum(present * (1 - (2 * overlap + 1) / (actual + said + 1)), 1)
    entropy = -tf.reduce_sum(truth * log_chances, axis=(1, 2, 3))
    return entropy / tf.maximum(tf.reduce_sum(actual, 1), 1) + dice / tf.maximum(tf.reduce_sum(present, 1), 1)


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
    return tf.cast(tf.argmax(logits, axis=-1) == labels, tf.float32)
