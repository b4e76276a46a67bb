"""Rows in order of series and time, as parts in a scratch folder. The step holds a few numbers for each series."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import Engine, Result
from headrace.storage.places import Place


class OrderedPart(Block):
    """Consecutive rows. A series may go on in the next part, so a part may hold the middle of one."""

    def __init__(self, block: Block, reached: Sequence[Block], series: slice, bounds: np.ndarray) -> None:
        super().__init__(block.number, block.rows, block.folder)
        self.series = series  # the numbers of those that it holds
        self._reached = reached  # the parts that its windows can touch, itself too
        self._bounds = bounds  # where each of its series begins, and last, where the last ends

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of its series, along the last axis."""
        return np.repeat(values, np.diff(self._bounds.clip(self.rows.start, self.rows.stop)), axis=-1)

    @property
    def members(self) -> np.ndarray:
        """Each row's series, counted from its first."""
        return self.by_row(np.arange(len(self._bounds) - 1))

    @property
    def ranks(self) -> np.ndarray:
        """How many rows of its series come before each."""
        return np.asarray(self.positions - self.by_row(self._bounds[:-1]))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Of each of its series."""
        return np.bincount(self.members, values, len(self._bounds) - 1)

    def around(self, name: str, before: int, after: int) -> np.ndarray:
        """A kept array, with so many rows on either side. Past the ends of all rows it holds NaN, or -1."""
        start, stop = self.rows.start - before, self.rows.stop + after
        pieces = [
            each[name][max(0, start - each.rows.start) : stop - each.rows.start]
            for each in self._reached
            if each.rows.start < stop and each.rows.stop > start
        ]
        values, lacking = np.concatenate(pieces), max(0, -start)
        filler = np.nan if values.dtype.kind == "f" else -1
        return np.pad(values, (lacking, stop - start - lacking - len(values)), constant_values=filler)

    def previous(self, name: str) -> np.ndarray:
        """Of a kept array of floats: the value in the row before each, or NaN where a series begins."""
        return np.where(self.ranks > 0, self.around(name, 1, 0)[:-1], np.nan)


class Ordered(Blocks[OrderedPart]):
    """Each part keeps its rows' "times", the label's "values", and their "rows" in the table.

    A part can read `reach` rows on either side. A series may have no rows.
    """

    def __init__(
        self,
        engine: Engine,
        blocks: Sequence[Block],
        lengths: np.ndarray,
        reach: int,
        folder: Place,
        has_fillers: bool = False,
    ) -> None:
        bounds, starts, parts = np.append(0, lengths.cumsum()), [each.rows.start for each in blocks], []
        for block in blocks:
            first, last = (np.searchsorted(bounds, [block.rows.start, block.rows.stop - 1], "right") - 1).tolist()
            lowest = bisect_right(starts, max(0, block.rows.start - reach)) - 1
            reached = blocks[lowest : bisect_left(starts, block.rows.stop + reach)]
            parts.append(OrderedPart(block, reached, slice(first, last + 1), bounds[first : last + 2]))
        super().__init__(engine, parts)
        self.lengths, self.folder = lengths, folder  # the latter is for scratch files
        self.has_fillers = has_fillers  # see `gaps`

    @property
    def has_several(self) -> bool:
        return bool(np.count_nonzero(self.lengths) > 1)

    def tasks(self, *by_series: np.ndarray, each: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Each part with its own item of `each`, if there are any, and its own series' share of the arrays."""
        return [
            (part, *each[at : at + 1], *(values[..., part.series] for values in by_series))
            for at, part in enumerate(self.each)
        ]

    def map_with(
        self, work: Callable[..., Result], *by_series: np.ndarray, each: Sequence[Any] = (), text: str = ""
    ) -> Iterator[Result]:
        """`work` gets the items of one of the `tasks`."""
        return self.engine.map(lambda task: work(*task), self.tasks(*by_series, each=each), text)

    def by_series(
        self, work: Callable[..., np.ndarray], *given: np.ndarray, each: Sequence[Any] = (), text: str = ""
    ) -> np.ndarray:
        """The total of what `work` gives for each series of each part, along the last axis."""
        total = None
        for part, own in zip(self.each, self.map_with(work, *given, each=each, text=text), strict=True):
            total = np.zeros((*own.shape[:-1], len(self.lengths))) if total is None else total
            total[..., part.series] += own
        assert total is not None
        return total
