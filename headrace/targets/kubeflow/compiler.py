"""Rendering a program for Kubeflow Pipelines: container components and IR YAML, through the kfp SDK.

What the SDK writes is then shortened for a reader. It means the same to Kubeflow.
"""

import inspect
import tempfile
import typing
from collections import namedtuple
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from graphlib import TopologicalSorter
from itertools import takewhile
from pathlib import Path
from typing import Any

from kfp import compiler, dsl, kubernetes

from headrace.graph.artifacts import Dataset, Model, Report
from headrace.graph.component import Port
from headrace.graph.expressions import Condition, Reference
from headrace.graph.spec import Resources
from headrace.graph.values import ValueType
from headrace.runtime.plan import DONE, PLAN
from headrace.targets.commands import needs_headrace
from headrace.targets.cron import same_clock
from headrace.targets.files import Shared, dump_yaml, load_yaml
from headrace.targets.kubeflow.contract import CLASSIFICATION, EXECUTOR, SCALARS, views
from headrace.targets.kubeflow.profile import KubeflowProfile, pipeline_root
from headrace.targets.kubernetes.manifests import SHARED_MEMORY, pod_security, render_rights, secret_keys
from headrace.targets.program import (
    Argument,
    Job,
    Program,
    Requirements,
    Schedule,
    Unsupported,
    capabilities_of,
    identifier,
    native_family,
)

_REPEATED_KEYS = ("env", "resources", "securityContext", "secretAsEnv", "imagePullSecret", "tolerations", "run_id")
# Deprecated twins of resourceCpuLimit and its like, in gigabytes with nine decimals. Backends read them only in the
# absence of those.
_OLD_AMOUNTS = ("cpuLimit", "cpuRequest", "memoryLimit", "memoryRequest")
_TYPES: dict[str, Any] = {"int": int, "float": float, "bool": bool, "list": list, "dict": dict, "str": str}
_ARTIFACTS: dict[Any, Any] = {Dataset: dsl.Dataset, Model: dsl.Model, Report: dsl.HTML}
_VIEWS: dict[str, Any] = {SCALARS: dsl.Metrics, CLASSIFICATION: dsl.ClassificationMetrics}
_RUN_FACTS = {"id": dsl.PIPELINE_JOB_ID_PLACEHOLDER, "time": dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER}
_DONE = "headrace_done"
_MOST_AT_ONCE = 10
# Subscripted at run time, with types that are only known then.
_INPUT: Any = dsl.Input
_OUTPUT: Any = dsl.Output
_LIST: Any = typing.List  # noqa: UP006 (the SDK knows only this spelling)


class _Field(typing.NamedTuple):
    """An input or an output, as a parameter of the function that the SDK reads."""

    annotation: Any
    default: Any = None


def render(program: Program[KubeflowProfile], schedule: Schedule | None) -> dict[str, str]:
    """Give the text of the pipeline, its rights, and any recurring run, by the files' names."""
    pipeline = on_a_short_stack(_Builder(program).pipeline)
    files = {"pipeline.yaml": to_yaml(pipeline, tidy=True)}
    files |= render_rights(program)
    if schedule:
        files["schedule.yaml"] = dump_yaml(_recurring_run(program, schedule))
    return files


def on_a_short_stack(work: Callable[[], Any]) -> Any:
    """Do work that gives tasks their settings, in a thread of its own.

    For each setting, the SDK looks up the source of every frame on the stack. Where a frame has no file, as under
    `python -c`, that searches all loaded modules. A new thread has few frames, and none such.
    """
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, work).result()


def to_yaml(component: Any, tidy: bool = False) -> str:
    """Compile a component or a pipeline with the SDK. With `tidy`, what its steps repeat is said once."""
    with tempfile.TemporaryDirectory() as folder:
        compiler.Compiler().compile(component, f"{folder}/compiled.yaml")
        text = Path(folder, "compiled.yaml").read_text(encoding="utf-8")
    # Written again, since the SDK leaves bare such texts as 008 and 1e-5, which the server reads as numbers.
    comments = takewhile(lambda line: line.startswith("#"), text.splitlines(keepends=True))
    documents = load_yaml(text)
    if tidy:
        _share_repeats(documents)
    return "".join(comments) + dump_yaml(*documents)


