"""Which columns would mislead a model: identifiers and free text."""

import re

import polars as pl

from headrace.formats.tables.typed import TypedTable

_SAMPLE_ROWS = 100_000
_MIN_ROWS = 12
_UNIQUE_SHARE = 0.9
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|key|index|idx|row|no|nr|number|serial)\.?$|^id[^a-z])|[a-z]I[dD]$")


def find_identifiers(table: TypedTable, candidates: list[str]) -> list[str]:
    """Columns in which nearly every row has a value of its own, and that value measures nothing.

    Judged on the first rows, so that the verdict holds as the table grows.
    """
    pieces = []
    for rows, frame in table.frames():
        pieces.append(frame.head(_SAMPLE_ROWS - rows.start))
        if rows.stop >= _SAMPLE_ROWS:
            break
    sample = pl.concat(pieces)
    sample = sample.filter(sample.hash_rows().is_first_distinct())  # a repeated row repeats its identifier
    return [
        name
        for name in candidates
        if table.columns[name].type in ("number", "category") and _is_identifier(sample[name].drop_nulls())
    ]


def _is_identifier(values: pl.Series) -> bool:
    if len(values) < _MIN_ROWS or values.n_unique() < _UNIQUE_SHARE * len(values):
        return False
    if values.dtype == pl.String:
        return True
    numbers = values.to_numpy()
    if (numbers % 1).any():
        return False
    # Measurements this close together would repeat; only a counter does not.
    return bool(_ID_NAME.search(values.name) or numbers.max() - numbers.min() < 1.5 * len(numbers))
