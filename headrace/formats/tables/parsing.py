"""Parsing one block of a table into typed columns, wherever an engine runs it.

The same work gathers statistics on how well the cells fit their columns' types, and counts the label's values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from headrace.engines.engine import in_threads
from headrace.engines.kept import KeptFrame
from headrace.errors import RowError
from headrace.formats.tables import text
from headrace.formats.tables.columns import Column, as_enum_if_few, surely_finite
from headrace.formats.tables.inference import (
    LEADING_ZERO,
    UnitEvidence,
)
from headrace.formats.tables.source import Batch
from headrace.formats.tables.spelling import WHOLE, is_unclear_amount

MOST_COUNTED = 10_000  # distinct values in a `Histogram`
_EXAMPLES = 20
_ROWS_FOR_A_KNOWN_CELL = 100  # on average. Where cells are rarer, later blocks are likely to bring new ones

FileRows = list[tuple[int, int]]  # for each batch, the number of its file and how many rows it has


class BlockParser:
    """The work that an engine does on each block of a `TableSource`: parse its batches, and keep them.

    A block of the source may give several kept ones, since a compressed file is one block however large it is.
    """

    def __init__(
        self, columns: dict[str, Column], sample: pl.DataFrame, inferred: list[str], label: str | None, threads: int
    ) -> None:
        """`inferred` names the columns that need statistics. The `threads` share a block of many batches."""
        self._columns = columns
        self._inferred = inferred
        self._label = label
        self._threads = threads
        self._most_bytes = 2 * text.BLOCK_BYTES  # of one kept block
        self._codes = {name for name, column in columns.items() if _holds_codes(sample[name], column)}
        self._known_cells = {
            name: _KnownCells.find(sample[name], partial(self._parse_cells, column))
            for name, column in columns.items()
            if column.is_category and sample[name].dtype == pl.String
        }

    def __call__(self, number: int, batches: Iterator[Batch]) -> list[ParsedBlock]:
        blocks: list[ParsedBlock] = []
        for group in self._grouped(in_threads(self._parse, batches, self._threads)):
            blocks.append(self._store(group))
            if blocks[-1].error:
                break
        return blocks

    def _parse(self, batch: Batch) -> _ParsedBatch:
        parsed = []
        statistics = {}
        error = None
        for name, column in self._columns.items():
            cells = batch.frame[name].rechunk()  # as it will be kept. The checks then find it in the processor's cache
            numbers = _bare_numbers(column, cells)
            if numbers is not None:  # the usual case, which leaves nothing to look for in the text
                parsed.append(numbers)
                statistics[name] = _statistics_of_bare_numbers(column, cells, numbers)
                continue
            known = self._known_cells.get(name)
            values = known.look_up(cells) if known else None
            if values is None:
                values = self._parse_cells(column, cells)
            parsed.append(values)
            if name in self._inferred:
                statistics[name] = _statistics(column, cells, values)
                if column.type == "number":
                    error = error or infinite_cell(cells, values, "treat it as missing with `missing` set to")
        return _ParsedBatch(batch.file_number, pl.DataFrame(parsed), statistics, error)

    def _parse_cells(self, column: Column, cells: pl.Series) -> pl.Series:
        if column.name in self._codes:
            cells = _without_zero_decimals(cells)
        return column.parse(cells, coded=True, exact=column.name == self._label)

    def _grouped(self, batches: Iterator[_ParsedBatch]) -> Iterator[list[_ParsedBatch]]:
        """Group batches up to the size of a kept block. One with an error ends its group."""
        group: list[_ParsedBatch] = []
        size = 0.0
        for batch in batches:
            if group and (group[-1].error or size + batch.frame.estimated_size() > self._most_bytes):
                yield group
                group = []
                size = 0
            group.append(batch)
            size += batch.frame.estimated_size()
        if group:
            yield group

    def _store(self, batches: list[_ParsedBatch]) -> ParsedBlock:
        block = ParsedBlock({name: ParseStatistics() for name in self._inferred})
        for batch in batches:
            for name, statistics in batch.statistics.items():
                block.statistics[name].add(statistics, block.rows)
            block.error = batch.error.after(block.rows) if batch.error else None
            block.file_rows.append((batch.file_number, batch.frame.height))
        frame = pl.DataFrame([_concat_values([batch.frame[name] for batch in batches]) for name in self._columns])
        if self._label in self._columns:
            block.label_histogram = Histogram.of(frame[self._label])
        block.frame = KeptFrame.of(frame)
        return block


@dataclass(frozen=True)
class _KnownCells:
    """The few distinct cells that a column of categories has in the first rows, and the value of each.

    Most blocks hold no others. They are parsed by one look-up for each cell, in less than half the time.
    """

    cells: pl.Enum
    values: pl.Series

    @classmethod
    def find(cls, sample: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> _KnownCells | None:
        """Return the sample's cells with what `parse` makes of them, or None if they are many."""
        cells = sample.drop_nulls().unique(maintain_order=True)
        if not 0 < len(cells) <= len(sample) / _ROWS_FOR_A_KNOWN_CELL:
            return None
        values = parse(cells).cast(pl.String)
        categories = values.drop_nulls().unique(maintain_order=True)
        return cls(pl.Enum(cells), values.cast(pl.Enum(categories))) if len(categories) else None

    def look_up(self, cells: pl.Series) -> pl.Series | None:
        """Return the cells' values, or None if one cell is not known."""
        if cells.dtype != pl.String:
            return None
        codes = cells.cast(self.cells, strict=False).to_physical()
        return self.values.gather(codes) if codes.null_count() == cells.null_count() else None


