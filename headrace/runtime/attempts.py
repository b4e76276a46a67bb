"""Attempts at a step: `retries`, `timeout`, a platform's request to stop, and the processes that attempts run in.

An attempt that may be timed or repeated runs in a fork, as do workers that stand or fall together. The caller must not
yet have run a TensorFlow op or a Polars query, or the forks hang.
"""

import ctypes
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.errors import HeadraceError, Stopped, Terminated
from headrace.graph.component import Component
from headrace.runtime.error_text import explain

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


GRACE_SECONDS = 3.0
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0
STOPPED_EXIT_CODE = 128 + signal.SIGTERM

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Retry:
    """The seconds to wait before a step's next attempt, and the note that tells the user of it."""

    pause: float
    note: str


def retry_after(attempt: int, retries: int, error: object) -> Retry | None:
    """Say what follows the failure of attempt number `attempt`, counted from 1. None means that it was the last."""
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
        """The seconds until the next signal is due, or None if there is no time limit."""
        return max(0.0, self.due - time.monotonic()) if self._seconds else None

    def signal_due(self) -> signal.Signals | None:
        """Return the signal to send to the attempt's processes now, if any: first SIGTERM, and later SIGKILL."""
        if time.monotonic() < self.due:
            return None
        due = signal.SIGKILL if self.error else signal.SIGTERM
        self.error = f"timed out after {self._seconds:g} s."
        self.due = time.monotonic() + GRACE_SECONDS
        return due


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into a `Stopped` error, so that a step that was stopped can be told from one that failed.

    A container's first process ignores SIGTERM unless it has a handler. A step that is already stopping is not
    interrupted. The chief hears of another worker's signal before it gets its own, and by then it may be uploading the
    checkpoint.
    """
    asked = False

    def stop(*_: object) -> None:
        nonlocal asked
        already = asked
        asked = True
        if not (already or _is_handling_a_stop()):
            raise Terminated("stopped by SIGTERM.")

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except (Exception, Terminated) as error:
        if isinstance(error, Stopped) or not asked:
            raise
        stopped = Stopped(str(error))
        stopped.exit_code = STOPPED_EXIT_CODE
        raise stopped from error
    finally:
        signal.signal(signal.SIGTERM, previous)


def run_forked(works: Sequence[Callable[[], Any]], component: Component, timeout: float | None = None) -> list[Any]:
    """Call each function in a process of its own, and return their results.

    The first failure ends the rest, and SIGTERM is passed on.
    """
    import multiprocessing
    from multiprocessing.connection import wait

    context = multiprocessing.get_context("fork")
    asked_to_stop = []
    processes = []
    pipes = []
    for work in works:
        reader, writer = context.Pipe(duplex=False)
        processes.append(context.Process(target=_serve, args=(work, component, writer)))
        processes[-1].start()
        writer.close()
        pipes.append(reader)

    def pass_on(*_: object) -> None:
        asked_to_stop.append(True)
        for process in processes:
            process.terminate()

    previous = signal.signal(signal.SIGTERM, pass_on)
    results: dict[int, Any] = {}
    deadline = Deadline(timeout)
    try:
        while len(results) < len(works):
            waiting = [pipe for number, pipe in enumerate(pipes) if number not in results]
            ready = wait(waiting, deadline.remaining)
            if not ready:
                if deadline.signal_due():
                    for process in processes:
                        process.terminate()
                    for process in processes:
                        process.join(deadline.remaining)
                    raise HeadraceError(deadline.error)
                continue
            number = next(number for number, pipe in enumerate(pipes) if pipe in ready)
            error, results[number] = _hear(pipes[number], processes[number])
            if error:
                who = f"worker {number}: " if len(works) > 1 else ""
                if asked_to_stop:  # the chief may still be saving a checkpoint
                    processes[0].join()
                raise (Stopped if asked_to_stop else HeadraceError)(who + error)
    finally:
        signal.signal(signal.SIGTERM, previous)
        for process in processes:
            process.kill()
            process.join()
    return [results[number] for number in range(len(works))]


def die_with_parent(number: int) -> None:
    """Have Linux send this process the signal `number` when its parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def explain_exit(code: int) -> str:
    """Say why a step has no result, from its process's exit code."""
    if code == -signal.SIGKILL:
        return "its process was killed (SIGKILL), most often because the machine ran out of memory."
    if code < 0:
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"its process crashed or was stopped ({name})."
    return f"its process exited with code {code} before the component returned."


def _is_handling_a_stop() -> bool:
    error = sys.exception()
    while error and not isinstance(error, Stopped):  # cleaning up may be handling an error of its own
        error = error.__context__
    return error is not None


def _hear(pipe: "Connection", process: Any) -> tuple[str | None, Any]:
    try:
        error, result = pipe.recv()
        return error, result
    except EOFError:
        process.join()
        return explain_exit(process.exitcode), None


def _serve(work: Callable[[], Any], component: Component, pipe: "Connection") -> None:
    die_with_parent(signal.SIGKILL)
    outcome: tuple[str | None, Any]
    try:
        outcome = (None, work())
    except BaseException as error:
        outcome = (explain(error, component), None)
        if not isinstance(error, HeadraceError | Terminated):
            traceback.print_exc()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    pipe.send(outcome)
    if outcome[0] is None:
        signal.pause()  # other workers may still talk to this one's TensorFlow server
    os._exit(0)
