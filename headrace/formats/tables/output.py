"""Writing cells of any type as text, and CSV that is safe to open in a spreadsheet."""

import json
from collections import Counter
from decimal import Decimal
from typing import IO, Any

import polars as pl

from headrace.formats.tables.columns import as_text, is_compound

# What a spreadsheet would run. A plain signed number, or a lone dash, is left alone.
_FORMULA = r"^\s*(?:[=@]|[-+].*[A-Za-z(|!=])|^[\t\r]"
_EXPONENT = r"^[-+][\d.]+[eE][-+]?\d+$"


def write_csv(frame: pl.DataFrame, file: IO[bytes], header: bool = True, escape: bool = True) -> Counter[str]:
    """With `escape`, text that starts like a formula gets a leading apostrophe. Returns how often, by column."""
    names = pl.Series([name.strip() for name in frame.columns], dtype=pl.String)
    plain = [exact_text(each) if is_compound(each.dtype) or each.dtype == pl.Duration else each for each in frame]
    columns = [_defuse(each) if escape and each.dtype == pl.String else each for each in plain]
    changed = {old.name: int((old != new).sum()) for old, new in zip(plain, columns, strict=True) if new is not old}
    # A row of one empty cell would be a blank line, which readers skip.
    null = '""' if len(columns) == 1 else ""
    if header:
        (_defuse(names) if escape else names).to_frame().transpose().write_csv(file, include_header=False)
    pl.DataFrame({str(at): each for at, each in enumerate(columns)}).write_csv(
        file, include_header=False, null_value=null
    )
    return +Counter(changed)


def _defuse(text: pl.Series) -> pl.Series:
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_EXPONENT)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text


def exact_text(cells: pl.Series) -> pl.Series:
    """Lists become JSON, bytes become hexadecimal, and durations become seconds."""
    if not is_compound(cells.dtype):
        return as_text(cells)
    return pl.Series(cells.name, [None if cell is None else value_text(cell) for cell in cells.to_list()], pl.String)


def value_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=_in_json)
    if isinstance(cell, bytes | bytearray | memoryview):
        return cell.hex()
    # A whole number is spelled alike whether or not its column was one of floats for a while.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _in_json(cell: Any) -> Any:
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == int(cell) else float(cell)
    return value_text(cell)
