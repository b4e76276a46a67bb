"""The user's own model, loss and optimizer functions, checked before any training."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.errors import HeadraceError, shorten
from headrace.tasks.task import PerExample
from headrace.usercode import describe_exception, load_object, split_reference

# Last activations that are taken off a user's network. The task applies its own, and a second one would distort it.
_UNWANTED_FOR_CLASSES = ("softmax", "sigmoid")
# Labels that are numbers are standardised, so half of them are negative and many lie beyond 1.
_UNWANTED_FOR_VALUES = (*_UNWANTED_FOR_CLASSES, "relu", "softplus", "exponential", "tanh")


class _UserFunction:
    """A user's function of two arguments, whose failures become messages that name it.

    `role` and `expected` are words for those messages: what the function is for, and what its two arguments are.
    `extra` holds more arguments by name.
    """

    def __init__(self, reference: str, role: str, expected: str, extra: dict[str, Any]) -> None:
        self._function: Callable[..., Any] = load_object(reference)
        self._extra = extra
        self._file, name = split_reference(reference)
        self.name = f"the {role} function '{name}'"
        if not callable(self._function):
            raise HeadraceError(f"'{name}' in {self._file} is not a function.")
        signature = inspect.signature(self._function)
        try:
            signature.bind(None, None, **extra)
        except TypeError as error:
            extras = f", and then {', '.join(extra)} by name" if extra else ""
            raise HeadraceError(
                f"{self.name} takes {signature}, but is called with two arguments, {expected}{extras}: {error}."
            ) from None

    def __call__(self, first: Any, second: Any) -> Any:
        try:
            return self._function(first, second, **self._extra)
        except Exception as error:
            cause = shorten(describe_exception(error, str(Path(self._file).resolve())), 600)
            raise HeadraceError(f"{self.name} failed on an input of shape {tuple(first.shape)}: {cause}") from error


def user_network(
    reference: str, extra: dict[str, Any], example_shape: tuple[int, ...], has_classes: bool, has_own_loss: bool
) -> Callable[[Any, int], Any]:
    """Load a model function, as a builder of logits. `example_shape` is the output's shape between batch and units."""
    function = _UserFunction(reference, "model", "the encoded input and the number of output units", extra)

    def build(encoded: Any, units: int) -> Any:
        # An Input of its own, so that the function can make a Model from it.
        features = keras.Input(encoded.shape[1:], dtype="float32", name="encoded")
        logits = _checked_logits(function, features, example_shape, units)
        unwanted = _UNWANTED_FOR_CLASSES if has_classes else _UNWANTED_FOR_VALUES
        logits, activation = _strip_last_activation(logits, unwanted)
        if activation and has_classes and has_own_loss:  # the loss may be written for what the activation gives
            raise HeadraceError(
                f"{function.name} ends in a {activation}, but must return logits. Remove it, and have your `loss` take "
                "logits, as Keras' losses do with from_logits=True."
            )
        try:
            network = keras.Model(features, logits, name="user_model")
            outputs = network(encoded)
        except (ValueError, KeyError):
            raise HeadraceError(f"{function.name} must compute its result from its first argument.") from None
        if not network.trainable_variables:
            raise HeadraceError(f"{function.name} returned a model with no trainable weights.")
        if tf.distribute.has_strategy():  # it is built once to be trained, and then once more to be exported
            if activation:
                events.note(f"the {activation} at the end of {function.name} is left out: Headrace decodes the outputs")
        elif _gives_probabilities(network):
            raise HeadraceError(f"{function.name} gives probabilities, but must return logits. Remove its softmax.")
        return outputs

    return build


def _checked_logits(function: _UserFunction, features: Any, example_shape: tuple[int, ...], units: int) -> Any:
    """Call a model function, which may return a tensor or a model, and return its output as a tensor."""
    result = function(features, units)
    try:
        logits = result(features) if isinstance(result, keras.Layer) else result
    except Exception as error:
        raise HeadraceError(
            f"{function.name} returned a model that cannot take an input of shape {features.shape}: "
            f"{shorten(str(error), 400)}"
        ) from error
    wanted = (None, *example_shape, units)
    if not isinstance(logits, keras.KerasTensor):
        raise HeadraceError(
            f"{function.name} must return logits of shape {wanted}, as one Keras tensor or a Keras model, "
            f"but gave {type(logits).__name__}."
        )
    if tuple(logits.shape) != wanted:
        raise HeadraceError(
            f"{function.name} must return logits of shape {wanted}, but gave {tuple(logits.shape)}. "
            f"End it with a layer of `units` outputs, its second argument, which is {units} here."
        )
    return logits


