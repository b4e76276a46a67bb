"""A table that is parsed once into typed blocks, so that later passes are cheap in time and memory.

`TypedTable` infers each column's type from the first rows. The pass that parses the blocks also gathers statistics on
how well the types fit, and counts the label's values. It is made again only if the first rows turn out to have misled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import in_threads, usable_cores
from headrace.engines.kept import KeptFrame
from headrace.errors import HeadraceError, RowError, count, listing
from headrace.formats.tables import text
from headrace.formats.tables.columns import Column, as_enum_if_few, as_text, concat_cells, enums_as_text, surely_finite
from headrace.formats.tables.formulas import Formulas, column_for
from headrace.formats.tables.inference import (
    LEADING_ZERO,
    Ambiguous,
    Conflicting,
    Inference,
    ReadOptions,
    UnitEvidence,
    find_style,
    keeps_type,
    most_typos,
)
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import WHOLE, distinct_days, is_unclear_amount
from headrace.memory import keep_freed_memory

# The frames that a block keeps.
_PARSED = "parsed columns"
_DERIVED = "derived columns"

MOST_COUNTED = 10_000  # distinct values in a `Histogram`
_SAMPLE_ROWS = 20_000
_CELLS_FROM_A_BATCH = 5_000
_CELLS_THROUGHOUT = 500_000
_EXAMPLES = 20
_ROWS_FOR_A_KNOWN_CELL = 100  # on average. Where cells are rarer, later blocks are likely to bring new ones

_StoredColumns = dict[str, str]  # for each column, the frame that has it
_FileRows = list[tuple[int, int]]  # for each batch, the number of its file and how many rows it has


class TableBlock(Block):
    """Consecutive rows of a table, which are kept parsed."""

    def __init__(
        self, number: int, rows: slice, parsed: KeptFrame, stored: _StoredColumns, file_rows: _FileRows
    ) -> None:
        super().__init__(number, rows, {_PARSED: parsed})
        self._stored = stored
        self._file_rows = file_rows

    def frame(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read these columns, or all of them. Text of few distinct values may come as an Enum."""
        wanted = {name: self._stored[name] for name in columns or self._stored}
        by_name: dict[str, pl.Series] = {}
        for frame in set(wanted.values()):
            by_name |= self.kept_frame(frame, [name for name in wanted if wanted[name] == frame]).to_dict()
        return pl.DataFrame([by_name[name] for name in wanted])

    def column(self, name: str) -> pl.Series:
        """Read one column. Its text comes as String, and never as an Enum."""
        values = self.frame([name]).to_series()
        return values.cast(pl.String) if isinstance(values.dtype, pl.Enum) else values

    @property
    def file_numbers(self) -> np.ndarray:
        """For each row, the number of the file that it came from."""
        numbers, rows = np.array(self._file_rows).T
        return np.repeat(numbers, rows)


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


