"""CSV and its relatives, as frames of text, without the rows that are not data."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, pairwise
from typing import Literal

import polars as pl

from headrace.engines.threads import read_ahead
from headrace.errors import HeadraceError, count, shorten
from headrace.formats.tables.csv_parser import find_stray_quote, parse_frame, parse_rows, without_padding
from headrace.formats.tables.layout import Layout, find_layout
from headrace.formats.tables.markers import NOT_A_NUMBER
from headrace.formats.tables.plain_quotes import are_more_rows, has_text_after_quotes, with_quotes_escaped
from headrace.formats.tables.remarks import Remarks
from headrace.formats.tables.spans import Span
from headrace.formats.tables.text import count_bytes

_LAYOUT_BYTES = 1 << 20
_LAST_BYTES = 1 << 20
_MAX_FOOTER_ROWS = 5
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_ENDS = re.compile(r"end|eof|\x1a", re.IGNORECASE)
_QUOTING_ADVICE = 'Put a cell that holds a quote in quotes, and double those inside it, as in """big"" one".'

Blocks = Callable[[int | None], Iterator[bytes]]
# Which rows may be left out. With "headers", a blank row or a row of totals is data.
Skip = Literal["auto", "headers", "none"]


class DelimitedFile:
    def __init__(self, name: str, blocks: Blocks, skip: Skip, is_sheet: bool = False) -> None:
        self.name, self.is_sheet = name, is_sheet
        self.format = "xlsx" if is_sheet else "csv"
        self._blocks = blocks
        self._skip = skip
        self.layout: Layout = find_layout(next(blocks(_LAYOUT_BYTES), b""), name, skip != "none")
        self.separator = self.layout.separator
        # A nameless column counts, as in pandas' index, unless it only trails the table.
        named = max(position for position, each in enumerate(self.layout.names) if each) + 1
        self.names = [each or f"column_{position + 1}" for position, each in enumerate(self.layout.names[:named])]

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        return [{pl.String()} for _ in positions]

    def notes(self, remarks: Remarks) -> list[str]:
        skipped = [count(self.layout.title_rows, "row") + " above the header"] if self.layout.title_rows else []
        skipped += ["the row of units under the header"] if self.layout.units_row else []
        skipped += [what if "'" in what else count(times, what) for what, times in remarks.skipped.items() if times]
        said = [f"skipped {', '.join(skipped)} (`skip_rows` set to none keeps every row)"] if skipped else []
        return [f"{self.name}: {text}" for text in [*said, *remarks.said]]

    def frames(
        self, span: Span | None = None, numbers: Collection[int] = (), remarks: Remarks | None = None
    ) -> Iterator[pl.DataFrame]:
        """The columns at the positions in `numbers` come already parsed, from each block in which that is plain."""
        reader = _Reader(self, self._skip, remarks or Remarks())
        if span is None:
            return reader.frames(read_ahead(_ending_small(self._blocks(None))), 1, True, numbers)
        blocks = iter([span.read()])
        return reader.frames(_ending_small(blocks) if span.is_last else blocks, span.line, span.is_last, numbers)


