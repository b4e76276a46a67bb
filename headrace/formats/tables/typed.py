"""A table parsed once into typed frames on disk, so that later passes are cheap and memory stays bounded."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow
import pyarrow.ipc

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.parallel import map_blocks
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.date_orders import distinct_days
from headrace.formats.tables.formulas import Formulas, column_for
from headrace.formats.tables.inference import LEADING_ZERO, Ambiguous, Conflicting, Inference, ReadOptions, tolerable
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import WHOLE
from headrace.memory import keep_freed_memory

_SAMPLE_ROWS = 20_000
_CELLS_PER_TAKE = 8_000_000

_Result = TypeVar("_Result")


@dataclass
class _Tally:
    present: int = 0
    strays: int = 0
    stray_texts: Counter[str] = field(default_factory=Counter)
    first_stray: str = ""
    distinct: int = 0  # at least
    whole: bool = True
    leading_zeros: bool = False


class TypedTable:
    """Columns named in `texts` are kept as text, without inference. The `label` keeps its spelling."""

    def __init__(
        self,
        source: TableSource,
        options: ReadOptions,
        folder: Path,
        texts: Collection[str],
        label: str | None,
    ) -> None:
        self.name = source.name
        self.rows = 0
        self._source = source
        self.derived: list[str] = []
        self._options = options
        self._label = label
        self._folder = folder
        self._parts: list[tuple[slice, Path]] = []
        first = source.first_batch
        del source.first_batch  # nothing after this needs it, and it is large
        self.nested = [cells.name for cells in first.frame if cells.dtype.is_nested() or cells.dtype == pl.Binary]
        self._fixed = {*texts, *self.nested}
        sample = first.frame.head(_SAMPLE_ROWS)
        self._inference = Inference(sample, options, source.separator, label)
        self.columns = {name: self._first_guess(sample[name]) for name in source.columns}
        tallies = self._parse_all(sample)
        # The first rows can mislead. A column that the rest contradicts is inferred anew, from all over the table.
        if doubted := [name for name, tally in tallies.items() if self._is_doubtful(name, tally)]:
            revised = {cells.name: self._infer(cells) for cells in self._sample_throughout(doubted)}
            if any(self.columns[name] != column for name, column in revised.items()):
                self.columns.update(revised)
                tallies = self._parse_all(sample)
        for note in source.new_notes():
            events.note(note)
        for name, tally in tallies.items():
            self._report_strays(self.columns[name], tally)

    def frames(self, columns: list[str] | None = None) -> Iterator[tuple[slice, pl.DataFrame]]:
        """Each frame with the rows of the table that it holds."""
        for rows, part in self._parts:
            yield rows, spelt_out(self._read_part(part, columns))

    def map(
        self, work: Callable[[slice, pl.DataFrame], _Result], columns: list[str] | None = None, last: bool = False
    ) -> Iterator[_Result]:
        """Work on several frames at once, whose text may be coded. The `last` pass frees the disk as it goes."""

        def read_and_work(held: tuple[slice, Path]) -> _Result:
            result = work(held[0], self._read_part(held[1], columns))
            if last:
                held[1].unlink()
            return result

        return map_blocks(read_and_work, self._parts)

    def take(self, rows: np.ndarray) -> Iterator[pl.DataFrame]:
        """These rows in this order, in frames of bounded size."""
        size = max(1_000, _CELLS_PER_TAKE // len(self.columns))
        for start in range(0, len(rows), size):
            order = np.argsort(rows[start : start + size], kind="stable")
            wanted = rows[start + order]
            pieces = [
                spelt_out(self._read_part(part, None)[inside - held.start])
                for held, part in self._parts
                if len(inside := wanted[slice(*np.searchsorted(wanted, [held.start, held.stop]))])
            ]
            yield pl.concat(pieces)[np.argsort(order)]

    def derive(self, formulas: Formulas) -> None:
        """Add a column for each formula."""
        added: dict[str, Column] = {}

        def extend(held: tuple[slice, Path]) -> tuple[slice, Path]:
            frame = self._read_part(held[1], None)
            raw = spelt_out(pl.DataFrame([frame[name] for name in formulas.sources]))
            results = formulas.compute([(self.columns[each.name], each) for each in raw])
            for each in results:
                added[each.name] = column_for(each, self._options.types.get(each.name))
            _store([*frame, *(added[each.name].parse(each) for each in results)], part := held[1].with_suffix(".more"))
            held[1].unlink()
            return held[0], part

        if formulas.sql:
            self._parts = list(map_blocks(extend, self._parts))
            self.columns |= added
            self.derived = list(added)

    def _read_part(self, part: Path, columns: list[str] | None) -> pl.DataFrame:
        positions = {name: str(position) for position, name in enumerate(self.columns)}
        wanted = {name: positions[name] for name in columns or self.columns}
        with pyarrow.memory_map(os.fsencode(part)) as file:
            stored = pl.DataFrame(pyarrow.ipc.open_file(file).read_all().select(list(wanted.values())))
        return pl.DataFrame([stored[position].alias(name) for name, position in wanted.items()])

    def column(self, name: str) -> pl.Series:
        return pl.concat([frame.to_series() for _, frame in self.frames([name])])

    def _first_guess(self, cells: pl.Series) -> Column:
        if cells.name in self._fixed:
            return Column(cells.name, "category", markers=self._options.missing, words=self._options.not_missing)
        try:
            return self._inference.column(cells)
        except (Ambiguous, Conflicting):
            return self._infer(cells_throughout((each.frame for each in self._source.batches()), cells.name))

    def _infer(self, cells: pl.Series) -> Column:
        try:
            return self._inference.column(cells)
        except (Ambiguous, Conflicting) as error:
            raise HeadraceError(f"{self.name}: {error}") from None

    def _sample_throughout(self, names: list[str]) -> list[pl.Series]:
        pieces: dict[str, list[pl.Series]] = {name: [] for name in names}
        for batch in self._source.batches():
            for name in names:
                cells = batch.frame[name].drop_nulls()
                pieces[name].append(cells.gather_every(max(1, len(cells) // 5_000)))
                if cells.dtype == pl.String:
                    pieces[name].append(cells.filter(cells.str.contains(LEADING_ZERO)).head(1))
        return [
            pl.concat([piece.to_frame() for piece in found], how="vertical_relaxed").to_series().shuffle(0)
            for found in pieces.values()
        ]

    def _plain_decimals(self, sample: pl.DataFrame) -> list[str]:
        """Columns whose text will not be needed. That of whole numbers is, since 007 would make them codes."""
        found = []
        for cells in (each for each in sample if each.dtype == pl.String and each.name != self._label):
            if self.columns[cells.name] == Column(cells.name, "number"):
                numbers = (text := cells.replace(["", "NA"], None)).cast(pl.Float64, strict=False)
                if numbers.count() == text.count() and (numbers % 1 != 0).any():
                    found.append(cells.name)
        return found

    def _parse_all(self, sample: pl.DataFrame) -> dict[str, _Tally]:
        tallies = {name: _Tally() for name in self.columns if name not in self._fixed}
        self.rows, self._parts = 0, []
        self.rows_by_file = np.zeros(len(self._source.files), np.int64)
        self._unseen = {name for name, column in self.columns.items() if column.type == "category"}
        codes = {
            name for name, column in self.columns.items() if column.is_category and _holds_codes(sample[name], column)
        }

        def parse(numbered: tuple[int, Batch]) -> tuple[Batch, list[pl.Series], Path]:
            number, batch = numbered
            parsed = [
                column.parse(
                    _whole(batch.frame[name]) if name in codes else batch.frame[name], True, name == self._label
                )
                for name, column in self.columns.items()
            ]
            _store(parsed, part := self._folder / f"{number}.arrow")
            return batch, parsed, part

        for batch, parsed, part in map_blocks(parse, enumerate(self._source.batches(self._plain_decimals(sample)))):
            for values in parsed:
                if values.name in tallies:
                    self._tally(batch, values, tallies[values.name])
            self._parts.append((slice(self.rows, self.rows + batch.frame.height), part))
            self.rows += batch.frame.height
            self.rows_by_file[batch.file_number] += batch.frame.height
            events.progress(self.rows, None, f"rows read from {batch.file}")
        return tallies

    def _tally(self, batch: Batch, values: pl.Series, tally: _Tally) -> None:
        column, cells = self.columns[values.name], batch.frame[values.name]
        if not self.rows and values.head(_SAMPLE_ROWS).count():
            self._unseen.discard(column.name)
        strays = column.strays(cells, values)
        tally.present += values.count() + len(strays)
        if len(strays):
            tally.strays += len(strays)
            tally.first_stray = tally.first_stray or batch.place(strays[0])
            if len(tally.stray_texts) < 100:
                tally.stray_texts.update(cells.gather(strays.head(100)).str.strip_chars())
        if column.type != "number":
            return
        refuse_infinite(cells, values, batch.place, "treat it as missing with `missing` set to")
        tally.distinct = max(tally.distinct, values.head(1_000).n_unique())
        tally.whole = tally.whole and bool((values == values.floor()).all())
        if tally.whole and cells.dtype == pl.String and not tally.leading_zeros:
            tally.leading_zeros = bool(cells.str.contains(LEADING_ZERO).any())

    def _is_doubtful(self, name: str, tally: _Tally) -> bool:
        if name in self._options.types:
            return False
        if name in self._unseen:
            return tally.present > 0
        if self.columns[name].type == "boolean":
            return tally.strays > 0
        fits = tolerable(tally.strays, tally.present, len(tally.stray_texts), tally.distinct)
        return not fits or (tally.leading_zeros and tally.whole)

    def _report_strays(self, column: Column, tally: _Tally) -> None:
        if not tally.strays:
            return
        examples = listing((repr(text) for text, _ in tally.stray_texts.most_common()), 3)
        if tally.strays == tally.present:
            raise HeadraceError(f"column '{column.name}' cannot be read as {column.type}: it holds {examples}.")
        events.warn(
            f"column '{column.name}' has {count(tally.strays, 'cell')} without a {column.type}, treated as "
            f"missing: {examples} (the first in {tally.first_stray})."
        )


def _store(columns: list[pl.Series], part: Path) -> None:
    """Under positions: Polars reads some names, such as *, as patterns."""
    pl.DataFrame([each.alias(str(at)) for at, each in enumerate(columns)]).write_ipc(part)


def refuse_infinite(cells: pl.Series, values: pl.Series, place: Callable[[int], str], remedy: str) -> None:
    if (infinite := values.is_infinite()).any():
        position = infinite.arg_true()[0]
        raise HeadraceError(
            f"{place(position)}: column '{values.name}' is infinite. Mend the cell, or {remedy} "
            f"{str(cells[position]).strip()}."
        )


def _holds_codes(cells: pl.Series, column: Column) -> bool:
    """Whether a text column is of whole numbers, which one gap may have turned into 1.0 and 2.0."""
    if cells.dtype != pl.String:
        return False
    words = column.parse(cells.head(2_000)).drop_nulls()
    return bool(len(words) and words.str.contains(WHOLE).all())


def _whole(cells: pl.Series) -> pl.Series:
    has_points = cells.dtype == pl.String and cells.str.contains(".", literal=True).any()
    return cells.str.replace(WHOLE, "$1") if has_points else cells


def cells_throughout(frames: Iterable[pl.DataFrame], name: str) -> pl.Series:
    """Different cells from all over a column, to settle what its first ones leave open."""
    pieces = [distinct_days(as_text(frame[name]).drop_nulls()) for frame in frames]
    return pl.concat(pieces).unique(maintain_order=True).shuffle(0)


@contextmanager
def read_typed(
    source: TableSource, options: ReadOptions, texts: Collection[str] = (), label: str | None = None
) -> Iterator[TypedTable]:
    keep_freed_memory()
    with tempfile.TemporaryDirectory(prefix="headrace-table-") as folder:
        yield TypedTable(source, options, Path(folder), texts, label)
