"""A table's encoding, and an MLP."""

from typing import Any

import keras

from headrace.kinds.encoding import Defaults, Encoding, batch_for
from headrace.kinds.table.features import slot_count
from headrace.kinds.table.layers import encode_slots
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.ops import columns_to_slots


class TableEncoding(Encoding[TableManifest]):
    dense = True

    def defaults(self) -> Defaults:
        batch_size = batch_for(self.training_examples, 32, 1_024)
        return Defaults(epochs=100, batch_size=batch_size, learning_rate=2e-3, weight_decay=0.3)

    def stored_input(self) -> Any:
        return keras.Input((slot_count(self.info.features),), name="features")

    def encode(self, stored: Any) -> Any:
        return encode_slots(stored, self.info.features, self.training_examples)

    def stock_network(self, encoded: Any, units: int) -> Any:
        hidden = encoded
        for width in (128, 64):
            hidden = keras.layers.Dense(width, activation="relu")(hidden)
        return keras.layers.Dense(units)(hidden)

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return columns_to_slots(module, self.info.features, raw)
