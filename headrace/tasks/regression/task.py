"""Regression's loss and outputs.

A network learns the standardised label. Its outputs are the mean of each of an example's values, and then the same for
each quantile.
"""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.dataset import Examples, Split
from headrace.datasets.label import Label
from headrace.tasks.decision import Decision, DecisionSettings, Scored
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.regression.outcome import (
    RegressionOutcome,
    fitted_widening,
    predicted_columns,
    quantile_name,
    widened,
)
from headrace.tasks.task import PerExample, Task


class Regression(Task):
    """Predicts numbers by their squared error, and any quantiles by their pinball loss."""

    loss_name = "mean squared error"
    objective = "squared_error"
    loss_caption = "On the standardised label."
    takes_quantiles = True
    sized = False  # whether an example's labels are followed by the unit that its errors count in

    def examples(self, split: Split) -> Examples:
        return _Standardised(split, self.label, self.sized)

    def loss(self, smoothing: float = 0.0) -> PerExample:
        levels = np.array(self.label.quantiles, np.float32)[:, None]

        def loss(labels: Any, outputs: Any) -> Any:
            errors = self._values(labels)[:, None] - self._by_part(outputs)
            if self.sized:
                errors = errors / labels[:, None, -1:]
            squared = tf.reduce_mean(tf.square(errors[:, 0]), axis=-1)
            if not len(levels):
                return squared
            pinball = tf.maximum(levels * errors[:, 1:], (levels - 1) * errors[:, 1:])
            return squared + 2 * tf.reduce_mean(pinball, axis=(1, 2))

        return loss

    def user_loss(self, checked_on: Callable[[np.ndarray], PerExample], labels: np.ndarray) -> PerExample:
        loss = checked_on(self._values(labels))
        return lambda labels, outputs: loss(self._values(labels), outputs)

    def _values(self, labels: Any) -> Any:
        """Return the labels without the unit that follows them in a `sized` task."""
        return labels[:, :-1] if self.sized else labels

    def _by_part(self, outputs: Any) -> Any:
        """Reshape the network's outputs to batch × (the mean, then each quantile) × values."""
        parts = 1 + len(self.label.quantiles)
        return tf.reshape(outputs, (-1, parts, outputs.shape[-1] // parts))

    def last_layer(self) -> Any:
        return keras.layers.Rescaling(self.label.std, self.label.mean, name="value")

    def keras_outputs(self, outputs: Any) -> Any:
        if self.label.quantiles:
            outputs = outputs[:, : outputs.shape[-1] // (1 + len(self.label.quantiles))]
        values = self.last_layer()(outputs)
        return keras.layers.ReLU()(values) if self.label.stops_at_zero else values

    def outputs(self, outputs: Any) -> dict[str, Any]:
        values = tf.cast(self._by_part(outputs), tf.float64) * self.label.std + self.label.mean
        if values.shape[-1] == 1:
            values = values[:, :, 0]
        if not self.label.quantiles:
            return {"value": values[:, 0]}
        # Sorted, so that no quantile passes another.
        ordered = tf.unstack(tf.sort(values[:, 1:], axis=1), len(self.label.quantiles), axis=1)
        return {"value": values[:, 0], **dict(zip(map(quantile_name, self.label.quantiles), ordered, strict=True))}

    def decide(self, settings: DecisionSettings, validation: Callable[[], Scored]) -> Decision | None:
        if not self.label.quantiles:
            return Decision() if self.label.stops_at_zero else None
        scored = validation()
        outputs = {name: tensor.numpy() for name, tensor in self.outputs(scored.outputs).items()}
        standardised = self._values(scored.labels) if len(scored.labels) else scored.labels
        actual = standardised.astype(np.float64).reshape(outputs["value"].shape) * self.label.std + self.label.mean
        return self.calibration(outputs, actual, scored)

    def calibration(self, outputs: dict[str, np.ndarray], actual: np.ndarray, scored: Scored) -> Decision:
        """Return how the quantiles are to be moved, given the outputs and the labels of the validation split."""
        lowest = 1e-6 * (self.label.std + abs(self.label.mean)) if self.label.stops_at_zero else -np.inf  # 0, rounded
        return Decision(widening=fitted_widening(outputs, actual, scored.weights, lowest))

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        outputs = widened(outputs, decision.widening)
        if not self.label.stops_at_zero:
            return outputs
        return {name: tf.nn.relu(values) for name, values in outputs.items()}

    def columns(self, batch: Outputs) -> pl.DataFrame:
        return pl.DataFrame(predicted_columns(batch))

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return RegressionOutcome(self.label, split, batches)


class _Standardised:
    """A split's examples with standardised labels, each followed by the unit of its errors if `sized`."""

    def __init__(self, split: Split, label: Label, sized: bool) -> None:
        self._split = split
        self._label = label
        self._sizes = None
        if sized:
            self._sizes = split.array("sizes") if split.has("sizes") else np.full(len(split), label.std)

    def __len__(self) -> int:
        return len(self._split)

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, values = self._split.gather(indices)
        scaled = ((values - self._label.mean) / self._label.std).reshape(*indices.shape, -1)
        if self._sizes is not None:
            scaled = np.concatenate([scaled, self._sizes[indices][..., None] / self._label.std], axis=-1)
        return features, scaled.astype(np.float32)
