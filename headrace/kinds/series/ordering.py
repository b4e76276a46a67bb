"""Bringing each series' rows together, and putting them in order of time.

`plan_partitions` shares a table's series out so that each lies whole in one partition. All later work on a series is
then ordinary code on rows in memory, and begins with `sort_series`. Preprocessing, `predict` and the server all call
that. In every function, `series` tells each row's series by a number.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import PARTITION, Partition
from headrace.errors import HeadraceError, count
from headrace.kinds.series.cadence import DAY
from headrace.kinds.series.timeline import moment_text
from headrace.kinds.table.features import date_parts

MOST_ROWS_IN_A_SERIES = 50_000_000
FEW_REPEATS = 0.02  # of the rows
_HOUR = 3_600
_MONTHS_THAT_END_SUMMER_TIME = (3, 4, 10, 11)

# The directions in which a series' rows are put in order. Local time repeats an hour in autumn, so sorting by time
# would mix the two hours. Where the file is in order but for that, its order is kept.
BY_TIME = 0
AS_IN_THE_FILE = 1
FILE_REVERSED = -1

# From a block to three arrays with a value for each row: a hash of its series, its time or NaN, and whether the user
# is to be told that it has no time.
ReadTimes = Callable[[Any], tuple[np.ndarray, np.ndarray, np.ndarray]]


# Partitions


@dataclass(frozen=True)
class Partitioning:
    """Which series a table has, and the partition of each. Series are numbered from 0, and a partition holds a range.

    Work may hold it, since what grows with the number of series is behind handles.

    Attributes:
        lookup: Keeps the series' sorted "hashes", and their "numbers" in the same order.
        series_bounds: The number of each partition's first series, and last the number of series.
        row_bounds: How many rows come before each partition, and last how many all have.
        span: The earliest and the latest time.
        undated: How many rows have no time, and so go to no partition.
        first_undated: The position of the first of those.
    """

    lookup: Block
    series_bounds: np.ndarray
    row_bounds: np.ndarray
    span: tuple[float, float]
    undated: int
    first_undated: int

    @property
    def rows(self) -> int:
        """The number of rows that have a time."""
        return int(self.row_bounds[-1])

    @property
    def series_count(self) -> int:
        """The number of series."""
        return int(self.series_bounds[-1])

    def series_in(self, partition: Partition) -> slice:
        """Return the numbers of the series that a partition holds."""
        return slice(int(self.series_bounds[partition.number]), int(self.series_bounds[partition.number + 1]))

    def rows_before(self, partition: Partition) -> int:
        """Return how many rows the earlier partitions hold."""
        return int(self.row_bounds[partition.number])

    def series_of(self, block: Block) -> np.ndarray:
        """Return the number of each row's series, for a block of the table."""
        return np.asarray(self.lookup["numbers"][np.searchsorted(self.lookup["hashes"], block["hashes"])])

    def send(
        self, blocks: Blocks[Any], columns_of: Callable[[Any], Iterable[pl.Series]], with_sort_keys: bool = True
    ) -> list[Partition]:
        """Send these columns of the table's rows to their partitions, where they always arrive in the same order.

        The sort keys are each row's "series", its "time", and its "row" in the table.
        """

        def addressed(block: Block) -> pl.DataFrame:
            series = self.series_of(block)
            times = block["times"]
            columns = [pl.Series(PARTITION, np.searchsorted(self.series_bounds, series, "right") - 1)]
            if with_sort_keys:
                columns += [pl.Series("series", series), pl.Series("time", times), pl.Series("row", block.positions)]
            return pl.DataFrame([*columns, *columns_of(block)]).filter(~np.isnan(times))

        return blocks.engine.repartition(addressed, blocks.each, len(self.series_bounds) - 1, "sorting")


