"""Ending a step that its platform asks to stop, so that it can be told from one that failed."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Stopped, Terminated

STOPPED_EXIT_CODE = 128 + signal.SIGTERM


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """A container's first process ignores SIGTERM unless it has a handler.

    A step that is already stopping is not interrupted. The chief hears of another worker's signal before it gets its
    own, and by then it may be uploading the checkpoint.
    """
    asked = False

    def stop(*_: object) -> None:
        nonlocal asked
        already, asked = asked, True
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


def _is_handling_a_stop() -> bool:
    error = sys.exception()
    while error and not isinstance(error, Stopped):  # cleaning up may be handling an error of its own
        error = error.__context__
    return error is not None
