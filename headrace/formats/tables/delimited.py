"""Reading CSV and its relatives, without the rows that are not data.

`DelimitedFile` finds a file's `CsvLayout` from its first lines: the separator, and the header below any titles.
`_BlockReader` then parses each block the quickest way that fits it, mends quotes that a writer did not mean as quoting,
and leaves out blank rows, repeated headers and footers.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice, pairwise, zip_longest
from typing import Any, Literal

import polars as pl

from headrace.engines.engine import read_ahead
from headrace.errors import HeadraceError, count, shorten
from headrace.formats.tables.names import MAX_COLUMNS, too_many_columns
from headrace.formats.tables.spelling import NOT_A_NUMBER
from headrace.formats.tables.text import ByteRange, count_bytes

_QUOTE_AFTER_A_SPACE = re.compile(rb'"(?<= ")')  # looking for the rarer character first is twice as quick
_WELL_QUOTED = re.compile(rb'"(?:[^"]++|"")*+" *')
_TEXT_AFTER_QUOTES = r'(?m)(?:^|\t)"[^"\t\n]*" *[^" \t\n]'
_SEPARATORS = "\t;|,"  # of two that fit equally, the first: commas also occur in numbers and prose
_SAMPLE_ROWS = 300
_SAMPLE_LINES = 3_000
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[.,]*\d[\d.,]*([eE][-+]?\d+)?")
_LAYOUT_BYTES = 1 << 20
_LAST_BYTES = 1 << 20
_MAX_FOOTER_ROWS = 5
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_ENDS = re.compile(r"end|eof|\x1a", re.IGNORECASE)
_QUOTING_ADVICE = 'Put a cell that holds a quote in quotes, and double those inside it, as in """big"" one".'

ReadBlocks = Callable[[int | None], Iterator[bytes]]  # from the file's start, in blocks of this size or the usual one
# Which rows may be left out. With "headers", a blank row or a row of totals is data.
Skip = Literal["auto", "headers", "none"]


class DelimitedFile:
    """A `TableFile` of delimited text, or a workbook's sheet that was turned into such text."""

    def __init__(self, name: str, read_blocks: ReadBlocks, skip: Skip, is_sheet: bool = False) -> None:
        self.name = name
        self.is_sheet = is_sheet
        self.format = "xlsx" if is_sheet else "csv"
        self._read_blocks = read_blocks
        self._skip = skip
        self.layout: CsvLayout = _find_layout(next(read_blocks(_LAYOUT_BYTES), b""), name, skip != "none")
        self.separator = self.layout.separator
        # A nameless column counts, as in pandas' index, unless it only trails the table.
        last_named = max(position for position, cell in enumerate(self.layout.names) if cell)
        header = self.layout.names[: last_named + 1]
        self.names = [cell or f"column_{number}" for number, cell in enumerate(header, 1)]

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        """Return String for each of these columns."""
        return [{pl.String()} for _ in positions]

    def describe(self, notes: FileNotes) -> list[str]:
        """Put the rows that were skipped, and the other notes on this file, into sentences."""
        skipped = []
        if self.layout.title_rows:
            skipped.append(f"{count(self.layout.title_rows, 'row')} above the header")
        if self.layout.units_row:
            skipped.append("the row of units under the header")
        for what, times in notes.skipped.items():
            if times:
                skipped.append(what if "'" in what else count(times, what))  # a footer is quoted, not counted
        messages = list(notes.messages)
        if skipped:
            messages.insert(0, f"skipped {', '.join(skipped)} (`skip_rows` set to none keeps every row)")
        return [f"{self.name}: {message}" for message in messages]

    def frames(
        self, byte_range: ByteRange | None = None, numbers: Collection[int] = (), notes: FileNotes | None = None
    ) -> Iterator[pl.DataFrame]:
        """Read the file, or one byte range of it, and add to `notes`.

        The columns at the positions in `numbers` come as floats from each block in which they are plain numbers.
        """
        reader = _BlockReader(self, self._skip, notes or FileNotes())
        if byte_range is None:
            return reader.frames(read_ahead(_ending_small(self._read_blocks(None))), 1, True, numbers)
        blocks: Iterator[bytes] = iter([byte_range.read()])
        if byte_range.is_last:
            blocks = _ending_small(blocks)
        return reader.frames(blocks, byte_range.line, byte_range.is_last, numbers)


