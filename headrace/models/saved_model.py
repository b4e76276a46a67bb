"""Saving and loading a SavedModel that takes raw input, and saving the Keras file that goes beside it.

Saving keeps out ops that only a GPU runs, since a model is evaluated and served on CPUs. Loading runs no Python, but a
graph may hold ops that read and write files or open connections, so a SavedModel is screened for those first.

Loading a SavedModel and optimising its graph take far longer than a small prediction. So a process keeps the last few
small models that it has loaded, and knows them again by their content.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import kernels, op_def_registry

from headrace import events
from headrace.errors import HeadraceError, listing, shorten
from headrace.kinds.kind import Batch, TensorInfo
from headrace.models.manifest import SAVED_MODEL, SIGNATURE, ModelManifest
from headrace.storage.fingerprint import fingerprint_file
from headrace.tasks.outcome import Outputs

_UNSAFE_OPS = re.compile(
    r"File|Print|PyFunc|Save|Checkpoints|Summary|Debug|Rpc|Dataset|Reader|Dump|Snapshot|Collective|Send|Recv|Remote"
    r"|Remap|ImmutableConst|XlaCallModule|Abort"
)
# Every SavedModel has a function that saves it, with these ops. They are harmless where nothing can call it.
_SAVING_OPS = {"SaveV2", "MergeV2Checkpoints", "ShardedFilename"}
_CONSOLE_STREAMS = (b"", b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")

_MODELS_KEPT = 8
_MOST_BYTES_KEPT = 16 << 20  # of one model
# TensorFlow calls these ops stateful, but no prediction leaves a trace in them.
_READ_ONLY_OPS = {
    *("ReadVariableOp", "ResourceGather", "HashTableV2", "LookupTableFindV2", "LookupTableImportV2"),
    *("StatefulPartitionedCall", "If", "While", "Assert"),
}


def save(module: Any, serve: Callable[[Batch], Batch], inputs: list[TensorInfo], folder: Path) -> list[TensorInfo]:
    """Trace `serve`, whose variables and tables `module` holds, save it in `folder`, and describe its outputs."""

    def by_position(*tensors: Any) -> Batch:
        return serve({info.name: tensor for info, tensor in zip(inputs, tensors, strict=True)})

    specs = [tf.TensorSpec(info.shape, info.dtype, name=info.name) for info in inputs]
    signature = tf.function(by_position, autograph=False).get_concrete_function(*specs)
    _refuse_gpu_only_ops(signature)
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures={SIGNATURE: signature})
    return [
        TensorInfo(name=name, dtype=tensor.dtype.name, shape=tensor.shape.as_list())
        for name, tensor in sorted(signature.structured_outputs.items())
    ]


def _refuse_gpu_only_ops(signature: Any) -> None:
    graph = signature.graph.as_graph_def()
    ops = {node.op for node in graph.node}
    for function in graph.library.function:
        ops |= {node.op for node in function.node_def}
    gpu_only = sorted(filter(_is_gpu_only, ops))
    if gpu_only:
        raise HeadraceError(
            f"the model cannot be exported: it uses {listing(gpu_only)}, which no CPU can run. "
            "Build it from layers that run on both."
        )


@cache
def _is_gpu_only(op: str) -> bool:
    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}
    return "GPU" in devices and not devices & {"CPU", "DEFAULT"}


@contextmanager
def without_cudnn(model: Any) -> Iterator[None]:
    """Switch cuDNN off for a Keras model while it is traced.

    Where there is a GPU, Keras would trace LSTM and GRU as cuDNN ops, whatever the device in scope.
    """
    previous = [(layer, layer.use_cudnn) for layer in model._flatten_layers() if hasattr(layer, "use_cudnn")]
    for layer, _ in previous:
        layer.use_cudnn = False
    try:
        yield
    finally:
        for layer, use_cudnn in previous:
            layer.use_cudnn = use_cudnn


def save_keras(model: Any, path: Path) -> None:
    """Save a Keras file if Keras can, and otherwise warn."""
    try:
        model.save(path)
    except (NotImplementedError, TypeError, ValueError) as error:
        # A custom layer that cannot describe itself must not cost the user the trained model.
        path.unlink(missing_ok=True)
        events.warn(
            f"only the SavedModel was written: Keras cannot save this model ({shorten(str(error).strip(), 200)})."
        )


def load(folder: Path, info: ModelManifest) -> Callable[[Batch], Outputs]:
    """Load the SavedModel in a model's folder, as a function from a batch of raw input to NumPy outputs."""
    loaded = open_saved(folder, info)

    def predict(batch: Batch) -> Outputs:
        tensors = {spec.name: tf.constant(batch[spec.name], spec.dtype) for spec in info.inputs}
        results = loaded.signatures[SIGNATURE](**tensors)
        outputs = {name: tensor.numpy() for name, tensor in sorted(results.items())}
        if "label" in outputs and outputs["label"].dtype == object:
            outputs["label"] = np.array([label.decode() for label in outputs["label"]], dtype=object)
        return outputs

    return predict


