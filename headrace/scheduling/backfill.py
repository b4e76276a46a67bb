"""Running the ticks of the past."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from headrace.graph.ticks import tick_facts
from headrace.scheduling.ledger import Ledger
from headrace.scheduling.requests import Request
from headrace.scheduling.starting import TickRun, start_tick, stop_all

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
    """Oldest first. One that fails does not stop the rest, and one that has succeeded is skipped."""
    results: dict[datetime, dict[str, Any]] = {}
    waiting, runs = list(ticks), list[TickRun]()

    def finish(tick: datetime, status: str, run: str | None, reason: str) -> None:
        results[tick] = {"tick": tick_facts(tick, zone)["time"], "status": status, "run": run, "reason": reason}
        say(f"{results[tick]['tick']}  {status}" + (f", run {run}" if run else "") + (f": {reason}" if reason else ""))

    try:
        while waiting or runs:
            for run in [each for each in runs if each.process.poll() is not None]:
                runs.remove(run)
                finish(run.tick, *run.outcome(ledger))
                if warning := run.warning():
                    results[run.tick]["warning"] = warning
                    say(f"{results[run.tick]['tick']}  warning: {warning}")
            if not waiting or len(runs) >= parallel:
                time.sleep(_POLL_SECONDS)
                continue
            with ledger.turn():
                status, earlier = ledger.outcome(request.key, tick := waiting.pop(0))
                if status == "succeeded" and not again:
                    finish(tick, "skipped", earlier, "it has already succeeded")
                elif int(tick.timestamp()) in ledger.running(request.key):
                    finish(tick, "skipped", None, "it is running elsewhere")
                else:
                    runs.append(start_tick(ledger, request, "", tick, flags))
    finally:
        stop_all(runs)
    return [results[tick] for tick in ticks]
