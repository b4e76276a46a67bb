"""A table's series as preprocessing works on them: each one's rows up to its last label, in order and without gaps.

Only a few numbers of each row move to the partitions here. The other columns stay in the table's blocks until the
dataset is written. Between passes, the step holds a few numbers for each series.

A step that has no row gets a filler, so that a lag of seven rows is still a lag of seven days. A filler is a copy of
the row before it. A window may look back at one, but does not end at one or forecast one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.row_identity import hash_cells
from headrace.engines.blocks import Block, Blocks, Read
from headrace.engines.engine import Engine, Merge, Partition, Result
from headrace.errors import HeadraceError, count
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.series.cadence import Cadence, find_cadence, sample_for_cadence
from headrace.kinds.series.ordering import (
    BY_TIME,
    Extents,
    Partitioning,
    SortReport,
    plan_partitions,
    sort_series,
)
from headrace.kinds.series.timeline import is_dated, moment_text, moments, span_text, time_parts_in_blocks
from headrace.kinds.table.roles import Roles

_BINS = 2**17  # so many that, on a regular clock, each seldom holds more than one time
_LONGEST_GAP_IN_A_NUMBER = 5  # steps


class SeriesBlock(Block):
    """One partition's series, end to end. It keeps these arrays, with a value for each row:

    - "time", the label's "value", and the "row" in the table;
    - "arrival", the row's position in the partition before sorting;
    - any "given" split, any "weight", and any mask "filler".

    Attributes:
        series: The numbers of its series.
        lengths: How many rows each of them has, which may be none.
    """

    def __init__(self, number: int, series: slice, lengths: np.ndarray) -> None:
        super().__init__(number, slice(0, int(lengths.sum())))
        self.series = series
        self.lengths = lengths

    @property
    def begins(self) -> np.ndarray:
        """The first row of each series."""
        return np.asarray(self.lengths.cumsum() - self.lengths)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Repeat a value of each series for each of that series' rows."""
        return np.repeat(values, self.lengths)

    def series_by_row(self) -> np.ndarray:
        """Return each row's series, counted from the block's first."""
        return self.by_row(np.arange(len(self.lengths)))

    def ranks(self) -> np.ndarray:
        """Return how many rows of its series come before each row."""
        ranks = np.arange(len(self))
        ranks -= self.by_row(self.begins)
        return ranks

    def follows(self) -> np.ndarray:
        """Return a mask of the rows that follow another of their series."""
        follows = np.ones(len(self), bool)
        follows[self.begins[self.lengths > 0]] = False
        return follows

    def previous(self, values: np.ndarray) -> np.ndarray:
        """Return the value of the row before each row, or NaN where a series begins."""
        return np.where(self.follows(), np.roll(values, 1), np.nan)

    def totals(self, counts: np.ndarray) -> np.ndarray:
        """Return each series' total of a mask, or of whole numbers, with a value for each row."""
        has_rows = self.lengths > 0
        totals = np.zeros(len(self.lengths), np.int64)
        totals[has_rows] = np.add.reduceat(counts, self.begins[has_rows], dtype=np.int64)
        return totals


@dataclass(frozen=True)
class TimeHistogram:
    """How some times are spread. `bins` has each "bin" that holds any, with its "rows", "earliest" and "latest"."""

    bins: pl.DataFrame

    @classmethod
    def of(cls, times: np.ndarray, low: float, high: float) -> "TimeHistogram":
        """Count times from `low` to `high` in bins of equal width."""
        bins = ((times - low) / (high - low or 1) * _BINS).astype(np.int32)
        rows = pl.DataFrame({"bin": bins, "time": times}).group_by("bin")
        return cls(rows.agg(rows=pl.len().cast(pl.Int64), earliest=pl.min("time"), latest=pl.max("time")))

    def merged(self, other: "TimeHistogram") -> "TimeHistogram":
        """Return the sum of two histograms with the same bounds."""
        bins = pl.concat([self.bins, other.bins]).group_by("bin")
        return TimeHistogram(bins.agg(pl.sum("rows"), pl.min("earliest"), pl.max("latest")))

    def find(self, rank: int) -> tuple[float, float, int]:
        """Return the earliest and the latest time of the bin that holds this rank, and how many rows precede it."""
        bins = self.bins.sort("bin")
        rows = bins["rows"].to_numpy()
        position = int(np.searchsorted(rows.cumsum(), rank, "right"))
        return bins["earliest"][position], bins["latest"][position], int(rows[:position].sum())


