"""What the protocols share: a call for predictions, a refusal, and JSON."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydantic_core
from starlette.responses import Response

from headrace.errors import HeadraceError, shorten
from headrace.kinds.request import Request
from headrace.tasks.outcome import Outputs


class Refused(HeadraceError):
    """Any other HeadraceError is a 400."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Call:
    request: Request
    reply: Callable[[Outputs], Response]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)  # those that are wanted, if not all

    @property
    def future(self) -> bool:
        return wants_future(self.parameters)


def wants_future(parameters: Mapping[str, Any]) -> bool:
    if (value := parameters.get("future", False)) not in (True, False, "true", "false"):
        raise HeadraceError(f"the parameter 'future' must be true or false, and is {shorten(repr(value))}.")
    return value in (True, "true")


def parse_json(body: bytes, what: str = "the body") -> Any:
    try:
        return pydantic_core.from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True)
    except ValueError as error:
        raise HeadraceError(f"{what} is not JSON: {error}.") from None


def parameters_in(content: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(parameters := content.get("parameters") or {}, dict):
        raise HeadraceError("'parameters' must be an object.")
    return parameters


def dump_json(content: Any) -> bytes:
    return pydantic_core.to_json(content, inf_nan_mode="null")


def json_reply(content: Any, status: int = 200) -> Response:
    return Response(dump_json(content) + b"\n", status, media_type="application/json")


def holds_bytes(values: np.ndarray) -> bool:
    return values.dtype == object and isinstance(values.flat[0], bytes)


def as_base64(values: np.ndarray) -> list[str]:
    return [base64.b64encode(each).decode() for each in values.flat]
