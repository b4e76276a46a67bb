"""A program: a pipeline reduced to what every platform has, parameters and containers that are handed text and files.

`compiler.py` lowers a pipeline to a `Program` of `Job`s, within what the platform's `Capabilities` allow. A target then
renders the program as its platform's files.
"""

import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from keyword import iskeyword
from pathlib import Path
from typing import Any, Generic, Literal

from headrace import plugins
from headrace.errors import UsageError
from headrace.graph.artifacts import Artifact
from headrace.graph.component import Port, Size
from headrace.graph.expressions import Condition, Reference, references_in
from headrace.graph.model import Graph, Step
from headrace.graph.spec import ScheduleSpec
from headrace.graph.values import ValueType, as_text
from headrace.runtime.contract import Contract
from headrace.runtime.flags import UNSET, encode, protect
from headrace.runtime.plan import RUN_ID, SOURCE, Plan
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.targets.profile import P


class Capabilities(Generic[P]):
    """The limits and abilities of one platform. Lowering asks this, and knows nothing else of a target.

    It is the base of `Target`, whose docstring describes the public attributes.
    """

    contract = Contract()

    native_types: tuple[str, ...] = ("int", "float", "bool")
    longest_argument: int | None = None
    most_arguments: int | None = None
    largest_file: int | None = None
    lacks_run_facts: tuple[str, ...] = ()  # the facts of a run that it has no placeholder for
    loops_in_container = False
    waits_only_for_data = False  # a step can come after another only by taking one of its outputs
    conditions_only_nest = False  # conditions are blocks, and a step lies in one
    # Its conditions, loops and failures can read any part of the file of values that a step leaves, unless it trains.
    reads_values_file = False
    gathers_lists = False  # a list of artifacts can enter a loop or a condition only as one folder
    runs_commands = False  # its compiler renders a job's `words`, for an image without Headrace
    repeats_commands = False  # over a list that only the run knows
    carries_only_folders = False  # between steps, even for one file
    mounts_as_root = False  # only root can write to the folders of outputs
    sees_node_paths = False  # an absolute path may be a volume that the user has mounted
    overlaps: tuple[str, ...] = ("allow",)
    catches_up = False
    run_is_definition = False  # it stores no pipeline, so a run's values are compiled in

    def __init__(self, name: str) -> None:
        self.name = name

    def tests_in_container(self, has_exit: bool) -> bool:
        """Say whether a step starts, and only then finds out that its `when` skips it."""
        return False

    def can_test(self, family: str, reference: Reference, from_training: bool) -> bool:
        """Say whether a condition can test this value as it is. If not, a small step decides."""
        return family in ("bool", "int", "float")

    def gives_one_turn(self, same_block: bool) -> bool:
        """Say whether a repeated step can be handed only its own turn's output of another."""
        return True

    def values_in_folder(self, step: Step) -> bool:
        """Say whether a step's values travel as one file, and not as the platform's parameters."""
        return True

    def can_mount(self, name: str, kind: type[Artifact], location: str | None, profile: P) -> bool:
        """Say whether the platform brings this data, or else the step must. None is a location not yet known."""
        return False

    def mounted_location(self, kind: type[Artifact], location: str) -> str:
        """Spell a location as the platform must be given it to bring the data."""
        return location

    def job_name(self, step: Step, pipeline: str) -> str:
        """Give the text from which a step's job is named."""
        return step.name

    def variable_as_sent(self, text: str) -> str:
        """Give the part of an environment variable that the contract's `rewrites` applies to."""
        return text


@cache
def capabilities_of(target: str) -> Capabilities[Any]:
    """Load the installed target of this name."""
    loaded: Capabilities[Any] = plugins.load("targets", target, f"the target '{target}'")(target)
    return loaded