class Histories(Blocks[SeriesBlock]):
    """All series, in blocks that have rows. Each series is in one, so the blocks' arrays by series join end to end.

    Attributes:
        lengths: How many rows each series has.
        span: Two times between which all rows lie.
        forecast_times: The times of the rows that have a whole lookback before them, over the span. The pass that makes
            the blocks counts them where several series share a clock, which saves splitting a pass.
    """

    def __init__(
        self,
        engine: Engine,
        blocks: Sequence[SeriesBlock],
        span: tuple[float, float],
        forecast_times: TimeHistogram | None = None,
    ) -> None:
        self.lengths = np.concatenate([block.lengths for block in blocks])
        self.span = span
        self.forecast_times = forecast_times
        with_rows = [block for block in blocks if len(block)]
        # The series of a block without rows are counted with a neighbour's.
        bounds = [0, *(block.series.start for block in with_rows[1:]), len(self.lengths)]
        first_row = 0
        for position, block in enumerate(with_rows):
            block.series = slice(bounds[position], bounds[position + 1])
            block.lengths = self.lengths[block.series]
            block.rows = slice(first_row, first_row + len(block))
            first_row = block.rows.stop
        super().__init__(engine, with_rows)

    @property
    def has_several(self) -> bool:
        """Whether more than one series has rows."""
        return bool(np.count_nonzero(self.lengths) > 1)

    def reduce_with(
        self, work: Callable[[SeriesBlock, np.ndarray], Result], by_series: np.ndarray, merge: Merge[Result], text: str
    ) -> Result:
        """Do what `reduce` does, but give the work its block's share of an array whose last axis is the series."""
        return self.reduce_zip(work, [by_series[..., block.series] for block in self.each], merge, text)


