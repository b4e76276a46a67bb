"""`$name.field` as a whole value, `${name.field}` inside text, and `$$` for a dollar sign."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from headrace.errors import HeadraceError, shorten, suggest
from headrace.graph.values import Text, as_text

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
PATH = rf"(?:item|{NAME}\.{NAME})(?:\.[\w-]+)*"
_WHOLE = re.compile(rf"\$({PATH})")
_PART = re.compile(rf"\$\$|\$\{{({PATH})\}}|\$\{{[^}}]*\}}?")
# What a reference can start with, other than a step's name.
RESERVED_NAMES = ("params", "run", "item")


@dataclass(frozen=True)
class Reference:
    """A parameter, a step's output, a fact of the run or a loop's item, or a part of one of these."""

    source: str
    field: str
    keys: tuple[str | int, ...] = ()
    aligned: bool = False  # of a repeated step, the output for the same item and not the list of all

    @classmethod
    def parse(cls, path: str) -> "Reference":
        source, *rest = path.split(".")
        return cls(source, "", tuple(rest)) if source == "item" else cls(source, rest[0], tuple(rest[1:]))

    def __str__(self) -> str:
        return "$" + ".".join(filter(None, [self.source, self.field, *map(str, self.keys)]))

    def key(self, *keys: str | int) -> "Reference":
        """Refer to a part of a mapping or a list: `scored.metrics.key("auc")` is `$evaluate.metrics.auc` in YAML."""
        return replace(self, keys=(*self.keys, *keys))

    @property
    def is_output(self) -> bool:
        return self.source not in RESERVED_NAMES


ITEM = Reference("item", "")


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
        return Reference.parse(whole[1])
    if re.match(rf"\${NAME}", value):
        raise _malformed(value)
    parts: list[str | Reference] = []
    end = 0
    for match in _PART.finditer(value):
        if match[0] != "$$" and not match[1]:
            raise _malformed(match[0])
        parts += [value[end : match.start()], Reference.parse(match[1]) if match[1] else "$"]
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
    """`look_up` gives the whole of what a reference names."""
    if isinstance(value, Reference):
        return follow(look_up(value), value)
    if isinstance(value, Template):
        return Text("".join(as_text(resolve(part, look_up)) for part in value.parts))
    if isinstance(value, list):
        return [resolve(item, look_up) for item in value]
    if isinstance(value, dict):
        return {key: resolve(item, look_up) for key, item in value.items()}
    return value


def follow(value: Any, reference: Reference) -> Any:
    """The part of `value` that the reference's keys lead to."""
    for key in reference.keys:
        if isinstance(value, Reference):
            value = value.key(key)
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and str(key).isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            near = suggest(str(key), value, "It has") if isinstance(value, dict) else ""
            raise HeadraceError(f"{reference} has no value: there is no '{key}' in {shorten(repr(value))}.{near}")
    return value


def substitute(value: Any, replacement: Callable[[Reference], Any]) -> Any:
    """Put literals or other references in the place of references."""
    if isinstance(value, Reference):
        return replacement(value)
    if isinstance(value, Template):
        parts: list[str | Reference] = []
        for part in (substitute(each, replacement) for each in value.parts):
            if isinstance(part, list | dict) and any(references_in(part)):
                raise HeadraceError("a list or a mapping that holds references cannot stand inside a text.")
            parts += (
                part.parts if isinstance(part, Template) else [part if isinstance(part, Reference) else as_text(part)]
            )
        return Template(tuple(parts)) if any(references_in(parts)) else Text("".join(map(str, parts)))
    if isinstance(value, list):
        return [substitute(item, replacement) for item in value]
    if isinstance(value, dict):
        return {key: substitute(item, replacement) for key, item in value.items()}
    return value
