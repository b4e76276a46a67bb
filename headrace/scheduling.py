"""Running schedules on this machine.

An `Invocation` is a pipeline as the command line named it, so that another process can load it again. The `Ledger`,
which several processes share, keeps the invocations that are scheduled and what became of each tick. `ScheduleServer`
starts ticks as they come, and `backfill` runs those of the past. Each tick is a `headrace run --tick` process.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from headrace.errors import HeadraceError, UsageError
from headrace.graph.binding import Binding
from headrace.graph.pipeline import Pipeline
from headrace.graph.spec import ScheduleSpec, tick_facts, ticks_after
from headrace.graph.values import Text
from headrace.local.history import Home, connect
from headrace.storage.fingerprint import fingerprint_bytes

_FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS schedules (name TEXT PRIMARY KEY, request TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS cursors (key TEXT PRIMARY KEY, handled_until TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS ticks (
    key TEXT NOT NULL, tick TEXT NOT NULL, status TEXT NOT NULL, run TEXT, PRIMARY KEY (key, tick));
"""


_GRACE = timedelta(minutes=2)  # without catch_up, a tick that is found later than this was missed
_RELOAD_SECONDS = 20.0
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Invocation:
    """A pipeline's file or stock name, with the texts that `-p` and `--set` gave."""

    source: str
    params: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    folder: str = field(default_factory=os.getcwd)  # where its relative paths start

    @classmethod
    def from_flags(cls, source: str, params: tuple[str, ...], overrides: tuple[str, ...]) -> "Invocation":
        """Make an invocation from the NAME=VALUE words of `-p` and the PATH=VALUE words of `--set`."""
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
        """Return the invocation as JSON, which is how the ledger stores it."""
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


class Ledger:
    """The database of schedules and ticks, and the locks that tell which ticks are running.

    A tick is `started`, and then `succeeded`, `failed` or `interrupted`; or it is `skipped`. Each method's `key` is
    the `key` of an `Invocation`.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self._locks = home.root / "ticks"

    def schedules(self) -> dict[str, Invocation]:
        """Return the schedules that this machine keeps, by name."""
        rows = self._query("SELECT * FROM schedules ORDER BY name")
        return {name: Invocation(**json.loads(text)) for name, text in rows}

    def keep(self, name: str, invocation: Invocation) -> None:
        """Store a schedule, in place of any other of that name."""
        self._query("REPLACE INTO schedules VALUES (?, ?)", name, invocation.dump())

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
    def deciding(self) -> Iterator[None]:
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
        """Return the process id of each running tick, by the tick's timestamp. Call it inside `deciding`.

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
        with connect(self.home.root / "schedules.sqlite", _SCHEMA, _FORMAT_VERSION) as connection:
            return connection.execute(statement, values).fetchall()


@dataclass
class _TickRun:
    """The process that runs a tick, and its log. `label` names it in lines of progress."""

    invocation: Invocation
    label: str
    tick: datetime
    process: subprocess.Popen[bytes]
    log: Path

    def outcome(self, ledger: Ledger) -> tuple[str, str | None, str]:
        """Return the status of a tick that has ended, its run's id, and why it failed if it did."""
        status, run_id = ledger.outcome(self.invocation.key, self.tick)
        if status in ("started", None):  # it was refused or killed, and could not say so itself
            status = "failed"
            ledger.record(self.invocation.key, self.tick, status)
        reason = self._why_it_failed() if status == "failed" else ""
        return str(status), run_id, reason

    def _why_it_failed(self) -> str:
        """Return the log's first line about an error, or else its last line."""
        lines = self._lines()
        if not lines:
            return ""
        errors = (line for line in lines if line.startswith("error: ") or "  failed" in line)
        reason = next(errors, lines[-1])
        return " ".join(reason.removeprefix("error: ").split())

    def warning(self) -> str:
        """Return any warning that MLflow did not get the run, which nobody would see in a tick that succeeded."""
        for line in self._lines():
            if line.startswith("warning: MLflow"):
                return line.removeprefix("warning: ")
        return ""

    def _lines(self) -> list[str]:
        try:
            return self.log.read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []


