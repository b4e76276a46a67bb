"""Engines.

The rows that `Engine.repartition` has brought together, as one Arrow file for each partition.

Work on many items at once, in order and in bounded memory.

Threads suffice: decoding, reading, NumPy and Polars all release the interpreter's lock.

The Engine: what applies a function to each block of data, and brings the rows of one key together.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import pyarrow
import pyarrow.ipc

from headrace import events
from headrace.runtime.machine import usable_memory
from headrace.storage.paths import AnyPath, delete_folder

PARTITION = "partition"
"""The column that says where each row is to go. It holds numbers from 0."""

# In Arrow's newer layout for text, a slice of a column may take the whole column's characters along.
FLAT_TEXT = pl.CompatLevel.oldest()


@dataclass(frozen=True)
class Partition:
    """The rows that were sent to one number, in the order of their blocks and of the rows in each block."""

    number: int
    file: AnyPath

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows, with all columns or with these."""
        is_local = isinstance(self.file, Path)
        tables = []
        with pyarrow.memory_map(os.fsencode(str(self.file))) if is_local else _in_memory(self.file) as source:
            while source.tell() < source.size():  # each block may have added a stream of its own
                table = pyarrow.ipc.open_stream(source).read_all()
                tables.append(table.select(columns) if columns else table)
        return pl.DataFrame(pyarrow.concat_tables(tables).combine_chunks())


def as_stream(rows: pl.DataFrame) -> bytes:
    """Return the rows in the form that a partition's file holds."""
    return rows.write_ipc_stream(None, compat_level=FLAT_TEXT).getvalue()


def _in_memory(file: AnyPath) -> pyarrow.BufferReader:
    return pyarrow.BufferReader(file.read_bytes())


_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_BYTES_FOR_A_THREAD = 400 << 20


@cache
def usable_cores() -> int:
    """Polars counts those that a container is given. A container with little memory uses fewer."""
    return max(1, min(pl.thread_pool_size(), usable_memory() // _BYTES_FOR_A_THREAD))


def in_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, pool: Executor | None = None
) -> Iterator[_Result]:
    """Without a `pool`, it starts threads of its own."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[_Result]] = deque()
    with nullcontext(pool) if pool else ThreadPoolExecutor(threads) as running:
        try:
            for item in items:
                pending.append(running.submit(work, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([each for each in pending if not each.cancel()])


def read_ahead(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The next block is read, and unpacked, while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine:
    """Works on blocks in threads. A subclass may run `work` on another machine, more than once, and in any order.

    So `work` changes nothing but files that it writes whole, says nothing to the user, and holds and returns little.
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

    def map_each(
        self, work: Callable[[Item], Result], items: Sequence[Item], text: str = "", per_block: int = 64
    ) -> Iterator[Result]:
        """Do what `map` does for many small items, such as files, by making blocks of them."""
        if self.is_local:  # a thread costs little, so that even a few items keep every core busy
            per_block = max(1, min(per_block, len(items) // (8 * usable_cores())))
        blocks = [items[start : start + per_block] for start in range(0, len(items), per_block)]
        return chain.from_iterable(self.map(lambda block: list(map(work, block)), blocks, text))

    def repartition(
        self,
        rows_of: Callable[[Item], pl.DataFrame],
        blocks: Sequence[Item],
        count: int,
        folder: AnyPath,
        text: str = "",
    ) -> list[Partition]:
        """Bring the blocks' rows together by their column `PARTITION`, and return the partitions that have any.

        Args:
            rows_of: Gives a block's rows, with the same types for every block. It should only fetch and label them:
                whatever can find fault with the data belongs in an earlier `map`.
            blocks: What `rows_of` is given.
            count: The number of partitions, which each row's is below.
            folder: A new scratch folder, for the partitions' files.
            text: What the progress bar says.
        """
        assert isinstance(folder, Path)

        # Polars' partitioned sink is no faster, and its buffers grow with the number of partitions.
        def cut(block: Item) -> dict[int, bytes]:
            pieces = rows_of(block).partition_by(PARTITION, as_dict=True, include_key=False)
            return {number: as_stream(rows) for (number,), rows in pieces.items()}

        folder.mkdir(parents=True)
        numbers = set[int]()
        for pieces in self.map(cut, blocks, text):
            numbers.update(pieces)
            for number, piece in pieces.items():
                with (folder / str(number)).open("ab") as file:
                    file.write(piece)
        return [Partition(number, folder / str(number)) for number in sorted(numbers)]

    def discard(self, folder: AnyPath) -> None:
        """Free the disk of a scratch folder that no later work reads."""
        delete_folder(folder)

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
