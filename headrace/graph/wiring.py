"""Checks on how steps are joined: inputs, references, kinds, types, conditions, loops and cycles."""

import posixpath
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from headrace.errors import HeadraceError, suggest
from headrace.graph import references
from headrace.graph.component import Component, Port
from headrace.graph.conditions import Condition
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.model import EXIT_FACTS, RUN_FACTS, Graph, Loop, Step, count_items, part_of
from headrace.graph.nesting import Nested
from headrace.graph.references import Reference, references_in, substitute
from headrace.graph.type_checks import UNREADABLE, TypeChecker
from headrace.graph.values import ANY, ValueType

TICK_REFERENCES = (Reference("run", "date"), Reference("run", "time"))
_UNKNOWN: Any = None  # the component of a step whose `use` is faulty


class Wiring:
    """Steps and parameters that are declared but faulty stay known here, so that they cause no echoes."""

    def __init__(self, graph: Graph, faults: Faults, declared_params: list[str]) -> None:
        self.graph = graph
        self.faults = faults
        self._params = declared_params
        self._declared: dict[str, Step] = {}
        self._paths: dict[str, KeyPath] = {}
        self._step: Step | None = None  # the one being checked
        self._item: Port | None = None
        self._types = TypeChecker(faults, self._find)

    def declare(
        self, name: str, path: KeyPath, component: Component | None, inputs: dict[str, Any], **keys: Any
    ) -> None:
        self._declared[name], self._paths[name] = Step(name, component or _UNKNOWN, inputs, **keys), path
        if component:
            self.graph.steps[name] = self._declared[name]

    def parse(self, value: Any, path: KeyPath, owner: str) -> Any:
        try:
            return references.parse(value)
        except ValueError as error:
            self.faults.add(path, f"{owner} {error}")
            return UNREADABLE

    def check_steps(self) -> None:
        for name, step in self._declared.items():
            self._step, self._item, path = step, None, self._paths[name]
            when = tuple(self._checked_condition(each, (*path, "when")) for each in step.when)
            loop = step.loop and self._checked_loop(step.loop, (*path, "for_each"))
            self._check_inputs(step, path)
            for other in step.after:
                if other not in self._declared or self._declared[other].at_exit:
                    near = suggest(other, self._declared.keys() - {other}, "The steps")
                    self.faults.add((*path, "after"), f"step '{name}' comes after unknown step '{other}'.{near}")
            if step.at_exit and (step.needs or step.loop):
                self.faults.add(path, "`on_exit` can use only parameters and $run: no step, and no `for_each`.")
            if name in self.graph.steps:
                self.graph.steps[name] = self._aligned(replace(step, when=when, loop=loop))
        self._step = None

    def _check_inputs(self, step: Step, path: KeyPath) -> None:
        ports = step.component.inputs if step.component else {}
        for key, value in step.inputs.items():
            place, owner = (*path, "with", key), f"input '{key}' of step '{step.name}'"
            if key in ports:
                self._types.check(value, ports[key], place, owner)
                continue
            if step.component:
                self.faults.add(place, _no_such_input(step, key))
            for reference in references_in(value):
                self._find(reference, place, owner)
        for port in ports.values():
            if port.required and port.name not in step.inputs:
                self.faults.add(
                    path, f"step '{step.name}' is missing its required input '{port.name}' ({port.type_name})."
                )
        if isinstance(step.component, Nested):
            if objection := step.component.objection(step):
                self.faults.add(path, f"step '{step.name}' uses '{step.component.name}', which {objection}.")
        elif step.component:
            self._check_mounts(step, path)

    def _check_mounts(self, step: Step, step_path: KeyPath) -> None:
        artifacts = [
            name for name, port in step.component.inputs.items() if port.is_artifact and port.required and not port.many
        ]
        taken: list[PurePosixPath] = []
        for name, text in step.mounts.items():
            path, place = (*step_path, "mounts", name), PurePosixPath(posixpath.normpath(text))
            if name not in artifacts:
                near = suggest(name, artifacts, "Its artifact inputs")
                self.faults.add(path, f"step '{step.name}' has no artifact input '{name}' to mount.{near}")
            elif not place.name or any(place.is_relative_to(other) or other.is_relative_to(place) for other in taken):
                self.faults.add(
                    path, f"step '{step.name}' cannot mount '{name}' at '{text}': it needs a path of its own."
                )
            taken.append(place)

    def _checked_condition(self, condition: Condition, path: KeyPath) -> Condition:
        """With its literal read as the type that it is compared with."""
        assert self._step
        owner = f"`when` of step '{self._step.name}'"
        if condition.value.source == "item":
            self.faults.add(path, f"{owner} holds for the whole step, so it cannot use $item.")
            return condition
        if not (source := self._find(condition.value, path, owner)):
            return condition
        families = set(source.type.families) if isinstance(source.type, ValueType) else set()
        if condition.is_bare and not families & {"bool", "any"}:
            self.faults.add(path, f"{owner} needs true or false, but {condition.value} has type {source.type_name}.")
        elif not families - {"list", "dict"} or (families == {"bool"} and condition.operator not in ("==", "!=")):
            self.faults.add(path, f"{owner} cannot compare {condition.value}, of type {source.type_name}, like this.")
        elif isinstance(source.type, ValueType):
            try:
                is_number = families <= {"int", "float"} and condition.literal != "null"
                literal = (ValueType(float) if is_number else source.type).parse(condition.literal)
                return replace(condition, literal=literal)
            except ValueError as error:
                self.faults.add(path, f"in {owner}, what {condition.value} is compared with {error}")
        return condition

    def _checked_loop(self, loop: Loop, path: KeyPath) -> Loop:
        owner, items, item = f"`for_each` of step '{loop.name}'", loop.items, Port("item", ANY)
        if isinstance(items, str):
            self._types.check(items, Port("items", ValueType(list[Any])), path, owner)
            items = [] if self.faults.found else ValueType(list[Any]).parse(items)
        if isinstance(items, Reference):
            try:
                source = self._find(items, path, owner)
                if source and isinstance(source.type, ValueType) and not {"list", "any"} & set(source.type.families):
                    raise ValueError
                item = part_of(source, (0,)) if source else item
            except ValueError:
                self.faults.add(path, f"{owner} needs a list, but {items} has type {source and source.type_name}.")
        elif items is not UNREADABLE:
            try:
                count_items(items if isinstance(items, list) else "a text or a mapping", loop.name)
            except HeadraceError as error:
                self.faults.add(path, str(error))
            sources = [self._find(each, path, owner) for each in references_in(items)]
            if kinds := [each for each in sources if each and each.is_artifact]:
                item = kinds[0]
                if len(kinds) != len(items) or any((each.type, each.many) != (item.type, False) for each in kinds):
                    self.faults.add(path, f"{owner} must list artifacts of one kind, or values, and not both.")
        self._item = item
        return Loop(loop.name, items)

    def _aligned(self, step: Step) -> Step:
        """Over a repeated step's outputs, $item is that step's output for the same item."""
        items = step.loop and step.loop.items
        source = self._declared.get(items.source) if isinstance(items, Reference) and not items.keys else None
        if not (source and source.loop and isinstance(items, Reference)):
            return step
        same = replace(items, aligned=True)
        return replace(
            step, inputs=substitute(step.inputs, lambda each: same.key(*each.keys) if each.source == "item" else each)
        )

    def check_outputs(self, outputs: dict[str, Any]) -> None:
        for name, value in outputs.items():
            path, owner = ("outputs", name), f"output '{name}'"
            parsed = self.parse(value, path, owner)
            if isinstance(parsed, Reference) and parsed.source != "run":
                self._find(parsed, path, owner)
                self.graph.outputs[name] = parsed
            elif parsed is not UNREADABLE:
                self.faults.add(path, f"{owner} must be a reference, such as $train.model.")

    def check_schedule(self, inputs: dict[str, Any]) -> None:
        for name, value in inputs.items():
            path, owner = ("schedule", "with", name), f"the schedule's '{name}'"
            parsed = self.parse(value, path, owner)
            if name not in self._params:
                near = suggest(name, self._params, "The parameters")
                self.faults.add(path, f"the schedule sets unknown parameter '{name}'.{near}")
            elif any(reference not in TICK_REFERENCES for reference in references_in(parsed)):
                self.faults.add(path, f"{owner} can refer only to ${{run.date}} and ${{run.time}}.")
            elif name in self.graph.params:
                self._types.check(parsed, self.graph.params[name], path, owner)

    def sort_steps(self) -> None:
        """Put each step after those it needs, and report every cycle."""
        needs = {
            name: [source for source in (self._declared if step.at_exit else step.needs) if source in self._declared]
            for name, step in self._declared.items()
        }
        needs = {name: [each for each in found if not self._declared[each].at_exit] for name, found in needs.items()}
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
        try:
            return self._port(reference)
        except ValueError as error:
            self.faults.add(path, f"{owner} refers to {reference}, but {error}")
            return None

    def _port(self, reference: Reference) -> Port | None:
        source, name = reference.source, reference.field
        if source == "item":
            if not self._item or not self._step:
                raise ValueError("only the inputs of a step with `for_each` have an item.")
            return part_of(self._item, reference.keys)
        if source == "run":
            if name not in RUN_FACTS:
                raise ValueError(f"a run has no '{name}'.{suggest(name, RUN_FACTS, 'It has')}")
            if name in EXIT_FACTS and not (self._step and self._step.at_exit):
                raise ValueError("only `on_exit` knows how the run ended.")
        elif source == "params":
            if name not in self._params:
                raise ValueError(f"there is no parameter '{name}'.{suggest(name, self._params, 'The parameters')}")
            if name not in self.graph.params:
                return None
        elif source not in self._declared or self._declared[source].at_exit:
            raise ValueError(f"there is no step '{source}'.{suggest(source, {*self._declared, 'params'} - {source})}")
        elif source not in self.graph.steps:
            return None
        elif name not in (outputs := self.graph.steps[source].component.outputs):
            raise ValueError(f"step '{source}' has no output '{name}'.{suggest(name, outputs, 'Its outputs')}")
        return self.graph.port(reference)


def _no_such_input(step: Step, key: str) -> str:
    aside = ", only an output of that name" if key in step.component.outputs else ""
    return f"step '{step.name}' has no input '{key}'{aside}.{suggest(key, step.component.inputs, 'Its inputs')}"
