"""Assigning examples to train, validation and test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.keys import Keys, mix, ranks_within
from headrace.errors import HeadraceError, count, listing

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1

# Below this many distinct keys, chance alone would leave a class's splits lopsided or empty.
SMALL = 50

Splits = NDArray[np.int8]


@dataclass(frozen=True)
class Shares:
    """Both are shares of the whole."""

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
        """How many of each total go to test and to validation, leaving no split empty that can be filled."""
        wants_validation = (totals > 2) & (self.validation > 0)
        test = np.minimum(np.maximum(np.round(totals * self.test), 1), totals - 1 - wants_validation)
        validation = np.minimum(np.maximum(np.round(totals * self.validation), 1), totals - 1 - test)
        return test.astype(np.int64), np.where(wants_validation, validation, 0).astype(np.int64)


def split_by_key(keys: Keys, shares: Shares, seed: int, classes: NDArray[np.int32] | None = None) -> Splits:
    """Examples with one key share a split, which depends on nothing but that key and the seed.

    The exceptions are small classes and small tables: their keys are ranked and dealt out.
    """
    drawn = _drawn(keys, seed)
    splits = _by_threshold(drawn, shares)
    if classes is None:
        classes = np.zeros(len(keys), np.int32)
    needy = _needy_classes(drawn, classes, splits, shares)
    if not needy.any():
        return splits
    # A unit is all that shares a key. Only units that hold a needy class are looked at again.
    involved = np.isin(drawn, drawn[needy[classes]])
    units, unit_of = np.unique(drawn[involved], return_inverse=True)
    pair_unit, pair_class = np.divmod(np.unique(unit_of * len(needy) + classes[involved]), len(needy))
    pair_unit, pair_class = pair_unit[needy[pair_class]], pair_class[needy[pair_class]]
    unit_splits = _by_threshold(units, shares)
    _deal(unit_splits, pair_unit, pair_class, shares)
    _fill_empty_splits(unit_splits, pair_unit, pair_class, shares)
    splits[involved] = unit_splits[unit_of]
    if not np.isin(shares.splits, splits).all() and classes.any():
        return split_by_key(keys, shares, seed)  # every class is tiny
    return splits


def drawn_for_test(keys: Keys, share: float, seed: int) -> NDArray[np.bool_]:
    """Which keys `split_by_key` sends to test, but for the exceptions that it makes."""
    return _drawn(keys, seed) < np.uint64(share * 2.0**64)


def _drawn(keys: Keys, seed: int) -> Keys:
    return mix(keys ^ mix(np.array([seed], np.uint64)))


def split_in_order(rows: int, shares: Shares, groups: Keys | None = None) -> Splits:
    """Train, then validation, then test. Groups are taken whole, in the order they first appear."""
    if groups is not None:
        _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
        return split_in_order(len(first), shares)[np.argsort(np.argsort(first))][group_of]
    (test,), (validation,) = shares.counts(np.array([rows]))
    return np.repeat(np.array([TRAIN, VALIDATION, TEST], np.int8), [rows - test - validation, validation, test])


def check_split(splits: Splits, shares: Shares, what: str, classes: list[Any], labels: np.ndarray) -> None:
    """Refuse an empty split, and warn of classes that miss one. `what` counts the units.

    `labels` are positions in `classes`, which is empty unless each example has one class.
    """
    for split in shares.splits:
        if not (splits == split).any():
            raise HeadraceError(f"{what} cannot be split: nothing is left for {SPLITS[split]}.")
    for split in shares.splits if classes else ():
        counts = np.bincount(labels[splits == split], minlength=len(classes))
        if split == TRAIN and np.count_nonzero(counts) < 2:
            only = classes[counts.argmax()]
            raise HeadraceError(f"the training split holds only the class '{only}'. Is the data sorted by class?")
        if absent := [classes[code] for code in np.flatnonzero(counts == 0)]:
            lacking = count(len(absent), "class", "classes")
            events.warn(f"the {SPLITS[split]} split has no example of {lacking}: {listing(absent)}.")


def _by_threshold(drawn: Keys, shares: Shares) -> Splits:
    splits = np.full(len(drawn), TRAIN, np.int8)
    splits[drawn < np.uint64((shares.test + shares.validation) * 2.0**64)] = VALIDATION
    splits[drawn < np.uint64(shares.test * 2.0**64)] = TEST
    return splits


def _needy_classes(drawn: Keys, classes: NDArray[np.int32], splits: Splits, shares: Shares) -> NDArray[np.bool_]:
    """Classes with few distinct keys, or with none in some split."""
    total = int(classes.max()) + 1
    per_split = np.bincount(classes * np.int64(3) + splits, minlength=total * 3).reshape(total, 3)
    needy: NDArray[np.bool_] = (per_split[:, shares.splits] == 0).any(axis=1)
    by_class = np.split(np.argsort(classes, kind="stable"), np.cumsum(per_split.sum(axis=1))[:-1])
    for code, members in enumerate(by_class):
        needy[code] |= len(np.unique(drawn[members[:1_000]])) < SMALL and len(np.unique(drawn[members])) < SMALL
    return needy


def _deal(unit_splits: Splits, pair_unit: np.ndarray, pair_class: np.ndarray, shares: Shares) -> None:
    """Deal out the units of each small class by rank. A unit goes with the rarest class that it holds."""
    sizes = np.bincount(pair_class)
    rarest_first = np.lexsort((pair_class, sizes[pair_class], pair_unit))
    stratum = pair_class[rarest_first][ranks_within(pair_unit[rarest_first]) == 0]
    order = np.argsort(stratum, kind="stable")  # units are sorted by their seeded key already
    order = order[sizes[stratum[order]] < SMALL]
    rank = ranks_within(stratum[order])
    test, validation = shares.counts(np.bincount(stratum)[stratum[order]])
    unit_splits[order] = np.where(rank < test, TEST, np.where(rank < test + validation, VALIDATION, TRAIN))


def _fill_empty_splits(unit_splits: Splits, pair_unit: np.ndarray, pair_class: np.ndarray, shares: Shares) -> None:
    """Move a unit to each split that a class lacks, where that takes no class out of a split that it needs more."""
    counts = np.zeros((pair_class.max() + 1, 3), np.int64)
    np.add.at(counts, (pair_class, unit_splits[pair_unit]), 1)
    for split in shares.splits:
        for code in np.flatnonzero((counts[:, split] == 0) & (counts.sum(axis=1) > shares.splits.index(split))):
            members = pair_unit[pair_class == code]
            for unit in members[np.argsort(unit_splits[members], kind="stable")] if not counts[code, split] else ():
                held = pair_class[np.searchsorted(pair_unit, unit) : np.searchsorted(pair_unit, unit, "right")]
                source = int(unit_splits[unit])
                if (counts[held, source] > 1).all() or shares.splits.index(source) > shares.splits.index(split):
                    counts[held, source] -= 1
                    counts[held, split] += 1
                    unit_splits[unit] = split
                    break
