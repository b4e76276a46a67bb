"""A request's body of CSV, with a header or without."""

import csv
import io
from email.message import Message
from typing import Any

from headrace.errors import HeadraceError, count, listing, shorten
from headrace.formats.tables.names import MAX_COLUMNS, clean_name, distinct_names
from headrace.kinds.kind import Kind
from headrace.kinds.request import Columns
from headrace.serving.calls import Refused, too_many_examples

_SEPARATORS = ",;\t|"
_START = 1_000_000  # characters, in which the header is looked for
csv.field_size_limit(2**31 - 1)  # the body has a limit of its own


def read_csv(body: bytes, content_type: str, kind: Kind[Any], most: int) -> Columns:
    (header := Message())["content-type"] = content_type
    charset = header.get_content_charset("utf-8")
    try:
        text = body.decode(charset).removeprefix("\ufeff").strip("\r\n")
    except (LookupError, ValueError):
        raise HeadraceError(
            f"the body is not text in {shorten(charset)}. Name its encoding, as in text/csv; charset=windows-1252."
        ) from None
    needed = [each.name for each in kind.fields()]
    folded = {name.casefold() for name in needed}

    def first_row(separator: str) -> list[str]:
        return next(csv.reader(io.StringIO(text[:_START], newline=""), delimiter=separator), [])

    def named_by(separator: str) -> int:
        return len(folded & {clean_name(cell).casefold() for cell in first_row(separator)[:MAX_COLUMNS]})

    separator = max(_SEPARATORS, key=named_by)
    keeps_blank_lines = len(first_row(separator)) == 1  # as `predict` does
    rows = _read_rows(text, separator, keeps_blank_lines, most)
    if not rows:
        return Columns({})
    has_header = header.get_param("header", "present" if named_by(separator) else "absent") == "present"
    names = distinct_names(rows.pop(0)) if has_header else _names_by_position(len(rows[0]), needed, kind)
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise HeadraceError(f"row {number:,} has {count(len(row), 'cell')}, and needs {len(names):,}.")
    return Columns(dict(zip(names, zip(*rows, strict=True), strict=False)))


def _read_rows(text: str, separator: str, keeps_blank_lines: bool, most: int) -> list[list[str]]:
    """Up to `most` rows and a header."""
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    rows: list[list[str]] = []
    try:
        for row in lines:
            if len(row) > MAX_COLUMNS:
                raise Refused(413, f"line {lines.line_num:,} has more than {MAX_COLUMNS:,} cells.")
            if len(row) > 1 or keeps_blank_lines or "".join(row).strip():
                if len(rows) > most:
                    raise too_many_examples(most)
                rows.append(row or [""])
    except csv.Error as error:
        raise HeadraceError(f"line {lines.line_num:,} is not CSV: {error}.") from None
    return rows


def _names_by_position(width: int, needed: list[str], kind: Kind[Any]) -> list[str]:
    """Just what the model needs, or a row of the training file, with its label or without."""
    whole = [name for name in kind.info.columns if name not in getattr(kind.info, "derive", ())]
    for names in (needed, [name for name in whole if name != kind.label.name], whole):
        if len(names) == width and set(needed) <= set(names):
            return names
    raise HeadraceError(
        f"the first row has {count(width, 'cell')} and names none of the model's fields. Send a header, or these "
        f"{len(needed):,} in this order: {listing(needed, 50)}."
    )
