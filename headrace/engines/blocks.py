"""Examples in blocks, which keep arrays from one pass to the next, so that no process holds a whole column.

The functions at the end answer questions about all the examples that share a key, wherever they lie. Each block first
sums up its own examples to one row for each key, so that a very common key fills no partition.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from headrace.engines.engine import LOCAL, PARTITION, Engine, Item, Merge, Partition, Result
from headrace.engines.kept import KeptArray, KeptFrame

_Kept = dict[str, KeptArray | KeptFrame]


class Block:
    """Consecutive examples. `block.keep("keys", …)` keeps an array for later passes, and `block["keys"]` reads it.

    What work keeps outlives it only if the work was run by a method of `Blocks`.

    Attributes:
        number: Its position among the blocks.
        rows: Its examples' positions among all examples.
        kept: The handles on what it keeps, by name.
    """

    def __init__(self, number: int, rows: slice, kept: _Kept | None = None) -> None:
        self.number = number
        self.rows = rows
        self.kept = dict(kept or {})

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def positions(self) -> np.ndarray:
        """Each example's position among all examples."""
        return np.arange(self.rows.start, self.rows.stop)

    def __getitem__(self, name: str) -> np.ndarray:
        array = self.kept[name]
        assert isinstance(array, KeptArray)
        return array.read()

    def keep(self, name: str, values: np.ndarray | pl.DataFrame) -> None:
        """Keep an array or a frame for later passes."""
        self.kept[name] = KeptFrame.of(values) if isinstance(values, pl.DataFrame) else KeptArray(values)

    def kept_frame(self, name: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read a frame that was kept, with all columns or with these."""
        frame = self.kept[name]
        assert isinstance(frame, KeptFrame)
        return frame.read(columns)

    def release(self) -> None:
        """Free the disk of all that the block keeps, in the last pass that reads it."""
        self.kept.clear()


Read = Callable[[Any], np.ndarray]  # from a block to a value for each of its examples
AnyBlock = TypeVar("AnyBlock", bound=Block, covariant=True)


class Blocks(Generic[AnyBlock]):
    """All the blocks of some data, and the engine that makes passes over them. `text` is for the progress bar.

    Attributes:
        each: The blocks, in order.
        rows: How many examples they have together.
    """

    def __init__(self, engine: Engine, blocks: Sequence[AnyBlock]) -> None:
        self.engine = engine
        self.each = blocks
        self.rows = sum(map(len, blocks))

    def map(self, work: Callable[[AnyBlock], Result], text: str = "") -> Iterator[Result]:
        """Yield what `work` returns for each block, in order."""
        return self.map_zip(lambda block, _: work(block), self._nothing(), text)

    def map_zip(
        self, work: Callable[[AnyBlock, Item], Result], items: Sequence[Item], text: str = ""
    ) -> Iterator[Result]:
        """Do what `map` does, but give the work each block's own item as well."""
        pairs = list(zip(self.each, items, strict=True))
        for number, (result, kept) in enumerate(self.engine.map(_telling_what_is_kept(work), pairs, text)):
            self._take(number, kept)
            yield result

    def reduce(self, work: Callable[[AnyBlock], Result], merge: Merge[Result], text: str = "") -> Result:
        """Return what `work` gives for the blocks, merged into one result, as `Engine.reduce` does."""
        return self.reduce_zip(lambda block, _: work(block), self._nothing(), merge, text)

    def reduce_zip(
        self, work: Callable[[AnyBlock, Item], Result], items: Sequence[Item], merge: Merge[Result], text: str = ""
    ) -> Result:
        """Do what `reduce` does, but give the work each block's own item as well."""

        def merge_both(earlier: tuple[Result, list[_Kept]], later: tuple[Result, list[_Kept]]) -> Any:
            return merge(earlier[0], later[0]), earlier[1] + later[1]

        pairs = list(zip(self.each, items, strict=True))
        result, kept = self.engine.reduce(_telling_what_is_kept(work), pairs, merge_both, text)
        self._take(0, kept)
        return result

    def run(self, work: Callable[[AnyBlock], object], text: str = "") -> None:
        """Do work on each block for the sake of what it keeps or writes."""
        deque(self.map(work, text), maxlen=0)

    def joined(self, read: Callable[[AnyBlock], np.ndarray]) -> np.ndarray:
        """Gather a whole array, for what cannot be done a block at a time."""
        return np.concatenate(list(self.map(read)))

    def _nothing(self) -> list[None]:
        return [None] * len(self.each)

    def _take(self, first: int, kept: list[_Kept]) -> None:
        for number, handles in enumerate(kept, first):
            self.each[number].kept.update(handles)


def _telling_what_is_kept(
    work: Callable[[Any, Item], Result],
) -> Callable[[tuple[Any, Item]], tuple[Result, list[_Kept]]]:
    """On a cluster, work changes only a copy of its block. So what it newly keeps is returned beside its result."""

    def telling(pair: tuple[Block, Item]) -> tuple[Result, list[_Kept]]:
        block, item = pair
        before = dict(block.kept)
        result = work(block, item)
        return result, [{name: handle for name, handle in block.kept.items() if before.get(name) is not handle}]

    return telling


def kept(name: str) -> Read:
    """Return what reads the array that each block keeps under this name."""
    return lambda block: block[name]


def kept_once(name: str, compute: Read) -> Read:
    """Return what reads an array that the first pass to need it computes and keeps, so that it takes no pass."""

    def read(block: Block) -> np.ndarray:
        if name in block.kept:
            return block[name]
        values = compute(block)
        block.keep(name, values)
        return values

    return read


def in_memory(**arrays: np.ndarray) -> Blocks[Block]:
    """Return arrays that are at hand as one block."""
    block = Block(0, slice(0, len(next(iter(arrays.values())))))
    for name, values in arrays.items():
        block.keep(name, values)
    return Blocks(LOCAL, [block])


def uniform_from(start: int, size: int) -> np.ndarray:
    """Return part of one endless row of random numbers, so that a sample does not depend on where blocks end."""
    return np.random.Generator(np.random.PCG64(0).advance(int(start))).random(size)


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
    return int(blocks.engine.reduce(lambda partition: partition.read()["key"].n_unique(), partitions, operator.add))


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
    answers = blocks.engine.repartition(answer, partitions, len(blocks.each))
    list(blocks.map_zip(lambda block, received: keep(block, received.read()), answers))


def _partition_by_key(blocks: Blocks[Block], summarise: Summarise) -> list[Partition]:
    """Bring together the blocks' summaries of each key. Keys are hashes, so the partitions are of about one size."""
    partitions = 1 + blocks.rows // _KEYS_IN_A_PARTITION

    def addressed(block: Block) -> pl.DataFrame:
        return summarise(block).with_columns((pl.col("key") % partitions).alias(PARTITION))

    return blocks.engine.repartition(addressed, blocks.each, partitions)
