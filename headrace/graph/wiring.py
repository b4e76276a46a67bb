"""Checks on how steps are joined: inputs, references, kinds, types, conditions, loops and cycles."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from headrace.errors import HeadraceError, suggest
from headrace.graph import expressions
from headrace.graph.artifacts import File, Untyped
from headrace.graph.component import Component, Port
from headrace.graph.expressions import Condition, Reference, Template, references_in, substitute
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.model import EXIT_FACTS, RUN_FACTS, Graph, Loop, Step, count_items, part_of
from headrace.graph.nesting import Nested
from headrace.graph.values import ANY, ValueType

_UNREADABLE = object()  # stands for a value whose fault is already recorded
_TICK_REFERENCES = (Reference("run", "date"), Reference("run", "time"))
_UNKNOWN: Any = None  # the component of a step whose `use` is faulty


class Wiring:
    """Puts steps into a graph, and checks the references between them.

    It also knows the steps and parameters that are declared but faulty, which the graph lacks. So a reference to one of
    them is not reported as a second fault.
    """

    def __init__(self, graph: Graph, faults: Faults, declared_params: list[str]) -> None:
        self.graph = graph
        self.faults = faults
        self._params = declared_params
        self._declared: dict[str, Step] = {}
        self._paths: dict[str, KeyPath] = {}
        self._step: Step | None = None  # the one being checked
        self._item: Port | None = None  # the type of that step's $item
        self._types = _TypeChecker(faults, self._find)

    def declare(
        self, name: str, path: KeyPath, component: Component | None, inputs: dict[str, Any], **keys: Any
    ) -> None:
        """Add a step that is not checked yet. Without a `component` it is faulty, and stays out of the graph."""
        step = Step(name, component or _UNKNOWN, inputs, **keys)
        self._declared[name] = step
        self._paths[name] = path
        if component:
            self.graph.steps[name] = step

    def parse(self, value: Any, path: KeyPath, owner: str) -> Any:
        """Parse the references in a value. If one is malformed, record the fault and return _UNREADABLE."""
        try:
            return expressions.parse(value)
        except ValueError as error:
            self.faults.add(path, f"{owner} {error}")
            return _UNREADABLE

    def check_steps(self) -> None:
        """Check each declared step's conditions, loop, inputs and `after`."""
        for name, step in self._declared.items():
            self._step = step
            self._item = None
            path = self._paths[name]
            when = tuple(self._checked_condition(condition, (*path, "when")) for condition in step.when)
            loop = step.loop and self._checked_loop(step.loop, (*path, "for_each"))
            self._check_inputs(step, path)
            for other in step.after:
                if not self._is_ordinary_step(other):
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
            input_path = (*path, "with", key)
            owner = f"input '{key}' of step '{step.name}'"
            if key in ports:
                self._types.check(value, ports[key], input_path, owner)
                continue
            if step.component:
                self.faults.add(input_path, _no_such_input(step, key))
            for reference in references_in(value):
                self._find(reference, input_path, owner)
        for port in ports.values():
            if port.required and port.name not in step.inputs:
                self.faults.add(
                    path, f"step '{step.name}' is missing its required input '{port.name}' ({port.type_name})."
                )
        if isinstance(step.component, Nested):
            objection = step.component.objection(step)
            if objection:
                self.faults.add(path, f"step '{step.name}' uses '{step.component.name}', which {objection}.")
        elif step.component:
            self._check_mounts(step, path)

    def _check_mounts(self, step: Step, step_path: KeyPath) -> None:
        artifacts = [
            name for name, port in step.component.inputs.items() if port.is_artifact and port.required and not port.many
        ]
        taken: list[PurePosixPath] = []
        for name, text in step.mounts.items():
            path = (*step_path, "mounts", name)
            mount_point = PurePosixPath(posixpath.normpath(text))
            overlaps = any(mount_point.is_relative_to(other) or other.is_relative_to(mount_point) for other in taken)
            if name not in artifacts:
                near = suggest(name, artifacts, "Its artifact inputs")
                self.faults.add(path, f"step '{step.name}' has no artifact input '{name}' to mount.{near}")
            elif not mount_point.name or overlaps:
                self.faults.add(
                    path, f"step '{step.name}' cannot mount '{name}' at '{text}': it needs a path of its own."
                )
            taken.append(mount_point)

    def _checked_condition(self, condition: Condition, path: KeyPath) -> Condition:
        """Check a condition, and return it with its literal read as the type that it is compared with."""
        assert self._step
        owner = f"`when` of step '{self._step.name}'"
        if condition.value.source == "item":
            self.faults.add(path, f"{owner} holds for the whole step, so it cannot use $item.")
            return condition
        source = self._find(condition.value, path, owner)
        if not source:
            return condition
        families = set(source.type.families) if isinstance(source.type, ValueType) else set()
        is_scalar = bool(families - {"list", "dict"})
        orders_booleans = families == {"bool"} and condition.operator not in ("==", "!=")
        if condition.is_bare and not families & {"bool", "any"}:
            self.faults.add(path, f"{owner} needs true or false, but {condition.value} has type {source.type_name}.")
        elif not is_scalar or orders_booleans:
            self.faults.add(path, f"{owner} cannot compare {condition.value}, of type {source.type_name}, like this.")
        elif isinstance(source.type, ValueType):
            try:
                is_number = families <= {"int", "float"} and condition.literal != "null"
                literal_type = ValueType(float) if is_number else source.type
                return replace(condition, literal=literal_type.parse(condition.literal))
            except ValueError as error:
                self.faults.add(path, f"in {owner}, what {condition.value} is compared with {error}")
        return condition

    def _checked_loop(self, loop: Loop, path: KeyPath) -> Loop:
        """Check a `for_each`, note the type of its $item, and return it with any text read as a list."""
        owner = f"`for_each` of step '{loop.name}'"
        items = loop.items
        if isinstance(items, str):
            self._types.check(items, Port("items", ValueType(list[Any])), path, owner)
            items = [] if self.faults.found else ValueType(list[Any]).parse(items)
        item = None
        if isinstance(items, Reference):
            item = self._item_of_reference(items, path, owner)
        elif items is not _UNREADABLE:
            try:
                count_items(items if isinstance(items, list) else "a text or a mapping", loop.name)
            except HeadraceError as error:
                self.faults.add(path, str(error))
            item = self._artifact_item(items, path, owner)
        self._item = item or Port("item", ANY)
        return Loop(loop.name, items)

    def _item_of_reference(self, items: Reference, path: KeyPath, owner: str) -> Port | None:
        """Return the port for one item of the list that a reference names, or None after a fault."""
        source = self._find(items, path, owner)
        if not source:
            return None
        if not isinstance(source.type, ValueType) or {"list", "any"} & set(source.type.families):
            with suppress(ValueError):  # a single artifact has no items
                return part_of(source, (0,))
        self.faults.add(path, f"{owner} needs a list, but {items} has type {source.type_name}.")
        return None

    def _artifact_item(self, items: Any, path: KeyPath, owner: str) -> Port | None:
        """Check the references in a written list, and return the port for one item if they name artifacts."""
        sources = [self._find(reference, path, owner) for reference in references_in(items)]
        artifacts = [source for source in sources if source and source.is_artifact]
        if not artifacts:
            return None
        first = artifacts[0]
        if len(artifacts) != len(items) or any(other.type != first.type or other.many for other in artifacts):
            self.faults.add(path, f"{owner} must list artifacts of one kind, or values, and not both.")
        return first

    def _aligned(self, step: Step) -> Step:
        """If a step loops over a repeated step's output, replace its $item with that output for the same item."""
        items = step.loop and step.loop.items
        if not isinstance(items, Reference) or items.keys:
            return step
        source = self._declared.get(items.source)
        if not (source and source.loop):
            return step
        same_item = replace(items, aligned=True)

        def align(reference: Reference) -> Reference:
            return same_item.key(*reference.keys) if reference.source == "item" else reference

        return replace(step, inputs=substitute(step.inputs, align))

    def check_outputs(self, outputs: dict[str, Any]) -> None:
        """Check the pipeline's `outputs`, and add them to the graph."""
        for name, value in outputs.items():
            path = ("outputs", name)
            owner = f"output '{name}'"
            parsed = self.parse(value, path, owner)
            if isinstance(parsed, Reference) and parsed.source != "run":
                self._find(parsed, path, owner)
                self.graph.outputs[name] = parsed
            elif parsed is not _UNREADABLE:
                self.faults.add(path, f"{owner} must be a reference, such as $train.model.")

    def check_schedule(self, inputs: dict[str, Any]) -> None:
        """Check the values that a schedule gives to the parameters."""
        for name, value in inputs.items():
            path = ("schedule", "with", name)
            owner = f"the schedule's '{name}'"
            parsed = self.parse(value, path, owner)
            if name not in self._params:
                near = suggest(name, self._params, "The parameters")
                self.faults.add(path, f"the schedule sets unknown parameter '{name}'.{near}")
            elif any(reference not in _TICK_REFERENCES for reference in references_in(parsed)):
                self.faults.add(path, f"{owner} can refer only to ${{run.date}} and ${{run.time}}.")
            elif name in self.graph.params:
                self._types.check(parsed, self.graph.params[name], path, owner)

    def sort_steps(self) -> None:
        """Put each step after those it needs, and report every cycle."""
        needs = {}
        for name, step in self._declared.items():
            sources = self._declared if step.at_exit else step.needs  # `on_exit` comes after all others
            needs[name] = [source for source in sources if self._is_ordinary_step(source)]
        while True:
            try:
                order = list(TopologicalSorter(needs).static_order())
                break
            except CycleError as error:
                cycle = error.args[1]
                self.faults.add(("steps", cycle[0]), f"steps form a cycle: {' -> '.join(cycle)}.")
                needs[cycle[1]].remove(cycle[0])
        self.graph.steps = {name: self.graph.steps[name] for name in order if name in self.graph.steps}

    def _is_ordinary_step(self, name: str) -> bool:
        """Whether a step of this name is declared, and is not `on_exit`, which no step can wait for."""
        return name in self._declared and not self._declared[name].at_exit

    def _find(self, reference: Reference, path: KeyPath, owner: str) -> Port | None:
        """Return the port that a reference names, or None once its fault is recorded."""
        try:
            return self._port(reference)
        except ValueError as error:
            self.faults.add(path, f"{owner} refers to {reference}, but {error}")
            return None

    def _port(self, reference: Reference) -> Port | None:
        """Return the port that a reference names, or None if that is faulty itself. A wrong name is a ValueError."""
        source = reference.source
        name = reference.field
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
        elif not self._is_ordinary_step(source):
            raise ValueError(f"there is no step '{source}'.{suggest(source, {*self._declared, 'params'} - {source})}")
        elif source not in self.graph.steps:
            return None
        else:
            outputs = self.graph.steps[source].component.outputs
            if name not in outputs:
                raise ValueError(f"step '{source}' has no output '{name}'.{suggest(name, outputs, 'Its outputs')}")
        return self.graph.port(reference)


