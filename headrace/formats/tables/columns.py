"""A column's type, and the conversions of its cells: to that type, to text, to an Enum, and to a type that files share.

Throughout this package, `cells` are as a file holds them, and `values` are what `Column.parse` makes of them.
"""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal as ExactNumber
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field

from headrace.formats.tables.names import distinct_names
from headrace.formats.tables.spelling import (
    BOOLEAN_SPELLINGS,
    MISSING,
    MULTIPLIERS,
    NOT_A_NUMBER,
    DateOrder,
    Decimal,
    folded,
    parse_amounts,
    parse_dates,
    parse_numbers,
)

ColumnType = Literal["number", "category", "boolean", "date", "text"]
UNLESS_EMPTY = Field(exclude_if=lambda value: not value)  # in a manifest
_MOST_ENUM_VALUES = 1_000


@dataclass(frozen=True)
class Column:
    """A column's type and how its cells are written. Manifests store these fields under their names.

    Numbers and dates (as seconds) parse to Float64, and the other types to String. A missing value is null.
    """

    name: str
    type: ColumnType
    decimal: Decimal = "."
    unit: str = ""  # such as kg, % or $
    date_order: DateOrder = "ymd"
    markers: list[str] = field(default_factory=list)  # the user's own missing-value markers
    words: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list)  # usual markers that are values here
    scaled: Annotated[bool, UNLESS_EMPTY] = False  # 27k is 27,000

    @property
    def is_string(self) -> bool:
        """Whether the column parses to String."""
        return self.is_category or self.type == "text"

    @property
    def is_category(self) -> bool:
        """Whether the column holds categories, of which booleans are a case."""
        return self.type in ("category", "boolean")

    @property
    def reads_amounts(self) -> bool:
        """Whether cells such as >100 and 27k are numbers."""
        return True

    @property
    def missing_texts(self) -> list[str]:
        """The texts that stand for a missing value in this column."""
        usual = [marker for marker in MISSING if marker not in self.words]
        return [*usual, *self.markers]

    @property
    def marker_numbers(self) -> list[float]:
        """The user's missing-value markers that are numbers, such as -999."""
        numbers = parse_numbers(pl.Series(self.markers, dtype=pl.String), self.decimal)
        return list(numbers.drop_nulls().drop_nans())

    def parse(self, cells: pl.Series, coded: bool = False, exact: bool = False) -> pl.Series:
        """Convert cells to the column's type, with null for those that are missing or unparseable.

        With `coded`, text of few distinct values may come as an Enum. `exact` keeps the decimals of a Float32,
        which is slower, and is for labels.
        """
        if self.is_string:
            return self._parse_text(as_text(cells), coded).alias(self.name)
        if self.type == "date":
            values = _seconds(cells) if cells.dtype.is_temporal() else parse_dates(as_text(cells), self.date_order)
        elif cells.dtype == pl.Float32:  # widening would turn 0.1 into 0.10000000149
            values = cells.cast(pl.String).cast(pl.Float64) if exact else cells.cast(pl.Float64)
        elif cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
        elif cells.dtype == pl.Duration:
            values = _seconds(cells)
        else:
            values = self._parse_numbers(as_text(cells))
        if self.markers:
            marked = as_text(cells).str.strip_chars().is_in(self.markers)
            if self.type == "number":
                marked |= values.is_in(self.marker_numbers)
            values = values.set(marked.fill_null(False), None)
        if not surely_finite(values):
            values = values.fill_nan(None)
        return values.alias(self.name)

    def written_as(self, other: "Column") -> Self:
        """Adapt this column of numbers to data that was found to be written as `other`. Its own unit stays."""
        if self.unit in MULTIPLIERS:  # the m of a model in metres never means millions
            return replace(self, decimal=other.decimal)
        if self.unit or (self.scaled and other.unit in MULTIPLIERS):
            return replace(self, decimal=other.decimal, scaled=self.scaled or other.scaled)
        return replace(self, decimal=other.decimal, unit=other.unit, scaled=self.scaled or other.scaled)

    def readable(self, values: pl.Series) -> pl.Series:
        """Return parsed values with dates and times as such, and not as seconds."""
        if self.type != "date":
            return values
        if self.date_order == "time":
            return (values % 86400 * 1e9).round().cast(pl.Int64).cast(pl.Time)
        return (values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))

    def unparseable_rows(self, cells: pl.Series, values: pl.Series) -> pl.Series:
        """Return the positions of the cells that hold something, but nothing of this column's type."""
        if self.type in ("category", "text") or cells.dtype != pl.String or not values.null_count():
            return pl.Series(dtype=pl.UInt32)
        positions = values.is_null().arg_true()
        text = cells.gather(positions).str.strip_chars()
        is_marker = text.is_in([*NOT_A_NUMBER, *self.markers])
        if self.type == "number" and self.markers:
            is_marker |= self._parse_numbers(text).is_not_null()
        return positions.filter(~is_marker.fill_null(True))

    def _parse_numbers(self, text: pl.Series) -> pl.Series:
        """Only the cells that are more than a number and the column's unit are taken apart, which is slow."""
        bare = text.str.strip_chars().str.strip_suffix(self.unit) if self.unit else text
        values = parse_numbers(bare, self.decimal)
        if values.null_count() == text.null_count() or not self.reads_amounts:
            return values
        failed = values.is_null().arg_true()
        failed = failed.filter(text.gather(failed).str.contains(r"\d").fill_null(False))
        if failed.is_empty():
            return values
        return values.scatter(failed, parse_amounts(text.gather(failed), self.decimal, self.unit, self.scaled))

    def _parse_text(self, text: pl.Series, coded: bool) -> pl.Series:
        distinct = text.unique().drop_nulls()
        clean = distinct.str.strip_chars().str.normalize("NFC")
        clean = clean.set(clean.is_in(self.missing_texts), None)
        if self.type == "boolean":
            clean = folded(clean).replace_strict(BOOLEAN_SPELLINGS, default=None, return_dtype=pl.String)
        if not clean.equals(distinct):
            text = text.replace_strict(distinct, clean, default=None, return_dtype=pl.String)
            distinct = clean.drop_nulls().unique()
        return as_enum_if_few(text, distinct) if coded else text


