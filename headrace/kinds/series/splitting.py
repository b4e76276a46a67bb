"""Cutting each series into train, validation and test, in time order, and marking the windows of each split."""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.datasets.given_splits import still_to_draw
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION, Shares
from headrace.errors import HeadraceError, count
from headrace.kinds.series.histories import Histories, SeriesBlock, TimeHistogram, end_to_end

_LEAST_KEPT = 1 / 3  # of each split's windows, for gaps to be filled
_MOST_UNTRAINED = 0.02  # of the training rows, in series that have a gap in every horizon


# Where to cut


@dataclass(frozen=True)
class Cuts:
    """Where each split ends: after so many of a series' rows, or at a moment if that comes first.

    Rows after the test split are unused.

    Attributes:
        most_rows: Splits × series.
        moments: One for each split.
    """

    most_rows: np.ndarray
    moments: tuple[float, ...] = (np.inf, np.inf, np.inf)


def split_ends(block: SeriesBlock, cuts: Cuts) -> np.ndarray:
    """Return how many of each series' rows lie in each split or before it, given the cuts of this block's series."""
    before_moments = [block.totals(block["time"] < moment) for moment in cuts.moments]
    return np.asarray(np.minimum(cuts.most_rows, before_moments))


class Splitter:
    """Chooses the cuts. The shares are of the rows that can be forecast.

    Series that share a clock are all cut at the same moments, so that none sees another's future.
    """

    def __init__(self, histories: Histories, has_clock: bool, lookback: int, horizon: int, shares: Shares) -> None:
        self._histories = histories
        self._has_clock = has_clock
        self._lookback = lookback
        self._horizon = horizon
        self._shares = shares

    def drawn(self) -> Cuts:
        """Return the cuts that give each split its share."""
        return self._draw(self._histories.lengths, self._shares, self._histories.forecast_times)

    def fold(self, fold: int, folds: int) -> Cuts:
        """Return the cuts of a backtest's fold, counted from 1.

        The test split is cut into `folds` periods. One is tested, the validation split ends where it begins, and the
        later ones are unused.
        """
        shares = self._shares
        _, untested, lengths = self._ends(self.drawn())
        times = _Times(self._histories, untested, lengths).distinct() if self._has_clock else None
        steps = lengths - untested if times is None else np.array(len(times))
        if steps.max() < folds * self._horizon:
            raise HeadraceError(
                f"{folds} folds with a horizon of {self._horizon} need {folds * self._horizon:,} steps to test on, and "
                f"`test_size` gives {steps.max():,}. Raise it, or lower `folds`."
            )
        first_and_end = np.array([-(-periods * steps // folds) for periods in (fold - 1, fold)])
        if times is None:
            start, end = untested + first_and_end
        else:
            moments = np.append(times, np.inf)[first_and_end]
            start, end = np.maximum(self._ends(Cuts(lengths[None], tuple(moments))), untested)
        if not shares.validation:
            return Cuts(np.array([start, start, end]))
        share_before = 1 - shares.test * (folds - fold + 1) / folds
        earlier = self._draw(start, Shares(shares.validation / share_before, 0))  # whose test split is to validate
        most_rows = np.array([earlier.most_rows[VALIDATION], start, end])
        return Cuts(most_rows, (earlier.moments[VALIDATION], np.inf, np.inf))

    def given(self) -> Cuts:
        """Return the user's cuts. A split that they left out is taken from the end of what comes before it."""
        has_clock = self._has_clock
        sizes = self._histories.reduce(lambda block: _given_sizes(block, has_clock), end_to_end, "splitting")
        is_given = [bool(split.any()) for split in sizes]
        ends = sizes.cumsum(axis=0)
        if is_given[VALIDATION] and not is_given[TEST]:
            raise HeadraceError("a series is tested on its last rows, so a validation split needs a test split too.")
        lacking = still_to_draw(is_given, self._shares)
        if not lacking:
            return Cuts(ends)
        drawn = self._draw(ends[TRAIN], lacking.shares)
        if not is_given[TEST]:
            return drawn
        ends[TRAIN] = drawn.most_rows[TRAIN]
        return Cuts(ends, (drawn.moments[TRAIN], np.inf, np.inf))

    def _draw(self, lengths: np.ndarray, shares: Shares, forecast_times: TimeHistogram | None = None) -> Cuts:
        """Return the cuts among so many first rows of each series. Their `forecast_times` may be known already."""
        if not (self._has_clock and np.count_nonzero(lengths) > 1 and lengths.max() > self._lookback):
            tests, validations = self._sizes(np.maximum(lengths - self._lookback, 1), shares)
            return Cuts(np.maximum([lengths - tests - validations, lengths - tests, lengths], 0))
        times = _Times(self._histories, np.full(len(lengths), self._lookback), lengths, forecast_times)
        (test,), (validation,) = self._sizes(np.array([times.count]), shares)
        test_from, untested = times.at(times.count - int(np.clip(test, 1, times.count)))
        validation_from = test_from
        if validation and untested:
            validation_from, _ = times.at(max(0, untested - int(validation)))
        return Cuts(np.array([lengths] * len(SPLITS)), (validation_from, test_from, np.inf))

    def _sizes(self, rows: np.ndarray, shares: Shares) -> list[np.ndarray]:
        """Return how many of these rows go to test, and to validation. Each needs at least one whole horizon."""
        return [np.where(size > 0, np.maximum(size, self._horizon), 0) for size in shares.counts(rows)]

    def _ends(self, cuts: Cuts) -> np.ndarray:
        """Return the `split_ends` of all series."""
        moments = cuts.moments
        return self._histories.reduce_with(
            lambda block, most_rows: split_ends(block, Cuts(most_rows, moments)),
            cuts.most_rows,
            end_to_end,
            "splitting",
        )


def _given_sizes(block: SeriesBlock, has_clock: bool) -> np.ndarray:
    """Return how many rows each series has in each given split, and stop if those do not follow each other in time."""
    given = block["given"]
    before = block.previous(given)
    overlaps = given < before
    if has_clock:
        times = block["time"]
        overlaps |= (given > before) & (times == block.previous(times))
    if overlaps.any():
        row = overlaps.argmax()
        one, other = sorted(given[row - 1 : row + 1])
        raise HeadraceError(
            f"the {SPLITS[one]} and {SPLITS[other]} rows of a series overlap in time, so the model would see the "
            "future. In each series, train must come first, then validation, then test."
        )
    return np.array([block.totals(given == split) for split in range(len(SPLITS))])


class _Times:
    """The times of each series' rows from `starts` up to `stops`, all together. Their `histogram` may be known."""

    def __init__(
        self, histories: Histories, starts: np.ndarray, stops: np.ndarray, histogram: TimeHistogram | None = None
    ) -> None:
        self._histories = histories
        self._ranges = np.array([starts, stops])
        self._histograms = {histories.span: histogram} if histogram else {}
        self.count = int(np.maximum(stops - starts, 0).sum())

    def distinct(self) -> np.ndarray:
        """Return the different times, in order."""

        def distinct_times(block: SeriesBlock, ranges: np.ndarray) -> np.ndarray:
            return np.unique(_times_in(block, ranges))

        return self._histories.reduce_with(distinct_times, self._ranges, np.union1d, "splitting")

    def at(self, rank: int) -> tuple[float, int]:
        """Return the time at this rank, from 0, and how many rows are earlier than it.

        The times may be too many to gather, so the search narrows down to one bin of a histogram, until that holds
        only one time.
        """
        low, high = self._histories.span
        earlier = 0
        while low < high:
            low, high, before_bin = self._histogram(low, high).find(rank - earlier)
            earlier += before_bin
        return low, earlier

    def _histogram(self, low: float, high: float) -> TimeHistogram:
        def count_times(block: SeriesBlock, ranges: np.ndarray) -> TimeHistogram:
            times = _times_in(block, ranges)
            return TimeHistogram.of(times[(times >= low) & (times <= high)], low, high)

        if (low, high) not in self._histograms:
            histogram = self._histories.reduce_with(count_times, self._ranges, TimeHistogram.merged, "splitting")
            self._histograms[low, high] = histogram
        return self._histograms[low, high]


def _times_in(block: SeriesBlock, ranges: np.ndarray) -> np.ndarray:
    starts, stops = ranges
    ranks = block.ranks()
    return np.asarray(block["time"][(ranks >= block.by_row(starts)) & (ranks < block.by_row(stops))])


# Windows


@dataclass(frozen=True)
class WindowCounts:
    """What `assign_windows` found. The last axis of each array is the series.

    Attributes:
        ends: For each split, how many rows lie in it or before it.
        windows: For each split, how many windows it has.
        covered: For each split, how many rows its windows touch.
        last_trained: The "time" and the "row" of the training split's last row, or NaN.
        blank_labels: How many rows in any split have no label.
    """

    ends: np.ndarray
    windows: np.ndarray
    covered: np.ndarray
    last_trained: np.ndarray
    blank_labels: int

    def merged(self, later: "WindowCounts") -> "WindowCounts":
        """Return these counts together with those of later blocks."""
        return WindowCounts(
            ends=end_to_end(self.ends, later.ends),
            windows=end_to_end(self.windows, later.windows),
            covered=end_to_end(self.covered, later.covered),
            last_trained=end_to_end(self.last_trained, later.last_trained),
            blank_labels=self.blank_labels + later.blank_labels,
        )

    def are_enough_between_gaps(self, lookback: int, horizon: int) -> bool:
        """Return whether fillers, which no window may forecast, have left enough of the possible windows."""
        begins = np.vstack([np.zeros_like(self.ends[:1]), self.ends[:-1]])
        possible = np.maximum(self.ends - np.maximum(begins, lookback) - horizon + 1, 0)
        untrained = possible[TRAIN][self.windows[TRAIN] == 0].sum()
        is_kept = self.windows.sum(axis=1) >= _LEAST_KEPT * possible.sum(axis=1)
        return bool(is_kept.all() and untrained <= _MOST_UNTRAINED * possible[TRAIN].sum())

    def check(self, histories: Histories, lookback: int, horizon: int, shares: Shares) -> None:
        """Stop if a split has no window, and warn of the series and the rows that give none."""
        for split in shares.splits:
            if not self.windows[split].any():
                which = "the longest" if histories.has_several else "the"
                raise HeadraceError(
                    f"{which} series has {count(int(histories.lengths.max()), 'row')}, which leaves no {SPLITS[split]} "
                    f"window for lookback {lookback} and horizon {horizon}. That takes at least "
                    f"{lookback + horizon * len(shares.splits):,} rows with a label: lower `lookback` or `horizon`."
                )
        used = self.ends[TEST]
        short = int(np.count_nonzero((used > 0) & (used < lookback + horizon)))
        if short:
            events.warn(f"left out {count(short, 'series', 'series')} shorter than lookback and horizon together.")
        if self.blank_labels:
            events.warn(
                f"the label is missing in {count(self.blank_labels, 'row')}; windows that would have to forecast one "
                "are left out."
            )


def assign_windows(block: SeriesBlock, ends: np.ndarray, lookback: int, horizon: int) -> WindowCounts:
    """Keep each row's "split", and its "window": the split of the window whose forecast starts at it, or UNUSED.

    A window needs `lookback` earlier rows, which may lie in an earlier split, and `horizon` labels that are present
    and lie in one split. `ends` are the block's `split_ends`.
    """
    ranks = block.ranks()
    is_blank = np.isnan(block["value"])
    is_filler = block["filler"] if "filler" in block.kept else np.zeros(len(block), bool)
    splits = _split_at(block, ranks, ends)

    has_past = ranks >= lookback
    stays_in_split = splits == _split_at(block, ranks + horizon - 1, ends)
    has_labels = ~_any_within(is_blank, 0, horizon - 1)
    follows_real_row = ~np.roll(is_filler, 1)  # the calendar is counted from a window's last row
    windows = np.where(has_past & stays_in_split & has_labels & follows_real_row, splits, np.int8(UNUSED))
    block.keep("split", splits)
    block.keep("window", windows)

    last_trained = block.begins + ends[TRAIN] - 1
    return WindowCounts(
        ends=ends,
        windows=np.array([block.totals(windows == split) for split in range(len(SPLITS))]),
        covered=np.array(
            [block.totals(covered_rows(windows == split, lookback, horizon)) for split in range(len(SPLITS))]
        ),
        last_trained=np.where(ends[TRAIN] > 0, [block["time"][last_trained], block["row"][last_trained]], np.nan),
        blank_labels=int(np.count_nonzero(is_blank & ~is_filler & (splits != UNUSED))),
    )


def covered_rows(starts_forecast: np.ndarray, lookback: int, horizon: int) -> np.ndarray:
    """Return a mask of the rows that some windows touch, given a mask of the rows at which their forecasts start."""
    return _any_within(starts_forecast, horizon - 1, lookback)


def _split_at(block: SeriesBlock, ranks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the split that holds each of these ranks, in the series of the row that it is given for."""
    splits = np.zeros(len(block), np.int8)
    for end in ends:
        splits += ranks >= block.by_row(end)
    splits[splits > TEST] = UNUSED
    return splits


def _any_within(mask: np.ndarray, before: int, after: int) -> np.ndarray:
    """Return for each row whether the mask holds for it, or for any of so many rows before or after it."""
    before = min(before, len(mask))
    after = min(after, len(mask))
    so_far = np.pad(mask, (before + 1, after)).cumsum(dtype=np.int32)
    length = before + 1 + after
    return np.asarray(so_far[length:] > so_far[:-length])
