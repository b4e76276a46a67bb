"""A user's table, in any form, as frames."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.names import distinct_names, find_column
from headrace.formats.tables.source import TableSource
from headrace.storage.opening import local_path


def frames_of(data: Any, needed: list[str]) -> Iterator[pl.DataFrame]:
    """These columns from a path, a pandas or Polars frame, a mapping of columns or a list of rows."""
    if isinstance(data, str | os.PathLike | TableSource):
        source = data if isinstance(data, TableSource) else TableSource(local_path(data), skip="headers")
        own, name = {each: each for each in source.columns}, source.name
        tables: Iterator[Any] = _read(source)
    else:
        if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            fields = dict.fromkeys(key for row in data for key in row) or needed
            data = {key: [row.get(key) for row in data] for key in fields}
        if not isinstance(data, Mapping) and not hasattr(data, "columns"):
            raise HeadraceError(
                "the model takes a path, a data frame, a mapping of columns or a list of rows, "
                f"not {type(data).__name__}."
            )
        keys = list(data if isinstance(data, Mapping) else data.columns)
        names = distinct_names(map(str, keys))
        if hasattr(data, "set_axis"):  # only pandas lets a name repeat
            data = data.set_axis(names, axis="columns")
            keys = names
        own = dict(zip(names, keys, strict=True))
        name, tables = "the data", iter([data])
    found = {each: own[find_column(each, own, "the model's input", name)] for each in needed}
    for table in tables:
        columns = [_series(table[key]).alias(each) for each, key in found.items()]
        if len({len(each) for each in columns}) > 1:
            raise HeadraceError("the columns given to the model differ in length.")
        yield pl.DataFrame(columns)


def _series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    if hasattr(values, "isna") and values.dtype != object:
        values = values.dt.start_time if str(values.dtype).startswith("period") else values
        return pl.Series(pl.from_pandas(values.rename("")))
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(values)
    # Python lists and pandas' object columns mix text with None and NaN.
    cells = [None if str(cell) in ("nan", "<NA>", "NaT") else cell for cell in values]
    if (types := {type(cell) for cell in cells if cell is not None}) == {int, float}:
        return pl.Series(cells, dtype=pl.Float64, strict=False)  # as text, 1.234 could be read by a decimal comma
    if len(types) > 1:
        return pl.Series([as_text(pl.Series([cell]))[0] for cell in cells], dtype=pl.String)
    return pl.Series(cells)


def _read(source: TableSource) -> Iterator[pl.DataFrame]:
    yield from (batch.frame for batch in source.batches())
    for note in source.new_notes():
        events.note(note)
