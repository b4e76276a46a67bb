"""Finding out that several files are of one patient, speaker or device, so that they stay in one split."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.label import Label
from headrace.datasets.rows import hash_cells
from headrace.datasets.splits import NO_COLUMN
from headrace.kinds.table.entities import Recurrence

NAMED_IN_PATH = "individual"  # the column for what paths such as patient7/a.png or subject_03_b.wav say

_IN_A_PATH = r"(?:^|[^a-z])((?:patient|subject|sub|participant|person|speaker)[-_ ]?\d+)"
_FEWEST_IN_A_CLASS = 4  # groups. With fewer, the groups are the classes, as in recognising a speaker


def with_individuals(rows: pl.DataFrame, paths: Iterable[str | None]) -> pl.DataFrame:
    """Add the column `individual`, if most of the files' paths name one."""
    named = pl.Series(NAMED_IN_PATH, paths, pl.String).str.to_lowercase().str.extract(_IN_A_PATH)
    if NAMED_IN_PATH in rows.columns or named.null_count() > len(named) / 2:
        return rows
    return rows.with_columns(named)


def find_group(columns: pl.DataFrame, label: Label, labels: np.ndarray | None) -> str | None:
    """The column that tells individuals apart, if there is one. `labels` has each file's class or number, if any."""
    recurring = [_recurrence(cells, label, labels) for cells in columns if cells.dtype == pl.String and cells.count()]
    recurring = [column for column in recurring if column.rows_each > 1 and _can_be_split(column, labels)]
    entities = [column for column in recurring if column.names_individuals]
    if not entities and label.task == "classification":
        entities = [column for column in recurring if column.would_be_remembered]
    if entities:
        entity = max(entities, key=lambda column: column.rows_each)
        events.note(
            f"each '{entity.name}' has {entity.rows_each:.3g} files on average, so it is taken as `group`. "
            f"If the model will meet the same ones again, set `group` to {NO_COLUMN}"
        )
        return entity.name
    for column in recurring:
        if column.meaning == "individual" and column.rows_each >= 2:
            events.warn(
                f"'{column.name}' has only {column.values} values, so each is in every split, and the score is not "
                f"that of a new one. To hold some out, set `group` or give a split. To go on so, set it to {NO_COLUMN}."
            )
    return None


def keys_of_groups(cells: pl.Series, own_keys: Keys) -> Keys:
    """Each file's group as a key. A file without a group stands alone, under its own key."""
    keys = hash_cells(cells)
    return np.where(keys == 0, own_keys, keys)


def _recurrence(cells: pl.Series, label: Label, labels: np.ndarray | None) -> Recurrence:
    numbers = cells.cast(pl.Float64, strict=False)
    sample = pl.DataFrame([numbers if numbers.count() == cells.count() else cells])
    if labels is not None and labels.ndim == 1:
        label = Label(f"the label beside {cells.name}", label.task, label.classes)
        sample = sample.with_columns(pl.Series(label.name, labels))
    return Recurrence(cells.name, sample, cells.is_not_null(), label)


def _can_be_split(column: Recurrence, labels: np.ndarray | None) -> bool:
    """Not if one value, such as "unknown", has most files, or if the values are the classes under other names."""
    if column.cells(column.name).unique_counts().to_numpy().max() > column.sample.height / 2:
        return False
    if labels is None or column.label.task != "classification":
        return True
    in_each_class = column.sample.group_by(column.label.name).n_unique()[column.name]
    return bool(np.median(in_each_class) >= _FEWEST_IN_A_CLASS)
