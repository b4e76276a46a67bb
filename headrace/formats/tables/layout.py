"""Where the table lies in a delimited text file: its separator, and its header below any title rows."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from headrace.errors import HeadraceError
from headrace.formats.tables.markers import NOT_A_NUMBER

SEPARATORS = "\t;|,"  # of two that fit equally, the first: commas also occur in numbers and prose
_SAMPLE_ROWS = 300
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")

csv.field_size_limit(1 << 30)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "" where a column has no name
    width: int  # fields in a row, which may exceed the names by empty ones
    header_line: int
    first_data_line: int
    padded_quotes: bool  # `a, "b"`, which the fast parser would take as unquoted
    units_row: bool  # under the header, and skipped


def read_rows(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def find_layout(sample: str, file: str) -> Layout:
    declared = re.match(r'"?sep=(.)"?\n', sample)  # Excel's hint
    separator = declared[1] if declared else max(SEPARATORS, key=lambda each: _fit(sample, each))
    reader = read_rows(sample, separator)
    rows, ends = [], [0]
    for row in islice(reader, _SAMPLE_ROWS):
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    if declared:
        rows[0] = []
    if not any(map(any, rows)):
        raise HeadraceError(f"{file} is empty.")
    position = _find_header(rows)
    names = rows[position]
    widths = Counter(len(row) for row in rows[position + 1 :] if any(row))
    width = max(len(names), widths.most_common(1)[0][0] if widths else 0)
    padded = re.search(rf'{re.escape(separator)} +"', sample) is not None
    units = _is_units_row(rows[position + 1 :])
    return Layout(separator, names, width, ends[position] + 1, ends[position + 1 + units] + 1, padded, units)


def _fit(sample: str, separator: str) -> float:
    """The share of rows that have the most usual number of fields, if that is above one."""
    rows = [row for row in islice(read_rows(sample, separator), _SAMPLE_ROWS) if row]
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
    return len(cells) >= 2 and not any(cell[0].isdigit() or _NUMBER.fullmatch(cell) for cell in cells)


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    counts = Counter(column for row in rows for column, cell in enumerate(row[:200]) if _NUMBER.fullmatch(cell))
    return [column for column, found in counts.items() if found > len(rows) / 2]


def _all_names(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    return len(set(cells)) == len(cells) and not any(_NUMBER.fullmatch(c) or c in NOT_A_NUMBER for c in cells)
