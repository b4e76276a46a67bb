"""What may be said of a table outside its dataset, and the data profile, which says it of each column.

Models, profiles and reports travel further than the data. They name a value only if `MIN_ROWS` rows hold it, and give
any other number rounded. Rows are counted by their owners, so that copies of a row, or one customer's rows, count once.
"""

import json
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from headrace.datasets.keys import Keys
from headrace.datasets.row_identity import hash_cells
from headrace.engines.blocks import Block, uniform_from
from headrace.engines.engine import LOCAL
from headrace.formats.tables.columns import enum_codes
from headrace.formats.tables.typed import TypedTable, concat_rows, detached
from headrace.storage.manifest import VERSIONS, parse_manifest

MIN_ROWS = 5
# For the frames that `count_values` makes.
OWNER_COUNT = pl.col("owners").bitwise_count_ones()
IS_COMMON = OWNER_COUNT >= MIN_ROWS

_ROWS_LOOKED_AT = 10_000
_MANY_GROUPS = 100  # fewer are shops or machines, and a category that only some of them have is worth learning
_MANY_VALUES = 20
_COLUMNS_HASHED = 3
_STEPS = np.array([1, 2, 5, 10])

PROFILE_FILE = "profile.json"
_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 4_000_000
_EDGES = 100
_CATEGORIES = 1_000

Profile = dict[str, Any]


# Whose rows they are


@dataclass(frozen=True)
class Owners:
    """Tells whose each row is. Rows that are equal in `columns` have one owner; with none, each row has its own."""

    columns: list[str]

    def keys(self, frame: pl.DataFrame, positions: np.ndarray) -> Keys:
        """Return a key for each row's owner. `positions` are the rows' places in the table."""
        if not self.columns:
            return positions.astype(np.uint64)
        keys = np.zeros(len(positions), np.uint64)
        for name in self.columns:
            keys += hash_cells(frame[name])
        return keys


def find_owners(table: TypedTable, names: Collection[str], group: str | None) -> Owners:
    """Take the groups as owners if there are many, or else the rows that differ in the most varied columns.

    Without a varied number, date or text, rows are equal by chance and not as copies, so each one counts.
    """
    if not names:
        return Owners([])
    columns = [*names, group] if group else list(names)
    first_rows = table.head(_ROWS_LOOKED_AT, list(dict.fromkeys(columns)))
    if group and first_rows[group].n_unique() >= _MANY_GROUPS:
        return Owners([group])
    variety = {name: first_rows[name].n_unique() for name in names}
    measurements = [name for name in variety if not table.columns[name].is_category]
    if all(variety[name] < _MANY_VALUES for name in measurements):
        return Owners([])
    return Owners(sorted(variety, key=lambda name: (-variety[name], name))[:_COLUMNS_HASHED])


# Values that may be named


def count_values(values: pl.Series, owners: Keys) -> pl.DataFrame:
    """Return each `value` that is not missing, with its `count` and its `owners`.

    `owners` has one of 64 bits set for each owner, so it takes no more room as counts are added up. Two owners may
    share a bit, which can only make a value seem rarer than it is.
    """
    bits = (owners & np.uint64(63)).view(np.int64)
    if isinstance(values.dtype, pl.Enum):
        return _count_codes(values, values.dtype.categories, bits)
    cells = pl.DataFrame({"value": values, "owners": (1 << bits).view(np.uint64)}).drop_nulls()
    return cells.group_by("value").agg(count=pl.len().cast(pl.Int64), owners=pl.col("owners").bitwise_or())


def _count_codes(values: pl.Series, categories: pl.Series, bits: np.ndarray) -> pl.DataFrame:
    """Count an Enum's values in a grid of codes and bits, which is five times as quick as grouping them."""
    cells = enum_codes(values) * np.int64(64)
    cells += bits
    grid = np.bincount(cells, minlength=(len(categories) + 1) * 64).reshape(-1, 64)[:-1]
    owners = np.packbits(grid > 0, axis=1, bitorder="little").view("<u8").ravel()
    return pl.DataFrame({"value": categories, "count": grid.sum(axis=1), "owners": owners}).filter(owners > 0)


