"""The bodies that TensorFlow Serving's :predict and SageMaker's /invocations both take and give.

A request is JSON, JSON Lines, CSV or one file. Its answer is JSON, JSON Lines or CSV.
"""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from starlette.responses import Response

from headrace.errors import HeadraceError, count, listing, shorten
from headrace.formats.tables.names import MAX_COLUMNS, clean_name, distinct_names
from headrace.formats.tables.output import write_csv
from headrace.kinds.kind import Kind, TensorInfo
from headrace.kinds.request import ColumnRequest, Request, RowRequest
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
from headrace.serving.versions import Served
from headrace.tasks.outcome import Outputs

CSV = "text/csv"
JSON_LINES = ("application/jsonlines", "application/x-jsonlines", "application/jsonl", "application/x-ndjson")
_FILE_TYPES = ("image/", "audio/", "application/x-image", "application/x-npy")
_SEPARATORS = ",;\t|"
_HEADER_CHARACTERS = 1_000_000  # the start of a CSV body, in which the header is looked for
csv.field_size_limit(2**31 - 1)  # the body has a limit of its own


@dataclass
class RequestBody:
    """What a request's body holds.

    Attributes:
        request: The examples.
        by_column: Whether they came as a list for each field, in which case JSON answers in the same form.
        parameters: The body's own `parameters`.
    """

    request: Request
    by_column: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)


def read_examples(body: bytes, content_type: str, served: Served, signature: Sequence[TensorInfo] = ()) -> RequestBody:
    """Read a body in any of its forms. With a `signature`, also take what is a whole request only for those inputs."""
    kind = served.model.kind
    if content_type.startswith(CSV):
        return RequestBody(_read_csv(body, content_type, kind, served.most_examples))
    if content_type.startswith(JSON_LINES):
        return RequestBody(_from_list(_parse_lines(body, served.most_examples), kind, signature))
    is_untyped_file = content_type == "application/octet-stream" and body[:1] not in b"{["
    if content_type.startswith(_FILE_TYPES) or is_untyped_file:
        return RequestBody(ColumnRequest({_only_field(kind, "a file"): [body]}))
    content = parse_json(body)
    if _is_envelope(content):
        request = _from_envelope(content, kind, signature)
        return RequestBody(request, by_column="instances" not in content, parameters=parameters_in(content))
    if not isinstance(content, list | dict):
        raise HeadraceError('the body must be {"instances": [{FIELD: VALUE, ...}, ...]}.')
    examples = content if isinstance(content, list) else [content]
    return RequestBody(_from_list(examples, kind, signature))


# Reading JSON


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
    """Say whether JSON holds its examples under `instances` or `inputs`, and is not itself an example."""
    return isinstance(content, dict) and ("instances" in content or isinstance(content.get("inputs"), list | dict))


def _from_envelope(content: dict[str, Any], kind: Kind[Any], signature: Sequence[TensorInfo]) -> Request:
    if content.get("signature_name") not in (None, "", SIGNATURE):
        raise HeadraceError(f"'signature_name' must be {SIGNATURE}.")
    if "instances" in content:
        if not isinstance(content["instances"], list) or "inputs" in content:
            raise HeadraceError("'instances' must be a list of examples, with no 'inputs' beside it.")
        return _from_list(content["instances"], kind, signature)
    inputs = content["inputs"]
    if isinstance(inputs, list):
        return _from_list(inputs, kind, signature)
    if signature:
        inputs = _without_other_keys(inputs, [tensor.name for tensor in signature])
    single = [name for name, cells in inputs.items() if not isinstance(cells, list)]
    if single:
        raise HeadraceError(
            f"under 'inputs', {listing(map(repr, single), 1)} must be a list, with a value for each example."
        )
    return ColumnRequest(inputs)