@dataclass(frozen=True)
class _Survey:
    """What some blocks hold. `series` has each one's "hash", its "first_row", and how many "rows" have a time."""

    series: pl.DataFrame
    earliest: float
    latest: float
    undated: int
    first_undated: int

    def merged(self, later: "_Survey") -> "_Survey":
        return _Survey(
            series=_sum_by_series(pl.concat([self.series, later.series])),
            earliest=min(self.earliest, later.earliest),
            latest=max(self.latest, later.latest),
            undated=self.undated + later.undated,
            first_undated=self.first_undated if self.undated else later.first_undated,
        )


def plan_partitions(blocks: Blocks[Any], read: ReadTimes, partition_rows: int, by_appearance: bool) -> Partitioning:
    """Count each series' rows, and fill partitions of about so many rows. Each block keeps its "hashes" and "times".

    Series are numbered in the order of their hashes, which the order of the rows does not change, or `by_appearance`.
    """

    def count_series(block: Block) -> _Survey:
        hashes, times, is_undated = read(block)
        block.keep("hashes", hashes)
        block.keep("times", times)
        has_time = ~np.isnan(times)
        rows = pl.DataFrame({"hash": hashes, "first_row": block.positions, "rows": has_time.astype(np.int64)})
        return _Survey(
            series=_sum_by_series(rows),
            earliest=float(times.min(initial=np.inf, where=has_time)),
            latest=float(times.max(initial=-np.inf, where=has_time)),
            undated=int(is_undated.sum()),
            first_undated=block.rows.start + int(is_undated.argmax()),
        )

    survey = blocks.reduce(count_series, _Survey.merged, "counting series")
    series = survey.series.sort("first_row" if by_appearance else "hash")
    lengths = series["rows"].to_numpy()
    _refuse_too_long(int(lengths.max()))
    hashes = series["hash"].to_numpy()
    lookup = Block(0, slice(0, len(hashes)))
    lookup.keep("hashes", np.sort(hashes))
    lookup.keep("numbers", np.argsort(hashes))
    series_bounds = _bounds(lengths, partition_rows)
    row_bounds = np.append(0, lengths.cumsum())[series_bounds]
    span = survey.earliest, survey.latest
    return Partitioning(lookup, series_bounds, row_bounds, span, survey.undated, survey.first_undated)


