"""One tick, as a `headrace run --tick` of its own."""

import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from headrace.scheduling.ledger import Ledger
from headrace.scheduling.requests import Request


@dataclass
class TickRun:
    request: Request
    label: str
    tick: datetime
    process: subprocess.Popen[bytes]
    log: Path

    def outcome(self, ledger: Ledger) -> tuple[str, str | None, str]:
        """Once it has ended: its status, its run's id, and why it failed."""
        status, run = ledger.outcome(self.request.key, self.tick)
        if status in ("started", None):  # it was refused or killed, and could not say so itself
            ledger.record(self.request.key, self.tick, status := "failed")
        lines = self._lines() if status == "failed" else []
        said = [line for line in lines if line.startswith("error: ") or "  failed" in line] or lines[-1:]
        return str(status), run, " ".join(said[0].removeprefix("error: ").split()) if said else ""

    def warning(self) -> str:
        """That MLflow did not get the run, which nobody would otherwise see in a tick that succeeded."""
        return next(
            (line.removeprefix("warning: ") for line in self._lines() if line.startswith("warning: MLflow")), ""
        )

    def _lines(self) -> list[str]:
        try:
            return self.log.read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []


def start_tick(ledger: Ledger, request: Request, label: str, tick: datetime, flags: list[str]) -> TickRun:
    """Call it in the ledger's `turn`. The tick is marked first, so that it never starts twice."""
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


def stop_all(runs: list[TickRun]) -> None:
    for run in runs:
        run.process.terminate()
    for run in runs:
        run.process.wait()
