"""Where each series is cut into train, validation and test, in time order."""

import numpy as np

from headrace.datasets.given_splits import still_to_draw
from headrace.datasets.splits import SPLITS, TEST, TRAIN, VALIDATION, Shares
from headrace.engines.ranking import Ranking
from headrace.errors import HeadraceError
from headrace.kinds.series.ordered import Ordered, OrderedPart

# Splits × series: how many of a series' rows lie in a split or before it. Rows after the test split are unused.
Cuts = np.ndarray


class Splitter:
    """The shares are of the rows that can be forecast.

    Series that share a clock are all cut at the same moments, so that none sees another's future.
    """

    def __init__(self, rows: Ordered, has_clock: bool, lookback: int, horizon: int, shares: Shares) -> None:
        self._rows, self._has_clock, self._shares = rows, has_clock, shares
        self._lookback, self._horizon = lookback, horizon

    def drawn(self) -> Cuts:
        return self._draw(self._rows.lengths, self._shares)

    def fold(self, fold: int, folds: int) -> Cuts:
        """The test split is cut into `folds` periods. One is tested, the validation split ends where it begins, and the
        later ones are unused."""
        shares, (_, untested, lengths) = self._shares, self.drawn()
        times = self._times(untested, lengths) if self._has_clock else None
        steps = np.array(times.distinct) if times else lengths - untested
        if steps.max() < folds * self._horizon:
            raise HeadraceError(
                f"{folds} folds with a horizon of {self._horizon} need {folds * self._horizon:,} steps to test on, and "
                f"`test_size` gives {steps.max():,}. Raise it, or lower `folds`."
            )
        places = [-(-periods * steps // folds) for periods in (fold - 1, fold)]
        if times:
            moments = [*times.distinct_at([int(each) for each in places if each < steps]), np.inf]
            start, end = np.maximum(self._rows_before(moments[:2]), untested)
        else:
            start, end = untested + np.array(places)
        if not shares.validation:
            return np.array([start, start, end])
        own = Shares(shares.validation / (1 - shares.test * (folds - fold + 1) / folds), 0)
        return np.array([self._draw(start, own)[VALIDATION], start, end])

    def given(self) -> Cuts:
        """The user's split, with what they left out taken from the end of what comes before it."""
        has_clock = self._has_clock
        sizes = self._rows.by_series(lambda part: _given_sizes(part, has_clock)).astype(np.int64)
        is_given, cuts = [bool(each.any()) for each in sizes], sizes.cumsum(axis=0)
        if is_given[VALIDATION] and not is_given[TEST]:
            raise HeadraceError("a series is tested on its last rows, so a validation split needs a test split too.")
        if lacking := still_to_draw(is_given, self._shares):
            drawn = self._draw(cuts[TRAIN], lacking.shares)
            return np.array([drawn[TRAIN], (cuts if is_given[TEST] else drawn)[VALIDATION], cuts[TEST]])
        return cuts

    def _draw(self, lengths: np.ndarray, shares: Shares) -> Cuts:
        """Among so many first rows of each series."""
        if not (self._has_clock and np.count_nonzero(lengths) > 1 and lengths.max() > self._lookback):
            tests, validations = self._sizes(np.maximum(lengths - self._lookback, 1), shares)
            return np.maximum([lengths - tests - validations, lengths - tests, lengths], 0)
        times = self._times(np.full(len(lengths), self._lookback), lengths)
        (test,), (validation,) = self._sizes(np.array([times.count]), shares)
        test_from, earlier = times.at(times.count - int(np.clip(test, 1, times.count)))
        validation_from = times.at(max(0, earlier - int(validation)))[0] if validation and earlier else test_from
        return np.array([*np.minimum(self._rows_before([validation_from, test_from]), lengths), lengths])

    def _sizes(self, labelled: np.ndarray, shares: Shares) -> list[np.ndarray]:
        """Of test and validation. Each needs at least one whole horizon."""
        return [np.where(each > 0, np.maximum(each, self._horizon), 0) for each in shares.counts(labelled)]

    def _times(self, starts: np.ndarray, stops: np.ndarray) -> Ranking:
        """Of these rows of each series."""

        def read(part: OrderedPart, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
            ranks = part.ranks
            return np.asarray(part["times"][(ranks >= part.by_row(starts)) & (ranks < part.by_row(stops))])

        rows = self._rows
        return Ranking(rows.engine, rows.tasks(starts, stops), lambda task: read(*task), rows.rows, rows.folder)

    def _rows_before(self, moments: list[float]) -> np.ndarray:
        """Moments × series."""
        found = self._rows.by_series(lambda part: np.array([part.sums(part["times"] < each) for each in moments]))
        return found.astype(np.int64)


def _given_sizes(part: OrderedPart, has_clock: bool) -> np.ndarray:
    given = part.around("given", 1, 0)
    wrong = np.diff(given) < 0
    if has_clock:
        wrong |= (np.diff(given) > 0) & (part["times"] == part.previous("times"))
    if (wrong := wrong & (part.ranks > 0)).any():
        one, other = sorted(given[wrong.argmax() :][:2])
        raise HeadraceError(
            f"the {SPLITS[one]} and {SPLITS[other]} rows of a series overlap in time, so the model would see the "
            "future. In each series, train must come first, then validation, then test."
        )
    return np.array([part.sums(given[1:] == split) for split in range(len(SPLITS))])
