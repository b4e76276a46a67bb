"""The encoding of a series' windows: for the stock forecasters, for a user's own network, and as columns for trees."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.kinds.encoding import Defaults, Encoding, NetworkConfig, TreeInput, batch_for, epochs_for
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.statistics import WANDERING
from headrace.kinds.series.task import ROUGHNESS, roughness
from headrace.kinds.series.window_inputs import WILD, Scaled, WindowInputs
from headrace.kinds.table.encoding import columns_to_slots, encode_slots, tree_columns
from headrace.kinds.table.features import slot_count

_MAX_SUMMARY_WIDTH = 512
_MAX_EARLIER_CELLS = 48  # that trees see of the other columns, beside the last row
_STEPS_IN_A_BATCH = 16_384


class SeriesEncoding(Encoding[SeriesManifest]):
    """A window's rows as channels, with the label first."""

    dense = True
    tree_columns = "scaled_window"

    @property
    def _inputs(self) -> WindowInputs:
        return WindowInputs(self.info, self.config.sized_for)

    @property
    def units(self) -> int:
        return self.info.window.horizon * (1 + len(self.label.quantiles))

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 1_000_000, 15, 60)
        largest_batch = max(16, _STEPS_IN_A_BATCH // self.info.window.horizon)
        batch_size = min(batch_for(self.training_examples, 16, 512), largest_batch)
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.3)

    def model_fn_defaults(self) -> Defaults:
        return Defaults(60, batch_for(self.training_examples, 16, 512), learning_rate=2e-3, weight_decay=0.3)

    def stock_config(self) -> NetworkConfig:
        return replace(super().stock_config(), architecture="stepwise_ensemble", widths=[128, 128], members=4)

    def stored_input(self) -> Any:
        return keras.Input((self.info.window.rows, slot_count(self.info.features)), name="features")

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        info = self.info
        window = info.window
        if not window.known:
            return columns_to_slots(module, info.features, raw)
        padded = {
            feature.input: tf.pad(raw[feature.input], [(0, 0), (0, window.rows - info.rows_of(feature))])
            for feature in info.features
        }
        shown = (np.arange(window.rows) < window.lookback)[:, None] | np.array(info.known_slots)
        return tf.where(shown, columns_to_slots(module, info.features, padded), 0.0)

    def serve(self, module: Any, model: Any, raw: dict[str, Any]) -> dict[str, Any]:
        outputs = super().serve(module, model, raw)
        if self.label.quantiles:
            outputs[ROUGHNESS] = roughness(raw[self.info.features[0].input], self.info.season)
        return outputs

    def encode(self, stored: Any) -> Any:
        """Return batch × rows × channels. Channel 0 is the label's past, and its last value in any forecast steps."""
        features = self.info.features
        sized_for = self.config.sized_for
        label = self._inputs.past(stored)
        if self.info.window.known:
            label = ops.concatenate([label, ops.repeat(label[:, -1:], self.info.window.horizon, axis=1)], axis=1)
        label = ops.expand_dims(label, -1)
        if self._inputs.step >= WANDERING:
            return ops.concatenate([label, encode_slots(stored, features, sized_for)], axis=-1)
        if len(features) == 1:
            return label
        return ops.concatenate([label, encode_slots(stored[:, :, 1:], features[1:], sized_for)], axis=-1)

    def stock_input(self, stored: Any) -> Any:
        """Return the stored window for the ensemble, which scales it itself so that it can scale its outputs back."""
        return self.encode(stored) if self.config.architecture == "mlp" else stored

    def stock_network(self, encoded: Any, units: int) -> Any:
        if self.config.architecture == "mlp":
            return _mlp(encoded, units, self.config.widths, self._inputs.step)
        return _stepwise_ensemble(self._inputs, encoded, units, self.config.widths, self.config.members)

    def tree_input(self, stored: Any) -> TreeInput:
        return _tree_input(self._inputs, stored)


# The stock networks


