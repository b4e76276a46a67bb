"""Assembling the Keras model: the kind's encoding in front of the stock network or the user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from headrace.kinds.encoding import Encoding

Network = Callable[[Any, int], Any]


def build_model(encoding: Encoding[Any], network: Network, precision: str, encoded: Any = None) -> Any:
    """From the stored form, or from an Input that is already `encoded`, to float32 logits or standardised values."""
    stored = encoded
    if encoded is None:
        stored = encoding.stored_input()
        with _computing_in(precision if encoding.learns_to_encode else "float32"):
            encoded = encoding.encode(stored)
    with _computing_in(precision):
        outputs = network(encoded, encoding.units)
    if outputs.dtype != "float32":
        outputs = keras.ops.cast(outputs, "float32")
    return keras.Model(stored, outputs, name="headrace", dtype="float32")


@contextmanager
def _computing_in(precision: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def make_optimizer(name: str, learning_rate: float, weight_decay: float) -> Any:
    options = {"momentum": 0.9} if name == "sgd" else {"weight_decay": weight_decay or None} if name == "adamw" else {}
    classes = {
        "adam": "Adam",
        "adamw": "Adam",
        "sgd": "SGD",
        "rmsprop": "RMSprop",
        "adagrad": "Adagrad",
        "lion": "Lion",
    }
    optimizer = getattr(keras.optimizers, classes[name])(learning_rate=learning_rate, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer
