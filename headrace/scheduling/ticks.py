"""Running the ticks of schedules.

Running one tick of a schedule, as a `headrace run --tick` process.

Starting each schedule's ticks as they come.

Running the ticks of the past.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.spec import ScheduleSpec, tick_facts, ticks_after
from headrace.scheduling.ledger import Ledger, Request


@dataclass
class TickRun:
    """The process that runs a tick, and its log. `label` names it in lines of progress."""

    request: Request
    label: str
    tick: datetime
    process: subprocess.Popen[bytes]
    log: Path

    def outcome(self, ledger: Ledger) -> tuple[str, str | None, str]:
        """Return the status of a tick that has ended, its run's id, and why it failed if it did."""
        status, run_id = ledger.outcome(self.request.key, self.tick)
        if status in ("started", None):  # it was refused or killed, and could not say so itself
            status = "failed"
            ledger.record(self.request.key, self.tick, status)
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


def start_tick(ledger: Ledger, request: Request, label: str, tick: datetime, flags: list[str]) -> TickRun:
    """Start a tick's process. Call it inside `ledger.turn`.

    The tick is recorded first, so that it never starts twice.
    """
    ledger.record(request.key, tick, "started")
    log = ledger.home.root / "logs" / "ticks" / f"{request.key}-{tick:%Y%m%dT%H%M}Z.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "headrace", "run", *request.flags, *flags, f"--tick={tick.isoformat()}"]
    with ledger.hold(request.key, tick) as lock, log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--", request.source],
            cwd=request.folder,
            env=os.environ | {"HEADRACE_HOME": str(ledger.home.root)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(process.pid))
    return TickRun(request, label, tick, process, log)


def pop_ended(runs: list[TickRun]) -> Iterator[TickRun]:
    """Take each run whose process has ended out of the list, and yield it."""
    ended = [run for run in runs if run.process.poll() is not None]
    for run in ended:
        runs.remove(run)
        yield run


def outcome_line(label: str, status: str, run_id: str | None, reason: str) -> str:
    """Return the line of progress that says how a tick ended."""
    line = f"{label}  {status}"
    if run_id:
        line += f", run {run_id}"
    if reason:
        line += f": {reason}"
    return line


def stop_all(runs: list[TickRun]) -> None:
    """Ask every run to stop, and wait until all have."""
    for run in runs:
        run.process.terminate()
    for run in runs:
        run.process.wait()


GRACE = timedelta(minutes=2)  # without catch_up, a tick that is found later than this was missed
_RELOAD_SECONDS = 20.0


