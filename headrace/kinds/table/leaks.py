"""Columns that copy the label, such as a status that is set once the outcome is known."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import Label
from headrace.errors import HeadraceError

_FEWEST_ROWS, _MOST_ROWS = 30, 20_000
_MISSED_SHARE = 0.02  # of the mistakes that always naming the commonest class makes
_RANK_CORRELATION = 0.99999


@dataclass(frozen=True)
class LeakRule:
    stop: bool
    allowed: list[str]


def check_leaks(sample: pl.DataFrame, label: Label, rule: LeakRule) -> None:
    """`sample` has the features and the label."""
    sample = sample.filter(sample[label.name].is_not_null())
    sample = sample.gather_every(1 + sample.height // _MOST_ROWS)
    for name in (each for each in _copies(sample, label) if each not in rule.allowed):
        text = (
            f"column '{name}' gives the label '{label.name}' away, so the scores would mean nothing. "
            "Name it in `drop`; or, if it is really known before the label is, in `allow_leaks`."
        )
        if rule.stop:
            raise HeadraceError(text)
        events.warn(text)


def _copies(sample: pl.DataFrame, label: Label) -> Iterator[str]:
    labels = _ranks(sample[label.name])
    for values in sample if sample.height >= _FEWEST_ROWS else ():
        if values.name == label.name:
            continue
        if label.classes:
            is_copy = _names_the_class(_ranks(values), labels, values.dtype == pl.String)
        else:
            known = values.is_not_null().to_numpy()
            is_copy = (
                values.dtype != pl.String and known.mean() > 0.5 and _same_order(_ranks(values)[known], labels[known])
            )
        if is_copy:
            yield values.name


def _ranks(values: pl.Series) -> np.ndarray:
    """From 1 without gaps, and 0 for a missing value."""
    return values.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _names_the_class(values: np.ndarray, labels: np.ndarray, is_text: bool) -> bool:
    """A measurement that merely parts the classes well is no copy. One that is zero or missing for one class is."""
    classes, counts = int(labels.max()), np.bincount(values)
    if np.count_nonzero(counts) > (max(10, 2 * classes) if is_text else classes + 1):
        if classes > 2:
            return False
        values = (values == counts.argmax()).astype(np.int64)
    pairs, times = np.unique(values * (classes + 1) + labels, return_counts=True)
    right = np.zeros(values.max() + 1, np.int64)
    np.maximum.at(right, pairs // (classes + 1), np.where(times > 1, times, 0))
    return bool(len(labels) - right.sum() <= _MISSED_SHARE * (len(labels) - np.bincount(labels).max()))


def _same_order(values: np.ndarray, labels: np.ndarray) -> bool:
    one, other = (pl.Series(each).rank().to_numpy() for each in (values, labels))
    return bool(one.std() and other.std() and abs(np.corrcoef(one, other)[0, 1]) > _RANK_CORRELATION)
