"""Columns that are copied to an output as they are, where the reader would simplify them for a model."""

from dataclasses import dataclass

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.mixed_types import shared_type
from headrace.formats.tables.output import exact_text


@dataclass(frozen=True)
class Copy:
    """Blocks are written apart, so all need one type before any is read."""

    column: str
    dtype: pl.DataType

    @classmethod
    def of(cls, column: str, types: set[pl.DataType]) -> "Copy":
        shared = shared_type(types)
        return cls(column, pl.String() if shared.is_numeric() and pl.Boolean() in types else shared)  # true is not 1

    @property
    def name(self) -> str:
        """In a batch. No column of a table begins with a space."""
        return f" {self.column}"

    def make(self, cells: pl.Series, file: str) -> pl.Series:
        if self.dtype == pl.String:
            return exact_text(cells).alias(self.name)
        copy = cells.cast(self.dtype, strict=False)
        if cells.dtype not in (self.dtype, pl.Null):
            is_changed = copy.is_null() != cells.is_null()
            if not cells.dtype.is_nested():
                is_changed |= cells.ne_missing(copy.cast(cells.dtype, strict=False))
            if is_changed.any():
                raise HeadraceError(
                    f"`keep` cannot copy {exact_text(cells.filter(is_changed))[0]} exactly, because '{self.column}' is "
                    f"{cells.dtype} in {file} and has another type elsewhere. Save the column with one type."
                )
        return copy.alias(self.name)
