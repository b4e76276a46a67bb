"""The keys of a pipeline document, and the times that its `schedule` stands for.

Both the checks and the JSON Schema come from the models here. They are described by comments, since a docstring would
become part of the schema.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from headrace.errors import UsageError, suggest
from headrace.graph.faults import Faults, KeyPath
from headrace.graph.values import ValueType

FORMAT_VERSION = 1

PARAM_TYPES: dict[str, Any] = {
    "uri": str,
    "str": str,
    "string": str,
    "int": int,
    "float": float,
    "bool": bool,
    "list": list[Any],
    "list[str]": list[str],
    "list[int]": list[int],
    "list[float]": list[float],
    "dict": dict[str, Any],
}

_DURATION = re.compile(r"(\d+(?:\.\d+)?) *([smhd]?)")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def read_duration(value: Any) -> float:
    """Return the seconds in a number, or in a duration such as `1h30m`."""
    if not re.fullmatch(r"(\d+(\.\d+)? *[smhd] *)+|\d+(\.\d+)?", str(value)):
        raise ValueError("must be a number of seconds, or a duration such as 90s, 15m or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION.findall(str(value)))


def _check_memory(value: str) -> str:
    if not re.fullmatch(r"\d+(\.\d+)?([KMGT]i|[kMGT])", value):
        raise ValueError("must be an amount with a unit, such as 512Mi or 16Gi")
    return value


def _check_cron(value: str) -> str:
    try:
        if len(value.split()) != 5:
            raise CronSimError("Wrong number of fields")
        CronSim(value, datetime.now())
    except CronSimError as error:
        raise ValueError(f"must be a five-field cron expression ({str(error).lower()})") from None
    return value


def _check_timezone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be an IANA time zone, such as Europe/Berlin") from None
    return value


def _check_secrets(secrets: dict[str, str]) -> dict[str, str]:
    for variable, secret in secrets.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", variable) or not re.fullmatch(r"[\w.@+=-]+(/[\w.@+=-]+)*", secret):
            raise ValueError("must map variables' names to the names of secrets, as TOKEN: my-secret/token")
    return secrets


def split_secret(reference: str, variable: str) -> tuple[str, str]:
    """Split NAME/KEY into a secret's name and the key in it. Without a key, that is the variable's name."""
    name, _, key = reference.rpartition("/")
    return (name, key) if name else (key, variable)


Zone = Annotated[str, AfterValidator(_check_timezone)]
Secrets = Annotated[dict[str, str], AfterValidator(_check_secrets)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(read_duration), WithJsonSchema({"type": ["number", "string"]})]


class Spec(BaseModel):
    """A section of a document that users write. It refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=False, defer_build=True)


# One entry of `params`.
class ParamSpec(Spec):
    type: Literal[tuple(PARAM_TYPES)] = Field(  # type: ignore[valid-type]
        description="The type of the value. `uri` is a path or a bucket location, and `string` is the same as `str`. "
        "Inside braces, put a type such as `list[str]` in quotes."
    )
    default: Any = Field(
        None,
        description="The value if a run gives none. Without a default the parameter is required, and `null` makes it "
        "optional.",
    )
    choices: list[Any] = Field([], description="The only values that are allowed.")
    description: str = Field("", description="What the parameter means. `headrace check` shows it.")


# A step's `resources`.
class Resources(Spec):
    cpus: Annotated[float, Field(gt=0)] | None = Field(None, description="The number of CPU cores.")
    memory: Annotated[str, AfterValidator(_check_memory)] | None = Field(
        None, description="The amount of memory, with a unit, such as `512Mi` or `16Gi`."
    )
    gpus: Annotated[int, Field(ge=0)] = Field(0, description="The number of GPUs for each worker.")
    workers: Annotated[int, Field(ge=1, le=256)] = Field(
        1, description="The number of processes or nodes that train one model together."
    )

    @property
    def given(self) -> dict[str, Any]:
        """The resources that were stated, by name, without those left at their defaults."""
        return {name: getattr(self, name) for name in sorted(self.model_fields_set)}

    @property
    def memory_bytes(self) -> int | None:
        """The memory in bytes, or None if none is asked for."""
        if not self.memory:
            return None
        unit = self.memory.lstrip("0123456789.")
        base = 1_024 if unit.endswith("i") else 1_000
        power = "KMGT".index(unit[0].upper()) + 1
        return int(float(self.memory.removesuffix(unit)) * base**power)