def _strip_last_activation(outputs: Any, unwanted: Collection[str]) -> tuple[Any, str]:
    """Return the tensor without any unwanted last activation, and that activation's name or an empty text."""
    layer, node_index, _ = outputs._keras_history
    inputs = layer._inbound_nodes[node_index].input_tensors
    if len(inputs) != 1:
        return outputs, ""
    if isinstance(layer, keras.Model):
        return _strip_inside_model(layer, inputs[0], outputs, unwanted)
    layer_type = type(layer).__name__.lower()
    if layer_type in unwanted:  # the activation is a layer or an operation of its own
        return inputs[0], layer_type
    activation = getattr(getattr(layer, "activation", None), "__name__", "")
    # A recurrent layer's activation is part of its memory.
    if activation in unwanted and not isinstance(layer, keras.layers.RNN):
        layer.activation = keras.activations.linear
        return outputs, activation
    return outputs, ""


def _strip_inside_model(model: Any, inputs: Any, outputs: Any, unwanted: Collection[str]) -> tuple[Any, str]:
    """Do as `_strip_last_activation`, where the last layer is itself a model that made `outputs` from `inputs`."""
    inner_outputs = getattr(model, "outputs", None) or []  # a subclass has no graph
    if len(inner_outputs) != 1:
        return outputs, ""
    logits, activation = _strip_last_activation(inner_outputs[0], unwanted)
    if logits is inner_outputs[0]:
        return outputs, activation
    shortened = keras.Model(model.inputs[0], logits, name=f"{model.name}_logits")
    return shortened(inputs), activation


def _gives_probabilities(network: Any) -> bool:
    """Run the network on noise, to find a softmax that its graph does not show, as in a Lambda layer or a subclass."""
    noise = np.random.default_rng(0).random((2, *network.inputs[0].shape[1:]), np.float32)
    outputs = np.asarray(network(noise, training=False), np.float32)
    return bool(outputs.shape[-1] > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=1e-4))


def user_loss(reference: str, labels: Any, outputs: Any) -> PerExample:
    """Load a loss function, and check on a batch of labels and outputs that it gives one value for each example."""
    function = _UserFunction(reference, "loss", "the labels and the model's outputs", {})
    shape = tuple(getattr(function(labels, outputs), "shape", ()))
    if shape[:1] != (len(labels),):
        raise HeadraceError(
            f"{function.name} must return one value for each example, of shape ({len(labels)},) for a batch of "
            f"{len(labels)}, but gave shape {shape}. Do not average over the batch."
        )

    units = outputs.shape[-1]
    if labels.dtype.is_integer and labels.shape == outputs.shape[:-1]:
        _require_logits(function, labels, tf.one_hot(labels, units), tf.one_hot((labels + 1) % units, units))
    elif labels.shape == outputs.shape and np.isin(labels, (0, 1)).all():  # tags
        _require_logits(function, labels, labels, 1 - labels)
    return lambda given, outputs: tf.cast(function(tf.cast(given, labels.dtype), outputs), tf.float32)


def _require_logits(function: _UserFunction, labels: Any, right: Any, wrong: Any) -> None:
    """Refuse a loss that takes probabilities, as Keras' do by default. It cannot tell negative logits apart.

    `right` and `wrong` have a 1 for each class of that answer, and a 0 for the others.
    """

    def prefers_right(low: float, high: float) -> bool:
        losses = [tf.reduce_mean(function(labels, low + (high - low) * answer)) for answer in (right, wrong)]
        return bool(losses[0] < losses[1])

    if prefers_right(0.1, 0.9) and not prefers_right(-3, -1):
        raise HeadraceError(
            f"{function.name} expects probabilities, but is given logits. For a Keras loss, set from_logits=True."
        )


def user_optimizer(reference: str, learning_rate: float) -> Any:
    """Load an optimizer function and call it, with the learning rate if it takes an argument."""
    function = load_object(reference)
    file, name = split_reference(reference)
    try:
        optimizer = function(learning_rate) if inspect.signature(function).parameters else function()
    except Exception as error:
        cause = shorten(describe_exception(error, str(Path(file).resolve())), 600)
        raise HeadraceError(f"the optimizer function '{name}' failed: {cause}") from error
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise HeadraceError(
            f"the optimizer function '{name}' must return a Keras optimizer, and gave {type(optimizer).__name__}."
        )
    return optimizer
