"""One type for a column whose files or blocks disagree.

Polars' own choice would take a count of seconds for microseconds beside a timestamp, and fails for many other pairs.
"""

from collections.abc import Iterable

import polars as pl

from headrace.formats.tables.columns import as_text


def shared_type(types: Iterable[pl.DataType]) -> pl.DataType:
    """The widest, where they differ only in width, and otherwise text."""
    found = sorted(set(types) - {pl.Null()}, key=str) or [pl.Null()]
    if len(set(map(_family, found))) > 1:
        return pl.String()
    try:
        (dtype,) = pl.concat([pl.DataFrame(schema={"": each}) for each in found], how="vertical_relaxed").dtypes
    except pl.exceptions.SchemaError:  # lists of unlike things
        return pl.String()
    return pl.String() if dtype == pl.Int128 else dtype  # which Arrow lacks


def as_type(cells: pl.Series, shared: pl.DataType) -> pl.Series:
    return as_text(cells) if shared == pl.String else cells.cast(shared)


def joined(pieces: list[pl.Series]) -> pl.Series:
    shared = shared_type(each.dtype for each in pieces)
    return pl.concat([as_type(each, shared) for each in pieces])


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.DataFrame([joined([each[name] for each in frames]) for name in frames[0].columns])


def _family(dtype: pl.DataType) -> object:
    if isinstance(dtype, pl.List):
        return "list"
    if isinstance(dtype, pl.Datetime):
        return ("time", dtype.time_zone)
    return "number" if dtype.is_numeric() or dtype == pl.Boolean else dtype
