"""Checks on how steps are joined: inputs, references, kinds, types and cycles."""

import posixpath
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from headrace.errors import suggest
from headrace.graph import references
from headrace.graph.artifacts import Artifact, File
from headrace.graph.component import Port
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.model import Graph, Step
from headrace.graph.references import Reference, Template, references_in
from headrace.graph.values import ANY, ValueType

_UNREADABLE = object()  # stands for a value whose fault is already recorded
_TICK_REFERENCES = (Reference("run", "date"), Reference("run", "time"))


class Wiring:
    """Steps and parameters that are declared but faulty stay known here, so that they cause no echoes."""

    def __init__(self, graph: Graph, faults: Faults, declared_params: list[str]) -> None:
        self.graph = graph
        self.faults = faults
        self._params = declared_params
        self._declared: dict[str, tuple[dict[str, Any], list[str]]] = {}

    def declare(self, name: str, inputs: dict[str, Any], after: list[str]) -> None:
        self._declared[name] = (inputs, after)

    def parse(self, value: Any, path: KeyPath, owner: str) -> Any:
        try:
            return references.parse(value)
        except ValueError as error:
            self.faults.add(path, f"{owner} {error}")
            return _UNREADABLE

    def check_steps(self) -> None:
        for name, (inputs, after) in self._declared.items():
            step = self.graph.steps.get(name)
            for key, value in inputs.items():
                port = step.component.inputs.get(key) if step else None
                path, owner = ("steps", name, "with", key), f"input '{key}' of step '{name}'"
                if step and not port:
                    self.faults.add(path, _no_such_input(step, key))
                if port and not isinstance(port.type, ValueType):
                    self._check_artifact(value, port.type, path, owner)
                elif port and isinstance(port.type, ValueType):
                    self._check_value(value, port.type, path, owner)
                else:
                    for reference in references_in(value):
                        self._find(reference, path, owner)
            if step:
                self._check_mounts(step)
            for other in after:
                if other not in self._declared:
                    near = suggest(other, self._declared, "The steps")
                    self.faults.add(
                        ("steps", name, "after"), f"step '{name}' comes after unknown step '{other}'.{near}"
                    )
            for port in step.component.inputs.values() if step else ():
                if port.required and port.name not in inputs:
                    message = f"step '{name}' is missing its required input '{port.name}' ({port.type_name})."
                    self.faults.add(("steps", name), message)

    def _check_mounts(self, step: Step) -> None:
        artifacts = [name for name, port in step.component.inputs.items() if port.is_artifact]
        taken: list[PurePosixPath] = []
        for name, text in step.mounts.items():
            path, place = ("steps", step.name, "mounts", name), PurePosixPath(posixpath.normpath(text))
            if name not in artifacts:
                near = suggest(name, artifacts, "Its artifact inputs")
                self.faults.add(path, f"step '{step.name}' has no artifact input '{name}' to mount.{near}")
            elif not place.name or any(place.is_relative_to(other) or other.is_relative_to(place) for other in taken):
                self.faults.add(
                    path, f"step '{step.name}' cannot mount '{name}' at '{text}': it needs a path of its own."
                )
            taken.append(place)

    def check_outputs(self, outputs: dict[str, Any]) -> None:
        for name, value in outputs.items():
            path, owner = ("outputs", name), f"output '{name}'"
            parsed = self.parse(value, path, owner)
            if isinstance(parsed, Reference):
                self._find(parsed, path, owner)
                self.graph.outputs[name] = parsed
            elif parsed is not _UNREADABLE:
                self.faults.add(path, f"{owner} must be a reference, such as $train.model.")

    def check_schedule(self, inputs: dict[str, Any]) -> None:
        for name, value in inputs.items():
            path, owner = ("schedule", "with", name), f"the schedule's '{name}'"
            parsed = self.parse(value, path, owner)
            found = list(references_in(parsed))
            port = self.graph.params.get(name)
            if name not in self._params:
                near = suggest(name, self._params, "The parameters")
                self.faults.add(path, f"the schedule sets unknown parameter '{name}'.{near}")
            elif any(reference not in _TICK_REFERENCES for reference in found):
                self.faults.add(path, f"{owner} can refer only to ${{run.date}} and ${{run.time}}.")
            elif port and isinstance(port.type, ValueType) and not found:
                self._check_value(parsed, port.type, path, owner)

    def sort_steps(self) -> None:
        """Put each step after those it needs, and report every cycle."""
        needs = {
            name: [
                source
                for source in dict.fromkeys([*(each.source for each in references_in(inputs)), *after])
                if source in self._declared
            ]
            for name, (inputs, after) in self._declared.items()
        }
        while True:
            try:
                order = list(TopologicalSorter(needs).static_order())
                break
            except CycleError as error:
                cycle = error.args[1]
                self.faults.add(("steps", cycle[0]), f"steps form a cycle: {' -> '.join(cycle)}.")
                needs[cycle[1]].remove(cycle[0])
        self.graph.steps = {name: self.graph.steps[name] for name in order if name in self.graph.steps}

    def _find(self, reference: Reference, path: KeyPath, owner: str) -> Port | None:
        source, name = reference.source, reference.field
        if source == "params":
            if name in self._params:
                return self.graph.params.get(name)
            problem = f"there is no parameter '{name}'.{suggest(name, self._params, 'The parameters')}"
        elif source not in self._declared:
            problem = f"there is no step '{source}'.{suggest(source, [*self._declared, 'params'])}"
        elif source not in self.graph.steps:
            return None
        else:
            outputs = self.graph.steps[source].component.outputs
            if name in outputs:
                return outputs[name]
            problem = f"step '{source}' has no output '{name}'.{suggest(name, outputs, 'Its outputs')}"
        self.faults.add(path, f"{owner} refers to {reference}, but {problem}")
        return None

    def _check_artifact(self, value: Any, kind: type[Artifact], path: KeyPath, owner: str) -> None:
        wanted = f"{owner} needs an artifact of kind {kind.__name__}"
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source is None:
                return
            if isinstance(source.type, ValueType):
                if value.source != "params" or source.type.families != ["str"]:
                    self.faults.add(path, f"{wanted}, but {value} is a value of type {source.type_name}.")
            elif not issubclass(source.type, File if kind.companions else kind):
                self.faults.add(path, f"{wanted}, but {value} is of kind {source.type_name}.")
        elif isinstance(value, Template):
            self._check_value(value, ANY, path, owner)
        elif value is not _UNREADABLE and not (isinstance(value, str) and value):
            self.faults.add(path, f"{wanted}: give a path or a reference.")

    def _check_value(self, value: Any, wanted: ValueType, path: KeyPath, owner: str) -> None:
        if value is _UNREADABLE:
            return
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source and not isinstance(source.type, ValueType):
                message = f"{owner} needs a value, but {value} is an artifact of kind {source.type_name}."
                self.faults.add(path, message)
            elif source and isinstance(source.type, ValueType) and not wanted.accepts(source.type):
                self.faults.add(path, f"{owner} has type {wanted}, but {value} has type {source.type_name}.")
        elif isinstance(value, Template):
            for reference in references_in(value):
                self._check_value(reference, ANY, path, owner)
        elif not any(references_in(value)):
            try:
                wanted.parse(value)
            except ValueError as error:
                self.faults.add(path, f"{owner} {error}")
        elif wanted.accepts(ValueType(type(value))):
            for item in value.values() if isinstance(value, dict) else value:
                self._check_value(item, wanted.item or ANY, path, f"an item of {owner}")
        else:
            self.faults.add(path, f"{owner} must be {wanted.in_words()}, not {ValueType(type(value)).in_words()}.")


def _no_such_input(step: Step, key: str) -> str:
    aside = ", only an output of that name" if key in step.component.outputs else ""
    return f"step '{step.name}' has no input '{key}'{aside}.{suggest(key, step.component.inputs, 'Its inputs')}"
