"""A pipeline as the command line named it, so that another process can load it again."""

import json
import os
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace.errors import UsageError
from headrace.graph.binding import Binding
from headrace.graph.pipeline import Pipeline
from headrace.graph.spec import ScheduleSpec
from headrace.graph.values import Text
from headrace.storage.fingerprint import fingerprint_bytes


@dataclass(frozen=True)
class Request:
    source: str
    params: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    folder: str = field(default_factory=os.getcwd)  # where its relative paths start

    @classmethod
    def from_flags(cls, source: str, params: tuple[str, ...], overrides: tuple[str, ...]) -> "Request":
        return cls(source, read_pairs(params, "-p", "NAME"), read_pairs(overrides, "--set", "PATH"))

    @property
    def flags(self) -> list[str]:
        named = (("--param", self.params), ("--set", self.overrides))
        return [f"{flag}={name}={value}" for flag, pairs in named for name, value in pairs.items()]

    @property
    def key(self) -> str:
        """Ticks are counted apart for each file and set of parameters, whatever is edited in the file."""
        source = os.path.normpath(Path(self.folder, self.source))
        overrides = {
            path: value for path, value in self.overrides.items() if path.startswith(("params.", "schedule.with."))
        }
        return fingerprint_bytes(json.dumps([source, self.params, overrides], sort_keys=True).encode())[:16]

    def dump(self) -> str:
        return json.dumps(asdict(self))

    def bind(self, partial: bool = False, tick: datetime | None = None, scheduled: bool = False) -> Binding:
        """For a schedule, a parameter that holds ${run.date} or ${run.time} is filled in at each tick, and one that
        the schedule also sets replaces the schedule's."""
        pipeline, given = Pipeline.load(self.source), {name: Text(value) for name, value in self.params.items()}
        for path, value in self.overrides.items():
            pipeline.set(path, Text(value))
        graph = pipeline.check()
        if (scheduled or tick) and not graph.schedule:
            raise UsageError(
                f"pipeline '{graph.name}' has no `schedule`. Add one, or give --set 'schedule.cron=0 3 * * *'."
            )
        own = graph.schedule.inputs if graph.schedule and scheduled else {}
        if moved := [name for name, value in given.items() if graph.schedule and ("${run." in value or name in own)]:
            for name in moved:
                pipeline.set(
                    f"schedule.with.{name}", Text(given.pop(name).replace("$", "$$").replace("$${run.", "${run."))
                )
            graph = pipeline.check()
        return Binding(graph, given, pipeline.base, partial, tick)

    def schedule(self) -> tuple[str, ScheduleSpec]:
        graph = self.bind(partial=True, scheduled=True).graph
        assert graph.schedule
        return graph.name, graph.schedule

    def locations(self) -> str:
        """A fingerprint of what a schedule reads and writes, which tells a second schedule from an update."""
        binding = self.bind(partial=True, scheduled=True)
        assert binding.graph.schedule
        values = binding.params | binding.graph.schedule.inputs
        named = {name: values[name] for name in binding.graph.uri_params if values.get(name)}
        return fingerprint_bytes(json.dumps(named, sort_keys=True).encode())[:12]


def read_pairs(words: tuple[str, ...], flag: str, key: str) -> dict[str, Any]:
    for word in words:
        if "=" not in word:
            raise UsageError(f"{flag} takes {key}=VALUE, not '{word}'.")
    return {name.strip(): value for name, _, value in (word.partition("=") for word in words)}
