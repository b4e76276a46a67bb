"""SageMaker's /invocations, for an endpoint and for a batch transform job.

An endpoint passes on no query string, and none of our own headers. Its custom attributes carry both instead.

A batch transform job sends each file whole, or in *pieces* that it cuts between lines. Only a file's first piece has
its header, and no piece says which file it is from. So a piece without a header is read only while there is one order
of columns that it can have, whatever the order in which the pieces arrive.
"""

import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import quote_plus, unquote_plus

from starlette.responses import Response

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.names import distinct_names
from headrace.kinds.kind import Kind
from headrace.kinds.request import ColumnRequest
from headrace.serving.bodies import (
    CSV,
    JSON_LINES,
    CsvBody,
    RequestBody,
    as_columns,
    make_call,
    names_by_position,
    read_examples,
    unknown_columns,
)
from headrace.serving.calls import Call
from headrace.serving.limits import Limits
from headrace.serving.versions import Served

_ATTRIBUTES = "x-amzn-sagemaker-custom-attributes"
_LONGEST_ATTRIBUTES = 1_024
# A comma also parts the names of outputs, so it ends an attribute only before another NAME=.
_BETWEEN_ATTRIBUTES = re.compile(r"[&;]|,(?= ?[\w-]+=)")
_SHORTEST_WARNING = 60  # characters, below which the start of a warning says too little
_MEGABYTE = 2**20
_USUAL_PAYLOAD_MB = 6  # as in SageMaker's own default
_SHORTEST_CELL = 2  # bytes, with its separator
_ONE_ORDER = "Give all files the same columns in the same order, or set SplitType to None."


# An endpoint


def read_call(body: bytes, headers: Mapping[str, str], query: Mapping[str, str], served: Served) -> Call:
    """Return the call that a request to /invocations holds."""
    examples = read_examples(body, headers.get("content-type", "").lower(), served)
    attributes = headers.get(_ATTRIBUTES)
    options = {**_read_attributes(attributes), **query} if attributes else query
    call = make_call(examples, headers.get("accept", "").lower(), options, served)
    call.pass_on_warnings = partial(_write_attributes, served.version)
    return call


def _read_attributes(attributes: str) -> dict[str, str]:
    """Return the NAME=VALUE pairs. A client may put anything else there too, such as a trace's id."""
    options = {}
    for attribute in _BETWEEN_ATTRIBUTES.split(attributes):
        name, has_value, value = attribute.partition("=")
        if has_value:
            options[name.strip()] = unquote_plus(value.strip())
    return options


def _write_attributes(version: str, reply: Response, warnings: list[str]) -> None:
    """Give the version, the number of warnings, and as many of them as fit, written as a query string."""
    attributes = f"version={version}"
    if warnings:
        attributes += f"&warnings={len(warnings)}"
    for warning in warnings:
        start = f"{attributes}&warning="
        room = _LONGEST_ATTRIBUTES - len(start)
        if room < _SHORTEST_WARNING:
            break
        attributes = start + _quoted(warning, room)
    reply.headers[_ATTRIBUTES] = attributes


def _quoted(text: str, room: int) -> str:
    """As much of a text as fits in so many characters of a query string. No letter is cut in two."""
    quoted = ""
    for letter in text:
        escaped = quote_plus(letter, safe="'(),:?", errors="replace")
        if len(quoted) + len(escaped) > room:
            break
        quoted += escaped
    return quoted


# A batch transform job


def in_batch_transform() -> bool:
    """Say whether a batch transform job has started this server."""
    return os.environ.get("SAGEMAKER_BATCH", "").lower() == "true"


def with_room_for_payloads(limits: Limits) -> Limits:
    """Return the limits, with room for a body of the job's own MaxPayloadInMB."""
    megabytes = int(os.environ.get("SAGEMAKER_MAX_PAYLOAD_IN_MB") or 0)
    return replace(limits, body_bytes=max(limits.body_bytes, megabytes * _MEGABYTE))


