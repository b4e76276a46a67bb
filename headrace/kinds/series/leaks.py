"""Stopping at columns that tell a model the labels that it is to forecast."""

import numpy as np
import polars as pl

from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.layout import Layout
from headrace.kinds.series.manifest import Window
from headrace.kinds.table.features import Feature
from headrace.kinds.table.leaks import LeakRule, check_known_columns
from headrace.kinds.table.roles import Roles

_ROWS_COMPARED = 2_000
_FEWEST_LABELS = 30  # different ones. With fewer, a column may match them by a cycle or by chance
_MOSTLY = 0.9


def check_for_leaks(
    table: TypedTable,
    layout: Layout,
    roles: Roles,
    time: list[str],
    features: list[Feature],
    window: Window,
    allowed: list[str],
) -> None:
    """Stop at a known column that copies the label, and at any column that holds the label of a later step."""
    rule = LeakRule(stop=True, allowed=allowed)
    known = [name for name in window.known if not set(roles.raw_columns([name])) <= set(time)]
    check_known_columns(table, roles.label, known, rule)

    numbers = [feature.name for feature in features[1:] if feature.type == "number" and feature.name not in allowed]
    if numbers:
        rows = layout.rows_in_order(time).head(_ROWS_COMPARED)
        for name in numbers:
            if _holds_later_labels(rows[name], rows[roles.label], window.horizon):
                rule.enforce([name], f"column '{name}' gives the label '{roles.label}' of a later step away")


def _holds_later_labels(column: pl.Series, label: pl.Series, horizon: int) -> bool:
    values = column.to_numpy()
    labels = label.to_numpy()
    for ahead in range(1, min(horizon, len(labels) - 1) + 1):
        later = labels[ahead:]
        changes = np.abs(later - labels[:-ahead]) > 0
        matches = changes & (values[:-ahead] == later)
        if matches.sum() >= _MOSTLY * changes.sum() and len(np.unique(later[matches])) >= _FEWEST_LABELS:
            return True
    return False