def container_component(job: Job, with_defaults: bool = False, awaited: bool = False) -> Any:
    """Make a job's component. With `awaited`, it has one more output, for steps that come after it and use none."""
    if awaited and job.words:
        raise needs_headrace(job.step, "kfp", "a loop that another step waits for without using its outputs")
    outputs = {identifier(port.name): port for port in job.step.component.outputs.values()}
    fields: dict[str, _Field] = {}
    for argument in job.arguments:
        if not _is_constant(argument):
            default = argument.value.default if with_defaults and argument.kind == "parameter" else None
            fields[argument.name] = _Field(_input_type(argument), default)
    for name, port in outputs.items():
        fields[name] = _Field(_OUTPUT[_port_type(port)] if port.is_artifact else dsl.OutputPath(_port_type(port)))
    if not job.words:
        fields |= {name: _Field(_OUTPUT[_VIEWS[name]]) for name in views(job.step.component)}
    if awaited:
        fields[_DONE] = _Field(dsl.OutputPath(str))

    ports = {**job.step.component.inputs, **outputs}
    about = {name: ports[name].description for name in fields if name in ports and with_defaults}
    summary = job.step.component.summary.partition("\n")[0]
    body = partial(_bare_container, job) if job.words else partial(_step_container, job, awaited)
    component = dsl.container_component(_function(job.name.replace("-", "_"), fields, body, summary, about))
    for name, port in outputs.items():
        component.component_spec.outputs[_output_name(job, port)] = component.component_spec.outputs.pop(name)
    return component


def _step_container(job: Job, awaited: bool, placeholders: dict[str, Any]) -> Any:
    """Write the container of a job that has Headrace, from the SDK's placeholders for its inputs and outputs."""
    words = [f"--{PLAN}", job.plan.dump()]
    for argument in job.arguments:
        is_in_executor_input = argument.is_path and argument.turns == "all"
        if _is_constant(argument):
            words += [f"--{argument.flag}", argument.value]
        elif argument.flag and not is_in_executor_input:
            placeholder = placeholders[argument.name]
            words += [f"--{argument.flag}", placeholder.path if argument.is_path else placeholder]
    for port in job.step.component.outputs.values():
        if port.is_artifact:
            words += [f"--{port.name}", placeholders[identifier(port.name)].path]
        else:
            words += [f"--{port.name}", f"{{{{$.outputs.parameters['{_output_name(job, port)}'].output_file}}}}"]
    if awaited:
        words += [f"--{DONE}", placeholders[_DONE]]
    words += [f"--{EXECUTOR}", dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER]
    return dsl.ContainerSpec(job.image, ["headrace", "step", job.use], words)


def _bare_container(job: Job, placeholders: dict[str, Any]) -> Any:
    """Write the container of a command whose image has no Headrace."""

    def filled(part: str | Argument | Port) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Port):
            return str(placeholders[identifier(part.name)].path)
        return str(placeholders[part.name].path if part.is_path else placeholders[part.name])

    words = ["".join(map(filled, word)) for word in job.words]
    return dsl.ContainerSpec(job.image, words[:1], words[1:])


def _is_constant(argument: Argument) -> bool:
    """Whether it stands in the container's arguments as it is, and is no input of the component."""
    return argument.kind == "literal" and not argument.step


def _output_name(job: Job, port: Port) -> str:
    """Kubeflow's local runner can test or loop over an output only if it is named Output."""
    return "Output" if job.use.startswith("headrace.runtime.flow:") and not port.is_artifact else identifier(port.name)


def _function(
    name: str,
    fields: dict[str, _Field],
    body: Callable[[dict[str, Any]], Any],
    summary: str,
    about: dict[str, str],
) -> Any:
    """The SDK learns of inputs and outputs only from a function's signature and docstring."""

    def function(*arguments: Any, **named: Any) -> Any:
        return body(dict(zip(fields, arguments, strict=False)) | named)

    fields = dict(sorted(fields.items(), key=lambda item: item[1].default is not None))  # the required ones first
    empty = inspect.Parameter.empty
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(key, kind, annotation=annotation, default=empty if default is None else default)
        for key, (annotation, default) in fields.items()
    ]
    lines = [f"    {key}: {' '.join(text.split())}" for key, text in about.items() if text]
    function.__name__ = name
    function.__doc__ = summary or name
    if lines:
        function.__doc__ += "\n\nArgs:\n" + "\n".join(lines)
    function.__dict__["__signature__"] = inspect.Signature(parameters)
    return function


def _port_type(port: Port) -> Any:
    if isinstance(port.type, ValueType):
        return _TYPES[native_family(port.type, capabilities_of("kfp").native_types)]
    return _ARTIFACTS.get(port.type, dsl.Artifact)


def _input_type(argument: Argument) -> Any:
    if argument.kind == "parameter":
        return _TYPES[argument.value.family]
    if argument.kind == "run":
        return dsl.PipelineTaskFinalStatus if argument.value == "status" else str
    one = _port_type(argument.port) if argument.port else str
    if argument.port and argument.port.is_artifact:
        return _INPUT[_LIST[one] if argument.turns == "all" else one]
    return list if argument.turns == "all" else one


