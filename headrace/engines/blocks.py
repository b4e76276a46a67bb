"""Blocks of examples.

Arrays with a value for each example, kept block by block, so that no process holds one whole.

Questions about all the examples that share a key, wherever they lie.

Each block first sums up its own examples to one row for each key, so that a very common key fills no partition.
"""

import io
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from headrace.engines.engine import LOCAL, PARTITION, Engine, Partition, Result
from headrace.storage.paths import AnyPath, write_file

_HEADER = re.compile(rb"'descr': '(.+?)', .*?'shape': \((.*?)\).*?\n")


class Block:
    """Consecutive examples. `block.keep("keys", …)` keeps an array for later passes, and `block["keys"]` reads it.

    A pass may run twice, so it must not write an array that it reads.
    """

    def __init__(self, number: int, rows: slice, folder: AnyPath | None) -> None:
        self.number, self.rows, self.folder = number, rows, folder
        self._held: dict[str, np.ndarray] = {}  # where it has no folder

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def positions(self) -> np.ndarray:
        """Among all examples."""
        return np.arange(self.rows.start, self.rows.stop)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._held[name] if self.folder is None else read_array(self.folder / f"{name}.npy")

    def keep(self, name: str, values: np.ndarray) -> None:
        if self.folder is None:
            self._held[name] = values
        else:
            write_file(self.folder / f"{name}.npy", *as_npy(values))


Read = Callable[[Any], np.ndarray]  # from a block to a value for each of its examples
AnyBlock = TypeVar("AnyBlock", bound=Block, covariant=True)


class Blocks(Generic[AnyBlock]):
    def __init__(self, engine: Engine, blocks: Sequence[AnyBlock]) -> None:
        self.engine, self.each = engine, blocks
        self.rows = sum(map(len, blocks))

    def map(self, work: Callable[[AnyBlock], Result], text: str = "") -> Iterator[Result]:
        return self.engine.map(work, self.each, text)

    def run(self, work: Callable[[AnyBlock], object], text: str = "") -> None:
        deque(self.map(work, text), maxlen=0)

    def joined(self, read: Callable[[AnyBlock], np.ndarray]) -> np.ndarray:
        """A whole array, for what cannot be done a block at a time."""
        return np.concatenate(list(self.map(read)))


def kept(name: str) -> Read:
    return lambda block: block[name]


def in_memory(**arrays: np.ndarray) -> Blocks[Block]:
    """Arrays that are at hand, as one block."""
    block = Block(0, slice(0, len(next(iter(arrays.values())))), None)
    for name, values in arrays.items():
        block.keep(name, values)
    return Blocks(LOCAL, [block])


def uniform_from(start: int, size: int) -> np.ndarray:
    """A stretch of one endless row of random numbers, so that a sample does not depend on where blocks end."""
    return np.random.Generator(np.random.PCG64(0).advance(int(start))).random(size)


def as_npy(values: np.ndarray) -> tuple[bytes, memoryview]:
    """A .npy file's header and content."""
    header, values = io.BytesIO(), np.ascontiguousarray(values)
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue(), values.reshape(-1).view(np.uint8).data


def read_array(file: AnyPath) -> np.ndarray:
    """What `as_npy` gave, read-only. NumPy's reader parses Python, which is not safe in 3.11's threads."""
    content = file.read_bytes()
    header = _HEADER.search(content)
    assert header
    shape = [int(size) for size in header[2].split(b",") if size.strip()]
    return np.frombuffer(content, header[1].decode(), offset=header.end()).reshape(shape)


_KEYS_IN_A_PARTITION = 1_000_000

# From a block to a frame with a row for each of its keys, in the column "key".
Summarise = Callable[[Block], pl.DataFrame]


def count_distinct(blocks: Blocks[Block], keys: Read) -> int:
    """Return how many different keys the examples have."""

    def summarise(block: Block) -> pl.DataFrame:
        return pl.Series("key", keys(block)).unique().to_frame()

    if len(blocks.each) == 1:
        return summarise(blocks.each[0]).height
    partitions = _partition_by_key(blocks, summarise)
    return sum(blocks.engine.map(lambda partition: partition.read()["key"].n_unique(), partitions))


def lowest_by_key(blocks: Blocks[Block], keys: Read, values: Read, result: str) -> None:
    """Have each block keep as `result` the lowest value among the examples with each one's key."""

    def summarise(block: Block) -> pl.DataFrame:
        examples = pl.DataFrame({"key": keys(block), "value": values(block).astype(np.int64)})
        return examples.group_by("key").min()

    _answer_by_key(blocks, keys, summarise, pl.col("value").min().over("key"), pl.col("answer"), result)


def count_earlier(blocks: Blocks[Block], keys: Read, result: str) -> None:
    """Have each block keep as `result` how many earlier examples have each one's key."""

    def summarise(block: Block) -> pl.DataFrame:
        return pl.DataFrame({"key": keys(block)}).group_by("key").agg(examples=pl.len().cast(pl.Int64))

    in_earlier_blocks = pl.col("examples").cum_sum().over("key") - pl.col("examples")
    in_this_block = pl.int_range(pl.len()).over("key")
    _answer_by_key(blocks, keys, summarise, in_earlier_blocks, pl.col("answer") + in_this_block, result)


def _answer_by_key(
    blocks: Blocks[Block], keys: Read, summarise: Summarise, across_blocks: pl.Expr, for_examples: pl.Expr, result: str
) -> None:
    """Compute `across_blocks` on the summaries of all blocks, and have each block keep `for_examples` as `result`.

    That second expression sees the block's examples, with their "key" and the first expression's "answer".
    """

    def keep(block: Block, answers: pl.DataFrame) -> None:
        examples = pl.DataFrame({"key": keys(block)}).join(answers, on="key", how="left", maintain_order="left")
        block.keep(result, examples.select(for_examples).to_series().to_numpy())

    if len(blocks.each) == 1:
        blocks.run(lambda block: keep(block, summarise(block).select("key", answer=across_blocks)))
        return

    def answer(partition: Partition) -> pl.DataFrame:
        return partition.read().select("key", pl.col("block").alias(PARTITION), answer=across_blocks)

    partitions = _partition_by_key(blocks, lambda block: summarise(block).with_columns(block=block.number))
    answers = blocks.engine.repartition(answer, partitions, len(blocks.each), _new_folder(blocks))
    answered = list(zip(blocks.each, answers, strict=True))
    list(blocks.engine.map(lambda pair: keep(pair[0], pair[1].read()), answered))


def _partition_by_key(blocks: Blocks[Block], summarise: Summarise) -> list[Partition]:
    """Bring together the blocks' summaries of each key. Keys are hashes, so the partitions are of about one size."""
    partitions = 1 + blocks.rows // _KEYS_IN_A_PARTITION

    def addressed(block: Block) -> pl.DataFrame:
        return summarise(block).with_columns((pl.col("key") % partitions).alias(PARTITION))

    return blocks.engine.repartition(addressed, blocks.each, partitions, _new_folder(blocks))


def _new_folder(blocks: Blocks[Block]) -> AnyPath:
    first_folder = blocks.each[0].folder
    assert first_folder, "only a single block is held in memory"
    return first_folder.parent / uuid.uuid4().hex