def execution_parameters(served: Served, limits: Limits) -> dict[str, Any]:
    """Return the answer to /execution-parameters, which a job follows where its owner has set nothing."""
    megabytes = min(limits.body_bytes // _MEGABYTE, _USUAL_PAYLOAD_MB)
    inputs = served.model.info.inputs
    is_table = all(tensor.column and len(tensor.shape) == 1 for tensor in inputs)
    if is_table:  # a piece of short rows must not hold too many. Other kinds come as whole files
        shortest_row = _SHORTEST_CELL * len(served.model.kind.fields())
        megabytes = min(megabytes, served.most_examples * shortest_row // _MEGABYTE)
    # With one request at a time, a file's header arrives before its other pieces.
    return {"MaxConcurrentTransforms": 1, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": max(megabytes, 1)}


@dataclass(frozen=True)
class _Layout:
    """Where the lines of a CSV file hold the model's fields."""

    separator: str
    names: tuple[str, ...]  # "" for a column that the model does not use

    @classmethod
    def of(cls, separator: str, header: list[str], kind: Kind[Any]) -> "_Layout":
        """Return the layout under a header, whose names are matched with the model's fields as any request's are."""
        positions = ColumnRequest({name: [position] for position, name in enumerate(header)})
        aliases = {tensor.column: tensor.name for tensor in kind.inputs()}
        names = [""] * len(header)
        for field in kind.fields():
            (position,) = positions.field(field.name, aliases.get(field.name, ""))
            names[position] = field.name
        return cls(separator, tuple(names))

    def fits(self, widths: dict[str, int]) -> bool:
        """Say whether a row that has so many cells, by each separator, can be in this layout."""
        return widths[self.separator] == len(self.names)

    def __str__(self) -> str:
        return f"({listing([name or 'unused' for name in self.names], 20)})"


class BatchTransform:
    """Reads the requests of one job, and remembers the headers of its CSV files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._headers: set[_Layout] = set()
        # The layouts that pieces without a header were read in, each with the `widths` of such a piece.
        self._assumed: dict[_Layout, dict[str, int]] = {}

    def read_call(self, body: bytes, headers: Mapping[str, str], query: Mapping[str, str], served: Served) -> Call:
        """Return the call that a file or a piece of one holds."""
        content_type = headers.get("content-type", "").lower()
        accept = headers.get("accept", "").lower()
        if content_type.startswith(CSV):
            columns, starts_file = self._read_csv(body, content_type, served)
            examples = RequestBody(columns)
        else:
            examples = read_examples(body, content_type, served)
            starts_file = not content_type.startswith(JSON_LINES)
        if not starts_file:
            accept += "; header=absent"  # the answers to a file's pieces are joined
            if examples.request.size and served.model.kind.looks_back(examples.request):
                raise HeadraceError(
                    "a forecast needs the rows before it, which a piece of a file may lack. "
                    "Send CSV files with a header and set SplitType to None, or send a whole window on each JSON line."
                )
        call = make_call(examples, accept, query, served)
        call.may_be_empty = content_type.startswith((CSV, *JSON_LINES))  # a piece may be a header or a blank line
        call.pass_on_warnings = _log_warnings
        return call

    def _read_csv(self, body: bytes, content_type: str, served: Served) -> tuple[ColumnRequest, bool]:
        """Return the columns of a piece, and whether it has a header."""
        kind = served.model.kind
        fields = [field.name for field in kind.fields()]
        piece = CsvBody(body, content_type, kind)
        if piece.stated_header == "absent" and piece.named_fields == len(fields):
            raise HeadraceError("the job's ContentType says header=absent, but this file starts with a header.")
        has_header = piece.named_fields > 0 and piece.stated_header != "absent"
        if has_header:
            header, *rows = piece.rows(piece.separator, served.most_examples, keeps_last_lines=True)
            layout = _Layout.of(piece.separator, distinct_names(header), kind)
            self._note_header(layout)
        elif piece.is_blank and len(fields) > 1:
            return ColumnRequest({}), False
        else:
            layout = self._only_layout(piece, fields, kind)
            rows = piece.rows(layout.separator, served.most_examples, keeps_first_lines=True, keeps_last_lines=True)
        return as_columns(layout.names, rows), has_header

    def _note_header(self, header: _Layout) -> None:
        """Remember a header. Refusing it fails its file, of which an earlier request may have been a piece."""
        with self._lock:
            self._headers.add(header)
            for assumed, widths in self._assumed.items():
                if assumed != header and header.fits(widths):
                    raise HeadraceError(
                        f"this file has the columns {header}, but pieces without a header were read as {assumed}, "
                        f"and one may be of this file. {_ONE_ORDER}"
                    )

    def _only_layout(self, piece: CsvBody, fields: list[str], kind: Kind[Any]) -> _Layout:
        """Return the layout of a piece without a header: an earlier piece's, or that of a file that has none."""
        width = piece.widths[","]
        names = None if piece.stated_header == "present" else names_by_position(width, fields, kind)
        by_position = _Layout.of(",", names, kind) if names else None
        with self._lock:
            headers = [header for header in self._headers if header.fits(piece.widths)]
            if len(headers) > 1:
                raise HeadraceError(f"this piece has no header, and may be {headers[0]} or {headers[1]}. {_ONE_ORDER}")
            if headers and by_position and by_position != headers[0]:
                raise HeadraceError(
                    f"this piece has no header. It may continue a file with the columns {headers[0]}, or be a file "
                    f"in the training file's order, {by_position}. If every file has a header, set the job's "
                    "ContentType to 'text/csv; header=present'."
                )
            layout = headers[0] if headers else by_position
            if layout is None and piece.stated_header == "present":
                raise HeadraceError(
                    "this piece names none of the model's fields, and follows no header that fits it. "
                    "Check the file's header, and set MaxConcurrentTransforms to 1."
                )
            if layout is None:
                raise unknown_columns(width, fields)
            if layout not in self._assumed:
                self._assumed[layout] = piece.widths
                events.print_event({"event": "note", "text": f"Reading pieces without a header as {layout}."})
        return layout


def _log_warnings(reply: Response, warnings: list[str]) -> None:
    """Log the warnings about unusual input, since a job keeps no header of an answer."""
    for warning in warnings:
        events.print_event({"event": "warning", "text": " ".join(warning.splitlines())})