class _Builder:
    """Kubeflow's conditions and loops are nested blocks, so each job goes into the block of its scope."""

    def __init__(self, program: Program[KubeflowProfile]) -> None:
        self._program = program
        self._jobs = [job for job in program.jobs.values() if not job.step.at_exit]
        self._exit = next((job for job in program.jobs.values() if job.step.at_exit), None)
        self._tasks: dict[str, Any] = {}
        self._arguments: dict[str, Any] = {}
        self._awaited = {need for job in self._jobs for need in self._loops_without_data(job)}

    def pipeline(self) -> Any:
        """Make the SDK's pipeline, which calls `body` with a channel for each parameter."""
        program = self._program
        # Nothing can be returned from inside an exit handler.
        outputs = {} if self._exit else {identifier(name): output for name, output in program.plain_outputs.items()}
        record: Any = namedtuple("Outputs", outputs)  # type: ignore[misc]
        record.__annotations__ = {name: _port_type(program.graph.port(output)) for name, output in outputs.items()}

        def body(arguments: dict[str, Any]) -> Any:
            self._arguments = arguments
            with ExitStack() as blocks:
                if self._exit:
                    blocks.enter_context(dsl.ExitHandler(self._add(self._exit, None)))
                self._add_scope(self._jobs, 0, None)
            return record(*map(self._channel, outputs.values())) if outputs else None

        fields = {}
        about = {}
        for parameter in program.parameters.values():
            fields[parameter.name] = _Field(_TYPES[parameter.family], parameter.default)
            about[parameter.name] = parameter.port.description + (" -1 leaves it unset." if parameter.unset else "")
        function = _function(program.name.replace("-", "_"), fields, body, program.graph.description, about)
        if outputs:
            function.__signature__ = function.__signature__.replace(return_annotation=record)
        pipeline = dsl.pipeline(function, name=program.name, pipeline_root=pipeline_root(program))
        # Kubeflow's format has no annotations. Added last, the origin is not repeated in the file's comments.
        info = pipeline.pipeline_spec.pipeline_info
        origin = [f"{name}: {text}" for name, text in program.origin.items()]
        info.description = " | ".join([info.description, *origin])
        return pipeline

    def _scope(self, job: Job) -> tuple[Any, ...]:
        """Give the blocks that a job lies in, from the outside in: its conditions, and then its loop's name."""
        return (*job.guards, *([job.step.loop.name] if job.step.loop else []))

    def _loops_without_data(self, job: Job) -> list[str]:
        """Repeated steps that this one comes after, from outside their block. It can only wait for their data."""
        others = [self._program.jobs[need] for need in _needs_without_data(job)]
        return [other.step.name for other in others if other.step.loop and self._scope(other) != self._scope(job)]

    def _add_scope(self, jobs: list[Job], depth: int, index: Any) -> None:
        """Add the jobs that share their first `depth` blocks. `index` is the position in their loop, if any."""
        groups: dict[Any, list[Job]] = {}
        for job in jobs:
            groups.setdefault(self._scope(job)[depth : depth + 1] or job.step.name, []).append(job)
        owner = {job.step.name: key for key, members in groups.items() for job in members}
        needs = {
            key: [owner[need] for job in members for need in job.step.needs if owner.get(need, key) != key]
            for key, members in groups.items()
        }
        for key in TopologicalSorter(needs).static_order():
            first = groups[key][0]
            if isinstance(key, str):
                self._add(first, index)
            elif isinstance(key[0], Condition):
                channel = self._channel(key[0].value)
                with dsl.If(channel == key[0].literal if key[0].operator == "==" else channel != key[0].literal):
                    self._add_scope(groups[key], depth + 1, index)
            else:
                # As texts: the backend makes an item of a step's list a text, and then refuses it for a number.
                given = first.positions
                items = self._channel(given) if isinstance(given, Reference) else list(map(str, given or ()))
                with dsl.ParallelFor(items, parallelism=self._program.profile.parallelism or _MOST_AT_ONCE) as position:
                    self._add_scope(groups[key], depth + 1, position)

    def _channel(self, reference: Reference) -> Any:
        if reference.source == "params":
            return self._arguments[self._program.parameters[reference.field].name]
        job = self._program.jobs[reference.source]
        return self._tasks[reference.source].outputs[_output_name(job, job.step.component.outputs[reference.field])]

    def _add(self, job: Job, index: Any) -> Any:
        """Add a job's task to the block that is open."""
        loops = self._loops_without_data(job)
        taken = [argument.name for argument in job.arguments]
        job.arguments += [
            Argument(identifier(f"after_{need}", taken), "", "literal", None, need, turns="all") for need in loops
        ]
        arguments = {}
        for argument in job.arguments:
            if argument.kind == "output" and argument.port:
                channel = self._channel(Reference(argument.step, argument.port.name))
                arguments[argument.name] = dsl.Collected(channel) if argument.turns == "all" else channel
            elif argument.step:
                arguments[argument.name] = dsl.Collected(self._tasks[argument.step].outputs[_DONE])
            elif argument.kind == "parameter":
                arguments[argument.name] = self._arguments[argument.value.name]
            elif argument.kind == "run" and argument.value != "status":
                arguments[argument.name] = _RUN_FACTS.get(argument.value, index)
        component = container_component(job, awaited=job.step.name in self._awaited)
        task = component(**arguments)
        task.after(*(self._tasks[need] for need in _needs_without_data(job)))
        self._tasks[job.step.name] = task
        self._configure(task, job)
        return task

    def _configure(self, task: Any, job: Job) -> None:
        step = job.step
        resources = step.resources
        profile = self._program.profile
        task.set_display_name(step.name).set_caching_options(False)
        for name, value in step.env.items():
            task.set_env_variable(name, value)
        for variable, (secret, key) in secret_keys(step, "kfp").items():
            kubernetes.use_secret_as_env(task, secret, {key: variable})
        # Kubeflow cannot tell a preemption from a failure. With Headrace in it, a container tries again by itself.
        attempts = (profile.restarts or 0) + (step.retries if job.words else 0)
        if attempts:
            task.set_retry(attempts, "10s", 1, backoff_max_duration="2592000s", policy="Always")
        kubernetes.set_timeout(task, job.deadline)
        security = pod_security(job.image, profile)
        if security:  # the backend adds the rest of what `restricted` demands
            kubernetes.set_security_context(task, run_as_user=security.get("runAsUser"), run_as_non_root=True)
        set_requirements(task, job.requirements)
        if profile.image_pull_secrets:
            kubernetes.set_image_pull_secrets(task, list(profile.image_pull_secrets))
        if resources.gpus:
            task.set_accelerator_type(profile.gpu_resource).set_accelerator_limit(resources.gpus)
            kubernetes.empty_dir_mount(task, SHARED_MEMORY, "/dev/shm", medium="Memory")
            for key, value in profile.gpu_node_selector.items():
                kubernetes.add_node_selector(task, key, value)
            for toleration in profile.gpu_tolerations:
                kubernetes.add_toleration(task, **toleration)