def _start_tick(ledger: Ledger, invocation: Invocation, label: str, tick: datetime, flags: list[str]) -> _TickRun:
    """Start a tick's process. Call it inside `ledger.deciding`.

    The tick is recorded first, so that it never starts twice.
    """
    ledger.record(invocation.key, tick, "started")
    log = ledger.home.root / "logs" / "ticks" / f"{invocation.key}-{tick:%Y%m%dT%H%M}Z.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "headrace", "run", *invocation.flags, *flags, f"--tick={tick.isoformat()}"]
    with ledger.hold(invocation.key, tick) as lock, log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--", invocation.source],
            cwd=invocation.folder,
            env=os.environ | {"HEADRACE_HOME": str(ledger.home.root)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(process.pid))
    return _TickRun(invocation, label, tick, process, log)


def _pop_ended(runs: list[_TickRun]) -> Iterator[_TickRun]:
    """Take each run whose process has ended out of the list, and yield it."""
    ended = [run for run in runs if run.process.poll() is not None]
    for run in ended:
        runs.remove(run)
        yield run


def _outcome_line(label: str, status: str, run_id: str | None, reason: str) -> str:
    """Return the line of progress that says how a tick ended."""
    line = f"{label}  {status}"
    if run_id:
        line += f", run {run_id}"
    if reason:
        line += f": {reason}"
    return line


def _stop_all(runs: list[_TickRun]) -> None:
    """Ask every run to stop, and wait until all have."""
    for run in runs:
        run.process.terminate()
    for run in runs:
        run.process.wait()


class ScheduleServer:
    """Starts the ticks of some schedules when they are due, and reports how each ended.

    `invocations` is called at every poll, so that schedules can come and go while it serves. `say` prints a line of
    progress, and `flags` are passed to each `headrace run`.
    """

    def __init__(
        self,
        ledger: Ledger,
        invocations: Callable[[], Mapping[str, Invocation]],
        say: Callable[[str], None],
        flags: list[str],
    ) -> None:
        self._ledger = ledger
        self._invocations = invocations
        self._say = say
        self._flags = flags
        # By invocation: when its file is to be read again, and its schedule, or None if it did not load.
        self._loaded: dict[str, tuple[float, ScheduleSpec | None]] = {}
        self._complaints: dict[str, str] = {}  # each schedule's last error, so that it is printed once
        self.runs: list[_TickRun] = []

    def serve(self) -> None:
        """Poll at the start of every second until interrupted, and then stop the ticks that are running."""
        try:
            while True:
                self.poll(datetime.now(UTC))
                time.sleep(1 - time.time() % 1)
        finally:
            _stop_all(self.runs)
            self.collect()

    def poll(self, now: datetime) -> None:
        """Report the ticks that have ended, and start those that are due by `now`."""
        self.collect()
        for name, invocation in self._invocations().items():
            try:
                schedule = self._schedule(invocation)
                if schedule:
                    with self._ledger.deciding():
                        self._start_due(name, invocation, schedule, now)
                    self._complaints.pop(name, None)
            except (HeadraceError, OSError) as error:  # one broken schedule must not stop the others
                if self._complaints.get(name) != str(error):
                    self._say(f"{name}  cannot be started: {error}")
                self._complaints[name] = str(error)

    def collect(self) -> None:
        """Report the ticks that have ended since the last call."""
        for run in _pop_ended(self.runs):
            self._say(_outcome_line(run.label, *run.outcome(self._ledger)))
            warning = run.warning()
            if warning:
                self._say(f"{run.label}  warning: {warning}")

    def _schedule(self, invocation: Invocation) -> ScheduleSpec | None:
        """Return an invocation's schedule. The file is read again now and then, so an edit needs no restart."""
        key = invocation.dump()
        reload_at, schedule = self._loaded.get(key, (0.0, None))
        if time.monotonic() >= reload_at:
            reload_at = time.monotonic() + _RELOAD_SECONDS
            self._loaded[key] = (reload_at, None)  # so a file that does not load is not tried again at every poll
            with chdir(invocation.folder):
                _, schedule = invocation.schedule()
                self._loaded[key] = (reload_at, schedule)
        return schedule

    def _start_due(self, name: str, invocation: Invocation, schedule: ScheduleSpec, now: datetime) -> None:
        """Handle each tick that is due, and move the schedule's cursor past it."""
        key = invocation.key
        for tick in self._due_ticks(name, key, schedule, now):
            running = self._ledger.running(key)
            status, _ = self._ledger.outcome(key, tick)
            if status is None:
                is_late = now - tick > _GRACE
                if running and schedule.catch_up and (_forbids_overlap(schedule) or is_late):
                    return  # it waits until the earlier run has ended
                label = f"{name}  {tick_facts(tick, schedule.timezone)['time']}"
                self._start_or_skip(label, invocation, schedule, tick, running)
            self._ledger.advance(key, tick)

    def _due_ticks(self, name: str, key: str, schedule: ScheduleSpec, now: datetime) -> list[datetime]:
        """List the ticks to handle now. The cursor moves past those that were paused or missed."""
        since = self._ledger.cursor(key)
        if since is None or (schedule.paused and now - since > _GRACE):
            since = now
            self._ledger.advance(key, since)
        if schedule.paused:
            return []
        if not schedule.catch_up:
            first = next(ticks_after(schedule, since), now)
            if first < now - _GRACE:
                first_time = tick_facts(first, schedule.timezone)["time"]
                self._say(f"{name}  missed the ticks from {first_time} on; `headrace backfill` runs them")
                since = now - _GRACE
                self._ledger.advance(key, since)
        due = list(takewhile(lambda tick: tick <= now, ticks_after(schedule, since)))
        return due if schedule.catch_up else due[-1:]

    def _start_or_skip(
        self, label: str, invocation: Invocation, schedule: ScheduleSpec, tick: datetime, running: dict[int, int]
    ) -> None:
        """Start a tick. If earlier ones are still `running`, the schedule's `overlap` says what happens."""
        if running and _forbids_overlap(schedule):
            self._ledger.record(invocation.key, tick, "skipped")
            self._say(f"{label}  skipped: the run before is still going")
            return
        if schedule.overlap == "replace":
            for pid in filter(None, running.values()):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        run = _start_tick(self._ledger, invocation, label, tick, self._flags)
        self.runs.append(run)
        self._say(f"{label}  started; its output is in {run.log}")