HOUR = 3_600
DAY = 24 * HOUR
TICK = "headrace_tick"  # the parameter in which a schedule passes its time
# Beyond a step's `timeout`, for what its container does before and after the attempts.
_CACHE_SECONDS = 1_800
_REPORT_SECONDS = 300
_WRITTEN_FILES = ".headrace-compiled"  # names the files that the last compile wrote


class Unsupported(UsageError):
    """Something that a target cannot express."""

    def __init__(self, what: Step | str, target: str, reason: str) -> None:
        subject = f"step '{what.name}'" if isinstance(what, Step) else what
        super().__init__(f"{subject} cannot be compiled for {target}: {reason}")


@dataclass
class Parameter:
    """A parameter of the pipeline, as the platform holds it."""

    name: str  # on the platform
    port: Port
    target: str
    default: Any = None  # as the platform holds it; None where it is required
    long_default: Any = None  # what `default` stands in for, where that would not fit
    unset: bool = False  # a number, with UNSET for null
    ticks: bool = False  # the schedule sets it with ${run.date} or ${run.time}
    mounted: type[Artifact] | None = None  # the platform brings the data that it names

    @property
    def kind(self) -> ValueType:
        """The parameter's type in the pipeline."""
        assert isinstance(self.port.type, ValueType)
        return self.port.type

    @property
    def family(self) -> str:
        """The parameter's type on the platform, such as `int`, or `str` if it travels as text."""
        if self.unset:
            return self.kind.families[0]
        return "str" if self.ticks else native_family(self.kind, capabilities_of(self.target).native_types)

    def wire(self, value: Any) -> Any:
        """Turn a value of the parameter into the form that the platform must be given."""
        if any(references_in(value)):
            return as_text(protect(value, self.target))
        if self.mounted:
            return capabilities_of(self.target).mounted_location(self.mounted, value)
        if self.unset and value is None:
            return UNSET if self.family == "int" else float(UNSET)
        return encode(value, self.target, self.kind) if self.family == "str" else protect(value, self.target)


@dataclass
class Argument:
    """One thing that a container is handed, as `--flag VALUE`."""

    name: str  # an identifier that is unique in its job
    flag: str
    kind: Literal["literal", "parameter", "run", "output", "outside"]
    # A literal's text; a Parameter; a fact of the run; for outside data, its Parameter or its location.
    value: Any = None
    step: str = ""
    port: Port | None = None  # the output, or with None all of the step's values in one folder; what takes outside data
    turns: Literal["one", "all", "same"] = "one"  # of a repeated step

    @property
    def is_path(self) -> bool:
        """Whether the container is handed a file or a folder, and not a text."""
        return self.kind == "outside" or (self.kind == "output" and (self.port is None or self.port.is_artifact))


@dataclass(frozen=True)
class OutsideLocation:
    """A location outside the pipeline that a step uses."""

    uri: str  # with * for what only a run knows; empty where a required parameter has no value yet
    owner: str  # the parameter or the input, in words
    writes: bool
    mounted: bool  # by the platform, or else reached by the step itself


@dataclass(frozen=True)
class Requirements:
    """A container's requests and limits as Kubernetes writes them, and the seconds that it may run."""

    cpu_request: str
    cpu_limit: str
    memory_request: str
    memory_limit: str
    seconds: int


# The requests fit a node of two cores, so that a first run starts on any cluster. A medium step's limits are the
# size of the machine that it gets on SageMaker and Azure ML.
_BY_SIZE: dict[Size, Requirements] = {
    "small": Requirements("100m", "1", "256Mi", "1Gi", HOUR),
    "medium": Requirements("1", "4", "2Gi", "16Gi", DAY),
    "large": Requirements("1", "8", "4Gi", "32Gi", 5 * DAY),
}


