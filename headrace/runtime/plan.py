"""What a compiled step is told beyond plain flags, `--headrace.plan JSON`, and working out its inputs from that.

The platform hands over each source, such as a parameter or an earlier step's output, as `--in.NAME TEXT`. The `Plan`
says how to read each one, and how inputs are made from them. `Sources` does that. An image refuses a plan with keys
that it does not know.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from headrace import __version__
from headrace.errors import HeadraceError, UsageError, shorten
from headrace.graph.component import Component
from headrace.graph.expressions import Condition, Reference, Template, resolve
from headrace.graph.model import collect_turns
from headrace.graph.spec import PARAM_TYPES, tick_facts
from headrace.graph.values import ANY, Text, ValueType
from headrace.runtime.contract import Contract, Flags, contract_of
from headrace.runtime.failures import Failure, recorded_failure
from headrace.runtime.flags import UNSET, StepCall, decode, protect, restore
from headrace.runtime.step import artifact_inputs

PLAN = "headrace.plan"
VALUES = "headrace.values"  # a folder for all value outputs, in one file
FILES = "headrace.files"  # a folder with the inputs and outputs that have no flag of their own
DONE = "headrace.done"  # a file to write last, for a platform that can only wait for data
# Among a step's values, for the platform: the numbers of a loop's items, and the result of a `stop_if`.
POSITIONS = "headrace_positions"
CHECK = "headrace_check"
SOURCE = "in."
RUN_ID = f"{SOURCE}run_id"
FAILURES = f"{SOURCE}run_failures"  # a file in which the platform tells `on_exit` what failed
NO_TICK = "now"  # the time of a run that no schedule started
GOES_ON = "+"  # starts each further piece of a plan that has no room to repeat its flag
LONG_DEFAULT = "(the long default)"

VALUES_FILE = "values.json"
ONE_FILE = ".headrace-file"  # lies beside a file that a platform could only carry as a folder

CHIEF_RECORD = "headrace.chief"  # among the outputs that `launch` gives, the StepRecord of the first worker


@dataclass
class Plan:
    """What a compiled step does beyond calling its component. Each default asks for nothing."""

    target: str
    inputs: dict[str, Any] = field(default_factory=dict)  # expressions
    # How to read each source: its "form" is a parameter's type, "any", "path" or "values"; "all" makes it a list
    # with one for each item, and "pick" takes this item's from that list. A path may lie "inside" the folder given.
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    when: list[list[Any]] = field(default_factory=list)  # expression, operator, literal
    checks: dict[str, Any] = field(default_factory=dict)  # by `stop_if` step, an expression for its problems
    # Each is a list that it returns and the step that uses it, for a platform that loops or fails by itself.
    counted: list[str] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)
    items: Any = None  # without the source run_index, the container goes through all of them
    zone: str = "UTC"
    retries: int = 0
    timeout: float | None = None
    gpus: int = 0
    checkpoints: Any = None
    secrets: dict[str, str] = field(default_factory=dict)  # to fetch, where the platform does not fill them
    code: str = ""  # the step's own files, where no image holds them
    pin: str = ""  # what the step's `version` demands of a package in the image, such as acme>=1.2
    command: dict[str, Any] = field(default_factory=dict)  # what to run, if it is no Python component
    launch: dict[str, Any] = field(default_factory=dict)  # the workers that the contract is to start
    artifacts: list[str] = field(default_factory=list)  # for reading a run, where the platform sees them as one output
    cache: str = ""  # a prefix in a bucket
    setup: str = ""  # for the cache's key: a digest of the image's name and of the settings that change a result
    trusted: bool = False  # whether the user has asked for the cache, whatever the step reads unseen
    # The prefix in a bucket for a copy of the step's record. A plan that has a `step` and comes without a run id leaves
    # both to the contract's `records_and_run`.
    records: str = ""
    mlflow: str = ""  # a tracking URI
    hidden: list[str] = field(default_factory=list)  # variables that hold secrets, which no log or report may repeat
    pipeline: str = ""  # these three are names, for the record and for MLflow
    step: str = ""
    job: str = ""
    may_fail: list[list[str]] = field(default_factory=list)  # for `on_exit`: each job, and its step, in order

    def dump(self) -> str:
        """Write the fields that differ from their defaults, as JSON that the target passes on unchanged."""
        defaults = vars(Plan(target="")) | {"job": _usual_job(self.step)}
        content = {name: value for name, value in vars(self).items() if value != defaults[name]}
        return json.dumps(protect(content, self.target), separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> "Plan":
        """Read what `dump` wrote. A plan from a newer Headrace raises a UsageError."""
        try:
            plan = cls(**restore(json.loads(text)))
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"this image has Headrace {__version__}, and cannot read the step's plan ({error}). "
                "Use images of the version that compiled the pipeline."
            ) from None
        plan.job = plan.job or _usual_job(plan.step)
        return plan


def _usual_job(step: str) -> str:
    """Give the name that a step's job has unless that is too long or taken, and that a plan therefore leaves out."""
    return re.sub(r"[^a-z0-9]+", "-", step.lower())


