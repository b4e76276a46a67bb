"""Writing a series' splits: blocks send their rows to shards, each of which is a stretch of the sorted rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.datasets.shard_writer import Written
from headrace.datasets.writer import DatasetWriter
from headrace.engines.exchange import Inbox, Receipt, inboxes, send
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.features import Feature, encode
from headrace.kinds.table.roles import readable_rows


@dataclass(frozen=True)
class StoredSplit:
    """A window's start counts from the split's first stored row, so it may reach into later shards."""

    rows: np.ndarray  # those that are stored, by their places among the sorted rows
    starts: np.ndarray  # of the windows, likewise
    by_row: dict[str, np.ndarray]
    by_window: dict[str, np.ndarray]

    def between(self, first: int, stop: int) -> "StoredSplit":
        rows, windows = (slice(*np.searchsorted(each, [first, stop])) for each in (self.rows, self.starts))
        return StoredSplit(
            self.rows[rows],
            self.starts[windows],
            {name: each[rows] for name, each in self.by_row.items()},
            {name: each[windows] for name, each in self.by_window.items()},
        )


def write_splits(
    table: TypedTable, writer: DatasetWriter, features: list[Feature], order: np.ndarray, splits: dict[str, StoredSplit]
) -> None:
    """`order` is each sorted row's place in the table."""
    engine, columns, shards = table.blocks.engine, table.columns, len(table.blocks.each)
    place, size = writer.shards(shards, engine), -(-len(order) // shards)
    places = np.full(table.rows, -1)
    for split in splits.values():
        places[order[split.rows]] = split.rows

    def scatter(placed: tuple[TableBlock, np.ndarray]) -> Receipt:
        block, own = placed
        cells = [each.alias(str(at)) for at, each in enumerate(spelt_out(block.frame(list(columns))))]
        return send(folder, block.number, pl.DataFrame([pl.Series("place", own), *cells]), own // size)

    def write(task: tuple[int, Inbox, dict[str, StoredSplit]]) -> Written:
        number, inbox, own = task
        shard, pieces = place.new(number), inbox.frames()
        received = pl.concat(pieces).sort("place") if pieces else pl.DataFrame()
        for name, split in own.items():
            if len(split.rows):
                chosen = received[np.searchsorted(received["place"].to_numpy(), split.rows)]
                frame = pl.DataFrame([chosen[str(at)].alias(column) for at, column in enumerate(columns)])
                shard.append(name, "features", encode(features, frame))
                if name != "train":
                    shard.append_rows(name, readable_rows(columns, frame))
            for array, values in (split.by_row | split.by_window).items():
                shard.append(name, array, values)
        return shard.write()

    with engine.scratch() as folder:
        receipts = engine.map(scatter, [(block, places[block.rows]) for block in table.blocks.each], "sorting")
        tasks = [
            (at, inbox, {name: each.between(at * size, (at + 1) * size) for name, each in splits.items()})
            for at, inbox in enumerate(inboxes(folder, receipts, shards))
        ]
        for written in engine.map(write, tasks, "writing"):
            writer.add_shards(written)
    writer.counts |= {name: len(split.starts) for name, split in splits.items()}  # windows, and not rows