@dataclass
class FileNotes:
    """What was skipped or guessed while one file was read, for the user to be told."""

    skipped: Counter[str] = field(default_factory=Counter)  # by what the row was, such as "blank row"
    messages: dict[str, None] = field(default_factory=dict)  # an ordered set
    guessed_encoding: str = ""  # if it was not UTF-8

    def add(self, later: FileNotes) -> None:
        """Take in the notes from later rows of the file."""
        self.skipped.update(later.skipped)
        self.messages |= later.messages
        self.guessed_encoding = self.guessed_encoding or later.guessed_encoding


class _BlockReader:
    """One reading of a file or of a byte range, with the notes that it makes."""

    def __init__(self, file: DelimitedFile, skip: Skip, notes: FileNotes) -> None:
        self.name = file.name
        self.names = file.names
        self.layout = file.layout
        self.separator = file.separator
        self._skip = skip
        self._notes = notes

    def frames(
        self, blocks: Iterator[bytes], line: int, to_the_end: bool, numbers: Collection[int]
    ) -> Iterator[pl.DataFrame]:
        """Yield a frame for each block. The first starts at `line`, and with `to_the_end` the last ends the file."""
        to_skip = max(0, self.layout.first_data_line - line)
        for block, following in pairwise(chain(blocks, [None])):
            assert block is not None
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                if len(skipped) < to_skip:
                    block = b""
                line += len(skipped)
                to_skip -= len(skipped)
            is_last = to_the_end and following is None
            # A footer is told by its text, so the last block stays text.
            frame = self._parse(block, line, () if is_last else numbers, is_last)
            if self._skip != "none":
                frame = self._without_headers(frame)
            if self._skip == "auto":
                frame = self._without_blanks(frame)
            if is_last and self._skip != "none":
                frame = self._without_footer(frame)
            yield frame
            if following is not None:
                line += count_bytes(block, b"\n")

    def _parse(self, block: bytes, line: int, numbers: Collection[int], is_last: bool) -> pl.DataFrame:
        """Parse a block the quickest way that fits it: with floats, as text, or row by row."""
        width = self.layout.width
        has_quotes = b'"' in block
        if has_quotes and (self.separator.encode() + b" " in block or b"\n " in block or block[:1] == b" "):
            block = _without_padding(block, self.separator)
        if is_last and width == 1:
            block = block.rstrip(b"\n")
        frame = _parse_frame(block, self.separator, width, numbers) if numbers and width > 1 else None
        # Only their text tells a repeated header from numbers, and a blank row from a row of NA.
        if frame is not None and (self._may_hold_header(frame) or _blank_rows(frame)):
            frame = None
        if frame is None and block:  # in a table of one column, an empty line is a missing value
            frame = _parse_frame(block, self.separator, width, empty_lines=width == 1)
        if has_quotes:
            is_odd = frame is None or frame.height != count_bytes(block, b"\n") or count_bytes(block, b'"') % 2
            if is_odd or (self.separator == "\t" and _has_text_after_quotes(block)):
                block, frame = self._settle_quotes(block, frame, line)
        named = len(self.names)
        if frame is None or any((cells.str.strip_chars() != "").any() for cells in frame.get_columns()[named:]):
            return self._parse_ragged(block, line, is_last)
        return frame[:, :named]

    def _may_hold_header(self, frame: pl.DataFrame) -> bool:
        """Tell whether each column of floats holds its own name, as one named 2024 does under a repeated header."""
        names_as_numbers = pl.Series(self.layout.names, dtype=pl.String).cast(pl.Float64, strict=False)
        return all(
            name == "" or (number is not None and (cells == number).any())
            for cells, name, number in zip(frame, self.layout.names, names_as_numbers, strict=False)
            if cells.dtype == pl.Float64
        )

    def _settle_quotes(self, block: bytes, frame: pl.DataFrame | None, line: int) -> tuple[bytes, pl.DataFrame | None]:
        """Return the block and its frame, with quotes taken as text if its writer does not use them for quoting."""
        stray_quote_line = _find_stray_quote(block, self.separator)
        escaped = _with_quotes_escaped(block, self.separator, self.layout.width)
        if escaped is not None:
            by_line = _parse_frame(escaped, self.separator, self.layout.width, empty_lines=self.layout.width == 1)
            if stray_quote_line is not None or self._has_row_per_line(by_line, frame, block):
                return escaped, by_line
        if stray_quote_line is not None:
            raise HeadraceError(
                f"{self.name}, line {line + stray_quote_line:,}: a quote is opened, and not closed at the end of a "
                f"cell. {_QUOTING_ADVICE}"
            )
        if frame is not None:
            self._check_for_swallowed_rows(frame)
        return block, frame

    def _has_row_per_line(self, by_line: pl.DataFrame | None, by_quotes: pl.DataFrame | None, block: bytes) -> bool:
        """Tell whether a block that breaks no rule of quoting is still meant to be read with a row on each line."""
        if self.separator == "\t" and self.layout.width > 1:  # a text's lines do not each have a row's tabs
            return by_line is not None or by_quotes is None
        if by_line is None:
            return False
        if by_quotes is None:  # unless the quotes join lines, the fault is a short row
            return len(_parse_rows(block, self.separator)) < by_line.height
        return by_line.height == by_quotes.height or _are_more_rows(by_line, by_quotes)

    def _parse_ragged(self, block: bytes, line: int, is_last: bool) -> pl.DataFrame:
        """Parse a block whose rows differ in length. Only blank rows, and a footer at the file's end, may be short."""
        width = len(self.names)
        rows = []
        short_rows: list[tuple[int, list[str]]] = []  # each with its line
        for row in _parse_rows(block, self.separator):
            is_blank = not any(cell.strip() for cell in row)
            if len(row) < width:
                if not is_blank:
                    short_rows.append((line, row))
            elif short_rows and not is_blank:
                raise self._wrong_length(*short_rows[0])
            elif any(cell.strip() for cell in row[width:]):
                raise self._wrong_length(line, row)
            else:
                rows.append(row[:width])
            line += 1 + "".join(row).count("\n")
        may_have_footer = is_last and len(short_rows) <= _MAX_FOOTER_ROWS and self._skip != "none"
        for line, row in short_rows:
            # Words under the table are a footer; several fields are a row that was cut short.
            is_words = len(row) == 1 and not re.fullmatch(r"[\d.]+", row[0])
            if not (may_have_footer and (is_words or _is_footer(row[0].strip()))):
                raise self._wrong_length(line, row)
            self._notes.skipped[f"the footer '{shorten(self.separator.join(row), 50)}'"] += 1
        return pl.DataFrame(rows, schema={str(position): pl.String for position in range(width)}, orient="row")

    def _check_for_swallowed_rows(self, frame: pl.DataFrame) -> None:
        """Two stray quotes can make valid CSV, with whole rows inside one cell."""
        if frame.width < 2:
            return
        separator = re.escape(self.separator)
        cell = rf"[^\n{separator}]*"
        three_rows = rf"\n(?:{cell}(?:{separator}{cell}){{{min(frame.width - 1, 50)}}}[^\n]*\n){{3}}"
        for cells in frame:
            if cells.dtype != pl.String:
                continue
            for text in cells.filter(cells.str.contains(three_rows)).head(1):
                lines = count(text.count("\n") + 1, "line")
                message = f"the quoted cell {shorten(text, 40)!r} spans {lines} that look like rows"
                inner_lines = text[text.index("\n") + 1 : text.rindex("\n")]
                inner_rows = _parse_frame(inner_lines.encode(), self.separator, frame.width)
                if inner_rows is not None and _are_more_rows(inner_rows, frame):
                    raise HeadraceError(f"{self.name}: {message}. {_QUOTING_ADVICE}")
                self._notes.messages[message] = None

    def _without_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Files that were joined end to end repeat their header, and their byte order marks."""
        if frame.width < 2 or pl.Float64 in frame.dtypes:
            return frame
        if not frame.to_series(-1).str.contains(self.names[-1], literal=True).any():
            return frame
        names = self.layout.names[: frame.width]
        stripped = [pl.nth(position).str.strip_chars('\ufeff \t"') for position in range(len(names))]
        is_name = [cell == name for cell, name in zip(stripped, names, strict=True)]
        kept = frame.filter(~pl.all_horizontal(is_name).fill_null(False))
        self._notes.skipped["repeated header"] += frame.height - kept.height
        return kept

    def _without_blanks(self, frame: pl.DataFrame) -> pl.DataFrame:
        blank_rows = _blank_rows(frame)
        if not blank_rows:
            return frame
        self._notes.skipped["blank row"] += len(blank_rows)
        return frame.filter(~pl.int_range(pl.len()).is_in(blank_rows))

    def _without_footer(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Spreadsheets pad a footer to the table's width."""
        if frame.width < 2:
            return frame
        for _ in range(min(_MAX_FOOTER_ROWS, frame.height - 1)):
            first, *others = (cell.strip() for cell in frame.row(-1))
            is_comment = not any(others) and frame.width > 2 and _is_footer(first) and first[:1].isalpha()
            is_totals = _TOTALS.fullmatch(first) and not _shares_a_word(frame.tail(1_000))
            if not (is_comment or is_totals) or (frame.to_series(0).str.strip_chars() == first).sum() > 1:
                break
            shown = shorten(first, 50)
            if self._skip == "headers":
                self._notes.messages[f"the last row, '{shown}', looks like a footer, and is taken as data"] = None
                break
            self._notes.skipped[f"the footer '{shown}'"] += 1
            frame = frame.head(-1)
        return frame

    def _wrong_length(self, line: int, row: list[str]) -> HeadraceError:
        return HeadraceError(
            f"{self.name}, line {line:,}: the row has {count(len(row), 'field')}, but the header has "
            f"{len(self.names)}: {shorten(self.separator.join(row))}"
        )


