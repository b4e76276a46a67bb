"""Loading a keras-hub backbone, and giving it pixels as it expects them."""

from typing import Any, TypeVar

import keras

from headrace import events
from headrace.errors import HeadraceError, UsageError, require, shorten
from headrace.kinds.encoding import Encoding

_IMAGENET = {"scale": [1 / 58.395, 1 / 57.12, 1 / 57.375], "offset": [-2.1179, -2.0357, -1.8044]}
_KEPT_FROZEN = 0.5  # of the layers: edges and textures suit any images, and cost the most to train
_Encoding = TypeVar("_Encoding", bound=Encoding[Any])


class Pretrained:
    """Batch normalisation always keeps its statistics, which would else depend on the number of devices."""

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
            raise HeadraceError(
                f"cannot load the backbone '{preset}': {shorten(' '.join(str(error).split()), 400)}"
            ) from error
        if len(self._backbone.inputs) != 1 or len(self._backbone.inputs[0].shape) != 4:
            raise HeadraceError(f"the backbone '{preset}' does not take one image.")
        self._backbone.trainable = trainable
        if trainable:
            layers = _innermost(self._backbone)
            for at, layer in enumerate(layers):
                is_early = at < _KEPT_FROZEN * len(layers)
                layer.trainable = not (is_early or isinstance(layer, keras.layers.BatchNormalization))

    def _call(self, network: Any, pixels: Any) -> Any:
        scale, offset = self._scaling.get("scale") or 1.0, self._scaling.get("offset") or 0.0
        scaled, taken = keras.layers.Rescaling(scale, offset)(pixels), self._backbone.inputs[0].shape
        if taken[1] and tuple(taken[1:3]) != tuple(pixels.shape[1:3]):
            scaled = keras.layers.Resizing(*taken[1:3])(scaled)
        return network({next(iter(network.input)): scaled} if isinstance(network.input, dict) else scaled)

    def last_maps(self, pixels: Any) -> Any:
        return keras.tree.flatten(self._call(self._backbone, pixels))[-1]

    def pyramid(self, pixels: Any) -> list[Any]:
        """Its maps at each size, the largest first."""
        if not (levels := getattr(self._backbone, "pyramid_outputs", None)):
            raise HeadraceError(
                f"segmentation needs maps of several sizes, as a ResNet has, and '{self._preset}' has none."
            )
        return list(self._call(keras.Model(self._backbone.input, list(levels.values()), name="backbone"), pixels))


def _innermost(layer: Any) -> list[Any]:
    """The layers that hold weights and no others, in the order in which they were added."""
    inner = [each for part in layer._flatten_layers(include_self=False, recursive=False) for each in _innermost(part)]
    return inner or ([layer] if layer.weights else [])


def like(frozen: Encoding[Any], unfrozen: _Encoding) -> _Encoding:
    unfrozen.on_gpu = frozen.on_gpu
    return unfrozen