def surely_finite(numbers: pl.Series) -> bool:
    """Tell by their sum, which is far quicker than a look at each, that numbers are finite.

    The sum may overflow, so False says nothing.
    """
    return math.isfinite(numbers.sum())


def _seconds(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Time:
        return cells.cast(pl.Int64) / 1e9
    return (cells.dt.total_microseconds() if cells.dtype == pl.Duration else cells.dt.epoch("us")) / 1e6


# Cells as text


def as_text(cells: pl.Series) -> pl.Series:
    """Spell cells as a text file would. 3.0, which is how pandas holds 3 beside a gap, becomes "3"."""
    if cells.dtype.is_float():
        return cells.alias("").fill_nan(None).cast(pl.String).str.strip_suffix(".0").alias(cells.name)
    if cells.dtype == pl.Duration:
        return as_text(_seconds(cells))
    if is_compound(cells.dtype) or cells.dtype == pl.Object:
        return pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    return cells.cast(pl.String)


def exact_text(cells: pl.Series) -> pl.Series:
    """Spell cells for an output. Lists become JSON, bytes become hexadecimal, and durations become seconds."""
    if not is_compound(cells.dtype):
        return as_text(cells)
    return pl.Series(cells.name, [None if cell is None else value_text(cell) for cell in cells.to_list()], pl.String)


def value_text(cell: Any) -> str:
    """Spell one Python value for an output, with lists as JSON and bytes as hexadecimal."""
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=_in_json)
    if isinstance(cell, bytes | bytearray | memoryview):
        return cell.hex()
    # A whole number is spelled alike whether or not its column was one of floats for a while.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _in_json(cell: Any) -> Any:
    if isinstance(cell, ExactNumber):
        return int(cell) if cell.is_finite() and cell == int(cell) else float(cell)
    return value_text(cell)


# Lists and records


