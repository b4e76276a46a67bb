"""A server's request as a table's rows, and a shortcut for the usual one."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.columns import Column
from headrace.formats.tables.spelling import BOOLEAN_SPELLINGS, NOT_A_NUMBER, parse_numbers
from headrace.kinds.kind import Batch, TensorInfo
from headrace.kinds.request import Request, bad_cell, is_list
from headrace.kinds.table.drift import ColumnStatistics, NumberRange, warn_of_request
from headrace.kinds.table.features import Feature, TableManifest

_BLANKS = frozenset(NOT_A_NUMBER)
_LONGEST_TEXT = 2_000_000  # characters. A model takes a text whole, and about 100 bytes of memory for each

# What the shortcut takes.
_MOST_CELLS = 5_000
_FEWEST_FOR_THOUSANDS = 10  # from so many rows on, the reader may take the text 1.234 for 1,234
_LARGEST = 1e30
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?")
_ISO_DATE = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?", re.ASCII)
_ONLY_CASE_FOLDS = re.compile(r"[1-9][0-9]*|[A-Za-z][!-~]*( [!-~]+){0,20}")
_FIRST_OF_UNSPACED = "\u0e00"  # Thai. A later character that is a term by itself is a word wherever it stands


def describe_fields(columns: Sequence[Column], info: TableManifest) -> list[TensorInfo]:
    """Describe the fields that a request takes, in the order of the training file."""
    places = {name: place for place, name in enumerate(info.columns)}
    return [
        TensorInfo(
            name=column.name.strip(),
            type=column.type,
            dtype="float64" if column.type == "number" else "string",
            shape=[None],
        )
        for column in sorted(columns, key=lambda column: places.get(column.name, len(places)))
    ]


def cells_of(request: Request, column: Column) -> Sequence[Any]:
    """Return a column's cells in a request, which may also call it by its name in the SavedModel."""
    return request.field(column.name, column.input if isinstance(column, Feature) else "")


def frame_of(request: Request, columns: Sequence[Column]) -> pl.DataFrame:
    """Return these columns of a request as a frame."""
    return pl.DataFrame([as_series(cells_of(request, column), column) for column in columns])


def as_series(cells: Sequence[Any], column: Column, example_at: Callable[[int], int] = int) -> pl.Series:
    """Return a request's cells as a series, and refuse those of a wrong type.

    Numbers stay numbers: as text, 1.234 could be read by another decimal mark. `example_at` turns a cell's position
    into its example's, for errors.
    """
    values = [_scalar(cell, column.name, example_at(at)) for at, cell in enumerate(cells)]
    _refuse_wrong_types(values, column, example_at)
    if column.type == "number" and any(isinstance(value, int | float) for value in values):
        values = [_as_number(value, column, example_at(at)) for at, value in enumerate(values)]
        return pl.Series(column.name, values, pl.Float64)
    return pl.Series(column.name, [cell_text(value) for value in values], pl.String)


def takes_numbers(feature: Feature) -> bool:
    """Return whether a number can be a column's category: some known ones are numbers, or many are not known."""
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
    """Return whether a column may be sent booleans, or numbers. Their values are checked as they are parsed."""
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
    """Return a request's cell as a file would write it, or None if it is missing."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(cell).removesuffix(".0")
    return cell if cell is None else str(cell)


class _NotPlain(Exception):
    """A cell needs the full reader."""


class PlainRows:
    """A shortcut for a server's usual request: a few rows whose cells need no interpretation.

    It gives what `InputReader` would, whose fixed cost is several hundred times as large.
    """

    def __init__(self, info: TableManifest) -> None:
        features = [] if info.derive else info.features
        self._columns = [_PlainColumn(feature, info.examples("train")) for feature in features]

    def batch(self, request: Request) -> Batch | None:
        """Return the model's input for a request, or None if the full reader must take it."""
        if not self._columns or (request.size - 1) * len(self._columns) > _MOST_CELLS:
            return None
        batch = {}
        column_statistics = []
        try:
            for column in self._columns:
                batch[column.feature.input], statistics = column.read(cells_of(request, column.feature))
                if statistics:
                    column_statistics.append((column.feature, statistics))
        except (_NotPlain, HeadraceError):
            return None
        warn_of_request(column_statistics, request.size)
        return batch


