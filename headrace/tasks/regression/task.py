"""Regression's loss and outputs. A network learns the standardised label."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.dataset import Examples, Split
from headrace.datasets.label import Label
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.regression.outcome import RegressionOutcome, numbered_columns
from headrace.tasks.task import PerExample, Task


class Regression(Task):
    loss_name = "mean squared error"
    objective = "squared_error"
    loss_caption = "On the standardised label."

    def examples(self, split: Split) -> Examples:
        return _Standardised(split, self.label)

    def loss(self, smoothing: float = 0.0) -> PerExample:
        return lambda labels, outputs: tf.reduce_mean(tf.square(outputs - labels), axis=-1)

    def last_layer(self) -> Any:
        return keras.layers.Rescaling(self.label.std, self.label.mean, name="value")

    def outputs(self, outputs: Any) -> dict[str, Any]:
        values = outputs[:, 0] if outputs.shape[-1] == 1 else outputs
        return {"value": tf.cast(values, tf.float64) * self.label.std + self.label.mean}

    def columns(self, batch: Outputs) -> pl.DataFrame:
        return pl.DataFrame(numbered_columns("prediction", batch["value"]))

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return RegressionOutcome(self.label, split, batches)


class _Standardised:
    def __init__(self, split: Split, label: Label) -> None:
        self._split = split
        self._label = label

    def __len__(self) -> int:
        return len(self._split)

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, values = self._split.gather(indices)
        scaled = (values - self._label.mean) / self._label.std
        return features, scaled.reshape(*indices.shape, -1).astype(np.float32)
