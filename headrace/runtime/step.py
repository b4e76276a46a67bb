"""The one way into a component: typed arguments in, artifacts and small values out."""

import dataclasses
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, suggest
from headrace.graph.artifacts import Artifact
from headrace.graph.command import Command
from headrace.graph.component import SINGLE_OUTPUT, Component
from headrace.graph.values import ValueType
from headrace.runtime.commands import MAX_VALUE_BYTES, run_command
from headrace.runtime.contract import write_shapes
from headrace.runtime.run_context import RUN_VARIABLE, Context, within
from headrace.runtime.workers import Team
from headrace.storage.files import list_files
from headrace.storage.paths import as_path

CallListener = Callable[[Component, Mapping[str, Any], Context], None]

_call_listeners: list[CallListener] = []


def execute(
    component: Component,
    arguments: Mapping[str, Any],
    outputs: Mapping[str, Path],
    checkpoints: Path | None,
    buckets: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Call a component and return its value outputs as JSON data.

    `arguments` holds every input, and `outputs` a path for every artifact it writes. `buckets` has the URI of each
    output that will be published to one.
    """
    keywords: dict[str, Any] = {}
    for name, port in component.inputs.items():
        value = arguments[name]
        keywords[name] = port.type.load(value) if isinstance(port.type, ValueType) else port.map(as_path, value)
    kinds = artifact_outputs(component)
    for name, kind in kinds.items():
        (outputs[name] if kind.layout == "folder" else outputs[name].parent).mkdir(parents=True, exist_ok=True)
    inputs = {name: keywords[name] for name in artifact_inputs(component) if isinstance(keywords[name], Path)}
    team = Team.current()
    run = os.environ.get(RUN_VARIABLE, "")
    step = Context(inputs, dict(outputs), checkpoints, run, team.index, team.size, dict(buckets or {}))
    for listener in _call_listeners:
        listener(component, arguments, step)
    with within(step):
        if isinstance(component, Command):
            returned = run_command(component, keywords, outputs)
        else:
            returned = component.function(**keywords, **outputs)
    if not team.is_chief:
        return {}
    for name, kind in kinds.items():
        _replace_links(outputs[name].parent if kind.companions else outputs[name])
        if not (outputs[name].is_file() if kind.layout == "file" else outputs[name].exists()):
            raise HeadraceError(f"{component.name} ended without writing its output '{name}' ({kind.__name__}).")
    values = _value_outputs(component, returned)
    if "shapes" in values:
        write_shapes(values["shapes"])
    return values


@contextmanager
def telling_of_calls(listener: CallListener) -> Iterator[None]:
    """Give `listener` each component that a block is about to call, with its arguments and its context."""
    _call_listeners.append(listener)
    try:
        yield
    finally:
        _call_listeners.remove(listener)


def artifact_inputs(component: Component) -> dict[str, type[Artifact]]:
    """Give the kind of each input that is an artifact, by name."""
    return {name: port.type for name, port in component.inputs.items() if not isinstance(port.type, ValueType)}


def artifact_outputs(component: Component) -> dict[str, type[Artifact]]:
    """Give the kind of each output that is an artifact, by name."""
    return {name: port.type for name, port in component.outputs.items() if not isinstance(port.type, ValueType)}


def output_paths(component: Component, folder: Path) -> dict[str, Path]:
    """Give each output artifact a path in a folder, with its kind's extension."""
    return {name: folder / (name + kind.extension) for name, kind in artifact_outputs(component).items()}


def _value_outputs(component: Component, returned: Any) -> dict[str, Any]:
    types = {name: port.type for name, port in component.outputs.items() if isinstance(port.type, ValueType)}
    if not types:
        return {}
    given = _fields(returned, list(types)) if component.returns_record else {SINGLE_OUTPUT: returned}
    values = {}
    for name, value_type in types.items():
        if name not in given:
            raise HeadraceError(f"{component.name} returned no '{name}'.{suggest(name, given)}")
        try:
            text = json.dumps(value_type.parse(given[name]))
        except ValueError as error:
            raise HeadraceError(f"output '{name}' of {component.name} {error}") from None
        if len(text) > MAX_VALUE_BYTES:
            raise HeadraceError(
                f"output '{name}' of {component.name} takes {len(text):,} bytes, and a value may take "
                f"{MAX_VALUE_BYTES:,}. Write it to an Output[File]."
            )
        values[name] = json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN
    return values


def _fields(record: Any, names: list[str]) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, tuple):
        return dict(zip(names, record, strict=False))
    return record if isinstance(record, Mapping) else {}


def _replace_links(path: Path) -> None:
    """Replace each symbolic or hard link at or below `path` with a copy of what it leads to."""
    if path.is_symlink():
        _replace_symbolic_link(path)
    elif path.is_dir():
        for child in list(path.iterdir()):
            _replace_links(child)
    elif path.is_file() and path.stat().st_nlink > 1:
        _replace_with_copy(path, path)


def _replace_symbolic_link(link: Path) -> None:
    original = Path(os.path.realpath(link))
    if not (original.is_file() or original.is_dir()):
        events.note(f"the link {link.name} is left out of the outputs, as it leads to no file: {link.readlink()}")
        link.unlink()
    elif link.parent.resolve().is_relative_to(original) and not link.readlink().is_absolute():
        link.unlink()  # it leads back up, to files that the output holds anyway
    else:
        _replace_with_copy(link, original)


def _replace_with_copy(link: Path, original: Path) -> None:
    root, files = list_files(original)
    with tempfile.TemporaryDirectory(dir=link.parent, prefix=".copy-") as scratch:
        copy = Path(scratch, link.name)
        if original.is_file():
            shutil.copy(original, copy)
        else:
            copy.mkdir()
            for file in files:
                (copy / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy / file.relative_to(root))
        link.unlink()
        copy.rename(link)
