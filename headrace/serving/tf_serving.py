"""TensorFlow Serving's REST API: :predict, a model's status and its metadata.

The model's signature decides the form of an answer, as it does there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from starlette.responses import Response

from headrace.errors import HeadraceError
from headrace.kinds.kind import TensorInfo
from headrace.kinds.request import Request, content_of
from headrace.models.manifest import SIGNATURE
from headrace.models.trained import TrainedModel
from headrace.serving.bodies import RequestBody, as_json, as_rows, make_call, read_examples
from headrace.serving.calls import Call, holds_bytes, json_reply, wants_future
from headrace.serving.versions import Served
from headrace.tasks.outcome import Outputs


def read_call(body: bytes, headers: Mapping[str, str], query: Mapping[str, str], served: Served) -> Call:
    """Return the call that a request to :predict holds."""
    model = served.model
    examples = read_examples(body, headers.get("content-type", "").lower(), served, model.info.inputs)
    if b'"b64"' in body:
        examples.request = _Decoded(examples.request)
    future = wants_future({**query, **examples.parameters})
    holds_signature = not future and _holds_only_signature(examples.request, model)
    reply = partial(_reply, model, examples, future, holds_signature)
    call = make_call(examples, headers.get("accept", "").lower(), query, served, reply)
    call.holds_signature = holds_signature
    return call


class _Decoded(Request):
    """A request in which any string may be sent as {"b64": ...}."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.size = request.size

    def field(self, name: str, alias: str = "") -> Sequence[Any]:
        return [_decoded(cell, name, position) for position, cell in enumerate(self._request.field(name, alias))]


def _decoded(cell: Any, name: str, position: int) -> Any:
    if isinstance(cell, list):
        return [_decoded(item, name, position) for item in cell]
    if not isinstance(cell, dict) or not isinstance(cell.get("b64"), str):
        return cell
    text = "".join(cell["b64"].split())
    return content_of(text + "=" * (-len(text) % 4), name, position)  # TensorFlow Serving needs no padding


def _holds_only_signature(request: Request, model: TrainedModel) -> bool:
    """Say whether the client has computed the derived columns, and left out a column that they are computed from."""
    sources = getattr(model.kind.info, "sources", ())
    if all(_has_field(request, source.name) for source in sources):
        return False
    return all(_has_field(request, tensor.name) for tensor in model.info.inputs)


def _has_field(request: Request, name: str) -> bool:
    try:
        request.field(name)
    except HeadraceError:
        return False
    return True


def _reply(
    model: TrainedModel, examples: RequestBody, future: bool, holds_signature: bool, outputs: Outputs
) -> Response:
    columns = {name: _output_as_json(name, values) for name, values in outputs.items()}
    content: Any
    if len(model.info.outputs) == 1 and not future:
        (content,) = columns.values()
    else:
        content = columns if examples.by_column else as_rows(columns)
    # In a series' rows, NaN is no output of the model. It stands for a row without a forecast, which gets null.
    has_gaps = future or (not holds_signature and model.kind.looks_back(examples.request))
    return json_reply({"outputs" if examples.by_column else "predictions": content}, keeps_nan=not has_gaps)


def _output_as_json(name: str, values: np.ndarray) -> list[Any]:
    """Convert an output for JSON, where strings are text unless its name ends in _bytes.

    TensorFlow Serving would also write a PNG's bytes as they are, which no JSON parser reads. Those stay in base64.
    """
    if holds_bytes(values) and not name.endswith("_bytes"):
        with suppress(UnicodeDecodeError):
            return list(np.vectorize(bytes.decode, [object])(values).tolist())
    return as_json(values)


def status(name: str, served: Served | None) -> dict[str, Any]:
    """Return TensorFlow Serving's status of a model, and beside it that of KServe's first protocol."""
    ok = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    versions = [{"version": served.version, **ok}] if served else []
    return {"model_version_status": versions, "name": name, "ready": bool(served)}


def metadata(name: str, served: Served) -> dict[str, Any]:
    """Return TensorFlow Serving's description of the model's signature."""
    signature = {
        "inputs": {tensor.name: _describe(tensor) for tensor in served.model.info.inputs},
        "outputs": {tensor.name: _describe(tensor) for tensor in served.model.info.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": served.version},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _describe(tensor: TensorInfo) -> dict[str, Any]:
    renamed = {"float16": "half", "float32": "float", "float64": "double", "object": "string"}
    dtype = renamed.get(tensor.dtype, tensor.dtype)
    shape = {"dim": [{"size": str(size or -1), "name": ""} for size in tensor.shape], "unknown_rank": False}
    return {"dtype": f"DT_{dtype.upper()}", "tensor_shape": shape, "name": tensor.name}
