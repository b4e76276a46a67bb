"""One cell's tags, as people and programs write a list or a set."""

import ast
import json
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from headrace.errors import HeadraceError, shorten

SEPARATORS = "|;,"
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_QUOTED_ITEM = re.compile(rf"(?<!\w)[ub]?{_QUOTED}")  # and not an apostrophe in a word
# What Python, NumPy, R, Spark and SQL print around a list.
_CALL = re.compile(r"(?:set|frozenset|tuple|list|c|(?:np\.)?array|List|WrappedArray|ArraySeq)\((.*)\)", re.DOTALL)
_BRACKETS = re.compile(r"(?:ARRAY)?\[(.*)\]|\{(.*)\}|\((.*)\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_NOTHING = ("None", "NULL", "null", "nan")
_parsing = threading.Lock()  # Python 3.11's parser of literals is not safe in threads


def is_list(cell: str) -> bool:
    """Whether the cell is a whole list, tuple or set, and not bare tags with a separator."""
    return _inside(cell) is not None


def tags_in(cell: str, separator: str, among_lists: bool) -> list[str]:
    """`among_lists` says that all other cells are lists. Else (none) is a tag that has brackets in its name."""
    inside = _inside(cell)
    is_remark = cell.startswith("(") and not among_lists and not re.search(r"""[,'"]|^\(\)$""", cell)
    if inside is None or is_remark:
        return _items(cell, separator)
    unquoted = _QUOTED_ITEM.sub("''", inside)
    if re.search(r"''\s*:", unquoted):
        raise HeadraceError(f"the label {shorten(cell)} holds keys and values. Give each row a plain list of tags.")
    with suppress(ValueError, RecursionError):
        return _clean(str(item) for item in json.loads(f"[{inside}]") if item is not None)
    if re.fullmatch(r"[-\d.'\s]*", unquoted):  # NumPy puts only spaces between numbers and between texts
        return _items(" ".join(inside.splitlines()), " ")
    used = next((mark for mark in (separator, *SEPARATORS) if mark in unquoted), separator)
    return _items(inside, used, _NOTHING)


def _inside(cell: str) -> str | None:
    """What stands between a list's brackets, or None if the cell is no list."""
    if re.fullmatch(r"""b(['"])\[.*\]\1""", cell, re.DOTALL):  # Parquet's and TFRecord's lists come as bytes
        cell = _literal(cell).decode()
    if cell in ("character(0)", "integer(0)"):
        return ""
    if call := _CALL.fullmatch(cell):
        arguments = re.sub(r",\s*dtype=[^,]*$", "", call[1])
        inner = _inside_brackets(arguments)
        return arguments if inner is None else inner
    return _inside_brackets(cell)


def _inside_brackets(cell: str) -> str | None:
    brackets = _BRACKETS.fullmatch(cell)
    if not brackets:
        return None
    inside = _NUMPY_SCALAR.sub(r"\1", "".join(brackets.groups("")))
    # In (a);(b), the first bracket closes before the end.
    first_bracket = re.search(r"[][(){}]", _QUOTED_ITEM.sub("", inside))
    return None if first_bracket and first_bracket[0] == cell[-1] else inside


def _items(text: str, separator: str, nothing: Iterable[str] = ()) -> list[str]:
    """A quoted item may hold the separator. Unquoted, the words in `nothing` stand for no item."""
    mark = re.escape(separator)
    item = rf"\s*(?:[ub]?({_QUOTED})(?=\s*(?:{mark}|$))|((?:(?!{mark}).)+))(?:\s*{mark})?|{mark}"
    if separator.isspace():
        item = rf"[ub]?({_QUOTED})(?={mark}|$)|((?:(?!{mark}).)+)|{mark}"
    tags = []
    for quoted, bare in re.findall(item, text, re.DOTALL):
        if quoted:
            tags.append(_literal(quoted))
        elif bare.strip() not in nothing:
            tags.append(bare)
    return _clean(tags)


def _literal(text: str) -> Any:
    try:
        with _parsing:
            return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise HeadraceError(f"the tags {shorten(text)} cannot be read as a list.") from None


def _clean(tags: Iterable[str]) -> list[str]:
    return [tag for tag in map(str.strip, tags) if tag]
