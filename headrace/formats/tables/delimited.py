"""CSV and its relatives, as frames of text. Arrow reads a clean block; Python's reader takes any other."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain, pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from headrace.errors import HeadraceError, count, shorten
from headrace.formats.parallel import read_ahead
from headrace.formats.tables.layout import Layout, find_layout, read_rows

_LAYOUT_BYTES = 1 << 20
_LAST_BYTES = 1 << 20
_MAX_FOOTER_ROWS = 5
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?|end|eof", re.IGNORECASE)
_END = "\x03"

Blocks = Callable[[int | None], Iterator[bytes]]


class DelimitedFile:
    def __init__(self, name: str, blocks: Blocks) -> None:
        self.name = name
        self._blocks = blocks
        self.layout: Layout = find_layout(next(blocks(_LAYOUT_BYTES), b"").decode(), name)
        self.separator = self.layout.separator
        self.notes: list[str] = []
        if self.layout.header_line > 1:
            self.notes.append(f"{name}: the header is on line {self.layout.header_line}")
        if self.layout.units_row:
            self.notes.append(f"{name}: skipped the row of units under the header")
        # A nameless column counts, as in pandas' index, unless it only trails the table.
        named = max(position for position, each in enumerate(self.layout.names) if each) + 1
        self.names = [each or f"column_{position + 1}" for position, each in enumerate(self.layout.names[:named])]

    def frames(self, numbers: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Columns in `numbers` come already parsed, from each block in which that is plain."""
        line, to_skip = 1, self.layout.first_data_line - 1
        for block, following in pairwise(chain(read_ahead(_ending_small(self._blocks(None))), [None])):
            assert block is not None
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                if len(skipped) < to_skip:
                    block = b""
                line, to_skip = line + len(skipped), to_skip - len(skipped)
            # A footer is told by its text, so the last block stays text.
            frame = self._read_numbers(block, numbers) if numbers and following else None
            lines = _count(block, b"\n") if frame is None else frame.height
            frame = self._read_fast(block) if frame is None else frame
            if frame is None:
                frame = self._read_carefully(block.decode(), line, last=following is None)
            if frame.to_series(0).null_count() or (frame.dtypes[0] == pl.String and (frame.to_series(0) == "").any()):
                frame = frame.filter(pl.any_horizontal(pl.all().cast(pl.String).fill_null("") != ""))
            yield self._without_footer(frame) if following is None else frame
            line += lines

    def _read_numbers(self, block: bytes, numbers: Collection[str]) -> pl.DataFrame | None:
        """Polars is the quickest, but fills out a short row. Without quotes, counting separators finds one."""
        if b'"' in block or self.layout.width != len(self.names):
            return None
        schema = {str(at): pl.Float64 if name in numbers else pl.String for at, name in enumerate(self.names)}
        markers = {field: "NA" for field, kind in schema.items() if kind == pl.Float64} if b"N" in block else None
        try:
            frame = pl.read_csv(
                block, has_header=False, separator=self.separator, schema=schema, null_values=markers, quote_char=None
            )
        except pl.exceptions.PolarsError:
            return None
        if _count(block, self.separator.encode()) != frame.height * (frame.width - 1):
            return None
        return frame.with_columns(pl.col(pl.String).fill_null("")).rename(dict(zip(schema, self.names, strict=True)))

    def _read_fast(self, block: bytes) -> pl.DataFrame | None:
        quotes = _count(block, b'"') if b'"' in block else 0
        if self.layout.padded_quotes or quotes % 2:
            return None
        fields = [str(position) for position in range(self.layout.width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=fields, block_size=max(1 << 20, len(block) // 4)),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=quotes > 0),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        frame = pl.DataFrame(table)
        if any((frame[field].str.strip_chars() != "").any() for field in fields[len(self.names) :]):
            return None
        return frame.select(fields[: len(self.names)]).rename(dict(zip(fields, self.names, strict=False)))

    def _read_carefully(self, text: str, first_line: int, last: bool) -> pl.DataFrame:
        reader, width = read_rows(f"{text}\n{_END}", self.separator), len(self.names)
        rows, short, line = [], [], first_line
        for row in reader:
            if row and row[-1].endswith(_END):
                if row != [_END]:
                    raise HeadraceError(f"{self.name}, line {line:,}: a quote is opened and never closed.")
            elif any(cell.strip() for cell in row):
                if len(row) < width:
                    short.append((line, row))
                elif short or any(cell.strip() for cell in row[width:]):
                    raise self._ragged(*(short[0] if short else (line, row)))
                else:
                    rows.append(row[:width])
            line = first_line + reader.line_num
        for line, row in short:
            # Words under the table are a footer; several fields are a row that was cut short.
            remark = (len(row) == 1 and not re.fullmatch(r"[\d.]+", row[0])) or _is_footer(row[0])
            if not last or len(short) > _MAX_FOOTER_ROWS or not remark:
                raise self._ragged(line, row)
            self._note_footer(self.separator.join(row))
        return pl.DataFrame(rows, schema=dict.fromkeys(self.names, pl.String), orient="row")

    def _without_footer(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Spreadsheets pad a footer to the table's width."""
        for _ in range(min(_MAX_FOOTER_ROWS, frame.height - 1) if frame.width > 1 else 0):
            first, *others = (cell.strip() for cell in frame.row(-1))
            alone = not any(others) and frame.width > 2 and _is_footer(first) and first[:1].isalpha()
            if not (alone or _TOTALS.fullmatch(first)) or (frame.to_series(0).str.strip_chars() == first).sum() > 1:
                break
            self._note_footer(first)
            frame = frame.head(-1)
        return frame

    def _note_footer(self, text: str) -> None:
        if (note := f"{self.name}: skipped the footer '{shorten(text, 50)}'") not in self.notes:
            self.notes.append(note)

    def _ragged(self, line: int, row: list[str]) -> HeadraceError:
        return HeadraceError(
            f"{self.name}, line {line:,}: the row has {count(len(row), 'field')}, but the header has "
            f"{len(self.names)}: {shorten(self.separator.join(row))}"
        )


def _ending_small(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The last block is read the slow way, so it is kept short where no quote hides the ends of its rows."""
    for block, following in pairwise(chain(blocks, [None])):
        assert block is not None
        if following is None and b'"' not in block and (end := block.rfind(b"\n", 0, -_LAST_BYTES) + 1):
            yield block[:end]
            block = block[end:]
        yield block


def _count(block: bytes, character: bytes) -> int:
    """Faster than bytes.count, in pieces that fit the processor's cache."""
    pieces = np.array_split(np.frombuffer(block, np.uint8), 1 + len(block) // 200_000)
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)


def _is_footer(first_cell: str) -> bool:
    return bool(_TOTALS.fullmatch(first_cell) or re.match(r"#|\(\d+ rows?|[^\d:]+: |(\S+ +){2}", first_cell))