# One entry of `steps`, or `on_exit`.
class StepSpec(Spec):
    use: Any = Field(
        None,
        description="What the step runs: an installed component's name, `FILE.py:FUNCTION`, `MODULE:FUNCTION`, "
        "another pipeline (a file or a stock name), or a Kubeflow component's file.",
    )
    version: str | None = Field(
        None,
        description="The versions that the component's package may have: one such as `1.4.2`, or a range in quotes "
        'such as `">=1.4,<2"`. Any other is an error, on this machine and in the step\'s image.',
    )
    command: list[Any] = Field(
        [],
        description="A program and its arguments, to run a script or a container in place of `use`. No shell reads "
        "them.",
    )
    inputs: dict[str, str] = Field({}, description="For a `command`, the artifact kind or value type of each input.")
    outputs: dict[str, str] = Field({}, description="For a `command`, the artifact kind or value type of each output.")
    given: dict[str, Any] = Field(
        {}, alias="with", description="The step's inputs by name. Each is a value or a reference."
    )
    after: list[str] = Field(
        [], description="Steps that must succeed first, although this step uses none of their outputs."
    )
    when: Any = Field(
        None,
        description="Runs the step only if this holds: a true-or-false reference such as `$compare.promote`, or one "
        "comparison with a literal by `==`, `!=`, `<`, `<=`, `>` or `>=`, such as `$score.auc >= 0.9`. "
        "Otherwise the step and those that need it are skipped, and the run still succeeds.",
    )
    for_each: Any = Field(
        None,
        description="Runs the step once for each item of a list, which `with` refers to as `$item`. Give up to 1,000 "
        "items, or a reference to a list. The outputs arrive as lists, in the items' order.",
    )
    secrets: Secrets = Field(
        {},
        description="Environment variables to fill from the platform's secrets, as `TOKEN: my-secret/token`. A local "
        "run takes `TOKEN` from its own environment, and does not store it.",
    )
    retries: Annotated[int, Field(ge=0, le=100)] = Field(
        0,
        description="The number of further attempts after a failure. The pause between them doubles from 0.25 s up to "
        "30 s.",
    )
    timeout: Duration | None = Field(
        None, description="The time limit for each attempt, in seconds or as a duration such as `90s` or `1h30m`."
    )
    env: dict[str, str] = Field({}, description="Environment variables for the step.")
    mounts: dict[str, str] = Field({}, description="The path at which the step sees an input, by the input's name.")
    image: str | None = Field(
        None, description="The step's image when it runs in a container: `base`, `cpu`, `gpu`, or an image's name."
    )
    cache: bool | None = Field(
        None,
        description="By default a result is reused only if Headrace could see all that the step read, so a command "
        "always runs. `true` reuses it even so, and `false` never does.",
    )
    resources: Resources = Field(
        Resources.model_construct(),
        description="The CPUs, memory, GPUs and workers that the step asks for. Outside a container, a step uses what "
        "the machine has.",
    )


# A pipeline's `schedule`.
class ScheduleSpec(Spec):
    cron: Annotated[str, AfterValidator(_check_cron)] = Field(
        description="A cron expression of five fields, minutes first. If both day fields are set, a day that matches "
        "either counts."
    )
    timezone: Zone = Field("UTC", description="The IANA time zone of the cron expression, such as `Europe/Berlin`.")
    inputs: dict[str, Any] = Field(
        {},
        alias="with",
        description="Parameter values for scheduled runs. They may hold the tick as `${run.date}` or `${run.time}`.",
    )
    overlap: Literal["allow", "skip", "replace"] | None = Field(
        None,
        description="What a tick does while the last run is still going. By default the tick is skipped, on every "
        "target that can skip one.",
    )
    catch_up: bool = Field(False, description="Whether ticks that were missed are run late.")
    paused: bool = Field(False, description="`true` keeps the schedule, but starts no runs.")


