"""A column's type, and the parsing of its cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import Field

from headrace.formats.tables.amounts import MULTIPLIERS, parse_amounts
from headrace.formats.tables.coding import coded_if_few
from headrace.formats.tables.dates import DateOrder, parse_dates
from headrace.formats.tables.markers import BOOLEAN_SPELLINGS, MISSING, NOT_A_NUMBER
from headrace.formats.tables.names import distinct_names
from headrace.formats.tables.numbers import Decimal, parse_numbers
from headrace.formats.tables.spelling import folded

ColumnType = Literal["number", "category", "boolean", "date", "text"]
UNLESS_EMPTY = Field(exclude_if=lambda value: not value)  # in a manifest


@dataclass(frozen=True)
class Column:
    """Numbers and dates (as seconds) parse to Float64, the others to String. Missing is null."""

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
        return self.is_category or self.type == "text"

    @property
    def is_category(self) -> bool:
        return self.type in ("category", "boolean")

    @property
    def reads_amounts(self) -> bool:
        """Whether cells such as >100 and 27k are numbers."""
        return True

    @property
    def missing_texts(self) -> list[str]:
        return [*(each for each in MISSING if each not in self.words), *self.markers]

    @property
    def marker_numbers(self) -> list[float]:
        numbers = parse_numbers(pl.Series(self.markers, dtype=pl.String), self.decimal)
        return list(numbers.drop_nulls().drop_nans())

    def parse(self, cells: pl.Series, coded: bool = False, exact: bool = False) -> pl.Series:
        """With `coded`, text of few different words may come as an Enum. `exact` is slower, and for labels."""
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
        return (values if surely_finite(values) else values.fill_nan(None)).alias(self.name)

    def written_as(self, other: "Column") -> Self:
        """This column of numbers, for data that was found to be written as `other`. Its own unit stays."""
        if self.unit in MULTIPLIERS:  # the m of a model in metres never means millions
            return replace(self, decimal=other.decimal)
        if self.unit or (self.scaled and other.unit in MULTIPLIERS):
            return replace(self, decimal=other.decimal, scaled=self.scaled or other.scaled)
        return replace(self, decimal=other.decimal, unit=other.unit, scaled=self.scaled or other.scaled)

    def readable(self, values: pl.Series) -> pl.Series:
        """Parsed values, with dates and times as such and not as seconds."""
        if self.type != "date":
            return values
        if self.date_order == "time":
            return (values % 86400 * 1e9).round().cast(pl.Int64).cast(pl.Time)
        return (values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))

    def strays(self, cells: pl.Series, parsed: pl.Series) -> pl.Series:
        """The positions of cells that hold something, but nothing of this column's type."""
        if self.type in ("category", "text") or cells.dtype != pl.String or not parsed.null_count():
            return pl.Series(dtype=pl.UInt32)
        positions = parsed.is_null().arg_true()
        text = cells.gather(positions).str.strip_chars()
        expected = text.is_in([*NOT_A_NUMBER, *self.markers])
        if self.type == "number" and self.markers:
            expected |= self._parse_numbers(text).is_not_null()
        return positions.filter(~expected.fill_null(True))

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
        return coded_if_few(text, distinct) if coded else text


def surely_finite(numbers: pl.Series) -> bool:
    """A sum is far quicker than a look at each. It may overflow, so False says nothing."""
    return math.isfinite(numbers.sum())


def as_text(cells: pl.Series) -> pl.Series:
    """Cells as a text file would spell them; 3.0, which is how pandas holds 3 beside a gap, is "3"."""
    if cells.dtype.is_float():
        return cells.alias("").fill_nan(None).cast(pl.String).str.strip_suffix(".0").alias(cells.name)
    if cells.dtype == pl.Duration:
        return as_text(_seconds(cells))
    if is_compound(cells.dtype) or cells.dtype == pl.Object:
        return pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    return cells.cast(pl.String)


def is_compound(dtype: pl.DataType) -> bool:
    """Lists, maps and bytes."""
    return dtype.is_nested() or dtype == pl.Binary


def flatten(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """A frame in which a nested record's fields are columns named outer.inner, and no name is repeated."""
    flat = list(columns)
    while any(isinstance(column.dtype, pl.Struct) for column in flat):
        flat = [part for column in flat for part in _fields(column)]
    names = [column.name for column in flat]
    if len(set(names)) < len(names):
        flat = [column.alias(name) for column, name in zip(flat, distinct_names(names), strict=True)]
    return pl.DataFrame(flat)


def _fields(records: pl.Series) -> list[pl.Series]:
    if not isinstance(records.dtype, pl.Struct):
        return [records]
    return [each.alias(f"{records.name}.{each.name}") for each in records.alias("").struct.unnest()]


def _seconds(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Time:
        return cells.cast(pl.Int64) / 1e9
    return (cells.dt.total_microseconds() if cells.dtype == pl.Duration else cells.dt.epoch("us")) / 1e6
