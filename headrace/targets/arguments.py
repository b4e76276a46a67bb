"""How values reach a container: the pipeline's parameters as the platform's, and the arguments of each job.

An input is a plain flag where that is exact. Otherwise the job is handed the sources of the input, and its plan has an
expression that the container works out from them.
"""

import glob
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from headrace.graph import expressions
from headrace.graph.component import Port
from headrace.graph.expressions import Reference, Template, references_in
from headrace.graph.model import FAILURE_FACTS, Graph
from headrace.graph.spec import PARAM_TYPES
from headrace.graph.values import OPTIONAL_TEXT, ValueType
from headrace.runtime.flags import encode, has_spare_number
from headrace.runtime.plan import LONG_DEFAULT, SOURCE, write_expression
from headrace.targets.commands import BareCommand, file_in_folder, needs_headrace
from headrace.targets.profile import Profile
from headrace.targets.program import TICK, Argument, Capabilities, Job, Parameter, Program, capabilities_of, identifier


def scheduled_values(graph: Graph) -> dict[str, Any]:
    """Give the parameters that the pipeline's schedule sets. They may refer to the run's time."""
    values = {}
    for name, value in graph.schedule.inputs.items() if graph.schedule else ():
        kind = graph.params[name].type
        parsed = expressions.parse(value)
        assert isinstance(kind, ValueType)
        values[name] = kind.read(parsed) if any(references_in(parsed)) else kind.parse(parsed)
    return values


def plan_parameters(
    graph: Graph, profile: Profile, defaults: Mapping[str, Any], coming: Mapping[str, Any]
) -> dict[str, Parameter]:
    """Decide how the platform holds each parameter. `coming` has the values that a run is about to be given."""
    parameters: dict[str, Parameter] = {}
    scheduled = scheduled_values(graph)
    target = capabilities_of(profile.target)
    for name, port in graph.params.items():
        taken = [TICK, *(earlier.name for earlier in parameters.values())]
        parameter = Parameter(identifier(name, taken), port, profile.target)
        parameter.ticks = any(references_in(scheduled.get(name)))
        takers = _takers(graph, name)
        values = [given[name] for given in (defaults, coming, scheduled) if name in given] or [...]
        if takers and all(_can_mount(name, taker, value, profile) for taker in takers for value in values):
            parameter.mounted = None if isinstance(takers[0].type, ValueType) else takers[0].type
        if target.contract.lacks_null and takers and parameter.kind.nullable and not parameter.ticks:
            spare = all(isinstance(taker.type, ValueType) and has_spare_number(taker.type) for taker in takers)
            parameter.unset = spare and parameter.kind.families in (["int"], ["float"])
        if name in defaults:
            parameter.default = parameter.wire(defaults[name])
        if not (parameter.mounted or _fits_in_argument(str(parameter.default), target)):
            parameter.default = LONG_DEFAULT
            parameter.long_default = defaults[name]
        parameters[name] = parameter
    return parameters


def _takers(graph: Graph, name: str) -> list[Port]:
    """The inputs that take the parameter whole; none if it is also used in another way."""
    whole = Reference("params", name)
    steps = graph.steps.values()
    takers = [step.component.inputs[key] for step in steps for key, value in step.inputs.items() if value == whole]
    mentions = sum((use.source, use.field) == ("params", name) for step in steps for use in step.references)
    return takers if len(takers) == mentions else []


def _can_mount(name: str, port: Port, location: Any, profile: Profile) -> bool:
    """Whether the platform can bring this data. If not, the step fetches it. `...` is a location not yet known."""
    if isinstance(port.type, ValueType) or port.many or port.type.companions:
        return False
    if location is not ... and (not isinstance(location, str) or glob.has_magic(location)):
        return False
    return capabilities_of(profile.target).can_mount(name, port.type, None if location is ... else location, profile)


def _fits_in_argument(argument: str, target: Capabilities[Any]) -> bool:
    """Say whether the platform takes a text as one argument."""
    return target.longest_argument is None or len(argument) <= target.longest_argument


