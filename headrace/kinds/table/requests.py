"""A server's request as a table's rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from headrace.errors import shorten
from headrace.formats.tables.columns import Column
from headrace.formats.tables.markers import NOT_A_NUMBER
from headrace.formats.tables.numbers import parse_numbers
from headrace.kinds.kind import TensorInfo
from headrace.kinds.request import Request, bad_cell, is_list
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest

_BLANKS = frozenset(NOT_A_NUMBER)
_LONGEST_TEXT = 2_000_000  # characters. A model takes a text whole, and about 100 bytes of memory for each


def describe_fields(columns: Sequence[Column], info: TableManifest) -> list[TensorInfo]:
    """In the order of the training file."""
    places = {name: place for place, name in enumerate(info.columns)}
    return [
        TensorInfo(
            name=each.name.strip(), type=each.type, dtype="float64" if each.type == "number" else "string", shape=[None]
        )
        for each in sorted(columns, key=lambda each: places.get(each.name, len(places)))
    ]


def cells_of(request: Request, column: Column) -> Sequence[Any]:
    """The SavedModel's name for a column will do too."""
    return request.field(column.name, column.input if isinstance(column, Feature) else "")


def frame_of(request: Request, columns: Sequence[Column]) -> pl.DataFrame:
    return pl.DataFrame([as_series(cells_of(request, each), each) for each in columns])


def as_series(cells: Sequence[Any], column: Column, example_at: Callable[[int], int] = int) -> pl.Series:
    """Numbers stay numbers: as text, 1.234 could be read by another decimal mark."""
    values = [_scalar(cell, column.name, example_at(at)) for at, cell in enumerate(cells)]
    _refuse_wrong_types(values, column, example_at)
    if column.type == "number" and any(isinstance(each, int | float) for each in values):
        values = [_as_number(each, column, example_at(at)) for at, each in enumerate(values)]
        return pl.Series(column.name, values, pl.Float64)
    return pl.Series(column.name, [cell_text(each) for each in values], pl.String)


def takes_numbers(feature: Feature) -> bool:
    """Whether a number can be one of a column's categories: some known ones are numbers, or many are not known."""
    return (
        feature.unseen_share >= 0.01 or parse_numbers(pl.Series(feature.vocabulary, dtype=pl.String), ".").count() > 0
    )


def _refuse_wrong_types(values: list[Any], column: Column, example_at: Callable[[int], int]) -> None:
    """Refuse a boolean or a number that could only be read by turning it into something else."""
    given = set(map(type, values))
    for wrong in given & {bool, int, float}:
        if _takes(column, wrong):
            continue
        for at, value in enumerate(values):
            text = cell_text(value)
            if type(value) is wrong and text is not None and text not in column.markers:
                wanted = "text" if column.is_string else f"a {column.type}"
                raise bad_cell(column.name, example_at(at), f"must be {wanted} or null, and is {shorten(text, 40)}")


def _takes(column: Column, given: type) -> bool:
    """Whether a column may be sent booleans, or numbers. Their values are checked as they are parsed."""
    if column.type == "category" and isinstance(column, Feature):
        if given is bool:
            return "true" in column.spellings or "false" in column.spellings
        return takes_numbers(column)
    if given is bool:
        return column.is_category
    return column.type != "text"


def _scalar(cell: Any, name: str, at: int) -> Any:
    if is_list(cell) or isinstance(cell, dict):
        raise bad_cell(name, at, "must be one number or text, not a list or an object")
    if isinstance(cell, str | bytes) and len(cell) > _LONGEST_TEXT:
        raise bad_cell(name, at, f"is longer than {_LONGEST_TEXT:,} characters")
    try:
        return cell.decode() if isinstance(cell, bytes) else cell
    except UnicodeDecodeError:
        raise bad_cell(name, at, "is not text in UTF-8") from None


def _as_number(cell: Any, column: Column, at: int) -> float | None:
    if cell is None or (isinstance(cell, str) and (cell.strip() in _BLANKS or cell.strip() in column.markers)):
        return None
    try:
        if not isinstance(cell, str) or (column.decimal == "." and "_" not in cell):
            return float(cell)
    except OverflowError:
        raise bad_cell(column.name, at, "is too large") from None
    except ValueError:
        pass
    raise bad_cell(column.name, at, f"is the text {cell[:40]!r}, where other examples have a number")


def cell_text(cell: Any) -> str | None:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(cell).removesuffix(".0")
    return cell if cell is None else str(cell)
