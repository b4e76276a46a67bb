"""A frozen, pretrained image backbone. Each image goes through it once, and only a head is trained."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Examples, Split
from headrace.errors import HeadraceError, UsageError, require, shorten
from headrace.kinds.encoding import Defaults, batch_for
from headrace.kinds.images.encoding import ImagesEncoding
from headrace.kinds.images.kind import ImagesManifest
from headrace.kinds.kind import Kind

_BATCH = 32
_IMAGENET = {"scale": [1 / 58.395, 1 / 57.12, 1 / 57.375], "offset": [-2.1179, -2.0357, -1.8044]}


class PretrainedEncoding(ImagesEncoding):
    """The encoded input, which a user's model function also gets, is the backbone's pooled features."""

    dense = True
    gains_from_bfloat16 = False
    draws = 0
    label_smoothing = 0.0

    def __init__(self, kind: Kind[ImagesManifest], preset: str) -> None:
        super().__init__(kind)
        self._encoder = _load_encoder(preset, super().stored_input())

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
                    scratch.write(run(split.features[start : start + _BATCH, :, ::step]).numpy().tobytes())
                    events.progress(
                        done * len(split) + start, len(steps) * len(split), f"backbone on {split.folder.name}"
                    )
            scratch.flush()
            shape = (len(steps) * len(split), self._encoder.output_shape[-1])
            values = np.memmap(scratch, np.float32, "r", shape=shape) if len(split) else np.zeros(shape, np.float32)
            yield Features(np.asarray(values), np.tile(split.labels, len(steps)))


class Features:
    def __init__(self, values: np.ndarray, labels: np.ndarray) -> None:
        self._values = values
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels)

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._values.take(indices, axis=0), self._labels.take(indices)


def _load_encoder(preset: str, pixels: Any) -> Any:
    try:
        require("keras_hub", "`backbone`")
    except UsageError as error:
        raise HeadraceError(str(error)) from None
    import keras_hub

    try:
        backbone = keras_hub.models.Backbone.from_preset(preset)
        try:
            settings = keras_hub.layers.ImageConverter.from_preset(preset).get_config()
        except (FileNotFoundError, AttributeError):
            events.note("the backbone does not say how to scale its input, so it is scaled as for ImageNet")
            settings = _IMAGENET
    except Exception as error:
        raise HeadraceError(
            f"cannot load the backbone '{preset}': {shorten(' '.join(str(error).split()), 400)}"
        ) from error
    backbone.trainable = False
    scaled = keras.layers.Rescaling(settings.get("scale") or 1.0, settings.get("offset") or 0.0)(pixels)
    taken = backbone.inputs[0].shape
    if len(backbone.inputs) != 1 or len(taken) != 4:
        raise HeadraceError(f"the backbone '{preset}' does not take one image.")
    if taken[1] and tuple(taken[1:3]) != tuple(pixels.shape[1:3]):
        scaled = keras.layers.Resizing(*taken[1:3])(scaled)
    maps = backbone({next(iter(backbone.input)): scaled} if isinstance(backbone.input, dict) else scaled)
    maps = keras.tree.flatten(maps)[-1]
    pooled = keras.ops.mean(maps, axis=tuple(range(1, maps.ndim - 1))) if maps.ndim > 2 else maps
    return keras.Model(pixels, pooled, name="backbone")
