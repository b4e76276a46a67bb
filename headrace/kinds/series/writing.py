"""Writing a series' splits: the table's cells follow their sort keys to the partitions, and each writes a shard."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.datasets.splits import SPLITS, TRAIN
from headrace.datasets.writer import DatasetWriter, ShardWriter, Written
from headrace.engines.blocks import Read
from headrace.engines.engine import Partition
from headrace.formats.tables.columns import Column, enums_as_text
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.series.histories import Histories, SeriesBlock
from headrace.kinds.series.manifest import Window
from headrace.kinds.series.ordering import Partitioning
from headrace.kinds.series.splitting import WindowCounts, covered_rows
from headrace.kinds.series.windows import window_keys
from headrace.kinds.table.features import Feature, encode, slot_count
from headrace.kinds.table.roles import readable_rows

_ROWS_ENCODED_AT_ONCE = 250_000  # since encoding takes several times the memory of its result

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Contents:
    """What every shard holds.

    Attributes:
        columns: The table's.
        fills_by_season: Whether a filler has the label of a season before, where there is one.
    """

    columns: dict[str, Column]
    features: list[Feature]
    window: Window
    fills_by_season: bool


@dataclass(frozen=True)
class _Share:
    """One block's part of the writing. Its counts run across all blocks, and have a row for each split."""

    shard: int
    cells: Partition
    rows_before: np.ndarray  # that are stored
    runs_before: np.ndarray  # for each of its series
    run_lengths: np.ndarray
    by_series: Arrays


def send_cells(table: TypedTable, partitioning: Partitioning, keys: Read, source_rows: Read) -> list[Partition]:
    """Send the table's rows to their partitions, with their "key" and "source_row", and release the table's blocks.

    The table's own columns are named by their positions.
    """
    names = list(table.columns)

    def cells_of(block: TableBlock) -> list[pl.Series]:
        columns = [pl.Series("key", keys(block)), pl.Series("source_row", source_rows(block))]
        columns += [cells.alias(str(position)) for position, cells in enumerate(enums_as_text(block.frame(names)))]
        block.release()
        return columns

    return partitioning.send(table.blocks, cells_of, with_sort_keys=False)


def write_splits(
    writer: DatasetWriter,
    histories: Histories,
    cells: list[Partition],
    counts: WindowCounts,
    by_series: Arrays,
    contents: Contents,
) -> None:
    """Write each split's windows, and every row that they touch. A window's start counts rows across the shards.

    `by_series` has arrays of splits × series. Each window gets the value of its split and series.
    """
    window_counts = counts.windows.sum(axis=1)
    run_lengths = _run_lengths(window_counts, contents.window.lookback)
    rows_before = _totals_before(counts.covered)
    runs_before = _totals_before(-(-counts.windows // run_lengths[:, None]))
    shares = [
        _Share(
            shard=shard,
            cells=cells[block.number],
            rows_before=rows_before[:, block.series.start],
            runs_before=runs_before[:, block.series],
            run_lengths=run_lengths,
            by_series={name: values[:, block.series] for name, values in by_series.items()},
        )
        for shard, block in enumerate(histories.each)
    ]
    place = writer.shards(len(shares), histories.engine)

    def write(block: SeriesBlock, share: _Share) -> Written:
        shard = place.new(share.shard)
        _append_rows(shard, block, share.cells, contents)
        for split in range(len(SPLITS)):
            _append_windows(shard, split, block, share, contents.window)
        return shard.write()

    for written in histories.map_zip(write, shares, "writing"):
        writer.add_shards(written)
    writer.counts |= dict(zip(SPLITS, window_counts.tolist(), strict=True))  # windows, and not rows


def _append_rows(shard: ShardWriter, block: SeriesBlock, cells: Partition, contents: Contents) -> None:
    """Add to each split the rows that its windows touch."""
    window = contents.window
    numbered = cells.read([str(position) for position in range(len(contents.columns))])
    table = pl.DataFrame([values.alias(name) for name, values in zip(contents.columns, numbered, strict=True)])
    for split, name in enumerate(SPLITS):
        stored = np.flatnonzero(covered_rows(block["window"] == split, window.lookback, window.horizon))
        if len(stored):
            features = np.empty((len(stored), slot_count(contents.features)), np.float32)
            for start in range(0, len(stored), _ROWS_ENCODED_AT_ONCE):
                part = slice(start, start + _ROWS_ENCODED_AT_ONCE)
                rows = _cells_of(stored[part], block, table, contents)
                features[part] = encode(contents.features, rows)
                if split != TRAIN:
                    shard.append_rows(name, readable_rows(contents.columns, rows))
            shard.append(name, "features", features)
        shard.append(name, "values", block["value"][stored])
        if split != TRAIN:
            shard.append(name, "season_values", block["season_value"][stored])
            shard.append(name, "season_lags", block["season_lag"][stored])


def _cells_of(positions: np.ndarray, block: SeriesBlock, table: pl.DataFrame, contents: Contents) -> pl.DataFrame:
    """Return some of a block's rows, from the `table` as it arrived, with any seasonal labels for the fillers."""
    rows: pl.DataFrame = table[block["arrival"][positions]]
    if not (contents.fills_by_season and "filler" in block.kept):
        return rows
    label = contents.features[0].name
    a_season_before = np.where(block["filler"][positions], block["season_value"][positions], np.nan)
    return rows.with_columns(pl.Series(label, a_season_before, nan_to_null=True).fill_null(rows[label]))


def _append_windows(shard: ShardWriter, split: int, block: SeriesBlock, share: _Share, window: Window) -> None:
    """Add a split's arrays that have a value for each window."""
    name = SPLITS[split]
    starts_forecast = block["window"] == split
    firsts = np.flatnonzero(starts_forecast)
    arrival = block["arrival"]

    def received(column: str) -> np.ndarray:
        return share.cells.read([column]).to_series().to_numpy()

    is_stored = covered_rows(starts_forecast, window.lookback, window.horizon)
    stored_before = share.rows_before[split] + np.flatnonzero(starts_forecast[is_stored])
    shard.append(name, "starts", stored_before - window.lookback)
    shard.append(name, "source_rows", received("source_row")[arrival[firsts]])
    shard.append(name, "keys", window_keys(received("key")[arrival], firsts))

    windows = block.totals(starts_forecast)
    ranks_in_series = np.arange(len(firsts)) - np.repeat(_totals_before(windows), windows)
    runs = np.repeat(share.runs_before[split], windows) + ranks_in_series // share.run_lengths[split]
    shard.append(name, "groups", (runs + 1).astype(np.uint64))
    shard.append(name, "series", np.repeat(np.arange(block.series.start, block.series.stop), windows))
    for array, values in share.by_series.items():
        shard.append(name, array, np.repeat(values[split], windows))
    if "weight" in block.kept:
        shard.append(name, "weights", block["weight"][firsts])


def _run_lengths(windows: np.ndarray, lookback: int) -> np.ndarray:
    """Return for each split, of so many windows, how many make a run.

    Neighbouring windows err together, so intervals resample runs of them, which are stored as the "groups".
    """
    return np.array([max(1, min(max(lookback, round(size ** (1 / 3))), size // 20)) for size in windows.tolist()])


def _totals_before(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts.cumsum(axis=-1) - counts)
