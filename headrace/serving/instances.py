"""TensorFlow Serving's REST predict, and SageMaker's /invocations. Both take each of these forms of body."""

import io
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from starlette.responses import Response

from headrace.errors import HeadraceError, listing
from headrace.formats.tables.output import write_csv
from headrace.kinds.kind import Kind, TensorInfo
from headrace.kinds.request import Columns, Request, Rows
from headrace.models.manifest import SIGNATURE
from headrace.serving.calls import (
    Call,
    Refused,
    as_base64,
    dump_json,
    holds_bytes,
    json_reply,
    parameters_in,
    parse_json,
    refuse_dense_json,
    too_many_examples,
    wants_future,
)
from headrace.serving.csv_bodies import read_csv
from headrace.serving.versions import Served
from headrace.tasks.outcome import Outputs

_JSON_LINES = ("application/jsonlines", "application/x-jsonlines", "application/jsonl", "application/x-ndjson")
_FILES = ("image/", "audio/", "application/x-image", "application/x-npy")


def read_call(body: bytes, headers: Mapping[str, str], query: Mapping[str, str], served: Served) -> Call:
    kind, content_type = served.model.kind, headers.get("content-type", "").lower()
    parameters, by_column = dict(query), False
    request: Request
    if content_type.startswith("text/csv"):
        request = read_csv(body, content_type, kind, served.most_examples)
    elif content_type.startswith(_JSON_LINES):
        request = _from_list(_parse_lines(body, served.most_examples), kind)
    elif content_type.startswith(_FILES) or (content_type == "application/octet-stream" and body[:1] not in b"{["):
        request = Columns({_only_field(kind, "a file"): [body]})
    else:
        content = parse_json(body)
        request, by_column = _from_json(content, kind)
        parameters |= parameters_in(content) if _is_envelope(content) else {}
    accept, reply = headers.get("accept", "").lower(), _reply_by_column if by_column else _reply_by_row
    wanted = [name for name in query.get("outputs", "").split(",") if name]
    if accept.startswith("text/csv"):
        as_they_are = bool(wanted) or wants_future(parameters)
        reply = partial(_reply_csv, None if as_they_are else kind, "header=absent" not in accept)
    elif accept.startswith(_JSON_LINES):
        reply = _reply_lines
    return Call(request, reply, parameters, wanted)


def _parse_lines(body: bytes, most: int) -> list[Any]:
    refuse_dense_json(body)
    examples: list[Any] = []
    for number, line in enumerate(io.BytesIO(body), 1):
        if line.strip():
            if len(examples) == most:
                raise too_many_examples(most)
            examples.append(parse_json(line, f"line {number:,}"))
    return examples


def _is_envelope(content: Any) -> bool:
    return isinstance(content, dict) and ("instances" in content or isinstance(content.get("inputs"), list | dict))


def _from_json(content: Any, kind: Kind[Any]) -> tuple[Request, bool]:
    """The examples, and whether they came by column."""
    if not _is_envelope(content):
        if not isinstance(content, list | dict):
            raise HeadraceError('the body must be {"instances": [{FIELD: VALUE, ...}, ...]}.')
        return _from_list(content if isinstance(content, list) else [content], kind), False
    if content.get("signature_name") not in (None, "", SIGNATURE):
        raise HeadraceError(f"'signature_name' must be {SIGNATURE}.")
    if "instances" in content:
        if not isinstance(content["instances"], list) or "inputs" in content:
            raise HeadraceError("'instances' must be a list of examples, with no 'inputs' beside it.")
        return _from_list(content["instances"], kind), False
    if isinstance(inputs := content["inputs"], list):
        return _from_list(inputs, kind), True
    if single := [name for name, cells in inputs.items() if not isinstance(cells, list)]:
        raise HeadraceError(f"under 'inputs', '{listing(single, 1)}' must be a list, with a value for each example.")
    return Columns(inputs), True


def _from_list(examples: list[Any], kind: Kind[Any]) -> Request:
    if all(isinstance(each, dict) and each.keys() != {"b64"} for each in examples):
        return Rows(examples)
    return Columns({_only_field(kind, "an example without names"): examples})


def _only_field(kind: Kind[Any], what: str) -> str:
    if len(names := [each.name for each in kind.fields()]) > 1:
        raise HeadraceError(f"the model cannot take {what}. Send objects with the fields {listing(names, 30)}.")
    return names[0]


def _as_json(values: np.ndarray) -> list[Any]:
    return [{"b64": each} for each in as_base64(values)] if holds_bytes(values) else list(values.tolist())


def _rows(outputs: Outputs) -> list[dict[str, Any]]:
    return [dict(zip(outputs, row, strict=True)) for row in zip(*map(_as_json, outputs.values()), strict=True)]


def _reply_by_row(outputs: Outputs) -> Response:
    return json_reply({"predictions": _rows(outputs)})


def _reply_by_column(outputs: Outputs) -> Response:
    return json_reply({"outputs": {name: _as_json(values) for name, values in outputs.items()}})


def _reply_lines(outputs: Outputs) -> Response:
    return Response(b"".join(dump_json(row) + b"\n" for row in _rows(outputs)), media_type=_JSON_LINES[0])


def _reply_csv(kind: Kind[Any] | None, header: bool, outputs: Outputs) -> Response:
    """With a kind, the columns that `predict` writes."""
    if kind:
        frame = kind.task.columns(outputs)
    else:
        fits = all(values.ndim == 1 and not holds_bytes(values) for values in outputs.values())
        frame = pl.DataFrame({name: values.tolist() for name, values in outputs.items()} if fits else None)
    if not frame.width:
        raise Refused(406, "these outputs cannot be written as CSV. Accept application/json.")
    write_csv(frame.fill_nan(None), text := io.BytesIO(), header)
    return Response(text.getvalue(), media_type="text/csv")


def status(name: str, served: Served | None) -> dict[str, Any]:
    """TensorFlow Serving's, and beside it that of KServe's first protocol."""
    ok = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    versions = [{"version": served.version, **ok}] if served else []
    return {"model_version_status": versions, "name": name, "ready": bool(served)}


def metadata(name: str, served: Served) -> dict[str, Any]:
    signature = {
        "inputs": {each.name: _describe(each) for each in served.model.kind.fields()},
        "outputs": {each.name: _describe(each) for each in served.model.info.outputs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": served.version},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _describe(tensor: TensorInfo) -> dict[str, Any]:
    dtype = {"float32": "float", "float64": "double", "object": "string"}.get(tensor.dtype, tensor.dtype)
    shape = {"dim": [{"size": str(size or -1), "name": ""} for size in tensor.shape], "unknown_rank": False}
    return {"dtype": f"DT_{dtype.upper()}", "tensor_shape": shape, "name": tensor.name}