def is_compound(dtype: pl.DataType) -> bool:
    """Tell whether a type is one of lists, maps or bytes."""
    return dtype.is_nested() or dtype == pl.Binary


def flatten(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Build a frame in which a nested record's fields are columns named outer.inner, and no name is repeated."""
    flat = list(columns)
    while any(isinstance(column.dtype, pl.Struct) for column in flat):
        flat = [inner for column in flat for inner in _fields(column)]
    names = [column.name for column in flat]
    if len(set(names)) < len(names):
        flat = [column.alias(name) for column, name in zip(flat, distinct_names(names), strict=True)]
    return pl.DataFrame(flat)


def _fields(records: pl.Series) -> list[pl.Series]:
    if not isinstance(records.dtype, pl.Struct):
        return [records]
    return [inner.alias(f"{records.name}.{inner.name}") for inner in records.alias("").struct.unnest()]


# Text of few distinct values is held as an Enum, so that each pass need not hash every cell again.


def as_enum_if_few(text: pl.Series, distinct: pl.Series) -> pl.Series:
    """Cast text to an Enum of its `distinct` values, if those are few."""
    if 0 < len(distinct) <= min(_MOST_ENUM_VALUES, len(text) / 20):
        return text.cast(pl.Enum(distinct.sort()))  # in an order that never varies, since a dataset stores it
    return text


def enums_as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast a frame's Enum columns back to String."""
    if not any(isinstance(dtype, pl.Enum) for dtype in frame.dtypes):
        return frame
    return pl.DataFrame([values.cast(pl.String) if isinstance(values.dtype, pl.Enum) else values for values in frame])


def map_text(values: pl.Series, compute: Callable[[pl.Series], np.ndarray]) -> np.ndarray:
    """Return what `compute` gives for the values as text. Of an Enum it sees each category once, and any null."""
    if not isinstance(values.dtype, pl.Enum):
        return compute(values)
    words = values.dtype.categories.alias(values.name)
    if values.null_count():
        words = words.extend_constant(None, 1)
    return compute(words).take(enum_codes(values))


def enum_codes(values: pl.Series) -> np.ndarray:
    """Return each value's position among its Enum's categories. That of a missing one is just past the last."""
    assert isinstance(values.dtype, pl.Enum)
    codes = values.to_physical()
    if codes.null_count():
        codes = codes.cast(pl.UInt32).fill_null(len(values.dtype.categories))
    return codes.to_numpy()


# One type for a column whose files or blocks disagree


def shared_type(types: Iterable[pl.DataType]) -> pl.DataType:
    """Return the widest of some types if they differ only in width, and otherwise String.

    Polars' own choice would take a count of seconds for microseconds beside a timestamp, and fails for many other
    pairs.
    """
    distinct = sorted(set(types) - {pl.Null()}, key=str) or [pl.Null()]
    if len(set(map(_family, distinct))) > 1:
        return pl.String()
    try:
        (widest,) = pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in distinct], how="vertical_relaxed").dtypes
    except pl.exceptions.SchemaError:  # lists of unlike things
        return pl.String()
    return pl.String() if widest == pl.Int128 else widest  # Arrow lacks Int128


def as_type(cells: pl.Series, shared: pl.DataType) -> pl.Series:
    """Convert cells to a type that `shared_type` chose."""
    return as_text(cells) if shared == pl.String else cells.cast(shared)


def concat_cells(columns: list[pl.Series]) -> pl.Series:
    """Join series end to end, under the type that they share."""
    shared = shared_type(cells.dtype for cells in columns)
    return pl.concat([as_type(cells, shared) for cells in columns])


def concat_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Join frames with the same columns end to end, each column under the type that they share."""
    return pl.DataFrame([concat_cells([frame[name] for frame in frames]) for name in frames[0].columns])


def _family(dtype: pl.DataType) -> object:
    if isinstance(dtype, pl.List):
        return "list"
    if isinstance(dtype, pl.Datetime):
        return ("time", dtype.time_zone)
    return "number" if dtype.is_numeric() or dtype == pl.Boolean else dtype
