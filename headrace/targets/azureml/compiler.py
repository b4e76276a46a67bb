"""Rendering a program for Azure ML: a pipeline job of command components and a schedule, as the YAML of its SDK."""

import shlex
from typing import Any

from headrace import events
from headrace.errors import require, shorten
from headrace.graph.component import Port
from headrace.runtime.command_helpers import FOLDER as FILES
from headrace.runtime.plan import NO_TICK, PLAN, VALUES
from headrace.targets.arguments import scheduled_values
from headrace.targets.azureml.contract import FILE, FOLDER, REQUIRED, data_input, input_type
from headrace.targets.azureml.profile import AzureProfile
from headrace.targets.commands import file_in_folder
from headrace.targets.cron import same_clock
from headrace.targets.files import dump_yaml
from headrace.targets.packaging import first_fitting_machine, machine_sizes
from headrace.targets.profile import step_setting
from headrace.targets.program import TICK, Argument, Job, Parameter, Program, Schedule, Unsupported, identifier

MANAGED = {"managed-by": "headrace"}
_TYPES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string"}
_ALL_VALUES = "headrace_values"
_CHECKPOINTS = "headrace_checkpoints"
# A mount is slow at, or refuses, the random writes and memory maps that outputs are built with.
_UPLOADED = {"type": FOLDER, "mode": "upload"}
_MOUNTED = {"type": FOLDER, "mode": "rw_mount"}  # for checkpoints, which must outlive the machine
_STORAGE_KEYS = ("CONNECTION_STRING", "KEY", "ACCOUNT_KEY", "SAS_TOKEN")
# Without a start, a schedule also fires as it is created. With one in the past, it waits for its next tick.
_START = "2020-01-01T00:00:00"
_LONGEST_SECONDS = 21 * 86_400  # that a job may run on Azure ML compute
_SERVERLESS = machine_sizes(
    {
        "Standard_D4s_v3": (4, 16, 0),
        "Standard_D8s_v3": (8, 32, 0),
        "Standard_D16s_v3": (16, 64, 0),
        "Standard_D32s_v3": (32, 128, 0),
        "Standard_D64s_v3": (64, 256, 0),
        "Standard_NC4as_T4_v3": (4, 28, 1),
        "Standard_NC8as_T4_v3": (8, 56, 1),
        "Standard_NC16as_T4_v3": (16, 110, 1),
        "Standard_NC64as_T4_v3": (64, 440, 4),
        "Standard_ND96asr_v4": (96, 900, 8),
    }
)


def render(program: Program[AzureProfile], schedule: Schedule | None) -> dict[str, str]:
    """Give the text of the pipeline job and of any schedule, by the files' names."""
    files = {"pipeline.yaml": dump_yaml(_pipeline_job(program))}
    if schedule:
        files["schedule.yaml"] = dump_yaml(_schedule(program, schedule))
    return files


def _pipeline_job(program: Program[AzureProfile]) -> dict[str, Any]:
    profile = program.profile
    inputs = {
        parameter.name: _pipeline_input(parameter, parameter.default, program)
        for parameter in program.parameters.values()
    }
    if program.uses_tick:
        inputs[TICK] = NO_TICK
    published = {  # the pipeline's name for an artifact, by its step and its name there
        (output.source, output.field): identifier(name)
        for name, output in program.graph.outputs.items()
        if output.is_output and not output.keys and program.graph.port(output).is_artifact
    }
    content = {
        "type": "pipeline",
        "display_name": program.graph.name,
        "description": program.graph.description and shorten(program.graph.description, 5_000),
        "experiment_name": profile.experiment or program.name,
        "tags": MANAGED | program.origin,
        "settings": {"default_compute": f"azureml:{next(iter(profile.computes), 'serverless')}", "force_rerun": True},
        "inputs": inputs,
        "outputs": dict.fromkeys(published.values(), _UPLOADED),
        "jobs": {_node(job): _job(job, program, published) for job in program.jobs.values()},
    }
    return _without_empty(content)


def _without_empty(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value}


def _node(job: Job) -> str:
    return job.name.replace("-", "_")


def _pipeline_input(parameter: Parameter, value: Any, program: Program[AzureProfile]) -> Any:
    if parameter.mounted:
        return data_input(value, _data_type(parameter, program), program.profile)
    return REQUIRED if value is None else value


