"""The engine: what applies a function to each block of data, merges the results, and brings rows together by key.

This one works in threads, which suffice: decoding, reading, NumPy and Polars all release the interpreter's lock.
"""

import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.content import ScratchFile
from headrace.engines.kept import KeptFrame, as_stream, to_arrow
from headrace.runtime.machine import usable_memory
from headrace.storage.paths import AnyPath

PARTITION = "partition"
"""The column that says where each row is to go. It holds numbers from 0."""

_BYTES_FOR_A_THREAD = 400 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")
Merge = Callable[[Result, Result], Result]


@dataclass(frozen=True)
class Partition:
    """The rows that were sent to one number, in the order of their blocks and of the rows in each block."""

    number: int
    rows: KeptFrame

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows, with all columns or with these."""
        return self.rows.read(columns)


class Engine:
    """Works on blocks in threads. A subclass may run `work` on another machine, more than once, and in any order.

    So `work` changes nothing but files that it writes whole, says nothing to the user, and holds and returns little.
    It hands rows to later work as a `KeptFrame` or a `KeptArray`.
    """

    is_local = True

    def __init__(self, pool: Executor | None = None) -> None:
        self._pool = pool

    def map(self, work: Callable[[Item], Result], blocks: Sequence[Item], text: str = "") -> Iterator[Result]:
        """Yield what `work` returns for each block, in order. Of several errors, the first block's is raised.

        With `text`, it moves the progress bar.
        """
        for done, result in enumerate(self._map(work, blocks), 1):
            if text:
                events.progress(done, len(blocks), text)
            yield result

    def reduce(
        self, work: Callable[[Item], Result], blocks: Sequence[Item], merge: Merge[Result], text: str = ""
    ) -> Result:
        """Return what `work` gives for one or more blocks, merged into one result. On a cluster, the nodes merge.

        `merge` takes the result of some blocks and that of the next ones. It may change the first and return it.
        """
        return merge_in_pairs(self.map(work, blocks, text), merge)

    def map_each(
        self, work: Callable[[Item], Result], items: Sequence[Item], text: str = "", per_block: int = 64
    ) -> Iterator[Result]:
        """Do what `map` does for many small items, such as files, by making blocks of them."""
        if self.is_local:  # a thread costs little, so that even a few items keep every core busy
            per_block = max(1, min(per_block, len(items) // (8 * usable_cores())))
        blocks = [items[start : start + per_block] for start in range(0, len(items), per_block)]
        return chain.from_iterable(self.map(lambda block: list(map(work, block)), blocks, text))

    def repartition(
        self, rows_of: Callable[[Item], pl.DataFrame], blocks: Sequence[Item], count: int, text: str = ""
    ) -> list[Partition]:
        """Bring the blocks' rows together by their column `PARTITION`, and return the partitions that have any.

        Args:
            rows_of: Gives a block's rows, with the same types for every block. It should only fetch and label them:
                whatever can find fault with the data belongs in an earlier `map`.
            blocks: What `rows_of` is given.
            count: The number of partitions, which each row's is below.
            text: What the progress bar says.
        """

        # Polars' partitioned sink is no faster, and its buffers grow with the number of partitions.
        def cut(block: Item) -> dict[int, bytes]:
            rows = rows_of(block)
            numbers = rows[PARTITION].to_numpy().astype(np.min_scalar_type(count))  # small ones sort far quicker
            by_partition = rows.drop(PARTITION)[np.argsort(numbers, kind="stable")]
            table = to_arrow(by_partition, is_slice=True)
            streams = {}
            start = 0
            for number, size in enumerate(np.bincount(numbers).tolist()):
                if size:
                    streams[number] = as_stream(table.slice(start, size))
                start += size
            return streams

        files = defaultdict[int, ScratchFile](ScratchFile)
        for streams in self.map(cut, blocks, text):
            for number, stream in streams.items():
                files[number].append(stream)
        return [Partition(number, KeptFrame(files[number])) for number in sorted(files)]

    @contextmanager
    def scratch(self) -> Iterator[AnyPath]:
        """Give a folder that all work can write to and read from, and delete it afterwards."""
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            yield Path(folder)

    def reachable(self, place: AnyPath) -> AnyPath:
        """Return the place as work must name it. Work then fails clearly on a machine that cannot see it."""
        return place

    def _map(self, work: Callable[[Item], Result], blocks: Sequence[Item]) -> Iterator[Result]:
        return in_threads(work, blocks, max(1, min(usable_cores(), len(blocks))), self._pool)

    def __reduce__(self) -> Any:
        raise TypeError("work on a block must not hold its engine")


LOCAL = Engine()


@contextmanager
def on_threads() -> Iterator[Engine]:
    """Give an engine with the same threads for every pass. New ones would each keep an arena of malloc's."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        yield Engine(pool)


def merge_in_pairs(results: Iterable[Result], merge: Merge[Result]) -> Result:
    """Merge results as a knockout tournament: the first two, the next two, then those pairs, and so on.

    Any run of 2, 4, 8… that starts at a multiple of its length can be merged elsewhere first, with the same outcome to
    the last bit. So the outcome depends neither on the engine nor on the size of a cluster.
    """
    waiting: list[Result] = []  # of ever shorter runs
    for seen, result in enumerate(results, 1):
        while seen % 2 == 0:
            result = merge(waiting.pop(), result)
            seen //= 2
        waiting.append(result)
    merged = waiting.pop()
    while waiting:
        merged = merge(waiting.pop(), merged)
    return merged


@cache
def usable_cores() -> int:
    """Return how many threads may work at once: one for each of the container's cores that it has the memory for."""
    return max(1, min(pl.thread_pool_size(), usable_memory() // _BYTES_FOR_A_THREAD))


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, pool: Executor | None = None
) -> Iterator[Result]:
    """Yield what `work` returns for each item, in order, with only a few results held at once.

    Without a `pool`, it starts threads of its own.
    """
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with nullcontext(pool) if pool else ThreadPoolExecutor(threads) as running:
        try:
            for item in items:
                pending.append(running.submit(work, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


def read_ahead(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the blocks, and have the next one read and unpacked while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block
