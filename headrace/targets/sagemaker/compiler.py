"""Rendering a program for SageMaker Pipelines: a definition through its SDK, with its policies and schedule."""

import json
from dataclasses import replace
from functools import cache
from typing import Any

import boto3
from sagemaker.core.workflow import conditions, parameters
from sagemaker.core.workflow.execution_variables import ExecutionVariables
from sagemaker.core.workflow.pipeline_context import PipelineSession
from sagemaker.mlops.workflow.condition_step import ConditionStep
from sagemaker.mlops.workflow.fail_step import FailStep
from sagemaker.mlops.workflow.for_each_step import CurrentItem, ForEachStep
from sagemaker.mlops.workflow.pipeline import Pipeline
from sagemaker.mlops.workflow.step_dependency import StepDependency, TriggerCondition

from headrace import events
from headrace.graph.expressions import Condition, Reference
from headrace.graph.model import Step
from headrace.runtime.plan import CHECK, NO_TICK, POSITIONS
from headrace.targets.compiler import shrinking_hint
from headrace.targets.files import dump_json
from headrace.targets.program import TICK, Argument, Job, Program, Schedule, Unsupported, dns_name
from headrace.targets.sagemaker.client import schedule_request
from headrace.targets.sagemaker.contract import ALL_VALUES
from headrace.targets.sagemaker.jobs import JobStep, joined
from headrace.targets.sagemaker.policy import POLICY_FILE, SCHEDULER_POLICY_FILE, Policies
from headrace.targets.sagemaker.profile import SageMakerProfile, unpullable

_TYPES = {"int": "ParameterInteger", "float": "ParameterFloat", "bool": "ParameterBoolean", "str": "ParameterString"}
_COMPARISONS = {
    "==": conditions.ConditionEquals,
    ">=": conditions.ConditionGreaterThanOrEqualTo,
    "<=": conditions.ConditionLessThanOrEqualTo,
    ">": conditions.ConditionGreaterThan,
    "<": conditions.ConditionLessThan,
}
_MOST_AT_ONCE = 2  # an account's quota for an instance type is often as low
_MAX_PARAMETERS = 200
_MAX_BYTES = 1 << 20
_MAX_LITERAL_ITEMS = 100


def render(program: Program[SageMakerProfile], schedule: Schedule | None) -> dict[str, str]:
    """Give the text of the definition, the roles' policies and any schedule, by the files' names."""
    if program.profile.network_isolation:
        _refuse_network_use(program)
    problem = unpullable(program, program.profile.region)
    if problem:
        events.warn(problem)
    policies = Policies(program)
    files = {"pipeline.json": _Builder(program).definition(), POLICY_FILE: policies.execution()}
    if schedule:
        files |= {"schedule.json": schedule_request(program, schedule), SCHEDULER_POLICY_FILE: policies.scheduler()}
    unknown = dict.fromkeys(place.owner for place in program.places if not place.uri)
    if program.profile.role and unknown:
        events.note(f"{POLICY_FILE} leaves out {' and '.join(unknown)}. Give a value with -p to cover it.")
    return {name: dump_json(content) for name, content in files.items()}


def _refuse_network_use(program: Program[SageMakerProfile]) -> None:
    for job in program.jobs.values():
        reached = [place.owner for place in job.places if not place.mounted]
        if job.plan.secrets:
            reached.append("its secrets")
        if job.plan.mlflow:
            reached.append("the profile's `mlflow`")
        if reached:
            reason = f"it must reach {reached[0]} by itself, which `network_isolation` forbids."
            raise Unsupported(job.step, "sagemaker", reason)


