"""Knowing a table's rows again as an earlier dataset knew them, and seeing what has been changed in them."""

import math

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.rows import hash_cells, hash_ids
from headrace.formats.tables.columns import Column
from headrace.kinds.kind import Identity
from headrace.kinds.table.features import Feature
from headrace.kinds.table.manifest import TableManifest

_CHUNK_ROWS = 200_000
_FEWEST_ROWS = 20


def row_identity(then: TableManifest, now: TableManifest, split: Split) -> Identity:
    """For the split's stored rows. Cells are read with the types and spellings that they had then."""
    if then.split.id:
        if then.split.id not in now.columns:
            lost = {-1: f"its id column '{then.split.id}' is gone"}
            rows = sum(map(len, split.row_batches(now.columns[:1], _CHUNK_ROWS)))
            return Identity(np.zeros(rows, np.uint64), changes=lambda _: lost)
        keys = np.concatenate([hash_ids(each.to_series()) for each in split.row_batches([then.split.id], _CHUNK_ROWS)])
        return Identity(keys, changes=lambda unknown: _changes(then, split, unknown, same_rows_only=True))
    columns = {name: column for name, column in then.key_columns.items() if name in now.columns}
    pieces, marks = [], []
    for frame in split.row_batches(list(columns), _CHUNK_ROWS):
        cells = {each.name: hash_cells(_as_then(each, columns[each.name])) for each in frame}
        pieces.append(sum(cells.values(), np.zeros(frame.height, np.uint64)))
        marks.append(np.array([cells[name].astype(np.uint8) for name in then.marked]))
    found = np.concatenate(marks, axis=1) if then.marked else None
    return Identity(np.concatenate(pieces), found, changes=lambda unknown: _changes(then, split, unknown))


def _as_then(cells: pl.Series, column: Column | None) -> pl.Series:
    usual = "category" if cells.dtype == pl.String else "date" if cells.dtype.is_temporal() else "number"
    values = (column or Column(cells.name, usual)).parse(cells)  # type: ignore[arg-type]
    return column.as_trained(values) if isinstance(column, Feature) and column.is_category else values


def _changes(then: TableManifest, split: Split, unknown: np.ndarray, same_rows_only: bool = False) -> dict[int, str]:
    """A model keeps some of each column's training values, as quantiles and a vocabulary, and they tell a good deal."""
    if then.repeats_apart:
        return dict.fromkeys(range(-1, len(then.marked)), "its rows were too much alike to be told apart")
    found, rows = {}, split.rows(then.raw_names).filter(unknown).head(_CHUNK_ROWS)
    for feature in then.raw_features if rows.height >= _FEWEST_ROWS else ():
        values = _as_then(rows[feature.name], feature).drop_nulls()
        if len(values) < _FEWEST_ROWS or feature.type in ("date", "text") or not (feature.slots or feature.vocabulary):
            continue
        mark = then.marked.index(feature.name) if feature.name in then.marked else -1
        if feature.is_string:
            if (
                not same_rows_only
                and (~values.is_in(feature.vocabulary)).sum() / len(values) > 0.5 + feature.unseen_share
            ):
                found[mark] = f"column '{feature.name}' has other categories"
            continue
        old, new = np.array(feature.slots[0].quantiles, np.float32), values.to_numpy().astype(np.float32)
        if not then.marked and _recur(old, new):
            found.setdefault(
                -1, f"rows that it learnt from are here again, by their '{feature.name}', but they have been changed"
            )
        if not same_rows_only and _differ_in_decimals(old, new):
            found[mark] = f"column '{feature.name}' is rounded in another way"
    return found


def _recur(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether old values occur more often than those of any other rows would."""
    _, times = np.unique(new, return_counts=True)
    usual, old = 1 - np.count_nonzero(times == 1) / len(new), old[1:-1]
    return bool(np.isin(old, new).sum() > len(old) * usual + 3 * math.sqrt(len(old) * usual * (1 - usual)) + 3)


def _differ_in_decimals(old: np.ndarray, new: np.ndarray) -> bool:
    def decimals(values: np.ndarray) -> np.ndarray:
        wide = np.unique(values).astype(np.float64)
        return np.asarray(sum(wide.round(places).astype(np.float32) != wide for places in range(8)))

    one, other = decimals(old), decimals(new)
    return bool(min(len(one), len(other)) > 1 and max((one > other.max()).mean(), (other > one.max()).mean()) > 0.5)
