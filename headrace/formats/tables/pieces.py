"""A table's files in pieces that can be read apart, and those in blocks of about one size."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from headrace.engines.engine import Engine
from headrace.formats.tables import text as text_files
from headrace.formats.tables.copies import Copy
from headrace.formats.tables.delimited import DelimitedFile
from headrace.formats.tables.files import TableFile
from headrace.formats.tables.json_lines import JsonLinesFile
from headrace.formats.tables.parquet import ParquetFile
from headrace.formats.tables.remarks import Remarks
from headrace.formats.tables.spans import LargeText, Span, cut_at_rows
from headrace.formats.tables.text import TextFile

Cells = dict[str, int | str | None]  # for each column, its position in the file or the value that the file's path gives


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    file_number: int


@dataclass(frozen=True)
class Piece:
    """A whole file, unless it has a `span`."""

    number: int
    file: TableFile
    text: TextFile
    size: int
    is_plain_text: bool  # neither packed nor a workbook
    cells: Cells
    span: Span | range | None = None
    copies: Sequence[Copy] = ()

    def types(self, names: Sequence[str]) -> list[set[pl.DataType]]:
        positions = self._positions(names)
        found = dict(zip(positions, self.file.types(positions), strict=True))
        return [found[at] if isinstance(at := self.cells[name], int) else {pl.String()} for name in names]

    def batches(self, numbers: Collection[str], remarks: Remarks) -> Iterator[Batch]:
        copied = self._positions([each.column for each in self.copies])
        stored: dict[int | str | None, int] = {}
        if isinstance(self.file, ParquetFile):
            stored = {at: place for place, at in enumerate(copied, len(self.file.names))}
        for frame in self._frames(set(self._positions(numbers)) - set(copied), copied, remarks):
            if frame.height:
                columns = [_column(frame, where).alias(name) for name, where in self.cells.items()]
                for copy in self.copies:
                    where = self.cells[copy.column]
                    columns.append(copy.make(_column(frame, stored.get(where, where)), self.file.name))
                yield Batch(pl.DataFrame(columns), self.number)
        remarks.assumed = self.text.assumed

    def _positions(self, names: Collection[str]) -> list[int]:
        return [at for name in names if isinstance(at := self.cells[name], int)]

    def _frames(self, numbers: Collection[int], copied: list[int], remarks: Remarks) -> Iterator[pl.DataFrame]:
        file, span = self.file, self.span
        if isinstance(file, ParquetFile):
            assert not isinstance(span, Span)
            return file.frames(span, copied)
        assert not isinstance(span, range)
        if isinstance(file, DelimitedFile):
            return file.frames(span, numbers, remarks)
        return file.frames(span) if isinstance(file, JsonLinesFile) else file.frames()


def cut(files: Sequence[Piece], engine: Engine) -> list[Piece]:
    most = text_files.BLOCK_BYTES
    large = [each for each in files if each.is_plain_text and each.size > most]
    texts = [LargeText(each.text, each.size, isinstance(each.file, DelimitedFile)) for each in large]
    spans = dict(zip((each.number for each in large), cut_at_rows(texts, most, engine), strict=True))
    pieces = []
    for whole in files:
        if own := spans.get(whole.number):
            pieces += [replace(whole, span=span, size=span.stop - span.start) for span in own]
        elif isinstance(whole.file, ParquetFile) and len(groups := whole.file.spans()) > 1:
            pieces += [replace(whole, span=span, size=most) for span in groups]
        else:
            pieces.append(whole)
    return pieces


def in_blocks(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Small files go together, or each would become a shard."""
    blocks: list[list[Piece]] = []
    size = 0
    for piece in pieces:
        if not blocks or size + piece.size > text_files.BLOCK_BYTES:
            blocks.append([])
            size = 0
        blocks[-1].append(piece)
        size += piece.size
    return blocks


def _column(frame: pl.DataFrame, where: int | str | None) -> pl.Series:
    if isinstance(where, int):
        return frame.to_series(where)
    return pl.repeat(where, frame.height, dtype=pl.String, eager=True)
