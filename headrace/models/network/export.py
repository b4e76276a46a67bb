"""Writing a network as a SavedModel that takes raw input, and as a Keras file."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from headrace import events
from headrace.errors import shorten
from headrace.kinds.encoding import Encoding
from headrace.kinds.kind import TensorInfo
from headrace.models import saved_model
from headrace.models.kernels import without_cudnn
from headrace.models.manifest import KERAS_FILE


def export_network(model: Any, encoding: Encoding[Any], folder: Path) -> list[TensorInfo]:
    """Returns the SavedModel's outputs."""
    module = tf.Module()
    # Not `weights`: the graph may also read the state of a layer's random generator.
    module.weights = [variable.value for variable in model.variables]
    with without_cudnn(model):
        outputs = saved_model.save(
            module, lambda raw: encoding.serve(module, model, raw), encoding.kind.inputs(), folder
        )
    answers = encoding.kind.task.last_layer()(model.outputs[0])
    save_keras(keras.Model(model.inputs[0], answers, name=model.name), folder / KERAS_FILE)
    return outputs


def save_keras(model: Any, path: Path) -> None:
    try:
        model.save(path)
    except (NotImplementedError, TypeError, ValueError) as error:
        # A custom layer that cannot describe itself must not cost the user the trained model.
        path.unlink(missing_ok=True)
        events.warn(
            f"only the SavedModel was written: Keras cannot save this model ({shorten(str(error).strip(), 200)})."
        )