def _ending_small(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The last block is read the slow way, so it is kept short where no quote hides the ends of its rows."""
    for block, following in pairwise(chain(blocks, [None])):
        assert block is not None
        if following is None and b'"' not in block:
            end = block.rfind(b"\n", 0, -_LAST_BYTES) + 1
            if end:
                yield block[:end]
                block = block[end:]
        yield block


def _blank_rows(frame: pl.DataFrame) -> list[int]:
    """Return the positions of the rows that hold only spaces and nulls. The first columns most often rule all out."""
    may_be_blank = pl.Series([True])
    for cells in frame:
        may_be_blank &= cells <= "!" if cells.dtype == pl.String else cells.is_null()  # far quicker than stripping
        if not may_be_blank.any():
            return []
    is_filled = pl.all().cast(pl.String).fill_null("").str.strip_chars() != ""
    return frame.select(~pl.any_horizontal(is_filled)).to_series().arg_true().to_list()


def _is_footer(first_cell: str) -> bool:
    is_comment = re.match(r"#|\(\d+ rows?|[^\d:]+: |(\S+ +){2}", first_cell)
    return bool(is_comment or _TOTALS.fullmatch(first_cell) or _ENDS.fullmatch(first_cell))


def _shares_a_word(frame: pl.DataFrame) -> bool:
    """Tell whether the last row has a word that its column holds elsewhere too, which a row of totals has not."""
    cells = zip(frame.row(-1)[1:], frame.head(-1).get_columns()[1:], strict=True)
    return any(cell.strip()[:1].isalpha() and cell not in NOT_A_NUMBER and cell in above for cell, above in cells)


# Finding the layout


@dataclass(frozen=True)
class CsvLayout:
    """Where the table lies in a file: its separator, and its header below any title rows. Lines count from 1."""

    separator: str
    names: list[str]  # "" where a column has no name
    width: int  # fields in a row, which may exceed the names by empty ones
    header_line: int
    first_data_line: int
    units_row: bool  # under the header, and skipped
    title_rows: int  # above it, and skipped


def _find_layout(sample: bytes, file: str, may_skip: bool) -> CsvLayout:
    """Find the layout from the start of a file.

    Without `may_skip`, the header is the first line that is not empty, and the data starts under it.
    """
    lines = sample.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    most_separators = max(lines[0].count(separator.encode()) for separator in _SEPARATORS)
    if most_separators > 5 * MAX_COLUMNS:
        raise too_many_columns(file, most_separators + 1)
    sample = b"\n".join(lines)
    declared = re.match(rb'"?sep=([ -~\t])"?\n', sample)  # Excel's hint
    if declared:
        separator = declared[1].decode()
        rows = _first_rows(sample, separator)
    else:
        separator, rows = _choose_separator(sample)
    first_lines = list(accumulate((1 + "".join(row).count("\n") for row in rows), initial=1))  # of each row
    rows = [[cell.strip() for cell in row] for row in rows]
    if declared:
        rows[0] = []
    if not any(map(any, rows)):
        raise HeadraceError(f"{file} is empty.")

    header = next(position for position, row in enumerate(rows) if any(row))
    if _lacks_row_names(rows[header], _not_blank(rows[header + 1 :])):
        rows[header].insert(0, "")
    elif may_skip:
        header = _find_header(rows)
    names = rows[header]
    below = rows[header + 1 :]
    has_units_row = may_skip and _is_units_row(below)
    first_data_row = header + 2 if has_units_row else header + 1
    return CsvLayout(
        separator=separator,
        names=names,
        width=max(len(names), _commonest(map(len, _not_blank(below)))),
        header_line=first_lines[header],
        first_data_line=first_lines[first_data_row],
        units_row=has_units_row,
        title_rows=len(_not_blank(rows[:header])),
    )


def _choose_separator(sample: bytes) -> tuple[str, list[list[str]]]:
    """Return the separator that gives the most regular rows, and the first of those rows."""
    rows_by_separator = {mark: _first_rows(sample, mark) for mark in _SEPARATORS if mark.encode() in sample}
    separator = max(_SEPARATORS, key=lambda mark: _regular_share(rows_by_separator.get(mark, [])))
    return separator, rows_by_separator.get(separator) or _first_rows(sample, separator)


def _first_rows(sample: bytes, separator: str) -> list[list[str]]:
    if b'"' not in sample:  # so each line is a row, and the later ones need no parsing
        return _parse_rows(b"".join(sample.splitlines(keepends=True)[:_SAMPLE_ROWS]), separator)
    sample = _without_padding(sample, separator)
    if _find_stray_quote(sample, separator) is not None:
        width = _commonest(line.count(separator.encode()) + 1 for line in sample.split(b"\n") if line)
        sample = _with_quotes_escaped(sample, separator, width) or sample
    return _parse_rows(sample, separator)[:_SAMPLE_ROWS]


def _lacks_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R writes each row's own name first, and no name for that column."""
    if len(rows) < 2 or not all(header) or any(len(row) != len(header) + 1 for row in rows[:-1]):
        return False
    is_title = _all_names(rows[0]) and bool(_numeric_columns(rows[1:]) or len(header) == 1)
    return not is_title and any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)


