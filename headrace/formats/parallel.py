"""Work on many items at once, in order and in bounded memory.

Threads suffice: decoding, reading, NumPy and Polars all release the interpreter's lock.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from headrace import events

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_BLOCK_THREADS = min(4, os.cpu_count() or 1)


def map_in_order(work: Callable[[_Item], _Result], items: Sequence[_Item], text: str) -> Iterator[_Result]:
    """For many small items, such as files."""
    threads = min(32, os.cpu_count() or 1) + 1
    for number, result in enumerate(_mapped(work, items, threads, 4 * threads)):
        yield result
        events.progress(number, len(items), text)


def map_blocks(work: Callable[[_Item], _Result], blocks: Iterable[_Item]) -> Iterator[_Result]:
    """For large items, of which few may be held at a time."""
    return _mapped(work, blocks, _BLOCK_THREADS, _BLOCK_THREADS)


def read_ahead(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The next block is read, and unpacked, while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def block_workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_BLOCK_THREADS)


def _mapped(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, ahead: int) -> Iterator[_Result]:
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
