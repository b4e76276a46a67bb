"""Azure ML: a pipeline job of command components, and a schedule, as the YAML that its SDK and CLI load."""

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
from headrace.targets.packaging import first_fitting, sizes
from headrace.targets.profile import step_setting
from headrace.targets.program import TICK, Argument, Job, Parameter, Program, Schedule, Unsupported, identifier

MANAGED = {"managed-by": "headrace"}
_TYPES = {"int": "integer", "float": "number", "bool": "boolean", "str": "string"}
_ALL_VALUES, _CHECKPOINTS = "headrace_values", "headrace_checkpoints"
# A mount is slow at, or refuses, the random writes and memory maps that outputs are built with.
_UPLOADED = {"type": FOLDER, "mode": "upload"}
_MOUNTED = {"type": FOLDER, "mode": "rw_mount"}  # for checkpoints, which must outlive the machine
_STORAGE_KEYS = ("CONNECTION_STRING", "KEY", "ACCOUNT_KEY", "SAS_TOKEN")
# Without a start, a schedule also fires as it is created. With one in the past, it waits for its next tick.
_START = "2020-01-01T00:00:00"
_LONGEST_SECONDS = 21 * 86_400  # that a job may run on Azure ML compute
_SERVERLESS = sizes(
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
    profile = program.profile
    inputs = {each.name: _pipeline_input(each, each.default, program) for each in program.parameters.values()}
    published = {
        (each.source, each.field): identifier(name)
        for name, each in program.graph.outputs.items()
        if each.is_output and not each.keys and program.graph.port(each).is_artifact
    }
    content = {
        "type": "pipeline",
        "display_name": program.graph.name,
        **({"description": shorten(program.graph.description, 5_000)} if program.graph.description else {}),
        "experiment_name": profile.experiment or program.name,
        "tags": MANAGED | program.origin,
        "settings": {"default_compute": f"azureml:{next(iter(profile.computes), 'serverless')}", "force_rerun": True},
        "inputs": inputs | ({TICK: NO_TICK} if program.uses_tick else {}),
        "outputs": dict.fromkeys(published.values(), _UPLOADED),
        "jobs": {_node(job): _job(job, program, published) for job in program.jobs.values()},
    }
    files = {"pipeline.yaml": dump_yaml({key: value for key, value in content.items() if value})}
    return files | ({"schedule.yaml": dump_yaml(_schedule(program, schedule))} if schedule else {})


def _node(job: Job) -> str:
    return job.name.replace("-", "_")


def _pipeline_input(parameter: Parameter, value: Any, program: Program[AzureProfile]) -> Any:
    if parameter.mounted:
        return data_input(value, _data_type(parameter, program), program.profile)
    return REQUIRED if value is None else value


def _data_type(source: Parameter | Argument, program: Program[AzureProfile]) -> str:
    kind: Any
    if isinstance(source, Argument) and isinstance(source.value, str):
        name, kind, location = source.flag, source.port and source.port.type, source.value
    else:
        parameter = source.value if isinstance(source, Argument) else source
        name, kind = parameter.port.name, parameter.mounted
        location = parameter.default or scheduled_values(program.graph).get(name, "")
    if found := input_type(name, kind, location, program.profile):
        return found
    guess, other = (FILE, FOLDER) if location.endswith(".parquet") else (FOLDER, FILE)
    events.warn(
        f"Azure ML must be told whether '{name}' is a file or a folder, and it is taken for a {guess}. "
        f"If it is not, put `input_types: {{{name}: {other}}}` in the profile."
    )
    return guess


def job_identity(job: Job, profile: AzureProfile) -> dict[str, str] | None:
    """By default a job gets its compute's managed identity if it uses az:// and is given no key for that."""
    own = [place for place in job.places if not place.mounted and place.uri.startswith("az://")]
    has_key = any(f"AZURE_STORAGE_{name}" in job.step.env for name in _STORAGE_KEYS)
    if own and not has_key and not job.step.env.keys() & {"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"}:
        events.warn(f"{own[0].owner} is on az://, which steps cannot reach without `storage_account` in the profile.")
    if own and not has_key and profile.identity == "user":
        raise Unsupported(job.step, "azureml", f"it reaches {own[0].owner} by itself, which needs `identity: managed`.")
    if profile.identity == "user":
        return {"type": "user_identity"}
    uses_storage = any(
        place.uri.startswith("az://") or (profile.storage_account and not place.uri) for place in job.places
    )
    if (
        profile.identity == "managed"
        or profile.identity_client_id
        or (not profile.identity and uses_storage and not has_key)
    ):
        return {"type": "managed", **({"client_id": profile.identity_client_id} if profile.identity_client_id else {})}
    return None


def _job(job: Job, program: Program[AzureProfile], published: dict[tuple[str, str], str]) -> dict[str, Any]:
    step, resources, profile = job.step, job.step.resources, program.profile
    # No text here holds a single quote: `wire` encodes those.
    words = ["headrace", "step", f"'{job.use}'", f"--{PLAN}", f"'{job.plan.dump()}'"]
    declared: dict[str, str] = {}
    bound: dict[str, Any] = {}
    for argument in job.arguments:
        words += [
            f"--{argument.flag}",
            f"'{argument.value}'" if argument.kind == "literal" else f"'${{{{inputs.{argument.name}}}}}'",
        ]
        if argument.kind == "output":
            output = (identifier(argument.port.name) if argument.is_path else FILES) if argument.port else _ALL_VALUES
            path = f"${{{{parent.jobs.{_node(program.jobs[argument.step])}.outputs.{output}}}}}"
            declared[argument.name], bound[argument.name] = (
                "uri_folder",
                {"type": "uri_folder", "path": path, "mode": "ro_mount"},
            )
        elif argument.kind == "outside":
            declared[argument.name] = kind = _data_type(argument, program)
            location = (
                argument.value if isinstance(argument.value, str) else f"${{{{parent.inputs.{argument.value.name}}}}}"
            )
            bound[argument.name] = data_input(location, kind, profile)
        elif argument.kind != "literal":
            name, family = (TICK, "str") if argument.kind == "run" else (argument.value.name, argument.value.family)
            family = "str" if argument.kind == "parameter" and argument.value.default is None else family
            declared[argument.name], bound[argument.name] = _TYPES[family], f"${{{{parent.inputs.{name}}}}}"
    outputs = {port.name: identifier(port.name) for port in job.artifacts} | {VALUES: _ALL_VALUES}
    outputs |= {"checkpoints": _CHECKPOINTS} if job.trains else {}
    for flag, name in outputs.items():
        words += [f"--{flag}", f"'${{{{outputs.{name}}}}}/'"]
    if "'" in job.use:
        raise Unsupported(step, "azureml", "the path of its component's file holds a quote.")
    component = {
        "type": "command",
        "name": f"headrace_{_node(job)}",
        "display_name": step.name,
        "is_deterministic": False,
        "environment": {"image": job.image},
        "inputs": {name: {"type": kind} for name, kind in declared.items()},
        "outputs": {name: {"type": "uri_folder"} for name in outputs.values()},
        "command": " ".join(["".join(map(_for_the_shell, word)) for word in job.words] or words),
    }
    compute, size = machine(job, profile)
    wanted = {"instance_count": resources.workers, "instance_type": size, "shm_size": "16g" if resources.gpus else None}
    node = {
        "type": "command",
        "component": component,
        "compute": f"azureml:{compute}",
        "resources": {key: value for key, value in wanted.items() if value},
        "distribution": resources.workers > 1 and {"type": "tensorflow", "worker_count": resources.workers},
        "limits": {"timeout": _seconds(job)},
        "identity": job_identity(job, profile),
        "environment_variables": step.env,
        "inputs": bound,
        "outputs": {
            name: f"${{{{parent.outputs.{published[step.name, flag]}}}}}"
            if (step.name, flag) in published
            else _MOUNTED
            if name == _CHECKPOINTS
            else _UPLOADED
            for flag, name in outputs.items()
        },
    }
    return {key: value for key, value in node.items() if value}


def _seconds(job: Job) -> int:
    """One container goes through all items of a loop, so it gets the time of each, if their number is known."""
    if not job.step.loop:
        return job.deadline
    items = job.step.loop.items
    if isinstance(items, list):
        return min(job.deadline * len(items), max(job.deadline, _LONGEST_SECONDS))
    return max(job.deadline, _LONGEST_SECONDS)


def _for_the_shell(part: str | Argument | Port) -> str:
    """Azure ML runs every command through one. It passes no values between steps, so a text comes in a file."""
    if isinstance(part, str):
        return shlex.quote(part)
    if isinstance(part, Port):
        return "'" + f"${{{{outputs.{identifier(part.name)}}}}}/{file_in_folder(part)}".rstrip("/") + "'"
    place = f"${{{{inputs.{part.name}}}}}"
    return f"'{place}'" if part.is_path else f"\"$(cat '{place}/texts/{part.name.rpartition('_')[2]}')\""


def machine(job: Job, profile: AzureProfile) -> tuple[str, str | None]:
    """A compute's name, and for serverless compute the size of its machines."""
    step, fix = job.step, "Add one to `computes` in the profile."
    if (named := step_setting(profile, step, "compute")) and named not in profile.computes:
        return named, None
    if profile.computes:
        return first_fitting(
            step, {named: profile.computes[named]} if named else profile.computes, "azureml", fix
        ), None
    return "serverless", first_fitting(step, _SERVERLESS, "azureml", fix)


def _schedule(program: Program[AzureProfile], schedule: Schedule) -> dict[str, Any]:
    by_name = {each.name: each for each in program.parameters.values()}
    inputs = {name: _pipeline_input(by_name[name], value, program) for name, value in schedule.values.items()}
    inputs |= {TICK: "${{creation_context.trigger_time}}"} if program.uses_tick else {}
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
        "create_job": {"type": "pipeline", "job": "./pipeline.yaml", **({"inputs": inputs} if inputs else {})},
    }


def _windows_zone(zone: str) -> str:
    require("tzlocal", "a schedule on Azure ML")
    from tzlocal.windows_tz import tz_win, win_tz

    name = "UTC" if same_clock(zone, "UTC") else tz_win.get(zone)
    if not name or not same_clock(zone, win_tz[name]):
        raise Unsupported("the schedule", "azureml", f"it takes Windows time zones, and none keeps the time of {zone}.")
    return str(name)
