"""What the protocols share: a call for predictions, a refusal, and JSON."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydantic_core
from starlette.responses import Response

from headrace.errors import HeadraceError, count, shorten
from headrace.kinds.request import Request
from headrace.tasks.outcome import Outputs

# An empty list is 2 bytes of JSON and 80 of memory, and an object takes up to 200. With these costs, and a limit on
# their sum, no body takes much more memory than one of the same size that holds only short numbers.
_LIST_COST = 7
_OBJECT_COST = 20
_USUAL_BODY_LIMIT = 16_000_000


class Refused(HeadraceError):
    """An error that is answered with a given HTTP status. Any other HeadraceError is a 400."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def too_many_examples(most: int) -> Refused:
    """Return the refusal of a request with more than `most` examples."""
    return Refused(413, f"this model takes at most {count(most, 'example')} in a request.")


@dataclass
class Call:
    """A request for predictions, as its protocol has read it.

    Attributes:
        request: The examples.
        reply: Writes the model's outputs as the protocol's answer.
        parameters: The client's options, from the query and the body.
        outputs: The names of the outputs that are wanted. Without any, all are.
        holds_signature: Whether the examples are the model's own inputs, and not raw fields.
        may_be_empty: Whether a request without examples gets an empty answer, and not a refusal.
        pass_on_warnings: Tells the warnings about the input in the protocol's own way, beside our header.
    """

    request: Request
    reply: Callable[[Outputs], Response]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    holds_signature: bool = False
    may_be_empty: bool = False
    pass_on_warnings: Callable[[Response, list[str]], None] | None = None


def wants_future(parameters: Mapping[str, Any]) -> bool:
    """Say whether the client asks for a forecast beyond the end of each series."""
    return flag_in(parameters, "future")


def flag_in(parameters: Mapping[str, Any], name: str, default: bool = False) -> bool:
    """Return a parameter that is true or false, in JSON or as a query's text."""
    value = parameters.get(name)
    if value is None:
        return default
    if not isinstance(value, bool) and value not in ("true", "false"):
        raise HeadraceError(f"the parameter '{name}' must be true or false, and is {shorten(repr(value))}.")
    return value in (True, "true")


def parsing_cost(body: bytes | bytearray) -> int:
    """Return the size of a body of plain JSON that would take as much memory to parse as this one, or more."""
    return len(body) + _nesting_cost(body)


def refuse_dense_json(body: bytes) -> None:
    """Refuse JSON that is mostly brackets, before its lists and objects are made."""
    most = max(len(body), _USUAL_BODY_LIMIT)
    if len(body) * _OBJECT_COST > most and _nesting_cost(body) > most:
        raise Refused(413, "the body holds too many lists and objects. Send fewer examples, or binary tensors.")


def _nesting_cost(body: bytes | bytearray) -> int:
    return _LIST_COST * body.count(b"[") + _OBJECT_COST * body.count(b"{")


def parse_json(body: bytes, what: str = "the body") -> Any:
    """Parse a client's JSON, which may hold NaN and a byte order mark. `what` names it in a message."""
    refuse_dense_json(body)
    try:
        return pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True)
    except ValueError as error:
        raise HeadraceError(f"{what} is not JSON: {error}.") from None


def parameters_in(content: dict[str, Any]) -> dict[str, Any]:
    """Return the `parameters` of a JSON object, which may have none."""
    parameters = content.get("parameters")
    if parameters is None:
        return {}
    if not isinstance(parameters, dict):
        raise HeadraceError("'parameters' must be an object.")
    return parameters


def dump_json(content: Any, keeps_nan: bool = False) -> bytes:
    """Write JSON. NaN and Infinity become null, unless `keeps_nan` asks for those words, which strict JSON lacks."""
    return pydantic_core.to_json(content, inf_nan_mode="constants" if keeps_nan else "null")


def json_reply(content: Any, status: int = 200, keeps_nan: bool = False) -> Response:
    """Return a response whose body is the content as one line of JSON."""
    return Response(dump_json(content, keeps_nan) + b"\n", status, media_type="application/json")


def holds_bytes(values: np.ndarray) -> bool:
    """Say whether an output's values are bytes, such as a mask's PNG file."""
    return values.dtype == object and values.size > 0 and isinstance(values.flat[0], bytes)


def as_base64(values: np.ndarray) -> list[str]:
    """Return an output's bytes as a flat list of base64 texts."""
    return [base64.b64encode(value).decode() for value in values.flat]
