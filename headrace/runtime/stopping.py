"""Ending a compiled step that its platform asks to stop, so that it can be told from one that failed."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Stopped

STOPPED_EXIT_CODE = 128 + signal.SIGTERM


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
