"""Giving a graph its parameter values, and working out each step's arguments."""

import os
from collections.abc import Callable, Container, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, suggest
from headrace.graph.command import Command
from headrace.graph.component import Port
from headrace.graph.expressions import Reference, Template, parse, references_in, resolve
from headrace.graph.faults import COMMAND_LINE, Faults
from headrace.graph.model import Graph, Step, count_items
from headrace.graph.query_checks import query_problems
from headrace.graph.spec import tick_facts
from headrace.graph.values import OPTIONAL_TEXT, ValueType, as_text, database_file, with_database_file
from headrace.storage.paths import is_remote
from headrace.usercode import split_reference


class Binding:
    """A graph with a value for every parameter.

    A relative path starts at the working directory when the caller gave it, and at `base`, the
    pipeline file's folder, when the file did.
    """

    def __init__(
        self, graph: Graph, given: Mapping[str, Any], base: Path, partial: bool = False, tick: datetime | None = None
    ) -> None:
        """Bind the `given` values, or raise a UsageError that lists what is wrong with them.

        With `partial`, required parameters may stay without a value. With a `tick`, the schedule's values fill in
        for those that are not given.
        """
        self.graph = graph
        self.params: dict[str, Any] = {}
        self.given = set(given)
        self.base = base
        # A pipeline that is checked or compiled will also be run with its schedule's values.
        self._checks_schedule = partial and not tick and graph.schedule is not None
        zone = graph.schedule.timezone if graph.schedule else "UTC"
        self.run = tick_facts(tick or datetime.now(UTC), zone)
        if tick and graph.schedule:
            scheduled = {name: self.value(parse(value), {}) for name, value in graph.schedule.inputs.items()}
            self.given |= {name for name in scheduled if graph.origins.get(("schedule", "with", name)) == COMMAND_LINE}
            given = {**scheduled, **given}
        problems = self._bind_params(given, partial)
        # Here and not with the other arguments, since a run that fails that check is recorded with its parameters.
        for step, name, problem in query_problems(graph, self.params):
            problems.append(f"{self.describe(step, name)} {problem}")
        if problems:
            raise UsageError("\n".join(problems))

    def _bind_params(self, given: Mapping[str, Any], partial: bool) -> list[str]:
        """Fill `params` from the given values and the defaults, and return the problems."""
        graph = self.graph
        problems = [
            f"pipeline '{graph.name}' has no parameter '{name}'.{suggest(name, graph.params, 'Its parameters')}"
            for name in given
            if name not in graph.params
        ]
        for name, port in graph.params.items():
            assert isinstance(port.type, ValueType)
            if name in given:
                try:
                    self.params[name] = port.type.parse(given[name])
                except ValueError as error:
                    problems.append(f"parameter '{name}' {error}")
            elif not port.required:
                self.params[name] = port.default
            elif not partial:
                about = f" ({port.description.rstrip('.')})" if port.description else ""
                problems.append(f"parameter '{name}' is required{about}. Give it as -p {name}=VALUE.")
        return problems

    def check_known_arguments(self, check: Callable[[Step, str, Any], None] | None = None) -> None:
        """Validate every argument that needs no step's output, so that a wrong one costs no work."""
        problems = []
        for step in self.graph.steps.values():
            try:
                if self._will_be_skipped(step):  # so it may be given what it could not use
                    continue
                turns = self.turns(step, {}) if step.loop and self.knows(step.loop.items) else [step]
            except HeadraceError as error:
                problems.append(str(error))
                continue
            for turn in turns:
                problems += self._known_problems(turn, check)
        if problems:
            raise UsageError("\n".join(dict.fromkeys(problems)))
        if self._checks_schedule:
            given = {name: self.params[name] for name in self.given}
            Binding(self.graph, given, self.base, partial=True, tick=datetime.now(UTC)).check_known_arguments()

    def _will_be_skipped(self, step: Step) -> bool:
        """Whether the parameters alone make one of a step's conditions false."""
        return any(
            self.knows(condition.value) and not condition.holds(self.value(condition.value, {}))
            for condition in step.when
        )

    def _known_problems(self, step: Step, check: Callable[[Step, str, Any], None] | None) -> list[str]:
        """Say what is wrong with each known argument of a step, and with those arguments together."""
        problems = []
        known = {name: port.default for name, port in step.component.inputs.items() if name not in step.inputs}
        for name, value in step.inputs.items():
            if not self.knows(value):
                continue
            try:
                argument = self.argument(step, name, {})
                if argument is None and isinstance(step.component, Command) and step.component.needs_value_of(name):
                    raise HeadraceError(
                        f"{self.describe(step, name)} is null, and the command of step '{step.name}' has a place for "
                        f"it. Give it a value, or leave '{name}' out of that step's `with`."
                    )
                if check:
                    check(step, name, argument)
            except HeadraceError as error:
                problems.append(str(error))
                continue
            # On a platform, a parameter that is null here may still get its value when a run starts.
            if argument is not None or value is None:
                known[name] = argument
        if step.component.check_settings:
            try:
                step.component.check_settings(known)
            except HeadraceError as error:
                problems.append(f"step '{step.name}': {error}")
        return problems

    def knows(self, value: Any) -> bool:
        """Whether a value refers to nothing but parameters that are bound."""
        return all(
            reference.source == "params" and reference.field in self.params for reference in references_in(value)
        )

    def value(self, value: Any, outputs: Mapping[str, Mapping[str, Any]]) -> Any:
        """Resolve the references in a value. `outputs` has those of the finished steps, by the step's name."""
        known: dict[str, Mapping[str, Any]] = {"params": self.params, "run": self.run}

        def look_up(reference: Reference) -> Any:
            sources = outputs if reference.is_output else known
            return sources[reference.source][reference.field]

        return resolve(value, look_up)

    def turns(self, step: Step, outputs: Mapping[str, Mapping[str, Any]]) -> list[Step]:
        """Expand a repeated step into one step for each item."""
        assert step.loop
        items = self.value(step.loop.items, outputs)
        return [step.for_item(index) for index in range(count_items(items, step.name))]

    def arguments(
        self, step: Step, outputs: Mapping[str, Mapping[str, Any]], only: Container[str] | None = None
    ) -> dict[str, Any]:
        """Return a step's inputs, or `only` some of them, as JSON data with artifacts as absolute paths."""
        return {
            name: self.argument(step, name, outputs) if name in step.inputs else port.default
            for name, port in step.component.inputs.items()
            if only is None or name in only
        }

    def argument(self, step: Step, name: str, outputs: Mapping[str, Mapping[str, Any]]) -> Any:
        """Resolve and validate one input that a step is given, and make any path in it absolute."""
        value = self.value(step.inputs[name], outputs)
        port = step.component.inputs[name]
        if isinstance(port.type, ValueType):
            return self._value_argument(value, port.type, step, name)
        return self._artifact_argument(value, port, step, name)

    def _artifact_argument(self, value: Any, port: Port, step: Step, name: str) -> Any:
        if not port.required:
            value = OPTIONAL_TEXT.read(value)
        has_right_shape = not port.many or isinstance(value, list)
        if not has_right_shape or not all(path and isinstance(path, str) for path in port.locations(value)):
            shown = as_text(value) if value else "empty"
            raise HeadraceError(f"{self.describe(step, name)} needs a path, but is {shown}.")
        return port.map(lambda path: self._absolute(path, step, name), value)

    def _value_argument(self, value: Any, wanted: ValueType, step: Step, name: str) -> Any:
        try:
            value = wanted.parse(value)
        except ValueError as error:
            raise HeadraceError(f"{self.describe(step, name)} {error}") from None
        if not value:
            return value
        if wanted.is_location:
            return self._absolute(value, step, name)
        file = database_file(value) if wanted.is_database else None
        if file:
            return with_database_file(value, self._absolute(file, step, name))
        if wanted.may_be_folder:
            folder = self._absolute(value, step, name)
            if os.path.isdir(folder):
                return folder
        if wanted.names_code(value):
            file, function = split_reference(value)
            return f"{self._absolute(file, step, name)}:{function}"
        return value

    def describe(self, step: Step, name: str) -> str:
        """Name an input for a message: as the parameter that fills it, if one does."""
        value = step.inputs.get(name)
        if isinstance(value, Reference) and value.source == "params":
            return f"parameter '{value.field}'"
        return f"input '{name}' of step '{step.name}'"

    def _absolute(self, path: str, step: Step, name: str) -> str:
        if is_remote(path):
            return str(path)
        folder = Path() if self._is_from_caller(step, name) else self.base
        return os.path.abspath(folder / os.path.expanduser(path))

    def _is_from_caller(self, step: Step, name: str) -> bool:
        """Whether the start of an input's value was given by the caller, and not by the pipeline's file."""
        value = step.inputs[name]
        start = value.parts[0] if isinstance(value, Template) else value
        origin_of = Faults(self.graph.origins).origin
        if isinstance(start, Reference) and start.source == "params":
            return start.field in self.given or origin_of(("params", start.field, "default")) == COMMAND_LINE
        step_name = step.name.partition("[")[0]  # without a turn's index
        return origin_of(("steps", step_name, "with", name)) == COMMAND_LINE
