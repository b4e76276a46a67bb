"""The stock U-Net, and augmentation that moves a mask with its image."""

from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace.kinds.encoding import Augment, Defaults, EncodedKind, Encoding, NetworkConfig, epochs_for
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.encoding import Backbone, ImagesEncoding, convolve
from headrace.kinds.images.manifest import ImagesManifest
from headrace.tasks.segmentation.outcome import IGNORED

_LARGEST_UNSTRIDED = 128


class MasksEncoding(ImagesEncoding):
    """Standardised pixels and a small U-Net."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 7_000, 15, 100)
        batch_size = 2 if self.training_examples < 1_000 else 16
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.01, patience=self.default_patience)

    def model_fn_defaults(self) -> Defaults:
        return replace(self.defaults(), epochs=epochs_for(self.training_examples, 1_800, 15, 100))

    def stock_config(self) -> NetworkConfig:
        crops = {"smallest_crop": 0.75, "overhang": 0.0}
        return replace(super().stock_config(), architecture="unet", widths=[32, 48, 64], augmentation=crops)

    @property
    def _strides(self) -> int:
        """The first layer's strides. A large image is halved there and restored by the last, at little loss."""
        return 2 if self.size > _LARGEST_UNSTRIDED and self.size % 2 == 0 else 1

    def stock_network(self, encoded: Any, units: int) -> Any:
        hidden = self._first_maps(encoded)
        skips = []
        for width in self.config.widths:
            skips.append(hidden)
            hidden = convolve(convolve(hidden, width, strides=2), width)
        head = keras.layers.Conv2DTranspose(units, self._strides**2, self._strides, "same", kernel_initializer="zeros")
        return self._logits(head, self._decoded(hidden, skips))

    def _first_maps(self, encoded: Any) -> Any:
        """Apply the first layer. It also sees each image scaled to its own contrast, since exposures vary."""
        by_image = keras.layers.LayerNormalization(axis=(1, 2, 3), center=False, scale=False, epsilon=0.01)
        # Compressed, so that dim objects stand out beside bright ones.
        return convolve(keras.layers.Concatenate()([encoded, keras.ops.tanh(by_image(encoded))]), 16, self._strides)

    def _decoded(self, hidden: Any, skips: list[Any]) -> Any:
        """Apply the U-Net's rising half, which adds each of `skips` at its size, the smallest first."""
        for skip in reversed(skips):
            narrowed = keras.layers.Conv2D(skip.shape[-1], 1)(hidden)
            joined = keras.layers.Add()([self._enlarged(narrowed, *skip.shape[1:3]), skip])
            hidden = convolve(joined, skip.shape[-1])
        return hidden

    def _logits(self, head: Any, maps: Any) -> Any:
        """Apply the head, which starts from the classes' shares, so that it need not learn that one is rare."""
        logits = head(maps)
        head.bias.assign(np.log((np.array(self.label.counts) + 1) / sum(self.label.counts)))
        return logits

    def _enlarged(self, maps: Any, height: int, width: int) -> Any:
        if not self.on_gpu:
            return keras.layers.Resizing(height, width, interpolation="nearest")(maps)

        def gathered(maps: Any) -> Any:  # resizing's gradient has no XLA and no deterministic kernel
            for axis, size in ((1, height), (2, width)):
                nearest = (np.arange(size) + 0.5) * maps.shape[axis] // size
                maps = keras.ops.take(maps, nearest.astype(np.int64), axis=axis)
            return maps

        # One layer, as on a CPU: Keras orders a model's weights by how deep their layers lie.
        return keras.layers.Lambda(gathered)(maps)

    def augmenter(self, augment: str) -> Augment:
        smallest = self.config.augmentation["smallest_crop"]
        overhang = self.config.augmentation["overhang"]

        def change(pixels: Any, masks: Any, draws: Any) -> tuple[Any, Any]:
            boxes = image_ops.crop_boxes(draws, smallest, overhang, flip=augment != "crop")
            moved = image_ops.crop(masks[..., None], boxes, "nearest", IGNORED, self.on_gpu)[..., 0]
            cropped = image_ops.crop(pixels, boxes, "bilinear", 0, self.on_gpu)
            return image_ops.relight(cropped, draws, lift=0), tf.cast(moved, tf.uint8)

        return change

    def serve(self, module: Any, model: Any, raw: dict[str, Any]) -> dict[str, Any]:
        """Add `mask_png`: each pixel's class position, at the size of the original image."""
        pixels, sizes = image_ops.decode_images(raw["image"], self.size, self.info.image.levels)
        outputs = self.kind.task.outputs(model(pixels, training=False))

        def full_size(probabilities_and_size: tuple[Any, Any]) -> Any:
            positions = tf.argmax(tf.image.resize(*probabilities_and_size), axis=-1)
            return tf.io.encode_png(tf.cast(positions, tf.uint8)[..., None], compression=1)

        masks = tf.map_fn(full_size, (outputs["probabilities"], sizes), fn_output_signature=tf.string)
        return {**outputs, "mask_png": masks}

    def with_backbone(self, preset: str) -> Encoding[ImagesManifest]:
        return PretrainedMasksEncoding(self.kind, preset, trainable=False)


class PretrainedMasksEncoding(MasksEncoding):
    """A U-Net on a pretrained encoder. The encoded input is its last maps, at the image's size."""

    learns_to_encode = True

    def __init__(self, kind: EncodedKind[ImagesManifest], preset: str, trainable: bool) -> None:
        super().__init__(kind)
        self._preset = preset
        self._trainable = trainable

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 1_400, 8, 60)
        rate = 3e-4 if self._trainable else 2e-3
        return replace(super().defaults(), epochs=epochs, learning_rate=rate)

    def model_fn_defaults(self) -> Defaults:
        return self.defaults()

    def stock_config(self) -> NetworkConfig:
        return replace(super().stock_config(), architecture="backbone_unet", widths=[])

    def encode(self, stored: Any) -> Any:
        *coarse, hidden = Backbone(self._preset, self._trainable).pyramid(stored)
        # The encoder's finest maps are a quarter of the image's size, so the edges come from layers of our own.
        skips = [convolve(self._first_maps(super().encode(stored)), 16)]
        if skips[0].shape[1] > 2 * coarse[0].shape[1]:
            skips.append(convolve(skips[0], 32, strides=2))
        widths = chain([32, 48], repeat(64))
        skips += [self._narrowed(maps, width) for maps, width in zip(coarse, widths, strict=False)]
        hidden = self._decoded(self._narrowed(hidden, 64), skips)
        return self._enlarged(hidden, self.size, self.size) if hidden.shape[1] < self.size else hidden

    def _narrowed(self, maps: Any, width: int) -> Any:
        return keras.layers.Conv2D(width, 1)(keras.layers.LayerNormalization(center=False, scale=False)(maps))

    def stock_network(self, encoded: Any, units: int) -> Any:
        return self._logits(keras.layers.Conv2D(units, 3, padding="same", kernel_initializer="zeros"), encoded)

    def unfrozen(self) -> Encoding[ImagesManifest]:
        encoding = PretrainedMasksEncoding(self.kind, self._preset, trainable=True)
        encoding.on_gpu = self.on_gpu
        return encoding
