"""The stock forecaster."""

from typing import Any

import keras
import numpy as np
from keras import ops

from headrace.kinds.series.window_inputs import WILD, WindowInputs
from headrace.kinds.table.layers import encode_slots

MEMBERS = 4
_MAX_SUMMARY_WIDTH = 512


def network(inputs: WindowInputs, stored: Any, units: int) -> Any:
    """An MLP reads the window and gives each step a vector. A small network that all steps share joins that to what is
    known of the step, and corrects a linear autoregression. It is an ensemble, as a table's network is."""
    horizon, scaled, dense = inputs.info.window.horizon, inputs.scaled(stored), keras.layers.Dense
    past = scaled.past
    if inputs.scale.wanders:  # the further back, the larger its changes
        past = ops.divide(past, np.sqrt(np.arange(inputs.lookback, 0, -1, dtype="f") / horizon).clip(1))
    parts, steps = [ops.clip(past, -WILD, WILD), *scaled.size], inputs.step_inputs(stored, scaled)
    if len(inputs.info.features) > 1:
        # Few ramps: a slow column, such as the weather, would else tell the training days apart.
        rows = encode_slots(stored[:, : inputs.lookback, 1:], inputs.info.features[1:], inputs.training_examples // 4)
        parts += [_summary(rows), rows[:, -1]]
    parts += [_summary(ops.concatenate(steps, axis=-1))] if steps and horizon > 1 else [each[:, 0] for each in steps]
    seen, per_member = ops.concatenate(parts, axis=-1), keras.layers.EinsumDense
    spread = keras.initializers.RandomNormal(0, 1)
    hidden = per_member("bi,mi->bmi", (MEMBERS, seen.shape[-1]), kernel_initializer=spread)(seen)
    for width in (128, 128):
        hidden = dense(width, activation="gelu")(hidden)
    width = max(16, 128 // horizon)
    vectors = keras.layers.Reshape((MEMBERS, horizon, width))(dense(horizon * width)(hidden))
    linear = ops.expand_dims(dense(horizon, kernel_initializer="zeros", dtype="float32")(past), -1)
    sizes = [ops.repeat(ops.expand_dims(2 * each, 1), horizon, axis=1) for each in scaled.size]
    shared = ops.expand_dims(dense(64)(ops.concatenate([linear, *steps, *sizes], axis=-1)), 1)
    hidden = ops.cast(ops.gelu(dense(64, use_bias=False)(vectors) + shared), "float32")
    shape = (MEMBERS, units // horizon, horizon)
    outputs = per_member("bmhi,mio->bmoh", shape, kernel_initializer="zeros", dtype="float32")(hidden)
    firsts = np.array([0, *(level - 0.5 for level in inputs.label.quantiles)], np.float32)[:, None]
    outputs = ops.add(outputs + ops.reshape(linear, (-1, 1, 1, horizon)), firsts)
    centre, unit = (ops.expand_dims(each, 1) for each in (scaled.centre, scaled.unit))
    return centre + ops.reshape(outputs, (-1, MEMBERS, units)) * unit


def first_network(encoded: Any, units: int, step: float) -> Any:
    """The first recipe, for the checkpoints and the `start_from` models that users have stored."""
    lookback, last = encoded.shape[1], encoded[:, -1, :1]
    changes = (encoded[:, :, 0] - last) / step
    changes = ops.divide(changes, np.sqrt(np.arange(lookback, 0, -1, dtype="f")).clip(1, max(1, 1 / step)))
    parts = [changes]
    if encoded.shape[-1] > 1:
        rows = encoded[:, :, 1:]
        parts += [_summary(rows), rows[:, -1]]
    hidden = ops.concatenate(parts, axis=-1)
    for width in (256, 128):
        hidden = keras.layers.Dense(width, activation="relu")(hidden)
    inputs = ops.concatenate([ops.cast(hidden, "float32"), changes], axis=-1)
    return last + keras.layers.Dense(units, kernel_initializer="zeros", dtype="float32")(inputs) * step


def _summary(rows: Any) -> Any:
    """A few numbers for each row, end to end."""
    width = int(np.clip(_MAX_SUMMARY_WIDTH // rows.shape[1], 1, 4))
    return keras.layers.Flatten(dtype="float32")(keras.layers.Dense(width, dtype="float32")(rows))