class Sources:
    """What a platform handed to a step: parameters, earlier steps' outputs, and the facts of the run.

    Each source is read when it is first needed, since those of a step that was skipped hold nothing.
    """

    def __init__(self, plan: Plan, flags: dict[str, str], scratch: Path) -> None:
        self._plan = plan
        self._flags = flags
        self._contract = contract_of(plan.target)
        self.scratch = scratch
        self._read: dict[str, Any] = {}
        self.index = turn_index(flags)
        self.run = tick_facts(self._tick(), plan.zone)
        self.run["id"] = flags.get(RUN_ID, "")
        self.run["status"] = "succeeded" if flags.get(f"{SOURCE}run_status", "").lower() == "succeeded" else "failed"

    def given(self, component: Component) -> dict[str, Any]:
        """Work out the component's own flags, from the plain ones and from the plan's expressions."""
        given: dict[str, Any] = {name: text for name, text in self._flags.items() if "." not in name}
        for name, port in component.inputs.items():
            if name in self._plan.inputs:
                given[name] = self.value(self._plan.inputs[name])
            elif name in given and isinstance(port.type, ValueType):
                given[name] = decode(given[name], port.type, self._plan.target)
            elif name in given:
                given[name] = self._artifact(decode(given[name], ValueType(str), self._plan.target))
        if "mounts" in given and "mounts" not in component.inputs:
            given["mounts"] = decode(given["mounts"], ValueType(dict), self._plan.target)
        return given

    def value(self, expression: Any) -> Any:
        """Work out one of the plan's expressions."""
        return resolve(_read_expression(expression), lambda reference: self._source(reference.field))

    def unmet(self) -> Condition | None:
        """Return the first condition of the step's `when` that is false, or None."""
        for expression, operator, literal in self._plan.when:
            condition = Condition(self.value(expression), operator, literal)
            if not condition.holds(condition.value):
                return condition
        return None

    @cached_property
    def _failure(self) -> Failure:
        if not self._plan.may_fail or self.run["status"] == "succeeded":
            return Failure("", "")
        steps = dict(self._plan.may_fail)
        if self._contract.failure_source == "platform":
            failure = self._contract.reported_failure(self._flags, steps)
        else:
            is_known = self._contract.failure_source == "definition"
            failure = recorded_failure(self._plan.records, self.run["id"], steps, is_known)
        return failure.traced_to_check()

    def _source(self, name: str) -> Any:
        if name == "run":
            return {**self.run, "index": self.index, "failed_step": self._failure.step, "error": self._failure.error}
        if name == "item":
            return self.value(self._plan.items)[self.index]
        how = self._plan.sources[name]
        if name not in self._read and how.get("all"):
            texts = self._contract.turns(self._flags, SOURCE + name, how["form"] == "path")
            self._read[name] = [self._read_one(text, how) for text in texts]
        elif name not in self._read:
            self._read[name] = self._read_one(self._flags[SOURCE + name], how)
        value = self._read[name]
        if how.get("pick"):
            return value[self.index]
        if how.get("all") and how["form"] == "values":
            return collect_turns(value, value[0])
        return value

    def _read_one(self, text: str, how: dict[str, Any]) -> Any:
        if how["form"] == "path":
            return f"{text.rstrip('/')}/{how['inside']}" if "inside" in how else self._artifact(text)
        if how["form"] == "values":
            return self._values(Path(text))
        if text == LONG_DEFAULT and "default" in how:
            return how["default"]
        if how.get("unset") and text in (f"{UNSET}", f"{UNSET:.1f}"):
            return None
        for fact in ("date", "time") if how.get("ticks") else ():
            text = text.replace(f"${{run.{fact}}}", self.run[fact])
        annotation = PARAM_TYPES.get(how["form"], Any)
        kind = ValueType(annotation | None if how.get("null") else annotation)
        try:
            return kind.parse(decode(text, kind, self._plan.target))
        except ValueError as error:
            raise HeadraceError(f"a parameter {error}") from None

    def _values(self, folder: Path) -> dict[str, Any]:
        for place in self._contract.value_folders(folder, self.scratch):
            if (place / VALUES_FILE).is_file():
                return dict(json.loads((place / VALUES_FILE).read_bytes()))
        raise HeadraceError(f"{folder} holds no {VALUES_FILE} from the step before.")

    def _tick(self) -> datetime:
        """Give the schedule's tick, or for a run that was started by hand its start."""
        text = self._flags.get(f"{SOURCE}run_time", NO_TICK)
        if text == NO_TICK:
            text = self._flags.get(f"{SOURCE}run_start", NO_TICK)
        if text == NO_TICK:
            return datetime.now(UTC)
        try:
            tick = datetime.fromisoformat(text)
        except ValueError:
            raise HeadraceError(
                f"the run's time is given as '{shorten(text)}', which is not a time such as 2027-03-01T03:00:00Z."
            ) from None
        return tick if tick.tzinfo else tick.replace(tzinfo=UTC)

    def _artifact(self, location: str) -> str:
        if Path(location, ONE_FILE).is_file():
            return str(next(file for file in Path(location).iterdir() if not file.name.startswith(".")))
        return self._contract.artifact(location)


