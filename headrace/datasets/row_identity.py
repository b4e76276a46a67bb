"""How a row is known: by its key, which decides its split, and by its fingerprints.

A key is a hash of the row's id or, without one, of its features.

Fingerprints are a few bytes by which the gate knows an example again after its key has changed. A file's are a hash of
its name. A table's row has one for each of some columns: the cell's hash, cut so short that several of the column's
values share it. A column of few values has none, since they would give its cells away. They are stored as the array
`marks`, with a row for each fingerprint and a last one with each example's split.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys, hash_numbers, hash_texts, mix, mix_in_place, with_occurrence
from headrace.datasets.splits import Splits
from headrace.engines.blocks import Read, count_distinct, count_earlier, kept, kept_once
from headrace.errors import HeadraceError, count
from headrace.formats.tables.columns import as_text, enum_codes
from headrace.formats.tables.typed import TableBlock, TypedTable

_FEW_VALUES = 100
_FIRST_LOOK = 1_000  # rows

FINGERPRINTS_FILE = "marks.npy"
BYTE_RANGE = 256

_MOST_FINGERPRINTS = 8
_MOST_BITS = 16
_VALUES_TO_A_FINGERPRINT = 8
_ROWS_SORTED_AT_ONCE = 1_000_000


# Keys


def hash_cells(values: pl.Series) -> Keys:
    """Return a key for each cell, which depends on its column's name too. A missing cell's is zero."""
    name_key = hash_texts([values.name.casefold()])[0]
    if values.dtype == pl.String:
        values = values.cast(pl.Enum(values.unique().drop_nulls()))
    if isinstance(values.dtype, pl.Enum):
        by_code = mix(hash_texts(values.dtype.categories.to_list()) ^ name_key)
        return np.append(by_code, np.uint64(0)).take(enum_codes(values))
    keys = hash_numbers(values.to_numpy())
    keys ^= name_key
    mix_in_place(keys)
    if values.null_count():
        keys[values.is_null().to_numpy()] = 0
    return keys


def row_keys(table: TypedTable, features: list[str], fingerprint_ranges: Mapping[str, int] = {}) -> tuple[Read, bool]:
    """Return a key for each row, from its features alone, and whether equal rows were given keys of their own.

    The cells' keys are summed, so the order of the columns does not move a row. With `fingerprint_ranges`, the same
    hashes give the rows' fingerprints, which `row_fingerprints` then finds kept.
    """

    def sum_cell_keys(block: TableBlock) -> Keys:
        keys = np.zeros(len(block), np.uint64)
        fingerprints = {}
        for values in block.frame(features):
            cell_keys = hash_cells(values)
            keys += cell_keys
            if values.name in fingerprint_ranges:
                fingerprints[values.name] = _shorten(cell_keys, fingerprint_ranges[values.name])
        if fingerprints:
            block.keep(_kept_name(fingerprint_ranges), np.stack([fingerprints[name] for name in fingerprint_ranges]))
        return keys

    keys = kept_once("row_keys", sum_cell_keys)
    possible = _count_possible_rows(table, features)
    if possible is None:
        return keys, False

    # With few possible rows, equal ones arise by chance; keeping them together would hide whole cases.
    distinct = count_distinct(table.blocks, keys)
    by_chance = possible <= 10 * table.rows or (distinct < 50 and distinct * 10 < table.rows)
    if distinct <= table.rows / 2 and by_chance:
        count_earlier(table.blocks, keys, "earlier")
        return lambda block: with_occurrence(keys(block), block["earlier"]), True
    return keys, False


def _count_possible_rows(table: TypedTable, names: list[str]) -> int | None:
    """Count the combinations of the columns' values, or return None if one column has many.

    The first rows nearly always show that one has, which saves a pass.
    """
    if any(values.n_unique() > _FEW_VALUES for values in table.head(_FIRST_LOOK, names)):
        return None

    def some_values(block: TableBlock) -> list[set[object]]:
        return [set(values.unique().head(_FEW_VALUES + 1)) for values in block.frame(names)]

    def merge(earlier: list[set[object]], later: list[set[object]]) -> list[set[object]]:
        return [one if len(one) > _FEW_VALUES else one | other for one, other in zip(earlier, later, strict=True)]

    sizes = [len(values) for values in table.blocks.reduce(some_values, merge)]
    return math.prod(sizes) if max(sizes) <= _FEW_VALUES else None


def group_keys(table: TypedTable, name: str, own_keys: Read) -> Read:
    """Return each row's group as a key. A row without a group stands alone, under its own key."""

    def add_groups(block: TableBlock) -> int:
        cells = block.frame([name]).to_series()
        keys = hash_cells(as_text(cells) if cells.dtype.is_numeric() else cells)
        is_alone = keys == 0
        block.keep("groups", np.where(is_alone, own_keys(block), keys))
        return int(is_alone.sum())

    alone = table.blocks.reduce(add_groups, operator.add, "hashing groups")
    if alone:
        events.warn(f"group '{name}' is missing in {count(alone, 'row')}; each is taken as a group of its own.")
    return kept("groups")


def hash_ids(ids: pl.Series) -> Keys:
    """Return a key for each id. It is the same for 7, 007 and 7.0, since a spreadsheet turns one into another."""
    return hash_texts(as_text(ids).str.strip_chars().str.replace(r"^0*([0-9]+)(\.0+)?$", "$1").fill_null("").to_list())


