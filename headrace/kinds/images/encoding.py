"""The encodings of images, with their stock convolutional networks.

There is one for drawings and scans, one for photographs, and two on a pretrained backbone, frozen and fine-tuned.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from headrace import events
from headrace.datasets.dataset import Examples, Split
from headrace.errors import HeadraceError, UsageError, require, shorten
from headrace.kinds.encoding import (
    Augment,
    Defaults,
    EncodedKind,
    Encoding,
    NetworkConfig,
    batch_for,
    epochs_for,
    standardise,
)
from headrace.kinds.images import ops as image_ops
from headrace.kinds.images.manifest import ImagesManifest

_FEW_PHOTOS = 2_000  # with fewer, one network's luck matters so much that several are trained
_BACKBONE_BATCH = 32


class ImagesEncoding(Encoding[ImagesManifest]):
    """Standardised pixels and a small convolutional network. The other encodings of images build on it."""

    gains_from_bfloat16 = True
    augments = True
    draws = image_ops.DRAWS

    @property
    def size(self) -> int:
        """The side of a stored image, in pixels."""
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
            return _photo_network(encoded, units, config.widths, config.members)
        if config.architecture == "linear":
            return _head(encoded, units)
        return _plain_network(encoded, units, config.widths, self.info.image.photos)

    def for_prediction(self, model: Any, augment: str) -> Any:
        if self.config.architecture == "photo_cnn" and augment != "none":
            return _over_views(model, self.mirrors(augment))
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
        self._encoder = Backbone(preset, trainable=False).pooled_encoder(self.stored_input())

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
        encoder = Backbone(self._preset, trainable=True).pooled_encoder(self.stored_input())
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


# The stock networks

_VIEW = 0.75  # of an image's side


def _plain_network(encoded: Any, units: int, widths: list[int], photos: bool) -> Any:
    """Apply the network for drawings and scans, and for `photos` that are small or labelled with a number."""
    # A small image cannot spare half its pixels to the first layer.
    hidden = convolve(encoded, 32, strides=2 if encoded.shape[1] > 32 else 1)
    for width in widths:
        if hidden.shape[1] <= 6 and width > 64:
            break
        hidden = convolve(layers.MaxPooling2D()(hidden), width)
    pooled = _pool(hidden)
    # In drawings and scans, position matters.
    beside = _colours(encoded) if photos else layers.Dense(64, activation="relu")(layers.Flatten()(hidden))
    return layers.Dense(units, kernel_initializer="zeros")(layers.Concatenate()([pooled, beside]))


def _photo_network(encoded: Any, units: int, widths: list[int], members: int) -> Any:
    """Apply the network for photographs, or an ensemble of so many `members`.

    Its first layer is fixed: the cosine transform of each patch, with every part brought to one size. Texture then
    counts as much as brightness, which a few hundred photographs are too few to teach.
    """
    waves = np.cos(np.pi * (np.arange(3)[:, None] + 0.5) * np.arange(3) / 3)
    waves /= np.linalg.norm(waves, axis=0)
    strides = 1 if encoded.shape[1] <= 64 else 2
    transform = layers.Conv2D(27, 3, strides, "same", use_bias=False, trainable=False)
    hidden = _normalised(transform(encoded), center=False, scale=False, epsilon=0.01)
    transform.kernel.assign(np.einsum("ya,xb,kc->yxkabc", waves, waves, waves).reshape(3, 3, 3, 27))
    outputs = [_photo_member(encoded, hidden, units, widths) for _ in range(members or 1)]
    return keras.ops.stack(outputs, axis=1) if members else outputs[0]


def _photo_member(encoded: Any, patches: Any, units: int, widths: list[int]) -> Any:
    hidden = layers.Conv2D(32, 1, activation="relu", kernel_initializer="he_normal")(patches)
    hidden = layers.MaxPooling2D()(hidden)
    for width in widths:
        if hidden.shape[1] <= 6 and width > 48:
            break
        layer = layers.Conv2D(width, 3, padding="same", use_bias=False, kernel_initializer="he_normal")
        hidden = layers.ReLU()(_normalised(layer(layers.MaxPooling2D()(hidden))))
    return layers.Dense(units, kernel_initializer="zeros")(layers.Concatenate()([_pool(hidden), _colours(encoded)]))


def _head(features: Any, units: int) -> Any:
    scaled = layers.LayerNormalization(center=False, scale=False)(features)
    return layers.Dense(units, kernel_initializer="zeros")(scaled)


def _over_views(model: Any, mirrors: bool) -> Any:
    """Average a model over the middle and the four corners, which show things as large as training's crops did."""
    pixels = keras.Input(model.input.shape[1:], name="pixels")
    size = pixels.shape[1]
    side = round(_VIEW * size)
    rest = size - side
    views = [(rest // 2, rest // 2, False), (0, 0, True), (0, rest, False), (rest, 0, False), (rest, rest, True)]
    outputs = []
    for top, left, is_mirrored in views:
        view = layers.Resizing(size, size)(pixels[:, top : top + side, left : left + side])
        if mirrors and is_mirrored:
            view = keras.ops.flip(view, axis=2)
        outputs.append(model(view))
    return keras.Model(pixels, layers.Average()(outputs), name=model.name)


def _normalised(maps: Any, **options: Any) -> Any:
    """Normalise over the batches of all devices together, so that their number does not matter."""
    return layers.BatchNormalization(momentum=0.9, synchronized=True, **options)(maps)


def _colours(encoded: Any) -> Any:
    """Apply a learnt histogram of colours, which a few hundred images are enough to fit."""
    colours = layers.AveragePooling2D(4)(encoded)
    for width in (32, 64):
        spread = keras.initializers.RandomNormal(0, 0.5)
        colours = layers.Dense(width, "relu", kernel_initializer="he_normal", bias_initializer=spread)(colours)
    return _pool(colours)


def _pool(maps: Any) -> Any:
    pooled = [layers.GlobalAveragePooling2D()(maps), layers.GlobalMaxPooling2D()(maps)]
    return layers.LayerNormalization()(layers.Concatenate()(pooled))


def convolve(hidden: Any, width: int, strides: int = 1) -> Any:
    """Apply a 3×3 convolution of `width` channels, and a ReLU."""
    return layers.Conv2D(width, 3, strides, "same", activation="relu", kernel_initializer="he_normal")(hidden)


# Pretrained backbones

_IMAGENET = {"scale": [1 / 58.395, 1 / 57.12, 1 / 57.375], "offset": [-2.1179, -2.0357, -1.8044]}
_KEPT_FROZEN = 0.5  # of the layers: edges and textures suit any images, and cost the most to train


class Backbone:
    """A pretrained keras-hub backbone, with the scaling of its input.

    Batch normalisation always keeps its statistics, which would else depend on the number of devices.
    """

    def __init__(self, preset: str, trainable: bool) -> None:
        try:
            require("keras_hub", "`backbone`")
        except UsageError as error:
            raise HeadraceError(str(error)) from None
        import keras_hub

        self._preset = preset
        try:
            self._backbone = keras_hub.models.Backbone.from_preset(preset, dtype=keras.config.dtype_policy().name)
            try:
                self._scaling = keras_hub.layers.ImageConverter.from_preset(preset).get_config()
            except (FileNotFoundError, AttributeError):
                events.note("the backbone does not say how to scale its input, so it is scaled as for ImageNet")
                self._scaling = _IMAGENET
        except Exception as error:
            reason = shorten(" ".join(str(error).split()), 400)
            raise HeadraceError(f"cannot load the backbone '{preset}': {reason}") from error
        if len(self._backbone.inputs) != 1 or len(self._backbone.inputs[0].shape) != 4:
            raise HeadraceError(f"the backbone '{preset}' does not take one image.")
        self._backbone.trainable = trainable
        if trainable:
            weighted = _layers_with_weights(self._backbone)
            for position, layer in enumerate(weighted):
                is_early = position < _KEPT_FROZEN * len(weighted)
                layer.trainable = not (is_early or isinstance(layer, layers.BatchNormalization))

    def pooled_encoder(self, pixels: Any) -> Any:
        """Return a Keras model from the Input `pixels` to the mean of the backbone's last maps."""
        features = keras.tree.flatten(self._apply(self._backbone, pixels))[-1]
        if features.ndim > 2:
            features = keras.ops.mean(features, axis=tuple(range(1, features.ndim - 1)))
        return keras.Model(pixels, features, name="backbone")

    def pyramid(self, pixels: Any) -> list[Any]:
        """Apply the backbone, and return its maps at each size, the largest first."""
        levels = getattr(self._backbone, "pyramid_outputs", None)
        if not levels:
            raise HeadraceError(
                f"segmentation needs maps of several sizes, as a ResNet has, and '{self._preset}' has none."
            )
        return list(self._apply(keras.Model(self._backbone.input, list(levels.values()), name="backbone"), pixels))

    def _apply(self, network: Any, pixels: Any) -> Any:
        scale = self._scaling.get("scale") or 1.0
        offset = self._scaling.get("offset") or 0.0
        scaled = layers.Rescaling(scale, offset)(pixels)
        wanted_size = tuple(self._backbone.inputs[0].shape[1:3])
        if wanted_size[0] and wanted_size != tuple(pixels.shape[1:3]):
            scaled = layers.Resizing(*wanted_size)(scaled)
        if isinstance(network.input, dict):
            return network({next(iter(network.input)): scaled})
        return network(scaled)


def _layers_with_weights(layer: Any) -> list[Any]:
    """List the innermost layers that hold weights, in the order in which they were added."""
    inner = []
    for child in layer._flatten_layers(include_self=False, recursive=False):
        inner += _layers_with_weights(child)
    if not inner and layer.weights:
        return [layer]
    return inner
