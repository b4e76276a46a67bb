"""Writing the shards of a dataset whose examples are files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from headrace.datasets.marks import with_splits
from headrace.datasets.shard_writer import ShardWriter, Written
from headrace.datasets.splits import UNUSED, Splits
from headrace.datasets.writer import DatasetWriter
from headrace.engines.engine import Engine, Item, Result
from headrace.kinds.files.blocks import Reader, map_blocks, rows_of

SHARD_BYTES = 64 << 20  # the most, of all three splits together


@dataclass(frozen=True)
class Facts:
    """What is stored of each file apart from its content. Those that are in no split leave only their marks."""

    splits: Splits
    arrays: dict[str, np.ndarray]
    rows: pl.DataFrame
    marks: np.ndarray

    def __getitem__(self, own: slice) -> "Facts":
        arrays = {name: values[own] for name, values in self.arrays.items()}
        return Facts(self.splits[own], arrays, rows_of(self.rows, own), self.marks[:, own])


def write_shards(
    writer: DatasetWriter,
    engine: Engine,
    facts: Facts,
    sizes: np.ndarray,
    block_of: Callable[[np.ndarray], Item],
    fill: Callable[[Reader, ShardWriter, Splits, Item], Result],
    text: str = "writing",
) -> Iterator[Result]:
    """`sizes` has about the bytes that each file will take.

    `block_of` runs here: from the positions of a shard's examples, it gives what `fill` needs to add their content.
    """
    used = facts.splits != UNUSED
    shards = _cut(np.where(used, sizes, 0))
    place = writer.shards(len(shards), engine)

    def write(reader: Reader, numbered: tuple[int, Facts, Item]) -> tuple[Written, Result]:
        number, own, block = numbered
        shard = place.new(number)
        result = fill(reader, shard, own.splits[own.splits != UNUSED], block)
        shard.add(own.splits, own.arrays, own.rows)
        shard.append("train", "marks", with_splits(own.marks, own.splits))
        return shard.write(), result

    blocks = [(at, facts[own], block_of(own.start + np.flatnonzero(used[own]))) for at, own in enumerate(shards)]
    for written, result in map_blocks(engine, write, blocks, text):
        writer.add_shards(written)
        yield result


def _cut(sizes: np.ndarray) -> list[slice]:
    """Into shards of about one size, each with at least one example."""
    total, stored = int(sizes.sum()), np.flatnonzero(sizes)
    numbers = (np.cumsum(sizes) - sizes)[stored] // -(-total // -(-total // SHARD_BYTES))
    firsts = stored[1:][np.diff(numbers) > 0].tolist()
    return [slice(*each) for each in pairwise([0, *firsts, len(sizes)])]