class _PlainColumn:
    """Reads one feature's cells in plain Python, and raises `_NotPlain` at any that is in doubt."""

    def __init__(self, feature: Feature, training_rows: int) -> None:
        self.feature = feature
        self._markers = frozenset(feature.marker_numbers)
        self._blanks = frozenset(feature.missing_texts)
        self._known = frozenset(feature.vocabulary)
        self._takes_numbers = feature.is_category and takes_numbers(feature)
        has_range = feature.type == "number" and feature.slots
        self._range = NumberRange.of(feature, training_rows) if has_range else None

    def read(self, cells: Any) -> tuple[np.ndarray, ColumnStatistics | None]:
        """Return the model's input, and the column's statistics if there is anything to count."""
        feature = self.feature
        if feature.type == "number":
            return self._numbers(cells)
        if feature.type == "date":
            read = self._date
        elif feature.type == "text":
            read = self._text
        else:
            read = self._word
        texts = ["" if self._is_blank(cell) else read(cell) for cell in cells]
        unseen = [text for text in texts if text and text not in self._known] if feature.is_category else []
        statistics = ColumnStatistics(blank=texts.count(""), unseen=Counter(unseen)) if unseen or "" in texts else None
        return np.array(texts, object), statistics

    def _is_blank(self, cell: Any) -> bool:
        return cell is None or (type(cell) is str and cell in self._blanks)

    def _numbers(self, cells: Any) -> tuple[np.ndarray, ColumnStatistics | None]:
        feature = self.feature
        if feature.unit == "%":  # 0.8 may stand for 80%
            raise _NotPlain
        takes_text = feature.decimal == "." and len(cells) < _FEWEST_FOR_THOUSANDS
        numbers = [None if self._is_blank(cell) else self._number(cell, takes_text) for cell in cells]
        statistics = ColumnStatistics(blank=numbers.count(None)) if None in numbers else None
        usual = self._range
        if usual:
            for number in numbers:
                if number is not None and not usual.low <= number <= usual.high:
                    statistics = statistics or ColumnStatistics()
                    statistics.outside += 1
                    statistics.far_out += usual.is_far_out(number)
        return np.array(numbers, feature.dtype), statistics

    def _number(self, cell: Any, takes_text: bool) -> float | None:
        if takes_text and type(cell) is str and _DECIMAL.fullmatch(cell):
            cell = float(cell)
        if type(cell) not in (int, float) or abs(cell) >= _LARGEST:
            raise _NotPlain
        return None if cell in self._markers or math.isnan(cell) else float(cell)

    def _word(self, cell: Any) -> str:
        word = cell_text(cell) if type(cell) in (str, int, bool, float) else None
        if word is None or word in self._blanks:
            raise _NotPlain
        if self.feature.type == "boolean":
            word = BOOLEAN_SPELLINGS.get(word.lower() if word.isascii() else word, "")
            if word in self._known:
                return word
        elif word in self._known:
            return word
        elif type(cell) is str or (type(cell) is not bool and self._takes_numbers):
            is_new = _ONLY_CASE_FOLDS.fullmatch(word) and word.lower() not in self.feature.spellings
            if is_new:
                return word
        raise _NotPlain

    def _date(self, cell: Any) -> str:
        if type(cell) is str and self.feature.date_order != "time" and _ISO_DATE.fullmatch(cell):
            with suppress(ValueError):
                return datetime.fromisoformat(cell).isoformat()
        raise _NotPlain

    def _text(self, cell: Any) -> str:
        if type(cell) is not str or cell != cell.strip() or not unicodedata.is_normalized("NFC", cell):
            raise _NotPlain
        if not self._has_known_word(cell):  # the full reader decides, and warns
            raise _NotPlain
        return cell

    def _has_known_word(self, text: str) -> bool:
        """Take a quick look at the start of a text. It may miss a word, but finds none that is not there."""
        start = text[:200].lower()
        for piece in start.split():
            word = piece.strip(string.punctuation)
            if word in self._known and word[0].isalpha():
                return True
        return any(letter >= _FIRST_OF_UNSPACED and letter.isalpha() and letter in self._known for letter in start)