def end_to_end(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Merge two blocks' arrays along their last axis, which has a value for each series or each sampled row."""
    return np.concatenate([earlier, later], axis=-1)


@dataclass(frozen=True)
class _NewBlocks:
    """Blocks that a pass has made, with the `Histories.forecast_times` of their rows."""

    blocks: list[SeriesBlock]
    forecast_times: TimeHistogram | None

    @classmethod
    def of(cls, block: SeriesBlock, lookback: int, span: tuple[float, float] | None) -> "_NewBlocks":
        if not span:
            return cls([block], None)
        return cls([block], TimeHistogram.of(block["time"][block.ranks() >= lookback], *span))

    def merged(self, later: "_NewBlocks") -> "_NewBlocks":
        forecast_times = None
        if self.forecast_times and later.forecast_times:
            forecast_times = self.forecast_times.merged(later.forecast_times)
        return _NewBlocks(self.blocks + later.blocks, forecast_times)


# Sorting


@dataclass(frozen=True)
class SortedTable:
    """A table's histories, and how they were made from it.

    Attributes:
        histories: Without the rows that have no time or repeat one, and without each series' future.
        time_parts: What each column of the time holds.
        partitioning: Where the table's rows went.
        report: How they were put in order.
        cadence: The steps of their times, if they have any.
        longest_interval: The most time that lies between two neighbouring rows of a series.
    """

    histories: Histories
    time_parts: list[str]
    partitioning: Partitioning
    report: SortReport
    cadence: Cadence | None
    longest_interval: float

    @property
    def dated(self) -> bool:
        """Whether the times are dates."""
        return is_dated(self.time_parts)

    def rows_up_to(self, last_rows: np.ndarray) -> Read:
        """Return what reads, from a block of the table, a mask of the rows that come no later than their series' last.

        `last_rows` has the "time" and the "row" of that one for each series, or NaN.
        """
        partitioning = self.partitioning
        direction = self.report.direction
        limits = Block(0, slice(0, partitioning.series_count))
        limits.keep("last rows", last_rows)

        def read(block: TableBlock) -> np.ndarray:
            times = block["times"]
            last_times, last_positions = limits["last rows"][:, partitioning.series_of(block)]
            if direction == BY_TIME:
                return np.asarray((times < last_times) | ((times == last_times) & (block.positions <= last_positions)))
            return np.asarray((direction * block.positions <= direction * last_positions) & ~np.isnan(times))

        return read


@dataclass(frozen=True)
class _Sorted:
    """What came of sorting some partitions."""

    new: _NewBlocks
    report: SortReport
    cadence_sample: np.ndarray
    longest_interval: float

    def merged(self, later: "_Sorted") -> "_Sorted":
        return _Sorted(
            new=self.new.merged(later.new),
            report=self.report.merged(later.report),
            cadence_sample=end_to_end(self.cadence_sample, later.cadence_sample),
            longest_interval=max(self.longest_interval, later.longest_interval),
        )


def sort_table(
    table: TypedTable, roles: Roles, time: list[str], distinct_times: bool, given: Read | None, lookback: int
) -> SortedTable:
    """Bring each series' rows together, and put them in order. `given` reads the splits that the user gave, if any."""
    engine = table.blocks.engine
    by_file = None if roles.split in table.columns else given  # a column of splits must not reorder the rows
    partitioning, time_parts = _plan(table, roles.group, time, by_file)
    dated = is_dated(time_parts)
    shared_span = partitioning.span if time and partitioning.series_count > 1 else None
    no_rows = HeadraceError(f"no row has both a time and a value of the label '{roles.label}'.")
    if not partitioning.rows:
        raise no_rows

    def carried(block: TableBlock) -> list[pl.Series]:
        columns = [pl.Series("value", block.column(roles.label).to_numpy())]
        if given:
            columns.append(pl.Series("given", given(block)))
        if roles.weight:
            columns.append(pl.Series("weight", block.column(roles.weight).to_numpy()))
        return columns

    def sort_all(direction: int) -> _Sorted:
        def sort(partition: Partition) -> _Sorted:
            block, report = _history(partition, partitioning.series_in(partition), dated, direction, distinct_times)
            return _Sorted(
                new=_NewBlocks.of(block, lookback, shared_span),
                report=report,
                cadence_sample=_cadence_sample(block, partitioning.rows_before(partition), partitioning.rows),
                longest_interval=float(np.diff(block["time"]).max(initial=0, where=block.follows()[1:])),
            )

        return engine.reduce(sort, partitions, _Sorted.merged, "sorting")

    partitions = partitioning.send(table.blocks, carried)
    result = sort_all(BY_TIME)
    if result.report.direction != BY_TIME:
        result = sort_all(result.report.direction)

    histories = Histories(engine, result.new.blocks, partitioning.span, result.new.forecast_times)
    rows = histories.rows
    if not rows:
        raise no_rows
    result.report.note_clock_change()
    future_rows = partitioning.rows - result.report.repeats.rows - rows
    if future_rows:
        events.note(f"left out {count(future_rows, 'row')} after the last label of a series, as its future")

    cadence = None
    if time:
        sample = result.cadence_sample
        if rows < partitioning.rows:  # a sample goes by the rows' positions, which were not as planned
            sample = histories.reduce(lambda block: _cadence_sample(block, block.rows.start, rows), end_to_end)
        times, series = sample
        cadence = find_cadence(times, series, dated)
    return SortedTable(histories, time_parts, partitioning, result.report, cadence, result.longest_interval)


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
    if partitioning.undated:
        events.warn(
            f"left out {count(partitioning.undated, 'row')} without a time; the first is row "
            f"{partitioning.first_undated + 1:,}."
        )
    return partitioning, time_parts


def _history(
    partition: Partition, numbers: slice, dated: bool, direction: int, distinct_times: bool
) -> tuple[SeriesBlock, SortReport]:
    """Sort a partition that holds the series of these `numbers`, and keep their histories in a new block."""
    rows = {column.name: column.to_numpy() for column in partition.read()}
    series = rows.pop("series")
    labels = (lambda: rows["value"]) if distinct_times else None
    order, report = sort_series(series, rows["time"], dated, direction, labels, rows.get("given"))
    order = order[~Extents.of(series[order], rows["value"][order]).is_future()]

    lengths = np.bincount(series[order] - numbers.start, minlength=numbers.stop - numbers.start)
    block = SeriesBlock(partition.number, numbers, lengths)
    block.keep("arrival", order.astype(np.uint32))
    for name, values in rows.items():
        block.keep(name, values[order])
    if report.clock_change is not None:  # later passes rely on times that never fall
        times = pl.DataFrame({"series": series[order], "time": block["time"]})
        block.keep("time", times.select(pl.col("time").cum_max().over("series")).to_series().to_numpy())
    return block, report


def _cadence_sample(block: SeriesBlock, rows_before: int, all_rows: int) -> np.ndarray:
    return sample_for_cadence(block["time"], block.series.start + block.series_by_row(), rows_before, all_rows)


# Gaps


@dataclass(frozen=True)
class Gaps:
    """How many gaps some series have, and how long they are."""

    count: int = 0
    absent: int = 0  # steps
    fillers: int = 0  # the absent steps that a window can see
    longest: int = 0
    before_longest: float = np.nan  # the time that it follows

    def merged(self, later: "Gaps") -> "Gaps":
        """Return these gaps together with those of later blocks."""
        worst = later if later.longest > self.longest else self
        return Gaps(
            count=self.count + later.count,
            absent=self.absent + later.absent,
            fillers=self.fillers + later.fillers,
            longest=worst.longest,
            before_longest=worst.before_longest,
        )

    def can_be_filled(self, rows: int, dated: bool) -> bool:
        """Return whether so many rows may get fillers. A jump in a number may be no gap, as 202452 to 202501."""
        return self.fillers <= rows and (dated or self.longest <= _LONGEST_GAP_IN_A_NUMBER)

    def warn(self, cadence: Cadence, dated: bool) -> None:
        """Tell the user of the gaps, if there are any, and of what becomes of them."""
        if not self.count:
            return
        outcome = "Windows run across them"
        if cadence.fill_lag:
            outcome = "They are filled in for looking back, and windows that would have to forecast one are left out"
        events.warn(
            f"the series has {count(self.count, 'gap')}, with {count(self.absent, 'step')} of "
            f"{span_text(cadence.step, dated)} absent; the longest follows {moment_text(self.before_longest, dated)}. "
            f"{outcome}."
        )


def find_gaps(sorted_table: SortedTable, cadence: Cadence, lookback: int) -> Gaps:
    """Count the steps that have no row. Where all steps are of one length, the longest interval may rule any out."""
    if not cadence.phases and cadence.steps_between(np.zeros(1), np.array([sorted_table.longest_interval]))[0] <= 1:
        return Gaps()

    def count_gaps(block: SeriesBlock) -> Gaps:
        absent = _absent_after(block, cadence)
        longest = absent.argmax()
        return Gaps(
            count=int(np.count_nonzero(absent)),
            absent=int(absent.sum()),
            fillers=int(np.minimum(absent, lookback).sum()),
            longest=int(absent[longest]),
            before_longest=block["time"][longest],
        )

    return sorted_table.histories.reduce(count_gaps, Gaps.merged, "finding gaps")


def with_fillers(histories: Histories, cadence: Cadence, lookback: int) -> Histories:
    """Return the histories with fillers, whose "value" is blank.

    Of a long gap only the last `lookback` steps are filled, since no window sees the others.
    """
    shared_span = histories.span if histories.forecast_times else None

    def fill(block: SeriesBlock) -> _NewBlocks:
        return _NewBlocks.of(_filled(block, cadence, lookback), lookback, shared_span)

    new = histories.reduce(fill, _NewBlocks.merged, "filling gaps")
    return Histories(histories.engine, new.blocks, histories.span, new.forecast_times)


def _filled(block: SeriesBlock, cadence: Cadence, lookback: int) -> SeriesBlock:
    copies = 1 + np.minimum(_absent_after(block, cadence), lookback)
    sources = np.repeat(np.arange(len(block)), copies)
    is_filler = np.diff(sources, prepend=-1) == 0
    fillers = np.flatnonzero(is_filler)

    filled = SeriesBlock(block.number, block.series, block.totals(copies))
    filled.keep("filler", is_filler)
    for name in block.kept:
        values = block[name][sources]
        if name == "value":
            values[fillers] = np.nan
        elif name == "time":
            steps_to_next = copies.cumsum()[sources[fillers]] - fillers
            next_times = block["time"][sources[fillers] + 1]
            values[fillers] = np.clip(cadence.after(next_times, -steps_to_next), values[fillers], next_times)
        filled.keep(name, values)
    return filled


def _absent_after(block: SeriesBlock, cadence: Cadence) -> np.ndarray:
    """Return how many steps are absent between each row and the next of its series."""
    times = block["time"]
    steps = cadence.steps_between(times[:-1], times[1:])
    return np.append(np.where(block.follows()[1:], np.maximum(steps - 1, 0), 0), 0)
