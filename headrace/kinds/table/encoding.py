"""A table's encoding, and an MLP."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace.errors import HeadraceError
from headrace.kinds.encoding import Defaults, Encoding, batch_for
from headrace.kinds.table.decoding import by_feature
from headrace.kinds.table.features import FIRST_CODE, slot_count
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

    def named_tensors(self, stored: Any, raw: dict[str, Any], names: list[str] | None) -> list[Any]:
        found = {}
        for feature, slots in by_feature(self.info.features, stored):
            if feature.type == "boolean":
                values = [*[np.nan] * FIRST_CODE, *(float(word == "true") for word in feature.vocabulary)]
                found[feature.name] = tf.gather(values, tf.cast(slots[:, 0], tf.int32))
            elif feature.type != "date":
                found[feature.name] = raw[feature.input]
        wanted = names or [each.name for each in self.info.features]
        if dates := [name for name in wanted if name not in found]:
            raise HeadraceError(
                f"a Keras model cannot take the date '{dates[0]}' as it is. Use `derive` for its parts."
            )
        return [found[name] for name in wanted]
