"""How patient transfers are, and how many run at once."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import wraps
from typing import ParamSpec, TypeVar

from headrace import events
from headrace.errors import HeadraceError

ATTEMPTS = 4
THREADS = 8
TIMEOUT_SECONDS = 30

_Arguments = ParamSpec("_Arguments")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Interrupted(HeadraceError):
    """A transfer that broke off, and may work when tried again."""


def retried(transfer: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @wraps(transfer)
    def patient(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        for attempt in range(ATTEMPTS - 1):
            try:
                return transfer(*args, **kwargs)
            except Interrupted:
                time.sleep(0.25 * 2**attempt)
        return transfer(*args, **kwargs)

    return patient


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], text: str) -> list[_Result]:
    """The first failure cancels all that has not started."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        futures = [pool.submit(work, item) for item in items]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            events.progress(done, len(futures), text)
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
