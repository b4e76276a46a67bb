"""How patient transfers are, and how many run at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from headrace import events

ATTEMPTS = 4
THREADS = 8
TIMEOUT_SECONDS = 30

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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
