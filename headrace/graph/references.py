"""`$name.field` as a whole value, `${name.field}` inside text, and `$$` for a dollar sign."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from headrace.errors import shorten
from headrace.graph.values import Text, as_text

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
_WHOLE = re.compile(rf"\$({NAME})\.({NAME})")
_PART = re.compile(rf"\$\$|\$\{{({NAME})\.({NAME})\}}|\$\{{[^}}]*\}}?")


@dataclass(frozen=True)
class Reference:
    """A pipeline parameter (`source` is "params") or a step's output."""

    source: str
    field: str

    def __str__(self) -> str:
        return f"${self.source}.{self.field}"


@dataclass(frozen=True)
class Template:
    """Text with references inside it."""

    parts: tuple[str | Reference, ...]


def parse(value: Any) -> Any:
    """Replace the reference syntax anywhere in a value with Reference and Template objects."""
    if isinstance(value, list):
        return [parse(item) for item in value]
    if isinstance(value, dict):
        return {key: parse(item) for key, item in value.items()}
    if not isinstance(value, str) or "$" not in value:
        return value
    if whole := _WHOLE.fullmatch(value):
        return Reference(whole[1], whole[2])
    if re.match(rf"\${NAME}", value):
        raise _malformed(value)
    parts: list[str | Reference] = []
    end = 0
    for match in _PART.finditer(value):
        if match[0] != "$$" and not match[1]:
            raise _malformed(match[0])
        parts += [value[end : match.start()], Reference(match[1], match[2]) if match[1] else "$"]
        end = match.end()
    parts.append(value[end:])
    if any(isinstance(part, Reference) for part in parts):
        return Template(tuple(part for part in parts if part != ""))
    return "".join(map(str, parts))


def _malformed(text: str) -> ValueError:
    return ValueError(
        f"has the malformed reference '{shorten(text)}'. Write $name.field for a whole value, "
        "${name.field} for a part of a text, and $$ for a dollar sign."
    )


def escape(value: Any) -> Any:
    """The inverse of `parse`, for values given in Python, where a dollar sign is only a dollar sign."""
    if isinstance(value, list | tuple):
        return [escape(item) for item in value]
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, Reference):
        return str(value)
    return value.replace("$", "$$") if isinstance(value, str) else value


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, Template | list | dict):
        items = value.parts if isinstance(value, Template) else value
        for item in items.values() if isinstance(items, dict) else items:
            yield from references_in(item)


def resolve(value: Any, look_up: Callable[[Reference], Any]) -> Any:
    if isinstance(value, Reference):
        return look_up(value)
    if isinstance(value, Template):
        return Text("".join(as_text(resolve(part, look_up)) for part in value.parts))
    if isinstance(value, list):
        return [resolve(item, look_up) for item in value]
    if isinstance(value, dict):
        return {key: resolve(item, look_up) for key, item in value.items()}
    return value
