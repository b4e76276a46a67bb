"""A step's `--NAME VALUE` flags, and values as the text that crosses a platform in them.

Each platform rewrites some text on its way, such as $(x) or {{x}}. A text that could be touched travels percent-encoded
behind a prefix, and all other text as it is.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from headrace.errors import HeadraceError, UsageError, suggest
from headrace.graph.component import Component
from headrace.graph.expressions import Reference, Template
from headrace.graph.values import ANY, OPTIONAL_TEXT, Text, ValueType, as_text
from headrace.runtime.contract import contract_of
from headrace.runtime.run_context import INPUT_VARIABLE
from headrace.runtime.staging import fit_location
from headrace.runtime.step import artifact_inputs, artifact_outputs
from headrace.storage.paths import BucketPath, is_remote

# Flags of the step itself. A component's own input or output of the same name comes first.
_OWN_FLAGS = ("mounts", "checkpoints")

PREFIX = "percent:"
UNSET = -1  # for a number that is not given, where a platform has no null
_EVERYWHERE = re.compile(rf"[\x00-\x1f\x7f\x85\u2028\u2029]|^\s|\s$|{PREFIX}|\$\{{run\.")


@dataclass
class StepCall:
    """What a component is to be run with, once its flags have been checked."""

    arguments: dict[str, Any] = field(default_factory=dict)
    destinations: dict[str, str] = field(default_factory=dict)  # where each output is to be put
    mounts: dict[str, str] = field(default_factory=dict)  # the path at which an input is to appear
    checkpoints: str | None = None


def pair_flags(component: Component, words: Sequence[str]) -> dict[str, str]:
    """Read the words of a command line as each flag's text, by the flag's name."""
    names = [*component.inputs, *component.outputs, *_OWN_FLAGS]
    given: dict[str, str] = {}
    waiting = list(words)
    while waiting:
        word = waiting.pop(0)
        name = _flag_name(word)
        flag, equals, value = word.partition("=")
        port = component.inputs.get(name)
        if not name:
            raise UsageError(f"expected --NAME VALUE, but found '{word}'.")
        if not equals and waiting and _flag_name(waiting[0]) not in names:
            value = waiting.pop(0)
        elif not equals and port and port.type_name == "bool":
            value = "true"
        elif not equals and name in names:
            raise UsageError(f"{flag} needs a value.")
        given[name] = Text(value)
    return given


def announced_inputs(component: Component) -> dict[str, str]:
    """Find the artifact inputs that environment variables name."""
    locations = {name: os.environ.get(INPUT_VARIABLE.format(name.upper())) for name in artifact_inputs(component)}
    return {name: value for name, value in locations.items() if value}


def read_call(component: Component, given: dict[str, Any], needs_output: bool = True) -> StepCall:
    """Check flags against a component, and raise one UsageError that lists all that is wrong."""
    names = [*component.inputs, *component.outputs, *_OWN_FLAGS]
    call = StepCall()
    problems = [
        f"{component.name} has no flag --{name}.{suggest(name, names, 'Its flags')}"
        for name in given
        if name not in names
    ]
    for name in dict.fromkeys(names):
        port = component.inputs.get(name)
        try:
            if name in given:
                _take(component, call, name, given[name])
            elif port and port.required:
                problems.append(f"{component.name} needs --{name} ({port.type_name}).")
            elif port:
                call.arguments[name] = port.default
        except ValueError as error:
            problems.append(f"--{name} {error}")
        except HeadraceError as error:
            problems.append(f"--{name}: {error}")
    artifacts = artifact_outputs(component)
    if needs_output and artifacts and not artifacts.keys() & given.keys():
        problems.append(f"{component.name} needs a path to write to: --{' or --'.join(artifacts)}.")
    if problems:
        raise UsageError("\n".join(problems))
    return call


def _take(component: Component, call: StepCall, name: str, value: Any) -> None:
    port = component.inputs.get(name) or component.outputs.get(name)
    if port is None and name == "checkpoints":
        call.checkpoints = _location(value)
    elif port is None:
        call.mounts = ValueType(dict[str, str]).parse(value)
        for unknown in call.mounts.keys() - artifact_inputs(component).keys():
            raise ValueError(f"names no artifact input '{unknown}'.{suggest(unknown, artifact_inputs(component))}")
    elif name in component.outputs:
        call.destinations[name] = _location(value)
        if getattr(port.type, "layout", "") == "folder" and Path(value).is_file():
            raise ValueError(f"is written as a folder, but {value} is a file.")
    elif isinstance(port.type, ValueType):
        call.arguments[name] = port.type.parse(value)
    else:
        value = value if port.required else OPTIONAL_TEXT.read(value)
        call.arguments[name] = port.map(_location, ValueType(list[str]).parse(value) if port.many else value)
        for location in port.locations(call.arguments[name]):
            if not is_remote(location):
                fit_location(port.type, Path(location))


def _location(text: Any) -> str:
    if not text or not isinstance(text, str):
        raise ValueError("needs a path.")
    if is_remote(text):
        BucketPath.parse(text)
        return str(text)
    return os.path.abspath(text) + ("/" if text.endswith("/") else "")


def _flag_name(word: str) -> str:
    return word[2:].partition("=")[0].replace("-", "_") if word.startswith("--") else ""


def hazard(text: str, target: str) -> re.Match[str] | None:
    """Find a part of a text that would not arrive as it is on the target."""
    rewrites = contract_of(target).rewrites
    return _EVERYWHERE.search(text) or (rewrites.search(text) if rewrites else None)


def protect(value: Any, target: str) -> Any:
    """Encode each endangered text in some data. References to the run's time are left to be filled in."""
    if isinstance(value, list):
        return [protect(item, target) for item in value]
    if isinstance(value, dict):
        return {protect(key, target): protect(item, target) for key, item in value.items()}
    if isinstance(value, Reference | Template):
        parts = value.parts if isinstance(value, Template) else (value,)
        risky = any(isinstance(part, str) and hazard(part, target) for part in parts)
        text = PREFIX if risky else ""
        for part in parts:
            if isinstance(part, str):
                text += _quote(part) if risky else part
            else:
                text += f"${{run.{part.field}}}"
        return text
    if isinstance(value, str):
        return PREFIX + _quote(value) if hazard(value, target) else str(value)
    return value


