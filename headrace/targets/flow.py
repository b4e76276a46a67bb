"""`when`, `for_each` and `stop_if` in the terms that a platform has, with small steps added where it has too few.

A `stop_if` needs no container of its own: the steps that wait for it look at the problems as they start. If none waits,
a platform may fail the run by itself.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from headrace.graph.catalog import installed_name
from headrace.graph.expressions import Condition, Reference, references_in
from headrace.graph.model import Graph, Step
from headrace.graph.values import ValueType
from headrace.runtime.flow import gather, holds, positions
from headrace.targets.commands import BareCommand
from headrace.targets.program import Capabilities, Unsupported, native_family
from headrace.targets.reporting import failure_facts


@dataclass
class Flow:
    """A graph with the steps that a platform needs added, and each step's conditions and loop in its terms."""

    graph: Graph  # with the added steps
    guards: dict[str, tuple[Condition, ...]] = field(default_factory=dict)
    positions: dict[str, list[int] | Reference] = field(default_factory=dict)  # by loop
    tests_in_container: bool = False
    gathered: dict[tuple[str, str], str] = field(default_factory=dict)  # the step that gathers each step's output
    counted: dict[str, list[str]] = field(default_factory=dict)  # by step, a list that it returns and the loop over it
    # The `stop_if` steps that were taken out of the graph: by a step that waits for them, or by the one they judge.
    checks: dict[str, list[Step]] = field(default_factory=dict)
    last_checks: dict[str, Step] = field(default_factory=dict)


def plan_flow(graph: Graph, target: Capabilities, training: set[str]) -> Flow:
    """Work out how the target does each `when`, `for_each` and `stop_if`. The `training` steps train a model."""
    planner = _FlowPlanner(graph, target, training)
    for step in graph.steps.values():
        planner.plan(step)
    flow = planner.flow
    flow.last_checks = _take_last_checks(flow, target, training)
    flow.checks = _fold_checks(flow, target)
    return flow


class _FlowPlanner:
    """Copies a graph's steps into a `Flow`, each after the small steps that it needs."""

    def __init__(self, graph: Graph, target: Capabilities, training: set[str]) -> None:
        self._graph = graph
        self._target = target
        self._training = training
        self._decided: dict[str, Condition] = {}  # what stands for each condition that a small step decides
        has_exit = any(step.at_exit for step in graph.steps.values())
        self.flow = Flow(replace(graph, steps={}), tests_in_container=target.tests_in_container(has_exit))

    def plan(self, step: Step) -> None:
        """Add a step to the flow, after any small steps that decide its conditions and count its items."""
        when: tuple[Condition, ...] = ()
        for condition in step.when:
            when += (self._testable(condition, when, step),)
        step = replace(step, when=when)
        if step.loop and step.loop.items == []:
            raise Unsupported(step, self._target.name, "its `for_each` has no items.")
        if step.loop and not self._target.loops_in_container:
            if step.loop.name not in self.flow.positions:
                self.flow.positions[step.loop.name] = self._positions(step)
            counter = self.flow.positions[step.loop.name]
            if isinstance(counter, Reference):
                step = replace(step, after=[*step.after, counter.source])
        self._add(step)

    def _testable(self, condition: Condition, outer: tuple[Condition, ...], step: Step) -> Condition:
        """Return the condition if it can be tested as it is, and else one on a small step that decides it."""
        is_plain = _can_test(condition, self._graph, self._target, self._training)
        is_native = is_plain and _can_read_key(condition, outer, step, self.flow)
        if is_native or self.flow.tests_in_container or step.at_exit:
            return condition
        key = repr((condition, outer))
        if key not in self._decided:
            name = f"{step.name}.when" + "-too" * len(outer)
            inputs = {"value": condition.value, "operator": condition.operator, "literal": condition.literal}
            self._add(Step(name, holds, inputs, when=outer))
            self._decided[key] = Condition(Reference(name, "result"))
        return self._decided[key]

    def _positions(self, step: Step) -> list[int] | Reference:
        """Give the numbers of a loop's items, or the output that will have them."""
        assert step.loop
        items = step.loop.items
        if isinstance(items, list):
            return list(range(len(items)))
        if isinstance(items, Reference) and not items.keys and items.source in self._graph.steps:
            source = self._graph.steps[items.source]
            if source.loop:
                return self.flow.positions[source.loop.name]
            if _can_count(source, step, self._graph, self.flow, self._target, self._training):
                self.flow.counted[source.name] = [items.field, step.loop.name]
                return items
        name = f"{step.loop.name}.for_each"
        self._add(Step(name, positions, {"items": items, "step": step.loop.name}, when=step.when))
        return Reference(name, "result")

    def _add(self, step: Step) -> None:
        """Add a step, under its own conditions and those of the steps that it needs."""
        inherited = sorted((self.flow.guards[need] for need in step.needs), key=len, reverse=True)
        are_nested = all(guards == inherited[0][: len(guards)] for guards in inherited)
        if self._target.conditions_only_nest and not are_nested:
            reason = "it needs steps that run under different conditions, and conditions only nest there."
            raise Unsupported(step, self._target.name, reason)
        distinct: list[Condition] = []
        for condition in chain(*inherited, step.when):
            if condition not in distinct:
                distinct.append(condition)
        self.flow.guards[step.name] = tuple(distinct)
        if self._target.gathers_lists:
            gatherers = [self._gatherer(reference) for reference in _lists_entering_a_block(step, self.flow)]
            step = replace(step, after=[*step.after, *gatherers])
        self.flow.graph.steps[step.name] = step

    def _gatherer(self, reference: Reference) -> str:
        """Name the small step that puts a repeated step's artifacts into one folder, and add it if it is new."""
        key = (reference.source, reference.field)
        if key not in self.flow.gathered:
            self.flow.gathered[key] = f"{reference.source}.{reference.field}.gather"
            self._add(Step(self.flow.gathered[key], gather, {"artifacts": Reference(*key)}))
        return self.flow.gathered[key]


