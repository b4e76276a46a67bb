"""Saving and loading a SavedModel that takes raw input."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from headrace.errors import HeadraceError, shorten
from headrace.kinds.kind import Batch, TensorInfo
from headrace.models.kernels import refuse_gpu_only_ops
from headrace.models.manifest import SAVED_MODEL, SIGNATURE, ModelManifest
from headrace.models.screening import screen
from headrace.tasks.outcome import Outputs


def save(module: Any, serve: Callable[[Batch], Batch], inputs: list[TensorInfo], folder: Path) -> list[TensorInfo]:
    """Trace `serve`, whose variables and tables `module` holds. Returns its outputs."""

    def by_position(*tensors: Any) -> Batch:
        return serve({each.name: tensor for each, tensor in zip(inputs, tensors, strict=True)})

    specs = [tf.TensorSpec(each.shape, each.dtype, name=each.name) for each in inputs]
    signature = tf.function(by_position, autograph=False).get_concrete_function(*specs)
    refuse_gpu_only_ops(signature)
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures={SIGNATURE: signature})
    return [
        TensorInfo(name=name, dtype=tensor.dtype.name, shape=tensor.shape.as_list())
        for name, tensor in sorted(signature.structured_outputs.items())
    ]


def open_saved(folder: Path, info: ModelManifest) -> Any:
    try:
        return _screened(info.saved_model_in(folder))
    except (OSError, ValueError, IndexError, DecodeError, tf.errors.OpError) as error:
        raise HeadraceError(f"the model in {folder} is damaged: {shorten(str(error), 300)}") from error


def load(folder: Path, info: ModelManifest) -> Callable[[Batch], Outputs]:
    loaded = open_saved(folder, info)

    def predict(batch: Batch) -> Outputs:
        tensors = {each.name: tf.constant(batch[each.name], each.dtype) for each in info.inputs}
        outputs = {name: tensor.numpy() for name, tensor in sorted(loaded.signatures[SIGNATURE](**tensors).items())}
        if "label" in outputs and outputs["label"].dtype == object:
            outputs["label"] = np.array([label.decode() for label in outputs["label"]], dtype=object)
        return outputs

    return predict


def _screened(folder: Path) -> Any:
    screen(folder)
    if not re.search(r"[][*?\\]", str(folder.absolute())):
        return tf.saved_model.load(str(folder.absolute()))
    # TensorFlow would take the path for a pattern. A step's own TMPDIR lies in the home, which may be as bad.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        (link := Path(scratch, SAVED_MODEL)).symlink_to(folder.absolute())
        return tf.saved_model.load(str(link))