class _Reader:
    def __init__(self, file: DelimitedFile, skip: Skip, remarks: Remarks) -> None:
        self.name, self.names, self.layout, self.separator = file.name, file.names, file.layout, file.separator
        self._skip, self._skipped, self._remarks = skip, remarks.skipped, remarks.said

    def frames(
        self, blocks: Iterator[bytes], line: int, to_the_end: bool, numbers: Collection[int]
    ) -> Iterator[pl.DataFrame]:
        to_skip = max(0, self.layout.first_data_line - line)
        for block, following in pairwise(chain(blocks, [None])):
            assert block is not None
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                if len(skipped) < to_skip:
                    block = b""
                line, to_skip = line + len(skipped), to_skip - len(skipped)
            lines, last = count_bytes(block, b"\n"), to_the_end and following is None
            # A footer is told by its text, so the last block stays text.
            frame = self._read(block, line, lines, () if last else numbers, last)
            if self._skip != "none":
                frame = self._without_headers(frame)
            if self._skip == "auto":
                frame = self._without_blanks(frame)
            yield self._without_footer(frame) if last and self._skip != "none" else frame
            line += lines

    def _read(self, block: bytes, line: int, lines: int, numbers: Collection[int], last: bool) -> pl.DataFrame:
        width, named = self.layout.width, len(self.names)
        if b'"' in block and (self.separator.encode() + b" " in block or b"\n " in block or block[:1] == b" "):
            block = without_padding(block, self.separator)
        if last and width == 1:
            block = block.rstrip(b"\n")
        frame = parse_frame(block, self.separator, width, numbers) if numbers and width > 1 else None
        if frame is None and block:  # in a table of one column, an empty line is a missing value
            frame = parse_frame(block, self.separator, width, empty_lines=width == 1)
        if b'"' in block:
            is_odd = frame is None or frame.height != lines or count_bytes(block, b'"') % 2
            if is_odd or (self.separator == "\t" and has_text_after_quotes(block)):
                block, frame = self._settle_quotes(block, frame, line)
        if frame is None or any((each.str.strip_chars() != "").any() for each in frame.get_columns()[named:]):
            return self._read_ragged(block, line, last)
        return frame[:, :named]

    def _settle_quotes(self, block: bytes, frame: pl.DataFrame | None, line: int) -> tuple[bytes, pl.DataFrame | None]:
        """The block and its frame, with quotes taken as text if its writer does not use them for quoting."""
        stray = find_stray_quote(block, self.separator)
        escaped = with_quotes_escaped(block, self.separator, self.layout.width)
        if escaped is not None:
            by_line = parse_frame(escaped, self.separator, self.layout.width, empty_lines=self.layout.width == 1)
            if stray is not None or self._is_better(by_line, frame, block):
                return escaped, by_line
        if stray is not None:
            raise HeadraceError(
                f"{self.name}, line {line + stray:,}: a quote is opened, and not closed at the end of a cell. "
                f"{_QUOTING_ADVICE}"
            )
        if frame is not None:
            self._check_for_swallowed_rows(frame)
        return block, frame

    def _is_better(self, by_line: pl.DataFrame | None, by_quotes: pl.DataFrame | None, block: bytes) -> bool:
        """Whether a block that breaks no rule of quoting is still meant to be read with a row on each line."""
        if self.separator == "\t" and self.layout.width > 1:  # a text's lines do not each have a row's tabs
            return by_line is not None or by_quotes is None
        if by_line is None:
            return False
        if by_quotes is None:  # unless the quotes join lines, the fault is a short row
            return len(parse_rows(block, self.separator)) < by_line.height
        return by_line.height == by_quotes.height or are_more_rows(by_line, by_quotes)

    def _read_ragged(self, block: bytes, line: int, last: bool) -> pl.DataFrame:
        width, rows, short = len(self.names), [], []
        for row in parse_rows(block, self.separator):
            is_blank = not any(cell.strip() for cell in row)
            if len(row) < width:
                short += [] if is_blank else [(line, row)]
            elif (short and not is_blank) or any(cell.strip() for cell in row[width:]):
                raise self._ragged(*(short[0] if short else (line, row)))
            else:
                rows.append(row[:width])
            line += 1 + "".join(row).count("\n")
        for line, row in short:
            # Words under the table are a footer; several fields are a row that was cut short.
            remark = (len(row) == 1 and not re.fullmatch(r"[\d.]+", row[0])) or _is_footer(row[0].strip())
            if not last or len(short) > _MAX_FOOTER_ROWS or not remark or self._skip == "none":
                raise self._ragged(line, row)
            self._skipped[f"the footer '{shorten(self.separator.join(row), 50)}'"] += 1
        return pl.DataFrame(rows, schema={str(at): pl.String for at in range(width)}, orient="row")

    def _check_for_swallowed_rows(self, frame: pl.DataFrame) -> None:
        """Two stray quotes can make valid CSV, with whole rows inside one cell."""
        cell = rf"[^\n{re.escape(self.separator)}]*"
        rows = rf"\n(?:{cell}(?:{re.escape(self.separator)}{cell}){{{min(frame.width - 1, 50)}}}[^\n]*\n){{3}}"
        for cells in (each for each in frame if each.dtype == pl.String and frame.width > 1):
            for text in cells.filter(cells.str.contains(rows)).head(1):
                lines = count(text.count("\n") + 1, "line")
                remark = f"the quoted cell {shorten(text, 40)!r} spans {lines} that look like rows"
                inner_lines = text[text.index("\n") + 1 : text.rindex("\n")]
                inner_rows = parse_frame(inner_lines.encode(), self.separator, frame.width)
                if inner_rows is not None and are_more_rows(inner_rows, frame):
                    raise HeadraceError(f"{self.name}: {remark}. {_QUOTING_ADVICE}")
                self._remarks[remark] = None

    def _without_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Files that were joined end to end repeat their header, and their byte order marks."""
        last = frame.to_series(-1)
        if last.dtype != pl.String or frame.width < 2 or not last.str.contains(self.names[-1], literal=True).any():
            return frame
        names = self.layout.names[: frame.width]
        same = [pl.nth(at).cast(pl.String).str.strip_chars('\ufeff \t"') == name for at, name in enumerate(names)]
        kept = frame.filter(~pl.all_horizontal(same).fill_null(False))
        self._skipped["repeated header"] += frame.height - kept.height
        return kept

    def _without_blanks(self, frame: pl.DataFrame) -> pl.DataFrame:
        first = frame.to_series(0)
        if not (first.null_count() or (first.dtype == pl.String and (first <= "!").any())):
            return frame
        kept = frame.filter(pl.any_horizontal(pl.all().cast(pl.String).fill_null("").str.strip_chars() != ""))
        self._skipped["blank row"] += frame.height - kept.height
        return kept

    def _without_footer(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Spreadsheets pad a footer to the table's width."""
        for _ in range(min(_MAX_FOOTER_ROWS, frame.height - 1) if frame.width > 1 else 0):
            first, *others = (cell.strip() for cell in frame.row(-1))
            alone = not any(others) and frame.width > 2 and _is_footer(first) and first[:1].isalpha()
            totals = _TOTALS.fullmatch(first) and not _shares_a_word(frame.tail(1_000))
            if not (alone or totals) or (frame.to_series(0).str.strip_chars() == first).sum() > 1:
                break
            if self._skip == "headers":
                self._remarks[f"the last row, '{shorten(first, 50)}', looks like a footer, and is taken as data"] = None
                break
            self._skipped[f"the footer '{shorten(first, 50)}'"] += 1
            frame = frame.head(-1)
        return frame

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


def _is_footer(first_cell: str) -> bool:
    is_remark = re.match(r"#|\(\d+ rows?|[^\d:]+: |(\S+ +){2}", first_cell)
    return bool(is_remark or _TOTALS.fullmatch(first_cell) or _ENDS.fullmatch(first_cell))


def _shares_a_word(frame: pl.DataFrame) -> bool:
    """Whether the last row has a word that its column holds elsewhere too, which a row of totals has not."""
    cells = zip(frame.row(-1)[1:], frame.head(-1).get_columns()[1:], strict=True)
    return any(cell.strip()[:1].isalpha() and cell not in NOT_A_NUMBER and cell in above for cell, above in cells)
