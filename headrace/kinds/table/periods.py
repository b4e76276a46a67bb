"""A table's `time`: reading it, and finding it in a table of stacked snapshots."""

import re

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Read, kept
from headrace.errors import HeadraceError, count
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.entities import Recurrence, words_of

_PERIOD = re.compile("(snapshot)?(date|day|week|month|quarter|year|period)|snapshot|yyyymm(dd)?|yearmonth|ym")
_NUMBERING = re.compile("id|index|idx|key|no|nr|num|number")
_LEAST_FILLED = 0.3  # of all pairs of an entity and a period. Customers come and go
_MOST_UNDATED = 0.05
_WEEK = 7 * 86_400


def snapshot_period(key: Recurrence, columns: dict[str, Column]) -> str | None:
    """The column of periods, if the table has one row for each of `key`'s values in most periods."""
    for name, column in columns.items():
        if name == key.name or not _could_be_periods(column):
            continue
        periods = _as_numbers(key.cells(name))
        if periods.null_count() or periods.n_unique() < 2:
            continue
        pairs = pl.DataFrame([key.cells(key.name), periods]).hash_rows().n_unique()
        if pairs >= 0.98 * len(periods) and pairs >= _LEAST_FILLED * key.values * periods.n_unique():
            return name
    return None


def _could_be_periods(column: Column) -> bool:
    if column.type == "date":
        return column.date_order != "time"
    words = [word for word in words_of(column.name) if not _NUMBERING.fullmatch(word)]
    return bool(words) and bool(_PERIOD.fullmatch(words[-1])) and "of" not in words[-2:-1]


def _as_numbers(values: pl.Series) -> pl.Series:
    """Periods such as 01 and 02 are read as codes, and are numbers here."""
    return values.cast(pl.Float64, strict=False)


def time_column(table: TypedTable, name: str) -> Column:
    """How the cells of `time` are read, here and when a later dataset is compared with this one."""
    column = table.columns[name]
    if column.type == "date" and column.date_order == "time":
        raise HeadraceError(f"time '{name}' holds times of day, which do not say which rows are the latest.")
    return Column(name, "number") if column.is_string else column


def read_times(table: TypedTable, name: str, labelled: Read) -> Read:
    """Each row's time as a number, and NaN where it has none."""

    def keep_times(block: TableBlock) -> tuple[int, int]:
        cells = block.column(name)
        times = _as_numbers(cells)
        unreadable = cells.filter(times.is_null()).drop_nulls()
        if len(unreadable):
            raise HeadraceError(
                f"time '{name}' holds '{unreadable[0]}', which cannot be put in order. "
                "It takes dates, periods such as 2024-03 or 2024Q1, or numbers."
            )
        block.keep("times", times.to_numpy())
        has_label = labelled(block)
        return int(has_label.sum()), int(times.is_null().to_numpy()[has_label].sum())

    rows, undated = np.sum(list(table.blocks.map(keep_times)), axis=0).tolist()
    if undated > _MOST_UNDATED * rows:
        raise HeadraceError(f"time '{name}' is missing in {count(undated, 'row')} of {rows:,}.")
    if undated:
        events.warn(f"left out {count(undated, 'row')} without a time in '{name}'.")
    return kept("times")


def has_a_calendar(column: Column, times: pl.Series) -> bool:
    """Whether the times are close enough for their hours or weekdays to be worth learning from."""
    gaps = np.diff(times.drop_nulls().unique().sort().to_numpy()) if column.type == "date" else np.zeros(0)
    return bool(len(gaps) and np.median(gaps) < _WEEK - 3_600)


def time_in_words(column: Column, time: float) -> str:
    if column.type != "date":
        return f"{time:.12g}"
    return str(np.datetime64(round(time), "s")).replace("T", " ").removesuffix(" 00:00:00")
