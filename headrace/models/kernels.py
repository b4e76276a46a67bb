"""Keeping ops that only a GPU runs out of an exported model, which is evaluated and served on CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tensorflow.python.framework import kernels

from headrace.errors import HeadraceError, listing


@contextmanager
def without_cudnn(model: Any) -> Iterator[None]:
    """Where there is a GPU, Keras traces LSTM and GRU as cuDNN ops, whatever the device in scope."""
    chosen = [(layer, layer.use_cudnn) for layer in model._flatten_layers() if hasattr(layer, "use_cudnn")]
    for layer, _ in chosen:
        layer.use_cudnn = False
    try:
        yield
    finally:
        for layer, before in chosen:
            layer.use_cudnn = before


def refuse_gpu_only_ops(function: Any) -> None:
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    if found := sorted(filter(_is_gpu_only, {node.op for node in nodes})):
        raise HeadraceError(
            f"the model cannot be exported: it uses {listing(found)}, which no CPU can run. "
            "Build it from layers that run on both."
        )


@cache
def _is_gpu_only(op: str) -> bool:
    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}
    return "GPU" in devices and not devices & {"CPU", "DEFAULT"}
