"""Facts about whole rows: their stable keys, and whether equal rows are copies or separate observations."""

import math

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys, hash_numbers, hash_texts, mix, number_repeats
from headrace.errors import HeadraceError, count
from headrace.formats.tables.coding import by_word
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.typed import TypedTable

_MAX_LEVELS = 100


def hash_cells(values: pl.Series) -> Keys:
    """A key for each cell that depends on its column's name. A missing cell's is zero."""
    return by_word(values, _hash_plain)


def _hash_plain(values: pl.Series) -> Keys:
    if values.dtype == pl.String:
        distinct = values.unique().drop_nulls()
        codes = values.cast(pl.Enum(distinct)).to_physical().fill_null(0).to_numpy()
        keys = np.append(hash_texts(distinct.to_list()), np.uint64(0))[codes]
    else:
        keys = hash_numbers(values.to_numpy())
    keys = mix(keys ^ hash_texts([values.name.casefold()])[0])
    if values.null_count():
        keys[values.is_null().to_numpy()] = 0
    return keys


def row_keys(table: TypedTable, features: list[str], marks: dict[str, np.ndarray] | None = None) -> tuple[Keys, bool]:
    """One key a row, from its features alone, and whether repeats were given keys of their own.

    Cells are summed, so neither the order of the columns nor an empty new one moves a row. The arrays in `marks` get
    one byte of each cell's key.
    """
    keys = np.zeros(table.rows, np.uint64)

    def add_cells(rows: slice, frame: pl.DataFrame) -> pl.DataFrame:
        for values in frame:
            keys[rows] += (cells := hash_cells(values))
            if marks and values.name in marks:
                marks[values.name][rows] = cells
        return frame

    levels: dict[str, set[object]] | None = {name: set() for name in features}
    for values in (each for frame in table.map(add_cells, features) for each in frame):
        if levels is not None:
            levels[values.name].update(values.unique().head(_MAX_LEVELS + 1))
            if len(levels[values.name]) > _MAX_LEVELS:
                levels = None
    if levels is None:
        return keys, False
    # With few possible rows, equal ones arise by chance; keeping them together would hide whole cases.
    distinct, possible = pl.Series(keys).n_unique(), math.prod(map(len, levels.values()))
    by_chance = possible <= 10 * table.rows or (distinct < 50 and distinct * 10 < table.rows)
    if distinct <= table.rows / 2 and by_chance:
        return number_repeats(keys), True
    return keys, False


def group_keys(table: TypedTable, name: str, own_keys: Keys) -> Keys:
    """Each row's group as a key. A row without a group stands alone, under its own key."""
    keys = np.concatenate([hash_cells(frame.to_series()) for _, frame in table.frames([name])])
    if alone := int((keys == 0).sum()):
        events.warn(f"group '{name}' is missing in {count(alone, 'row')}; each is taken as a group of its own.")
    return np.where(keys == 0, own_keys, keys)


def hash_ids(ids: pl.Series) -> Keys:
    """The same for 7, 007 and 7.0, since a spreadsheet turns one into another."""
    return hash_texts(as_text(ids).str.strip_chars().str.replace(r"^0*([0-9]+)(\.0+)?$", "$1").fill_null("").to_list())


def id_keys(table: TypedTable, name: str) -> Keys:
    pieces = []
    for rows, frame in table.frames([name]):
        if (ids := frame.to_series()).null_count():
            raise HeadraceError(f"id '{name}' is missing in row {rows.start + ids.is_null().arg_true()[0] + 1:,}.")
        pieces.append(hash_ids(ids))
    keys = np.concatenate(pieces)
    if repeats := len(keys) - pl.Series(keys).n_unique():
        events.warn(f"id '{name}' repeats in {count(repeats, 'row')}. Rows that share an id stay in one split.")
    return keys
