"""Writing tables, and CSV that is safe to open in a spreadsheet."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow.parquet

from headrace import events
from headrace.errors import count, listing

# What a spreadsheet would run. A plain signed number, or a lone dash, is left alone.
_FORMULA = r"^\s*(?:[=@]|[-+].*[A-Za-z(|!=])|^[\t\r]"
_EXPONENT = r"^[-+][\d.]+[eE][-+]?\d+$"


def write_table(frames: Iterable[pl.DataFrame], path: Path, format: str, escape: bool = True) -> int:
    rows, writer, escaped = 0, None, Counter[str]()
    with ExitStack() as files:
        file = files.enter_context(path.open("wb"))
        for frame in frames:
            if format == "csv":
                escaped += write_csv(frame, file, not rows, escape)
            else:
                table = frame.to_arrow().rename_columns([name.strip() for name in frame.columns])
                writer = writer or files.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                writer.write_table(table.cast(writer.schema))
            events.progress(rows := rows + len(frame), None, "rows written")
    if escaped:
        events.warn(
            f"{count(escaped.total(), 'cell')} of {listing(escaped)} got a leading apostrophe, so that a spreadsheet "
            "does not run them. For the exact text, set `escape_formulas` to false, or `format` to parquet."
        )
    return rows


def write_csv(frame: pl.DataFrame, file: BinaryIO, header: bool = True, escape: bool = True) -> Counter[str]:
    """With `escape`, text that starts like a formula gets a leading apostrophe. Returns how often, by column."""
    names = pl.Series([name.strip() for name in frame.columns], dtype=pl.String)
    columns = [_defuse(each) if escape and each.dtype == pl.String else each for each in frame]
    changed = {old.name: int((old != new).sum()) for old, new in zip(frame, columns, strict=True) if new is not old}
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
