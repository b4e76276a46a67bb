"""Assigning examples to train, validation and test: by key, in order, or by time.

Examples that must share a split, such as equal rows or one customer's rows, have the same key and form a *unit*. A
unit's *draw* is its key mixed with the seed, which serves as a random number that never changes.

Each way of splitting makes its passes over the blocks, and returns a function that gives a block's splits.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.keys import Keys, mix, ranks_within
from headrace.engines.blocks import Block, Blocks, Read, in_memory, kept, lowest_by_key, uniform_from
from headrace.errors import HeadraceError, count, listing

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
"""The splits' numbers, as `split_by_key` gives them. `splits == TRAIN` selects the training examples."""
UNUSED = -1

# Below this many distinct keys, chance alone would leave a class's splits lopsided or empty.
SMALL = 50
_FIRST_LOOK = 2_000  # rows of a block, which nearly always show that each class has enough keys
NO_COLUMN = "none"  # as `group` or `time`, it turns the search for one off
_TOO_FEW = 10  # examples, among which chance alone may leave one class to train on
_SAMPLED_TIMES = 1_000_000

Splits = NDArray[np.int8]


@dataclass(frozen=True)
class Shares:
    """The sizes of the held-out splits.

    Attributes:
        test: The test split's share of the whole.
        validation: The validation split's share of the whole.
    """

    test: float
    validation: float

    def __post_init__(self) -> None:
        if self.test + self.validation >= 1:
            raise HeadraceError(
                f"test_size ({self.test}) and val_size ({self.validation}) leave nothing to train on: "
                "together they must be below 1."
            )

    @property
    def splits(self) -> list[int]:
        """The splits to fill, the most needed first."""
        return [TRAIN, TEST, VALIDATION] if self.validation else [TRAIN, TEST]

    def counts(self, totals: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return how many of each total go to test and to validation, leaving no split empty that can be filled."""
        wants_validation = (totals > 2) & (self.validation > 0)
        test = np.minimum(np.maximum(np.round(totals * self.test), 1), totals - 1 - wants_validation)
        validation = np.minimum(np.maximum(np.round(totals * self.validation), 1), totals - 1 - test)
        return test.astype(np.int64), np.where(wants_validation, validation, 0).astype(np.int64)


@dataclass(frozen=True)
class SplitCounts:
    """How many examples some consecutive blocks have in each split. `+` joins those of later blocks.

    Attributes:
        by_class: A row for each split, and a column for each class, or one column if there are no classes.
        training_by_block: The training examples of each block.
    """

    by_class: np.ndarray
    training_by_block: list[int]

    @classmethod
    def of(cls, splits: Splits, classes: np.ndarray, class_count: int) -> "SplitCounts":
        """Count one block's examples, without those that are UNUSED."""
        cells = (splits - UNUSED) * np.int64(class_count) + classes
        by_class = np.bincount(cells, minlength=(1 + len(SPLITS)) * class_count).reshape(-1, class_count)[1:]
        return cls(by_class, [int(by_class[TRAIN].sum())])

    def __add__(self, later: "SplitCounts") -> "SplitCounts":
        return SplitCounts(self.by_class + later.by_class, self.training_by_block + later.training_by_block)


class Assignment(NamedTuple):
    """What reads each example's split, and how many examples each split has."""

    splits: Read
    counts: SplitCounts


@dataclass(frozen=True)
class Pool:
    """The examples among which splits are drawn.

    Attributes:
        includes: Reads which of a block's examples are in the pool.
        units: Reads each example's key. Without it each example stands alone, which is for a split in order.
        classes: Reads each example's class number, if each has one class.
        class_count: The number of classes.
    """

    includes: Read
    units: Read | None
    classes: Read | None = None
    class_count: int = 1

    def members(self, block: Block) -> tuple[NDArray[np.intp] | slice, np.ndarray]:
        """Return an index of the block's examples that are in the pool, and their classes."""
        is_member = self.includes(block)
        index = slice(None) if is_member.all() else np.flatnonzero(is_member)  # a slice copies nothing
        classes = self.classes(block) if self.classes else np.zeros(len(block), np.int32)
        return index, classes[index]

    def counts(self, block: Block, splits: Splits) -> SplitCounts:
        """Count the block's examples that are in the pool and have a split."""
        members, classes = self.members(block)
        return SplitCounts.of(splits[members], classes, self.class_count)


def pool_of(keys: Keys, classes: np.ndarray | None) -> tuple[Blocks[Block], Pool]:
    """Return examples that are in memory as one block, and a pool of them all."""
    blocks = in_memory(keys=keys, all=np.ones(len(keys), bool))
    if classes is None:
        return blocks, Pool(kept("all"), kept("keys"))
    return blocks, Pool(kept("all"), kept("keys"), lambda _: classes, int(classes.max(initial=0)) + 1)


def count_splits(blocks: Blocks[Block], pool: Pool, splits: Read) -> Assignment:
    """Count the pool's examples by split and class, in one pass."""
    return Assignment(splits, blocks.reduce(lambda block: pool.counts(block, splits(block)), operator.add))


def check_split(splits: Splits, shares: Shares, what: str, classes: list[Any], labels: np.ndarray) -> None:
    """Refuse an empty split, and warn of classes that miss one. `what` counts the units.

    `labels` are positions in `classes`, which is empty unless each example has one class.
    """
    used = splits != UNUSED
    codes = labels[used] if classes else np.zeros(np.count_nonzero(used), np.int32)
    check_counts(SplitCounts.of(splits[used], codes, len(classes) or 1).by_class, shares, lambda: what, classes)


def check_counts(counts: np.ndarray, shares: Shares, what: Callable[[], str], classes: list[Any]) -> None:
    """Refuse an empty split, and warn of classes that miss one, given the counts by split and class.

    `what` describes the data for an error. It is called only then, since it may take a pass.
    """
    for split in shares.splits:
        if not counts[split].any():
            raise HeadraceError(f"{what()} cannot be split: nothing is left for {SPLITS[split]}. That is too few.")
    if not classes:
        return
    if np.count_nonzero(counts[TRAIN]) < 2:
        only = classes[counts[TRAIN].argmax()]
        if counts.sum() < _TOO_FEW:
            raise HeadraceError(f"{what()} has too few rows: the training split holds only the class '{only}'.")
        raise HeadraceError(f"the training split holds only the class '{only}'. Is the data sorted by class?")
    for split in shares.splits:
        absent = [classes[code] for code in np.flatnonzero(counts[split] == 0)]
        if absent:
            lacking = count(len(absent), "class", "classes")
            events.warn(f"the {SPLITS[split]} split has no example of {lacking}: {listing(absent)}.")


# By key


def split_by_key(keys: Keys, shares: Shares, seed: int, classes: NDArray[np.int32] | None = None) -> Splits:
    """Give each example the number of its split.

    Examples with one key share a split, which depends on nothing but that key and the seed. The exceptions are small
    classes and small tables: their keys are ranked and shared out.
    """
    blocks, pool = pool_of(keys, classes)
    return blocks.joined(draw_by_key(blocks, pool, shares, seed).splits)


def draw_by_key(blocks: Blocks[Block], pool: Pool, shares: Shares, seed: int) -> Assignment:
    """Split the pool's units by their draws, and see to it that small classes reach every split.

    That takes one pass, unless it shows a class to be scarce. The split of an example outside the pool means nothing.
    """
    keys = pool.units
    assert keys
    counts, is_scarce = _try_draws(blocks, pool, shares, seed)
    if not is_scarce.any():
        return Assignment(lambda block: _by_threshold(_draws(keys(block), seed), shares), counts)

    scarce_draws, scarce_splits = _assign_scarce_units(blocks, pool, is_scarce, shares, seed)

    def splits_of(block: Block) -> Splits:
        draws = _draws(keys(block), seed)
        nearest = np.searchsorted(scarce_draws, draws).clip(max=len(scarce_draws) - 1)
        return np.where(scarce_draws[nearest] == draws, scarce_splits[nearest], _by_threshold(draws, shares))

    assignment = count_splits(blocks, pool, splits_of)
    leaves_a_split_empty = not assignment.counts.by_class[shares.splits].any(axis=1).all()
    if pool.classes and leaves_a_split_empty:  # every class is tiny, so classes are ignored
        return count_splits(blocks, pool, draw_by_key(blocks, Pool(pool.includes, keys), shares, seed).splits)
    return assignment


def drawn_for_test(keys: Keys, share: float, seed: int) -> NDArray[np.bool_]:
    """Return which keys `split_by_key` sends to test, but for the exceptions that it makes for small classes."""
    return _draws(keys, seed) < np.uint64(share * 2.0**64)


def _draws(keys: Keys, seed: int) -> Keys:
    return mix(keys ^ mix(np.array([seed], np.uint64)))


def _by_threshold(draws: Keys, shares: Shares) -> Splits:
    """Send the lowest draws to test, the next to validation, and the rest to training."""
    is_held_out = draws < np.uint64((shares.test + shares.validation) * 2.0**64)
    is_test = draws < np.uint64(shares.test * 2.0**64)
    return is_held_out.astype(np.int8) + is_test  # TRAIN, VALIDATION and TEST are 0, 1 and 2


def _pairs(draws: Keys, classes: np.ndarray) -> pl.DataFrame:
    """Return a row for each example, with the draw of its `unit` and its `class`."""
    return pl.DataFrame({"unit": draws, "class": classes.astype(np.int64)})


class _Tried(NamedTuple):
    """What the draws alone give for some blocks, and a few `_pairs` of each class in them."""

    counts: SplitCounts
    units: pl.DataFrame


def _try_draws(blocks: Blocks[Block], pool: Pool, shares: Shares, seed: int) -> tuple[SplitCounts, NDArray[np.bool_]]:
    """Count the splits that the draws alone would give, and tell which classes are scarce.

    A class is scarce if it has fewer than `SMALL` units, or would have none in some split.
    """
    keys = pool.units
    assert keys

    def first_units(pairs: pl.DataFrame) -> pl.DataFrame:
        """Keep `SMALL` units of each class, which are enough to tell that it is not small."""
        return pairs.unique().group_by("class").head(SMALL).select("unit", "class")

    def is_small(pairs: pl.DataFrame) -> np.ndarray:
        return np.bincount(pairs["class"].to_numpy(), minlength=pool.class_count) < SMALL

    def summarise(block: Block) -> _Tried:
        members, classes = pool.members(block)
        draws = _draws(keys(block)[members], seed)
        counts = SplitCounts.of(_by_threshold(draws, shares), classes, pool.class_count)
        units = first_units(_pairs(draws[:_FIRST_LOOK], classes[:_FIRST_LOOK]))
        if (is_small(units) & counts.by_class.any(axis=0)).any():
            units = first_units(_pairs(draws, classes))
        return _Tried(counts, units)

    def merge(earlier: _Tried, later: _Tried) -> _Tried:
        units = earlier.units
        if is_small(units).any():
            units = first_units(pl.concat([units, later.units]))
        return _Tried(earlier.counts + later.counts, units)

    counts, units = blocks.reduce(summarise, merge, "splitting")
    occurs = counts.by_class.any(axis=0)
    misses_a_split = (counts.by_class[shares.splits] == 0).any(axis=0)
    return counts, np.asarray(occurs & (misses_a_split | is_small(units)))


def _assign_scarce_units(
    blocks: Blocks[Block], pool: Pool, is_scarce: NDArray[np.bool_], shares: Shares, seed: int
) -> tuple[Keys, Splits]:
    """Return the sorted draws of the units that hold a scarce class, and a split for each."""
    keys = pool.units
    assert keys

    def scarce_pairs(block: Block) -> pl.DataFrame:
        members, classes = pool.members(block)
        return _pairs(_draws(keys(block)[members], seed), classes).filter(is_scarce[classes]).unique()

    pairs = blocks.reduce(scarce_pairs, lambda earlier, later: pl.concat([earlier, later]).unique())
    pairs = pairs.sort("unit", "class")
    # A pair is a unit and one class that it holds. From here on, a unit is its position among the draws.
    draws, pair_unit = np.unique(pairs["unit"].to_numpy(), return_inverse=True)
    pair_class = pairs["class"].to_numpy()
    unit_splits = _by_threshold(draws, shares)
    _assign_by_rank(unit_splits, pair_unit, pair_class, shares)
    _fill_empty_splits(unit_splits, pair_unit, pair_class, shares)
    return draws, unit_splits


def _assign_by_rank(unit_splits: Splits, pair_unit: np.ndarray, pair_class: np.ndarray, shares: Shares) -> None:
    """Give each split its exact share of each small class. A unit goes with the rarest class that it holds."""
    class_sizes = np.bincount(pair_class)
    rarest_first = np.lexsort((pair_class, class_sizes[pair_class], pair_unit))
    unit_class = pair_class[rarest_first][ranks_within(pair_unit[rarest_first]) == 0]
    units = np.argsort(unit_class, kind="stable")  # within a class they stay in the order of their draws
    units = units[class_sizes[unit_class[units]] < SMALL]
    rank = ranks_within(unit_class[units])
    test, validation = shares.counts(np.bincount(unit_class)[unit_class[units]])
    unit_splits[units] = np.select([rank < test, rank < test + validation], [TEST, VALIDATION], TRAIN)


def _fill_empty_splits(unit_splits: Splits, pair_unit: np.ndarray, pair_class: np.ndarray, shares: Shares) -> None:
    """Move a unit to each split that a class lacks, where that takes no class out of a split that it needs more."""
    counts = np.zeros((pair_class.max() + 1, len(SPLITS)), np.int64)  # of units, by class and split
    np.add.at(counts, (pair_class, unit_splits[pair_unit]), 1)

    def move_one_unit(code: int, split: int) -> None:
        units = pair_unit[pair_class == code]
        for unit in units[np.argsort(unit_splits[units], kind="stable")]:
            its_classes = pair_class[np.searchsorted(pair_unit, unit) : np.searchsorted(pair_unit, unit, "right")]
            source = int(unit_splits[unit])
            if (counts[its_classes, source] > 1).all() or shares.splits.index(source) > shares.splits.index(split):
                counts[its_classes, source] -= 1
                counts[its_classes, split] += 1
                unit_splits[unit] = split
                return

    for more_needed_splits, split in enumerate(shares.splits):
        has_units_to_spare = counts.sum(axis=1) > more_needed_splits
        for code in np.flatnonzero((counts[:, split] == 0) & has_units_to_spare):
            if not counts[code, split]:  # a unit that moved for another class may have held this one too
                move_one_unit(int(code), split)


# In order


def draw_in_order(blocks: Blocks[Block], pool: Pool, shares: Shares) -> Read:
    """Split the pool into train, then validation, then test. Units are taken whole, in the order they first appear."""
    end = blocks.rows
    if pool.units:
        lowest_by_key(blocks, pool.units, lambda block: np.where(pool.includes(block), block.positions, end), "first")

    def unit_start_by_example(block: Block) -> np.ndarray:
        return block["first"] if pool.units else block.positions

    def unit_starts(block: Block) -> np.ndarray:
        starts_a_unit = pool.includes(block) & (unit_start_by_example(block) == block.positions)
        return np.asarray(block.positions[starts_a_unit])

    units_before = np.cumsum([0, *blocks.map(lambda block: len(unit_starts(block)))])  # each block, and then the end
    unit_count = units_before[-1]

    def start_of_unit(rank: int) -> int:
        if rank >= unit_count:
            return end
        number = int(np.searchsorted(units_before, rank, "right")) - 1
        return int(unit_starts(blocks.each[number])[rank - units_before[number]])

    (test,), (validation,) = shares.counts(np.array([unit_count]))
    cuts = [start_of_unit(unit_count - test - validation), start_of_unit(unit_count - test)]
    return lambda block: np.searchsorted(cuts, unit_start_by_example(block), "right").astype(np.int8)


# By time


def split_by_time(blocks: Blocks[Block], times: Read, given: Read | None, pool: Pool, shares: Shares) -> Read:
    """Move the latest training examples to each split that the user has not `given`. No period is cut in two.

    The earliest period stays in training, so with too few periods a split stays empty.
    """
    sampled_share = _SAMPLED_TIMES / blocks.rows

    def as_given(block: Block) -> Splits:
        return given(block) if given else np.full(len(block), TRAIN, np.int8)

    def summarise(block: Block) -> tuple[np.ndarray, np.ndarray]:
        splits = as_given(block)
        is_sampled = uniform_from(block.rows.start, len(block)) < sampled_share
        sample = times(block)[pool.includes(block) & (splits == TRAIN) & is_sampled]
        return sample, pool.counts(block, splits).by_class.sum(axis=1)

    def merge(earlier: tuple[np.ndarray, np.ndarray], later: tuple[np.ndarray, np.ndarray]) -> Any:
        return np.append(earlier[0], later[0]), earlier[1] + later[1]

    sample, sizes = blocks.reduce(summarise, merge)
    starts = _first_periods(sample, sizes > 0, shares)

    def splits_of(block: Block) -> Splits:
        before = as_given(block)
        splits = before.copy()
        for split in sorted(starts):
            splits[(before == TRAIN) & (times(block) >= starts[split])] = split
        return splits

    return splits_of


def _first_periods(times: np.ndarray, is_given: NDArray[np.bool_], shares: Shares) -> dict[int, float]:
    """Return the period at which each held-out split starts, so that it comes nearest to its share of the times."""
    periods, sizes = np.unique(times, return_counts=True)
    starts = {}
    for split, share in ((TEST, shares.test), (VALIDATION, shares.validation)):
        if is_given[split] or not share or len(periods) < 2:
            continue
        sizes_from_the_end = sizes[:0:-1].cumsum()
        taken = 1 + int(np.abs(sizes_from_the_end - share * len(times)).argmin())
        if split == TEST and shares.validation and not is_given[VALIDATION] and len(periods) > 2:
            taken = min(taken, len(periods) - 2)  # leaves one period for validation, and one for training
        starts[split] = periods[-taken]
        periods = periods[:-taken]
        sizes = sizes[:-taken]
    return starts


@dataclass(frozen=True)
class TimeSpans:
    """Where the test split begins, and where the training and validation splits end."""

    tested_from: float
    learnt_until: float


def time_spans(blocks: Blocks[Block], times: Read, splits: Read) -> TimeSpans:
    """Find the earliest time in the test split, and the latest in the training and validation splits."""

    def spans_in(block: Block) -> TimeSpans:
        tested = times(block)[splits(block) == TEST]
        learnt = times(block)[np.isin(splits(block), (TRAIN, VALIDATION))]
        return TimeSpans(float(tested.min(initial=np.inf)), float(learnt.max(initial=-np.inf)))

    def merge(one: TimeSpans, other: TimeSpans) -> TimeSpans:
        return TimeSpans(min(one.tested_from, other.tested_from), max(one.learnt_until, other.learnt_until))

    return blocks.reduce(spans_in, merge)
