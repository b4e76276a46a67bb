"""Refusing a SavedModel that could do more than compute.

Loading one runs no Python, but its graph may hold ops that read and write files, or open connections.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from headrace.errors import HeadraceError, listing

_REACHES_OUT = re.compile(
    r"File|Print|PyFunc|Save|Checkpoints|Summary|Debug|Rpc|Dataset|Reader|Dump|Snapshot|Collective|Send|Recv|Remote"
    r"|Remap|ImmutableConst|XlaCallModule|Abort"
)
_SAVING = {"SaveV2", "MergeV2Checkpoints", "ShardedFilename"}  # in the function that every SavedModel has, to save it
_STREAMS = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")


def screen(folder: Path) -> None:
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    found: set[str] = set()
    for graph in saved.meta_graphs:
        if not graph.HasField("object_graph_def"):
            raise HeadraceError(f"the model in {folder} is refused: Headrace did not write its SavedModel.")
        functions = graph.graph_def.library.function
        callable_ones = set(graph.object_graph_def.concrete_functions)
        callable_ones |= {name for each in functions for name in _called(each.node_def)}
        callable_ones |= set(re.findall(r'concrete_function(?:s|_name): "(.*)"', str(graph.object_graph_def)))
        for function in functions:
            harmless = set() if function.signature.name in callable_ones else _SAVING
            found |= {node.op for node in function.node_def if _reaches_out(node)} - harmless
        found |= {node.op for node in graph.graph_def.node if _reaches_out(node)}
    if found:
        raise HeadraceError(
            f"the model in {folder} is refused: it can reach outside itself, by {listing(sorted(found))}."
        )


def _reaches_out(node: Any) -> bool:
    if node.op == "PrintV2":
        return node.attr["output_stream"].s not in (b"", *_STREAMS)
    return bool(_REACHES_OUT.search(node.op)) and not node.op.startswith("__inference_")


def _called(nodes: Iterable[Any]) -> Iterator[str]:
    for node in nodes:
        yield node.op
        for value in node.attr.values():
            yield from (function.name for function in (value.func, *value.list.func))