def _needs_without_data(job: Job) -> list[str]:
    """List the steps that a job comes after without being handed any of their outputs."""
    return [need for need in job.step.needs if not any(argument.step == need for argument in job.arguments)]


def set_requirements(task: Any, requirements: Requirements) -> None:
    """Give a task its requests and limits of CPUs and memory."""
    task.set_cpu_request(requirements.cpu_request)
    task.set_cpu_limit(requirements.cpu_limit)
    task.set_memory_request(_whole_amount(requirements.memory_request))
    task.set_memory_limit(_whole_amount(requirements.memory_limit))


def _whole_amount(memory: str) -> str:
    """The SDK takes neither 1.5Gi nor 500k, so such an amount is given in bytes."""
    if memory[:-2].isdecimal() and "k" not in memory:
        return memory
    return str(Resources.model_construct(memory=memory).memory_bytes)


def _recurring_run(program: Program[KubeflowProfile], schedule: Schedule) -> dict[str, Any]:
    """The arguments of kfp's `create_recurring_run`."""
    wanted_zone = schedule.spec.timezone
    site_zone = program.profile.timezone
    if not same_clock(wanted_zone, site_zone):
        raise Unsupported(
            "the schedule",
            "kfp",
            f"Kubeflow has one time zone for all schedules, {site_zone} by the profile's `timezone`, "
            f"and this one is in {wanted_zone}.",
        )
    return {
        "job_name": program.name,
        "cron_expression": schedule.cron,
        "max_concurrency": _MOST_AT_ONCE if schedule.overlap == "allow" else 1,
        "no_catchup": not schedule.spec.catch_up,
        "enabled": not schedule.spec.paused,
        "params": schedule.values,
    }


def _share_repeats(part: Any) -> None:
    """Mark the settings that steps have in common, in place, so that each is written once."""
    if isinstance(part, list):
        for item in part:
            _share_repeats(item)
    if not isinstance(part, dict):
        return
    for key, value in part.items():
        if key == "defaultValue":  # the user's own data
            continue
        if key == "resources" and "resourceCpuLimit" in value:
            value = {name: amount for name, amount in value.items() if name not in _OLD_AMOUNTS}
        if key == "artifactType" and "schemaTitle" in value:
            part[key] = Shared(value["schemaTitle"].removeprefix("system."), value)
        elif key in _REPEATED_KEYS and "parameterType" not in value:
            part[key] = Shared(key, value)
        else:
            _share_repeats(value)
