"""A label column that holds a list of tags in each row."""

import ast
import json
import re
import threading
from collections import ChainMap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import Label
from headrace.engines.blocks import Read, kept
from headrace.errors import HeadraceError, count, listing, shorten
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock

MAX_TAGS = 1_000
_SEPARATORS = "|;,"
_parsing = threading.Lock()  # Python 3.11's parser of literals is not safe in threads
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def read_tags(table: TypedTable, name: str, separator: str | None) -> tuple[Label, Read, Read]:
    """The label, a row of zeros and ones for each of the table's, and which rows have a label."""
    blanks, all_lists, examples = zip(*table.blocks.map(lambda block: _look_at(block.column(name))), strict=True)
    blank = sum(blanks)
    are_lists = blank < table.rows and all(all_lists)
    mark = separator or ("|" if are_lists else _separator(name, examples))

    def distinct_lists(cells: pl.Series) -> tuple[pl.Series, list[list[str]]]:
        distinct = cells.drop_nulls().unique(maintain_order=True)
        return distinct, [_items(cell) if _is_list(cell) else _clean(cell.split(mark)) for cell in distinct]

    def find_tags(block: TableBlock) -> tuple[set[str], int]:
        _, lists = distinct_lists(block.column(name))
        return {tag for each in lists for tag in each}, max(map(len, lists), default=0)

    found, longest = set[str](), 0
    for own, length in table.blocks.map(find_tags):
        found, longest = found | own, max(longest, length)
        if len(found) > 100 * MAX_TAGS:
            break
    if not 2 <= len(tags := sorted(found)) <= MAX_TAGS:
        raise HeadraceError(
            f"label '{name}' has {count(len(tags), 'tag')}, and may have 2 to {MAX_TAGS:,}: {listing(tags) or 'none'}."
        )
    if longest < 2:
        events.warn(f"no row of label '{name}' has two tags. If spaces part them, set `tag_separator` to ' '.")
    codes = {tag: code for code, tag in enumerate(tags)}

    def add_tags(block: TableBlock) -> None:
        distinct, lists = distinct_lists(cells := block.column(name))
        combinations = np.zeros((len(lists) + 1, len(tags)), np.uint8)
        for at, each in enumerate(lists):
            combinations[at, [codes[tag] for tag in each]] = 1
        rows = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(lists)).to_numpy()
        block.keep("labels", combinations[rows])
        block.keep("labelled", cells.is_not_null().to_numpy() if are_lists else np.ones(len(cells), bool))

    table.blocks.run(add_tags)
    events.note(f"task: multilabel, with {count(len(tags), 'tag')} in '{name}': {listing(tags, 10)}")
    if blank and are_lists:
        events.warn(f"left out {count(blank, 'row')} without a label. An empty list is a row without tags.")
    elif blank:
        events.note(f"'{name}' is blank in {count(blank, 'row')}, which are taken to have no tags")
    return Label(name, "multilabel", tags, separator=mark), kept("labels"), kept("labelled")


def _look_at(cells: pl.Series) -> tuple[int, bool, dict[str, str]]:
    """How many are blank, whether all others are lists, and the first with each separator."""
    distinct = cells.drop_nulls().unique(maintain_order=True)
    plain = distinct.filter(~distinct.str.starts_with("["))
    examples = {
        mark: some[0] for mark in _SEPARATORS if len(some := plain.filter(plain.str.contains(mark, literal=True)))
    }
    return cells.null_count(), all(map(_is_list, distinct)), examples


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
        cell = _literal(cell).decode() if cell.startswith("b") else cell
    with suppress(ValueError, RecursionError):
        return _clean(str(each) for each in json.loads(cell) if each is not None)
    if not (quoted := re.findall(_QUOTED, cell)):
        return _clean(re.split(r"," if "," in cell or re.search(r"[^\d\s\[\]]", cell) else r"\s", cell[1:-1]))
    try:
        return _clean(map(_literal, quoted))
    except (SyntaxError, ValueError):
        raise HeadraceError(f"the tags {shorten(cell)} cannot be read as a list.") from None


def _literal(text: str) -> Any:
    with _parsing:
        return ast.literal_eval(text)


def _clean(tags: Iterable[str]) -> list[str]:
    return [tag for tag in map(str.strip, tags) if tag]


def _separator(name: str, by_block: Sequence[dict[str, str]]) -> str:
    firsts = ChainMap(*by_block)
    examples = {mark: firsts[mark] for mark in _SEPARATORS if mark in firsts}
    if len(examples) > 1:
        both = " and ".join(f"'{mark}', as in {shorten(cell, 40)!r}" for mark, cell in examples.items())
        raise HeadraceError(f"label '{name}' holds {both}. Set `tag_separator` to the one that parts its tags.")
    return next(iter(examples), "|")