def added_up(counts: pl.DataFrame) -> pl.DataFrame:
    """Add up several results of `count_values` that lie end to end, so that each value has one row."""
    return counts.group_by("value").agg(pl.col("count").sum(), pl.col("owners").bitwise_or())


def commonest_first(counts: pl.DataFrame) -> pl.DataFrame:
    """Sort counts from the commonest value to the rarest, and equally common ones by value."""
    return counts.sort(["count", "value"], descending=[True, False])


def unlisted_share(listed: pl.DataFrame, cells: int) -> float:
    """Return the share of new cells whose value will not be among the listed ones, by Good and Turing's estimate.

    A value that only just made the list stands for those that only just missed it.
    """
    return 1 - int(listed.filter(OWNER_COUNT > MIN_ROWS)["count"].sum()) / max(1, cells)


# Numbers that may be given


def held_numbers(numbers: NDArray[np.float64], owners: Keys) -> NDArray[np.float64]:
    """Sort the numbers, and keep each as many times as it has owners."""
    if np.diff(np.sort(owners)).all():  # no owner has two
        return np.sort(numbers)
    distinct = pl.DataFrame({"number": numbers, "owner": owners}).unique()
    return np.sort(distinct["number"].to_numpy())


def without_extremes(ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the ordered numbers at each end that are too few to be told of. At least `MIN_ROWS` remain."""
    cut = int(np.clip((len(ordered) - MIN_ROWS) // 2, 0, MIN_ROWS - 1))
    return ordered[cut : len(ordered) - cut]


def blurred(statistics: ArrayLike, ordered: NDArray[np.float64]) -> NDArray[np.float64]:
    """Statistics of the `ordered` numbers, such as quantiles, in a form that gives no single one away.

    A value that `MIN_ROWS` of the numbers share stays as it is. Any other is rounded to a step as wide as its
    `MIN_ROWS` nearest neighbours lie apart. The extremes are left out, so that an outlier leaves no trace.
    """
    inner = without_extremes(ordered).astype(np.float64)
    values = np.clip(np.asarray(statistics, np.float64), inner[0], inner[-1])
    holders = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values, "left")
    first = np.clip(np.searchsorted(inner, values) - MIN_ROWS // 2, 0, max(0, len(inner) - MIN_ROWS))
    last = np.minimum(first + MIN_ROWS, len(inner)) - 1
    widths = inner[last] - inner[first]
    steps = _round_steps(np.where(widths > 0, widths, np.abs(values) / 10))
    rounded = [float(f"{number:.15g}") for number in np.round(values / steps) * steps + 0.0]  # 0.3, and not 0.3000…04
    return np.where(holders >= MIN_ROWS, values, rounded)


def _round_steps(widths: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round each width up to one of 1, 2, 5, 10, 20 and so on."""
    widths = np.clip(widths, 1e-300, 1e307)
    powers = 10 ** np.floor(np.log10(widths))
    return np.asarray(powers * _STEPS[np.searchsorted(_STEPS[:-1], widths / powers)])


# The data profile


@dataclass(frozen=True)
class ProfileSample:
    """What a profile needs of some consecutive blocks. `+` joins that of later ones."""

    missing: np.ndarray  # cells, for each of the sample's columns
    rows: pl.DataFrame

    def __add__(self, later: "ProfileSample") -> "ProfileSample":
        return ProfileSample(self.missing + later.missing, concat_rows(self.rows, later.rows))


class Profiler:
    """Builds a table's profile. Missing cells are counted in every row, and the rest in a sample from all over it.

    Attributes:
        sample: The sampled rows, once `read_all` has taken them.
    """

    def __init__(self, table: TypedTable, names: Collection[str], group: str | None = None) -> None:
        self._table = table
        self._owners = find_owners(table, names, group)
        self._profiled = [name for name in dict.fromkeys(names) if name not in table.derived]
        self._sampled = list(dict.fromkeys([*names, *self._owners.columns]))
        self._share = max(2_000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(names)))) / table.rows

    @property
    def sampler(self) -> Callable[[Block, pl.DataFrame], ProfileSample]:
        """What samples a block, given its cells. It is small, so that it can be sent to wherever the block is."""
        return partial(_sample_block, self._sampled, self._share)

    def read_all(self) -> Self:
        """Sample every block in a pass of its own, for a caller that has no pass to share."""
        sampler = self.sampler
        names = self._sampled
        return self.take(self._table.blocks.reduce(lambda block: sampler(block, block.frame(names)), operator.add))

    def take(self, sample: ProfileSample) -> Self:
        """Take the sum of what the `sampler` gave for all blocks."""
        self.sample = sample.rows
        self._missing = dict(zip(self._sampled, sample.missing.tolist(), strict=True))
        return self

    def finish(self, label: str = "") -> Profile:
        """Return the profile, as the JSON that is stored."""
        table = self._table
        owners = self._owners.keys(self.sample, np.arange(self.sample.height))
        # Of a column that is not profiled, the profile says only that it exists.
        columns: dict[str, Any] = {name: {} for name in table.columns if name not in table.derived}
        columns |= zip(self._profiled, LOCAL.map(partial(self._describe, owners), self._profiled), strict=True)
        return {
            "format": "profile",
            "version": VERSIONS["profile"],
            "rows": table.rows,
            "label": label,
            "columns": columns,
        }

    def _describe(self, owners: Keys, name: str) -> dict[str, Any]:
        column = self._table.columns[name]
        values = self.sample[name]
        if values.null_count():
            owners = owners[values.is_not_null().to_numpy()]
            values = values.drop_nulls()
        description = {"type": column.type, "missing": self._missing[name] / self._table.rows, "sampled": len(values)}
        if not len(values):
            return description
        return description | (_categories(values, owners) if column.is_category else _numbers(measured(values), owners))


