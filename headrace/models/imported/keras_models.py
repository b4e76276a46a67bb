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
from headrace.models.kernels import without_cudnn
from headrace.models.manifest import KERAS_FILE
from headrace.models.network.export import save_keras


def portable(model: Any) -> Any:
    """Tied to no strategy. Every worker must call it, since reading some weights takes all of them."""
    if not model.built:
        raise HeadraceError("the Keras model is not trained yet.")
    if not any(isinstance(each.value, tf.distribute.DistributedValues) for each in model.variables):
        return model
    weights = model.get_weights()
    with tf.device("CPU:0"):
        copy = keras.models.clone_model(model)
        if not copy.built:
            copy.build_from_config(model.get_build_config())
        copy.set_weights(weights)
    return copy


def save_network(
    model: Any,
    folder: Path,
    kind: Kind[Any],
    sample: Sample,
    hints: Hints,
) -> tuple[Adapter, list[TensorInfo]]:
    inputs = getattr(model, "inputs", None) or []
    names = hints.columns or ([each.name for each in inputs] if len(inputs) > 1 else [])
    start = Adapter(
        settings={"algorithm": "keras", "model": f"the Keras model '{model.name}' of {model.count_params():,} weights"},
        columns=chosen_columns(names, kind, sample.batches[0]),
    )

    def run(given: Any) -> Answers:
        if isinstance(given, pl.DataFrame):
            given = [
                tf.constant(
                    each.cast(pl.String).fill_null("").to_list()
                    if each.dtype in (pl.Enum, pl.String)
                    else each.to_numpy()
                )
                for each in given
            ]
        return Answers(_call(model, given).numpy())

    adapter = fit_adapter(run, start, replace(hints, may_differ_in_order=_has_learnt(model)), kind, sample)
    encoding = kind.encoding()
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.lookups = [layer.lookup_table for layer in model._flatten_layers() if hasattr(layer, "lookup_table")]

    def forward(raw: Batch, stored: Any, training: bool) -> Any:
        given = stored if adapter.takes == "stored" else encoding.named_tensors(stored, raw, adapter.columns)
        return network_outputs(tf.cast(_call(model, given), tf.float32), adapter, kind.label)

    with without_cudnn(model):
        outputs = saved_model.save(
            module, lambda raw: encoding.serve(module, partial(forward, raw), raw), kind.inputs(), folder
        )
    save_keras(model, folder / KERAS_FILE)
    return adapter, outputs


def _has_learnt(model: Any) -> bool:
    """Biases start at zero. A network that only stands in for a trained one is right or wrong by luck alone."""
    biases = [weight for weight in model.weights if weight.name == "bias"]
    return not biases or any(np.any(bias.numpy()) for bias in biases)


def _call(model: Any, given: Any) -> Any:
    """`given` is the stored features, or a list with a tensor for each column."""
    inputs = getattr(model, "inputs", None) or []
    if isinstance(given, list) and len(inputs) > 1:
        shaped = [
            tf.reshape(each if each.dtype == tf.string else tf.cast(each, wanted.dtype), [-1, *wanted.shape[1:]])
            for each, wanted in zip(given, inputs, strict=True)
        ]
        given = keras.tree.pack_sequence_as(model.input, shaped)
    elif isinstance(given, list):
        if any(each.dtype == tf.string for each in given):
            raise HeadraceError("it takes one array of numbers, and some columns hold text.")
        given = tf.stack([tf.cast(each, tf.float32) for each in given], axis=1)
    else:
        given = tf.cast(given, inputs[0].dtype if inputs else tf.float32)
    if not tf.is_tensor(scores := model(given, training=False)):
        raise HeadraceError("it must have one output.")
    return scores
