"""The Open Inference Protocol over HTTP, with its extension for binary tensors.

A body is JSON that lists named tensors. With the extension, the tensors' bytes follow the JSON, whose length a header
gives.
"""

import io
import math
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from starlette.responses import Response

from headrace.errors import HeadraceError, count, listing, shorten
from headrace.kinds.kind import TensorInfo
from headrace.kinds.request import ColumnRequest, json_types
from headrace.serving.calls import (
    Call,
    Refused,
    as_base64,
    dump_json,
    flag_in,
    holds_bytes,
    json_reply,
    parameters_in,
    parse_json,
    too_many_examples,
)
from headrace.serving.versions import Served
from headrace.tasks.outcome import Outputs

_JSON_LENGTH = "inference-header-content-length"
_DTYPES = {  # NumPy's name for each of the protocol's datatypes
    "BOOL": "bool",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "BYTES": "object",
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<I")  # comes before each value of a binary BYTES tensor
_MOST_AXES = 16


def read_call(name: str, body: bytes, headers: Mapping[str, str], query: Mapping[str, str], served: Served) -> Call:
    """Return the call that a request to /infer holds. `name` is the model's, which the answer repeats."""
    json_length = _json_length(body, headers)
    content = parse_json(body[:json_length])
    if not isinstance(content, dict) or not _are_named(content.get("inputs")):
        raise HeadraceError('the body must be {"inputs": [{"name", "shape", "datatype", "data"}, ...]}.')
    wanted = [] if content.get("outputs") is None else content["outputs"]
    if not _are_named(wanted):
        raise HeadraceError("'outputs' must be a list of objects, each with a name.")
    request_id = "" if content.get("id") is None else content["id"]
    if type(request_id) not in (str, int):
        raise HeadraceError("'id' must be text.")
    columns = _columns(content["inputs"], io.BytesIO(body[json_length:]), served.most_examples)
    parameters = {**query, **parameters_in(content)}
    all_binary = flag_in(parameters, "binary_data_output")
    is_binary = {output["name"]: flag_in(parameters_in(output), "binary_data", all_binary) for output in wanted}
    head = {"model_name": name, "model_version": served.version, "id": str(request_id)}
    return Call(
        ColumnRequest(columns), partial(_reply, head, is_binary, all_binary), parameters, outputs=list(is_binary)
    )


def _json_length(body: bytes, headers: Mapping[str, str]) -> int:
    length = headers.get(_JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise HeadraceError(f"the header {_JSON_LENGTH} does not fit the body.")
    return int(length)


def _columns(tensors: list[dict[str, Any]], binary: io.BytesIO, most_examples: int) -> dict[str, Sequence[Any]]:
    columns = {}
    for tensor in tensors:
        name = tensor["name"]
        if name in columns:
            raise HeadraceError(f"input '{shorten(name)}' is given twice.")
        try:
            columns[name] = _cells(tensor, binary, most_examples)
        except Refused:
            raise
        except HeadraceError as error:
            raise HeadraceError(f"input '{shorten(name)}': {error}") from None
    return columns


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, dict) and type(item.get("name")) is str for item in items)


def _cells(tensor: dict[str, Any], binary: io.BytesIO, most_examples: int) -> Sequence[Any]:
    """Return a tensor's values, with one cell for each example. A shape of [n, 1] is a column, as [n] is."""
    shape = tensor.get("shape", [])
    datatype = tensor.get("datatype")
    is_shape = isinstance(shape, list) and 0 < len(shape) <= _MOST_AXES
    if not is_shape or not all(type(size) is int and 0 < size < 2**40 for size in shape):
        raise HeadraceError("'shape' must be a list of positive sizes, the first being the number of examples.")
    if not isinstance(datatype, str) or datatype not in _DTYPES:
        raise HeadraceError(f"'datatype' must be one of {listing(_DTYPES, 20)}.")
    size = parameters_in(tensor).get("binary_data_size")
    flat = _flat(tensor.get("data")) if size is None else _unpacked(binary, size, datatype)
    if len(flat) != math.prod(shape):
        raise HeadraceError(f"it has {count(len(flat), 'value')}, and its shape {shape} needs {math.prod(shape):,}.")
    if shape[0] > most_examples:
        raise too_many_examples(most_examples)
    is_column = shape[1:] in ([], [1])
    if isinstance(flat, np.ndarray):
        if is_column:
            return _exact(flat)
    else:
        _check_values(flat, datatype, is_column)
        if is_column:
            return flat
        flat = _as_array(flat, datatype)
    return flat.reshape(shape)  # type: ignore[return-value]