class ArgumentBuilder:
    """Works out one job's arguments, and the parts of its plan that read them."""

    def __init__(self, program: Program[Any], job: Job) -> None:
        self._program = program
        self._job = job
        self._target = program.target
        self._sources: dict[Any, str] = {}
        self._taken = [*job.step.component.inputs, *job.step.component.outputs, "run", "item", "executor", "values"]

    def build(self) -> None:
        """Add all that the job's step needs: its inputs, its conditions and loop, and the steps that it waits for."""
        job = self._job
        step = self._job.step
        plan = self._job.plan
        if isinstance(step.component, BareCommand):
            return self._build_bare(step.component)
        for name, value in step.inputs.items():
            self._add_input(step.component.inputs[name], value)
        if step.mounts:
            mounts = encode(step.mounts, self._target.name)
            job.arguments.append(Argument(self._name("mounts"), "mounts", "literal", mounts))
        if job.positions is not None:
            self.add_run_fact("index")
        uses_item = any(reference.source == "item" for reference in references_in(step.inputs))
        if step.loop and (uses_item or self._target.loops_in_container):
            plan.items = self.expression(step.loop.items)
        if self._program.tests_in_container or step.at_exit:  # no platform takes a condition on an exit handler
            conditions = step.when if step.at_exit else job.guards
            plan.when = [[self.expression(test.value), test.operator, test.literal] for test in conditions]
        for check in job.checks:
            problems = check.component.inputs["problems"].type
            assert isinstance(problems, ValueType)
            plan.checks[check.name] = self.expression(problems.read(check.inputs["problems"]))
        self._wait_for_needs()
        if not step.is_cached:  # a step with side effects may want to record the run
            self.add_run_fact("id")

    def _build_bare(self, command: BareCommand) -> None:
        job = self._job
        parts: dict[str, Argument | Port] = dict(command.outputs)
        for name, reference in job.step.inputs.items():
            port = self._program.jobs[reference.source].step.component.outputs[reference.field]
            turns: Any = "same" if reference.aligned else "one"
            argument = Argument(self._input_name(name), "", "output", step=reference.source, port=port, turns=turns)
            parts[name] = argument
            job.arguments.append(argument)
        job.words = [
            tuple(part if isinstance(part, str) else parts[part.name] for part in word) for word in command.words
        ]
        if job.positions is not None:
            self.add_run_fact("index")
        self._wait_for_needs()

    def _wait_for_needs(self) -> None:
        job = self._job
        for need in job.step.needs if self._target.waits_only_for_data else ():
            if any(argument.step == need for argument in job.arguments):
                continue
            producer = self._program.jobs[need]
            name = self._name(f"after_{need}")
            if producer.words and not producer.artifacts:
                raise needs_headrace(producer.step, self._target.name, "a step without outputs that another waits for")
            port = producer.artifacts[0] if producer.words else None
            job.arguments.append(Argument(name, SOURCE + name, "output", step=need, port=port))

    def expression(self, value: Any) -> Any:
        """Write a value as an expression for the plan, and add a source for each reference in it."""
        return write_expression(value, self._source_of)

    def place_in_run(self, root: str, *parts: str) -> Any:
        """Write an expression for a location that belongs to this run and this turn of the step."""
        turn = ("/", Reference("run", "index")) if self._job.step.loop else ()
        start = f"{root.rstrip('/')}/{self._program.name}/"
        return self.expression(Template((start, Reference("run", "id"), "/" + "/".join(parts), *turn)))

    def _add_input(self, port: Port, value: Any) -> None:
        kind = port.type
        argument = None
        if port.is_artifact and not port.required and OPTIONAL_TEXT.read(value) is None:
            return
        if isinstance(value, Reference):
            argument = self._direct(port, value)
        elif not any(references_in(value)):
            value = kind.parse(value) if isinstance(kind, ValueType) else value
            text = encode(value, self._target.name, kind if isinstance(kind, ValueType) else ValueType(str))
            if self._is_default(port, text):
                return
            if not isinstance(kind, ValueType) and _can_mount(port.name, port, value, self._program.profile):
                argument = Argument("", "", "outside", self._target.mounted_location(kind, str(value)), port=port)
            elif not port.many and _fits_in_argument(text, self._target):
                argument = Argument("", "", "literal", text)
        if argument:
            self._job.arguments.append(replace(argument, name=self._input_name(port.name), flag=port.name))
        else:
            value = kind.read(value) if isinstance(kind, ValueType) else value
            self._job.plan.inputs[port.name] = self.expression(value)

    def _is_default(self, port: Port, text: str) -> bool:
        """Whether the container takes this value if it is left out.

        Only a stock component is sure to: another's default may be computed, or differ in the image.
        """
        if port.required or not isinstance(port.type, ValueType) or not self._job.step.component.is_stock:
            return False
        return text == encode(port.default, self._target.name, port.type)

    def _direct(self, port: Port, reference: Reference) -> Argument | None:
        """Give an argument that the input can take as it is, or None if the plan must work the input out."""
        if reference.keys or reference.source in ("run", "item") or port.many:
            return None
        argument, how = self._plan_source(reference)
        if argument.kind == "outside":
            return replace(argument, port=port)
        if how.keys() & {"all", "ticks", "default", "inside"} or how["form"] == "values":
            return None
        if isinstance(port.type, ValueType):  # the text must mean to the input what it meant to its source
            is_plain = (how["form"] != "str" or port.type.families == ["str"]) and "any" not in port.type.families
            return argument if is_plain and (port.type.nullable or not how.get("null")) else None
        return argument if port.required or not how.get("null") else None

    def _plan_source(self, reference: Reference) -> tuple[Argument, dict[str, Any]]:
        """Give the argument that brings what a reference names, and how the plan is to read it."""
        if reference.source == "params":
            return _parameter_source(self._program.parameters[reference.field])
        job = self._job
        producer = self._program.jobs[reference.source]
        port = producer.step.component.outputs[reference.field]
        argument = Argument("", "", "output", step=reference.source, port=port)
        how: dict[str, Any] = {"form": "path"}
        if isinstance(port.type, ValueType) and producer.values_in_folder:
            how = {"form": "values"}
            argument.port = None
        elif isinstance(port.type, ValueType):
            how = _form(port.type)
        elif producer.words and self._target.carries_only_folders and file_in_folder(port):
            how["inside"] = file_in_folder(port)
        if not producer.step.loop:
            return argument, how

        same_block = (producer.step.loop, producer.guards) == (job.step.loop, job.guards)
        if reference.aligned and self._target.gives_one_turn(same_block):
            return replace(argument, turns="same"), how
        how["all"] = True
        if reference.aligned:
            how["pick"] = True
        gatherer = self._program.gathered.get((reference.source, reference.field))
        if gatherer in job.step.after:
            folder = self._program.jobs[gatherer].step.component.outputs["folder"]
            return Argument("", "", "output", step=gatherer, port=folder), how
        return replace(argument, turns="all"), how

    def _source_of(self, reference: Reference) -> list[Any]:
        """Give the path by which an expression finds a reference, and hand the job its source once."""
        if reference.source == "item":
            return ["item"]
        if reference.source == "run":
            self.add_run_fact(reference.field)
            return ["run", reference.field]
        argument, how = self._plan_source(reference)
        in_folder = how["form"] == "values"
        key = (reference.source, "values" if in_folder else reference.field, in_folder, reference.aligned)
        if key not in self._sources:
            name = self._name(f"{reference.source.rpartition('.')[2]}_{key[1]}")
            self._sources[key] = name
            self._job.arguments.append(replace(argument, name=name, flag=SOURCE + name))
            self._job.plan.sources[name] = how
            if how.get("ticks"):
                self.add_run_fact("time")
        return [self._sources[key], reference.field] if in_folder else [self._sources[key]]

    def add_run_fact(self, fact: str) -> None:
        """Have the platform hand the job what it needs for a fact of the run, such as `id` or `time`."""
        facts: tuple[str, ...] = ("time", "start") if fact in ("date", "time") else (fact,)
        if fact in FAILURE_FACTS:
            facts = ("status", "failures") if self._target.contract.failure_source == "platform" else ("status",)
        schedule = self._program.graph.schedule
        if "time" in facts and schedule:
            self._job.plan.zone = schedule.timezone
        lacking = self._target.lacks_run_facts
        for needed in facts:
            flag = f"{SOURCE}run_{needed}"
            if needed not in lacking and not any(argument.flag == flag for argument in self._job.arguments):
                # A port may be named run_id too.
                self._job.arguments.append(Argument(self._name(f"run_{needed}"), flag, "run", needed))

    def _input_name(self, name: str) -> str:
        return name if identifier(name) == name else self._name(name)

    def _name(self, text: str) -> str:
        """Make an argument's name that the job does not have yet."""
        self._taken.append(identifier(text, self._taken))
        return self._taken[-1]


def _parameter_source(parameter: Parameter) -> tuple[Argument, dict[str, Any]]:
    how = _form(parameter.kind)
    how |= {"ticks": parameter.ticks, "unset": parameter.unset, "default": parameter.long_default}
    argument = Argument("", "", "outside" if parameter.mounted else "parameter", parameter)
    return argument, {key: value for key, value in how.items() if value}


def _form(kind: ValueType) -> dict[str, Any]:
    """Say how the plan is to parse the text of a value of this type."""
    family = kind.families[0] if len(kind.families) == 1 else "any"
    typed = f"{family}[{kind.item.families[0]}]" if kind.item and len(kind.item.families) == 1 else family
    is_plain = typed in PARAM_TYPES and not (kind.item and kind.item.nullable)
    return {"form": typed if is_plain else family, **({"null": True} if kind.nullable else {})}