def _without_other_keys(inputs: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """If all the named inputs are there, leave out whatever else is no column of their length."""
    if not all(isinstance(inputs.get(name), list) for name in names):
        return inputs
    lengths = {len(inputs[name]) for name in names}
    return {name: cells for name, cells in inputs.items() if isinstance(cells, list) and len(cells) in lengths}


def _from_list(examples: list[Any], kind: Kind[Any], signature: Sequence[TensorInfo]) -> Request:
    if all(isinstance(example, dict) and example.keys() != {"b64"} for example in examples):
        return RowRequest(examples)
    if len(signature) == 1 and len(kind.fields()) > 1:
        return ColumnRequest({signature[0].name: examples})
    return ColumnRequest({_only_field(kind, "an example without names"): examples})


def _only_field(kind: Kind[Any], what: str) -> str:
    names = [tensor.name for tensor in kind.fields()]
    if len(names) > 1:
        raise HeadraceError(f"the model cannot take {what}. Send objects with the fields {listing(names, 30)}.")
    return names[0]


# Reading CSV


class CsvBody:
    """The text of a body, for a model of this kind.

    Attributes:
        stated_header: The content type's `header` parameter, such as `present` or `absent`, or None.
        separator: The one by which the first row names the most fields. A comma, if it names none.
        widths: How many cells the first row has, by each separator.
        is_blank: Whether it holds only white space.
        named_fields: How many fields the first row names, if it can be a header.
    """

    def __init__(self, body: bytes, content_type: str, kind: Kind[Any]) -> None:
        message = Message()
        message["content-type"] = content_type
        charset = message.get_content_charset("utf-8")
        try:
            self._text = body.decode(charset).removeprefix("\ufeff")
        except (LookupError, ValueError):
            raise HeadraceError(
                f"the body is not text in {shorten(charset)}. Name its encoding, as in text/csv; charset=windows-1252."
            ) from None
        self.stated_header = message.get_param("header")
        start = self._text.strip("\r\n")[:_HEADER_CHARACTERS]
        self.is_blank = not start.strip()
        folded_fields = {tensor.name.casefold() for tensor in kind.fields()}
        self.widths: dict[str, int] = {}
        named_by: dict[str, set[str]] = {}
        for separator in _SEPARATORS:
            row = next(csv.reader(io.StringIO(start, newline=""), delimiter=separator), [""])
            self.widths[separator] = len(row)
            named_by[separator] = folded_fields & {clean_name(cell).casefold() for cell in row[:MAX_COLUMNS]}
        self.separator = max(named_by, key=lambda separator: len(named_by[separator]))
        named = named_by[self.separator]
        # A column `smoker` may hold the category `smoker`.
        is_data = bool(named) and named != folded_fields and named <= _categories(kind)
        self.named_fields = 0 if is_data else len(named)

    def rows(
        self, separator: str, most: int, keeps_first_lines: bool = False, keeps_last_lines: bool = False
    ) -> list[list[str]]:
        """Return up to `most` rows and a header.

        In a single column, a blank line is a row, as it is for `predict`. At the body's ends, it is one only if kept.
        """
        text = self._text if keeps_first_lines else self._text.lstrip("\r\n")
        if not keeps_last_lines:
            text = text.rstrip("\r\n")
        return _read_rows(text, separator, self.widths[separator] == 1, most)


def _categories(kind: Kind[Any]) -> set[str]:
    """Return the categories that the model knows by name, in any of its columns."""
    features = [feature for feature in getattr(kind.info, "features", ()) if feature.type == "category"]
    return {word.casefold() for feature in features for word in feature.vocabulary}


def _read_csv(body: bytes, content_type: str, kind: Kind[Any], most: int) -> ColumnRequest:
    """Return the columns of a whole file. Without a header, they are known by their order."""
    fields = [tensor.name for tensor in kind.fields()]
    content = CsvBody(body, content_type, kind)
    rows = content.rows(content.separator, most)
    if not rows:
        return ColumnRequest({})
    if content.stated_header is None:
        has_header = content.named_fields > 0
    else:
        has_header = content.stated_header == "present"
    if has_header:
        return as_columns(distinct_names(rows[0]), rows[1:])
    names = names_by_position(len(rows[0]), fields, kind)
    if names is None:
        raise unknown_columns(len(rows[0]), fields)
    return as_columns(names, rows)


def as_columns(names: Sequence[str], rows: list[list[str]]) -> ColumnRequest:
    """Return the columns of some rows, each of which must have a cell for every name."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise HeadraceError(f"row {number:,} has {count(len(row), 'cell')}, and needs {len(names):,}.")
    return ColumnRequest(dict(zip(names, zip(*rows, strict=True), strict=False)))


def _read_rows(text: str, separator: str, keeps_blank_lines: bool, most: int) -> list[list[str]]:
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    rows: list[list[str]] = []
    try:
        for row in lines:
            if len(row) > MAX_COLUMNS:
                raise Refused(413, f"line {lines.line_num:,} has more than {MAX_COLUMNS:,} cells.")
            if len(row) > 1 or keeps_blank_lines or "".join(row).strip():
                if len(rows) > most:
                    raise too_many_examples(most)
                rows.append(row or [""])
    except csv.Error as error:
        raise HeadraceError(f"line {lines.line_num:,} is not CSV: {error}.") from None
    return rows


def names_by_position(width: int, fields: list[str], kind: Kind[Any]) -> list[str] | None:
    """Name `width` columns: as the model's fields, or the training file's columns with the label or without."""
    with_label = [name for name in kind.info.columns if name not in getattr(kind.info, "derive", ())]
    without_label = [name for name in with_label if name != kind.label.name]
    for names in (fields, without_label, with_label):
        if len(names) == width and set(fields) <= set(names):
            return names
    return None


def unknown_columns(width: int, fields: list[str]) -> HeadraceError:
    """Return the refusal of rows without a header, whose number of cells does not tell their columns."""
    return HeadraceError(
        f"the first row has {count(width, 'cell')} and names none of the model's fields. Send a header, or these "
        f"{len(fields):,} in this order: {listing(fields, 50)}."
    )


# Answering


def make_call(
    examples: RequestBody,
    accept: str,
    options: Mapping[str, str],
    served: Served,
    reply_json: Callable[[Outputs], Response] | None = None,
) -> Call:
    """Make the call for some examples, to be answered in the form that the client accepts.

    Without `reply_json`, an answer in JSON names each output.
    """
    parameters = {**options, **examples.parameters}
    wanted = [name for name in options.get("outputs", "").split(",") if name]
    reply: Callable[[Outputs], Response]
    if accept.startswith(CSV):
        as_they_are = bool(wanted) or wants_future(parameters)
        kind = None if as_they_are else served.model.kind
        has_header = "header=absent" not in accept
        reply = partial(_reply_csv, kind, has_header)
    elif accept.startswith(JSON_LINES):
        reply = _reply_lines
    else:
        reply = reply_json or partial(_reply_json, examples.by_column)
    return Call(examples.request, reply, parameters, wanted)


def as_json(values: np.ndarray) -> list[Any]:
    """Return an output's values as lists, with bytes in base64."""
    return [{"b64": text} for text in as_base64(values)] if holds_bytes(values) else list(values.tolist())


def as_rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Return an object for each example, from a list for each output."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _json_columns(outputs: Outputs) -> dict[str, list[Any]]:
    return {name: as_json(values) for name, values in outputs.items()}


def _reply_json(by_column: bool, outputs: Outputs) -> Response:
    columns = _json_columns(outputs)
    return json_reply({"outputs": columns} if by_column else {"predictions": as_rows(columns)})


def _reply_lines(outputs: Outputs) -> Response:
    lines = [dump_json(row) + b"\n" for row in as_rows(_json_columns(outputs))]
    return Response(b"".join(lines), media_type=JSON_LINES[0])


def _reply_csv(kind: Kind[Any] | None, has_header: bool, outputs: Outputs) -> Response:
    """With a kind, write the columns that `predict` writes. Without one, write each output as a column."""
    if kind:
        frame = kind.task.columns(outputs)
    else:
        fits = all(values.ndim == 1 and not holds_bytes(values) for values in outputs.values())
        frame = pl.DataFrame({name: values.tolist() for name, values in outputs.items()} if fits else None)
    if not frame.width:
        raise Refused(406, "these outputs cannot be written as CSV. Leave out `outputs`, or accept application/json.")
    text = io.BytesIO()
    write_csv(frame.fill_nan(None), text, has_header)
    return Response(text.getvalue(), media_type=CSV)
