"""What a target needs to read its platform's runs: the `RunReader` protocol, a pipeline's own names, and times.

No platform's definition keeps all of a pipeline's names, so a client stores `Names` with it, and a reader loads them.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from headrace.graph.values import ValueType, as_text
from headrace.runtime.flags import PREFIX, restore
from headrace.runtime.records import RunRecord, StepRecord
from headrace.targets.program import Program, identifier

KEY = "headrace-names"  # of the annotation or property that holds `Names`
MARK = "Headrace's names: "  # before them in a description

RemoteRun = RunRecord
"""A run on a platform, which a reader makes as `RemoteRun(id, pipeline, status, started)`. It is the class `RunRecord`.

Attributes:
    id: The platform's id of the run.
    pipeline: The pipeline's name.
    status: `running`, `succeeded`, `failed` or `interrupted`.
    started: When it started, in ISO 8601 and UTC.
    params: Its parameters, by name.
    steps: Each `RemoteStep`, by name.
    link: The address of the run's page.
    gaps: What could not be read, and why.
"""

RemoteStep = StepRecord
"""One step of a run on a platform, which a reader makes as `RemoteStep(name, status)`. It is the class `StepRecord`.

Attributes:
    name: The step's name in the pipeline.
    status: `pending`, `running`, `ran`, `cached`, `skipped` or `failed`.
    outputs: Its values, and its artifacts as locations, by name.
    error: Why it failed, or None.
    log: A function that gives the lines of its log.
"""


class RunReader(ABC):
    """What `headrace runs` needs of a platform."""

    @abstractmethod
    def ids(self) -> Iterator[str]:
        """The ids of the runs of Headrace's pipelines, newest first. Ask for a page only when it is reached."""

    @abstractmethod
    def read(self, run: str, thorough: bool) -> RemoteRun | None:
        """The run with exactly this id, or None. It is called from several threads.

        A listing is not `thorough`, and may leave out what only a log tells, such as the number of attempts.
        """


def _as_time(stamp: str | datetime | None) -> datetime | None:
    """Read a platform's time, or return None for one that has not come: nothing, the year 1, or 1970."""
    moment = datetime.fromisoformat(stamp) if stamp and isinstance(stamp, str) else stamp
    if not isinstance(moment, datetime) or moment.year <= 1970:
        return None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def time_text(stamp: str | datetime | None) -> str:
    """Write a platform's time in ISO 8601 and UTC. One that has not come is given as now."""
    return (_as_time(stamp) or datetime.now(UTC)).isoformat(timespec="seconds")


def seconds_between(start: str | datetime | None, end: str | datetime | None) -> float:
    """Give the seconds from a start to an end, or up to now if there is no end yet."""
    began = _as_time(start)
    return max(0.0, ((_as_time(end) or datetime.now(UTC)) - began).total_seconds()) if began else 0.0


@dataclass
class Names:
    """The pipeline's own names. They are empty for a pipeline that reached the platform in another way.

    An owner is a step, or `params`.
    """

    pipeline: str = ""
    outputs: dict[str, list[Any]] = field(default_factory=dict)  # as a run's `sources`
    steps: dict[str, str] = field(default_factory=dict)  # by job, in the pipeline's order
    ports: dict[str, dict[str, str]] = field(default_factory=dict)  # by owner, and by the platform's spelling
    texts: dict[str, list[str]] = field(default_factory=dict)  # by owner: values that are text even if they read as 12

    @classmethod
    def of(cls, program: Program[Any]) -> "Names":
        """Collect a program's names."""
        names = cls(program.graph.name)
        names.outputs = {name: [ref.source, ref.field, *ref.keys] for name, ref in program.graph.outputs.items()}
        names.steps = {job.name: name for name, job in program.jobs.items()}
        owners = {"params": {param.name: param.port for param in program.parameters.values()}}
        for name, job in program.jobs.items():
            owners[name] = {identifier(port.name): port for port in job.step.component.outputs.values()}
        for owner, ports in owners.items():
            for spelling, port in ports.items():
                if spelling != port.name:
                    names.ports.setdefault(owner, {})[spelling] = port.name
                if isinstance(port.type, ValueType) and port.type.families == ["str"]:
                    names.texts.setdefault(owner, []).append(port.name)
        return names

    def dump(self, limit: int) -> str:
        """Write the names in at most `limit` characters. The least needed give way, so that a run still starts."""
        content = {name: value for name, value in asdict(self).items() if value}
        while True:
            text = MARK + json.dumps(content, separators=(",", ":"))
            if len(text) <= limit:
                return text
            content.popitem()

    @classmethod
    def load(cls, text: str | None) -> "Names":
        """Find the names in a text that holds what `dump` wrote. Any other text gives empty names."""
        try:
            content = json.loads((text or "").partition(MARK)[2])
            return cls(**{key.name: content[key.name] for key in fields(cls) if key.name in content})
        except (ValueError, TypeError):
            return cls()

    def port(self, owner: str, spelling: str) -> str:
        """Give the pipeline's name for a parameter or an output, from the platform's spelling."""
        return self.ports.get(owner, {}).get(spelling, spelling)

    def values(self, owner: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give parameters or outputs that the platform holds their own names and types back."""
        named = {self.port(owner, name): value for name, value in given.items() if not name.startswith("headrace_")}
        return {name: _value(value, name in self.texts.get(owner, ())) for name, value in named.items()}


def _value(sent: Any, is_text: bool) -> Any:
    if not isinstance(sent, str) or sent.startswith(PREFIX):
        return restore(sent)
    if is_text and sent != "null":  # that text travels encoded
        return sent
    try:
        value = json.loads(sent, parse_constant=str)
    except ValueError:
        return sent
    return restore(value) if isinstance(value, list | dict) or as_text(value) == sent else sent  # 1.10 is not 1.1