class TypedTable:
    """A table whose columns have types, and whose blocks are kept parsed.

    The types are inferred from the first rows, and checked against all the rest as those are parsed. Columns named in
    `texts` are kept as text, without inference. The `label` keeps its spelling.
    """

    blocks: Blocks[TableBlock]
    rows: int
    rows_by_file: np.ndarray

    def __init__(
        self,
        source: TableSource,
        options: ReadOptions,
        texts: Collection[str],
        label: str | None,
    ) -> None:
        self.name = source.name
        self._source = source
        self.derived: list[str] = []
        self._options = options
        self._label = label
        sample = source.first_batch.frame.head(_SAMPLE_ROWS)
        self.nested = source.nested_columns()
        del source.first_batch  # nothing after this needs it, and it is large
        self._kept_as_text = {*texts, *self.nested}
        self._inference = Inference(sample, options, source.separator, label)
        self.columns = {name: self._first_guess(sample[name]) for name in source.columns}
        self._stored: _StoredColumns = dict.fromkeys(self.columns, _PARSED)

        statistics = self._parse_all(sample)
        revised = self._revised_columns(sample, statistics)
        if any(self.columns[name] != column for name, column in revised.items()):
            self.columns.update(revised)
            del self.blocks  # which frees their disk
            statistics = self._parse_all(sample)

        for note in source.new_notes():
            events.note(note)
        for name, column_statistics in statistics.items():
            column = self.columns[name]
            self._refuse_lost_amounts(column, column_statistics)
            self._report_unparseable(column, column_statistics)
            self.columns[name] = self._settled(column, column_statistics)

    def frames(self, columns: list[str] | None = None) -> Iterator[tuple[slice, pl.DataFrame]]:
        """Read the blocks in this process, and yield the rows of the table that each holds, with its frame."""
        for block in self.blocks.each:
            yield block.rows, enums_as_text(block.frame(columns))

    def head(self, size: int, columns: list[str] | None = None) -> pl.DataFrame:
        """Read the table's first `size` rows, in this process."""
        blocks = takewhile(lambda block: block.rows.start < size, self.blocks.each)
        return pl.concat([enums_as_text(block.frame(columns).head(size - block.rows.start)) for block in blocks])

    def column(self, name: str) -> pl.Series:
        """Gather one whole column in this process."""
        return pl.concat(list(self.blocks.map(lambda block: block.column(name))))

    def histogram(self, name: str) -> Histogram:
        """Count a column's values. That takes a pass, unless it is the label, which was counted as it was parsed."""
        if name == self._label and name not in self.derived:
            return self._label_histogram
        return self.blocks.reduce(lambda block: Histogram.of(block.column(name)), Histogram.merge)

    def derive(self, formulas: Formulas) -> None:
        """Add a column for each formula."""
        if not formulas.sql:
            return
        sources = {name: self.columns[name] for name in formulas.sources}
        types = self._options.types

        def extend(block: TableBlock) -> list[Column]:
            frame = enums_as_text(block.frame(list(sources)))
            results = formulas.compute([(sources[values.name], values) for values in frame])
            added = [column_for(result, types.get(result.name)) for result in results]
            parsed = [column.parse(result) for column, result in zip(added, results, strict=True)]
            block.keep(
                _DERIVED,
                pl.DataFrame([values.alias(column.name) for column, values in zip(added, parsed, strict=True)]),
            )
            return added

        sample = enums_as_text(self.blocks.each[0].frame(list(sources)).head(_SAMPLE_ROWS))
        formulas.settle((sources[values.name], values) for values in sample)
        added = self.blocks.reduce(extend, lambda earlier, later: later, "deriving")
        for column in added:
            self.columns[column.name] = column
            self._stored[column.name] = _DERIVED  # the blocks share this dictionary
        self.derived = [column.name for column in added]

    def _first_guess(self, cells: pl.Series) -> Column:
        if cells.name in self._kept_as_text:
            return Column(cells.name, "category", markers=self._options.missing, words=self._options.not_missing)
        try:
            return self._inference.column(cells)
        except (Ambiguous, Conflicting):
            return self._infer(cells_throughout(self._source, cells.name))

    def _infer(self, cells: pl.Series) -> Column:
        try:
            return self._inference.column(cells)
        except (Ambiguous, Conflicting) as error:
            raise HeadraceError(f"{self.name}: {error}") from None

    def _parse_all(self, sample: pl.DataFrame) -> dict[str, _ParseStatistics]:
        """Parse the table into blocks, and return the statistics of the columns that were inferred."""
        source = self._source
        statistics = {name: _ParseStatistics() for name in self.columns if name not in self._kept_as_text}
        threads = max(1, usable_cores() // len(source.blocks)) if source.engine.is_local else 1
        parser = _BlockParser(self.columns, sample, list(statistics), self._label, threads)
        numbers = plain_decimals((column for column in self.columns.values() if column.name != self._label), sample)

        self.rows = 0
        self._label_histogram = Histogram()
        self.rows_by_file = np.zeros(len(source.files), np.int64)
        blocks: list[TableBlock] = []
        for parsed in chain.from_iterable(source.map(parser, numbers, "reading")):
            for file_number, rows in parsed.file_rows:
                self.rows_by_file[file_number] += rows
            if parsed.error:
                raise HeadraceError(f"{self._file_and_row(self.rows + parsed.error.row)}: {parsed.error.fault}")
            for name, block_statistics in parsed.statistics.items():
                statistics[name].add(block_statistics, self.rows)
            self._label_histogram.merge(parsed.label_histogram)
            block_rows = slice(self.rows, self.rows + parsed.rows)
            blocks.append(TableBlock(len(blocks), block_rows, parsed.frame, self._stored, parsed.file_rows))
            self.rows = block_rows.stop
        self.blocks = Blocks(source.engine, blocks)
        return statistics

    def _revised_columns(self, sample: pl.DataFrame, statistics: dict[str, _ParseStatistics]) -> dict[str, Column]:
        """The first rows can mislead. Infer anew, from all over the table, each column that the rest contradicts."""
        doubtful = [name for name in statistics if self._is_doubtful(sample[name], statistics[name])]
        if not doubtful:
            return {}
        revised = {}
        for cells in self._sample_throughout(doubtful):
            # Cells such as 27k may be too rare for a sample, so those that were met are added.
            rare_texts = statistics[cells.name].texts_with_digits
            if cells.dtype == pl.String and rare_texts:
                cells = pl.concat([pl.Series(cells.name, rare_texts), cells])
            revised[cells.name] = self._infer(cells)
        return revised

    def _is_doubtful(self, first_cells: pl.Series, statistics: _ParseStatistics) -> bool:
        column = self.columns[first_cells.name]
        unparsed = pl.Series(statistics.texts_with_digits, dtype=pl.String)
        if len(unparsed) and not column.scaled and find_style(unparsed).scaled:
            return True
        if column.name in self._options.types:
            return False
        if column.type == "category" and not column.parse(first_cells).count():
            return statistics.present > 0
        if column.type == "boolean":
            return statistics.unparseable > 0
        if statistics.has_leading_zeros and statistics.all_whole:
            return True
        distinct_unparseable = len(statistics.unparseable_texts)
        return not keeps_type(statistics.unparseable, statistics.present, distinct_unparseable, statistics.distinct)

    def _sample_throughout(self, names: list[str]) -> list[pl.Series]:
        size = int(np.clip(_CELLS_THROUGHOUT // len(self.blocks.each), 20, _CELLS_FROM_A_BATCH))

        def sample_block(_: int, batches: Iterator[Batch]) -> list[pl.Series]:
            samples = []
            for batch in batches:
                for name in names:
                    cells = batch.frame[name].drop_nulls()
                    samples.append(cells.gather_every(max(1, len(cells) // size)))
                    if cells.dtype == pl.String:
                        samples.append(cells.filter(cells.str.contains(LEADING_ZERO)).head(1))
            return samples

        samples = list(chain.from_iterable(self._source.map(sample_block)))
        return [concat_cells([cells for cells in samples if cells.name == name]).shuffle(0) for name in names]

    def _refuse_lost_amounts(self, column: Column, statistics: _ParseStatistics) -> None:
        """Stop where numbers would be put on one scale wrongly, or where cells that state a size would be lost."""
        name = column.name
        conflict = statistics.units.conflict()
        if conflict:
            raise HeadraceError(
                f"{self.name}: column '{name}' holds {conflict}. Convert it to one unit, name it in `drop`, or set "
                "its type to category in `types`."
            )
        if name == self._label and statistics.texts_with_digits:
            examples = listing(map(repr, dict.fromkeys(statistics.texts_with_digits)), 3)
            raise HeadraceError(
                f"{self.name}: label '{name}' holds numbers, and also {examples}. Mend these cells, or name them in "
                "`missing` to leave their rows out."
            )
        if statistics.unclear > most_typos(statistics.present) and name not in self._options.types:
            unclear = count(statistics.unclear, "cell")
            examples = listing(map(repr, dict.fromkeys(statistics.unclear_texts)), 3)
            raise HeadraceError(
                f"{self.name}: column '{name}' holds numbers, and {unclear} such as {examples}. "
                "Mend them, or set its type in `types`: category keeps every cell, and number takes these for missing."
            )

    def _report_unparseable(self, column: Column, statistics: _ParseStatistics) -> None:
        if statistics.first_unparseable_row is None:
            return
        examples = listing((repr(text) for text, _ in statistics.unparseable_texts.most_common()), 3)
        if statistics.unparseable == statistics.present:
            raise HeadraceError(f"column '{column.name}' cannot be read as {column.type}: it holds {examples}.")
        events.warn(
            f"column '{column.name}' has {count(statistics.unparseable, 'cell')} without a {column.type}, treated as "
            f"missing: {examples} (the first in {self._file_and_row(statistics.first_unparseable_row)})."
        )

    def _settled(self, column: Column, statistics: _ParseStatistics) -> Column:
        """Return the column with the unit that its cells turned out to have, and without codes that it never holds."""
        if column.type == "number" and not column.unit:
            return replace(column, unit=next(iter(statistics.units.examples), ""))
        given = self._options.not_missing
        codes = sorted(statistics.words.difference(given))
        if codes:
            events.note(f"{codes[0]} in '{column.name}' is a code like the others. If it is a gap, add it to `missing`")
        return replace(column, words=[word for word in column.words if word in given or word in codes])

    def _file_and_row(self, row: int) -> str:
        number = int(np.searchsorted(self.rows_by_file.cumsum(), row, "right"))
        return f"{self._source.files[number].name}, row {row - self.rows_by_file[:number].sum() + 1:,}"


@contextmanager
def read_typed(
    source: TableSource, options: ReadOptions, texts: Collection[str] = (), label: str | None = None
) -> Iterator[TypedTable]:
    """Parse a table into blocks, whose disk is freed at the end of the `with` statement."""
    keep_freed_memory()
    table = TypedTable(source, options, texts, label)
    try:
        yield table
    finally:
        for block in table.blocks.each:
            block.release()


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Return rows that were picked from a larger frame, with their text copied, and never as an Enum.

    Polars' text otherwise points into the whole column, so a sample of each block would keep them all in memory.
    """
    columns = []
    for values in enums_as_text(rows):
        columns.append((values.alias("") + "").alias(values.name) if values.dtype == pl.String else values)
    return pl.DataFrame(columns)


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


def cells_throughout(data: TableSource | Iterable[pl.DataFrame], name: str) -> pl.Series:
    """Gather distinct cells from all over a column, to settle what its first ones leave open."""

    def distinct(frames: Iterable[pl.DataFrame]) -> Iterator[pl.Series]:
        return (distinct_days(as_text(frame[name]).drop_nulls()) for frame in frames)

    if isinstance(data, TableSource):
        blocks = data.map(lambda _, batches: list(distinct(batch.frame for batch in batches)))
        samples: Iterable[pl.Series] = chain.from_iterable(blocks)
    else:
        samples = distinct(data)
    cells = pl.Series(name, dtype=pl.String)
    for sample in samples:
        cells = pl.concat([cells, sample]).unique(maintain_order=True)
        if len(cells) > _CELLS_THROUGHOUT:  # times of day, which say nothing more
            cells = cells.filter(cells.str.head(10).is_first_distinct()).head(_CELLS_THROUGHOUT // 2)
    return cells.shuffle(0)


def infinite_cell(cells: pl.Series, values: pl.Series, remedy: str) -> RowError | None:
    """Make the error for the first infinite value, if there is one. Its message puts the cell after `remedy`."""
    if surely_finite(values):
        return None
    is_infinite = values.is_infinite()
    if not is_infinite.any():
        return None
    row = is_infinite.arg_true()[0]
    return RowError(row, f"column '{values.name}' is infinite. Mend the cell, or {remedy} {str(cells[row]).strip()}.")


# How well a column's cells fit its type


@dataclass
class _ParseStatistics:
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

    def add(self, later: _ParseStatistics, rows_before: int) -> None:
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


def _statistics(column: Column, cells: pl.Series, values: pl.Series) -> _ParseStatistics:
    unparseable = column.unparseable_rows(cells, values)
    statistics = _ParseStatistics(present=values.count() + len(unparseable), unparseable=len(unparseable))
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
    statistics.distinct = values.head(1_000).n_unique()
    statistics.all_whole = _are_whole(values.head(100)) and _are_whole(values)  # the first few most often settle it
    if statistics.all_whole and cells.dtype == pl.String:
        statistics.has_leading_zeros = bool(cells.str.contains(LEADING_ZERO).any())
    return statistics


def _statistics_of_bare_numbers(column: Column, cells: pl.Series, numbers: pl.Series) -> _ParseStatistics:
    statistics = _statistics(column, numbers, numbers)
    if statistics.all_whole:
        # This is far quicker than the pattern, which then has few cells left to look at.
        starting_with_zero = cells.filter(cells.str.starts_with("0") & (cells.str.len_bytes() > 1))
        statistics.has_leading_zeros = bool(starting_with_zero.str.contains(LEADING_ZERO).any())
    return statistics


def _are_whole(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return not (np.floor(values) < values).any()  # which is False for NaN, as a missing number is here


# Parsing one block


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
    statistics: dict[str, _ParseStatistics]
    error: RowError | None


@dataclass
class _ParsedBlock:
    """What `_BlockParser` kept of some batches. It counts rows from its own first, not yet from the table's."""

    statistics: dict[str, _ParseStatistics]
    file_rows: _FileRows = field(default_factory=list)
    error: RowError | None = None
    label_histogram: Histogram = field(default_factory=Histogram)
    frame: KeptFrame = field(init=False)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return sum(rows for _, rows in self.file_rows)


class _BlockParser:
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

    def __call__(self, number: int, batches: Iterator[Batch]) -> list[_ParsedBlock]:
        blocks: list[_ParsedBlock] = []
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

    def _store(self, batches: list[_ParsedBatch]) -> _ParsedBlock:
        block = _ParsedBlock({name: _ParseStatistics() for name in self._inferred})
        for batch in batches:
            for name, statistics in batch.statistics.items():
                block.statistics[name].add(statistics, block.rows)
            block.error = batch.error.after(block.rows) if batch.error else None
            block.file_rows.append((batch.file_number, batch.frame.height))
        frame = pl.DataFrame([_concat_values([batch.frame[name] for batch in batches]) for name in self._columns])
        if self._label in self._columns:
            block.label_histogram = Histogram.of(frame[self._label])
        block.frame = KeptFrame(frame)
        return block


def _bare_numbers(column: Column, cells: pl.Series) -> pl.Series | None:
    """Return a column's text as numbers if each cell is a finite one as programs write it, or empty, or NA."""
    is_plain = column.type == "number" and column.decimal == "." and not (column.unit or column.markers or column.words)
    if not is_plain or cells.dtype != pl.String:
        return None
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() and not cells.filter(numbers.is_null()).is_in(["", "NA"]).all():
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