def _regular_share(rows: list[list[str]]) -> float:
    """Return the share of rows that have the most usual number of fields, if that number is above one."""
    rows = [row for row in rows if row != [""]]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    share = widths.most_common(1)[0][1] / len(rows) if widths else 0.0
    return share if share > 0.3 else 0.0


def _find_header(rows: list[list[str]]) -> int:
    """Return the header's position: the first row that is about as full as the others, unless it is only a title."""
    filled = [sum(map(bool, row)) for row in rows]  # each row's cells that are not empty
    ordered = sorted(cells for cells in filled if cells)
    median = ordered[len(ordered) // 2]
    width = _commonest(map(len, _not_blank(rows)))
    full_rows = (
        position
        for position, row in enumerate(rows[:_MAX_TITLE_ROWS])
        if filled[position] > median / 2 and (len(row) >= width or filled[position] > 2 or len(row) >= median)
    )
    first_not_blank = next(position for position, cells in enumerate(filled) if cells)
    first = next(full_rows, first_not_blank)
    numeric = _numeric_columns(_not_blank(rows[first + 1 :]))
    if not numeric:
        return first
    # Export details or a row of group names may come first. They end before the numbers start.
    may_name_groups = not all(rows[first][1:median]) or len(set(filter(None, rows[first]))) < filled[first]
    for position in range(first + 1, min(len(rows), _MAX_TITLE_ROWS)):
        row = rows[position]
        if all(column < len(row) and _NUMBER.fullmatch(row[column]) for column in numeric):
            break
        is_set_apart = not filled[position - 1] or (may_name_groups and position == first + 1)
        if is_set_apart and filled[position] >= median and _all_names(row):
            return position
    return first


def _is_units_row(rows: list[list[str]]) -> bool:
    """Tell whether the first row has a word or nothing where the others have numbers, as in `mm,mm,g`."""
    numeric = _numeric_columns(_not_blank(rows[1:]))
    cells = [rows[0][column] for column in numeric if column < len(rows[0]) and rows[0][column] not in NOT_A_NUMBER]
    if len(cells) < 2 or any(cell[0].isdigit() or _NUMBER.fullmatch(cell) for cell in cells):
        return False
    later = {(column, cell) for row in rows[1:] for column, cell in enumerate(row) if cell not in NOT_A_NUMBER}
    is_data = not later.isdisjoint(enumerate(rows[0]))
    return not (is_data or any(re.fullmatch(r"\W+[\d.,]*\d\W*", cell) for cell in cells))  # such as $5


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Return the positions, among the first 200, at which most rows have a number."""
    columns = enumerate(islice(zip_longest(*rows, fillvalue=""), 200))
    return [position for position, cells in columns if sum(map(bool, map(_NUMBER.fullmatch, cells))) > len(rows) / 2]


def _all_names(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    has_values = any(_NUMBER.fullmatch(cell) or cell in NOT_A_NUMBER for cell in cells)
    return len(set(cells)) == len(cells) and not has_values


def _not_blank(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if any(row)]


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return counts.most_common(1)[0][0] if counts else 0


# Parsing


def _parse_frame(
    block: bytes, separator: str, width: int, floats: Collection[int] = (), empty_lines: bool = False
) -> pl.DataFrame | None:
    """Parse rows of `width` cells into columns named by position, or return None if any row does not fit.

    The columns are text, but for those at the positions in `floats`. With `empty_lines`, an empty line is a row.
    """
    if not block.endswith(b"\n"):
        block += b"\n"
    frame = None if empty_lines else _parse_with_polars(block, separator, width, floats)
    if frame is not None:
        return frame
    import pyarrow

    try:
        return pl.DataFrame(_parse_with_arrow(block, separator, width, floats, empty_lines))
    except pyarrow.ArrowInvalid:
        return None


def _parse_rows(block: bytes, separator: str) -> list[list[str]]:
    """Parse every row, of whatever length. An empty line is one empty cell.

    Arrow parses one width at a time. So the block is read as one column, and the wider rows are then read by width.
    """
    if not block:
        return []
    if b'"' not in block:
        return [line.split(separator) for line in block.decode("utf-8-sig").removesuffix("\n").split("\n")]
    wider_rows: dict[int, dict[int, str]] = defaultdict(dict)  # their text, by width and then by position

    def set_aside(row: Any) -> str:
        wider_rows[row.actual_columns][row.number - 1] = row.text
        return "skip"

    single_cells = iter(_parse_with_arrow(block, separator, 1, (), True, set_aside).column(0).to_pylist())
    by_position: dict[int, list[str]] = {}
    for width, texts in wider_rows.items():
        lines = "\n".join([*texts.values(), ""]).encode()
        table = _parse_with_arrow(lines, separator, width, (), True, lambda _: "error")
        cells_by_row = zip(*(column.to_pylist() for column in table.columns), strict=True)
        by_position.update(zip(texts, map(list, cells_by_row), strict=True))
    rows = [by_position.get(position) or [next(single_cells)] for position in range(max(by_position, default=-1) + 1)]
    return rows + [[cell] for cell in single_cells]


def _parse_with_polars(block: bytes, separator: str, width: int, floats: Collection[int]) -> pl.DataFrame | None:
    """Polars takes two thirds of Arrow's time, but is trusted only where there is no quote."""
    if b'"' in block or block.startswith(codecs.BOM_UTF8):
        return None
    try:
        frame = pl.read_csv(
            block,
            has_header=False,
            separator=separator,
            quote_char=None,
            schema={str(position): pl.Float64 if position in floats else pl.String for position in range(width)},
            null_values={str(position): "NA" for position in floats} if b"NA" in block[:100_000] else None,
            empty_string_is_null=False,
        )
    except (pl.exceptions.PolarsError, OSError):
        return None
    # Polars pads a short row, and gives no rows for a text that starts as compressed data does.
    has_whole_rows = count_bytes(block, separator.encode()) == frame.height * (width - 1)
    return frame if has_whole_rows and frame.height else None


def _parse_with_arrow(
    block: bytes,
    separator: str,
    width: int,
    floats: Collection[int],
    empty_lines: bool,
    on_other_width: Callable[[Any], str] | None = None,
) -> Any:
    import pyarrow.csv

    types = {str(position): "float64" if position in floats else "string" for position in range(width)}
    if not block.endswith(b"\n"):
        block += b"\n"
    use_threads = on_other_width is None  # rows are numbered only without threads
    size = max(1 << 20, len(block) // 4) if use_threads else len(block) + 1
    return pyarrow.csv.read_csv(
        pyarrow.BufferReader(block),
        pyarrow.csv.ReadOptions(column_names=list(types), block_size=size, use_threads=use_threads),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in block,
            ignore_empty_lines=not empty_lines,
            invalid_row_handler=on_other_width,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=["", "NA"], check_utf8=False),
    )


# Quotes. Some writers use no quoting, so that a quote is a character like any other.


def _without_padding(block: bytes, separator: str) -> bytes:
    """Rewrite `a, "b"` as `a,"b"`, since the parser takes a quote for one only at the very start of a cell."""
    return _quoted_cells(separator).sub(rb"\1\2", block) if _QUOTE_AFTER_A_SPACE.search(block) else block


def _find_stray_quote(block: bytes, separator: str) -> int | None:
    """Return the line, from 0, of a quote that is never closed, or that swallows lines up to one in a later cell."""
    for cell in _quoted_cells(separator).finditer(block):
        content, closing_quote, text_after = cell.groups()
        if not closing_quote or (text_after.strip() and b"\n" in content):
            return block.count(b"\n", 0, cell.start())
    return None


def _with_quotes_escaped(block: bytes, separator: str, width: int) -> bytes | None:
    """Rewrite a block as standard CSV, in which cells such as `"Hi," she said` are quoted.

    Returns None if there is no such cell, or if some line with a quote is not a whole row by itself.
    """
    mark = separator.encode()
    lines = block.split(b"\n")
    rows: dict[int, list[bytes]] = {}
    for number, line in enumerate(lines):
        if b'"' in line:
            rows[number] = line.split(mark)
            if len(rows[number]) != width:
                return None
    well_quoted: Counter[int] = Counter()
    badly_quoted: set[int] = set()
    for row in rows.values():
        for column, cell in enumerate(row):
            if _WELL_QUOTED.fullmatch(cell):
                well_quoted[column] += 1
            elif cell.startswith(b'"'):
                badly_quoted.add(column)
    if not badly_quoted:
        return None
    for number, row in rows.items():
        for column in badly_quoted:
            # Some writers put every text in quotes, and only fail to double those inside it.
            is_quoted = _WELL_QUOTED.fullmatch(row[column]) and well_quoted[column] > len(lines) / 2
            if row[column].startswith(b'"') and not is_quoted:
                row[column] = b'"' + row[column].replace(b'"', b'""') + b'"'
        lines[number] = mark.join(row)
    return b"\n".join(lines)


def _has_text_after_quotes(block: bytes) -> bool:
    """Tell whether a cell between tabs goes on after its closing quote, which no writer that quotes would let it."""
    return bool(pl.Series([block]).cast(pl.String, strict=False).str.contains(_TEXT_AFTER_QUOTES).any())


def _are_more_rows(by_line: pl.DataFrame, by_quotes: pl.DataFrame) -> bool:
    """Tell whether the lines inside quoted cells are rows, given a block that parses both ways.

    They are if some column has only its usual kinds of value in them. The lines of a letter have not.
    """
    return any(_shapes(lines) <= _shapes(quoted) for lines, quoted in zip(by_line, by_quotes, strict=True))


def _shapes(cells: pl.Series) -> set[str]:
    """Return the distinct cells, with all numbers taken for the same."""
    return set(cells.cast(pl.String).str.replace_all(r"-?\d[\d.]*", "0").unique())


def _quoted_cells(separator: str) -> re.Pattern[bytes]:
    """The groups are a quoted cell up to its closing quote, that quote, and any text between it and the cell's end."""
    edge = re.escape(separator.encode()) + rb"\n"
    return re.compile(rb'(?<![^%s]) *+("(?:[^"]++|"")*+)("?)(?=([^%s]*+))' % (edge, edge))