def _sum_by_series(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("hash").agg(pl.min("first_row"), pl.sum("rows"))


def _refuse_too_long(rows: int) -> None:
    if rows > MOST_ROWS_IN_A_SERIES:
        raise HeadraceError(
            f"a series has {rows:,} rows, and one may have {MOST_ROWS_IN_A_SERIES:,}, since it is held in memory. If "
            "the table holds several series, name their column as `group`. Otherwise keep the latest rows, or resample."
        )


def _bounds(lengths: np.ndarray, partition_rows: int) -> np.ndarray:
    """Return where the partitions begin and end among series of these lengths, such that none is without rows."""
    with_rows = np.flatnonzero(lengths)
    rows_before = (lengths.cumsum() - lengths)[with_rows]
    begins_a_partition = np.diff(rows_before // partition_rows, prepend=0) > 0
    return np.concatenate([[0], with_rows[begins_a_partition], [len(lengths)]])


# The rows of one partition


@dataclass(frozen=True)
class Repeats:
    """The rows that were left out because another row of their series has their time.

    A few are corrections or copies, and many are several series in one.
    """

    rows: int = 0
    conflicts: int = 0  # those whose label differs from that of the row that was kept
    first_time: float = np.nan
    first_conflict: float = np.nan

    def merged(self, later: "Repeats") -> "Repeats":
        """Return these repeats together with those of later partitions."""
        return Repeats(
            rows=self.rows + later.rows,
            conflicts=self.conflicts + later.conflicts,
            first_time=self.first_time if self.rows else later.first_time,
            first_conflict=self.first_conflict if self.conflicts else later.first_conflict,
        )

    def are_many(self, rows: int) -> bool:
        """Return whether the conflicts among so many rows are too many to be corrections."""
        return self.conflicts > max(FEW_REPEATS * rows, min(3, rows / 5))

    def error(self, dated: bool, advice: str) -> HeadraceError:
        """Return the error for conflicts that cannot be corrections."""
        return HeadraceError(
            f"{count(self.conflicts, 'row')} repeat the time of another row with a different label, first at "
            f"{moment_text(self.first_conflict, dated)}. {advice}"
        )

    def warn(self, dated: bool) -> None:
        """Tell the user of the rows that were left out, if there are any."""
        if self.rows:
            events.warn(
                f"{count(self.rows, 'row')} repeat the time of the row before, first at "
                f"{moment_text(self.first_time, dated)}. Of each time, only the last row with a label is used."
            )


@dataclass(frozen=True)
class SortReport:
    """What sorting some rows has shown.

    Attributes:
        rows: How many there were, with the repeats.
        falls: How often a date is earlier than that of its series' row before, and how often a change of clocks
            explains it. It has those two counts for reading the file forwards, and for reading it backwards.
        clock_change: The first time that is earlier than the one before it after sorting, if any is.
        repeats: The rows that were left out.
    """

    rows: int
    falls: np.ndarray
    clock_change: float | None
    repeats: Repeats

    def merged(self, later: "SortReport") -> "SortReport":
        """Return this report together with that of later partitions."""
        clock_change = later.clock_change if self.clock_change is None else self.clock_change
        repeats = self.repeats.merged(later.repeats)
        return SortReport(self.rows + later.rows, self.falls + later.falls, clock_change, repeats)

    @property
    def direction(self) -> int:
        """The direction that suits these rows. A table has one, so only the report of all its rows can tell.

        It is nearly always `BY_TIME`. So a caller sorts that way first, and again only if this says otherwise.
        """
        for direction, (falls, clock_changes) in zip((AS_IN_THE_FILE, FILE_REVERSED), self.falls, strict=True):
            if 0 < falls == clock_changes and falls < self.rows / 4:
                return direction
        return BY_TIME

    def note_clock_change(self) -> None:
        """Tell the user if the rows have kept their order across a change of clocks."""
        if self.clock_change is not None:
            events.note(f"the clock goes back at {moment_text(self.clock_change, True)}, so the rows keep their order")


def sort_series(
    series: np.ndarray,
    times: np.ndarray,
    dated: bool,
    direction: int,
    labels: Callable[[], np.ndarray] | None,
    given_splits: np.ndarray | None = None,
) -> tuple[np.ndarray, SortReport]:
    """Return the positions that sort rows by series and then in the direction, with a report. Ties keep their order.

    Args:
        series: Each row's series, in the file's order.
        times: Each row's time.
        dated: Whether the times are dates.
        direction: `BY_TIME`, or what the report of an earlier call has asked for.
        labels: Gives each row's label, or NaN, if a series may have only one row for each time. Of the rows that
            share one, only the last with a label is then kept.
        given_splits: Each row's split, if the user gave any. Rows of two splits are no repeats, but an overlap.
    """
    order = _by_series(series)
    follows = np.diff(series[order]) == 0  # whether the next row is of the same series. No sorting below changes it
    falls = _count_falls(times[order], follows)
    if direction == FILE_REVERSED:
        order = len(series) - 1 - _by_series(series[::-1])
    elif direction == BY_TIME and falls[0, 0]:
        order = np.argsort(times, kind="stable")
        order = order[_by_series(series[order])]

    times = times[order]
    goes_back = follows & (times[1:] < times[:-1])
    clock_change = float(times[goes_back.argmax() + 1]) if goes_back.any() else None

    repeats = Repeats()
    if labels:
        is_repeat = np.append(False, follows & (times[1:] == times[:-1]))
        if given_splits is not None:
            is_repeat[1:] &= np.diff(given_splits[order]) == 0
        if dated:
            is_repeat[is_repeat] = ~_clock_may_repeat(times[is_repeat])
        if is_repeat.any():
            is_kept, repeats = _one_row_for_each_time(is_repeat, times, labels()[order])
            order = order[is_kept]
    return order, SortReport(len(series), falls * dated, clock_change, repeats)


def _by_series(series: np.ndarray) -> np.ndarray:
    """Return the positions that sort rows by series alone. NumPy sorts short integers in linear time."""
    from_zero = series - series.min()
    return np.argsort(from_zero.astype(np.min_scalar_type(from_zero.max())), kind="stable")


def _count_falls(times: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Return a `SortReport`'s falls, for rows that are sorted by series alone."""
    counts = []
    for before, after in ((times[:-1], times[1:]), (times[1:], times[:-1])):
        fell = follows & (after < before)
        is_short = before[fell] - after[fell] <= _HOUR
        is_at_night = (after[fell][is_short] + _HOUR) % DAY < 5 * _HOUR
        counts.append([len(is_short), np.count_nonzero(is_at_night)])
    return np.array(counts)


def _clock_may_repeat(times: np.ndarray) -> np.ndarray:
    """Return which local times can occur twice, as summer time ends in the small hours of a Sunday."""
    parts = date_parts(times, "ymd")
    is_night = (times % DAY >= _HOUR) & (times % DAY < 4 * _HOUR)
    return np.asarray(is_night & (parts["weekday"] == 6) & np.isin(parts["month"], _MONTHS_THAT_END_SUMMER_TIME))


def _one_row_for_each_time(is_repeat: np.ndarray, times: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, Repeats]:
    """Return a mask of the sorted rows to keep: of a row and its repeats, the last that has a label."""
    rows = np.arange(len(times))
    has_label = ~np.isnan(labels)
    preference = rows + has_label * len(rows)
    kept_rows = np.maximum.reduceat(preference, np.flatnonzero(~is_repeat)) % len(rows)
    kept_in_its_place = kept_rows[np.cumsum(~is_repeat) - 1]
    conflicts = has_label & (labels != labels[kept_in_its_place])
    repeats = Repeats(int(is_repeat.sum()), int(conflicts.sum()), times[is_repeat.argmax()], times[conflicts.argmax()])
    return rows == kept_in_its_place, repeats


@dataclass(frozen=True)
class Extents:
    """Where each series lies among sorted rows. Its rows up to its last label are its history, and the rest its future.

    Each array has a value for each series.
    """

    lengths: np.ndarray
    history: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, labels: np.ndarray) -> "Extents":
        """Return the extents of sorted rows, whose labels are NaN where they are blank."""
        begins = np.flatnonzero(np.append(True, series[1:] != series[:-1]))
        after_labels = np.where(np.isnan(labels), 0, np.arange(1, len(labels) + 1))
        history = np.maximum(np.maximum.reduceat(after_labels, begins) - begins, 0)
        return cls(np.diff(begins, append=len(series)), history)

    def merged(self, later: "Extents") -> "Extents":
        """Return the extents of these rows and those of later partitions, end to end."""
        return Extents(np.append(self.lengths, later.lengths), np.append(self.history, later.history))

    @property
    def begins(self) -> np.ndarray:
        """The first row of each series."""
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @property
    def ends(self) -> np.ndarray:
        """The row after each series' history."""
        return np.asarray(self.begins + self.history)

    @property
    def future(self) -> np.ndarray:
        """How many rows each series has after its last label."""
        return np.asarray(self.lengths - self.history)

    def is_future(self) -> np.ndarray:
        """Return a mask of the rows that come after their series' last label."""
        runs = np.column_stack([self.history, self.future]).ravel()
        return np.repeat(np.tile([False, True], len(self.lengths)), runs)

    def last_label_time(self, times: np.ndarray) -> float:
        """Return the latest time at which a series' history ends, given each row's time."""
        return float(times[self.ends[self.history > 0] - 1].max(initial=-np.inf))