def _stepwise_ensemble(inputs: WindowInputs, stored: Any, units: int, widths: list[int], members: int) -> Any:
    """Apply the stock forecaster to stored windows, and return batch × members × units.

    An MLP reads the window and gives each forecast step a vector. A small network that all steps share joins that to
    what is known of the step, and corrects a linear autoregression. As in a table's network, the members share all but
    their first and last layers.
    """
    dense = keras.layers.Dense
    per_member = keras.layers.EinsumDense
    horizon = inputs.info.window.horizon
    scaled = inputs.scaled(stored)
    past = scaled.past
    if inputs.scale.wanders:  # the further back, the larger its changes
        past = ops.divide(past, np.sqrt(np.arange(inputs.lookback, 0, -1, dtype="f") / horizon).clip(1))
    steps = inputs.step_inputs(stored, scaled)
    window = _window_vector(inputs, stored, scaled, past, steps)

    spread = keras.initializers.RandomNormal(0, 1)
    hidden = per_member("bi,mi->bmi", (members, window.shape[-1]), kernel_initializer=spread)(window)
    for width in widths:
        hidden = dense(width, activation="gelu")(hidden)
    step_width = max(16, 128 // horizon)
    step_vectors = keras.layers.Reshape((members, horizon, step_width))(dense(horizon * step_width)(hidden))

    linear = ops.expand_dims(dense(horizon, kernel_initializer="zeros", dtype="float32")(past), -1)
    sizes = [ops.repeat(ops.expand_dims(2 * size, 1), horizon, axis=1) for size in scaled.size]
    known_of_step = ops.expand_dims(dense(64)(ops.concatenate([linear, *steps, *sizes], axis=-1)), 1)
    hidden = ops.cast(ops.gelu(dense(64, use_bias=False)(step_vectors) + known_of_step), "float32")
    shape = (members, units // horizon, horizon)
    corrections = per_member("bmhi,mio->bmoh", shape, kernel_initializer="zeros", dtype="float32")(hidden)

    # The quantiles start in their order, around the mean.
    offsets = np.array([0, *(level - 0.5 for level in inputs.label.quantiles)], np.float32)[:, None]
    outputs = ops.add(corrections + ops.reshape(linear, (-1, 1, 1, horizon)), offsets)
    centre = ops.expand_dims(scaled.centre, 1)
    unit = ops.expand_dims(scaled.unit, 1)
    return centre + ops.reshape(outputs, (-1, members, units)) * unit


def _window_vector(inputs: WindowInputs, stored: Any, scaled: Scaled, past: Any, steps: list[Any]) -> Any:
    """Join the label's `past`, the other columns and what is known of the forecast `steps` into one vector."""
    parts = [ops.clip(past, -WILD, WILD), *scaled.size]
    other_features = inputs.info.features[1:]
    if other_features:
        # Few ramps: a slow column, such as the weather, would else tell the training days apart.
        rows = encode_slots(stored[:, : inputs.lookback, 1:], other_features, inputs.sized_for // 4)
        parts += [_summary(rows), rows[:, -1]]
    if steps and inputs.info.window.horizon > 1:
        parts.append(_summary(ops.concatenate(steps, axis=-1)))
    else:
        parts += [step[:, 0] for step in steps]
    return ops.concatenate(parts, axis=-1)


def _mlp(encoded: Any, units: int, widths: list[int], step: float) -> Any:
    """Apply an MLP that forecasts the changes from the label's last value, in units of a typical `step`.

    No new training chooses it, but a stored configuration may name it.
    """
    lookback = encoded.shape[1]
    last = encoded[:, -1, :1]
    changes = (encoded[:, :, 0] - last) / step
    changes = ops.divide(changes, np.sqrt(np.arange(lookback, 0, -1, dtype="f")).clip(1, max(1, 1 / step)))
    parts = [changes]
    if encoded.shape[-1] > 1:
        rows = encoded[:, :, 1:]
        parts += [_summary(rows), rows[:, -1]]
    hidden = ops.concatenate(parts, axis=-1)
    for width in widths:
        hidden = keras.layers.Dense(width, activation="relu")(hidden)
    inputs = ops.concatenate([ops.cast(hidden, "float32"), changes], axis=-1)
    return last + keras.layers.Dense(units, kernel_initializer="zeros", dtype="float32")(inputs) * step


def _summary(rows: Any) -> Any:
    """Reduce each row to a few learnt numbers, and join them end to end."""
    width = int(np.clip(_MAX_SUMMARY_WIDTH // rows.shape[1], 1, 4))
    return keras.layers.Flatten(dtype="float32")(keras.layers.Dense(width, dtype="float32")(rows))


# Trees


def _tree_input(inputs: WindowInputs, stored: Any) -> TreeInput:
    """Turn stored windows into columns for trees.

    Trees cannot leave the range that they have seen, so they forecast in each window's own unit, as the network does.
    """
    scaled = inputs.scaled(stored)
    parts = [scaled.past, scaled.past[:, 1:] - scaled.past[:, :-1], *scaled.size]
    spans = [span for span in (3, 7, 12, 24) if span < inputs.lookback]
    parts += [ops.mean(scaled.past[:, -span:], axis=1, keepdims=True) for span in spans]
    rows, known = inputs.known(stored)
    for departures in inputs.departures(rows, known):
        parts.append(ops.reshape(departures, (-1, departures.shape[1] * departures.shape[2])))
    return _with_other_columns(inputs, stored, parts, scaled.centre, scaled.unit)


def _with_other_columns(inputs: WindowInputs, stored: Any, parts: list[Any], start: Any, scale: Any) -> TreeInput:
    """Add the other features' latest rows to the label's columns, and the known features' forecast steps."""
    others = inputs.info.features[1:]
    known = [feature for feature in others if feature.name in inputs.info.window.known]
    lags = min(inputs.lookback, 1 + _MAX_EARLIER_CELLS // slot_count(others)) if others else 0
    rows = [tree_columns(stored[:, inputs.lookback - lag, 1:], others) for lag in range(1, 1 + lags)]
    if known:
        future = tf.gather(stored[:, inputs.lookback :], np.flatnonzero(inputs.info.known_slots), axis=-1)
        rows += [tree_columns(future[:, step], known) for step in range(inputs.info.window.horizon)]
    categorical: list[int] = []
    for row in rows:
        columns_before = sum(part.shape[1] for part in parts)
        categorical += [columns_before + position for position in row.categorical]
        parts.append(row.columns)
    return TreeInput(ops.concatenate(parts, axis=1), start, tuple(categorical), scale)
