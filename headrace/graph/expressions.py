"""References and conditions in a pipeline's text.

A reference is `$name.field` as a whole value or `${name.field}` inside text, and `$$` is a dollar sign. A condition is
a step's `when`: a reference to true or false, or one comparison of a reference with a literal.
"""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from headrace.errors import HeadraceError, shorten, suggest
from headrace.graph.values import ANY, Text, as_text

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
        """Read a reference without its dollar sign, such as `train.metrics.auc`."""
        source, *rest = path.split(".")
        if source == "item":  # an item has no field
            return cls(source, "", tuple(rest))
        return cls(source, rest[0], tuple(rest[1:]))

    def __str__(self) -> str:
        return "$" + ".".join(filter(None, [self.source, self.field, *map(str, self.keys)]))

    def key(self, *keys: str | int) -> "Reference":
        """Refer to a part of a mapping or a list: `scored.metrics.key("auc")` is `$evaluate.metrics.auc` in YAML."""
        return replace(self, keys=(*self.keys, *keys))

    @property
    def is_output(self) -> bool:
        """Whether it names a step's output."""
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
    whole = _WHOLE.fullmatch(value)
    if whole:
        return Reference.parse(whole[1])
    if re.match(rf"\${NAME}", value):
        raise _malformed(value)
    return _parse_text(value)


def _parse_text(text: str) -> str | Template:
    """Return a Template if the text has `${...}` in it, and otherwise the text with each `$$` as one dollar sign."""
    parts: list[str | Reference] = []
    end = 0
    for match in _PART.finditer(text):
        parts.append(text[end : match.start()])
        if match[1]:
            parts.append(Reference.parse(match[1]))
        elif match[0] == "$$":
            parts.append("$")
        else:
            raise _malformed(match[0])
        end = match.end()
    parts.append(text[end:])
    if any(isinstance(part, Reference) for part in parts):
        return Template(tuple(part for part in parts if part != ""))
    return "".join(map(str, parts))


def _malformed(text: str) -> ValueError:
    return ValueError(
        f"has the malformed reference '{shorten(text)}'. Write $name.field for a whole value, "
        "${name.field} for a part of a text, and $$ for a dollar sign."
    )


def escape(value: Any) -> Any:
    """Undo `parse`, for values that are given in Python, where a dollar sign is only a dollar sign."""
    if isinstance(value, list | tuple):
        return [escape(item) for item in value]
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, Reference):
        return str(value)
    return value.replace("$", "$$") if isinstance(value, str) else value


def references_in(value: Any) -> Iterator[Reference]:
    """Yield every reference in a value, however deep it lies in lists, mappings and templates."""
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, Template):
        for part in value.parts:
            yield from references_in(part)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def resolve(value: Any, look_up: Callable[[Reference], Any]) -> Any:
    """Replace every reference in a value with what it stands for.

    `look_up` gives the whole parameter or output that a reference names. The reference's keys are followed here.
    """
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
    """Return the part of `value` that the reference's keys lead to."""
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
        return _substitute_in_text(value, replacement)
    if isinstance(value, list):
        return [substitute(item, replacement) for item in value]
    if isinstance(value, dict):
        return {key: substitute(item, replacement) for key, item in value.items()}
    return value


def _substitute_in_text(template: Template, replacement: Callable[[Reference], Any]) -> Template | Text:
    """Substitute in a template, which becomes plain text once no reference is left in it."""
    parts: list[str | Reference] = []
    for original in template.parts:
        part = substitute(original, replacement)
        if isinstance(part, list | dict) and any(references_in(part)):
            raise HeadraceError("a list or a mapping that holds references cannot stand inside a text.")
        if isinstance(part, Template):
            parts += part.parts
        elif isinstance(part, Reference):
            parts.append(part)
        else:
            parts.append(as_text(part))
    if any(references_in(parts)):
        return Template(tuple(parts))
    return Text("".join(map(str, parts)))


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(rf"""\s*\$({PATH})\s*(?:({"|".join(OPERATORS)})\s*("[^"]*"|'[^']*'|[^\s"'$=<>]+)\s*)?""")


@dataclass(frozen=True)
class Condition:
    """A step's `when`. A bare reference is held as a comparison with true."""

    value: Any  # a Reference; in a pipeline that is used as a step, perhaps what was given for it
    operator: str = "=="
    literal: Any = True

    @classmethod
    def parse(cls, text: Any) -> "Condition":
        """Read a `when`. A ValueError's text completes a sentence that starts with the key's name."""
        match = _CONDITION.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise ValueError(
                f"must be a reference such as $compare.promote, or one comparison with a literal such as "
                f"$score.auc >= 0.9, not {shorten(repr(str(text)))}."
            )
        path, sign, word = match.groups()
        if not sign:
            return cls(Reference.parse(path))
        is_quoted = word[0] in "\"'"
        literal = word[1:-1] if is_quoted else Text(word)
        return cls(Reference.parse(path), sign, literal)

    def __str__(self) -> str:
        value = str(self.value) if isinstance(self.value, Reference) else as_text(self.value)
        return value if self.is_bare else f"{value} {self.operator} {as_text(self.literal)}"

    @property
    def is_bare(self) -> bool:
        """Whether it only asks that the value is true."""
        return self.operator == "==" and self.literal is True

    def holds(self, value: Any) -> bool:
        """Decide the condition for what its reference resolves to. Raise if the two sides cannot be compared."""
        value = ANY.parse(value)
        if _json_type(value) != _json_type(self.literal):
            is_equality = self.operator in ("==", "!=")
            is_test_for_null = is_equality and None in (value, self.literal) and not self.is_bare
            if not is_test_for_null:
                raise HeadraceError(f"`when: {self}` cannot be decided: the value is {shorten(as_text(value))}.")
        return bool(OPERATORS[self.operator](value, self.literal))


def _json_type(value: Any) -> str:
    return "number" if type(value) in (int, float) else type(value).__name__