class Server:
    """Starts the ticks of some schedules when they are due, and reports how each ended.

    `requests` is called at every poll, so that schedules can come and go while it serves. `say` prints a line of
    progress, and `flags` are passed to each `headrace run`.
    """

    def __init__(
        self,
        ledger: Ledger,
        requests: Callable[[], Mapping[str, Request]],
        say: Callable[[str], None],
        flags: list[str],
    ) -> None:
        self._ledger = ledger
        self._requests = requests
        self._say = say
        self._flags = flags
        # By request: when its file is to be read again, and its schedule, or None if it did not load.
        self._loaded: dict[str, tuple[float, ScheduleSpec | None]] = {}
        self._complaints: dict[str, str] = {}  # each schedule's last error, so that it is printed once
        self.runs: list[TickRun] = []

    def serve(self) -> None:
        """Poll at the start of every second until interrupted, and then stop the ticks that are running."""
        try:
            while True:
                self.poll(datetime.now(UTC))
                time.sleep(1 - time.time() % 1)
        finally:
            stop_all(self.runs)
            self.collect()

    def poll(self, now: datetime) -> None:
        """Report the ticks that have ended, and start those that are due by `now`."""
        self.collect()
        for name, request in self._requests().items():
            try:
                schedule = self._schedule(request)
                if schedule:
                    with self._ledger.turn():
                        self._start_due(name, request, schedule, now)
                    self._complaints.pop(name, None)
            except (HeadraceError, OSError) as error:  # one broken schedule must not stop the others
                if self._complaints.get(name) != str(error):
                    self._say(f"{name}  cannot be started: {error}")
                self._complaints[name] = str(error)

    def collect(self) -> None:
        """Report the ticks that have ended since the last call."""
        for run in pop_ended(self.runs):
            self._say(outcome_line(run.label, *run.outcome(self._ledger)))
            warning = run.warning()
            if warning:
                self._say(f"{run.label}  warning: {warning}")

    def _schedule(self, request: Request) -> ScheduleSpec | None:
        """Return a request's schedule. The file is read again now and then, so an edit needs no restart."""
        key = request.dump()
        reload_at, schedule = self._loaded.get(key, (0.0, None))
        if time.monotonic() >= reload_at:
            reload_at = time.monotonic() + _RELOAD_SECONDS
            self._loaded[key] = (reload_at, None)  # so a file that does not load is not tried again at every poll
            with chdir(request.folder):
                _, schedule = request.schedule()
                self._loaded[key] = (reload_at, schedule)
        return schedule

    def _start_due(self, name: str, request: Request, schedule: ScheduleSpec, now: datetime) -> None:
        """Handle each tick that is due, and move the schedule's cursor past it."""
        key = request.key
        for tick in self._due_ticks(name, key, schedule, now):
            running = self._ledger.running(key)
            status, _ = self._ledger.outcome(key, tick)
            if status is None:
                is_late = now - tick > GRACE
                if running and schedule.catch_up and (_forbids_overlap(schedule) or is_late):
                    return  # it waits until the earlier run has ended
                label = f"{name}  {tick_facts(tick, schedule.timezone)['time']}"
                self._start_or_skip(label, request, schedule, tick, running)
            self._ledger.advance(key, tick)

    def _due_ticks(self, name: str, key: str, schedule: ScheduleSpec, now: datetime) -> list[datetime]:
        """List the ticks to handle now. The cursor moves past those that were paused or missed."""
        since = self._ledger.cursor(key)
        if since is None or (schedule.paused and now - since > GRACE):
            since = now
            self._ledger.advance(key, since)
        if schedule.paused:
            return []
        if not schedule.catch_up:
            first = next(ticks_after(schedule, since), now)
            if first < now - GRACE:
                first_time = tick_facts(first, schedule.timezone)["time"]
                self._say(f"{name}  missed the ticks from {first_time} on; `headrace backfill` runs them")
                since = now - GRACE
                self._ledger.advance(key, since)
        due = list(takewhile(lambda tick: tick <= now, ticks_after(schedule, since)))
        return due if schedule.catch_up else due[-1:]

    def _start_or_skip(
        self, label: str, request: Request, schedule: ScheduleSpec, tick: datetime, running: dict[int, int]
    ) -> None:
        """Start a tick. If earlier ones are still `running`, the schedule's `overlap` says what happens."""
        if running and _forbids_overlap(schedule):
            self._ledger.record(request.key, tick, "skipped")
            self._say(f"{label}  skipped: the run before is still going")
            return
        if schedule.overlap == "replace":
            for pid in filter(None, running.values()):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        run = start_tick(self._ledger, request, label, tick, self._flags)
        self.runs.append(run)
        self._say(f"{label}  started; its output is in {run.log}")


def _forbids_overlap(schedule: ScheduleSpec) -> bool:
    return schedule.overlap in (None, "skip")


_POLL_SECONDS = 0.05


def backfill(
    ledger: Ledger,
    request: Request,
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
    runs: list[TickRun] = []

    def finish(tick: datetime, status: str, run_id: str | None, reason: str) -> None:
        label = tick_facts(tick, zone)["time"]
        results[tick] = {"tick": label, "status": status, "run": run_id, "reason": reason}
        say(outcome_line(label, status, run_id, reason))

    def collect() -> None:
        for run in pop_ended(runs):
            finish(run.tick, *run.outcome(ledger))
            warning = run.warning()
            if warning:
                result = results[run.tick]
                result["warning"] = warning
                say(f"{result['tick']}  warning: {warning}")

    def start_or_skip(tick: datetime) -> None:
        status, earlier_run = ledger.outcome(request.key, tick)
        if status == "succeeded" and not again:
            finish(tick, "skipped", earlier_run, "it has already succeeded")
        elif int(tick.timestamp()) in ledger.running(request.key):
            finish(tick, "skipped", None, "it is running elsewhere")
        else:
            runs.append(start_tick(ledger, request, "", tick, flags))

    try:
        while waiting or runs:
            collect()
            if waiting and len(runs) < parallel:
                with ledger.turn():
                    start_or_skip(waiting.pop(0))
            else:
                time.sleep(_POLL_SECONDS)
    finally:
        stop_all(runs)
    return [results[tick] for tick in ticks]
