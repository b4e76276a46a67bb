"""An array's encoding, and a convolutional network along its time axis."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.kinds.arrays.kind import ArraysManifest
from headrace.kinds.encoding import Defaults, Encoding, batch_for, epochs_for, standardise


class ArraysEncoding(Encoding[ArraysManifest]):
    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 40_000, 20, 100)
        batch_size = batch_for(self.training_examples, 16, 128)
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.1, patience=self.default_patience)

    def stored_input(self) -> Any:
        return keras.Input(self.info.array.shape, name="array")

    def encode(self, stored: Any) -> Any:
        """Time first, all other axes as standardised channels, and zero for padding."""
        steps = ops.moveaxis(stored, axis + 1, 1) if (axis := self.info.array.time_axis) else stored
        steps = keras.layers.Reshape((self.info.array.length, -1))(steps)
        scaled = standardise(steps, self.info.array)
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
        if self.info.array.fixed:  # the axis may not be time at all, so position may matter
            pooled.append(keras.layers.Dense(128, activation="relu")(keras.layers.Flatten()(hidden)))
        hidden = keras.layers.Concatenate()(pooled)
        if self.label.classes:
            hidden = keras.layers.LayerNormalization()(hidden)
        return keras.layers.Dense(units, kernel_initializer="zeros")(hidden)

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        axis, length = self.info.array.time_axis + 1, self.info.array.length
        kept = raw["array"][(slice(None),) * axis + (slice(length),)]
        padding = [
            [0, length - tf.shape(kept)[axis] if each == axis else 0] for each in range(len(self.info.array.shape) + 1)
        ]
        return tf.ensure_shape(tf.pad(kept, padding, constant_values=np.nan), [None, *self.info.array.shape])
