"""A user's Keras model, exported behind the same raw-input signature as a stock network."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf

from headrace.errors import HeadraceError
from headrace.kinds.kind import Batch, Kind, TensorInfo
from headrace.models import saved_model
from headrace.models.imported.adapter import Adapter, Answers, Hints, chosen_columns, network_outputs
from headrace.models.imported.trials import Sample, fit_adapter
from headrace.models.manifest import KERAS_FILE
from headrace.models.saved_model import save_keras, without_cudnn


def portable(model: Any) -> Any:
    """Return the model, or a copy if it is tied to a strategy.

    Every worker must call this, since reading some weights takes all of them.
    """
    if not model.built:
        raise HeadraceError("the Keras model is not trained yet.")
    if not any(isinstance(variable.value, tf.distribute.DistributedValues) for variable in model.variables):
        return model
    weights = model.get_weights()
    with tf.device("CPU:0"):
        copy = keras.models.clone_model(model)
        if not copy.built:
            copy.build_from_config(model.get_build_config())
        copy.set_weights(weights)
    return copy


def save_network(
    model: Any, folder: Path, kind: Kind[Any], sample: Sample, hints: Hints
) -> tuple[Adapter, list[TensorInfo]]:
    """Find a Keras model's adapter by trying it on `sample`, and save it. Return the adapter and the outputs."""
    inputs = getattr(model, "inputs", None) or []
    names = hints.columns
    if not names and len(inputs) > 1:
        names = [tensor.name for tensor in inputs]
    draft = Adapter(
        settings={"algorithm": "keras", "model": f"the Keras model '{model.name}' of {model.count_params():,} weights"},
        columns=chosen_columns(names, kind, sample.batches[0]),
    )
    hints = replace(hints, may_differ_in_order=_has_learnt(model))
    adapter = fit_adapter(partial(_run, model), draft, hints, kind, sample)

    encoding = kind.encoding()
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.lookups = [layer.lookup_table for layer in model._flatten_layers() if hasattr(layer, "lookup_table")]

    def forward(raw: Batch, stored: Any, training: bool) -> Any:
        model_input = stored if adapter.takes == "stored" else encoding.named_tensors(stored, raw, adapter.columns)
        return network_outputs(tf.cast(_call(model, model_input), tf.float32), adapter, kind.label)

    def serve(raw: Batch) -> Batch:
        return encoding.serve(module, partial(forward, raw), raw)

    with without_cudnn(model):
        outputs = saved_model.save(module, serve, kind.inputs(), folder)
    save_keras(model, folder / KERAS_FILE)
    return adapter, outputs


def _run(model: Any, model_input: Any) -> Answers:
    if isinstance(model_input, pl.DataFrame):
        model_input = [_as_tensor(column) for column in model_input]
    return Answers(_call(model, model_input).numpy())


def _as_tensor(column: pl.Series) -> Any:
    if column.dtype in (pl.Enum, pl.String):
        return tf.constant(column.cast(pl.String).fill_null("").to_list())
    return tf.constant(column.to_numpy())


def _has_learnt(model: Any) -> bool:
    """Guess whether a network has been trained, by its biases, which start at zero.

    One that only stands in for a trained network is right or wrong by luck alone.
    """
    biases = [weight for weight in model.weights if weight.name == "bias"]
    return not biases or any(np.any(bias.numpy()) for bias in biases)


def _call(model: Any, model_input: Any) -> Any:
    """Call the model on the stored features, or on a list with a tensor for each column, fitted to its inputs."""
    inputs = getattr(model, "inputs", None) or []
    if isinstance(model_input, list) and len(inputs) > 1:
        shaped = []
        for column, wanted in zip(model_input, inputs, strict=True):
            typed = column if column.dtype == tf.string else tf.cast(column, wanted.dtype)
            shaped.append(tf.reshape(typed, [-1, *wanted.shape[1:]]))
        features = keras.tree.pack_sequence_as(model.input, shaped)
    elif isinstance(model_input, list):
        if any(column.dtype == tf.string for column in model_input):
            raise HeadraceError("it takes one array of numbers, and some columns hold text.")
        features = tf.stack([tf.cast(column, tf.float32) for column in model_input], axis=1)
    else:
        features = tf.cast(model_input, inputs[0].dtype if inputs else tf.float32)
    scores = model(features, training=False)
    if not tf.is_tensor(scores):
        raise HeadraceError("it must have one output.")
    return scores