# The whole document.
class PipelineSpec(Spec):
    version: Literal[1] = Field(1, description="The version of this file format.")
    name: str = Field("", description="The pipeline's name. By default, the file's name without its extension.")
    description: str = Field("", description="What the pipeline is for.")
    params: dict[str, ParamSpec] = Field(
        {}, description="The parameters by name. Steps refer to one as `$params.NAME`."
    )
    steps: dict[str, StepSpec] = Field(
        description="The steps by name. Other steps refer to a step's output as `$STEP.OUTPUT`."
    )
    on_exit: StepSpec | None = Field(
        None,
        description="One step that runs last, also after a failure, but not after Ctrl-C. It can use parameters, "
        "`$run.status`, `$run.failed_step` and `$run.error`.",
    )
    outputs: dict[str, Any] = Field(
        {}, description="The steps' outputs that the pipeline publishes, each as `NAME: $STEP.OUTPUT`."
    )
    schedule: ScheduleSpec | None = Field(
        None, description="When the pipeline runs by itself. A plain `headrace run` ignores the schedule."
    )


_S = TypeVar("_S", bound=Spec)
_FIELD_TYPES: dict[tuple[type, str], ValueType] = {}  # by model and field, since each is slow to build
# Fields that `read_spec` leaves to its caller: those of any shape, and those that must be mappings.
_FREE_FIELDS = ("use", "command", "default", "resources", "schedule", "when", "for_each", "on_exit")
_MAPPING_FIELDS = ("inputs", "given", "params", "steps", "outputs", "defaults", "computes")


def read_spec(model: type[_S], data: Any, path: KeyPath, owner: str, faults: Faults) -> _S:
    """Read `data` key by key, so that one fault hides no other. A faulty key is left unset.

    Keys that hold other specs or free values are passed through for the caller to read.
    """
    fields = {field.alias or name: (name, field) for name, field in model.model_fields.items()}
    if not isinstance(data, dict):
        faults.add(path, f"{owner} must be a mapping, with keys such as '{next(iter(fields))}'.")
        return model.model_construct()
    values: dict[str, Any] = {}
    for key, value in data.items():
        if key not in fields:
            faults.add((*path, key), f"{owner} has no key '{key}'.{suggest(key, fields, 'Its keys')}")
            continue
        name, field = fields[key]
        if value is None and name != "default":
            continue
        if name in _FREE_FIELDS:
            values[name] = value
        elif name in _MAPPING_FIELDS:
            if isinstance(value, dict):
                values[name] = value
            else:
                faults.add((*path, key), f"'{key}' of {owner} must be a mapping of names to values.")
        elif name == "choices" and isinstance(value, list):
            values[name] = value
        else:
            if (model, name) not in _FIELD_TYPES:
                _FIELD_TYPES[model, name] = ValueType(field.rebuild_annotation())
            try:
                values[name] = _FIELD_TYPES[model, name].parse(value)
            except ValueError as error:
                faults.add((*path, key), f"'{key}' of {owner} {error}")
    for key, (_, field) in fields.items():
        if field.is_required() and data.get(key) is None:
            faults.add(path, f"{owner} needs the key '{key}'.")
    return model.model_construct(**values)


def tick_facts(tick: datetime, zone: str) -> dict[str, str]:
    """Return `$run.date` and `$run.time` for a tick, in the schedule's time zone."""
    local = tick.astimezone(ZoneInfo(zone))
    return {"date": local.date().isoformat(), "time": local.isoformat(timespec="seconds")}


def ticks_after(schedule: ScheduleSpec, moment: datetime) -> Iterator[datetime]:
    """Yield a schedule's ticks after a moment. They are in UTC, since two times in one zone compare by wall clock.

    As in Debian's cron, a fixed time that the clocks jump over fires right after the jump, and one that comes
    twice fires once.
    """
    last = moment.astimezone(UTC)
    for local_tick in CronSim(schedule.cron, moment.astimezone(ZoneInfo(schedule.timezone))):
        tick = local_tick.astimezone(UTC)
        if tick > last:
            last = tick
            yield tick


def read_time(text: str, zone: str, flag: str) -> datetime:
    """Read the date or time that `flag` was given, and return it in UTC. Without an offset it is in `zone`."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{flag} takes a date or a time such as 2027-03-01 or 2027-03-01T06:30, not '{text}'."
        ) from None
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
    return moment.astimezone(UTC)
