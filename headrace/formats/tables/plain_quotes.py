"""Delimited text whose writer uses no quoting, so that a quote is a character like any other."""

import re
from collections import Counter

import polars as pl

_WELL_QUOTED = re.compile(rb'"(?:[^"]++|"")*+" *')
_TEXT_AFTER_QUOTES = r'(?m)(?:^|\t)"[^"\t\n]*" *[^" \t\n]'


def with_quotes_escaped(block: bytes, separator: str, width: int) -> bytes | None:
    """The block as standard CSV, in which cells such as `"Hi," she said` are quoted.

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


def has_text_after_quotes(block: bytes) -> bool:
    """Whether a cell between tabs goes on after its closing quote, which no writer that quotes would let it."""
    return bool(pl.Series([block]).cast(pl.String, strict=False).str.contains(_TEXT_AFTER_QUOTES).any())


def are_more_rows(by_line: pl.DataFrame, by_quotes: pl.DataFrame) -> bool:
    """Whether the lines inside quoted cells are rows, given a block that parses both ways.

    They are if some column has only its usual kinds of value in them. The lines of a letter have not.
    """
    return any(_shapes(lines) <= _shapes(quoted) for lines, quoted in zip(by_line, by_quotes, strict=True))


def _shapes(cells: pl.Series) -> set[str]:
    """The distinct cells, with all numbers taken for the same."""
    return set(cells.cast(pl.String).str.replace_all(r"-?\d[\d.]*", "0").unique())
