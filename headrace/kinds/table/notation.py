"""How new data writes its numbers and dates, which need not be how the training file did."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.formats.tables.date_orders import fit_orders
from headrace.formats.tables.inference import Ambiguous, Inference, ReadOptions
from headrace.formats.tables.numbers import decimal_evidence
from headrace.formats.tables.typed import cells_throughout

Frames = Callable[[], Iterator[pl.DataFrame]]  # each call reads the data anew
Throughout = Callable[[str], pl.Series]  # different cells from all over a column
_Column = TypeVar("_Column", bound=Column)
_SAMPLE_ROWS = 20_000


def searching(frames: Frames) -> Throughout:
    return lambda name: cells_throughout(frames(), name)


def as_written_in(columns: list[_Column], first: pl.DataFrame, throughout: Throughout) -> list[_Column]:
    """Columns that read this data's decimal mark, units and date order. Where none of its rows settles one, the
    training file's holds."""
    wanted = [each for each in columns if not each.is_string and first[each.name].dtype == pl.String]
    sample = pl.DataFrame([first[each.name].head(_SAMPLE_ROWS) for each in wanted])
    has_marks = any(
        decimal_evidence(cells.drop_nulls().str.strip_chars().head(2_000)) in (".", ",") for cells in sample
    )
    options = ReadOptions(
        {each.name: each.type for each in wanted},
        wanted[0].markers if wanted else [],
        "auto" if has_marks else next((each.decimal for each in wanted if each.type == "number"), "."),
    )
    inference, changed = Inference(sample, options, ",", None), {}
    for column in wanted:
        try:
            changed[column.name] = _adapted(column, sample[column.name], inference)
        except Ambiguous:
            try:
                changed[column.name] = _adapted(column, cells := throughout(column.name), inference)
            except Ambiguous as error:
                orders = fit_orders(cells.str.strip_chars()).orders if column.type == "date" else None
                if orders and (column.date_order not in orders or "yy" in set(orders) - {column.date_order}):
                    reason = str(error).partition(" Set ")[0]
                    raise HeadraceError(f"{reason} Write them with the full year first.") from None
    return [changed.get(each.name, each) for each in columns]


def _adapted(column: _Column, cells: pl.Series, inference: Inference) -> _Column:
    """Raises Ambiguous where other cells might be read in another way."""
    found = inference.column(cells)
    if column.type == "number":
        return column.written_as(found)
    if found.date_order == "ymd" and column.date_order != "time" and not found.parse(cells).count():
        raise Ambiguous(f"column '{column.name}' holds no date that can be read.")
    if "time" in (found.date_order, column.date_order) or found.date_order == "ymd":
        return column
    keeps = column.date_order == "yy" and column.parse(cells).count() >= found.parse(cells).count()
    return column if keeps else replace(column, date_order=found.date_order)
