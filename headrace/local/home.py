"""The folder that holds all local state."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def plain_name(step: str) -> str:
    """train[0] as train.0, which no shell or library takes for a pattern."""
    return step.replace("[", ".").rstrip("]")


class Home:
    """
    history.sqlite
    schedules.sqlite, ticks/ this machine's schedules, and locks that running ticks hold
    runs/RUN/STEP/OUTPUT     artifacts, which appear by one rename and are never changed
    logs/RUN/STEP.log
    checkpoints/KEY/         what an unfinished step has saved for its next attempt
    given/FINGERPRINT/       a data frame or a function that a run was given
    work/RUN/                what is still being written, and a lock that the live runner holds
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(os.path.abspath(Path(root or os.environ.get("HEADRACE_HOME") or ".headrace").expanduser()))
        self.history = self.root / "history.sqlite"

    def outputs(self, run: str, step: str) -> Path:
        return self.root / "runs" / run / plain_name(step)

    def log(self, run: str, step: str) -> Path:
        return self.root / "logs" / run / f"{plain_name(step)}.log"

    def checkpoints(self, key: str) -> Path:
        return self.root / "checkpoints" / key

    def given(self, fingerprint: str) -> Path:
        return self.root / "given" / fingerprint

    def work(self, run: str) -> Path:
        return self.root / "work" / run

    @contextmanager
    def working_on(self, run: str) -> Iterator[None]:
        """Mark a run as alive, and clear what killed runs left unfinished."""
        (self.root / "work").mkdir(parents=True, exist_ok=True)
        with (self.root / "work.lock").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # or another runner could sweep this folder before it is locked
            for other in (self.root / "work").iterdir():
                if not self.is_alive(other.name):
                    shutil.rmtree(other, ignore_errors=True)
            self.work(run).mkdir()
            lock = (self.work(run) / ".lock").open("w")
            fcntl.flock(lock, fcntl.LOCK_EX)
        with lock:
            try:
                yield
            finally:
                shutil.rmtree(self.work(run), ignore_errors=True)

    @contextmanager
    def stable(self, exclusive: bool = False) -> Iterator[None]:
        """Nothing is pruned between a runner finding a cached result and recording that it uses it."""
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / "prune.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    def is_alive(self, run: str) -> bool:
        try:
            with (self.work(run) / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False
