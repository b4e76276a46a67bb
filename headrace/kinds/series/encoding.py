"""A window's encoding, and the stock forecaster."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.kinds.encoding import Defaults, Encoding, TreeInput, batch_for, epochs_for
from headrace.kinds.series import first_recipe
from headrace.kinds.series.calendar import calendar_slots, future_calendar
from headrace.kinds.series.manifest import SeriesManifest, WindowScale
from headrace.kinds.series.scales import WANDERING, window_size
from headrace.kinds.table.features import Feature, slot_count
from headrace.kinds.table.layers import encode_slots
from headrace.kinds.table.ops import columns_to_slots
from headrace.kinds.table.tree_input import tree_columns

_MAX_SUMMARY_WIDTH = 512
_MAX_EARLIER_CELLS = 48  # that trees see of the other columns, beside the last row
_WILD = 8.0  # in a window's own unit


@dataclass(frozen=True)
class _Scaled:
    """The label's past is `centre` + `unit` × `past`, standardised as the label is."""

    past: Any
    centre: Any
    unit: Any
    size: list[Any]  # what the scaling has taken away, within training's range


class SeriesEncoding(Encoding[SeriesManifest]):
    dense = True
    recipe = tree_recipe = 2

    @property
    def lookback(self) -> int:
        return self.info.window.lookback

    @property
    def units(self) -> int:
        return self.info.window.horizon * (1 + len(self.label.quantiles))

    @property
    def _step(self) -> float:
        """A typical change from one row to the next, in standardised units."""
        return self.info.window.typical_change / self.label.std or 1.0

    def defaults(self) -> Defaults:
        batch_size = batch_for(self.training_examples, 16, 512)
        epochs = 60 if self.recipe == 1 else epochs_for(self.training_examples, 1_000_000, 15, 60)
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.3)

    def stored_input(self) -> Any:
        return keras.Input((self.info.window.rows, slot_count(self.info.features)), name="features")

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        info, window = self.info, self.info.window
        if not window.known:
            return columns_to_slots(module, info.features, raw)
        padded = {
            each.input: tf.pad(raw[each.input], [(0, 0), (0, window.rows - info.rows_of(each))])
            for each in info.features
        }
        shown = (np.arange(window.rows) < window.lookback)[:, None] | np.array(info.known_slots)
        return tf.where(shown, columns_to_slots(module, info.features, padded), 0.0)

    def _past(self, stored: Any) -> Any:
        """The label's, standardised as the label is, with gaps filled by its last value."""
        slot, std = self.info.features[0].slots[0], self.label.std
        past = stored[:, : self.lookback, 0] * (slot.scale / std) + (slot.center - self.label.mean) / std
        gaps = ops.isnan(past)
        known = ops.where(gaps, 0.0, past)
        recency = ops.multiply(ops.cast(ops.logical_not(gaps), "float32"), np.arange(1, self.lookback + 1, dtype="f"))
        is_latest = ops.cast(ops.equal(recency, ops.max(recency, axis=1, keepdims=True)), "float32")
        return ops.where(gaps, ops.sum(known * is_latest, axis=1, keepdims=True), known)

    @property
    def _scale(self) -> WindowScale:
        """A dataset of the first release has none."""
        change, label = self._step * self.label.std, self.label
        return self.info.window.scale or WindowScale(
            by="constant",
            factor=change,
            wanders=self._step < WANDERING,
            units=[change, change],
            levels=[label.mean - _WILD * label.std, label.mean + _WILD * label.std],
        )

    def _scaled(self, stored: Any) -> _Scaled:
        past, scale, mean, std = self._past(stored), self._scale, self.label.mean, self.label.std
        centre = past[:, -1:] if scale.wanders else ops.mean(past, axis=1, keepdims=True)
        unit, size = ops.zeros_like(centre) + scale.factor / std, []
        if scale.by != "constant":
            unit = (window_size(scale.by, past + mean / std, ops) + scale.floor / std) * scale.factor
            low, high = np.log(np.array(scale.units) / std).tolist()
            size.append((ops.clip(ops.log(unit), low, high) - (low + high) / 2) * (2 / max(high - low, 1)))
        if not scale.wanders and scale.by != "level":
            size.append(ops.arcsinh(ops.clip(centre, *((each - mean) / std for each in scale.levels))))
        return _Scaled((past - centre) / unit, centre, unit, size)

    def _known(self, stored: Any) -> tuple[Any, list[Feature]]:
        """All rows of the known features, but for the calendar."""
        features, calendar = self.info.features, {at for at, _ in calendar_slots(self.info).values()}
        places = {
            each.name: range(end - each.width, end)
            for each, end in zip(features, accumulate(each.width for each in features), strict=True)
        }
        known = [
            each for each in features if each.name in self.info.window.known and places[each.name][0] not in calendar
        ]
        slots = [stored[:, :, places[each.name].start : places[each.name].stop] for each in known]
        return ops.concatenate(slots, axis=-1) if known else None, known

    def encode(self, stored: Any) -> Any:
        """For a user's network, channel 0 is the label's past, and then its last value for any forecast steps."""
        if self.recipe > 1:
            return stored
        features, label = self.info.features, self._past(stored)
        if self.info.window.known:
            label = ops.concatenate([label, ops.repeat(label[:, -1:], self.info.window.horizon, axis=1)], axis=1)
        label = ops.expand_dims(label, -1)
        if self._step >= WANDERING:
            return ops.concatenate([label, encode_slots(stored, features, self.training_examples)], axis=-1)
        if len(features) == 1:
            return label
        return ops.concatenate([label, encode_slots(stored[:, :, 1:], features[1:], self.training_examples)], axis=-1)

    def stock_network(self, encoded: Any, units: int) -> Any:
        """An MLP reads the window and gives each step a vector. A small network that all steps share joins it to what
        is known of that step, and corrects a linear autoregression."""
        if self.recipe == 1:
            return first_recipe.network(encoded, units, self._step)
        horizon, scaled, dense = self.info.window.horizon, self._scaled(encoded), keras.layers.Dense
        past = scaled.past
        if self._scale.wanders:  # the further back, the larger its changes
            past = ops.divide(past, np.sqrt(np.arange(self.lookback, 0, -1, dtype="f") / horizon).clip(1))
        parts, steps = [ops.clip(past, -_WILD, _WILD), *scaled.size], self._step_inputs(encoded, scaled)
        if len(self.info.features) > 1:
            rows = encode_slots(encoded[:, : self.lookback, 1:], self.info.features[1:], self.training_examples)
            parts += [_summary(rows), rows[:, -1]]
        parts += (
            [_summary(ops.concatenate(steps, axis=-1))] if steps and horizon > 1 else [each[:, 0] for each in steps]
        )
        hidden = ops.concatenate(parts, axis=-1)
        for width in (256, 128):
            hidden = dense(width, activation="gelu")(hidden)
        width = max(16, 128 // horizon)
        vectors = ops.cast(keras.layers.Reshape((horizon, width))(dense(horizon * width)(hidden)), "float32")
        linear = ops.expand_dims(dense(horizon, kernel_initializer="zeros", dtype="float32")(past), -1)
        hidden = dense(64, activation="gelu")(ops.concatenate([vectors, linear, *steps], axis=-1))
        head = dense(units // horizon, kernel_initializer="zeros", dtype="float32")
        outputs = head(ops.cast(hidden, "float32")) + linear
        head.bias.assign([0, *(level - 0.5 for level in self.label.quantiles)])
        return scaled.centre + ops.reshape(ops.swapaxes(outputs, 1, 2), (-1, units)) * scaled.unit

    def _step_inputs(self, stored: Any, scaled: _Scaled) -> list[Any]:
        """Each as batch × horizon × channels."""
        inputs, (rows, known) = future_calendar(stored, self.info), self._known(stored)
        if known:
            renamed = [replace(each, input=f"{each.input}.future") for each in known]
            inputs.append(encode_slots(rows[:, self.lookback :], renamed, self.training_examples))
            inputs += self._departures(rows, known)
        if 1 < (season := self.info.season) <= self.lookback:
            ago = self.lookback + np.arange(self.info.window.horizon) - np.arange(self.lookback)[:, None]
            same = (ago % season == 0).astype(np.float32)
            latest = same * (ago == np.where(same, ago, np.inf).min(axis=0))
            means = [ops.matmul(scaled.past, each / each.sum(axis=0)) for each in (same, latest)]
            inputs.append(ops.clip(ops.stack(means, axis=-1), -_WILD, _WILD))
        return inputs

    def _departures(self, rows: Any, known: list[Feature]) -> list[Any]:
        """A price counts by how it differs from the series' own of late."""
        ends = accumulate(each.width for each in known)
        places = [end - 1 for each, end in zip(known, ends, strict=True) if each.type == "number"]
        if not places:
            return []
        numbers = ops.take(rows, places, axis=-1)
        numbers = ops.where(ops.isnan(numbers), 0.0, numbers)
        slots = [each.slots[0] for each in known if each.type == "number"]
        usual = ops.mean(numbers[:, : self.lookback], axis=1, keepdims=True)
        change = numbers[:, self.lookback :] - usual
        level = ops.abs(ops.add(usual, np.array([each.center / each.scale for each in slots], np.float32)))
        positive = np.array([each.quantiles[0] > 0 for each in slots])
        return [ops.clip(ops.where(positive, 5 * change / (level + 1e-6), change), -_WILD, _WILD)]

    def tree_input(self, stored: Any) -> TreeInput:
        """Trees cannot leave the range that they have seen, so they too forecast in each window's own terms."""
        if self.tree_recipe == 1:
            past = self._past(stored)
            parts = [past[:, :-1] - past[:, -1:], past[:, 1:] - past[:, :-1]]
            parts += [past] if self._step >= WANDERING or self.lookback == 1 else []
            return self._with_other_columns(stored, parts, past[:, -1:], None)
        scaled = self._scaled(stored)
        parts = [scaled.past, scaled.past[:, 1:] - scaled.past[:, :-1], *scaled.size]
        parts += [
            ops.mean(scaled.past[:, -each:], axis=1, keepdims=True) for each in (3, 7, 12, 24) if each < self.lookback
        ]
        rows, known = self._known(stored)
        steps = self._departures(rows, known)
        parts += [ops.reshape(each, (-1, each.shape[1] * each.shape[2])) for each in steps]
        return self._with_other_columns(stored, parts, scaled.centre, scaled.unit)

    def _with_other_columns(self, stored: Any, parts: list[Any], start: Any, scale: Any) -> TreeInput:
        others, categorical = self.info.features[1:], list[int]()
        known = [each for each in others if each.name in self.info.window.known]
        lags = min(self.lookback, 1 + _MAX_EARLIER_CELLS // slot_count(others)) if others else 0
        rows = [tree_columns(stored[:, self.lookback - lag, 1:], others) for lag in range(1, 1 + lags)]
        if known:
            future = tf.gather(stored[:, self.lookback :], np.flatnonzero(self.info.known_slots), axis=-1)
            rows += [tree_columns(future[:, step], known) for step in range(self.info.window.horizon)]
        for row in rows:
            categorical += [sum(each.shape[1] for each in parts) + at for at in row.categorical]
            parts.append(row.columns)
        return TreeInput(ops.concatenate(parts, axis=1), start, tuple(categorical), scale)


def _summary(rows: Any) -> Any:
    """A few numbers for each row, end to end."""
    width = int(np.clip(_MAX_SUMMARY_WIDTH // rows.shape[1], 1, 4))
    return keras.layers.Flatten(dtype="float32")(keras.layers.Dense(width, dtype="float32")(rows))
