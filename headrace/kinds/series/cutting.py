"""The windows of each split. One may look back into an earlier split, but its labels lie in one."""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, Shares
from headrace.errors import HeadraceError, count
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.splitting import Cuts


@dataclass(frozen=True)
class WindowCounts:
    """A window belongs to the row of its first forecast step, and to that row's part."""

    by_series: np.ndarray  # splits × series
    by_part: np.ndarray  # splits × parts
    blank_labels: int  # rows


def cut_windows(rows: Ordered, cuts: Cuts, lookback: int, horizon: int, shares: Shares) -> WindowCounts:
    """Mark and count the windows, and stop if a split has none."""

    def too_short(split: int) -> HeadraceError:
        return HeadraceError(
            f"{'the longest' if rows.has_several else 'the'} series has {count(int(rows.lengths.max()), 'row')}, which "
            f"leaves no {SPLITS[split]} window for lookback {lookback} and horizon {horizon}. That takes at least "
            f"{lookback + horizon * len(shares.splits):,} rows with a label: lower `lookback` or `horizon`."
        )

    if int(rows.lengths.max()) < lookback + horizon:
        raise too_short(TRAIN)
    counts = mark_windows(rows, cuts, lookback, horizon)
    for split in shares.splits:
        if not counts.by_series[split].any():
            raise too_short(split)
    if short := int(np.count_nonzero(cuts[TEST][cuts[TEST] < lookback + horizon])):
        events.warn(f"left out {count(short, 'series', 'series')} shorter than lookback and horizon together.")
    if counts.blank_labels:
        events.warn(
            f"the label is missing in {count(counts.blank_labels, 'row')}; windows that would have to forecast one are "
            "left out."
        )
    return counts


def mark_windows(rows: Ordered, cuts: Cuts, lookback: int, horizon: int) -> WindowCounts:
    """Each part then keeps its rows' "splits", and as "windows" the same where a row has one, or else UNUSED."""
    has_fillers = rows.has_fillers

    def cut(part: OrderedPart, cuts: Cuts) -> tuple[np.ndarray, int]:
        ranks, ends = part.ranks, part.by_row(cuts)
        splits, last_splits = ((ranks + ahead >= ends).sum(axis=0, dtype=np.int8) for ahead in (0, horizon - 1))
        blanks = np.append(0, np.isnan(part.around("values", 0, horizon - 1)).cumsum())
        usable = (ranks >= lookback) & (splits == last_splits) & (blanks[horizon:] == blanks[:-horizon])
        is_blank = np.isnan(part["values"])
        if has_fillers:
            is_filler = part.around("fillers", 1, 0) > 0
            usable &= ~is_filler[:-1]  # the calendar is counted from a window's last row, which must be its own
            is_blank &= ~is_filler[1:]
        splits[splits > TEST] = UNUSED
        part.keep("splits", splits)
        part.keep("windows", windows := np.where(usable, splits, np.int8(UNUSED)))
        counts = np.array([part.sums(windows == split) for split in range(len(SPLITS))], np.int64)
        return counts, int(is_blank[splits != UNUSED].sum())

    by_series, by_part, blank = np.zeros_like(cuts), [], 0
    for part, (counts, blanks) in zip(rows.each, rows.map_with(cut, cuts, text="splitting"), strict=True):
        by_series[:, part.series] += counts
        by_part.append(counts.sum(axis=1))
        blank += blanks
    return WindowCounts(by_series, np.array(by_part).T, blank)


def covered_rows(part: OrderedPart, lookback: int, horizon: int) -> np.ndarray:
    """Splits × rows: whether a window of that split touches the row."""
    windows, length = part.around("windows", horizon - 1, lookback), lookback + horizon
    so_far = (np.append(0, (windows == split).cumsum()) for split in range(len(SPLITS)))
    return np.array([each[length:] > each[:-length] for each in so_far])
