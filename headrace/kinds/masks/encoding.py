"""The stock U-Net, and augmentation that moves a mask with its image."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace.kinds.encoding import Augment, Defaults, Encoding, epochs_for
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.encoding import ImagesEncoding, convolve
from headrace.kinds.images.kind import ImagesManifest
from headrace.tasks.segmentation.outcome import IGNORED

_LARGEST_UNSTRIDED = 128


class MasksEncoding(ImagesEncoding):
    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.size, self.size)

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 1_800, 15, 100)
        batch_size = 2 if self.training_examples < 1_000 else 16
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.01, patience=self.default_patience)

    def stock_network(self, encoded: Any, units: int) -> Any:
        """A U-Net. It also sees each image scaled to its own contrast, since exposures vary."""
        own_contrast = keras.layers.LayerNormalization(axis=(1, 2, 3), center=False, scale=False, epsilon=0.01)
        # Compressed, so that dim objects stand out beside bright ones.
        hidden = keras.layers.Concatenate()([encoded, keras.ops.tanh(own_contrast(encoded))])
        # A large image is halved by the first layer and restored by the last, which costs little of its detail.
        strides = 2 if self.size > _LARGEST_UNSTRIDED and self.size % 2 == 0 else 1
        hidden = convolve(hidden, 16, strides)
        skips = []
        for width in (32, 48, 64):
            skips.append(hidden)
            hidden = convolve(convolve(hidden, width, strides=2), width)
        for skip in reversed(skips):
            narrowed = keras.layers.Conv2D(skip.shape[-1], 1)(hidden)
            hidden = convolve(keras.layers.Add()([self._enlarged(narrowed, *skip.shape[1:3]), skip]), skip.shape[-1])
        # Starting from the classes' shares spares the first epochs the job of learning that one is rare.
        shares = np.log((np.array(self.label.counts) + 1) / sum(self.label.counts))
        head = keras.layers.Conv2DTranspose(units, strides**2, strides, "same", kernel_initializer="zeros")
        logits = head(hidden)
        head.bias.assign(shares)
        return logits

    def _enlarged(self, maps: Any, height: int, width: int) -> Any:
        if not self.on_gpu:
            return keras.layers.Resizing(height, width, interpolation="nearest")(maps)
        for axis, size in ((1, height), (2, width)):  # resizing's gradient has no XLA and no deterministic kernel
            nearest = (np.arange(size) + 0.5) * maps.shape[axis] // size
            maps = keras.ops.take(maps, nearest.astype(np.int64), axis=axis)
        return maps

    def augmenter(self, augment: str) -> Augment:
        def change(pixels: Any, masks: Any, draws: Any) -> tuple[Any, Any]:
            boxes = image_ops.crop_boxes(draws, 0.75, 0.0, flip=augment != "crop")
            moved = image_ops.crop(masks[..., None], boxes, "nearest", IGNORED, self.on_gpu)[..., 0]
            cropped = image_ops.crop(pixels, boxes, "bilinear", 0, self.on_gpu)
            return image_ops.relight(cropped, draws, lift=0), tf.cast(moved, tf.uint8)

        return change

    def serve(self, module: Any, model: Any, raw: dict[str, Any]) -> dict[str, Any]:
        pixels, sizes = image_ops.decode_images(raw["image"], self.size, self.info.image.levels)
        outputs = self.kind.task.outputs(model(pixels, training=False))

        def full_size(one: tuple[Any, Any]) -> Any:
            positions = tf.argmax(tf.image.resize(*one), axis=-1)
            return tf.io.encode_png(tf.cast(positions, tf.uint8)[..., None], compression=1)

        masks = tf.map_fn(full_size, (outputs["probabilities"], sizes), fn_output_signature=tf.string)
        return {**outputs, "mask_png": masks}

    def with_backbone(self, preset: str) -> Encoding[ImagesManifest]:
        return Encoding.with_backbone(self, preset)
