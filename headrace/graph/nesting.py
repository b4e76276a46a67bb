"""A pipeline used as a step: checked as if it were a component, then replaced by its own steps."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.component import Component, Port
from headrace.graph.conditions import Condition
from headrace.graph.database_urls import database_file, with_database_file
from headrace.graph.faults import COMMAND_LINE, Faults
from headrace.graph.model import Graph, Loop, Step
from headrace.graph.references import Reference, Template, follow, references_in, substitute
from headrace.graph.spec import Resources
from headrace.graph.values import ValueType
from headrace.storage.locations import is_remote


class Nested(Component):
    """A pipeline's parameters and outputs, as a component's."""

    def __init__(self, graph: Graph, base: Path) -> None:
        self.graph, self.base, self.name = graph, base, graph.name
        self.inputs = {name: self._input(port) for name, port in graph.params.items()}
        self.outputs = {name: replace(graph.port(each), name=name) for name, each in graph.outputs.items()}

    def _input(self, param: Port) -> Port:
        """A parameter that only ever names an artifact can be given another step's artifact."""
        whole, uses = Reference("params", param.name), []
        for step in self.graph.steps.values():
            uses += [step.component.inputs[name] for name, value in step.inputs.items() if value == whole]
        mentions = sum(each == whole for step in self.graph.steps.values() for each in step.references)
        if uses and len(uses) == mentions and all(use.is_artifact for use in uses):
            narrowest = max(uses, key=lambda use: len(getattr(use.type, "__mro__", ())))
            return replace(param, type=narrowest.type, many=narrowest.many)
        return param

    def objection(self, step: Step) -> str | None:
        inner = self.graph.steps.values()
        if any(each.at_exit for each in inner):
            return "has `on_exit`, which only the outermost pipeline can have"
        if step.at_exit:
            return "is a pipeline, and `on_exit` is one component"
        if step.loop and any(each.loop or each.when for each in inner):
            return "has `for_each` or `when` inside, so it cannot itself be repeated"
        if step.mounts:
            return "is a pipeline, which takes no `mounts`"
        if any(not each.is_output for each in self.graph.outputs.values()):
            return "has an output that is no step's"
        return None


def flatten(graph: Graph, base: Path, faults: Faults) -> None:
    """Put each nested pipeline's steps in its place, named OUTER.INNER."""
    nested = {name: step.component for name, step in graph.steps.items() if isinstance(step.component, Nested)}

    def reach_inside(reference: Reference) -> Reference:
        if reference.source not in nested:
            return reference
        inner = nested[reference.source].graph.outputs[reference.field]
        if graph.steps[reference.source].loop and inner.keys and not reference.aligned:
            raise HeadraceError(f"{reference} is only a part of {inner}, and a repeated pipeline must give the whole.")
        return replace(
            reference, source=f"{reference.source}.{inner.source}", field=inner.field, keys=inner.keys + reference.keys
        )

    steps: dict[str, Step] = {}
    for name, step in graph.steps.items():
        try:
            after = [
                each
                for other in step.after
                for each in (
                    [f"{other}.{inner}" for inner in nested[other].graph.steps] if other in nested else [other]
                )
            ]
            step = replace(rewritten(step, reach_inside), after=after)
            steps |= {each.name: each for each in (_inlined(step, base, faults) if name in nested else [step])}
        except HeadraceError as error:
            faults.add(("steps", name), f"step '{name}': {error}")
    for name, reference in graph.outputs.items():
        try:
            graph.outputs[name] = reach_inside(reference)
        except HeadraceError as error:
            faults.add(("outputs", name), f"output '{name}': {error}")
    graph.steps = steps


def rewritten(step: Step, change: Callable[[Reference], Any]) -> Step:
    when = tuple(Condition(substitute(each.value, change), each.operator, each.literal) for each in step.when)
    loop = step.loop and Loop(step.loop.name, substitute(step.loop.items, change))
    return replace(step, inputs=substitute(step.inputs, change), when=when, loop=loop)


def _inlined(outer: Step, base: Path, faults: Faults) -> list[Step]:
    nested = outer.component
    assert isinstance(nested, Nested)
    given = {}
    for name, value in outer.inputs.items():
        wanted = nested.inputs[name].type
        given[name] = wanted.parse(value) if isinstance(wanted, ValueType) and not any(references_in(value)) else value

    def from_outside(reference: Reference) -> Any:
        if reference.source == "params":
            return follow(given.get(reference.field, nested.inputs[reference.field].default), reference)
        if reference.is_output:
            source = f"{outer.name}.{reference.source}"
            return replace(reference, source=source, aligned=reference.aligned or bool(outer.loop))
        return reference

    steps = []
    for inner in nested.graph.steps.values():
        step, name = rewritten(inner, from_outside), f"{outer.name}.{inner.name}"
        for key, value in inner.inputs.items():
            start = value.parts[0] if isinstance(value, Template) else value
            if isinstance(start, Reference) and start.source == "params" and start.field in given:
                if faults.place(("steps", outer.name, "with", start.field)) == COMMAND_LINE:
                    faults.places["steps", name, "with", key] = COMMAND_LINE
            else:
                step.inputs[key] = _rebased(step.inputs[key], inner.component.inputs[key], nested.base, base)
        steps.append(
            replace(
                step,
                name=name,
                after=[*(f"{outer.name}.{each}" for each in inner.after), *outer.after],
                when=outer.when + step.when,
                loop=outer.loop or (step.loop and Loop(f"{outer.name}.{step.loop.name}", step.loop.items)),
                retries=inner.retries or outer.retries,
                timeout=inner.timeout or outer.timeout,
                env=outer.env | inner.env,
                secrets=outer.secrets | inner.secrets,
                image=inner.image or outer.image,
                cache=_nested_cache(inner.cache, outer.cache),
                resources=Resources.model_construct(**outer.resources.given | inner.resources.given),
            )
        )
    return steps


def _nested_cache(inner: bool | None, outer: bool | None) -> bool | None:
    """The `cache` of a step inside a pipeline that is itself a step. If either says false, that holds."""
    if inner is False or outer is False:
        return False
    return inner or outer


def _rebased(value: Any, port: Port, own: Path, outer: Path) -> Any:
    """A path that the inner file gave starts at that file's folder."""
    kind = port.type if isinstance(port.type, ValueType) else None
    if own == outer or (kind and (value in kind.choices or not (kind.is_code or kind.is_location or kind.is_database))):
        return value
    if isinstance(value, list):
        return [_rebased(each, port, own, outer) for each in value]
    if isinstance(value, Template):
        return Template((_rebased(value.parts[0], port, own, outer), *value.parts[1:]))
    if not (isinstance(value, str) and value):
        return value
    if kind and kind.is_database:
        return with_database_file(value, _rebased_path(file, own, outer)) if (file := database_file(value)) else value
    return _rebased_path(value, own, outer)


def _rebased_path(path: str, own: Path, outer: Path) -> str:
    return path if is_remote(path) or path.startswith("~") else os.path.join(os.path.relpath(own, outer), path)
