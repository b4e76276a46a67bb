"""Writing tables, and CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow.parquet

from headrace import events

# What a spreadsheet would run. A plain signed number, or a lone dash, is left alone.
_FORMULA = r"^\s*(?:[=@]|[-+].*[A-Za-z(|!=])|^[\t\r]"
_EXPONENT = r"^[-+][\d.]+[eE][-+]?\d+$"


def write_table(frames: Iterable[pl.DataFrame], path: Path, format: str) -> int:
    rows, writer = 0, None
    with ExitStack() as files:
        file = files.enter_context(path.open("wb"))
        for frame in frames:
            if format == "csv":
                write_csv(frame, file, header=not rows)
            else:
                table = frame.to_arrow()
                writer = writer or files.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                writer.write_table(table.cast(writer.schema))
            events.progress(rows := rows + len(frame), None, "rows written")
    return rows


def write_csv(frame: pl.DataFrame, file: BinaryIO, header: bool = True) -> None:
    """Text that starts like a formula gets a leading apostrophe."""
    names = _defuse(pl.Series(frame.columns, dtype=pl.String))
    columns = [
        (_defuse(each) if each.dtype == pl.String else each).alias(name)
        for each, name in zip(frame, names, strict=True)
    ]
    # A row of one empty cell would be a blank line, which readers skip.
    pl.DataFrame(columns).write_csv(file, include_header=header, null_value='""' if len(columns) == 1 else "")


def _defuse(text: pl.Series) -> pl.Series:
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_EXPONENT)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text
