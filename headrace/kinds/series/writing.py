"""Writing a series' splits: the table's blocks send their rows to the sorted parts, each of which writes a shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.datasets.keys import Keys
from headrace.datasets.shard_writer import Written
from headrace.datasets.splits import SPLITS, TRAIN
from headrace.datasets.writer import DatasetWriter
from headrace.engines.blocks import Read
from headrace.engines.exchange import Inbox, Receipt, inboxes, send
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.series.cutting import WindowCounts, covered_rows
from headrace.kinds.series.manifest import Window
from headrace.kinds.series.ordered import OrderedPart
from headrace.kinds.series.ordering import Arranged
from headrace.kinds.series.windows import window_keys
from headrace.kinds.table.features import Feature, encode
from headrace.kinds.table.roles import readable_rows
from headrace.storage.places import delete_folder

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Contents:
    """What is written, beside the table's own columns."""

    features: list[Feature]
    window: Window
    counts: WindowCounts
    keys: Read  # of the table's rows, as the next is
    source_rows: Read
    by_series: Arrays  # splits × series, for each window to have its own series'
    has_weights: bool
    fills_by_season: bool  # whether a filler has the label of a season before, where there is one


@dataclass(frozen=True)
class _Task:
    part: OrderedPart
    shard: int
    inbox: Inbox
    previous_key: Keys  # of the row before the part
    rows_before: np.ndarray  # stored ones, by split
    windows_before: np.ndarray
    runs: np.ndarray  # see `_runs`
    by_series: Arrays


def write_splits(table: TypedTable, writer: DatasetWriter, arranged: Arranged, contents: Contents) -> None:
    """A split stores each row that its windows touch. A window's start counts from the first, across shards."""
    rows, columns, features, counts = arranged.rows, table.columns, contents.features, contents.counts
    lookback, horizon, has_weights = contents.window.lookback, contents.window.horizon, contents.has_weights
    place, lengths = writer.shards(len(rows.each), rows.engine), _run_lengths(counts, lookback)
    fills_by_season = rows.has_fillers and contents.fills_by_season

    def write(task: _Task) -> Written:
        part, shard = task.part, place.new(task.shard)
        received, order = task.inbox.frame(), part["order"]
        keys, windows = np.append(task.previous_key, received["key"].to_numpy()[order]), part["windows"]
        source_rows, members = received["source_row"].to_numpy()[order], part.members
        for split, (name, is_stored) in enumerate(zip(SPLITS, covered_rows(part, lookback, horizon), strict=True)):
            if is_stored.any():
                chosen = received[order[is_stored]]
                frame = pl.DataFrame([chosen[str(at)].alias(column) for at, column in enumerate(columns)])
                if fills_by_season:
                    frame = _with_seasonal_fillers(frame, features[0].name, part, is_stored)
                shard.append(name, "features", encode(features, frame))
                if split != TRAIN:
                    shard.append_rows(name, readable_rows(columns, frame))
            by_row = ["values"] if split == TRAIN else ["values", "season_values", "season_lags"]
            firsts = np.flatnonzero(windows == split)
            first_windows, first_runs = task.runs[:, split, own := members[firsts]]
            ranks = task.windows_before[split] + np.arange(len(firsts)) - first_windows
            arrays = {each: part[each][is_stored] for each in by_row} | {
                "starts": task.rows_before[split] + is_stored.cumsum()[firsts] - 1 - lookback,
                "source_rows": source_rows[firsts],
                "keys": window_keys(keys, firsts + 1),
                "groups": (first_runs + ranks // lengths[split] + 1).astype(np.uint64),
                "series": part.series.start + own,
                **{array: each[split, own] for array, each in task.by_series.items()},
                **({"weights": part["weights"][firsts]} if has_weights else {}),
            }
            for array, values in arrays.items():
                shard.append(name, array, values)
        return shard.write()

    found = list(rows.map(lambda part: (covered_rows(part, lookback, horizon).sum(axis=1), part["rows"][-1])))
    stored, last_rows = map(np.array, zip(*found, strict=True))
    addressed, last_keys = _send_rows(table, arranged, contents, last_rows)
    previous_keys, runs = np.append(np.uint64(0), last_keys), _runs(counts, lengths)
    rows_before, windows_before = (each.cumsum(axis=0) - each for each in (stored, counts.by_part.T))
    tasks = [
        _Task(
            part,
            at,
            addressed[part.number],
            previous_keys[at : at + 1],
            rows_before[at],
            windows_before[at],
            runs[..., part.series],
            {name: each[:, part.series] for name, each in contents.by_series.items()},
        )
        for at, part in enumerate(rows.each)
    ]
    for written in rows.engine.map(write, tasks, "writing"):
        writer.add_shards(written)
    writer.counts |= dict(zip(SPLITS, counts.by_part.sum(axis=1).tolist(), strict=True))  # windows, and not rows


def _with_seasonal_fillers(frame: pl.DataFrame, label: str, part: OrderedPart, is_stored: np.ndarray) -> pl.DataFrame:
    earlier = np.where(part["fillers"], part["season_values"], np.nan)[is_stored]
    return frame.with_columns(pl.Series(label, earlier, nan_to_null=True).fill_null(frame[label]))


def _send_rows(
    table: TypedTable, arranged: Arranged, contents: Contents, wanted: np.ndarray
) -> tuple[list[Inbox], Keys]:
    """Each part's inbox, and the keys of the `wanted` rows."""
    columns, keys, source_rows = list(table.columns), contents.keys, contents.source_rows
    mail, frees_disk = arranged.rows.folder / "rows", table.blocks.engine.is_local

    def scatter(task: tuple[TableBlock, np.ndarray]) -> tuple[Receipt, Keys]:
        block, rows = task
        cells = [each.alias(str(at)) for at, each in enumerate(spelt_out(block.frame(columns)))]
        frame = pl.DataFrame({"key": (own := keys(block)), "source_row": source_rows(block)}).hstack(cells)
        receipt = send(mail, block.number, frame, block["parts"])
        if frees_disk:  # elsewhere the block may be worked on again
            delete_folder(block.folder)
        return receipt, own[rows - block.rows.start]

    rising, blocks = np.sort(wanted), table.blocks.each
    by_block = np.split(rising, np.searchsorted(rising, [each.rows.start for each in blocks[1:]]))
    found = table.blocks.engine.map(scatter, list(zip(blocks, by_block, strict=True)), "sorting")
    receipts, found_keys = zip(*found, strict=True)
    return inboxes(mail, receipts, arranged.sorting.parts), np.concatenate(found_keys)[np.searchsorted(rising, wanted)]


def _run_lengths(counts: WindowCounts, lookback: int) -> np.ndarray:
    """By split. Neighbouring windows err together, so intervals resample runs of them, which are the "groups"."""
    sizes = counts.by_part.sum(axis=1).tolist()
    return np.array([max(1, min(max(lookback, round(size ** (1 / 3))), size // 20)) for size in sizes])


def _runs(counts: WindowCounts, lengths: np.ndarray) -> np.ndarray:
    """How many windows, and how many runs, come before each series', as 2 × splits × series."""
    own = np.array([counts.by_series, -(-counts.by_series // lengths[:, None])])
    return np.asarray(own.cumsum(axis=-1) - own)
