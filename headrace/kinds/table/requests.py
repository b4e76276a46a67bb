"""A server's request as a table's rows."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.formats.tables.markers import BOOLEAN_SPELLINGS, NOT_A_NUMBER
from headrace.kinds.kind import Batch, TensorInfo
from headrace.kinds.request import Request, bad_cell, is_list
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest

_FEW_ROWS = 19  # with more, the reader has something to say about their range
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?", re.ASCII)
_BLANKS = frozenset(NOT_A_NUMBER)
_LARGEST = 1e30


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
    if column.type == "number" and any(isinstance(each, int | float) for each in values):
        values = [_as_number(each, column, example_at(at)) for at, each in enumerate(values)]
        return pl.Series(column.name, values, pl.Float64)
    return pl.Series(column.name, [_as_text(each) for each in values], pl.String)


def _scalar(cell: Any, name: str, at: int) -> Any:
    if is_list(cell) or isinstance(cell, dict):
        raise bad_cell(name, at, "must be one number or text, not a list or an object")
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


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(cell).removesuffix(".0")
    return cell if cell is None else str(cell)


class _NotPlain(Exception):
    pass


class PlainRows:
    """Reads a few rows that need no interpretation, as `InputReader` would and a hundred times sooner."""

    def __init__(self, info: TableManifest) -> None:
        self._readers = [] if info.derive else [(each, _plain_reader(each)) for each in info.features]

    def batch(self, request: Request) -> Batch | None:
        if not self._readers or request.size > _FEW_ROWS:
            return None
        try:
            return {
                feature.input: np.array(
                    [_blank(feature) if cell is None else read(cell) for cell in cells_of(request, feature)],
                    feature.dtype if feature.type == "number" else object,
                )
                for feature, read in self._readers
            }
        except (_NotPlain, HeadraceError):
            return None


def _plain_reader(feature: Feature) -> Callable[[Any], Any]:
    if feature.type == "number":
        return _never if feature.unit == "%" else partial(_number, frozenset(feature.marker_numbers))
    if feature.type == "date":
        return _never if feature.date_order == "time" else partial(_date, frozenset(feature.markers))
    if feature.type == "text":
        return partial(_text, frozenset(feature.missing_texts))
    spellings = BOOLEAN_SPELLINGS if feature.type == "boolean" else {each: each for each in feature.vocabulary}
    known, missing = set(feature.vocabulary), set(feature.missing_texts)
    return partial(_word, {text: word for text, word in spellings.items() if word in known and text not in missing})


def _blank(feature: Feature) -> Any:
    if feature.missing_share < 0.01:  # the reader warns of it
        raise _NotPlain
    return math.nan if feature.type == "number" else ""


def _never(cell: Any) -> Any:
    raise _NotPlain


def _number(markers: frozenset[float], cell: Any) -> float:
    if type(cell) not in (int, float) or not abs(cell) < _LARGEST or cell in markers:
        raise _NotPlain
    return float(cell)


def _word(words: dict[str, str], cell: Any) -> str:
    if type(cell) not in (str, int, bool, float) or (word := words.get(_as_text(cell) or "")) is None:
        raise _NotPlain
    return word


def _date(markers: frozenset[str], cell: Any) -> str:
    if type(cell) is not str or cell in markers or not _ISO_DATE.fullmatch(cell):
        raise _NotPlain
    try:
        return datetime.fromisoformat(cell).isoformat()
    except ValueError:
        raise _NotPlain from None


def _text(missing: frozenset[str], cell: Any) -> str:
    if type(cell) is not str or cell in missing or cell != cell.strip() or not unicodedata.is_normalized("NFC", cell):
        raise _NotPlain
    return cell