@dataclass(frozen=True)
class _ParsedBatch:
    """One batch's values, with their statistics and the first cell that must stop the step."""

    file_number: int
    frame: pl.DataFrame
    statistics: dict[str, ParseStatistics]
    error: RowError | None


@dataclass
class Histogram:
    """How often each value occurs in a column. Once it has more than `MOST_COUNTED` values, no more are counted."""

    counts: Counter[Any] = field(default_factory=Counter)
    rows: int = 0
    missing: int = 0
    first_missing_row: int = 0

    @classmethod
    def of(cls, values: pl.Series) -> Histogram:
        """Count a block's values."""
        present = values.drop_nulls().alias("value")
        first = present.head(2 * MOST_COUNTED)
        if len(first) < len(present) and first.n_unique() > MOST_COUNTED:
            present = first
        counts = present.value_counts()
        if counts.height > MOST_COUNTED:
            counts = counts.sort("value").head(MOST_COUNTED + 1)
        first_missing_row = values.is_null().arg_true()[0] if values.null_count() else 0
        return cls(Counter(dict(counts.iter_rows())), len(values), values.null_count(), first_missing_row)

    def merge(self, later: Histogram) -> Histogram:
        """Take in the histogram of the next rows, and return this one."""
        if len(self.counts) <= MOST_COUNTED:
            self.counts.update(later.counts)
        if not self.missing:
            self.first_missing_row = self.rows + later.first_missing_row
        self.rows += later.rows
        self.missing += later.missing
        return self


@dataclass
class ParsedBlock:
    """What `BlockParser` kept of some batches. It counts rows from its own first, not yet from the table's."""

    statistics: dict[str, ParseStatistics]
    file_rows: FileRows = field(default_factory=list)
    error: RowError | None = None
    label_histogram: Histogram = field(default_factory=Histogram)
    frame: KeptFrame = field(init=False)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(rows for _, rows in self.file_rows)


def plain_decimals(columns: Iterable[Column], sample: pl.DataFrame) -> list[str]:
    """Name the columns that may be read straight as floats, since their text will not be needed.

    That of whole numbers is needed, since 007 would make them codes.
    """
    names = []
    for column in columns:
        numbers = _bare_numbers(column, sample[column.name])
        if numbers is not None and (numbers != numbers.floor()).any():
            names.append(column.name)
    return names


def infinite_cell(cells: pl.Series, values: pl.Series, remedy: str) -> RowError | None:
    """Make the error for the first infinite value, if there is one. Its message puts the cell after `remedy`."""
    if surely_finite(values):
        return None
    is_infinite = values.is_infinite()
    if not is_infinite.any():
        return None
    row = is_infinite.arg_true()[0]
    return RowError(row, f"column '{values.name}' is infinite. Mend the cell, or {remedy} {str(cells[row]).strip()}.")


def _bare_numbers(column: Column, cells: pl.Series) -> pl.Series | None:
    """Return a column's cells as numbers if each cell is a finite one as programs write it, or empty, or NA."""
    is_plain = column.type == "number" and column.decimal == "." and not (column.unit or column.markers or column.words)
    if not is_plain or cells.dtype not in (pl.String, pl.Float64):
        return None
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count() and not cells.filter(numbers.is_null()).is_in(["", "NA"]).all():
        return None
    return numbers if surely_finite(numbers) else None


def _holds_codes(cells: pl.Series, column: Column) -> bool:
    """Tell whether a column's categories are whole numbers, which one gap may have turned into 1.0 and 2.0."""
    if not column.is_category or cells.dtype != pl.String:
        return False
    words = column.parse(cells.head(2_000)).drop_nulls()
    return bool(len(words) and words.str.contains(WHOLE).all())


