"""Arrays with one axis of any length, such as spectrograms."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.data.arrays.npy import fit_length
from headrace.data.arrays.serving import arrays_of
from headrace.data.dataset import Split
from headrace.training.kinds.base import Defaults, Kind, batch_for, epochs_for, standardise

_SERVING_VALUES = 2_000_000


class ArraysKind(Kind):
    @property
    def _shape(self) -> list[int]:
        return list(self.dataset["array"]["shape"])

    @property
    def _axis(self) -> int:
        return int(self.dataset["array"]["time_axis"])

    @property
    def _open_shape(self) -> list[int | None]:
        return [None if axis == self._axis else size for axis, size in enumerate(self._shape)]

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 40_000, 20, 100)
        batch_size = batch_for(self.training_examples, 16, 128)
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.1, patience=self.default_patience)

    def stored_input(self) -> Any:
        return keras.Input(self._shape, name="array")

    def encode(self, stored: Any) -> Any:
        """Time first, all other axes as standardised channels, and zero for padding."""
        steps = ops.moveaxis(stored, self._axis + 1, 1) if self._axis else stored
        steps = keras.layers.Reshape((self._shape[self._axis], -1))(steps)
        scaled = standardise(steps, self.dataset["array"])
        return ops.where(ops.isnan(scaled), 0.0, scaled)

    def stock_network(self, encoded: Any, units: int) -> Any:
        def convolve(hidden: Any, width: int, kernel: int, strides: int) -> Any:
            layer = keras.layers.Conv1D(
                width, kernel, strides, "same", activation="relu", kernel_initializer="he_normal"
            )
            return layer(hidden)

        hidden = encoded
        while hidden.shape[1] > 512:  # raw signals are long and narrow
            hidden = convolve(hidden, 32, 15, 4)
        hidden = convolve(hidden, 64, 5, 1)
        for width in (64, 96, 128):
            hidden = convolve(hidden, width, 5, 2)
        while hidden.shape[1] > 24:
            hidden = convolve(hidden, 128, 3, 2)
        pooled = [keras.layers.GlobalAveragePooling1D()(hidden), keras.layers.GlobalMaxPooling1D()(hidden)]
        if self.dataset["array"]["fixed"]:  # the axis may not be time at all, so position may matter
            pooled.append(keras.layers.Dense(128, activation="relu")(keras.layers.Flatten()(hidden)))
        hidden = keras.layers.Concatenate()(pooled)
        if self.target.classes:
            hidden = keras.layers.LayerNormalization()(hidden)
        return keras.layers.Dense(units, kernel_initializer="zeros")(hidden)

    def inputs(self) -> list[dict[str, Any]]:
        return [
            {"name": "array", "type": "array", "dtype": "float32", "shape": [None, *self._open_shape], "missing": "NaN"}
        ]

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        axis, length = self._axis + 1, self._shape[self._axis]
        kept = raw["array"][(slice(None),) * axis + (slice(length),)]
        padding = [[0, length - tf.shape(kept)[axis] if each == axis else 0] for each in range(len(self._shape) + 1)]
        return tf.ensure_shape(tf.pad(kept, padding, constant_values=np.nan), [None, *self._shape])

    def feed(self, data: Any) -> Iterator[dict[str, Any]]:
        arrays = arrays_of(data, self.dataset["array"]["path"], self._open_shape)
        while batch := list(islice(arrays, self._batch_size)):
            yield {"array": np.stack([fit_length(each, self._axis, self._shape[self._axis]) for each in batch])}

    def raw_batches(self, split: Split) -> Iterator[dict[str, Any]]:
        for start in range(0, len(split), self._batch_size):
            yield {"array": split.features[start : start + self._batch_size]}

    @property
    def _batch_size(self) -> int:
        return max(1, _SERVING_VALUES // math.prod(self._shape))
