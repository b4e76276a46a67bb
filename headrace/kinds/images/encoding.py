"""The encodings of images: for drawings and scans, for photographs, and on a pretrained backbone."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Examples, Split
from headrace.kinds.encoding import Augment, Defaults, EncodedKind, Encoding, NetworkConfig, batch_for, epochs_for
from headrace.kinds.files.standardising import standardise
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.manifest import ImagesManifest
from headrace.kinds.images.networks import Pretrained, over_views, photo_network, plain_network

_FEW_PHOTOS = 2_000  # with fewer, one network's luck matters so much that several are trained
_BACKBONE_BATCH = 32


class ImagesEncoding(Encoding[ImagesManifest]):
    """Standardised pixels and a small convolutional network. The other encodings of images build on it."""

    gains_from_bfloat16 = True
    augments = True
    draws = image_ops.DRAWS

    @property
    def size(self) -> int:
        return self.info.image.size

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 16_000, 20, 100)
        batch_size = batch_for(self.training_examples, 16, 64)
        return Defaults(epochs, batch_size, learning_rate=1e-3, weight_decay=0.05, patience=self.default_patience)

    def stock_config(self) -> NetworkConfig:
        if self.info.image.photos:
            crops = {"smallest_crop": 0.45, "overhang": 0.0}
        else:
            crops = {"smallest_crop": 0.9, "overhang": 0.04}
        return replace(
            super().stock_config(),
            architecture="cnn",
            widths=[48, 64, 96, 128, 128],
            # Without it, a few confident mistakes raise the validation loss while accuracy still improves.
            label_smoothing=0.1,
            augmentation=crops,
        )

    def stored_input(self) -> Any:
        return keras.Input((self.size, self.size, 3), name="pixels")

    def encode(self, stored: Any) -> Any:
        return standardise(stored, self.info.image)

    def stock_network(self, encoded: Any, units: int) -> Any:
        config = self.config
        if config.architecture == "photo_cnn":
            return photo_network(encoded, units, config.widths, config.members)
        if config.architecture == "linear":
            return _head(encoded, units)
        return plain_network(encoded, units, config.widths, self.info.image.photos)

    def for_prediction(self, model: Any, augment: str) -> Any:
        if self.config.architecture == "photo_cnn" and augment != "none":
            return over_views(model, self.mirrors(augment))
        return model

    def mirrors(self, augment: str) -> bool:
        """Tell whether to mirror images. A photograph still shows the same thing; a digit or an arrow does not."""
        return augment == "flip" or (augment == "auto" and self.info.image.photos)

    def augmenter(self, augment: str) -> Augment:
        smallest = self.config.augmentation["smallest_crop"]
        overhang = self.config.augmentation["overhang"]
        outside = float(np.mean(self.info.image.mean))

        def change(pixels: Any, labels: Any, draws: Any) -> tuple[Any, Any]:
            if augment == "auto" and not self.label.classes:  # a crop would change a count, and light a brightness
                return pixels, labels
            boxes = image_ops.crop_boxes(draws, smallest, overhang, self.mirrors(augment))
            cropped = image_ops.crop(pixels, boxes, "bilinear", outside, self.on_gpu)
            return image_ops.relight(cropped, draws), labels

        return change

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return image_ops.decode_images(raw["image"], self.size, self.info.image.levels)[0]

    def with_backbone(self, preset: str) -> Encoding[ImagesManifest]:
        return PretrainedEncoding(self.kind, preset)


class PhotosEncoding(ImagesEncoding):
    """For colour photographs in classes or with tags, which have a stock network of their own."""

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 40_000, 20, 160)
        # It divides evenly among 2, 3, 4, 6 or 8 devices, whose statistics are then the same.
        batch_size = 3 * batch_for(self.training_examples // 3, 8, 32)
        return Defaults(epochs, batch_size, learning_rate=4e-3, weight_decay=0.3, patience=self.default_patience)

    def model_fn_defaults(self) -> Defaults:
        return super().defaults()

    def stock_config(self) -> NetworkConfig:
        members = 3 if self.training_examples < _FEW_PHOTOS else 0
        return replace(super().stock_config(), architecture="photo_cnn", members=members)


class PretrainedEncoding(ImagesEncoding):
    """A head on a frozen backbone, which each image therefore goes through only once.

    The encoded input, which a user's model function also gets, is the backbone's pooled features.
    """

    dense = True
    gains_from_bfloat16 = False
    draws = 0

    def __init__(self, kind: EncodedKind[ImagesManifest], preset: str) -> None:
        super().__init__(kind)
        self._preset = preset
        self._encoder = Pretrained(preset, trainable=False).pooled_encoder(self.stored_input())

    def defaults(self) -> Defaults:
        batch_size = batch_for(self.training_examples, 32, 256)
        return Defaults(60, batch_size, learning_rate=1e-3, weight_decay=0.3, patience=15)

    def stock_config(self) -> NetworkConfig:
        return _head_config(super().stock_config())

    def encode(self, stored: Any) -> Any:
        return self._encoder(stored)

    def encoded_input(self) -> Any:
        return keras.Input(self._encoder.output_shape[1:])

    @contextmanager
    def examples(self, split: Split, augment: str) -> Iterator[Examples]:
        """Yield the backbone's features of each image, from a scratch file. A mirrored image is a second example."""
        encode = tf.function(lambda pixels: self._encoder(pixels, training=False), reduce_retracing=True)
        directions = (1, -1) if self.mirrors(augment) else (1,)
        total = len(directions) * len(split)
        with tempfile.TemporaryFile() as scratch:
            for passes_done, direction in enumerate(directions):
                for start in range(0, len(split), _BACKBONE_BATCH):
                    pixels, _ = split.gather(np.arange(start, min(start + _BACKBONE_BATCH, len(split))))
                    scratch.write(encode(pixels[:, :, ::direction]).numpy().tobytes())
                    events.progress(passes_done * len(split) + start, total, f"backbone on {split.folder.name}")
            scratch.flush()
            shape = (total, self._encoder.output_shape[-1])
            features = np.memmap(scratch, np.float32, "r", shape=shape) if total else np.zeros(shape, np.float32)
            labels = np.concatenate([split.labels] * len(directions))
            yield self.kind.task.examples(_EncodedSplit(split, np.asarray(features), labels))

    def unfrozen(self) -> Encoding[ImagesManifest]:
        encoding = FinetunedEncoding(self.kind, self._preset)
        encoding.on_gpu = self.on_gpu
        return encoding


