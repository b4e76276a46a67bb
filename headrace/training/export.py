"""Writing a model folder: a SavedModel that takes raw input, and a Keras file."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from headrace import events
from headrace.errors import shorten
from headrace.storage.manifest import write_manifest
from headrace.training.kernels import refuse_gpu_only_ops, without_cudnn
from headrace.training.kinds.base import Kind
from headrace.training.trained import KERAS_FILE, SAVED_MODEL, SIGNATURE


def export_model(model: Any, kind: Kind, folder: Path, training: dict[str, Any]) -> None:
    inputs = kind.inputs()
    module = tf.Module()
    # Not `weights`: the graph may also read the state of a layer's random generator.
    module.weights = [variable.value for variable in model.variables]

    def serve(*tensors: Any) -> dict[str, Any]:
        raw = {each["name"]: tensor for each, tensor in zip(inputs, tensors, strict=True)}
        return kind.serve(module, model, raw)

    specs = [tf.TensorSpec(each["shape"], each["dtype"], name=each["name"]) for each in inputs]
    with without_cudnn(model):
        signature = tf.function(serve, autograph=False).get_concrete_function(*specs)
    refuse_gpu_only_ops(signature)
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures={SIGNATURE: signature})
    _save_keras(model, kind, folder / KERAS_FILE)
    outputs = [
        {"name": name, "dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}
        for name, tensor in signature.structured_outputs.items()
    ]
    content = {"kind": kind.dataset["kind"], "task": kind.target.task, "classes": kind.target.classes}
    content |= {"saved_model": SAVED_MODEL, "signature": SIGNATURE, "inputs": inputs, "outputs": outputs}
    write_manifest(folder, "model", {**content, "training": training, "dataset": kind.dataset})


def _save_keras(model: Any, kind: Kind, path: Path) -> None:
    stored = model.inputs[0]
    try:
        keras.Model(stored, kind.readable(model.outputs[0]), name=model.name).save(path)
    except (NotImplementedError, TypeError, ValueError) as error:
        # A custom layer that cannot describe itself must not cost the user the trained model.
        path.unlink(missing_ok=True)
        events.warn(
            f"only the SavedModel was written: Keras cannot save this model ({shorten(str(error).strip(), 200)})."
        )
