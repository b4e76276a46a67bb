"""Steps that have no row. Each gets a filler, so that a lag of seven rows is still a lag of seven days.

A filler is a copy of the row before it. A window may look back at one, but does not end at one or forecast one.
"""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.datasets.splits import TRAIN
from headrace.errors import count
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.series.histories import Histories, SeriesBlock, SortedTable
from headrace.kinds.series.splitting import Cuts
from headrace.kinds.series.timeline import moment_text, span_text

_LEAST_KEPT = 1 / 3  # of each split's windows
_MOST_UNTRAINED = 0.02  # of the training rows, in series that have a gap in every horizon
_LONGEST_IN_A_NUMBER = 5  # steps
_MEAN_OF_RMS = 0.8  # the mean size of normal noise, as a share of its root mean square


@dataclass(frozen=True)
class Gaps:
    """How many gaps some series have, and how long they are."""

    count: int
    absent: int  # steps
    fillers: int  # the absent steps that a window can see
    longest: int
    before_longest: float  # the time that it follows

    def can_be_filled(self, rows: int, dated: bool) -> bool:
        """Return whether so many rows may get fillers. A jump in a number may be no gap, as 202452 to 202501."""
        return self.fillers <= rows and (dated or self.longest <= _LONGEST_IN_A_NUMBER)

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


def find_gaps(histories: Histories, cadence: Cadence, lookback: int) -> Gaps:
    """Count the steps that have no row."""

    def gaps_in(block: SeriesBlock) -> Gaps:
        absent = _absent_after(block, cadence)
        fillers = int(np.minimum(absent, lookback).sum())
        longest = absent.argmax()
        return Gaps(int((absent > 0).sum()), int(absent.sum()), fillers, int(absent[longest]), block["time"][longest])

    parts = list(histories.map(gaps_in))
    worst = max(parts, key=lambda part: part.longest)
    return Gaps(
        sum(part.count for part in parts),
        sum(part.absent for part in parts),
        sum(part.fillers for part in parts),
        worst.longest,
        worst.before_longest,
    )


def with_fillers(sorted_table: SortedTable, cadence: Cadence, lookback: int) -> Histories:
    """Return the histories with fillers, whose "value" is blank. Each block also keeps a mask "filler".

    Of a long gap only the last `lookback` steps are filled, since no window sees the others.
    """
    histories = sorted_table.histories
    names = sorted_table.arrays

    def fill(block: SeriesBlock) -> SeriesBlock:
        copies = 1 + np.minimum(_absent_after(block, cadence), lookback)
        sources = np.repeat(np.arange(len(block)), copies)
        arrays = {name: block[name][sources] for name in names}
        arrays["filler"] = np.diff(sources, prepend=-1) == 0

        fillers = np.flatnonzero(arrays["filler"])
        steps_to_next = copies.cumsum()[sources[fillers]] - fillers
        earlier_times = arrays["time"][fillers]
        next_times = block["time"][sources[fillers] + 1]
        arrays["time"][fillers] = np.clip(cadence.after(next_times, -steps_to_next), earlier_times, next_times)
        arrays["value"][fillers] = np.nan

        lengths = block.sums(copies).astype(np.int64)
        filled = SeriesBlock(block.number, 0, block.series, lengths)
        for name, values in arrays.items():
            filled.keep(name, values)
        return filled

    return Histories(histories.engine, histories.map(fill, "filling"), len(histories.lengths), has_fillers=True)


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


def _absent_after(block: SeriesBlock, cadence: Cadence) -> np.ndarray:
    """Return how many steps are absent between each row and the next of its series."""
    times = block["time"]
    later = np.flatnonzero(block.ranks() > 0)
    absent = np.zeros(len(block), np.int64)
    absent[later - 1] = np.maximum(cadence.steps_between(times[later - 1], times[later]) - 1, 0)
    return absent
