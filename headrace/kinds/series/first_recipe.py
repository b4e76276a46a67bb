"""The first stock forecaster, for the checkpoints and the `start_from` models that users have stored."""

from typing import Any

import keras
import numpy as np
from keras import ops


def network(encoded: Any, units: int, step: float) -> Any:
    """An MLP beside a linear autoregression, on the change from the last value."""
    lookback, last = encoded.shape[1], encoded[:, -1, :1]
    changes = (encoded[:, :, 0] - last) / step
    changes = ops.divide(changes, np.sqrt(np.arange(lookback, 0, -1, dtype="f")).clip(1, max(1, 1 / step)))
    parts = [changes]
    if encoded.shape[-1] > 1:
        rows = encoded[:, :, 1:]
        summary = keras.layers.Dense(int(np.clip(512 // lookback, 1, 4)), dtype="float32")(rows)
        parts += [keras.layers.Flatten(dtype="float32")(summary), rows[:, -1]]
    hidden = ops.concatenate(parts, axis=-1)
    for width in (256, 128):
        hidden = keras.layers.Dense(width, activation="relu")(hidden)
    inputs = ops.concatenate([ops.cast(hidden, "float32"), changes], axis=-1)
    return last + keras.layers.Dense(units, kernel_initializer="zeros", dtype="float32")(inputs) * step