@dataclass
class Job:
    """One container of a program: its step, its image, what it is handed, and its plan."""

    step: Step
    name: str  # a DNS label
    use: str  # what `headrace step` is given as the component
    image: str
    plan: Plan
    arguments: list[Argument] = field(default_factory=list)
    guards: tuple[Condition, ...] = ()  # all that must hold, with those of the steps that it needs
    positions: list[int] | Reference | None = None  # what the platform repeats it over
    checks: list[Step] = field(default_factory=list)  # the `stop_if` steps that it carries out as it starts
    values_in_folder: bool = False
    has_named_paths: bool = False  # it can be told one folder, in place of a path for each input and output
    trains: bool = False
    places: list[OutsideLocation] = field(default_factory=list)
    # For an image without Headrace, the whole command: texts, arguments, and the paths of outputs.
    words: list[tuple[str | Argument | Port, ...]] = field(default_factory=list)

    def needs_flag(self, argument: Argument) -> bool:
        """Say whether an argument needs a flag. An earlier step's output that is found under its name does not."""
        is_file = argument.kind == "output" and argument.is_path
        return not (self.has_named_paths and is_file and argument.flag.removeprefix(SOURCE) == argument.name)

    def without_records_and_run(self) -> "Job":
        """Give the job as it is written out where the contract's `records_and_run` tells the step those two."""
        arguments = [argument for argument in self.arguments if argument.flag != RUN_ID]
        return replace(self, plan=replace(self.plan, records=""), arguments=arguments)

    @property
    def requirements(self) -> Requirements:
        """The container's requests and limits. One that only starts workers needs little, for as long as they run."""
        if self.plan.launch:
            return replace(_BY_SIZE["small"], seconds=_BY_SIZE["large"].seconds)
        return _requirements_of(self.step)

    @property
    def deadline(self) -> int:
        """The seconds that the platform gives the container, for all of its attempts."""
        step = self.step
        if not step.timeout:
            return self.requirements.seconds
        if self.words:  # each attempt is a container
            return math.ceil(step.timeout)
        around_attempts = 0
        if self.plan.cache:
            around_attempts = _CACHE_SECONDS
        elif self.plan.records or self.plan.mlflow:
            around_attempts = _REPORT_SECONDS
        return math.ceil(step.timeout * (step.retries + 1)) + 60 * step.retries + around_attempts

    @property
    def artifacts(self) -> list[Port]:
        """The step's outputs that are artifacts."""
        return [port for port in self.step.component.outputs.values() if port.is_artifact]

    @property
    def values(self) -> list[Port]:
        """The step's outputs that are values."""
        return [port for port in self.step.component.outputs.values() if not port.is_artifact]


@dataclass
class Program(Generic[P]):
    """A lowered pipeline, which a target renders as its platform's files."""

    graph: Graph
    profile: P
    parameters: dict[str, Parameter]  # by their names in the pipeline
    jobs: dict[str, Job]  # by step, each after those it needs
    tests_in_container: bool = False  # a step starts, and then finds out whether it is skipped
    gathered: dict[tuple[str, str], str] = field(default_factory=dict)  # the step that gathers a step's output
    origin: dict[str, str] = field(default_factory=dict)  # the versions that it came from, for annotations or tags

    @property
    def target(self) -> Capabilities[P]:
        """What the profile's target can express."""
        return capabilities_of(self.profile.target)

    @property
    def name(self) -> str:
        """The pipeline's name on the platform."""
        return dns_name(self.graph.name, 52)

    @property
    def images(self) -> list[str]:
        """Every image that a run needs, also those of workers."""
        images = {job.image for job in self.jobs.values()}
        images |= {job.plan.launch["pod"]["containers"][0]["image"] for job in self.jobs.values() if job.plan.launch}
        return sorted(images)

    @property
    def places(self) -> list[OutsideLocation]:
        """Every outside location that a job uses, once each."""
        return list(dict.fromkeys(place for job in self.jobs.values() for place in job.places))

    @property
    def uses_tick(self) -> bool:
        """Whether any job is told the run's time."""
        arguments = (argument for job in self.jobs.values() for argument in job.arguments)
        return any(argument.kind == "run" and argument.value == "time" for argument in arguments)

    def direct_needs(self, job: Job) -> list[str]:
        """List the steps that a job waits for, less those that it already waits for through another."""
        indirect: set[str] = set()
        pending = [before for need in job.step.needs for before in self.jobs[need].step.needs]
        while pending:
            name = pending.pop()
            if name not in indirect:
                indirect.add(name)
                pending += self.jobs[name].step.needs
        return [need for need in job.step.needs if need not in indirect]

    @property
    def plain_outputs(self) -> dict[str, Reference]:
        """The outputs that every run has, and has once."""
        outputs = {}
        for name, reference in self.graph.outputs.items():
            job = self.jobs.get(reference.source)
            if job and not (reference.keys or job.guards or job.step.loop):
                outputs[name] = reference
        return outputs