def _sample_block(names: list[str], share: float, block: Block, frame: pl.DataFrame) -> ProfileSample:
    sampled = np.flatnonzero(uniform_from(block.rows.start, len(block)) < share)
    cells = pl.DataFrame([frame[name] for name in names])
    missing = np.array([values.null_count() for values in cells], np.int64)
    return ProfileSample(missing, detached(cells[sampled]))


def _categories(values: pl.Series, owners: Keys) -> dict[str, Any]:
    listed = commonest_first(count_values(values, owners).filter(IS_COMMON)).head(_CATEGORIES)
    shares = dict(zip(listed["value"], listed["count"] / len(values), strict=True))
    return {"shares": shares, "novel": unlisted_share(listed, len(values))}


def _numbers(values: np.ndarray, owners: Keys) -> dict[str, Any]:
    ordered = np.sort(values)
    quantiles = ordered[np.linspace(0, len(ordered) - 1, _EDGES + 1).round().astype(int)]
    edges = np.unique(blurred(quantiles, held_numbers(values, owners)))
    below, up_to = cumulative(ordered, edges)
    return {"edges": edges.tolist(), "below": below.round(5).tolist(), "up_to": up_to.round(5).tolist()}


def measured(values: pl.Series) -> np.ndarray:
    """Return the numbers that a profile describes: a column's own, or the lengths of its texts."""
    return (values.str.len_chars() if values.dtype == pl.String else values).to_numpy()


def cumulative(ordered: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of the ordered values that lie below each edge, and up to and with it."""
    below = np.searchsorted(ordered, edges, "left")
    up_to = np.searchsorted(ordered, edges, "right")
    return below / len(ordered), up_to / len(ordered)


def write_profile(profile: Profile, path: Path) -> None:
    """Write a profile as JSON."""
    path.write_text(json.dumps(profile, ensure_ascii=False), encoding="utf-8", errors="replace")


def read_profile(path: Path) -> Profile:
    """Read a profile, and refuse one of a newer format."""
    return parse_manifest(path.read_bytes(), str(path))
