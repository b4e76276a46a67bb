"""`retries` and `timeout`, for the local runner and for a compiled step alike."""

import math
import signal
import time
from dataclasses import dataclass

GRACE_SECONDS = 3.0
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0


@dataclass(frozen=True)
class Retry:
    pause: float
    note: str


def retry_after(attempt: int, retries: int, error: object) -> Retry | None:
    """What follows the failure of attempt number `attempt`, from 1. None if that was the last."""
    if attempt > retries:
        return None
    pause = min(_FIRST_PAUSE_SECONDS * 2 ** (attempt - 1), _LONGEST_PAUSE_SECONDS)
    return Retry(pause, f"attempt {attempt} of {retries + 1} failed, trying again: {error}")


class Deadline:
    """One attempt's time limit, from now. An attempt that is over it is asked to stop, and later killed."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self.due = time.monotonic() + seconds if seconds else math.inf
        self.error: str | None = None  # once it has passed

    @property
    def remaining(self) -> float | None:
        return max(0.0, self.due - time.monotonic()) if self._seconds else None

    def signal_due(self) -> signal.Signals | None:
        """What to send to the attempt's processes now, if anything."""
        if time.monotonic() < self.due:
            return None
        due = signal.SIGKILL if self.error else signal.SIGTERM
        self.error, self.due = f"timed out after {self._seconds:g} s.", time.monotonic() + GRACE_SECONDS
        return due
