"""A table that is parsed once into typed blocks, so that later passes are cheap in time and memory.

`TypedTable` infers each column's type from the first rows. The pass that parses the blocks also gathers statistics on
how well the types fit, and counts the label's values. It is made again only if the first rows turn out to have misled.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, takewhile

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import usable_cores
from headrace.engines.kept import KeptFrame
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text, concat_cells, enums_as_text
from headrace.formats.tables.formulas import Formulas, column_for
from headrace.formats.tables.inference import (
    LEADING_ZERO,
    Ambiguous,
    Conflicting,
    Inference,
    ReadOptions,
    find_style,
    keeps_type,
    most_typos,
)
from headrace.formats.tables.parsing import BlockParser, FileRows, Histogram, ParseStatistics, plain_decimals
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import distinct_days
from headrace.memory import keep_freed_memory

# The frames that a block keeps.
_PARSED = "parsed columns"
_DERIVED = "derived columns"

_SAMPLE_ROWS = 20_000
_CELLS_FROM_A_BATCH = 5_000
_CELLS_THROUGHOUT = 500_000
_MOST_CHUNKS = 32

_StoredColumns = dict[str, str]  # for each column, the frame that has it


class TableBlock(Block):
    """Consecutive rows of a table, which are kept parsed."""

    def __init__(
        self, number: int, rows: slice, parsed: KeptFrame, stored: _StoredColumns, file_rows: FileRows
    ) -> None:
        super().__init__(number, rows, {_PARSED: parsed})
        self._stored = stored
        self._file_rows = file_rows

    def frame(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Read these columns, or all of them. Text of few distinct values may come as an Enum."""
        wanted = {name: self._stored[name] for name in columns or self._stored}
        frames = set(wanted.values())
        if len(frames) == 1:
            return self.kept_frame(frames.pop(), list(wanted))
        by_name: dict[str, pl.Series] = {}
        for frame in frames:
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

    def _parse_all(self, sample: pl.DataFrame) -> dict[str, ParseStatistics]:
        """Parse the table into blocks, and return the statistics of the columns that were inferred."""
        source = self._source
        statistics = {name: ParseStatistics() for name in self.columns if name not in self._kept_as_text}
        threads = max(1, usable_cores() // len(source.blocks)) if source.engine.is_local else 1
        parser = BlockParser(self.columns, sample, list(statistics), self._label, threads)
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

    def _revised_columns(self, sample: pl.DataFrame, statistics: dict[str, ParseStatistics]) -> dict[str, Column]:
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

    def _is_doubtful(self, first_cells: pl.Series, statistics: ParseStatistics) -> bool:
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

    def _refuse_lost_amounts(self, column: Column, statistics: ParseStatistics) -> None:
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

    def _report_unparseable(self, column: Column, statistics: ParseStatistics) -> None:
        if statistics.first_unparseable_row is None:
            return
        examples = listing((repr(text) for text, _ in statistics.unparseable_texts.most_common()), 3)
        if statistics.unparseable == statistics.present:
            raise HeadraceError(f"column '{column.name}' cannot be read as {column.type}: it holds {examples}.")
        events.warn(
            f"column '{column.name}' has {count(statistics.unparseable, 'cell')} without a {column.type}, treated as "
            f"missing: {examples} (the first in {self._file_and_row(statistics.first_unparseable_row)})."
        )

    def _settled(self, column: Column, statistics: ParseStatistics) -> Column:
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
    for values in rows:
        if isinstance(values.dtype, pl.Enum):
            values = values.cast(pl.String)
        elif values.dtype == pl.String:
            values = (values.alias("") + "").alias(values.name)
        columns.append(values)
    return pl.DataFrame(columns)


def concat_rows(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Join two frames end to end. Their chunks are copied into one only once there are many."""
    rows = earlier.vstack(later)
    return rows.rechunk() if rows.n_chunks() > _MOST_CHUNKS else rows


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
