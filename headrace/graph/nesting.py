"""A pipeline used as a step: checked as if it were a component, then replaced by its own steps."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.component import Component, Port
from headrace.graph.expressions import Reference, Template, follow, references_in, substitute
from headrace.graph.faults import COMMAND_LINE, Faults
from headrace.graph.model import Graph, Loop, Step
from headrace.graph.spec import Resources
from headrace.graph.values import ValueType, database_file, with_database_file
from headrace.storage.paths import is_remote


class Nested(Component):
    """A pipeline that stands in for a component: its parameters are the inputs, and its outputs the outputs."""

    def __init__(self, graph: Graph, base: Path) -> None:
        self.graph = graph
        self.base = base
        self.name = graph.name
        self.inputs = {name: self._input(port) for name, port in graph.params.items()}
        self.outputs = {name: replace(graph.port(reference), name=name) for name, reference in graph.outputs.items()}

    def _input(self, param: Port) -> Port:
        """Return a parameter as an input. One that only ever names an artifact can be given another step's artifact."""
        whole = Reference("params", param.name)
        uses = []  # the inputs that are given the parameter and nothing else
        mentions = 0
        for step in self.graph.steps.values():
            uses += [step.component.inputs[name] for name, value in step.inputs.items() if value == whole]
            mentions += step.references.count(whole)
        if uses and len(uses) == mentions and all(use.is_artifact for use in uses):
            narrowest = max(uses, key=lambda use: len(getattr(use.type, "__mro__", ())))
            return replace(param, type=narrowest.type, many=narrowest.many)
        return param

    def objection(self, step: Step) -> str | None:
        """Say why `step` cannot use this pipeline, as the end of a sentence, or return None if it can."""
        inner_steps = self.graph.steps.values()
        if any(inner.at_exit for inner in inner_steps):
            return "has `on_exit`, which only the outermost pipeline can have"
        if step.at_exit:
            return "is a pipeline, and `on_exit` is one component"
        if step.loop and any(inner.loop or inner.when for inner in inner_steps):
            return "has `for_each` or `when` inside, so it cannot itself be repeated"
        if step.mounts:
            return "is a pipeline, which takes no `mounts`"
        if any(not reference.is_output for reference in self.graph.outputs.values()):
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
            step = replace(rewritten(step, reach_inside), after=_flat_names(step.after, nested))
            flat_steps = _inlined(step, base, faults) if name in nested else [step]
            steps |= {flat.name: flat for flat in flat_steps}
        except HeadraceError as error:
            faults.add(("steps", name), f"step '{name}': {error}")
    for name, reference in graph.outputs.items():
        try:
            graph.outputs[name] = reach_inside(reference)
        except HeadraceError as error:
            faults.add(("outputs", name), f"output '{name}': {error}")
    graph.steps = steps


def _flat_names(names: list[str], nested: dict[str, Nested]) -> list[str]:
    """Replace the name of each nested pipeline with the names of all its steps."""
    flat = []
    for name in names:
        if name in nested:
            flat += [f"{name}.{inner}" for inner in nested[name].graph.steps]
        else:
            flat.append(name)
    return flat


def rewritten(step: Step, change: Callable[[Reference], Any]) -> Step:
    """Return a copy of a step with `change` applied to each reference in its conditions, its loop and its inputs."""
    when = tuple(replace(condition, value=substitute(condition.value, change)) for condition in step.when)
    loop = step.loop and Loop(step.loop.name, substitute(step.loop.items, change))
    return replace(step, inputs=substitute(step.inputs, change), when=when, loop=loop)


def _inlined(outer: Step, base: Path, faults: Faults) -> list[Step]:
    """Return the steps of the pipeline that `outer` uses, as steps of the pipeline that `outer` is in."""
    nested = outer.component
    assert isinstance(nested, Nested)
    given = {}
    for name, value in outer.inputs.items():
        wanted = nested.inputs[name].type
        if isinstance(wanted, ValueType) and not any(references_in(value)):
            value = wanted.parse(value)
        given[name] = value

    def from_outside(reference: Reference) -> Any:
        if reference.source == "params":
            return follow(given.get(reference.field, nested.inputs[reference.field].default), reference)
        if reference.is_output:
            source = f"{outer.name}.{reference.source}"
            return replace(reference, source=source, aligned=reference.aligned or bool(outer.loop))
        return reference

    steps = []
    for inner in nested.graph.steps.values():
        step = rewritten(inner, from_outside)
        name = f"{outer.name}.{inner.name}"
        # A relative path must still start at the folder of whoever wrote it.
        for key, value in inner.inputs.items():
            start = value.parts[0] if isinstance(value, Template) else value
            if isinstance(start, Reference) and start.source == "params" and start.field in given:
                if faults.origin(("steps", outer.name, "with", start.field)) == COMMAND_LINE:
                    faults.origins["steps", name, "with", key] = COMMAND_LINE
            else:
                step.inputs[key] = _rebased(step.inputs[key], inner.component.inputs[key], nested.base, base)
        steps.append(_with_outer_settings(replace(step, name=name), outer))
    return steps


def _with_outer_settings(inner: Step, outer: Step) -> Step:
    """Give an inlined step the conditions and the loop of the outer step, and those settings that it lacks."""
    inner_loop = inner.loop and Loop(f"{outer.name}.{inner.loop.name}", inner.loop.items)
    return replace(
        inner,
        after=[f"{outer.name}.{name}" for name in inner.after] + outer.after,
        when=outer.when + inner.when,
        loop=outer.loop or inner_loop,
        retries=inner.retries or outer.retries,
        timeout=inner.timeout or outer.timeout,
        env=outer.env | inner.env,
        secrets=outer.secrets | inner.secrets,
        image=inner.image or outer.image,
        cache=_nested_cache(inner.cache, outer.cache),
        resources=Resources.model_construct(**outer.resources.given | inner.resources.given),
    )


def _nested_cache(inner: bool | None, outer: bool | None) -> bool | None:
    """The `cache` of a step inside a pipeline that is itself a step. If either says false, that holds."""
    if inner is False or outer is False:
        return False
    return inner or outer


def _rebased(value: Any, port: Port, inner_base: Path, outer_base: Path) -> Any:
    """Rewrite the paths in an input, which start at the inner file's folder, to start at the outer file's."""
    if inner_base == outer_base or not _may_be_path(value, port):
        return value
    if isinstance(value, list):
        return [_rebased(item, port, inner_base, outer_base) for item in value]
    if isinstance(value, Template):
        start, *rest = value.parts
        return Template((_rebased(start, port, inner_base, outer_base), *rest))
    if not (isinstance(value, str) and value):
        return value
    if isinstance(port.type, ValueType) and port.type.is_database:
        file = database_file(value)
        return with_database_file(value, _rebased_path(file, inner_base, outer_base)) if file else value
    return _rebased_path(value, inner_base, outer_base)


def _may_be_path(value: Any, port: Port) -> bool:
    kind = port.type
    if not isinstance(kind, ValueType):
        return True
    return value not in kind.choices and (kind.is_code or kind.is_location or kind.is_database)


def _rebased_path(path: str, inner_base: Path, outer_base: Path) -> str:
    if is_remote(path) or path.startswith("~"):
        return path
    return os.path.join(os.path.relpath(inner_base, outer_base), path)
