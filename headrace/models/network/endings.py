"""Taking the last activation off a user's network. The task applies its own, and a second one would distort it."""

from collections.abc import Collection
from typing import Any

import keras
import numpy as np

_OF_CLASSES = ("softmax", "sigmoid")
# Targets are standardised, so half of them are negative and many lie beyond 1.
_OF_VALUES = (*_OF_CLASSES, "relu", "softplus", "exponential", "tanh")


def unwanted_endings(has_classes: bool) -> Collection[str]:
    return _OF_CLASSES if has_classes else _OF_VALUES


def without_ending(outputs: Any, unwanted: Collection[str]) -> tuple[Any, str]:
    """The tensor before any unwanted last activation, and that activation's name or an empty text."""
    last, call, _ = outputs._keras_history
    given = last._inbound_nodes[call].input_tensors
    if len(given) != 1:
        return outputs, ""
    if isinstance(last, keras.Model):
        return _without_inner_ending(last, given[0], outputs, unwanted)
    name = type(last).__name__.lower()
    if name in unwanted:  # a layer or an operation of its own
        return given[0], name
    name = getattr(getattr(last, "activation", None), "__name__", "")
    # A recurrent layer's activation is part of its memory.
    if name in unwanted and not isinstance(last, keras.layers.RNN):
        last.activation = keras.activations.linear
        return outputs, name
    return outputs, ""


def _without_inner_ending(model: Any, given: Any, outputs: Any, unwanted: Collection[str]) -> tuple[Any, str]:
    ends = getattr(model, "outputs", None) or []  # a subclass has no graph
    if len(ends) != 1:
        return outputs, ""
    logits, name = without_ending(ends[0], unwanted)
    if logits is ends[0]:
        return outputs, name
    return keras.Model(model.inputs[0], logits, name=f"{model.name}_logits")(given), name


def gives_probabilities(network: Any) -> bool:
    """Whether a softmax is hidden where `without_ending` cannot see it, as in a Lambda layer or a subclass."""
    noise = np.random.default_rng(0).random((2, *network.inputs[0].shape[1:]), np.float32)
    outputs = np.asarray(network(noise, training=False), np.float32)
    return bool(outputs.shape[-1] > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=1e-4))
