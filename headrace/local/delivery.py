"""Copying a run's outputs to where the user wants them, without replacing anything that the run needs."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace.containers import is_own_image
from headrace.errors import HeadraceError, UsageError, suggest
from headrace.graph.binding import Binding
from headrace.graph.command import Command
from headrace.graph.component import Port, is_added_to, protected_by
from headrace.graph.model import Graph, Step
from headrace.graph.values import ValueType, as_text
from headrace.local.history import RunHistory
from headrace.runtime.bundles import local_files, own_files
from headrace.runtime.records import RunRecord
from headrace.storage.paths import BucketPath, is_remote
from headrace.storage.protection import Protected, Written, refuse_additions, refuse_overwrites
from headrace.storage.publish import file_destination, publish

OutputLocation = str | os.PathLike[str]
_StepOutputs = Mapping[str, Mapping[str, Any]]


def output_locations(graph: Graph, output: OutputLocation | Mapping[str, OutputLocation] | None) -> dict[str, str]:
    """Say where each output is to go, given locations by name or one folder for all. Refuse what cannot be used."""
    if output is None:
        return {}
    if not graph.outputs:
        raise UsageError(f"pipeline '{graph.name}' has no `outputs` to copy.")
    if not isinstance(output, Mapping):
        folder = os.fspath(output).rstrip("/")
        output = {name: f"{folder}/{name}{_extension(graph.port(source))}" for name, source in graph.outputs.items()}
    for name, location in output.items():
        if name not in graph.outputs:
            raise UsageError(f"pipeline '{graph.name}' has no output '{name}'.{suggest(name, graph.outputs, 'It has')}")
        if not os.fspath(location):
            raise UsageError(f"output '{name}' needs a place to go to.")
        try:
            if is_remote(location):
                BucketPath.parse(str(location))
        except HeadraceError as error:
            raise UsageError(str(error)) from None
    return {name: os.fspath(location) for name, location in output.items()}


def deliver(run: RunRecord, graph: Graph, locations: Mapping[str, str]) -> dict[str, str]:
    """Copy a run's outputs to their locations, and return where each lies."""
    delivered = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, location in locations.items():
            source = Path(scratch, f"{name}.json")
            port = graph.port(graph.outputs[name])
            if name not in run.outputs:  # its step was skipped
                continue
            companions = getattr(port.type, "companions", "")
            if port.many:
                for index, path in enumerate(map(Path, run.outputs[name])):
                    ending = "/" if companions else path.suffix
                    publish(path, f"{location.rstrip('/')}/{index}{ending}", companions=companions)
                delivered[name] = location
                continue
            if port.is_artifact:
                source = Path(run.outputs[name])
            else:
                source.write_text(as_text(run.outputs[name]), encoding="utf-8")
            delivered[name] = publish(source, location, companions=companions)
    return delivered


def _extension(port: Port) -> str:
    """Give the extension of an output's copy. One that may be a folder has none."""
    if isinstance(port.type, ValueType):
        return ".txt" if port.type_name == "str" else ".json"
    if port.many or port.type.layout != "file":
        return ""
    return port.type.extension


def check_locations(binding: Binding, history: RunHistory, run: RunRecord, locations: Mapping[str, str]) -> None:
    """Raise a UsageError if an output would replace an input, the pipeline's code, a registry or another output.

    Call it before the run, and again after it, since steps may choose inputs as they run.
    """
    graph = binding.graph
    outputs = {name: step.outputs for name, step in run.steps.items()}
    arguments = [argument for step in graph.steps.values() for argument in _arguments(binding, step, outputs)]
    added_to = {name: value for port, value, name in arguments if is_added_to(port) and value}
    if not locations and not added_to:
        return
    written = [_written(graph, name, location, run.outputs.get(name)) for name, location in locations.items()]

    def is_repeated(output: Written) -> bool:
        return any(
            earlier.pipeline == graph.name
            and earlier.delivered.get(output.name) == output.location
            and all(earlier.params.get(name) == binding.params.get(name) for name in graph.uri_params)
            for earlier in history.recent(-1)
        )

    protected = [Protected(f"the pipeline's file {Path(file).name}", file) for file in sorted(graph.files)]
    for port, value, name in arguments:
        protected += protected_by(port, value, name)
    for step in graph.steps.values():
        protected += [Protected(f"a file of step '{step.name}'", str(file)) for file in _code_files(step)]
    protected.append(Protected("the run history", str(history.home.history)))
    protected.append(Protected("the run history", str(history.home.root / "runs"), is_closed=True))
    refuse_overwrites(written, protected, is_repeated)
    refuse_additions(added_to, protected)


def _written(graph: Graph, name: str, location: str, made: Any) -> Written:
    """Say where an output will lie. `made` is the run's own copy of it, or None before the run."""
    port = graph.port(graph.outputs[name])
    if isinstance(port.type, ValueType):
        return Written(name, file_destination(location, f"{name}.json"), is_folder=False)
    if port.many or port.type.layout == "folder":
        return Written(name, location, is_folder=True, may_hold=False)
    if port.type.layout == "any" and (os.path.isdir(made) if made else _names_a_folder(location)):
        return Written(name, location, is_folder=True, may_hold=False)
    return Written(name, file_destination(location, port.name + port.type.extension), False, port.type.companions)


def _names_a_folder(location: str) -> bool:
    """Whether a location is an existing folder. With a slash at its end, it may only be meant to hold the output."""
    return os.path.isdir(location) and not location.endswith(("/", "."))


def _arguments(binding: Binding, step: Step, outputs: _StepOutputs) -> Iterator[tuple[Port, Any, str]]:
    """Yield each input of a step with its value and its name in a message, as far as the values are known."""
    turns = [step]
    if step.loop:
        with suppress(KeyError, HeadraceError):
            turns = binding.turns(step, outputs)
    for turn in turns:
        for name in turn.inputs:
            try:
                value = binding.argument(turn, name, outputs)
            except (KeyError, HeadraceError):  # it is not known yet, or the step will say what is wrong with it
                continue
            yield turn.component.inputs[name], value, binding.describe(turn, name)


def _code_files(step: Step) -> set[Path]:
    """Return the files that a command names, or a function's own file with what that imports from beside it."""
    if isinstance(step.component, Command):
        return local_files(step.component, is_own_image(step.image))
    file = Path(step.component.file)
    with suppress(SyntaxError, ValueError):  # a notebook's cell may have no file that parses
        return own_files(file)
    return {file}