def _data_type(source: Parameter | Argument, program: Program[AzureProfile]) -> str:
    """Declare outside data a file or a folder, with a warning if that is a guess."""
    kind: Any
    if isinstance(source, Argument) and isinstance(source.value, str):
        name = source.flag
        kind = source.port and source.port.type
        location = source.value
    else:
        parameter = source.value if isinstance(source, Argument) else source
        name = parameter.port.name
        kind = parameter.mounted
        location = parameter.default or scheduled_values(program.graph).get(name, "")
    settled = input_type(name, kind, location, program.profile)
    if settled:
        return settled
    guess, other = (FILE, FOLDER) if location.endswith(".parquet") else (FOLDER, FILE)
    events.warn(
        f"Azure ML must be told whether '{name}' is a file or a folder, and it is taken for a {guess}. "
        f"If it is not, put `input_types: {{{name}: {other}}}` in the profile."
    )
    return guess


def job_identity(job: Job, profile: AzureProfile) -> dict[str, str] | None:
    """Choose a job's identity. By default, one that uses az:// and has no key for it gets its compute's."""
    has_key = any(f"AZURE_STORAGE_{name}" in job.step.env for name in _STORAGE_KEYS)
    unmounted = [place for place in job.places if not place.mounted and place.uri.startswith("az://")]
    if unmounted and not has_key:
        owner = unmounted[0].owner
        if not job.step.env.keys() & {"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"}:
            events.warn(f"{owner} is on az://, which steps cannot reach without `storage_account` in the profile.")
        if profile.identity == "user":
            raise Unsupported(job.step, "azureml", f"it reaches {owner} by itself, which needs `identity: managed`.")
    if profile.identity == "user":
        return {"type": "user_identity"}
    if profile.identity_client_id:
        return {"type": "managed", "client_id": profile.identity_client_id}
    uses_storage = any(
        place.uri.startswith("az://") or (profile.storage_account and not place.uri) for place in job.places
    )
    if profile.identity == "managed" or (not profile.identity and uses_storage and not has_key):
        return {"type": "managed"}
    return None


def _job(job: Job, program: Program[AzureProfile], published: dict[tuple[str, str], str]) -> dict[str, Any]:
    """Write a job as a node of the pipeline, which holds its command component."""
    step = job.step
    resources = step.resources
    input_types = {}
    inputs = {}
    for argument in job.arguments:
        if argument.kind != "literal":
            input_types[argument.name], inputs[argument.name] = _input(argument, program)
    output_names = {port.name: identifier(port.name) for port in job.artifacts} | {VALUES: _ALL_VALUES}  # by flag
    if job.trains:
        output_names["checkpoints"] = _CHECKPOINTS
    outputs: dict[str, Any] = {}
    for flag, name in output_names.items():
        if (step.name, flag) in published:
            outputs[name] = f"${{{{parent.outputs.{published[step.name, flag]}}}}}"
        else:
            outputs[name] = _MOUNTED if name == _CHECKPOINTS else _UPLOADED
    component = {
        "type": "command",
        "name": f"headrace_{_node(job)}",
        "display_name": step.name,
        "is_deterministic": False,
        "environment": {"image": job.image},
        "inputs": {name: {"type": kind} for name, kind in input_types.items()},
        "outputs": {name: {"type": FOLDER} for name in outputs},
        "command": _command(job, output_names),
    }
    compute, size = machine(job, program.profile)
    wanted = {"instance_count": resources.workers, "instance_type": size, "shm_size": "16g" if resources.gpus else None}
    node = {
        "type": "command",
        "component": component,
        "compute": f"azureml:{compute}",
        "resources": _without_empty(wanted),
        "distribution": resources.workers > 1 and {"type": "tensorflow", "worker_count": resources.workers},
        "limits": {"timeout": _seconds(job)},
        "identity": job_identity(job, program.profile),
        "environment_variables": step.env,
        "inputs": inputs,
        "outputs": outputs,
    }
    return _without_empty(node)