@cache
def _quiet_session() -> Any:
    """Give the session that the SDK demands for a pipeline. It calls nothing, and is slow to make."""
    quiet = {"SchemaVersion": "1.0", "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}}}
    return PipelineSession(boto3.Session(), default_bucket="unused", sagemaker_config=quiet)


class _Builder:
    """Turns a program's jobs into the SDK's steps, with the conditions, loops and failures around them."""

    def __init__(self, program: Program[SageMakerProfile]) -> None:
        self._program = program
        profile = program.profile
        self._parameters = {
            parameter.name: getattr(parameters, _TYPES[parameter.family])(
                parameter.name, default_value=parameter.default
            )
            for parameter in program.parameters.values()
        }
        if program.uses_tick:
            self._parameters[TICK] = parameters.ParameterString(TICK, NO_TICK)
        if profile.storage_root and not profile.storage_root.startswith("s3://"):
            raise Unsupported("the profile", "sagemaker", "`storage_root` must be on s3://.")
        self._role = profile.role or self._required("headrace_role")
        self._root = (profile.storage_root or "").rstrip("/") or self._required("headrace_storage_root")
        self._steps: dict[str, JobStep] = {}
        self._outermost: dict[str, Any] = {}  # a repeated step's ForEach, and else the step
        self._names = {job.name for job in program.jobs.values()}

    def definition(self) -> dict[str, Any]:
        """Write the pipeline's definition, as plain data."""
        top: list[Any] = []
        branches: dict[tuple[Condition, ...], list[Any]] = {}
        jobs = [job for job in self._program.jobs.values() if not job.step.at_exit]
        for job in jobs:
            step = self._add(job)
            if job.guards and not self._program.tests_in_container:
                branches.setdefault(job.guards, []).append(step)
            else:
                top.append(step)
        for job in self._program.jobs.values():
            if job.step.at_exit:
                top += [self._exit(job, jobs, position) for position in range(len(jobs) + 1)]
        top += [self._check(job) for job in jobs if job.plan.judged]
        # Conditions cannot nest, so each set of them has a step of its own.
        for guards, steps in branches.items():
            needs = [self._outermost[guard.value.source] for guard in guards if guard.value.is_output]
            tests = [self._test(guard) for guard in guards]
            name = self._new_name(f"if-{steps[0].name}")
            top.append(ConditionStep(name, list(dict.fromkeys(needs)), conditions=tests, if_steps=steps))
        pipeline = Pipeline(
            self._program.name, list(self._parameters.values()), None, steps=top, sagemaker_session=_quiet_session()
        )
        text = pipeline.definition()
        if len(self._parameters) > _MAX_PARAMETERS or len(text) > _MAX_BYTES:
            reason = f"it may have {_MAX_PARAMETERS} parameters and take 1 MiB.{shrinking_hint(self._program)}"
            raise Unsupported("the pipeline", "sagemaker", reason)
        definition = {key: value for key, value in json.loads(text).items() if value is not None}
        definition["Metadata"] = self._program.origin
        _sort_dependencies(definition)
        return definition

    def _new_name(self, text: str) -> str:
        """A name that no other step of the definition has."""
        name = dns_name(text, 63, self._names)
        self._names.add(name)
        return name

    def _required(self, name: str) -> Any:
        """What no profile has settled is asked for when a run starts."""
        return self._parameters.setdefault(name, parameters.ParameterString(name))

    def _place(self, *parts: Any) -> Any:
        return joined(self._root, self._program.name, ExecutionVariables.PIPELINE_EXECUTION_ID, *parts)

    def _add(self, job: Job) -> Any:
        """Make a job's step, inside a ForEach if it is repeated."""
        profile = self._program.profile
        needs = [self._outermost[need].name for need in self._program.direct_needs(job)]
        if job.positions is None:
            step = JobStep(job, profile, self._role, self._place, self._resolve, needs)
            outermost = step
        else:
            step = JobStep(job, profile, self._role, self._place, self._resolve, [], CurrentItem())
            items = self._items(job.step, job.positions)
            at_once = profile.parallelism or _MOST_AT_ONCE
            outermost = ForEachStep(self._new_name(f"each-{job.name}"), items, at_once, [step], depends_on=needs)
        self._steps[job.step.name] = step
        self._outermost[job.step.name] = outermost
        return outermost

    def _items(self, step: Step, positions: list[int] | Reference) -> Any:
        if isinstance(positions, Reference):
            return self._steps[positions.source].value(POSITIONS)
        if len(positions) > _MAX_LITERAL_ITEMS:
            raise Unsupported(step, "sagemaker", f"a list in `for_each` may have {_MAX_LITERAL_ITEMS} items there.")
        return [str(position) for position in positions]

    def _check(self, job: Job) -> Any:
        """A `stop_if` on the problems that this job finds."""
        _, check = job.plan.judged
        name = self._new_name(check)
        finder = self._steps[job.step.name]
        passed = conditions.ConditionEquals(finder.value(f"{CHECK}.passed"), True)
        stop = FailStep(self._new_name(f"fail-{name}"), error_message=joined(finder.value(f"{CHECK}.error")))
        return ConditionStep(name, [finder], display_name=check, conditions=[passed], else_steps=[stop])

    def _exit(self, job: Job, jobs: list[Job], failed: int) -> JobStep:
        """The copy of `on_exit` for when `jobs[failed]` is the first to fail; past the end, for when none does.

        One step that waits for `Any` end of all the others would not do: a job after a failed one never starts, and
        so never ends. Of these copies exactly one runs.
        """
        succeeded = {other.step.name for other in jobs[:failed]}
        implied = {need for other in jobs[: failed + 1] for need in other.step.needs}
        triggers = dict.fromkeys(succeeded - implied, TriggerCondition.COMPLETED)
        for position, other in enumerate(jobs[failed:]):
            if succeeded.issuperset(other.step.needs):  # so it is sure to start
                triggers[other.step.name] = TriggerCondition.ANY if position else TriggerCondition.FAILED
        needs = [StepDependency(self._outermost[name].name, trigger) for name, trigger in triggers.items()]
        status = "succeeded"
        if failed < len(jobs):
            taken = [other.name for other in jobs]
            job = replace(job, name=dns_name(f"{job.name}-after-{jobs[failed].name}", 63, taken))
            status = "failed"
        plan = job.plan
        job = replace(job, plan=replace(plan, job=plan.job and job.name, may_fail=plan.may_fail[failed : failed + 1]))

        def resolve(argument: Argument) -> Any:
            return status if (argument.kind, argument.value) == ("run", "status") else self._resolve(argument)

        return JobStep(job, self._program.profile, self._role, self._place, resolve, needs)

    def _resolve(self, argument: Argument) -> Any:
        """Give what a job is handed for an argument: a text, or a pipeline variable."""
        if argument.kind == "output" and argument.port and not argument.is_path:
            return self._steps[argument.step].output(argument.port.name)
        if argument.kind == "output":
            turn = [CurrentItem()] if argument.turns == "same" else []
            return self._steps[argument.step].location(argument.port.name if argument.port else ALL_VALUES, *turn)
        if argument.kind == "run":
            facts = {
                "id": ExecutionVariables.PIPELINE_EXECUTION_ID,
                "start": ExecutionVariables.START_DATETIME,
                "index": CurrentItem(),
                "time": self._parameters.get(TICK),
            }
            return facts[argument.value]
        return argument.value if isinstance(argument.value, str) else self._parameters[argument.value.name].to_string()

    def _test(self, condition: Condition) -> Any:
        reference = condition.value
        literal = condition.literal
        if reference.is_output:
            value = self._steps[reference.source].value(".".join([reference.field, *map(str, reference.keys)]))
        else:
            value = self._parameters[self._program.parameters[reference.field].name]
        if self._program.graph.port(reference).type_name == "int" and float(literal).is_integer():
            literal = int(literal)
        if condition.operator == "!=":
            return conditions.ConditionNot(conditions.ConditionEquals(value, literal))
        return _COMPARISONS[condition.operator](value, literal)


def _sort_dependencies(part: Any) -> None:
    """Sort each `DependsOn` in place, since the SDK passes them through a set."""
    if isinstance(part, dict):
        part.get("DependsOn", []).sort(key=str)
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            _sort_dependencies(inner)
