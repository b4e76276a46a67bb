"""The schedules of this machine.

A pipeline as the command line named it, so that another process can load it again.

Which schedules this machine keeps, and what became of each tick. Several processes share it.
"""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from headrace.errors import UsageError
from headrace.graph.binding import Binding
from headrace.graph.pipeline import Pipeline
from headrace.graph.spec import ScheduleSpec
from headrace.graph.values import Text
from headrace.local.history import Home, connect
from headrace.storage.fingerprint import fingerprint_bytes


@dataclass(frozen=True)
class Request:
    """A pipeline's file or stock name, with the texts that `-p` and `--set` gave."""

    source: str
    params: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    folder: str = field(default_factory=os.getcwd)  # where its relative paths start

    @classmethod
    def from_flags(cls, source: str, params: tuple[str, ...], overrides: tuple[str, ...]) -> "Request":
        """Make a request from the NAME=VALUE words of `-p` and the PATH=VALUE words of `--set`."""
        return cls(source, read_pairs(params, "-p", "NAME"), read_pairs(overrides, "--set", "PATH"))

    @property
    def flags(self) -> list[str]:
        """The flags that give `headrace run` the same parameters and overrides."""
        params = [f"--param={name}={value}" for name, value in self.params.items()]
        overrides = [f"--set={path}={value}" for path, value in self.overrides.items()]
        return params + overrides

    @property
    def key(self) -> str:
        """What the ledger counts ticks under: a hash of the file's path and the parameters, not of its content."""
        source = os.path.normpath(Path(self.folder, self.source))
        overrides = {
            path: value for path, value in self.overrides.items() if path.startswith(("params.", "schedule.with."))
        }
        return fingerprint_bytes(json.dumps([source, self.params, overrides], sort_keys=True).encode())[:16]

    def dump(self) -> str:
        """Return the request as JSON, which is how the ledger stores it."""
        return json.dumps(asdict(self))

    def bind(self, partial: bool = False, tick: datetime | None = None, scheduled: bool = False) -> Binding:
        """Load and check the pipeline, and bind its parameters. `partial` and `tick` are those of `Binding`.

        For a schedule, a parameter that holds ${run.date} or ${run.time} is filled in at each tick, and one that the
        schedule also sets replaces the schedule's.
        """
        pipeline = Pipeline.load(self.source)
        for path, value in self.overrides.items():
            pipeline.set(path, Text(value))
        graph = pipeline.check()
        if (scheduled or tick) and not graph.schedule:
            raise UsageError(
                f"pipeline '{graph.name}' has no `schedule`. Add one, or give --set 'schedule.cron=0 3 * * *'."
            )
        given = {name: Text(value) for name, value in self.params.items()}
        if graph.schedule:
            set_by_schedule = graph.schedule.inputs if scheduled else {}
            moved = [name for name, value in given.items() if "${run." in value or name in set_by_schedule]
            for name in moved:
                pipeline.set(f"schedule.with.{name}", _with_only_run_references(given.pop(name)))
            if moved:
                graph = pipeline.check()
        return Binding(graph, given, pipeline.base, partial, tick)

    def schedule(self) -> tuple[str, ScheduleSpec]:
        """Load the pipeline, and return its name and its schedule."""
        graph = self.bind(partial=True, scheduled=True).graph
        assert graph.schedule
        return graph.name, graph.schedule

    def locations(self) -> str:
        """Return a fingerprint of what a schedule reads and writes, which tells a second schedule from an update."""
        binding = self.bind(partial=True, scheduled=True)
        assert binding.graph.schedule
        values = binding.params | binding.graph.schedule.inputs
        uris = {name: values[name] for name in binding.graph.uri_params if values.get(name)}
        return fingerprint_bytes(json.dumps(uris, sort_keys=True).encode())[:12]


def _with_only_run_references(text: str) -> Text:
    """Escape every dollar sign, except those of `${run.…}`."""
    return Text(text.replace("$", "$$").replace("$${run.", "${run."))


