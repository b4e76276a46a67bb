"""A label column that holds a list of tags in each row."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, count, listing, shorten
from headrace.formats.tables.typed import TypedTable

MAX_TAGS = 1_000
_SEPARATORS = "|;,"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def read_tags(table: TypedTable, name: str, separator: str | None) -> tuple[Label, np.ndarray, NDArray[np.bool_]]:
    """The label, a row of zeros and ones for each of the table's, and which rows have a label."""
    cells = table.column(name)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    are_lists = len(distinct) > 0 and all(map(_is_list, distinct))
    if are_lists:
        lists, separator = [_items(cell) for cell in distinct], separator or "|"
    else:
        separator = separator or _separator(name, distinct)
        lists = [_items(cell) if _is_list(cell) else _clean(cell.split(separator)) for cell in distinct]
    tags = sorted({tag for each in lists for tag in each})
    if not 2 <= len(tags) <= MAX_TAGS:
        raise HeadraceError(
            f"label '{name}' has {count(len(tags), 'tag')}, and may have 2 to {MAX_TAGS:,}: {listing(tags) or 'none'}."
        )
    if max(map(len, lists)) < 2:
        events.warn(f"no row of label '{name}' has two tags. If spaces part them, set `tag_separator` to ' '.")
    codes = {tag: code for code, tag in enumerate(tags)}
    combinations = np.zeros((len(lists) + 1, len(tags)), np.uint8)
    for at, each in enumerate(lists):
        combinations[at, [codes[tag] for tag in each]] = 1
    rows = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(lists)).to_numpy()
    events.note(f"task: multilabel, with {count(len(tags), 'tag')} in '{name}': {listing(tags, 10)}")
    if blank := cells.null_count():
        if are_lists:
            events.warn(f"left out {count(blank, 'row')} without a label. An empty list is a row without tags.")
        else:
            events.note(f"'{name}' is blank in {count(blank, 'row')}, which are taken to have no tags")
    label = Label(name, "multilabel", tags, separator=separator)
    return label, combinations[rows], cells.is_not_null().to_numpy() if are_lists else np.ones(len(cells), bool)


def look_like_tags(classes: Iterable[str]) -> bool:
    """Whether most classes are combinations of parts that other classes have too."""
    lists = [_items(each) if _is_list(each) else _clean(re.split(f"[{_SEPARATORS}]", each)) for each in classes]
    parts = {part for each in lists for part in each}
    return any(len(each) > 1 for each in lists) and len(parts) < len(lists)


def _is_list(cell: str) -> bool:
    """Parquet's lists come as bytes."""
    return re.fullmatch(r"""\[.*\]|b(['"])\[.*\]\1""", cell, re.DOTALL) is not None


def _items(cell: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it."""
    with suppress(SyntaxError, ValueError, AttributeError):
        cell = ast.literal_eval(cell).decode() if cell.startswith("b") else cell
    with suppress(ValueError, RecursionError):
        return _clean(str(each) for each in json.loads(cell) if each is not None)
    if not (quoted := re.findall(_QUOTED, cell)):
        return _clean(re.split(r"," if "," in cell or re.search(r"[^\d\s\[\]]", cell) else r"\s", cell[1:-1]))
    try:
        return _clean(map(ast.literal_eval, quoted))
    except (SyntaxError, ValueError):
        raise HeadraceError(f"the tags {shorten(cell)} cannot be read as a list.") from None


def _clean(tags: Iterable[str]) -> list[str]:
    return [tag for tag in map(str.strip, tags) if tag]


def _separator(name: str, cells: pl.Series) -> str:
    cells = cells.filter(~cells.str.starts_with("["))
    examples = {
        mark: some[0] for mark in _SEPARATORS if len(some := cells.filter(cells.str.contains(mark, literal=True)))
    }
    if len(examples) > 1:
        both = " and ".join(f"'{mark}', as in {shorten(cell, 40)!r}" for mark, cell in examples.items())
        raise HeadraceError(f"label '{name}' holds {both}. Set `tag_separator` to the one that parts its tags.")
    return next(iter(examples), "|")