def encode(value: Any, target: str, kind: ValueType = ANY) -> str:
    """Write a value as one text, from which `decode` with the same type gives the value back."""
    if isinstance(value, str) and (
        value in ("", "null") or (kind.families != ["str"] and ANY.read(Text(value)) != value)
    ):
        return PREFIX + _quote(value)
    return as_text(protect(value, target))


def decode(text: str, kind: ValueType, target: str) -> Any:
    """Read what `encode` wrote. The result has still to be validated as `kind`."""
    if text.startswith(PREFIX):
        return restore(text)
    contract = contract_of(target)
    if contract.lacks_null and text in (f"{UNSET}", f"{UNSET:.1f}") and has_spare_number(kind):
        return None
    if kind.families != ["str"] and text.startswith(("[", "{")):
        try:
            return restore(json.loads(text, parse_float=_whole_if_it_is if contract.numbers_are_floats else float))
        except ValueError:
            pass
    return Text(text)


def restore(value: Any) -> Any:
    """Decode each text in some data that `protect` has encoded."""
    if isinstance(value, list):
        return [restore(item) for item in value]
    if isinstance(value, dict):
        return {restore(key): restore(item) for key, item in value.items()}
    return unquote(value.removeprefix(PREFIX)) if isinstance(value, str) and value.startswith(PREFIX) else value


def has_spare_number(kind: ValueType) -> bool:
    """Say whether a type is an optional number that UNSET cannot be a real value of."""
    if not kind.nullable or kind.families not in (["int"], ["float"]):
        return False
    try:
        kind.parse(UNSET)
    except ValueError:
        return True
    return False


def _quote(text: str) -> str:
    return quote(text, safe="/:,=@")


def _whole_if_it_is(text: str) -> float | int:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