class LaunchingContract(Contract, ABC):
    """A `Contract` whose target may put `launch` into a step's plan."""

    @abstractmethod
    def launch(self, use: str, component: Component, call: StepCall, plan: Plan, sources: Sources) -> dict[str, Any]:
        """Run the step as the workers that `plan.launch` describes, and return its outputs."""


def join_plan(words: Sequence[Any]) -> list[Any]:
    """Join the pieces of a long plan, in words that start with the plan's flag."""
    pieces = list(takewhile(lambda word: str(word).startswith(GOES_ON), words[2:]))
    if not pieces:
        return list(words)
    plan = words[1] + "".join(piece.removeprefix(GOES_ON) for piece in pieces)
    return [words[0], plan, *words[2 + len(pieces) :]]


def pair_compiled_flags(words: Sequence[str]) -> dict[str, str]:
    """Read a compiled step's words, strictly in pairs. A repeated flag carries a text too long for one argument."""
    words = join_plan(words)
    if len(words) % 2 or not all(flag.startswith("--") for flag in words[::2]):
        raise UsageError(f"with --{PLAN}, every flag needs exactly one value.")
    flags: dict[str, str] = {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        flags[flag[2:]] = flags.get(flag[2:], "") + value
    return flags


def write_expression(value: Any, source_of: Callable[[Reference], list[Any]]) -> Any:
    """Write a value with references as JSON data. `source_of` gives a source's name, and then keys into it."""
    if isinstance(value, Reference):
        return {"@": [*source_of(value), *value.keys]}
    if isinstance(value, Template):
        return {"@join": [write_expression(part, source_of) for part in value.parts]}
    if isinstance(value, list):
        return [write_expression(item, source_of) for item in value]
    if isinstance(value, dict):
        written = {key: write_expression(item, source_of) for key, item in value.items()}
        return {"@mapping": written} if any(str(key).startswith("@") for key in value) else written
    return {"@text": str(value)} if isinstance(value, Text) and ANY.read(value) != value else value


def _read_expression(data: Any) -> Any:
    """Read what `write_expression` wrote. The `field` of each reference then names a source."""
    if isinstance(data, list):
        return [_read_expression(item) for item in data]
    match data:
        case {"@": [name, *keys]}:
            return Reference("in", name, tuple(keys))
        case {"@join": parts}:
            return Template(tuple(_read_expression(parts)))
        case {"@text": text}:
            return Text(text)
        case dict():
            return {key: _read_expression(item) for key, item in data.get("@mapping", data).items()}
    return data


def turn_index(flags: dict[str, str]) -> int | None:
    """Give the number of this container's turn if the platform repeats the step, and else None."""
    return int(float(flags[f"{SOURCE}run_index"])) if f"{SOURCE}run_index" in flags else None


def with_named_paths(flags: Flags, component: Component, plan: Plan) -> Flags:
    """Add a flag for each input at FOLDER/inputs/NAME and each output, given `--headrace.files FOLDER`."""
    if FILES not in flags:
        return flags
    folder = Path(flags[FILES])
    wanted = {name: name for name in artifact_inputs(component)} | {SOURCE + name: name for name in plan.sources}
    paths = {flag: folder / "inputs" / name for flag, name in wanted.items()}
    inputs = {flag: str(path) for flag, path in paths.items() if path.exists()}
    outputs = contract_of(plan.target).output_flags(f"{folder}/outputs", component)
    return inputs | outputs | flags
