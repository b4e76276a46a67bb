"""Steps that have no row. Each gets a filler, so that a lag of seven rows is still a lag of seven days.

A filler is a copy of the row before it. A window may look back at one, but does not end at one or forecast one.
"""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.datasets.splits import TRAIN
from headrace.engines.blocks import Block
from headrace.errors import count
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.splitting import Cuts
from headrace.kinds.series.timeline import moment_text, span_text

_LEAST_KEPT = 1 / 3  # of each split's windows
_MOST_UNTRAINED = 0.02  # of the training rows, in series that have a gap in every horizon
_LONGEST_IN_A_NUMBER = 5  # steps
_MEAN_OF_RMS = 0.8  # the mean size of normal noise, as a share of its root mean square


@dataclass(frozen=True)
class Gaps:
    """The gaps in some rows."""

    count: int
    absent: int  # steps
    fillers: int  # the absent steps that a window can see
    longest: int
    before_longest: float  # the time that it follows

    def can_be_filled(self, rows: int, dated: bool) -> bool:
        """A long jump in a plain number may be no gap, as from week 202452 to 202501."""
        return self.fillers <= rows and (dated or self.longest <= _LONGEST_IN_A_NUMBER)

    def warn(self, cadence: Cadence, dated: bool) -> None:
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


def find_gaps(rows: Ordered, cadence: Cadence, lookback: int) -> Gaps:
    def look(part: OrderedPart, lengths: np.ndarray) -> Gaps:
        absent = _absent_after(part, lengths, cadence)
        fillers = int(np.minimum(absent, lookback).sum())
        longest = absent.argmax()
        return Gaps(int((absent > 0).sum()), int(absent.sum()), fillers, int(absent[longest]), part["times"][longest])

    parts = list(rows.map_with(look, rows.lengths))
    worst = max(parts, key=lambda part: part.longest)
    return Gaps(
        sum(part.count for part in parts),
        sum(part.absent for part in parts),
        sum(part.fillers for part in parts),
        worst.longest,
        worst.before_longest,
    )


def with_fillers(rows: Ordered, cadence: Cadence, lookback: int, horizon: int, names: list[str]) -> Ordered:
    """Return the rows with fillers, whose "values" are blank. Each part keeps a mask "fillers", and the arrays `names`.

    Of a long gap only the last `lookback` steps are filled, since no window sees the others.
    """
    folder = rows.folder / "filled"

    def fill(part: OrderedPart, lengths: np.ndarray) -> np.ndarray:
        copies = 1 + np.minimum(_absent_after(part, lengths, cadence), lookback)
        sources = np.repeat(np.arange(len(part)), copies)
        is_filler = np.diff(sources, prepend=-1) == 0
        fillers = np.flatnonzero(is_filler)
        steps_to_next = copies.cumsum()[sources[fillers]] - fillers
        next_times = part.around("times", 0, 1)[sources[fillers] + 1]
        times = part["times"][sources]
        times[fillers] = np.clip(cadence.after(next_times, -steps_to_next), times[fillers], next_times)

        filled = Block(part.number, part.rows, folder / str(part.number))
        filled.keep("fillers", is_filler.astype(np.int8))
        filled.keep("times", times)
        filled.keep("values", np.where(is_filler, np.nan, part["values"][sources]))
        for name in set(names) - {"values"}:
            filled.keep(name, part[name][sources])
        return part.sums(copies).astype(np.int64)

    blocks = []
    lengths = np.zeros_like(rows.lengths)
    start = 0
    for part, sizes in zip(rows.each, rows.map_with(fill, rows.lengths, text="filling"), strict=True):
        lengths[part.series] += sizes
        stop = start + int(sizes.sum())
        blocks.append(Block(part.number, slice(start, stop), folder / str(part.number)))
        start = stop
    return Ordered(rows.engine, blocks, lengths, lookback + horizon, rows.folder, has_fillers=True)


def keeps_enough(windows: np.ndarray, cuts: Cuts, lookback: int, horizon: int) -> bool:
    """Return whether enough windows lie between the gaps. `windows` counts them by split and series."""
    firsts = np.maximum(np.vstack([np.zeros_like(cuts[:1]), cuts[:-1]]), lookback)
    possible = np.maximum(cuts - firsts - horizon + 1, 0)
    untrained = possible[TRAIN][windows[TRAIN] == 0].sum()
    is_kept = windows.sum(axis=1) >= _LEAST_KEPT * possible.sum(axis=1)
    return bool(is_kept.all() and untrained <= _MOST_UNTRAINED * possible[TRAIN].sum())


def best_fill_lag(season: int, seasonal_errors: np.ndarray, changes: np.ndarray) -> int:
    """Return the season if it guesses most series' labels better than the last value does, and otherwise 1.

    The arrays hold each series' mean absolute error of the seasonal baseline, and its typical change.
    """
    return season if np.mean(seasonal_errors < _MEAN_OF_RMS * changes) > 0.5 else 1


def _absent_after(part: OrderedPart, lengths: np.ndarray, cadence: Cadence) -> np.ndarray:
    times = part.around("times", 0, 1)
    followed = np.flatnonzero(part.ranks < part.by_row(lengths) - 1)
    absent = np.zeros(len(part), np.int64)
    absent[followed] = np.maximum(cadence.steps_between(times[followed], times[followed + 1]) - 1, 0)
    return absent
