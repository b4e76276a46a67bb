"""A table's label column as classes or as numbers."""

import unicodedata
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.label import MAX_CLASSES, Label
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TypedTable

TaskChoice = Literal["auto", "classification", "regression"]

_MAX_NUMBERED_CLASSES = 20


def read_labels(table: TypedTable, name: str, task: TaskChoice) -> tuple[Label, np.ndarray, NDArray[np.bool_]]:
    """The label, each row's class number or value, and which rows have one."""
    label, labels = _read(table, name, task)
    labelled = labels >= 0 if label.classes else ~np.isnan(labels)
    if unlabelled := table.rows - int(labelled.sum()):
        events.warn(f"left out {count(unlabelled, 'row')} without a label; the first is row {labelled.argmin() + 1:,}.")
    return label, labels, labelled


def _read(table: TypedTable, name: str, task: TaskChoice) -> tuple[Label, np.ndarray]:
    column = table.columns[name]
    distinct = pl.Series(dtype=pl.String if column.is_text else pl.Float64)
    for _, frame in table.frames([name]):
        if len(distinct) <= MAX_CLASSES:
            distinct = pl.concat([distinct, frame.to_series().drop_nulls().unique()]).unique()
    if len(distinct) < 2:
        holds = f"only the value '{distinct[0]}'" if len(distinct) else "no values"
        raise HeadraceError(f"label '{name}' has {holds} in {table.name}, so there is nothing to learn.")
    if column.type == "date":
        raise HeadraceError(f"label '{name}' holds dates. A label must hold classes or numbers.")
    if task == "regression" and column.is_text:
        raise HeadraceError(f"regression needs numbers, but label '{name}' holds {listing(distinct.sort())}.")
    if task == "regression" or (task == "auto" and not _looks_like_classes(column, distinct, table.rows)):
        _announce(task, f"regression on '{name}'")
        return Label(name, "regression"), table.column(name).to_numpy()
    if len(distinct) > MAX_CLASSES or (len(distinct) > 20 and len(distinct) > table.rows / 2):
        many = f"more than {MAX_CLASSES:,}" if len(distinct) > MAX_CLASSES else f"{len(distinct):,}"
        advice = "Is it the right column?" if column.is_text else "Set `task` to regression."
        raise HeadraceError(f"label '{name}' has {many} classes in {table.rows:,} rows. {advice}")
    values = distinct.sort()
    label = Label(name, "classification", _natural_classes(column, values.to_list()))
    _announce(
        task,
        f"classification of '{name}' into {count(len(values), 'class', 'classes')}: {listing(label.classes, 10)}",
    )
    _warn_of_lookalikes(label)
    numbers = pl.Series(range(len(values)), dtype=pl.Int32)
    codes = table.map(lambda _, frame: spelt_out(frame).to_series().replace_strict(values, numbers, default=-1), [name])
    return label, pl.concat(list(codes)).to_numpy()


def _announce(task: TaskChoice, text: str) -> None:
    events.note(f"task: {text}" + (" (inferred; `task` overrides)" if task == "auto" else ""))


def _looks_like_classes(column: Column, distinct: pl.Series, rows: int) -> bool:
    if column.is_text or len(distinct) == 2:
        return True
    whole = bool((distinct == distinct.floor()).all())
    return whole and len(distinct) <= min(_MAX_NUMBERED_CLASSES, rows / 3)


def _natural_classes(column: Column, values: list[Any]) -> list[Any]:
    if column.type == "boolean":
        return [value == "true" for value in values]
    if all(isinstance(value, float) and value.is_integer() and abs(value) < 2**53 for value in values):
        return [int(value) for value in values]
    return values


def _warn_of_lookalikes(label: Label) -> None:
    first: dict[str, str] = {}
    for name in map(str, label.classes):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if first.setdefault(plain, name) != name:
            events.warn(f"label '{label.name}' has both '{first[plain]}' and '{name}', which count as two classes.")
