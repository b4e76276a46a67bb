"""Where the table lies in a delimited text file: its separator, and its header below any title rows."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from headrace.errors import HeadraceError
from headrace.formats.tables.csv_parser import find_stray_quote, parse_rows, without_padding
from headrace.formats.tables.markers import NOT_A_NUMBER
from headrace.formats.tables.names import MAX_COLUMNS, too_many_columns
from headrace.formats.tables.plain_quotes import with_quotes_escaped

SEPARATORS = "\t;|,"  # of two that fit equally, the first: commas also occur in numbers and prose
_SAMPLE_ROWS, _SAMPLE_LINES = 300, 3_000
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[.,]*\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "" where a column has no name
    width: int  # fields in a row, which may exceed the names by empty ones
    header_line: int
    first_data_line: int
    units_row: bool  # under the header, and skipped
    title_rows: int  # above it, and skipped


def find_layout(sample: bytes, file: str, skips: bool) -> Layout:
    """Without `skips`, the header is the first line that is not empty, and the data starts under it."""
    lines = sample.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    if (most := max(lines[0].count(each.encode()) for each in SEPARATORS)) > 5 * MAX_COLUMNS:
        raise too_many_columns(file, most + 1)
    sample = b"\n".join(lines)
    declared = re.match(rb'"?sep=([ -~\t])"?\n', sample)  # Excel's hint
    separator = declared[1].decode() if declared else max(SEPARATORS, key=lambda each: _fit(sample, each))
    rows = _first_rows(sample, separator)
    ends = [0, *accumulate(1 + "".join(row).count("\n") for row in rows)]
    rows = [[cell.strip() for cell in row] for row in rows]
    if declared:
        rows[0] = []
    if not any(map(any, rows)):
        raise HeadraceError(f"{file} is empty.")
    position = next(at for at, row in enumerate(rows) if any(row))
    if _lacks_row_names(rows[position], [row for row in rows[position + 1 :] if any(row)]):
        rows[position].insert(0, "")
    elif skips:
        position = _find_header(rows)
    names = rows[position]
    widths = Counter(len(row) for row in rows[position + 1 :] if any(row))
    width = max(len(names), widths.most_common(1)[0][0] if widths else 0)
    units = skips and _is_units_row(rows[position + 1 :])
    titles = sum(map(any, rows[:position]))
    return Layout(separator, names, width, ends[position] + 1, ends[position + (2 if units else 1)] + 1, units, titles)


def _first_rows(sample: bytes, separator: str) -> list[list[str]]:
    sample = without_padding(sample, separator)
    if b'"' in sample and find_stray_quote(sample, separator) is not None:
        width = Counter(line.count(separator.encode()) + 1 for line in sample.split(b"\n") if line).most_common(1)[0][0]
        sample = with_quotes_escaped(sample, separator, width) or sample
    return parse_rows(sample, separator)[:_SAMPLE_ROWS]


def _lacks_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """R writes each row's own name first, and no name for that column."""
    if len(rows) < 2 or not all(header) or any(len(row) != len(header) + 1 for row in rows[:-1]):
        return False
    is_title = _all_names(rows[0]) and bool(_numeric_columns(rows[1:]) or len(header) == 1)
    return not is_title and any(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows)


def _fit(sample: bytes, separator: str) -> float:
    """The share of rows that have the most usual number of fields, if that is above one."""
    rows = [row for row in _first_rows(sample, separator) if row != [""]] if separator.encode() in sample else []
    widths = Counter(len(row) for row in rows if len(row) > 1)
    share = widths.most_common(1)[0][1] / len(rows) if widths else 0.0
    return share if share > 0.3 else 0.0


def _find_header(rows: list[list[str]]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(each for each in filled if each)[sum(map(bool, filled)) // 2]
    width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    full = (
        position
        for position, row in enumerate(rows[:_MAX_TITLE_ROWS])
        if filled[position] > usual / 2 and (len(row) >= width or filled[position] > 2 or len(row) >= usual)
    )
    first = next(full, next(position for position, each in enumerate(filled) if each))
    numeric = _numeric_columns([row for row in rows[first + 1 :] if any(row)])
    if not numeric:
        return first
    # Export details or a row of group names may come first. They end before the numbers start.
    gaps = not all(rows[first][1:usual]) or len(set(filter(None, rows[first]))) < filled[first]
    for position in range(first + 1, min(len(rows), _MAX_TITLE_ROWS)):
        row = rows[position]
        if all(column < len(row) and _NUMBER.fullmatch(row[column]) for column in numeric):
            break
        set_apart = not filled[position - 1] or (gaps and position == first + 1)
        if set_apart and filled[position] >= usual and _all_names(row):
            return position
    return first


def _is_units_row(rows: list[list[str]]) -> bool:
    """Whether the first row has a word or nothing where the others have numbers, as in `mm,mm,g`."""
    numeric = _numeric_columns([row for row in rows[1:] if any(row)])
    cells = [rows[0][column] for column in numeric if column < len(rows[0]) and rows[0][column] not in NOT_A_NUMBER]
    if len(cells) < 2 or any(cell[0].isdigit() or _NUMBER.fullmatch(cell) for cell in cells):
        return False
    later = {(column, cell) for row in rows[1:] for column, cell in enumerate(row) if cell not in NOT_A_NUMBER}
    is_data = not later.isdisjoint(enumerate(rows[0]))
    return not (is_data or any(re.fullmatch(r"\W+[\d.,]*\d\W*", cell) for cell in cells))  # such as $5


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    counts = Counter(column for row in rows for column, cell in enumerate(row[:200]) if _NUMBER.fullmatch(cell))
    return [column for column, found in counts.items() if found > len(rows) / 2]


def _all_names(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return len(set(cells)) == len(cells) and not any(_NUMBER.fullmatch(c) or c in NOT_A_NUMBER for c in cells)