def _lists_entering_a_block(step: Step, flow: Flow) -> list[Reference]:
    """The lists of artifacts that reach this step from outside its loop or its condition."""
    lists = []
    for reference in references_in([step.inputs, step.loop and step.loop.items]):
        source = flow.graph.steps.get(reference.source)
        if source and source.loop and source.component.outputs[reference.field].is_artifact:
            same_branch = flow.guards[source.name] == flow.guards[step.name]
            if not (same_branch and (not step.loop or (reference.aligned and step.loop == source.loop))):
                lists.append(reference)
    return lists


def _has_values_file(step: Step, target: Capabilities, training: set[str]) -> bool:
    """Whether the platform can read the step's values by itself, from one file."""
    return target.reads_values_file and not step.loop and step.name not in training


def _can_count(
    source: Step, repeated: Step, graph: Graph, flow: Flow, target: Capabilities, training: set[str]
) -> bool:
    """Whether the step that returns a loop's items can number them too.

    An empty list then fails that step, so nothing may be able to skip the loop, or to stop the run before it.
    """
    if flow.tests_in_container or source.name in flow.counted or not _has_values_file(source, target, training):
        return False
    if not repeated.when and repeated.needs == [source.name]:
        return True
    return not any(step.when or installed_name(step.component) == "stop_if" for step in graph.steps.values())


def _can_read_key(condition: Condition, outer: tuple[Condition, ...], step: Step, flow: Flow) -> bool:
    """Whether a platform that reads all of a step's conditions at once would meet only keys that a local run meets.

    A key may be absent where an outer condition is false. Its value may be null, which a platform cannot compare.
    """
    reference = condition.value
    if not (isinstance(reference, Reference) and reference.keys):
        return True
    others = [*outer, *(guard for need in step.needs for guard in flow.guards[need])]
    accepts_null = condition.operator in ("==", "!=") and not condition.is_bare
    return not accepts_null and all(other in flow.guards.get(reference.source, ()) for other in others)


def _can_test(condition: Condition, graph: Graph, target: Capabilities, training: set[str]) -> bool:
    reference = condition.value
    if not isinstance(reference, Reference) or reference.source == "run":
        return False
    if reference.keys:
        has_plain_keys = all(re.fullmatch(r"[A-Za-z_]\w*", str(key), re.ASCII) for key in reference.keys)
        source = graph.steps.get(reference.source)
        if not (has_plain_keys and source and _has_values_file(source, target, training)):
            return False
    kind = graph.port(reference).type
    assert isinstance(kind, ValueType)
    return target.can_test(native_family(kind, ("bool", "int", "float")), reference, reference.source in training)


def _fold_checks(flow: Flow, target: Capabilities[Any]) -> dict[str, list[Step]]:
    """Take out each `stop_if` that the steps which wait for it can check, and give them by those steps' names."""
    if target.contract.failure_source == "definition" and failure_facts(flow.graph) == {"failed_step"}:
        return {}  # without the error's text, `on_exit` would take the waiting step for the one that failed
    steps = flow.graph.steps
    checks: dict[str, list[Step]] = {}
    for name in list(steps):
        check = steps[name]
        waiting = [step for step in steps.values() if name in step.needs]
        if not _is_plain_check(check) or not waiting:
            continue
        if not all(_can_check(step, check, flow) for step in waiting):
            continue
        del steps[name]
        inherited = checks.pop(name, [])
        for step in waiting:
            after = [need for need in step.after if need != name]
            steps[step.name] = replace(step, after=[*after, *check.needs])
            checks.setdefault(step.name, []).extend([*inherited, check])
    return checks


def _take_last_checks(flow: Flow, target: Capabilities[Any], training: set[str]) -> dict[str, Step]:
    """Take out the checks that nothing waits for, and give each by the name of the step that finds its problems."""
    steps = flow.graph.steps
    awaited = {need for step in steps.values() for need in step.needs}
    checks: dict[str, Step] = {}
    for check in list(steps.values()):
        if flow.tests_in_container or not _is_plain_check(check) or check.name in awaited:
            continue
        problems = check.inputs["problems"]
        if not isinstance(problems, Reference) or problems.keys or check.needs != [problems.source]:
            continue
        if problems.source not in checks and _has_values_file(steps[problems.source], target, training):
            checks[problems.source] = steps.pop(check.name)
    return checks


def _is_plain_check(step: Step) -> bool:
    return installed_name(step.component) == "stop_if" and not (step.when or step.loop or step.at_exit)


def _can_check(step: Step, check: Step, flow: Flow) -> bool:
    """Whether the step has Headrace in it, and starts just once whenever the check would have."""
    if isinstance(step.component, BareCommand) or step.loop or step.at_exit:
        return False
    return flow.guards[step.name] == flow.guards[check.name]
