"""A table's series as preprocessing works on them: each one's rows up to its last label, in order of time.

Only a few numbers of each row move to the partitions here. The other columns stay in the table's blocks until the
dataset is written. Between passes, the step holds a few numbers for each series.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.row_identity import hash_cells
from headrace.datasets.splits import SPLITS
from headrace.engines.blocks import Block, Blocks, Read, kept
from headrace.engines.engine import Engine, Partition, Result
from headrace.errors import HeadraceError, count
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.series.ordering import (
    BY_TIME,
    Extents,
    Partitioning,
    Repeats,
    find_direction,
    first_clock_change,
    note_clock_change,
    plan_partitions,
    sort_order,
    without_repeats,
)
from headrace.kinds.series.timeline import is_dated, moments, time_parts_in_blocks
from headrace.kinds.table.roles import Roles


class SeriesBlock(Block):
    """One partition's series, end to end. It keeps these arrays, with a value for each row:

    - "time", the label's "value", and the "row" in the table;
    - "arrival", the row's position in the partition before sorting;
    - any "given" split, and any "weight".

    Attributes:
        series: The numbers of its series.
        lengths: How many rows each of them has, which may be none.
    """

    def __init__(self, number: int, first_row: int, series: slice, lengths: np.ndarray) -> None:
        super().__init__(number, slice(first_row, first_row + int(lengths.sum())))
        self.series = series
        self.lengths = lengths

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Repeat a value of each series, along the last axis, for each of that series' rows."""
        return np.repeat(values, self.lengths, axis=-1)

    def series_by_row(self) -> np.ndarray:
        """Return each row's series, counted from the block's first."""
        return self.by_row(np.arange(len(self.lengths)))

    def ranks(self) -> np.ndarray:
        """Return how many rows of its series come before each row."""
        return np.asarray(np.arange(len(self)) - self.by_row(self.lengths.cumsum() - self.lengths))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return each series' total of a value of its rows."""
        return np.bincount(self.series_by_row(), values, len(self.lengths))

    def previous(self, values: np.ndarray) -> np.ndarray:
        """Return the value of the row before each row, or NaN where a series begins."""
        return np.where(self.ranks() > 0, np.roll(values, 1), np.nan)


class Histories(Blocks[SeriesBlock]):
    """All series, in the blocks that have any rows.

    Attributes:
        lengths: How many rows each series has.
        has_fillers: Whether rows were added for absent steps. See `gaps`.
    """

    def __init__(
        self, engine: Engine, blocks: Iterable[SeriesBlock], series_count: int, has_fillers: bool = False
    ) -> None:
        placed = []
        first_row = 0
        self.lengths = np.zeros(series_count, np.int64)
        for block in filter(len, blocks):
            placed.append(SeriesBlock(block.number, first_row, block.series, block.lengths))
            placed[-1].kept = block.kept
            first_row += len(block)
            self.lengths[block.series] = block.lengths
        super().__init__(engine, placed)
        self.has_fillers = has_fillers

    @property
    def has_several(self) -> bool:
        """Whether more than one series has rows."""
        return bool(np.count_nonzero(self.lengths) > 1)

    def map_with(self, work: Callable[..., Result], *by_series: np.ndarray, text: str = "") -> Iterator[Result]:
        """Call `work` with each block, and with its share of arrays whose last axis has a value for each series."""
        shares = [[values[..., block.series] for values in by_series] for block in self.each]
        return self.map_zip(lambda block, share: work(block, *share), shares, text)

    def by_series(self, results: Iterable[np.ndarray]) -> np.ndarray:
        """Join the blocks' arrays whose last axis has a value for each of their series. Any other series gets 0."""
        joined = None
        for block, values in zip(self.each, results, strict=True):
            if joined is None:
                joined = np.zeros((*values.shape[:-1], len(self.lengths)), values.dtype)
            joined[..., block.series] = values
        assert joined is not None
        return joined


@dataclass(frozen=True)
class SortedTable:
    """A table's histories, and how they were made from it.

    Attributes:
        histories: Without the rows that have no time or repeat one, and without each series' future.
        time_parts: What each column of the time holds.
        partitioning: Where the table's rows went.
        direction: How they were put in order. See `ordering`.
        repeats: The rows that were left out for repeating a time.
        arrays: The names of the arrays that each block keeps.
    """

    histories: Histories
    time_parts: list[str]
    partitioning: Partitioning
    direction: int
    repeats: Repeats
    arrays: list[str]


@dataclass(frozen=True)
class _Sorted:
    """What came of sorting one partition."""

    block: SeriesBlock
    future_rows: int
    repeats: Repeats
    clock_change: float | None


