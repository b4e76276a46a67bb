"""Bringing each series together, in order of time.

Putting the rows of whole series in order of time, for preprocessing, prediction and the server alike.

Every function takes rows that are at hand. `series` tells each row's series by a number.

Sharing a table's series out among partitions, so that each series lies whole in one.

All later work on a series, such as sorting it and cutting windows, is then ordinary code on rows in memory.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import PARTITION, Engine, Partition
from headrace.errors import HeadraceError, count
from headrace.kinds.series.cadence import DAY
from headrace.kinds.series.timeline import moment_text
from headrace.kinds.table.features import date_parts

FEW_REPEATS = 0.02  # of the rows
_HOUR = 3_600
_MONTHS_THAT_END_SUMMER_TIME = (3, 4, 10, 11)

# The directions in which a series' rows are put in order. Local time repeats an hour in autumn, so sorting by time
# would mix the two hours. Where the file is in order but for that, its order is kept.
BY_TIME = 0
AS_IN_THE_FILE = 1
FILE_REVERSED = -1


def count_falls(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Count how often time falls from one row of a series to the next, and how often a change of clocks explains it.

    The rows are in the file's order. The result has those two counts for reading forwards, and for reading backwards.
    """
    order = _by_series(series)
    is_pair = np.diff(series[order]) == 0
    first = times[order[:-1]][is_pair]
    second = times[order[1:]][is_pair]
    return np.array([_falls(first, second), _falls(second, first)])


def choose_direction(falls: np.ndarray, rows: int) -> int:
    """Return how to order so many rows with dates, given the total of their `count_falls`."""
    for direction, (all_falls, clock_changes) in zip((AS_IN_THE_FILE, FILE_REVERSED), falls, strict=True):
        if 0 < all_falls == clock_changes and all_falls < rows / 4:
            return direction
    return BY_TIME


def sort_order(series: np.ndarray, times: np.ndarray, direction: int) -> np.ndarray:
    """Return the positions that sort rows by series, and then in the direction. Ties keep the file's order."""
    if direction == BY_TIME:
        order = np.argsort(times, kind="stable")
    else:
        order = np.arange(len(times))[::direction]
    return np.asarray(order[_by_series(series[order])])


def first_clock_change(series: np.ndarray, times: np.ndarray) -> float | None:
    """Return the first time among sorted rows that is earlier than the one before it in its series."""
    falls = (np.diff(times) < 0) & (np.diff(series) == 0)
    return float(times[1:][falls][0]) if falls.any() else None


def note_clock_change(moments: Sequence[float | None]) -> None:
    """Tell the user of the first of these results of `first_clock_change`, if there is any."""
    moment = next((moment for moment in moments if moment is not None), None)
    if moment is not None:
        events.note(f"the clock goes back at {moment_text(moment, True)}, so the rows keep their order")


def _by_series(series: np.ndarray) -> np.ndarray:
    """Return the positions that sort rows by series alone. NumPy sorts short integers in linear time."""
    from_zero = series - series.min()
    return np.argsort(from_zero.astype(np.min_scalar_type(from_zero.max())), kind="stable")


def _falls(before: np.ndarray, after: np.ndarray) -> tuple[int, int]:
    fell = after < before
    is_short = before[fell] - after[fell] <= _HOUR
    is_at_night = (after[fell] + _HOUR) % DAY < 5 * _HOUR
    return int(fell.sum()), int((is_short & is_at_night).sum())