def id_keys(table: TypedTable, name: str, may_repeat: bool = False) -> Read:
    """Return each row's id as a key. A missing id is refused, and repeats are warned of unless they `may_repeat`."""

    def add_ids(block: TableBlock) -> None:
        ids = block.column(name)
        if ids.null_count():
            raise HeadraceError(
                f"id '{name}' is missing in row {block.rows.start + ids.is_null().arg_true()[0] + 1:,}."
            )
        block.keep("ids", hash_ids(ids))

    table.blocks.run(add_ids, "hashing ids")
    repeats = 0 if may_repeat else table.rows - count_distinct(table.blocks, kept("ids"))
    if repeats:
        events.warn(f"id '{name}' repeats in {count(repeats, 'row')}. Rows that share an id stay in one split.")
    return kept("ids")


# Fingerprints


def name_fingerprints(names: Iterable[str]) -> np.ndarray:
    """Return the fingerprints of files: eight rows, with one byte of each name's hash in each."""
    return hash_texts(names).view(np.uint8).reshape(-1, 8).T


def choose_fingerprint_ranges(columns: Iterable[pl.Series]) -> dict[str, int]:
    """Choose the most varied columns, and for each the number of different fingerprints that its cells may get."""
    ranges = {}
    for values in columns:
        counts = values.unique_counts().to_numpy().astype(np.float64)
        # As many equally likely values would make two rows agree as often as they do.
        variety = len(values) * (len(values) - 1) / (counts @ (counts - 1) + 2)
        bits = int(np.log2(max(1, variety / _VALUES_TO_A_FINGERPRINT)))
        if bits > 1:
            ranges[values.name] = 2 ** min(bits, _MOST_BITS)
    chosen = sorted(ranges, key=lambda name: -ranges[name])[:_MOST_FINGERPRINTS]
    return {name: size for name, size in ranges.items() if name in chosen}


def row_fingerprints(block: TableBlock, ranges: Mapping[str, int]) -> np.ndarray:
    """Return the fingerprints of a block's rows, given each chosen column's range."""
    if _kept_name(ranges) in block.kept:
        return block[_kept_name(ranges)]
    return cell_fingerprints([hash_cells(values) for values in block.frame(list(ranges))], list(ranges.values()))


def cell_fingerprints(cell_keys: Sequence[Keys], ranges: Sequence[int]) -> np.ndarray:
    """Return the fingerprints of a table's rows, from the keys of each chosen column's cells and its range."""
    return np.array([_shorten(keys, size) for keys, size in zip(cell_keys, ranges, strict=True)], np.uint16)


def _shorten(cell_keys: Keys, size: int) -> np.ndarray:
    return cell_keys.astype(np.uint16) & np.uint16(size - 1)


def _kept_name(ranges: Mapping[str, int]) -> str:
    return f"fingerprints of {ranges}"


def joined_fingerprints(fingerprints: np.ndarray, chosen: Iterable[int]) -> Keys:
    """Return one key for each example, from its fingerprints at the `chosen` positions."""
    keys = np.zeros(fingerprints.shape[1], np.uint64)
    for position in chosen:
        keys = mix(keys + fingerprints[position])
    return keys


def with_splits(fingerprints: Iterable[np.ndarray], splits: Splits) -> np.ndarray:
    """Return the array `marks`. The training split holds it for all, since a platform may give `train` no other."""
    return np.stack([*fingerprints, splits.view(np.uint8)])


def copy_fingerprints(training: Split, path: Path) -> None:
    """Copy a dataset's fingerprints for a model. They lose the data's order, which may follow another column."""
    stored: list[Any]
    if training.shards:
        stored = [array for _, array in training.shards.array("marks").stored]
    else:
        stored = [training.array("marks")]
    shape = (stored[0].shape[0], sum(array.shape[1] for array in stored))
    copy = np.lib.format.open_memmap(path, "w+", stored[0].dtype, shape)
    examples = 0
    for part in training.pieces("marks"):
        copy[:, examples : examples + part.shape[1]] = part
        examples += part.shape[1]
    for start in range(0, examples, _ROWS_SORTED_AT_ONCE):
        part = copy[:, start : start + _ROWS_SORTED_AT_ONCE]
        part[:] = part[:, np.argsort(joined_fingerprints(part, range(len(part))))]
    copy.flush()


# Rounding, a change of which changes a row's key and fingerprints


def decimals_by_column(table: TypedTable, columns: Iterable[pl.Series]) -> dict[str, list[int]]:
    """Return how the numbers among these cells are rounded, so that a later change of that can be seen."""
    numbers = (values.drop_nulls() for values in columns if table.columns[values.name].type == "number")
    decimals = {values.name: usual_decimals(values.to_numpy()) for values in numbers}
    return {name: usual for name, usual in decimals.items() if usual}


def usual_decimals(numbers: np.ndarray) -> list[int] | None:
    """Return the median and the highest number of decimals among the different numbers, if there are several."""
    with np.errstate(over="ignore", invalid="ignore"):
        distinct = np.unique(numbers.astype(np.float32))
        wide = distinct.astype(np.float64)
        decimals = np.sort(sum(wide.round(places).astype(np.float32) != distinct for places in range(8)))
    if len(decimals) < 2:
        return None
    return [int(decimals[(len(decimals) - 1) // 2]), int(decimals[-1])]
