"""Work on many files at once, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from headrace import events

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_order(work: Callable[[_Item], _Result], items: Sequence[_Item], text: str) -> Iterator[_Result]:
    """Threads suffice: decoding, resizing and reading all release the interpreter's lock."""
    threads = min(32, os.cpu_count() or 1) + 1
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, item in enumerate(items):
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
                events.progress(number - len(pending), len(items), text)
        while pending:
            yield pending.popleft().result()
