"""Writing CSV that is safe to open in a spreadsheet."""

from collections import Counter
from typing import IO

import polars as pl

# What a spreadsheet would run. A plain signed number, or a lone dash, is left alone.
_FORMULA = r"^\s*(?:[=@]|[-+].*[A-Za-z(|!=])|^[\t\r]"
_EXPONENT = r"^[-+][\d.]+[eE][-+]?\d+$"


def write_csv(frame: pl.DataFrame, file: IO[bytes], header: bool = True, escape: bool = True) -> Counter[str]:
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
