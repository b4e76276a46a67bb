import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Side = Callable[[], float]
BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Pair:
    work: str
    baseline: str
    target: float | None  # how many times as fast as the baseline Headrace should be
    # Given a scratch folder, makes the data and returns Headrace's side and the baseline's.
    prepare: Callable[[Path], tuple[Side, Side]]
    unit: str = "examples/s"  # or "s", where less is better
    obstacle: Callable[[], str | None] = lambda: None  # why it cannot be measured on this machine


def timed(command: list[object], folder: Path) -> tuple[float, str]:
    """A command's seconds, and what it printed."""
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return time.perf_counter() - began, done.stdout
