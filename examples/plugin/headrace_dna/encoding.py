"""The kind's TensorFlow half: text to codes, codes to one-hot, and a small convolutional network."""

from typing import Any

import keras
import tensorflow as tf

from headrace.extensions import Defaults, Encoding
from headrace_dna.fasta import BASES
from headrace_dna.kind import DnaManifest


class DnaEncoding(Encoding[DnaManifest]):
    def defaults(self) -> Defaults:
        return Defaults(epochs=30, batch_size=32, learning_rate=1e-2, weight_decay=0.01, patience=self.default_patience)

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        """As `as_codes`, but inside the SavedModel."""
        letters = tf.strings.bytes_split(tf.strings.upper(raw["sequence"])).to_tensor(shape=[None, self.info.length])
        return tf.add_n([tf.where(letters == base, float(code), 0.0) for code, base in enumerate(BASES, 1)])

    def stored_input(self) -> Any:
        return keras.Input((self.info.length,), name="codes")

    def encode(self, stored: Any) -> Any:
        return keras.ops.one_hot(keras.ops.cast(stored, "int32"), len(BASES) + 1)

    def stock_network(self, encoded: Any, units: int) -> Any:
        motifs = keras.layers.Conv1D(32, 8, padding="same", activation="relu")(encoded)
        return keras.layers.Dense(units)(keras.layers.GlobalMaxPooling1D()(motifs))