@dataclass(frozen=True)
class Schedule:
    """A pipeline's schedule, in the platform's terms."""

    spec: ScheduleSpec
    cron: str  # in the platform's dialect
    overlap: str
    values: dict[str, Any]  # by the platform's names, as it must be given them


@dataclass(frozen=True)
class Compiled(Generic[P]):
    """A program, and the text of each file that its target has rendered, by name."""

    program: Program[P]
    files: dict[str, str]

    def write(self, folder: Path) -> list[Path]:
        """Write the files into a folder. Those that only an earlier compile wrote, such as a schedule, are deleted."""
        folder.mkdir(parents=True, exist_ok=True)
        earlier = (folder / _WRITTEN_FILES).read_text().split() if (folder / _WRITTEN_FILES).is_file() else []
        for name in set(earlier) & set(os.listdir(folder)) - self.files.keys():
            (folder / name).unlink()
        for name, text in {**self.files, _WRITTEN_FILES: "".join(f"{name}\n" for name in self.files)}.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
        return [folder / name for name in self.files]


def _requirements_of(step: Step) -> Requirements:
    """Give a step's own `resources`, and for the rest the defaults for its GPUs or its component's size."""
    resources = step.resources
    if resources.gpus:
        requirements = _for_gpus(resources.gpus)
    elif resources.workers > 1:
        requirements = _BY_SIZE["large"]
    else:
        requirements = _BY_SIZE[step.component.size]
    if resources.cpus:
        cpus = f"{resources.cpus:g}"
        requirements = replace(requirements, cpu_request=cpus, cpu_limit=cpus)
    if resources.memory:
        requirements = replace(requirements, memory_request=resources.memory, memory_limit=resources.memory)
    return requirements


def _for_gpus(gpus: int) -> Requirements:
    """Request half of what the clouds' smallest GPU machines have for each GPU."""
    return Requirements(
        cpu_request=f"{2 * gpus}",
        cpu_limit=f"{8 * gpus}",
        memory_request=f"{8 * gpus}Gi",
        memory_limit=f"{32 * gpus}Gi",
        seconds=_BY_SIZE["large"].seconds,
    )


def native_family(kind: ValueType, native: Collection[str]) -> str:
    """Give a type's family if it is one of the platform's `native` ones and cannot be null, and else `str`."""
    plain = len(kind.families) == 1 and not kind.nullable
    return kind.families[0] if plain and kind.families[0] in native else "str"


def dns_name(text: str, limit: int, taken: Collection[str] = ()) -> str:
    """Make a DNS label from a text. One that is too long, taken or not ASCII ends in a hash of the text."""
    name = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    name = name if name[:1].isalpha() else f"x-{name}".strip("-")
    if len(name) > limit or name in taken or not text.isascii():
        return f"{name[: limit - 7].rstrip('-')}-{fingerprint_bytes(text.encode())[:6]}"
    return name


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """Make a name that is not yet taken. Platforms differ on letter case, so that does not tell two names apart."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")[:60]
    name = name if name[:1].isalpha() else f"x_{name}"
    while iskeyword(name) or name.lower() in (other.lower() for other in taken):
        name += "_2"
    return name
