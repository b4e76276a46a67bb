"""A head on a pretrained backbone. While that is frozen, each image goes through it once."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Examples, Split
from headrace.kinds.encoding import Defaults, Encoding, batch_for, epochs_for
from headrace.kinds.images.encoding import ImagesEncoding
from headrace.kinds.images.kind import ImagesManifest
from headrace.kinds.images.pretrained import Pretrained, like
from headrace.kinds.kind import Kind

_BATCH = 32


class PretrainedEncoding(ImagesEncoding):
    """The encoded input, which a user's model function also gets, is the backbone's pooled features."""

    dense = True
    gains_from_bfloat16 = False
    draws = 0
    label_smoothing = 0.0

    def __init__(self, kind: Kind[ImagesManifest], preset: str) -> None:
        super().__init__(kind)
        self._preset, self._encoder = preset, _encoder(Pretrained(preset, trainable=False), self.stored_input())

    def defaults(self) -> Defaults:
        return Defaults(
            60, batch_for(self.training_examples, 32, 256), learning_rate=1e-3, weight_decay=0.3, patience=15
        )

    def encode(self, stored: Any) -> Any:
        return self._encoder(stored)

    def encoded_input(self) -> Any:
        return keras.Input(self._encoder.output_shape[1:])

    def stock_network(self, encoded: Any, units: int) -> Any:
        scaled = keras.layers.LayerNormalization(center=False, scale=False)(encoded)
        return keras.layers.Dense(units, kernel_initializer="zeros")(scaled)

    @contextmanager
    def examples(self, split: Split, augment: str) -> Iterator[Examples]:
        """A mirrored image is a second example."""
        run = tf.function(lambda pixels: self._encoder(pixels, training=False), reduce_retracing=True)
        steps = (1, -1) if self.mirrors(augment) else (1,)
        with tempfile.TemporaryFile() as scratch:
            for done, step in enumerate(steps):
                for start in range(0, len(split), _BATCH):
                    pixels, _ = split.gather(np.arange(start, min(start + _BATCH, len(split))))
                    scratch.write(run(pixels[:, :, ::step]).numpy().tobytes())
                    events.progress(
                        done * len(split) + start, len(steps) * len(split), f"backbone on {split.folder.name}"
                    )
            scratch.flush()
            shape = (len(steps) * len(split), self._encoder.output_shape[-1])
            values = np.memmap(scratch, np.float32, "r", shape=shape) if len(split) else np.zeros(shape, np.float32)
            yield self.kind.task.examples(
                _Features(split, np.asarray(values), np.concatenate([split.labels] * len(steps)))
            )

    def unfrozen(self) -> Encoding[ImagesManifest]:
        return like(self, FinetunedEncoding(self.kind, self._preset))


class FinetunedEncoding(ImagesEncoding):
    """The same network in one piece, on varied images."""

    learns_to_encode = True
    label_smoothing = PretrainedEncoding.label_smoothing
    stock_network = PretrainedEncoding.stock_network

    def __init__(self, kind: Kind[ImagesManifest], preset: str) -> None:
        super().__init__(kind)
        self._preset = preset

    def defaults(self) -> Defaults:
        epochs, batch_size = epochs_for(self.training_examples, 3_000, 5, 20), batch_for(self.training_examples, 16, 64)
        return Defaults(epochs, batch_size, learning_rate=3e-4, weight_decay=0.05, patience=self.default_patience)

    def encode(self, stored: Any) -> Any:
        return _encoder(Pretrained(self._preset, trainable=True), self.stored_input())(stored)


class _Features(Split):
    """A split with the backbone's features in place of the pixels."""

    def __init__(self, split: Split, values: np.ndarray, labels: np.ndarray) -> None:
        self.folder, self.features, self.labels = split.folder, values, labels


def _encoder(pretrained: Pretrained, pixels: Any) -> Any:
    maps = pretrained.last_maps(pixels)
    pooled = keras.ops.mean(maps, axis=tuple(range(1, maps.ndim - 1))) if maps.ndim > 2 else maps
    return keras.Model(pixels, pooled, name="backbone")
