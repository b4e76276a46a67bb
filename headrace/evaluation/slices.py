"""Cutting a split into slices by the values of a column."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from headrace.formats.tables.columns import as_text

MAX_SLICES = 30
_MAX_EXACT_NUMBERS = 12
_RANGES = 5


def slices_of(values: pl.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Each slice's name and examples. Many numbers or dates are cut at quantiles; rare words are pooled."""
    if values.dtype == pl.String and values.n_unique() > MAX_SLICES:
        numbers = values.cast(pl.Float64, strict=False)  # a column that was not learnt from is kept as text
        if numbers.null_count() == values.null_count() and not values.str.contains(r"^0\d").any():
            values = numbers
    ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    present = values.drop_nulls()
    if ordered and present.n_unique() > _MAX_EXACT_NUMBERS:
        ranked = present.sort()
        starts = ranked.gather(np.arange(_RANGES) * len(ranked) // _RANGES).unique(maintain_order=True)
        if len(starts) == 1:  # one value fills nearly all of it
            starts = ranked.unique(maintain_order=True).head(2)
        for low, high in pairwise([*starts, None]):
            inside = (values >= low) if high is None else (values >= low) & (values < high)
            ends = values.filter(inside).sort().gather([0, -1]).unique(maintain_order=True)
            yield " to ".join(_names(ends)), inside.arg_true().to_numpy()
    else:
        counts = present.alias("value").value_counts().sort(["count", "value"], descending=[True, False])
        common = counts["value"].head(MAX_SLICES)
        shown = common.sort() if ordered else common
        for name, value in zip(_names(shown), shown, strict=True):
            yield name, (values == value).arg_true().to_numpy()
        if counts.height > MAX_SLICES:
            rest = ~values.is_in(common.implode())
            yield f"({counts.height - MAX_SLICES:,} others)", rest.arg_true().to_numpy()
    if values.null_count():
        yield "(missing)", values.is_null().arg_true().to_numpy()


def _names(values: pl.Series) -> list[str]:
    if values.dtype.is_float():
        return [f"{value:.0f}" if value.is_integer() else f"{value:.6g}" for value in values]
    names = as_text(values)
    return list(names.str.replace(r"( 00:00:00)?\.0+$", "") if values.dtype.is_temporal() else names)
