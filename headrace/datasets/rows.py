"""Facts about whole rows: their stable keys, and whether equal rows are copies or separate observations."""

import math

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys, hash_numbers, hash_texts, mix, with_occurrence
from headrace.engines.blocks import Read, kept
from headrace.engines.by_key import count_distinct, count_earlier
from headrace.errors import HeadraceError, count
from headrace.formats.tables.coding import by_word
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock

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


def row_keys(table: TypedTable, features: list[str]) -> tuple[Read, bool]:
    """One key a row, from its features alone, and whether repeats were given keys of their own.

    Cells are summed, so the order of the columns does not move a row.
    """

    def add_cells(block: TableBlock) -> dict[str, set[object]] | None:
        frame = block.frame(features)
        keys = np.zeros(len(block), np.uint64)
        for values in frame:
            keys += hash_cells(values)
        block.keep("row_keys", keys)
        return _levels(frame)

    levels: dict[str, set[object]] | None = {name: set() for name in features}
    for own in table.blocks.map(add_cells, "hashing rows"):
        if levels is not None and own is not None:
            levels = {name: each | own[name] for name, each in levels.items()}
        if levels is None or own is None or any(len(each) > _MAX_LEVELS for each in levels.values()):
            levels = None
    keys = kept("row_keys")
    if levels is None:
        return keys, False
    # With few possible rows, equal ones arise by chance; keeping them together would hide whole cases.
    distinct, possible = count_distinct(table.blocks, keys), math.prod(map(len, levels.values()))
    by_chance = possible <= 10 * table.rows or (distinct < 50 and distinct * 10 < table.rows)
    if distinct <= table.rows / 2 and by_chance:
        count_earlier(table.blocks, keys, "earlier")
        return lambda block: with_occurrence(keys(block), block["earlier"]), True
    return keys, False


def _levels(frame: pl.DataFrame) -> dict[str, set[object]] | None:
    """Each column's values, unless one has many."""
    if any(values.head(1_000).n_unique() > _MAX_LEVELS for values in frame):
        return None
    return {values.name: set(values.unique().head(_MAX_LEVELS + 1)) for values in frame}


def group_keys(table: TypedTable, name: str, own_keys: Read) -> Read:
    """Each row's group as a key. A row without a group stands alone, under its own key."""

    def add_groups(block: TableBlock) -> int:
        cells = block.frame([name]).to_series()
        keys = hash_cells(as_text(cells) if cells.dtype.is_numeric() else cells)
        block.keep("groups", np.where(keys == 0, own_keys(block), keys))
        return int((keys == 0).sum())

    if alone := sum(table.blocks.map(add_groups)):
        events.warn(f"group '{name}' is missing in {count(alone, 'row')}; each is taken as a group of its own.")
    return kept("groups")


def hash_ids(ids: pl.Series) -> Keys:
    """The same for 7, 007 and 7.0, since a spreadsheet turns one into another."""
    return hash_texts(as_text(ids).str.strip_chars().str.replace(r"^0*([0-9]+)(\.0+)?$", "$1").fill_null("").to_list())


def id_keys(table: TypedTable, name: str, may_repeat: bool = False) -> Read:
    def add_ids(block: TableBlock) -> None:
        if (ids := block.column(name)).null_count():
            raise HeadraceError(
                f"id '{name}' is missing in row {block.rows.start + ids.is_null().arg_true()[0] + 1:,}."
            )
        block.keep("ids", hash_ids(ids))

    table.blocks.run(add_ids, "hashing ids")
    repeats = 0 if may_repeat else table.rows - count_distinct(table.blocks, kept("ids"))
    if repeats:
        events.warn(f"id '{name}' repeats in {count(repeats, 'row')}. Rows that share an id stay in one split.")
    return kept("ids")
