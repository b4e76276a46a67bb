"""Ending a compiled step that its platform asks to stop, so that it can be told from one that failed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Stopped

STOPPED_EXIT_CODE = 128 + signal.SIGTERM
_WATCH_SECONDS = 0.2


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """A container's first process ignores SIGTERM unless it has a handler."""
    asked = False

    def stop(*_: object) -> None:
        nonlocal asked
        if not asked:  # a second signal must not cut the cleaning up short
            asked = True
            raise Stopped("stopped by SIGTERM.")

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except Exception as error:
        if not (asked or isinstance(error, Stopped)):
            raise
        stopped = Stopped(str(error))
        stopped.exit_code = STOPPED_EXIT_CODE
        raise stopped from error
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def stopping_with_parent() -> Iterator[None]:
    """Kubeflow's launcher dies of SIGTERM without passing it on, so its end stands for the signal.

    The kernel's own parent-death signal follows one thread, and Go ends threads as it likes.
    """
    parent, ended = os.getppid(), threading.Event()

    def watch() -> None:
        while not ended.wait(_WATCH_SECONDS):
            if os.getppid() != parent:
                for stream in (1, 2):  # the launcher read them, and a broken pipe would cost the checkpoint
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                os.kill(os.getpid(), signal.SIGTERM)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