def _without_zero_decimals(cells: pl.Series) -> pl.Series:
    has_points = cells.dtype == pl.String and cells.str.contains(".", literal=True).any()
    return cells.str.replace(WHOLE, "$1") if has_points else cells


def _concat_values(columns: list[pl.Series]) -> pl.Series:
    """Join one column's values from several batches, whose Enums may have different categories."""
    dtype = columns[0].dtype
    if all(values.dtype == dtype for values in columns):
        return pl.concat(columns)
    words = pl.concat([values.cast(pl.String) for values in columns])
    return as_enum_if_few(words, words.unique().drop_nulls()) if isinstance(dtype, pl.Enum) else words


# How well a column's cells fit its type


@dataclass
class ParseStatistics:
    """How well a column's cells fit its type. They confirm what was inferred from a sample, or put it in doubt."""

    present: int = 0  # cells that are not missing
    unparseable: int = 0
    unparseable_texts: Counter[str] = field(default_factory=Counter)  # a sample
    first_unparseable_row: int | None = None
    distinct: int = 0  # at least
    all_whole: bool = True
    has_leading_zeros: bool = False
    units: UnitEvidence = field(default_factory=UnitEvidence)
    unclear: int = 0  # unparseable cells that state a size, such as 10-20
    unclear_texts: list[str] = field(default_factory=list)
    texts_with_digits: list[str] = field(default_factory=list)  # some of the unparseable cells
    words: set[str] = field(default_factory=set)  # those of the column's `words` that occur

    def add(self, later: ParseStatistics, rows_before: int) -> None:
        """Take in the statistics of later rows, which come after `rows_before` others."""
        self.present += later.present
        self.unparseable += later.unparseable
        if len(self.unparseable_texts) < 100:
            self.unparseable_texts.update(later.unparseable_texts)
        if self.first_unparseable_row is None and later.first_unparseable_row is not None:
            self.first_unparseable_row = rows_before + later.first_unparseable_row
        self.distinct = max(self.distinct, later.distinct)
        self.all_whole &= later.all_whole
        self.has_leading_zeros |= later.has_leading_zeros
        self.units.add(later.units)
        self.unclear += later.unclear
        self.unclear_texts = [*self.unclear_texts, *later.unclear_texts][:_EXAMPLES]
        self.texts_with_digits = [*self.texts_with_digits, *later.texts_with_digits][:_EXAMPLES]
        self.words |= later.words


def _statistics(column: Column, cells: pl.Series, values: pl.Series) -> ParseStatistics:
    unparseable = column.unparseable_rows(cells, values)
    statistics = ParseStatistics(present=values.count() + len(unparseable), unparseable=len(unparseable))
    if len(unparseable):
        statistics.first_unparseable_row = unparseable[0]
        statistics.unparseable_texts.update(cells.gather(unparseable.head(100)).str.strip_chars())
    if column.type == "category" and column.words:
        statistics.words = set(column.words).intersection(values.unique().cast(pl.String))
    if column.type != "number":
        return statistics
    if len(unparseable):
        texts = cells.gather(unparseable).str.strip_chars()
        texts = texts.filter(texts.str.contains(r"[\d½¼¾]"))
        unclear = texts.filter(is_unclear_amount(texts, column.decimal))
        statistics.unclear = len(unclear)
        statistics.unclear_texts = unclear.unique(maintain_order=True).head(_EXAMPLES).to_list()
        statistics.texts_with_digits = texts.unique(maintain_order=True).head(_EXAMPLES).to_list()
    statistics.units = UnitEvidence.of(column, cells, values)
    first = values.head(1_000)
    statistics.distinct = first.n_unique()
    statistics.all_whole = _are_whole(first) and _are_whole(values)  # the first few most often settle it
    if statistics.all_whole and cells.dtype == pl.String:
        statistics.has_leading_zeros = bool(cells.str.contains(LEADING_ZERO).any())
    return statistics


def _statistics_of_bare_numbers(column: Column, cells: pl.Series, numbers: pl.Series) -> ParseStatistics:
    statistics = _statistics(column, numbers, numbers)
    if statistics.all_whole and cells.dtype == pl.String:
        # This is far quicker than the pattern, which then has few cells left to look at.
        starting_with_zero = cells.filter(cells.str.starts_with("0") & (cells.str.len_bytes() > 1))
        statistics.has_leading_zeros = bool(starting_with_zero.str.contains(LEADING_ZERO).any())
    return statistics


def _are_whole(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return not (np.floor(values) < values).any()  # which is False for NaN, as a missing number is here
