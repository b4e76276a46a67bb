"""Writing a series' splits: the table's rows follow their sort keys to the partitions, and each writes a shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.datasets.splits import SPLITS, TRAIN
from headrace.datasets.writer import DatasetWriter, ShardWriter, Written
from headrace.engines.blocks import Read
from headrace.engines.engine import Partition
from headrace.formats.tables.columns import Column, enums_as_text
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.series.histories import SeriesBlock, SortedTable
from headrace.kinds.series.manifest import Window
from headrace.kinds.series.splitting import WindowCounts, covered_rows
from headrace.kinds.series.windows import window_keys
from headrace.kinds.table.features import Feature, encode
from headrace.kinds.table.roles import readable_rows

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Contents:
    """What is written, beside the table's own columns.

    Attributes:
        keys: Reads each row's key from a block of the table.
        source_rows: Reads each row's position in its source.
        by_series: Arrays of splits × series. Each window gets the value of its split and series.
        fills_by_season: Whether a filler has the label of a season before, where there is one.
    """

    features: list[Feature]
    window: Window
    counts: WindowCounts
    keys: Read
    source_rows: Read
    by_series: Arrays
    has_weights: bool
    fills_by_season: bool


@dataclass(frozen=True)
class _Task:
    """One block's part of the writing. The arrays are splits × its series, and count across all blocks."""

    shard: int
    block: SeriesBlock
    partition: Partition
    rows_before: np.ndarray  # that are stored
    runs_before: np.ndarray  # see `_run_lengths`
    by_series: Arrays


@dataclass(frozen=True)
class _Layout:
    """What every task knows of the dataset."""

    columns: dict[str, Column]
    features: list[Feature]
    window: Window
    run_lengths: np.ndarray
    has_weights: bool
    fills_by_season: bool


def write_splits(table: TypedTable, writer: DatasetWriter, sorted_table: SortedTable, contents: Contents) -> None:
    """Write each split's windows, and every row that they touch. A window's start counts rows across the shards."""
    histories = sorted_table.histories
    counts = contents.counts
    run_lengths = _run_lengths(counts.windows.sum(axis=1), contents.window.lookback)
    fills_by_season = histories.has_fillers and contents.fills_by_season
    layout = _Layout(
        table.columns, contents.features, contents.window, run_lengths, contents.has_weights, fills_by_season
    )
    place = writer.shards(len(histories.each), histories.engine)

    def write(task: _Task) -> Written:
        shard = place.new(task.shard)
        _fill_shard(shard, task, layout)
        return shard.write()

    partitions = _send_rows(table, sorted_table, contents)
    rows_before = _totals_before(counts.covered)
    runs_before = _totals_before(-(-counts.windows // run_lengths[:, None]))
    tasks = [
        _Task(
            shard,
            block,
            partitions[block.number],
            rows_before[:, block.series],
            runs_before[:, block.series],
            {name: values[:, block.series] for name, values in contents.by_series.items()},
        )
        for shard, block in enumerate(histories.each)
    ]
    for written in histories.engine.map(write, tasks, "writing"):
        writer.add_shards(written)
    writer.counts |= dict(zip(SPLITS, counts.windows.sum(axis=1).tolist(), strict=True))  # windows, and not rows


def _send_rows(table: TypedTable, sorted_table: SortedTable, contents: Contents) -> list[Partition]:
    """Send the table's rows to their partitions, with their "key" and "source_row". Columns go by their positions."""
    partitioning = sorted_table.partitioning
    engine = table.blocks.engine
    names = list(table.columns)
    keys = contents.keys
    source_rows = contents.source_rows

    def rows_of(block: TableBlock) -> pl.DataFrame:
        columns = [pl.Series("key", keys(block)), pl.Series("source_row", source_rows(block))]
        columns += [cells.alias(str(position)) for position, cells in enumerate(enums_as_text(block.frame(names)))]
        rows = partitioning.addressed(block, columns)
        block.release()
        return rows

    return engine.repartition(rows_of, table.blocks.each, partitioning.partition_count, "sorting")


def _fill_shard(shard: ShardWriter, task: _Task, layout: _Layout) -> None:
    block = task.block
    lookback = layout.window.lookback
    received = task.partition.read()
    arrival = block["arrival"]
    keys = received["key"].to_numpy()[arrival]
    source_rows = received["source_row"].to_numpy()[arrival]
    series_by_row = block.series_by_row()
    windows = block["window"]

    for split, is_stored in enumerate(covered_rows(windows, lookback, layout.window.horizon)):
        name = SPLITS[split]
        if is_stored.any():
            rows = _stored_rows(received[arrival[is_stored]], block, is_stored, layout)
            shard.append(name, "features", encode(layout.features, rows))
            if split != TRAIN:
                shard.append_rows(name, readable_rows(layout.columns, rows))
        shard.append(name, "values", block["value"][is_stored])
        if split != TRAIN:
            shard.append(name, "season_values", block["season_value"][is_stored])
            shard.append(name, "season_lags", block["season_lag"][is_stored])

        firsts = np.flatnonzero(windows == split)  # each window's first forecast step
        series = series_by_row[firsts]
        stored_positions = task.rows_before[split, 0] + is_stored.cumsum() - 1
        ranks_in_series = np.arange(len(firsts)) - np.searchsorted(series, series)
        runs = task.runs_before[split, series] + ranks_in_series // layout.run_lengths[split]
        shard.append(name, "starts", stored_positions[firsts] - lookback)
        shard.append(name, "source_rows", source_rows[firsts])
        shard.append(name, "keys", window_keys(keys, firsts))
        shard.append(name, "groups", (runs + 1).astype(np.uint64))
        shard.append(name, "series", block.series.start + series)
        for array, values in task.by_series.items():
            shard.append(name, array, values[split, series])
        if layout.has_weights:
            shard.append(name, "weights", block["weight"][firsts])


def _stored_rows(received: pl.DataFrame, block: SeriesBlock, is_stored: np.ndarray, layout: _Layout) -> pl.DataFrame:
    """Return the rows under the table's own names, with any seasonal labels for the fillers."""
    rows = pl.DataFrame([received[str(position)].alias(name) for position, name in enumerate(layout.columns)])
    if not layout.fills_by_season:
        return rows
    label = layout.features[0].name
    a_season_before = np.where(block["filler"], block["season_value"], np.nan)[is_stored]
    return rows.with_columns(pl.Series(label, a_season_before, nan_to_null=True).fill_null(rows[label]))


def _run_lengths(windows: np.ndarray, lookback: int) -> np.ndarray:
    """Return for each split, of so many windows, how many make a run.

    Neighbouring windows err together, so intervals resample runs of them, which are stored as the "groups".
    """
    return np.array([max(1, min(max(lookback, round(size ** (1 / 3))), size // 20)) for size in windows.tolist()])


def _totals_before(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts.cumsum(axis=-1) - counts)
