"""The user's own model, loss and optimizer functions, checked before any training."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.errors import HeadraceError, shorten
from headrace.models.network.endings import gives_probabilities, unwanted_endings, without_ending
from headrace.tasks.task import PerExample
from headrace.usercode import describe_exception, load_object, split_reference


class UserFunction:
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
    """A builder of logits. `example_shape` is what the output must have between batch and units."""
    function = UserFunction(reference, "model", "the encoded input and the number of output units", extra)

    def build(encoded: Any, units: int) -> Any:
        # An Input of its own, so that the function can make a Model from it.
        features = keras.Input(encoded.shape[1:], dtype="float32", name="encoded")
        result, wanted = function(features, units), (None, *example_shape, units)
        try:
            logits = result(features) if isinstance(result, keras.Layer) else result
        except Exception as error:
            raise HeadraceError(
                f"{function.name} returned a model that cannot take an input of shape {features.shape}: "
                f"{shorten(str(error), 400)}"
            ) from error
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
        logits, ending = without_ending(logits, unwanted_endings(has_classes))
        if ending and has_classes and has_own_loss:  # which may be written for what the ending gives
            raise HeadraceError(
                f"{function.name} ends in a {ending}, but must return logits. Remove it, and have your `loss` take "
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
            if ending:
                events.note(f"the {ending} at the end of {function.name} is left out: Headrace decodes the outputs")
        elif gives_probabilities(network):
            raise HeadraceError(f"{function.name} gives probabilities, but must return logits. Remove its softmax.")
        return outputs

    return build


def user_loss(reference: str, labels: Any, outputs: Any) -> PerExample:
    """A loss of one value for each example, tried on a batch of labels and outputs."""
    function = UserFunction(reference, "loss", "the labels and the model's outputs", {})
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


def _require_logits(function: UserFunction, labels: Any, right: Any, wrong: Any) -> None:
    """Keras' losses take probabilities by default, and then cannot tell one negative logit from another.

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
    """The function may take the learning rate, or nothing."""
    function, (file, name) = load_object(reference), split_reference(reference)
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