def _input(argument: Argument, program: Program[AzureProfile]) -> tuple[str, Any]:
    """Give the type that a component declares for an argument, and what the pipeline binds to it."""
    if argument.kind == "output":
        output = _ALL_VALUES
        if argument.port:
            output = identifier(argument.port.name) if argument.is_path else FILES
        path = f"${{{{parent.jobs.{_node(program.jobs[argument.step])}.outputs.{output}}}}}"
        return FOLDER, {"type": FOLDER, "path": path, "mode": "ro_mount"}
    if argument.kind == "outside":
        kind = _data_type(argument, program)
        location = argument.value if isinstance(argument.value, str) else _pipeline_tag(argument.value.name)
        return kind, data_input(location, kind, program.profile)
    if argument.kind == "run":
        return _TYPES["str"], _pipeline_tag(TICK)
    parameter = argument.value
    family = "str" if parameter.default is None else parameter.family  # without a default, it holds `REQUIRED`
    return _TYPES[family], _pipeline_tag(parameter.name)


def _pipeline_tag(name: str) -> str:
    return f"${{{{parent.inputs.{name}}}}}"


def _command(job: Job, output_names: dict[str, str]) -> str:
    """Write a job's command line, which Azure ML runs through a shell."""
    if job.words:
        return " ".join("".join(map(_for_the_shell, word)) for word in job.words)
    if "'" in job.use:
        raise Unsupported(job.step, "azureml", "the path of its component's file holds a quote.")
    # No other text here holds a single quote: `wire` encodes those.
    words = ["headrace", "step", f"'{job.use}'", f"--{PLAN}", f"'{job.plan.dump()}'"]
    for argument in job.arguments:
        text = argument.value if argument.kind == "literal" else f"${{{{inputs.{argument.name}}}}}"
        words += [f"--{argument.flag}", f"'{text}'"]
    for flag, name in output_names.items():
        words += [f"--{flag}", f"'${{{{outputs.{name}}}}}/'"]
    return " ".join(words)


def _seconds(job: Job) -> int:
    """One container goes through all items of a loop, so it gets the time of each, if their number is known."""
    if not job.step.loop:
        return job.deadline
    items = job.step.loop.items
    if isinstance(items, list):
        return min(job.deadline * len(items), max(job.deadline, _LONGEST_SECONDS))
    return max(job.deadline, _LONGEST_SECONDS)


def _for_the_shell(part: str | Argument | Port) -> str:
    """Quote a part of a bare command. Azure ML passes no values between steps, so a text comes in a file."""
    if isinstance(part, str):
        return shlex.quote(part)
    if isinstance(part, Port):
        return "'" + f"${{{{outputs.{identifier(part.name)}}}}}/{file_in_folder(part)}".rstrip("/") + "'"
    path = f"${{{{inputs.{part.name}}}}}"
    return f"'{path}'" if part.is_path else f"\"$(cat '{path}/texts/{part.name.rpartition('_')[2]}')\""


def machine(job: Job, profile: AzureProfile) -> tuple[str, str | None]:
    """Choose a job's compute. Give its name, and for serverless compute the size of its machines."""
    fix = "Add one to `computes` in the profile."
    named = step_setting(profile, job.step, "compute")
    if named and named not in profile.computes:
        return named, None
    if not profile.computes:
        return "serverless", first_fitting_machine(job.step, _SERVERLESS, "azureml", fix)
    computes = {named: profile.computes[named]} if named else profile.computes
    return first_fitting_machine(job.step, computes, "azureml", fix), None


def _schedule(program: Program[AzureProfile], schedule: Schedule) -> dict[str, Any]:
    by_name = {parameter.name: parameter for parameter in program.parameters.values()}
    inputs = {name: _pipeline_input(by_name[name], value, program) for name, value in schedule.values.items()}
    if program.uses_tick:
        inputs[TICK] = "${{creation_context.trigger_time}}"
    return {
        "name": program.name,
        "tags": MANAGED,
        "trigger": {
            "type": "cron",
            "expression": schedule.cron,
            "time_zone": _windows_zone(schedule.spec.timezone),
            "start_time": _START,
        },
        "is_enabled": not schedule.spec.paused,
        "create_job": _without_empty({"type": "pipeline", "job": "./pipeline.yaml", "inputs": inputs}),
    }


def _windows_zone(zone: str) -> str:
    require("tzlocal", "a schedule on Azure ML")
    from tzlocal.windows_tz import tz_win, win_tz

    name = "UTC" if same_clock(zone, "UTC") else tz_win.get(zone)
    if not name or not same_clock(zone, win_tz[name]):
        raise Unsupported("the schedule", "azureml", f"it takes Windows time zones, and none keeps the time of {zone}.")
    return str(name)