def _forbids_overlap(schedule: ScheduleSpec) -> bool:
    return schedule.overlap in (None, "skip")


def backfill(
    ledger: Ledger,
    invocation: Invocation,
    ticks: list[datetime],
    zone: str,
    parallel: int,
    again: bool,
    flags: list[str],
    say: Callable[[str], None],
) -> list[dict[str, Any]]:
    """Run the ticks in their order, `parallel` at a time, and return a result for each.

    One that fails does not stop the rest. One that has already succeeded is skipped, unless `again` is set.
    `flags` are passed to each `headrace run`, and `say` prints a line of progress.
    """
    results: dict[datetime, dict[str, Any]] = {}
    waiting = list(ticks)
    runs: list[_TickRun] = []

    def finish(tick: datetime, status: str, run_id: str | None, reason: str) -> None:
        label = tick_facts(tick, zone)["time"]
        results[tick] = {"tick": label, "status": status, "run": run_id, "reason": reason}
        say(_outcome_line(label, status, run_id, reason))

    def collect() -> None:
        for run in _pop_ended(runs):
            finish(run.tick, *run.outcome(ledger))
            warning = run.warning()
            if warning:
                result = results[run.tick]
                result["warning"] = warning
                say(f"{result['tick']}  warning: {warning}")

    def start_or_skip(tick: datetime) -> None:
        status, earlier_run = ledger.outcome(invocation.key, tick)
        if status == "succeeded" and not again:
            finish(tick, "skipped", earlier_run, "it has already succeeded")
        elif int(tick.timestamp()) in ledger.running(invocation.key):
            finish(tick, "skipped", None, "it is running elsewhere")
        else:
            runs.append(_start_tick(ledger, invocation, "", tick, flags))

    try:
        while waiting or runs:
            collect()
            if waiting and len(runs) < parallel:
                with ledger.deciding():
                    start_or_skip(waiting.pop(0))
            else:
                time.sleep(_POLL_SECONDS)
    finally:
        _stop_all(runs)
    return [results[tick] for tick in ticks]
