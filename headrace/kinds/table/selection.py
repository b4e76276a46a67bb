"""Which columns would mislead a model: identifiers, constants and free text."""

import re

import polars as pl

from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.terms import UNSPACED

SAMPLE_ROWS = 100_000
_MIN_ROWS = 12
_UNIQUE_SHARE = 0.9
_MOST_PHRASES = 100  # so few different sentences are answers from a list
_WORD = rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]*\p{{L}}[^\s{UNSPACED}]*"
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|key|index|idx|row|no|nr|number|serial)\.?$|^id[^a-z])|[a-z]I[dD]$")


def first_rows(table: TypedTable) -> pl.DataFrame:
    """Columns are judged on these, so that the verdict holds as the table grows."""
    sample = table.head(SAMPLE_ROWS)
    return sample.filter(sample.hash_rows().is_first_distinct())  # a repeated row repeats its identifier


def find_constants(table: TypedTable, sample: pl.DataFrame, names: list[str]) -> list[str]:
    """Columns that have the same cell in every row. `sample` has the first rows."""
    firsts = {name: sample[name].head(1) for name in names if sample[name].n_unique() == 1}
    if not firsts or table.rows <= SAMPLE_ROWS:
        return list(firsts)

    def varying(block: TableBlock) -> set[str]:
        frame = spelt_out(block.frame(list(firsts)))
        return {name for name, first in firsts.items() if not frame[name].unique().equals(first)}

    varied = set[str]().union(*table.blocks.map(varying))
    return [name for name in firsts if name not in varied]


def find_identifiers(table: TypedTable, sample: pl.DataFrame, candidates: list[str]) -> list[str]:
    """Columns in which nearly every row has a value of its own, and that value measures nothing."""
    return [
        name
        for name in candidates
        if table.columns[name].type in ("number", "category") and _is_identifier(sample[name].drop_nulls())
    ]


def _is_identifier(values: pl.Series) -> bool:
    if len(values) < _MIN_ROWS or (values.dtype != pl.String and (values != values.floor()).any()):
        return False
    if values.n_unique() < _UNIQUE_SHARE * len(values):
        return False
    if values.dtype == pl.String:
        return True
    numbers = values.to_numpy()
    # Measurements this close together would repeat; only a counter does not.
    return bool(_ID_NAME.search(values.name) or numbers.max() - numbers.min() < 1.5 * len(numbers))


def is_free_text(values: pl.Series) -> bool:
    """Two words or more that are seldom repeated, or many different sentences."""
    if values.dtype != pl.String or not len(distinct := values.drop_nulls().unique(maintain_order=True)):
        return False
    words = distinct.head(2_000).str.count_matches(_WORD).to_numpy().mean()
    if _is_identifier(values.drop_nulls()):
        return bool(words > 1.5)
    return bool(words >= 4 and len(distinct) > min(_MOST_PHRASES, values.count() / 2) >= _MIN_ROWS / 2)
