"""What blocks of rows are sorted by. It gives the order of `in_time_order`, without holding the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.engines.blocks import Block, Blocks, uniform_from
from headrace.engines.exchange import boundaries, range_numbers
from headrace.kinds.series.extents import run_starts
from headrace.kinds.series.timeline import count_falls, is_dated, is_the_clock
from headrace.storage.places import Place

_SAMPLED_IN_A_PART = 100

# From a block to its rows' series as hashes, their times, and a mask of those whose lack of a time is to be told.
ReadTimes = Callable[[Any], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Sorting:
    direction: int  # 1 or -1 where the rows keep the file's order or its reverse, and 0 where they go by time
    series: Block  # it keeps each one's hash and number
    firsts: np.ndarray  # the key at which each part but the first begins
    rows: int  # only those that have a time are sorted
    undated: tuple[int, int]  # how many others there are, and the first

    @property
    def parts(self) -> int:
        return 1 + int(self.firsts.shape[1])

    def numbers(self, hashes: np.ndarray) -> np.ndarray:
        return np.asarray(self.series["numbers"][np.searchsorted(self.series["hashes"], hashes)])

    def keys(self, series: np.ndarray, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.array([series, self.direction * rows if self.direction else times, rows], np.float64)

    def addressees(self, series: np.ndarray, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row's part, or -1."""
        return np.where(np.isnan(times), -1, range_numbers(self.keys(series, times, rows), self.firsts))


@dataclass(frozen=True)
class _Series:
    """Those of some rows."""

    hashes: np.ndarray
    firsts: np.ndarray  # each one's first row
    edges: np.ndarray  # each one's first and last time in the file's order, or NaN
    falls: np.ndarray  # forwards and backwards

    @classmethod
    def of(cls, hashes: np.ndarray, rows: np.ndarray, edges: np.ndarray) -> "_Series":
        """From rows, or from earlier summaries of rows, in the file's order."""
        order = np.argsort(hashes, kind="stable")
        firsts = order[run_starts(hashes[order])]
        order = order[~np.isnan(edges[0, order])]
        begins, found = run_starts(hashes[order]), np.full((2, len(firsts)), np.nan)
        at = np.searchsorted(hashes[firsts], hashes[order[begins]])
        found[:, at] = edges[0, order[begins]], edges[1, order[np.append(begins, len(order))[1:] - 1]]
        inside = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
        before, after = edges[1, order[inside]], edges[0, order[inside + 1]]
        falls = np.array([count_falls(before, after), count_falls(after, before)])
        return cls(hashes[firsts], rows[firsts], found, falls)

    @classmethod
    def joined(cls, parts: list["_Series"]) -> "_Series":
        arrays = zip(*((each.hashes, each.firsts, each.edges) for each in parts), strict=True)
        whole = cls.of(*(np.concatenate(each, axis=-1) for each in arrays))
        return replace(whole, falls=whole.falls + sum(each.falls for each in parts))


@dataclass(frozen=True)
class _Survey:
    """Of one block."""

    series: _Series
    sorted_rows: int
    undated: tuple[int, int]
    sample: tuple[np.ndarray, np.ndarray, np.ndarray]  # hashes, times and rows


def plan_sorting(
    blocks: Blocks[Any], read: ReadTimes, time_parts: list[str], part_rows: int, folder: Place, by_hash: bool = False
) -> Sorting:
    """Each block then keeps its rows' "hashes" and "times".

    A series' number is its first row. `by_hash` numbers them from 0, in an order that the rows' does not change.
    """

    def survey(block: Block) -> _Survey:
        (hashes, times, is_undated), rows = read(block), block.positions
        block.keep("hashes", hashes)
        block.keep("times", times)
        has_time = ~np.isnan(times)
        sampled = (uniform_from(block.rows.start, len(block)) < _SAMPLED_IN_A_PART / part_rows) & has_time
        return _Survey(
            _Series.of(hashes, rows, np.broadcast_to(times, (2, len(times)))),
            int(has_time.sum()),
            (int(is_undated.sum()), block.rows.start + int(is_undated.argmax())),
            (hashes[sampled], times[sampled], rows[sampled]),
        )

    seen, waiting, sorted_rows, undated, samples = list[_Series](), 0, 0, [], []
    for found in blocks.map(survey, "ordering"):
        seen.append(found.series)
        # Joined each time that they have doubled, which bounds both time and memory.
        if (waiting := waiting + len(found.series.hashes)) > 2 * len(seen[0].hashes):
            seen = [_Series.joined(seen)]
            waiting = len(seen[0].hashes)
        sorted_rows += found.sorted_rows
        undated += [found.undated] if found.undated[0] else []
        samples.append(found.sample)
    series = _Series.joined(seen)
    forwards, backwards = (is_dated(time_parts) and is_the_clock(each, sorted_rows) for each in series.falls)
    (kept := Block(0, slice(0, len(series.hashes)), folder)).keep("hashes", series.hashes)
    kept.keep("numbers", numbers := kept.positions if by_hash else series.firsts)
    lacking = sum(rows for rows, _ in undated), undated[0][1] if undated else 0
    whole = Sorting(1 if forwards else -1 if backwards else 0, kept, np.zeros((3, 0)), sorted_rows, lacking)
    hashes, times, rows = map(np.concatenate, zip(*samples, strict=True))
    sample = whole.keys(numbers[np.searchsorted(series.hashes, hashes)], times, rows)
    if time_parts and not whole.direction:  # the rows of one time then lie in one part, which sees that they repeat
        sample[2] = -1
        sample = np.unique(sample, axis=1)
    return replace(whole, firsts=boundaries(sample, max(1, -(-sorted_rows // part_rows))))
