"""An image's encoding and augmentation."""

from typing import Any

import keras
import numpy as np

from headrace.kinds.encoding import Augment, Defaults, Encoding, batch_for, epochs_for, standardise
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.kind import ImagesManifest
from headrace.kinds.images.networks import over_views, photo_network, plain_network

# With fewer, one network's luck matters so much that several are trained.
_FEW_PHOTOS, _MEMBERS = 2_000, 3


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
        return plain_network(encoded, units, self.info.image.photos)

    def mirrors(self, augment: str) -> bool:
        """A mirrored photograph shows the same thing; a mirrored digit or arrow does not."""
        return augment == "flip" or (augment == "auto" and self.info.image.photos)

    def augmenter(self, augment: str) -> Augment:
        smallest, overhang = (0.45, 0.0) if self.info.image.photos else (0.9, 0.04)
        outside = float(np.mean(self.info.image.mean))

        def change(pixels: Any, labels: Any, draws: Any) -> tuple[Any, Any]:
            if augment == "auto" and not self.label.classes:  # a crop would change a count, and light a brightness
                return pixels, labels
            boxes = image_ops.crop_boxes(draws, smallest, overhang, self.mirrors(augment))
            return image_ops.relight(image_ops.crop(pixels, boxes, "bilinear", outside, self.on_gpu), draws), labels

        return change

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return image_ops.decode_images(raw["image"], self.size, self.info.image.levels)[0]

    def with_backbone(self, preset: str) -> Encoding[ImagesManifest]:
        from headrace.kinds.images.backbone import PretrainedEncoding

        return PretrainedEncoding(self.kind, preset)


class PhotosEncoding(ImagesEncoding):
    """Colour photographs in classes or with tags."""

    recipe = 2

    @property
    def members(self) -> int:
        return _MEMBERS if self.recipe > 1 and self.training_examples < _FEW_PHOTOS else 0

    def defaults(self) -> Defaults:
        """The batch divides evenly among 2, 3, 4, 6 or 8 devices, whose statistics are then the same."""
        if self.recipe == 1:
            return super().defaults()
        epochs = epochs_for(self.training_examples, 40_000, 20, 160)
        batch_size = 3 * batch_for(self.training_examples // 3, 8, 32)
        return Defaults(epochs, batch_size, learning_rate=4e-3, weight_decay=0.3, patience=self.default_patience)

    def stock_network(self, encoded: Any, units: int) -> Any:
        return (
            super().stock_network(encoded, units) if self.recipe == 1 else photo_network(encoded, units, self.members)
        )

    def for_prediction(self, model: Any, augment: str) -> Any:
        return model if self.recipe == 1 or augment == "none" else over_views(model, self.mirrors(augment))