def read_pairs(words: tuple[str, ...], flag: str, key: str) -> dict[str, Any]:
    """Read KEY=VALUE words into a mapping. `flag` and `key` are what an error calls the flag and the left side."""
    pairs = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes {key}=VALUE, not '{word}'.")
        pairs[name.strip()] = value
    return pairs


FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS schedules (name TEXT PRIMARY KEY, request TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS cursors (key TEXT PRIMARY KEY, handled_until TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS ticks (
    key TEXT NOT NULL, tick TEXT NOT NULL, status TEXT NOT NULL, run TEXT, PRIMARY KEY (key, tick));
"""


class Ledger:
    """The database of schedules and ticks, and the locks that tell which ticks are running.

    A tick is `started`, and then `succeeded`, `failed` or `interrupted`; or it is `skipped`. Each method's `key` is
    the `key` of a `Request`.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self._locks = home.root / "ticks"

    def schedules(self) -> dict[str, Request]:
        """Return the schedules that this machine keeps, by name."""
        rows = self._query("SELECT * FROM schedules ORDER BY name")
        return {name: Request(**json.loads(text)) for name, text in rows}

    def keep(self, name: str, request: Request) -> None:
        """Store a schedule, in place of any other of that name."""
        self._query("REPLACE INTO schedules VALUES (?, ?)", name, request.dump())

    def forget(self, name: str) -> None:
        """Remove a schedule and its cursor. The record of its ticks stays."""
        self._query("DELETE FROM cursors WHERE key = ?", self.schedules()[name].key)
        self._query("DELETE FROM schedules WHERE name = ?", name)

    def cursor(self, key: str) -> datetime | None:
        """Return the moment up to which a schedule's ticks have been handled, or None if it is new."""
        rows = self._query("SELECT handled_until FROM cursors WHERE key = ?", key)
        return datetime.fromisoformat(rows[0][0]) if rows else None

    def advance(self, key: str, moment: datetime) -> None:
        """Note that a schedule's ticks have been handled up to a moment."""
        self._query("REPLACE INTO cursors VALUES (?, ?)", key, moment.isoformat())

    def outcome(self, key: str, tick: datetime) -> tuple[str | None, str | None]:
        """Return a tick's status and its run's id. Both are None for a tick that has no record."""
        rows = self._query("SELECT status, run FROM ticks WHERE key = ? AND tick = ?", key, tick.isoformat())
        return rows[0] if rows else (None, None)

    def record(self, key: str, tick: datetime, status: str, run: str | None = None) -> None:
        """Store a tick's status and its run's id, in place of any earlier ones."""
        self._query("REPLACE INTO ticks VALUES (?, ?, ?, ?)", key, tick.isoformat(), status, run)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the lock that lets only one process at a time decide what starts."""
        self._locks.mkdir(parents=True, exist_ok=True)
        with (self._locks / "turn.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def hold(self, key: str, tick: datetime) -> IO[str]:
        """Return a lock for the tick's process to inherit. It is held for exactly as long as that process lives."""
        lock = (self._locks / f"{key}-{int(tick.timestamp())}").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def running(self, key: str) -> dict[int, int]:
        """Return the process id of each running tick, by the tick's timestamp. Call it inside `turn`.

        The lock files of ticks that have ended are removed on the way.
        """
        pids = {}
        for path in self._locks.glob(f"{key}-*"):
            with path.open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    timestamp = int(path.name.partition("-")[2])
                    pids[timestamp] = int(lock.read() or 0)
        return pids

    def _query(self, statement: str, *values: Any) -> list[Any]:
        self.home.root.mkdir(parents=True, exist_ok=True)
        connection: sqlite3.Connection
        with connect(self.home.root / "schedules.sqlite", _SCHEMA, FORMAT_VERSION) as connection:
            return connection.execute(statement, values).fetchall()
