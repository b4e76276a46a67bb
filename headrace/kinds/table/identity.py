"""Knowing a table's rows again as an earlier dataset knew them, and seeing what has been changed in them."""

import math

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.datasets.row_identity import cell_fingerprints, hash_cells, hash_ids, usual_decimals
from headrace.formats.tables.columns import Column
from headrace.kinds.kind import Identity
from headrace.kinds.table.features import Feature, TableManifest

_CHUNK_ROWS = 200_000
_FEWEST_ROWS = 20


def table_identity(then: TableManifest, now: TableManifest, split: Split) -> Identity:
    """Identify a split's rows for the earlier model whose dataset's manifest is `then`.

    A model that was tested on the latest periods knows a row by its time, and any other by its id or its cells.
    """
    time = then.time_column
    if time and then.learnt_until is not None and time.name in now.columns:
        times = time.parse(split.rows([time.name]).to_series()).to_numpy()
        return Identity(split.array("keys"), learnt=~(times > then.learnt_until))
    return row_identity(then, now, split)


def row_identity(then: TableManifest, now: TableManifest, split: Split) -> Identity:
    """Return the keys and fingerprints that a split's rows would have had in the earlier dataset `then`.

    Cells are read with the types and spellings that they had then.
    """
    if then.split.id and then.split.id not in now.columns:
        lost = {-1: f"its id column '{then.split.id}' is gone"}
        rows = sum(map(len, split.row_batches(now.columns[:1], _CHUNK_ROWS)))
        return Identity(np.zeros(rows, np.uint64), changes=lambda _: lost)

    columns = {name: column for name, column in then.key_columns.items() if name in now.columns}
    names = [*columns, then.split.id] if then.split.id else list(columns)
    keys = []
    fingerprints = []
    for frame in split.row_batches(names, _CHUNK_ROWS):
        cells = {name: hash_cells(_as_then(frame[name], column)) for name, column in columns.items()}
        keys.append(_keys_as_then(then, frame, cells))
        fingerprints.append(cell_fingerprints([cells[name] for name in then.marked], then.mark_ranges))
    # Equal rows were numbered through the whole table, which only the table's own keys repeat.
    is_numbered_alike = then.repeats_apart and now.repeats_apart and set(then.key_columns) == set(now.key_columns)

    def changes(unknown: np.ndarray) -> dict[int, str]:
        if then.repeats_apart and not is_numbered_alike:
            return dict.fromkeys(range(-1, len(then.marked)), "its rows were too much alike to be told apart")
        return _changes(then, split, unknown)

    return Identity(
        split.array("keys") if is_numbered_alike else np.concatenate(keys),
        fingerprints=np.concatenate(fingerprints, axis=1) if then.marked else None,
        fingerprint_ranges=then.mark_ranges,
        changes=changes,
    )


def _keys_as_then(then: TableManifest, frame: pl.DataFrame, cells: dict[str, Keys]) -> Keys:
    if not then.split.id:
        return sum(cells.values(), np.zeros(frame.height, np.uint64))
    ids = hash_ids(frame[then.split.id])
    return ids + cells[then.split.time] if then.split.time in cells else ids


def _column_by_dtype(cells: pl.Series) -> Column:
    if cells.dtype == pl.String:
        return Column(cells.name, "category")
    return Column(cells.name, "date" if cells.dtype.is_temporal() else "number")


def _as_then(cells: pl.Series, column: Column | None) -> pl.Series:
    values = (column or _column_by_dtype(cells)).parse(cells)
    if not isinstance(column, Feature) or not column.is_category:
        return values
    # An export that spells a whole column in another way is undone. A few odd spellings were hashed as they are.
    respelt = column.as_trained(values)
    return respelt if (respelt != values).sum() > values.is_in(column.vocabulary).sum() else values


def _changes(then: TableManifest, split: Split, unknown: np.ndarray) -> dict[int, str]:
    """Return what the `unknown` rows show to have changed, by the position of the column's fingerprint or -1."""
    changes: dict[int, str] = {}
    rows = split.rows(then.raw_names).filter(unknown).head(_CHUNK_ROWS)
    for feature in then.raw_features:
        values = _as_then(rows[feature.name], feature).drop_nulls()
        if len(values) < _FEWEST_ROWS or feature.type in ("date", "text") or not (feature.slots or feature.vocabulary):
            continue
        position = then.marked.index(feature.name) if feature.name in then.marked else -1
        if feature.is_string:
            unseen = (~feature.as_trained(values).is_in(feature.vocabulary)).sum() / len(values)
            if not then.split.id and unseen > 0.5 + feature.unseen_share:
                changes[position] = f"column '{feature.name}' has other categories"
            continue
        numbers = values.to_numpy()
        decimals = then.decimals.get(feature.name)
        if then.keyed is None:  # such a model's quantiles are cells of its training rows
            cells = np.array(feature.slots[0].quantiles)
            decimals = usual_decimals(cells)
            if not then.marked and _recur(cells.astype(np.float32), numbers.astype(np.float32)):
                text = f"rows that it learnt from are here again, by their '{feature.name}', but they have been changed"
                changes.setdefault(-1, text)
        if not then.split.id and _differ(decimals, usual_decimals(numbers)):
            changes[position] = f"column '{feature.name}' is rounded in another way"
    return changes


def _recur(old: np.ndarray, new: np.ndarray) -> bool:
    """Return whether old values occur more often than those of any other rows would."""
    _, times = np.unique(new, return_counts=True)
    usual = 1 - np.count_nonzero(times == 1) / len(new)
    old = old[1:-1]
    return bool(np.isin(old, new).sum() > len(old) * usual + 3 * math.sqrt(len(old) * usual * (1 - usual)) + 3)


def _differ(one: list[int] | None, other: list[int] | None) -> bool:
    """Return whether most numbers on one side have more decimals than any on the other."""
    return bool(one and other and (one[0] > other[1] or other[0] > one[1]))