def _no_such_input(step: Step, key: str) -> str:
    aside = ", only an output of that name" if key in step.component.outputs else ""
    return f"step '{step.name}' has no input '{key}'{aside}.{suggest(key, step.component.inputs, 'Its inputs')}"


class _TypeChecker:
    """Checks inputs against their ports, and records a fault for each that does not fit.

    `find` returns the port that a reference names, or None if the reference is faulty, which it records itself.
    """

    def __init__(self, faults: Faults, find: Callable[[Reference, KeyPath, str], Port | None]) -> None:
        self._faults = faults
        self._find = find

    def check(self, value: Any, port: Port, path: KeyPath, owner: str) -> None:
        """Check the value at `path` against a port. `owner` is what a message calls the value."""
        if value is _UNREADABLE:
            return
        if isinstance(port.type, ValueType):
            self._check_value(value, port.type, path, owner)
        elif port.many and isinstance(value, list):
            for item in value:
                self.check(item, replace(port, many=False), path, f"an item of {owner}")
        else:
            self._check_artifact(value, port, path, owner)

    def _check_artifact(self, value: Any, port: Port, path: KeyPath, owner: str) -> None:
        kind = port.type
        assert not isinstance(kind, ValueType)
        amount = "a list of artifacts" if port.many else "an artifact"
        wanted = f"{owner} needs {amount} of kind {kind.__name__}"
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source is None:
                return
            if isinstance(source.type, ValueType):
                # A parameter or an item may hold a path. A value that a step returns may not.
                path_family = "list" if port.many else "str"
                may_be_path = source.type.families in ([path_family], ["any"])
                if value.source not in ("params", "item") or not may_be_path:
                    self._faults.add(path, f"{wanted}, but {value} is a value of type {source.type_name}.")
                return
            accepted = File if kind.companions else kind
            if source.many != port.many or not issubclass(source.type, (Untyped, accepted)):
                self._faults.add(path, f"{wanted}, but {value} is of kind {source.type_name}.")
        elif port.many:
            self._faults.add(path, f"{wanted}: give a list, or the output of a step with `for_each`.")
        elif isinstance(value, Template):
            self._check_value(value, ANY, path, owner)
        else:
            is_path = isinstance(value, str) and value != ""
            is_left_out = not port.required and value in (None, "")
            if not (is_path or is_left_out):
                self._faults.add(path, f"{wanted}: give a path or a reference.")

    def _check_value(self, value: Any, wanted: ValueType, path: KeyPath, owner: str) -> None:
        if isinstance(value, Reference):
            source = self._find(value, path, owner)
            if source is None:
                return
            if not isinstance(source.type, ValueType):
                message = f"{owner} needs a value, but {value} is an artifact of kind {source.type_name}."
                self._faults.add(path, message)
            elif not wanted.accepts(source.type):
                self._faults.add(path, f"{owner} has type {wanted}, but {value} has type {source.type_name}.")
        elif isinstance(value, Template):
            for reference in references_in(value):
                self._check_value(reference, ANY, path, owner)
        elif not any(references_in(value)):
            try:
                wanted.parse(value)
            except ValueError as error:
                self._faults.add(path, f"{owner} {error}")
        elif wanted.accepts(ValueType(type(value))):  # a list or a mapping with references in it
            for item in value.values() if isinstance(value, dict) else value:
                self._check_value(item, wanted.item or ANY, path, f"an item of {owner}")
        else:
            self._faults.add(path, f"{owner} must be {wanted.in_words()}, not {ValueType(type(value)).in_words()}.")
