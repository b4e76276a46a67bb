"""An image's encoding and augmentation, and the stock convolutional network."""

from typing import Any

import keras
import numpy as np

from headrace.kinds.encoding import Augment, Defaults, Encoding, batch_for, epochs_for, standardise
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.kind import ImagesManifest


class ImagesEncoding(Encoding[ImagesManifest]):
    gains_from_bfloat16 = True
    augments = True
    draws = image_ops.DRAWS
    # Without it, a few confident mistakes raise the validation loss while accuracy still improves.
    label_smoothing = 0.1

    @property
    def size(self) -> int:
        return self.info.image.size

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 16_000, 20, 100)
        batch_size = batch_for(self.training_examples, 16, 64)
        return Defaults(epochs, batch_size, learning_rate=1e-3, weight_decay=0.05, patience=self.default_patience)

    def stored_input(self) -> Any:
        return keras.Input((self.size, self.size, 3), name="pixels")

    def encode(self, stored: Any) -> Any:
        return standardise(stored, self.info.image)

    def stock_network(self, encoded: Any, units: int) -> Any:
        """No batch normalisation: its statistics would depend on the number of devices."""
        # A small image cannot spare half its pixels to the first layer.
        hidden = convolve(encoded, 32, strides=2 if self.size > 32 else 1)
        for width in (48, 64, 96, 128, 128):
            if hidden.shape[1] <= 6 and width > 64:
                break
            hidden = convolve(keras.layers.MaxPooling2D()(hidden), width)
        found = [_pool(hidden)]
        if self.info.image.photos:
            # A learnt histogram of colours, which a few hundred images are enough to fit.
            colours = keras.layers.AveragePooling2D(4)(encoded)
            for width in (32, 64):
                spread = keras.initializers.RandomNormal(0, 0.5)
                colours = keras.layers.Dense(width, "relu", kernel_initializer="he_normal", bias_initializer=spread)(
                    colours
                )
            found.append(_pool(colours))
        else:  # in drawings and scans, position matters
            found.append(keras.layers.Dense(64, activation="relu")(keras.layers.Flatten()(hidden)))
        return keras.layers.Dense(units, kernel_initializer="zeros")(keras.layers.Concatenate()(found))

    def mirrors(self, augment: str) -> bool:
        """A mirrored photograph shows the same thing; a mirrored digit or arrow does not."""
        return augment == "flip" or (augment == "auto" and self.info.image.photos)

    def augmenter(self, augment: str) -> Augment:
        smallest, overhang = (0.45, 0.0) if self.info.image.photos else (0.9, 0.04)
        outside = float(np.mean(self.info.image.mean))

        def change(pixels: Any, labels: Any, draws: Any) -> tuple[Any, Any]:
            boxes = image_ops.crop_boxes(draws, smallest, overhang, self.mirrors(augment))
            return image_ops.relight(image_ops.crop(pixels, boxes, "bilinear", outside, self.on_gpu), draws), labels

        return change

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return image_ops.decode_images(raw["image"], self.size, self.info.image.levels)[0]

    def with_backbone(self, preset: str) -> Encoding[ImagesManifest]:
        from headrace.kinds.images.backbone import PretrainedEncoding

        return PretrainedEncoding(self.kind, preset)


def _pool(maps: Any) -> Any:
    pooled = [keras.layers.GlobalAveragePooling2D()(maps), keras.layers.GlobalMaxPooling2D()(maps)]
    return keras.layers.LayerNormalization()(keras.layers.Concatenate()(pooled))


def convolve(hidden: Any, width: int, strides: int = 1) -> Any:
    return keras.layers.Conv2D(width, 3, strides, "same", activation="relu", kernel_initializer="he_normal")(hidden)
