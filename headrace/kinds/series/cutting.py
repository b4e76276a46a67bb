"""Cutting series into train, validation and test windows, in time order."""

import numpy as np

from headrace.datasets.given_splits import complete
from headrace.datasets.keys import ranks_within
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION, Shares, Splits
from headrace.errors import HeadraceError, count
from headrace.kinds.series.windows import window_starts


def row_splits(series: np.ndarray, times: np.ndarray | None, lookback: int, horizon: int, shares: Shares) -> Splits:
    """Rows are sorted by series, then time. The shares are of the rows that can be forecast.

    Series that share a clock are all cut at the same moments, so that none sees another's future.
    """
    position = ranks_within(series)
    if times is not None and series[0] != series[-1] and (position >= lookback).any():
        ordered = np.sort(times[position >= lookback])
        (test,), (validation,) = _sizes(np.array([len(ordered)]), horizon, shares)
        test_from = ordered[-np.clip(test, 1, len(ordered))]
        earlier = ordered[ordered < test_from]
        validation_from = earlier[-min(validation, len(earlier))] if validation and len(earlier) else test_from
        splits = np.where(times >= test_from, TEST, np.where(times >= validation_from, VALIDATION, TRAIN))
    else:
        length = np.bincount(series)[series]
        tests, validations = _sizes(np.maximum(length - lookback, 1), horizon, shares)
        left = length - position
        splits = np.where(left <= tests, TEST, np.where(left <= tests + validations, VALIDATION, TRAIN))
    return splits.astype(np.int8)


def fold_splits(
    series: np.ndarray, times: np.ndarray | None, lookback: int, horizon: int, shares: Shares, fold: int, folds: int
) -> Splits:
    """The test split is cut into `folds` periods. One is tested, the validation split ends where it begins, and the
    later ones are unused."""
    is_test = row_splits(series, times, lookback, horizon, shares) == TEST
    if times is None:
        steps = np.bincount(series, is_test).astype(np.int64)[series]
        place = ranks_within(series) - (np.bincount(series)[series] - steps)
    else:
        tested = np.unique(times[is_test])
        steps, place = np.array(len(tested)), np.searchsorted(tested, times)
    if steps.max() < folds * horizon:
        raise HeadraceError(
            f"{folds} folds with a horizon of {horizon} need {folds * horizon:,} steps to test on, and `test_size` "
            f"gives {steps.max():,}. Raise it, or lower `folds`."
        )
    period = np.where(is_test, place * folds // np.maximum(steps, 1) + 1, 0)
    splits, before = np.where(period == fold, TEST, UNUSED).astype(np.int8), period < fold
    splits[before] = TRAIN
    if shares.validation:
        own = Shares(shares.validation / (1 - shares.test * (folds - fold + 1) / folds), 0)
        drawn = row_splits(series[before], None if times is None else times[before], lookback, horizon, own)
        splits[before] = np.where(drawn == TEST, VALIDATION, TRAIN)
    return splits


def complete_in_time(
    given: Splits, series: np.ndarray, times: np.ndarray | None, lookback: int, horizon: int, shares: Shares
) -> Splits:
    """The user's split of sorted rows, with what they left out taken from the end of what comes before it."""
    same_series = np.diff(series) == 0
    wrong = same_series & (np.diff(given) < 0)
    if times is not None:
        wrong |= same_series & (np.diff(given) > 0) & (np.diff(times) == 0)
    if wrong.any():
        one, other = sorted(given[wrong.argmax() :][:2])
        raise HeadraceError(
            f"the {SPLITS[one]} and {SPLITS[other]} rows of a series overlap in time, so the model would see the "
            "future. In each series, train must come first, then validation, then test."
        )
    if TEST not in given and VALIDATION in given:
        raise HeadraceError("a series is tested on its last rows, so a validation split needs a test split too.")

    def draw(chosen: np.ndarray, shares: Shares) -> Splits:
        return row_splits(series[chosen], None if times is None else times[chosen], lookback, horizon, shares)

    return complete(given, shares, draw)


def _sizes(labelled: np.ndarray, horizon: int, shares: Shares) -> tuple[np.ndarray, np.ndarray]:
    """Each split needs at least one whole horizon."""
    test, validation = shares.counts(labelled)
    return np.where(test > 0, np.maximum(test, horizon), 0), np.where(
        validation > 0, np.maximum(validation, horizon), 0
    )


def cut_windows(
    series: np.ndarray, splits: Splits, values: np.ndarray, lookback: int, horizon: int, shares: Shares
) -> list[np.ndarray]:
    """Each split's window starts. A window may look back into an earlier split, but its labels lie in one."""
    starts = window_starts(series, lookback + horizon)
    first, last = starts + lookback, starts + lookback + horizon - 1
    missing = np.append(0, np.cumsum(np.isnan(values)))
    usable = (splits[first] == splits[last]) & (missing[last + 1] == missing[first])
    by_split = [starts[usable & (splits[first] == split)] for split in range(len(SPLITS))]
    for split in shares.splits:
        if not len(by_split[split]):
            longest = count(int(np.bincount(series).max()), "row")
            raise HeadraceError(
                f"{'the longest' if series[-1] else 'the'} series has {longest}, which leaves no {SPLITS[split]} "
                f"window for lookback {lookback} and horizon {horizon}. That takes at least "
                f"{lookback + horizon * len(shares.splits):,} rows with a label: lower `lookback` or `horizon`."
            )
    return by_split


def covered_rows(starts: np.ndarray, length: int, rows: int) -> np.ndarray:
    """The rows that these windows touch."""
    depth = np.bincount(starts, minlength=rows + 1) - np.bincount(starts + length, minlength=rows + 1)
    return np.flatnonzero(np.cumsum(depth))


def bootstrap_blocks(series: np.ndarray, lookback: int) -> np.ndarray:
    """Neighbouring windows err together, so intervals resample runs of them."""
    length = max(1, min(max(lookback, round(len(series) ** (1 / 3))), len(series) // 20))
    return np.cumsum(ranks_within(series) % length == 0).astype(np.uint64)


def after_last_label(series: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows at the end of each series whose label is blank. They are its future, and not its history."""
    rows = np.arange(len(series))
    ends = np.append(np.flatnonzero(np.diff(series)), len(series) - 1)
    next_label = np.minimum.accumulate(np.where(np.isnan(values), len(series), rows)[::-1])[::-1]
    return np.asarray(next_label > ends[np.searchsorted(ends, rows)])
