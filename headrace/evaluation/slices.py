"""Cutting a split into slices by the values of a column. No slice is named by a value that few examples have."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.keys import Keys
from headrace.datasets.privacy import MIN_ROWS, blurred, commonest_first, held_numbers
from headrace.errors import count
from headrace.formats.tables.columns import as_text

_MAX_SLICES = 30
_MAX_EXACT_NUMBERS = 12
_RANGES = 5
_CUT_AT_MIDNIGHT_FROM = timedelta(days=10)

Slices = Iterator[tuple[str, np.ndarray]]


def slices_of(values: pl.Series, keys: Keys | None = None) -> Slices:
    """Yield each slice's name and the positions of its examples.

    Many numbers or dates are cut into ranges, and rare values are pooled. Examples with equal `keys` are copies, and
    count once.
    """
    if keys is None:
        keys = np.arange(len(values), dtype=np.uint64)
    if values.dtype == pl.String and values.n_unique() > _MAX_SLICES:
        values = _as_numbers_if_they_are(values)  # a column that was not learnt from is kept as text
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    has_many = values.drop_nulls().n_unique() > _MAX_EXACT_NUMBERS
    named = _ranges(values, keys) if is_ordered and has_many else _common_values(values, is_ordered)
    missing = values.is_null().arg_true().to_numpy()
    is_left = np.ones(len(values), bool)
    for name, examples in [*named, ("(missing)", missing)]:
        if pl.Series(keys[examples]).n_unique() >= MIN_ROWS:
            is_left[examples] = False
            yield name, examples
    if is_left.any():
        others = count(values.filter(is_left).n_unique(), "other")
        yield f"({others})", np.flatnonzero(is_left)


def _as_numbers_if_they_are(texts: pl.Series) -> pl.Series:
    numbers = texts.cast(pl.Float64, strict=False)
    are_all_numbers = numbers.null_count() == texts.null_count()
    if are_all_numbers and not texts.str.contains(r"^0\d").any():  # a leading zero marks a code
        return numbers
    return texts


def _common_values(values: pl.Series, is_ordered: bool) -> Slices:
    common = commonest_first(values.drop_nulls().alias("value").value_counts())["value"].head(_MAX_SLICES)
    shown = common.sort() if is_ordered else common
    for name, value in zip(_names(shown), shown, strict=True):
        yield name, (values == value).arg_true().to_numpy()


def _ranges(values: pl.Series, keys: Keys) -> Slices:
    if values.dtype.is_numeric():
        values = values.cast(pl.Float64)
    edges = _edges(values, keys)
    names = _names(edges)
    if len(edges) == 1 and not (values < edges[0]).any():  # its lowest value fills nearly all of the column
        yield names[0], (values == edges[0]).arg_true().to_numpy()
        yield f"over {names[0]}", (values > edges[0]).arg_true().to_numpy()
        return
    yield f"under {names[0]}", (values < edges[0]).arg_true().to_numpy()
    for low, high in pairwise(range(len(edges))):
        inside = (values >= edges[low]) & (values < edges[high])
        yield f"{names[low]} to under {names[high]}", inside.arg_true().to_numpy()
    yield f"from {names[-1]}", (values >= edges[-1]).arg_true().to_numpy()


def _edges(values: pl.Series, keys: Keys) -> pl.Series:
    """Return the values that part the ranges: round ones near the quantiles."""
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    is_finite = np.isfinite(numbers)
    ordered = np.sort(numbers[is_finite])
    quantiles = ordered[np.arange(1, _RANGES) * len(ordered) // _RANGES]
    edges = pl.Series(np.unique(blurred(quantiles, held_numbers(numbers[is_finite], keys[is_finite]))))
    if not values.dtype.is_temporal():
        return edges
    edges = edges.cast(values.to_physical().dtype).cast(values.dtype)
    ends: Any = (values.min(), values.max())
    if values.dtype == pl.Datetime and ends[1] - ends[0] > _CUT_AT_MIDNIGHT_FROM:
        return edges.dt.truncate("1d").unique(maintain_order=True)
    return edges


def _names(values: pl.Series) -> list[str]:
    if values.dtype.is_float():
        return [f"{value:.0f}" if value.is_integer() else f"{value:.6g}" for value in values]
    names = as_text(values)
    return list(names.str.replace(r"( 00:00:00)?\.0+$", "") if values.dtype.is_temporal() else names)
