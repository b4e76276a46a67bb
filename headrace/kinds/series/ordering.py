"""A table's rows in order of series and time."""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.datasets.rows import hash_cells
from headrace.datasets.splits import Splits
from headrace.errors import count
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.cadence import Cadence, find_cadence
from headrace.kinds.series.cutting import after_last_label
from headrace.kinds.series.timeline import in_time_order, is_dated, moments, report_irregularities, time_parts


@dataclass(frozen=True)
class Ordered:
    order: np.ndarray  # each row's place in the table
    series: np.ndarray
    values: np.ndarray  # of the label
    times: np.ndarray | None
    time_parts: list[str]

    def cadence(self, chosen: np.ndarray) -> Cadence | None:
        if self.times is None:
            return None
        return find_cadence(self.times[chosen], self.series[chosen], is_dated(self.time_parts))


def arrange(table: TypedTable, label: str, group: str | None, time: list[str], given: Splits | None) -> Ordered:
    """Without the rows that have no time, and those after a series' last label."""
    series, times, parts = np.zeros(table.rows, np.int64), None, []
    if group:
        series = _series_numbers(table, group)
        events.note(f"{count(int(series.max()) + 1, 'series', 'series')}, told apart by '{group}'")
    if time:
        cells = [table.column(name).to_numpy() for name in time]
        stamps = moments(parts := time_parts([table.columns[name] for name in time], cells), cells)
        order, times = in_time_order(stamps, series, is_dated(parts))
        if undated := int(np.isnan(stamps).sum()):
            events.warn(
                f"left out {count(undated, 'row')} without a time; the first is row {np.isnan(stamps).argmax() + 1:,}."
            )
        report_irregularities(stamps[order], series[order], is_dated(parts), bool(group))
    else:
        if dates := [name for name, column in table.columns.items() if column.type == "date"]:
            events.note(f"rows are taken in file order; to sort them and check for gaps, set `time` to {dates[0]}")
        order = np.argsort(series, kind="stable") if given is None else np.lexsort((given, series))
    values = table.column(label).to_numpy()[order]
    past = ~after_last_label(series[order], values)
    if not past.all():
        events.note(f"left out {count(int((~past).sum()), 'row')} after the last label of a series, as its future")
    return Ordered(order[past], series[order[past]], values[past], None if times is None else times[past], parts)


def _series_numbers(table: TypedTable, group: str) -> np.ndarray:
    keys = table.blocks.joined(lambda block: hash_cells(block.frame([group]).to_series()))
    return np.searchsorted(np.unique(keys), keys)
