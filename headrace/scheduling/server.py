"""Starting each schedule's ticks as they come."""

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import chdir, suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from headrace.errors import HeadraceError
from headrace.graph.spec import ScheduleSpec
from headrace.graph.ticks import tick_facts, ticks_after
from headrace.scheduling.ledger import Ledger
from headrace.scheduling.requests import Request
from headrace.scheduling.starting import TickRun, start_tick, stop_all

GRACE = timedelta(minutes=2)  # without catch_up, a tick that is found later than this was missed
_RELOAD_SECONDS = 20.0


class Server:
    """`requests` is asked each time, so that schedules can come and go while it serves."""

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
        self._loaded: dict[str, tuple[float, ScheduleSpec | None]] = {}
        self._complaints: dict[str, str] = {}
        self.runs: list[TickRun] = []

    def serve(self) -> None:
        try:
            while True:
                self.poll(datetime.now(UTC))
                time.sleep(1 - time.time() % 1)
        finally:
            stop_all(self.runs)
            self.collect()

    def poll(self, now: datetime) -> None:
        self.collect()
        for name, request in self._requests().items():
            try:
                if schedule := self._schedule(request):
                    with self._ledger.turn():
                        self._start_due(name, request, schedule, now)
                    self._complaints.pop(name, None)
            except (HeadraceError, OSError) as error:  # one broken schedule must not stop the others
                if self._complaints.get(name) != str(error):
                    self._say(f"{name}  cannot be started: {error}")
                self._complaints[name] = str(error)

    def collect(self) -> None:
        for run in [each for each in self.runs if each.process.poll() is not None]:
            self.runs.remove(run)
            status, id, reason = run.outcome(self._ledger)
            self._say(f"{run.label}  {status}" + (f", run {id}" if id else "") + (f": {reason}" if reason else ""))
            if warning := run.warning():
                self._say(f"{run.label}  warning: {warning}")

    def _schedule(self, request: Request) -> ScheduleSpec | None:
        """The file is read again now and then, so an edit needs no restart."""
        if time.monotonic() >= self._loaded.get(key := request.dump(), (0.0, None))[0]:
            self._loaded[key] = time.monotonic() + _RELOAD_SECONDS, None
            with chdir(request.folder):
                self._loaded[key] = self._loaded[key][0], request.schedule()[1]
        return self._loaded[key][1]

    def _start_due(self, name: str, request: Request, schedule: ScheduleSpec, now: datetime) -> None:
        ledger, key = self._ledger, request.key
        if (since := ledger.cursor(key)) is None or (schedule.paused and now - since > GRACE):
            ledger.advance(key, since := now)
        if schedule.paused:
            return
        if not schedule.catch_up and (missed := next(ticks_after(schedule, since), now)) < now - GRACE:
            self._say(
                f"{name}  missed the ticks from {tick_facts(missed, schedule.timezone)['time']} on; "
                "`headrace backfill` runs them"
            )
            ledger.advance(key, since := now - GRACE)
        due = list(takewhile(lambda tick: tick <= now, ticks_after(schedule, since)))
        for tick in due if schedule.catch_up else due[-1:]:
            label, running = f"{name}  {tick_facts(tick, schedule.timezone)['time']}", ledger.running(key)
            if ledger.outcome(key, tick)[0] is None:
                if running and schedule.catch_up and (schedule.overlap in (None, "skip") or now - tick > GRACE):
                    return  # it waits its turn
                if running and schedule.overlap == "replace":
                    for pid in filter(None, running.values()):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGTERM)
                if running and schedule.overlap in (None, "skip"):
                    ledger.record(key, tick, "skipped")
                    self._say(f"{label}  skipped: the run before is still going")
                else:
                    self.runs.append(start_tick(ledger, request, label, tick, self._flags))
                    self._say(f"{label}  started; its output is in {self.runs[-1].log}")
            ledger.advance(key, tick)