def _exact(values: np.ndarray) -> list[Any]:
    """Return Python's numbers. A float32 goes by its shortest decimal, as it was meant: 0.1 may be a category."""
    if values.dtype == np.float32:
        values = values.astype(str).astype(np.float64)
    return list(values.tolist())


def _flat(data: Any) -> list[Any]:
    if not isinstance(data, list):
        raise HeadraceError("'data' must be a list.")
    values: list[Any] = data
    while values and all(isinstance(inner, list) for inner in values):
        if len({len(inner) for inner in values}) > 1:
            raise HeadraceError("the lists in 'data' differ in length.")
        values = [value for inner in values for value in inner]
    return values


def _check_values(values: list[Any], datatype: str, is_column: bool) -> None:
    """Refuse a value that is not of the tensor's own type. A column may have nulls, and its cells are checked later."""
    if datatype == "BYTES" and is_column:
        return
    allowed = json_types("string" if datatype == "BYTES" else _DTYPES[datatype])
    if is_column or datatype == "BYTES" or datatype.startswith("FP"):
        allowed.add(type(None))
    if not set(map(type, values)) <= allowed:
        raise HeadraceError(f"'data' holds a value that is no {datatype}.")


def _as_array(values: list[Any], datatype: str) -> np.ndarray:
    try:
        return np.array(values, np.float64 if datatype.startswith("FP") else _DTYPES[datatype])
    except OverflowError:
        raise HeadraceError(f"'data' holds a value that is no {datatype}.") from None


def _unpacked(binary: io.BytesIO, size: Any, datatype: str) -> np.ndarray | list[bytes]:
    """Read the values of the next binary tensor, which takes `size` bytes."""
    is_size = type(size) is int and 0 <= size < 2**40
    content = binary.read(size) if is_size else b""
    if not is_size or len(content) < size:
        raise HeadraceError("the body has fewer bytes than 'binary_data_size' says.")
    try:
        if datatype == "BYTES":
            return _split_texts(content)
        return np.frombuffer(content, np.dtype(_DTYPES[datatype]).newbyteorder("<"))
    except (ValueError, struct.error):
        raise HeadraceError(f"its bytes are not whole values of {datatype}.") from None


def _split_texts(content: bytes) -> list[bytes]:
    texts = []
    end = 0
    while end < len(content):
        (length,) = _LENGTH.unpack_from(content, end)
        start = end + _LENGTH.size
        end = start + length
        texts.append(content[start:end])
    if end > len(content):
        raise ValueError("the last text is cut short")
    return texts


def _reply(head: dict[str, Any], is_binary: dict[str, bool], all_binary: bool, outputs: Outputs) -> Response:
    tensors = []
    binary_data = []
    for name, values in outputs.items():
        datatype = _DATATYPES.get(values.dtype.name, "BYTES")
        tensor: dict[str, Any] = {"name": name, "shape": values.shape, "datatype": datatype}
        if is_binary.get(name, all_binary):
            packed = _packed(values)
            binary_data.append(packed)
            tensor["parameters"] = {"binary_data_size": len(packed)}
        else:
            tensor["data"] = as_base64(values) if holds_bytes(values) else values.ravel().tolist()
        tensors.append(tensor)
    content = head | {"outputs": tensors}
    if not binary_data:
        return json_reply(content)
    text = dump_json(content)
    headers = {_JSON_LENGTH: str(len(text))}
    return Response(b"".join([text, *binary_data]), headers=headers, media_type="application/octet-stream")


def _packed(values: np.ndarray) -> bytes:
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("<")).tobytes()
    texts = (value if isinstance(value, bytes) else str(value or "").encode() for value in values.flat)
    return b"".join(_LENGTH.pack(len(text)) + text for text in texts)


def metadata(name: str, served: Served) -> dict[str, Any]:
    """Return the protocol's description of a model: the raw fields that it takes, and its outputs."""
    model = served.model
    return {
        "name": name,
        "versions": [served.version],
        "platform": "headrace",
        "inputs": [_describe(tensor) for tensor in model.kind.fields()],
        "outputs": [_describe(tensor) for tensor in model.info.outputs],
        "parameters": {"kind": model.info.kind, "classes": model.classes, "most_examples": served.most_examples},
    }


def _describe(tensor: TensorInfo) -> dict[str, Any]:
    shape = [size or -1 for size in tensor.shape]
    return {"name": tensor.name, "datatype": _DATATYPES.get(tensor.dtype, "BYTES"), "shape": shape}
