"""Networks for images.

The stock convolutional networks for images.

Loading a keras-hub backbone, and giving it pixels as it expects them.
"""

from typing import Any

import keras
import numpy as np
from keras import layers

from headrace import events
from headrace.errors import HeadraceError, UsageError, require, shorten

_VIEW = 0.75  # of an image's side


def plain_network(encoded: Any, units: int, widths: list[int], photos: bool) -> Any:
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


def photo_network(encoded: Any, units: int, widths: list[int], members: int) -> Any:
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


def over_views(model: Any, mirrors: bool) -> Any:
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


_IMAGENET = {"scale": [1 / 58.395, 1 / 57.12, 1 / 57.375], "offset": [-2.1179, -2.0357, -1.8044]}
_KEPT_FROZEN = 0.5  # of the layers: edges and textures suit any images, and cost the most to train


class Pretrained:
    """A keras-hub backbone, with the scaling of its input.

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
            layers = _layers_with_weights(self._backbone)
            for position, layer in enumerate(layers):
                is_early = position < _KEPT_FROZEN * len(layers)
                layer.trainable = not (is_early or isinstance(layer, keras.layers.BatchNormalization))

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
        scaled = keras.layers.Rescaling(scale, offset)(pixels)
        wanted_size = tuple(self._backbone.inputs[0].shape[1:3])
        if wanted_size[0] and wanted_size != tuple(pixels.shape[1:3]):
            scaled = keras.layers.Resizing(*wanted_size)(scaled)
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