def sort_table(
    table: TypedTable, roles: Roles, time: list[str], distinct_times: bool, given: Read | None
) -> SortedTable:
    """Bring each series' rows together, and put them in order. `given` reads the splits that the user gave, if any."""
    engine = table.blocks.engine
    by_file = None if roles.split in table.columns else given  # a column of splits must not reorder the rows
    partitioning, time_parts = _plan(table, roles.group, time, by_file)
    dated = is_dated(time_parts)
    carried = {"value": _column(roles.label)}
    if given:
        carried["given"] = given
    if roles.weight:
        carried["weight"] = _column(roles.weight)

    def rows_of(block: TableBlock) -> pl.DataFrame:
        others = [pl.Series(name, read(block)) for name, read in carried.items()]
        return partitioning.addressed(block, [*partitioning.sort_keys(block), *others])

    def sort(partition: Partition) -> _Sorted:
        series = partitioning.series_in(partition)
        return _sort(partition, series, direction, distinct_times, dated)

    no_rows = HeadraceError(f"no row has both a time and a value of the label '{roles.label}'.")
    if not partitioning.rows:
        raise no_rows
    partitions = engine.repartition(rows_of, table.blocks.each, partitioning.partition_count, "sorting")
    direction = find_direction(engine, partitions, partitioning.rows, dated)
    results = list(engine.map(sort, partitions, "sorting"))
    del partitions  # which frees their disk

    histories = Histories(engine, [result.block for result in results], partitioning.series_count)
    if not histories.rows:
        raise no_rows
    note_clock_change([result.clock_change for result in results])
    future_rows = sum(result.future_rows for result in results)
    if future_rows:
        events.note(f"left out {count(future_rows, 'row')} after the last label of a series, as its future")
    repeats = Repeats.joined([result.repeats for result in results])
    arrays = ["time", "row", "arrival", *carried]
    return SortedTable(histories, time_parts, partitioning, direction, repeats, arrays)


def mark_first_rows(table: TypedTable, sorted_table: SortedTable, sizes: np.ndarray, name: str) -> Read:
    """Have each block of the table keep a mask of the rows that are among so many first ones of their series."""
    partitioning = sorted_table.partitioning
    direction = sorted_table.direction
    histories = sorted_table.histories

    def last_marked(block: SeriesBlock, sizes: np.ndarray) -> np.ndarray:
        positions = block.lengths.cumsum() - block.lengths + sizes - 1
        return np.array([block["time"][positions], block["row"][positions]])

    def mark(block: TableBlock) -> None:
        times = block["times"]
        last_times, last_rows = partitioning.lookup[name][:, partitioning.series_of(block)]
        if direction == BY_TIME:
            is_marked = (times < last_times) | ((times == last_times) & (block.positions <= last_rows))
        else:
            is_marked = direction * block.positions <= direction * last_rows
        block.keep(name, is_marked & ~np.isnan(times))

    lasts = histories.by_series(histories.map_with(last_marked, sizes))
    partitioning.lookup.keep(name, np.where(sizes > 0, lasts, np.nan))
    table.blocks.run(mark)
    return kept(name)


def _column(name: str) -> Read:
    return lambda block: block.column(name).to_numpy()


def _plan(
    table: TypedTable, group: str | None, time: list[str], by_file: Read | None
) -> tuple[Partitioning, list[str]]:
    """Return the partitioning, and what each column of the time holds."""

    def time_cells(block: TableBlock) -> list[np.ndarray]:
        return [block.column(name).to_numpy() for name in time]

    def read(block: TableBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hashes = hash_cells(block.frame([group]).to_series()) if group else np.zeros(len(block), np.uint64)
        if time:
            times = moments(time_parts, time_cells(block))
        elif by_file:  # the training file then comes first, and the test file last
            times = by_file(block).astype(np.float64)
        else:
            times = np.zeros(len(block))
        return hashes, times, np.isnan(times)

    time_columns = [table.columns[name] for name in time]
    time_parts = time_parts_in_blocks(time_columns, table.blocks, time_cells) if time else []
    block_rows = -(-table.rows // len(table.blocks.each))  # a partition then takes as much memory as a block
    partitioning = plan_partitions(table.blocks, read, block_rows, by_appearance=False)
    if group:
        events.note(f"{count(partitioning.series_count, 'series', 'series')}, told apart by '{group}'")
    undated, first_undated = partitioning.undated
    if undated:
        events.warn(f"left out {count(undated, 'row')} without a time; the first is row {first_undated + 1:,}.")
    return partitioning, time_parts


def _sort(partition: Partition, numbers: slice, direction: int, distinct_times: bool, dated: bool) -> _Sorted:
    """Sort a partition that holds the series of these `numbers`, and keep their histories."""
    rows = partition.read().with_row_index("arrival")
    rows = rows[sort_order(rows["series"].to_numpy(), rows["time"].to_numpy(), direction)]
    repeats = Repeats()
    if distinct_times:
        # Rows of two given splits are no repeats, but an overlap, which is refused later.
        series_and_split = rows["series"] * len(SPLITS) + rows.get_column("given", default=0)
        is_kept, repeats = without_repeats(
            series_and_split.to_numpy(), rows["time"].to_numpy(), rows["value"].to_numpy(), dated
        )
        rows = rows.filter(is_kept)

    series = rows["series"].to_numpy()
    clock_change = first_clock_change(series, rows["time"].to_numpy())
    if clock_change is not None:  # later passes rely on times that never fall
        rows = rows.with_columns(pl.col("time").cum_max().over("series"))
    is_future = Extents.of(series, rows["value"].to_numpy()).is_future()
    lengths = np.bincount(series[~is_future] - numbers.start, minlength=numbers.stop - numbers.start)
    block = SeriesBlock(partition.number, 0, numbers, lengths)
    for column in rows.drop("series").filter(~is_future):
        block.keep(column.name, column.to_numpy())
    return _Sorted(block, int(is_future.sum()), repeats, clock_change)
