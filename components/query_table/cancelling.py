"""Cancelling a query that its step leaves behind, however the step ends.

A step that is killed runs no code, so a small process of its own session waits beside it. That watcher reads what to
call from a pipe, and calls it if the pipe closes before the watcher is dismissed.
"""

import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from headrace import events
from headrace.errors import shorten
from headrace.storage.store import without_secrets


class RunningQuery:
    """A query on a server, from when it has `started`."""

    def __init__(self) -> None:
        self._name = ""
        self._cancel: Callable[[], None] | None = None
        self._watcher = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import watch; watch()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def started(self, name: str, cancel: Callable[[], None]) -> None:
        """Record the query's `name` for messages, and the function that cancels it, which must be fit for pickling."""
        self._name = name
        self._cancel = cancel
        assert self._watcher.stdin
        with suppress(BrokenPipeError):  # the query can do without a watcher that has died
            self._watcher.stdin.write(pickle.dumps((name, cancel)))

    def cancel(self) -> None:
        """Cancel the query if it has started, and only warn if that fails."""
        if self._cancel:
            _try_to_cancel(self._name, self._cancel)

    def dismiss_watcher(self) -> None:
        """End the watcher without letting it cancel the query."""
        with self._watcher:
            self._watcher.kill()


@contextmanager
def cancelling() -> Iterator[RunningQuery]:
    """Cancel the query unless the block runs to its end."""
    query = RunningQuery()

    def cancel_and_end(*_: object) -> None:
        query.cancel()
        query.dismiss_watcher()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    # In a container the watcher ends with the step, so SIGTERM must not end the step before it has cancelled.
    is_main_thread = threading.current_thread() is threading.main_thread()
    ends_at_once = is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ends_at_once:
        signal.signal(signal.SIGTERM, cancel_and_end)
    try:
        yield query
    except BaseException:
        query.cancel()
        raise
    finally:
        query.dismiss_watcher()
        if ends_at_once:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def watch() -> None:
    """Run as the watcher: wait until the step's pipe closes, and then cancel its query."""
    with suppress(EOFError):
        name, cancel = pickle.load(sys.stdin.buffer)
        sys.stdin.buffer.read()
        _try_to_cancel(name, cancel)


def _try_to_cancel(name: str, cancel: Callable[[], None]) -> None:
    try:
        cancel()
    except Exception as error:  # it must not hide the reason why the step ended
        reason = shorten(without_secrets(str(error)), 300)
        events.warn(f"{name} may still be running, since it could not be cancelled: {reason}")