def open_saved(folder: Path, info: ModelManifest) -> Any:
    """Screen the SavedModel in a model's folder, and return it as TensorFlow loads it."""
    saved_folder = info.saved_model_in(folder)
    try:
        graph_file = saved_folder / "saved_model.pb"
        saved = saved_model_pb2.SavedModel.FromString(graph_file.read_bytes())
        _refuse_unsafe_ops(saved, saved_folder)
        files = [graph_file, *sorted(saved_folder.glob("variables/*")), *sorted(saved_folder.glob("assets/*"))]
        if sum(file.stat().st_size for file in files) > _MOST_BYTES_KEPT or _has_changing_state(saved):
            return _load_by_plain_path(saved_folder)
        content = tuple((file.name, fingerprint_file(file)) for file in files)
        return _load_once(_KnownByContent(content, saved_folder))
    except (OSError, ValueError, IndexError, DecodeError, tf.errors.OpError) as error:
        raise HeadraceError(f"the model in {folder} is damaged: {shorten(str(error), 300)}") from error


@dataclass(frozen=True)
class _KnownByContent:
    """A SavedModel's folder, which equals any other that has the same files."""

    content: tuple[tuple[str, str], ...]
    folder: Path = field(compare=False)


@lru_cache(maxsize=_MODELS_KEPT)
def _load_once(saved: _KnownByContent) -> Any:
    return _load_by_plain_path(saved.folder)


def _has_changing_state(saved: Any) -> bool:
    """Say whether one prediction can change the next, as a layer that draws random numbers does."""
    for graph in saved.meta_graphs:
        for function in graph.graph_def.library.function:
            ops = {node.op for node in function.node_def}
            if ops & {"SaveV2", "RestoreV2"}:  # the functions that save and restore the variables
                continue
            definitions = map(op_def_registry.get, ops - _READ_ONLY_OPS)
            if any(definition and definition.is_stateful for definition in definitions):
                return True
    return False


def _load_by_plain_path(folder: Path) -> Any:
    """Load a SavedModel, through a link if TensorFlow would take its path for a glob pattern."""
    if not re.search(r"[][*?\\]", str(folder.absolute())):
        return tf.saved_model.load(str(folder.absolute()))
    # Not in a step's own TMPDIR: that lies in the home, whose path may have the same characters.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        link = Path(scratch, SAVED_MODEL)
        link.symlink_to(folder.absolute())
        return tf.saved_model.load(str(link))


def _refuse_unsafe_ops(saved: Any, folder: Path) -> None:
    """Raise if the SavedModel that was read from `folder` could do more than compute."""
    unsafe: set[str] = set()
    for graph in saved.meta_graphs:
        if not graph.HasField("object_graph_def"):
            raise HeadraceError(f"the model in {folder} is refused: Headrace did not write its SavedModel.")
        reachable = _reachable_functions(graph)
        for function in graph.graph_def.library.function:
            harmless = set() if function.signature.name in reachable else _SAVING_OPS
            unsafe |= {node.op for node in function.node_def if _is_unsafe(node)} - harmless
        unsafe |= {node.op for node in graph.graph_def.node if _is_unsafe(node)}
    if unsafe:
        raise HeadraceError(
            f"the model in {folder} is refused: it can reach outside itself, by {listing(sorted(unsafe))}."
        )


def _reachable_functions(graph: Any) -> set[str]:
    """Return every name under which the loaded object, or a function of the graph, could call a function."""
    names = set(graph.object_graph_def.concrete_functions)
    names.update(re.findall(r'concrete_function(?:s|_name): "(.*)"', str(graph.object_graph_def)))
    for function in graph.graph_def.library.function:
        for node in function.node_def:
            names.add(node.op)
            for attribute in node.attr.values():
                names.update(called.name for called in (attribute.func, *attribute.list.func))
    return names


def _is_unsafe(node: Any) -> bool:
    if node.op == "PrintV2":  # it can print to a file
        return node.attr["output_stream"].s not in _CONSOLE_STREAMS
    return bool(_UNSAFE_OPS.search(node.op)) and not node.op.startswith("__inference_")