class FinetunedEncoding(ImagesEncoding):
    """The backbone and its head as one network, which is trained on augmented images."""

    learns_to_encode = True

    def __init__(self, kind: EncodedKind[ImagesManifest], preset: str) -> None:
        super().__init__(kind)
        self._preset = preset

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 3_000, 5, 20)
        batch_size = batch_for(self.training_examples, 16, 64)
        return Defaults(epochs, batch_size, learning_rate=3e-4, weight_decay=0.05, patience=self.default_patience)

    def stock_config(self) -> NetworkConfig:
        return _head_config(super().stock_config())

    def encode(self, stored: Any) -> Any:
        encoder = Pretrained(self._preset, trainable=True).pooled_encoder(self.stored_input())
        return encoder(stored)


class _EncodedSplit(Split):
    """A split with the backbone's features in place of the pixels."""

    def __init__(self, split: Split, features: np.ndarray, labels: np.ndarray) -> None:
        self.folder = split.folder
        self.features = features
        self.labels = labels


def _head_config(config: NetworkConfig) -> NetworkConfig:
    """Turn the configuration of a network for pixels into that of a head on a backbone."""
    return replace(config, architecture="linear", widths=[], label_smoothing=0.0)


def _head(features: Any, units: int) -> Any:
    scaled = keras.layers.LayerNormalization(center=False, scale=False)(features)
    return keras.layers.Dense(units, kernel_initializer="zeros")(scaled)