@dataclass(frozen=True)
class Repeats:
    """The rows that were left out because another row of their series has their time.

    A few are corrections or copies, and many are several series in one.
    """

    rows: int = 0
    conflicts: int = 0  # those whose label differs from that of the row that was kept
    first_time: float = np.nan
    first_conflict: float = np.nan

    @classmethod
    def joined(cls, parts: Sequence["Repeats"]) -> "Repeats":
        """Return the repeats of several partitions together."""
        return cls(
            sum(part.rows for part in parts),
            sum(part.conflicts for part in parts),
            next((part.first_time for part in parts if part.rows), np.nan),
            next((part.first_conflict for part in parts if part.conflicts), np.nan),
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


def without_repeats(
    series: np.ndarray, times: np.ndarray, labels: np.ndarray, dated: bool
) -> tuple[np.ndarray, Repeats]:
    """Return a mask of the sorted rows to keep: of those with one series and time, the last that has a label."""
    repeats = np.append(False, (series[1:] == series[:-1]) & (times[1:] == times[:-1]))
    if dated:
        repeats[repeats] = ~_clock_may_repeat(times[repeats])
    if not repeats.any():
        return np.ones(len(times), bool), Repeats()
    rows = np.arange(len(times))
    moments = np.cumsum(~repeats) - 1
    has_label = ~np.isnan(labels)
    chosen = np.maximum.reduceat(rows + has_label * len(rows), _run_starts(moments)) % len(rows)
    is_kept = rows == chosen[moments]
    conflicts = has_label & (labels != labels[chosen[moments]])
    first_time = times[repeats.argmax()]
    return is_kept, Repeats(int(repeats.sum()), int(conflicts.sum()), first_time, times[conflicts.argmax()])


def _clock_may_repeat(times: np.ndarray) -> np.ndarray:
    """Return which local times can occur twice, as summer time ends in the small hours of a Sunday."""
    parts = date_parts(times, "ymd")
    is_night = (times % DAY >= _HOUR) & (times % DAY < 4 * _HOUR)
    return np.asarray(is_night & (parts["weekday"] == 6) & np.isin(parts["month"], _MONTHS_THAT_END_SUMMER_TIME))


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
        begins = _run_starts(series)
        after_labels = np.where(np.isnan(labels), 0, np.arange(1, len(labels) + 1))
        history = np.maximum(np.maximum.reduceat(after_labels, begins) - begins, 0)
        return cls(np.diff(begins, append=len(series)), history)

    @classmethod
    def joined(cls, parts: Sequence["Extents"]) -> "Extents":
        """Return the extents of several partitions' rows, end to end."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(lengths, np.concatenate([part.history for part in parts]))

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
        return np.asarray(np.arange(self.lengths.sum()) >= np.repeat(self.ends, self.lengths))

    def last_label_time(self, times: np.ndarray) -> float:
        """Return the latest time at which a series' history ends, given each row's time."""
        return float(times[self.ends[self.history > 0] - 1].max(initial=-np.inf))


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    """Return where each run of equal values begins."""
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))


MOST_ROWS_IN_A_SERIES = 50_000_000

# From a block to three arrays with a value for each row: a hash of its series, its time or NaN, and whether the user
# is to be told that it has no time.
ReadTimes = Callable[[Any], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Partitioning:
    """Which series a table has, and the partition of each. Series are numbered from 0, and a partition holds a range.

    Work may hold it, since what grows with the number of series is behind handles.

    Attributes:
        lookup: Keeps the series' sorted "hashes", and their "numbers" in the same order.
        bounds: The number of each partition's first series, and last the number of series.
        rows: How many rows have a time. Only those go to a partition.
        undated: How many rows lack one, and the position of the first.
    """

    lookup: Block
    bounds: np.ndarray
    rows: int
    undated: tuple[int, int]

    @property
    def series_count(self) -> int:
        return int(self.bounds[-1])

    @property
    def partition_count(self) -> int:
        return len(self.bounds) - 1

    def series_in(self, partition: Partition) -> slice:
        """Return the numbers of the series that a partition holds."""
        return slice(int(self.bounds[partition.number]), int(self.bounds[partition.number + 1]))

    def series_of(self, block: Block) -> np.ndarray:
        """Return the number of each row's series."""
        return np.asarray(self.lookup["numbers"][np.searchsorted(self.lookup["hashes"], block["hashes"])])

    def addressed(self, block: Block, columns: Iterable[pl.Series]) -> pl.DataFrame:
        """Return a block's rows that have a time, with these columns and their partition."""
        partitions = np.searchsorted(self.bounds, self.series_of(block), "right") - 1
        has_time = ~np.isnan(block["times"])
        return pl.DataFrame([pl.Series(PARTITION, partitions), *columns]).filter(has_time)

    def sort_keys(self, block: Block) -> list[pl.Series]:
        """Return what a partition's rows are sorted by: their "series", their "time", and their "row" in the table."""
        return [
            pl.Series("series", self.series_of(block)),
            pl.Series("time", block["times"]),
            pl.Series("row", block.positions),
        ]


def plan_partitions(blocks: Blocks[Any], read: ReadTimes, partition_rows: int, by_appearance: bool) -> Partitioning:
    """Count each series' rows, and fill partitions of about so many rows. Each block keeps its "hashes" and "times".

    Series are numbered in the order of their hashes, which the order of the rows does not change, or `by_appearance`.
    """

    def survey(block: Block) -> tuple[pl.DataFrame, int, int]:
        hashes, times, is_undated = read(block)
        block.keep("hashes", hashes)
        block.keep("times", times)
        has_time = ~np.isnan(times)
        rows = pl.DataFrame({"hash": hashes, "first_row": block.positions, "rows": has_time.astype(np.int64)})
        return _sum_by_series(rows), int(is_undated.sum()), block.rows.start + int(is_undated.argmax())

    counts: list[pl.DataFrame] = []
    undated_rows = 0
    first_undated = 0
    for block_counts, undated, first in blocks.map(survey, "ordering"):
        counts.append(block_counts)
        if sum(map(len, counts)) > 2 * len(counts[0]):  # merging as they double bounds both time and memory
            counts = [_sum_by_series(pl.concat(counts))]
        if undated and not undated_rows:
            first_undated = first
        undated_rows += undated

    series = _sum_by_series(pl.concat(counts)).sort("first_row" if by_appearance else "hash")
    lengths = series["rows"].to_numpy()
    _refuse_too_long(int(lengths.max()))
    hashes = series["hash"].to_numpy()
    lookup = Block(0, slice(0, len(hashes)))
    lookup.keep("hashes", np.sort(hashes))
    lookup.keep("numbers", np.argsort(hashes))
    return Partitioning(lookup, _bounds(lengths, partition_rows), int(lengths.sum()), (undated_rows, first_undated))


def find_direction(engine: Engine, partitions: list[Partition], rows: int, dated: bool) -> int:
    """Return the one direction in which all partitions' rows are to be put in order."""
    if not dated:
        return BY_TIME

    def falls_in(partition: Partition) -> np.ndarray:
        keys = partition.read(["series", "time"])
        return count_falls(keys["series"].to_numpy(), keys["time"].to_numpy())

    return choose_direction(np.sum(list(engine.map(falls_in, partitions)), axis=0), rows)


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
