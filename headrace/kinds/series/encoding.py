"""A window's encoding, and the stock forecaster."""

from typing import Any

import keras
import numpy as np
from keras import ops

from headrace.kinds.encoding import Defaults, Encoding, TreeInput, batch_for
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.table.features import slot_count
from headrace.kinds.table.layers import encode_slots
from headrace.kinds.table.ops import columns_to_slots
from headrace.kinds.table.tree_input import tree_columns

# Below this ratio of a step to the overall spread, a series wanders: its level will leave the range seen
# in training, so only its changes are learnt from.
_WANDERING = 0.15
_MAX_SUMMARY_WIDTH = 512
_MAX_EARLIER_CELLS = 48  # that trees see of the other columns, beside the last row


class SeriesEncoding(Encoding[SeriesManifest]):
    dense = True

    @property
    def lookback(self) -> int:
        return self.info.window.lookback

    @property
    def units(self) -> int:
        return self.info.window.horizon

    @property
    def _step(self) -> float:
        """A typical change from one row to the next, in standardised units."""
        return self.info.window.typical_change / self.label.std or 1.0

    def defaults(self) -> Defaults:
        batch_size = batch_for(self.training_examples, 16, 512)
        return Defaults(epochs=60, batch_size=batch_size, learning_rate=2e-3, weight_decay=0.3)

    def stored_input(self) -> Any:
        return keras.Input((self.lookback, slot_count(self.info.features)), name="features")

    def _past(self, stored: Any) -> Any:
        """The label's, standardised as the label is, with gaps filled by its last value."""
        slot = self.info.features[0].slots[0]
        past = stored[:, :, 0] * (slot.scale / self.label.std) + (slot.center - self.label.mean) / self.label.std
        gaps = ops.isnan(past)
        known = ops.where(gaps, 0.0, past)
        recency = ops.multiply(ops.cast(ops.logical_not(gaps), "float32"), np.arange(1, self.lookback + 1, dtype="f"))
        is_latest = ops.cast(ops.equal(recency, ops.max(recency, axis=1, keepdims=True)), "float32")
        return ops.where(gaps, ops.sum(known * is_latest, axis=1, keepdims=True), known)

    def encode(self, stored: Any) -> Any:
        """Channel 0 is the label's past."""
        features, label = self.info.features, ops.expand_dims(self._past(stored), -1)
        if self._step >= _WANDERING:
            return ops.concatenate([label, encode_slots(stored, features, self.training_examples)], axis=-1)
        if len(features) == 1:
            return label
        return ops.concatenate([label, encode_slots(stored[:, :, 1:], features[1:], self.training_examples)], axis=-1)

    def stock_network(self, encoded: Any, units: int) -> Any:
        """An MLP beside a linear autoregression. Both start at zero, so training starts from the last value."""
        last = encoded[:, -1, :1]
        changes = (encoded[:, :, 0] - last) / self._step
        # The further back, the larger a wandering series' changes.
        changes = ops.divide(
            changes, np.sqrt(np.arange(self.lookback, 0, -1, dtype="f")).clip(1, max(1, 1 / self._step))
        )
        parts = [changes]
        if encoded.shape[-1] > 1:
            rows = encoded[:, :, 1:]
            summary = keras.layers.Dense(int(np.clip(_MAX_SUMMARY_WIDTH // self.lookback, 1, 4)), dtype="float32")(rows)
            parts += [keras.layers.Flatten(dtype="float32")(summary), rows[:, -1]]
        hidden = ops.concatenate(parts, axis=-1)
        for width in (256, 128):
            hidden = keras.layers.Dense(width, activation="relu")(hidden)
        inputs = ops.concatenate([ops.cast(hidden, "float32"), changes], axis=-1)
        return last + keras.layers.Dense(units, kernel_initializer="zeros", dtype="float32")(inputs) * self._step

    def tree_input(self, stored: Any) -> TreeInput:
        """Trees cannot leave the range that they have seen, so they too forecast the change from the last value."""
        past, others = self._past(stored), self.info.features[1:]
        parts, categorical = [past[:, :-1] - past[:, -1:], past[:, 1:] - past[:, :-1]], list[int]()
        if self._step >= _WANDERING or self.lookback == 1:
            parts.append(past)
        for lag in range(1, 1 + min(self.lookback, 1 + _MAX_EARLIER_CELLS // slot_count(others))) if others else ():
            row, before = tree_columns(stored[:, -lag, 1:], others), sum(each.shape[1] for each in parts)
            categorical += [before + at for at in row.categorical]
            parts.append(row.columns)
        return TreeInput(ops.concatenate(parts, axis=1), past[:, -1:], tuple(categorical))

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return columns_to_slots(module, self.info.features, raw)
