"""Choosing the test examples that a candidate and the live model can fairly be compared on.

The live model must not have learnt from them, and they must stand for all the data. Leaving out only what it learnt
from would leave too many of the newest examples, so those are thinned out as much as the old ones are.

An example is known again by its key or, where some of its cells have changed, by its row fingerprints: short hashes of
single cells or of a file's name. An array of them has a row for each column of the data, and a column for each example.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.keys import Keys, as_short_as, mix
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.row_identity import BYTE_RANGE, FINGERPRINTS_FILE, hash_cells, joined_fingerprints
from headrace.datasets.splits import SPLITS, TEST, UNUSED, drawn_for_test
from headrace.formats.tables.columns import Column
from headrace.kinds.kind import Identity, kind_of
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE
from headrace.models.trained import TrainedModel

Flags = NDArray[np.bool_]  # one for each example

_NEGLIGIBLE = 0.02  # as a share of the examples
_MOST_BY_CHANCE = 0.3  # a new example that is taken for an old one is only lost to the comparison
_FEWEST_GROUPS = 30
_IN_ORDER = ("time", "order")  # the rules of splitting that test on the newest examples
_REMEDY = (
    "Retrain once on the data as it was, with `id` set to a column that names each row and a `margin`, and after that "
    "any column may change; or start another registry"
)


class Unfair(Exception):
    """No fair comparison can be made. The text says why, and what would allow one."""


@dataclass(frozen=True)
class Overlap:
    """The test examples to compare on.

    Attributes:
        fair: Their positions in the test split.
        learnt: How many of the others the live model learnt from, or may have.
        advantage: What still favours the live model on them, if anything. It never favours the candidate.
        is_later: Whether they are all newer than what the live model learnt from.
    """

    fair: NDArray[np.int64]
    learnt: int
    advantage: str | None = None
    is_later: bool = False


@dataclass(frozen=True)
class _Match:
    """Which examples have the fingerprints of one that was learnt from, of one that was tested on, or of both."""

    learnt: Flags
    held_out: Flags
    chance: float  # that a new example is taken for an old one

    @classmethod
    def blind(cls, examples: int) -> "_Match":
        """Return the match where there are no fingerprints, so that any example may have been learnt from."""
        return cls(np.ones(examples, bool), np.zeros(examples, bool), 1.0)

    @property
    def excess(self) -> float:
        """The share of examples that are found, beyond chance."""
        return float((self.learnt | self.held_out).mean()) - self.chance

    def noise(self, examples: int) -> float:
        """Return how far the share that is found by chance may stray from `chance`, among so many examples."""
        return 0.01 + 3 * math.sqrt(self.chance * (1 - self.chance) / examples)

    def is_beyond_chance(self, is_found: Flags) -> bool:
        """Tell whether more of some examples are found than chance would find."""
        return bool(len(is_found) and is_found.mean() > self.chance + self.noise(len(is_found)))


@dataclass(frozen=True)
class _Recognised:
    """What is known of each test example.

    Attributes:
        learnt: Whether the live model learnt from it, or may have.
        match: What the fingerprints found, where they are the evidence.
        is_by_chance: Whether no more was found than chance would find.
        is_blind: Whether nothing could be told.
    """

    learnt: Flags
    match: _Match | None = None
    is_by_chance: bool = False
    is_blind: bool = False


def find_overlap(live: TrainedModel, dataset: StoredDataset, split: Split) -> Overlap:
    """Choose the examples of a dataset's test split to compare on, or raise Unfair if no choice would be fair."""
    _require_comparable(live, dataset)
    live_data = live.info.dataset
    new_data = dataset.info
    identity = kind_of(new_data).identity_as(live_data, split)
    usable = _unknown_to_the_candidate(dataset, split)
    if identity.learnt is not None:
        return Overlap(np.flatnonzero(usable & ~identity.learnt), int(identity.learnt.sum()), is_later=True)

    recognised = _recognise(live, dataset, split, identity)
    learnt = recognised.learnt | _in_groups_only_it_knows(live, dataset, split)
    surely_learnt = learnt & ~recognised.learnt if recognised.is_by_chance else learnt
    is_overlapping = surely_learnt.mean() > _NEGLIGIBLE

    advantage = None
    if recognised.is_blind:
        advantage = "The live model may have learnt from these rows, which are too alike to be known again. Set `id`"
    elif is_overlapping and new_data.split.by == "time" and live_data.split.by == "key":
        advantage = "The live model learnt from other rows of these periods. Newer data will be a fair test"
    elif is_overlapping and new_data.split.by == "key" and new_data.split.group and not live_data.split.group:
        groups = split.array("groups")
        is_new_group = ~np.isin(groups, groups[learnt])
        if len(np.unique(groups[is_new_group])) >= _FEWEST_GROUPS:
            return Overlap(np.flatnonzero(is_new_group), int(learnt.sum()))
        advantage = (
            f"The live model learnt from other rows of the same '{new_data.split.group}'. "
            "Add new ones, or start another registry"
        )

    fair = usable & ~learnt
    if is_overlapping and new_data.split.by not in _IN_ORDER:  # else the newest are what matters
        fair &= _representative(live, new_data, split, identity, recognised.match, learnt)
    return Overlap(np.flatnonzero(fair), int(learnt.sum()), advantage)


def _require_comparable(live: TrainedModel, dataset: StoredDataset) -> None:
    """Raise Unfair if the live model cannot run on the dataset, or the two were split in ways that clash."""
    live_rule = live.info.dataset.split
    new_rule = dataset.info.split
    if "keys" in live.kind.records_for_the_gate() and not (live.folder / KEYS_FILE).is_file():
        raise Unfair("the live model keeps no record of what it learnt from. Start another registry")
    absent = [name for name in live.kind.needed_columns() if name not in dataset.info.columns]
    if absent:
        raise Unfair(f"the live model needs the column '{absent[0]}'. Keep it in the data, and name it in `drop`")
    if live_rule.by == "time" and live_rule.time and new_rule.by == "key":
        raise Unfair(
            f"the live model was tested on the latest periods of '{live_rule.time}', and the candidate learnt from the "
            f"periods that it is tested on. Set `time` to {live_rule.time}"
        )
    if (live.folder / GROUPS_FILE).is_file() and live_rule.group != new_rule.group and new_rule.by != "time":
        raise Unfair(
            f"the live model was tested on whole groups of '{live_rule.group}', and the candidate may have learnt from "
            f"the groups that it is tested on. Set `group` to {live_rule.group}"
        )


# What each model learnt from


def _unknown_to_the_candidate(dataset: StoredDataset, split: Split) -> Flags:
    """Tell which test examples the candidate did not learn from, and raise Unfair if there are none."""
    if dataset.info.split.by != "given":  # only the user's own split can have an example on both sides
        return np.ones(len(split), bool)
    learnt = _learnt_by_the_candidate(dataset, split, "keys")
    if learnt.all():
        raise Unfair("the candidate learnt from every test example. Take them out of its training data")
    return ~learnt


def _learnt_by_the_candidate(dataset: StoredDataset, split: Split, array: str) -> Flags:
    """Tell which test examples share their entry in `array`, keys or groups, with one that was learnt from."""
    learnt = np.concatenate([dataset[name].array(array) for name in dataset.learnt_splits])
    return np.isin(split.array(array), learnt)


def _recognise(live: TrainedModel, dataset: StoredDataset, split: Split, identity: Identity) -> _Recognised:
    """Tell which test examples the live model learnt from: by keys, and by fingerprints if keys may have changed."""
    if not (live.folder / KEYS_FILE).is_file():
        return _by_fingerprints_and_rule(live, dataset.info, split, identity)
    live_keys = np.load(live.folder / KEYS_FILE, allow_pickle=False)
    learnt = np.isin(as_short_as(identity.keys, live_keys), live_keys)
    learnt |= np.isin(as_short_as(split.array("keys"), live_keys), live_keys)
    present = np.concatenate([dataset[name].array("keys") for name in SPLITS if dataset.has(name)])
    still_present = np.isin(live_keys, as_short_as(present, live_keys))
    if still_present.mean() >= 1 - _NEGLIGIBLE:  # no example has gone, and no key has changed
        return _Recognised(learnt)

    changes = identity.changes(~learnt)
    match = _match_with_live(live, identity, changes, len(split))
    if not changes and not match.is_beyond_chance(match.learnt & ~learnt):
        return _Recognised(learnt)
    _require_recognisable(match, changes)
    return _Recognised(learnt | match.learnt, match)


def _by_fingerprints_and_rule(
    live: TrainedModel, new_data: DatasetManifest, split: Split, identity: Identity
) -> _Recognised:
    """Recognise the examples of a live model that keeps no keys, since they would give its rows away.

    Where its fingerprints tell rows apart, they decide. Otherwise the rule of its split does: an unchanged row that
    the rule sends to test was never learnt from.
    """
    changes = identity.changes(np.ones(len(split), bool))
    match = _match_with_live(live, identity, changes, len(split))
    can_tell = match.chance <= _MOST_BY_CHANCE
    if can_tell and not match.is_beyond_chance(match.learnt):
        learnt = match.learnt & ~match.held_out
        if not changes and live.info.dataset.split.by == "key":
            learnt &= ~_drawn_for_its_test(live, new_data, split, identity)
        return _Recognised(learnt, is_by_chance=True)
    if match.chance > _NEGLIGIBLE and not changes:
        if live.info.dataset.split.by == "key":
            tested = _drawn_for_its_test(live, new_data, split, identity)
            if not match.is_beyond_chance(match.learnt[tested]):
                return _Recognised(match.learnt & ~tested)
        elif not can_tell:
            return _Recognised(np.zeros(len(split), bool), is_blind=True)
    _require_recognisable(match, changes)
    return _Recognised(match.learnt, match)


def _require_recognisable(match: _Match, changes: dict[int, str]) -> None:
    """Raise Unfair if the unchanged columns would take too many new examples for old ones."""
    if match.chance > _MOST_BY_CHANCE:
        why = "; ".join(dict.fromkeys(changes.values())) or "rows have been changed"
        raise Unfair(f"{why}, and the other columns do not tell the live model's rows from new ones. {_REMEDY}")


def _in_groups_only_it_knows(live: TrainedModel, dataset: StoredDataset, split: Split) -> Flags:
    """Tell which test examples lie in a group that the live model learnt from, and the candidate did not.

    A group that both models learnt from, as the same customers in later months, favours neither.
    """
    group = live.info.dataset.split.group
    if not group or not (live.folder / GROUPS_FILE).is_file() or dataset.info.split.by == "time":
        return np.zeros(len(split), bool)
    known = np.isin(_groups(dataset.info, split, group), np.load(live.folder / GROUPS_FILE, allow_pickle=False))
    if dataset.info.split.by == "given":
        known &= ~_learnt_by_the_candidate(dataset, split, "groups")
    return known


# Keeping the mix of old and new examples


def _representative(
    live: TrainedModel, new_data: DatasetManifest, split: Split, identity: Identity, match: _Match | None, learnt: Flags
) -> Flags:
    """Choose the old examples that the live model was tested on, and as large a share of the new ones."""
    if match is None and live.info.dataset.split.by == "key":
        return _drawn_for_its_test(live, new_data, split, identity)
    match = match or _match_with_live(live, identity, {}, len(split))
    if match.chance > _MOST_BY_CHANCE:
        raise Unfair(
            "the live model learnt from some of the test examples, and the rest may not stand for the data. "
            "Split the data as it was split for the live model"
        )
    share = (match.held_out & ~learnt).sum() / (match.held_out | learnt).sum()
    return match.held_out | _thinned(split, share)


def _drawn_for_its_test(live: TrainedModel, new_data: DatasetManifest, split: Split, identity: Identity) -> Flags:
    """Tell which examples the rule of the live model's split sends to test."""
    live_data = live.info.dataset
    units = identity.keys
    if live_data.split.group and live_data.split.group in (new_data.split.group, *new_data.columns):
        groups = _groups(new_data, split, live_data.split.group)
        units = np.where(groups == 0, units, groups)
    is_split_alike = all(
        getattr(live_data.split, name) == getattr(new_data.split, name) for name in ("by", "group", "seed", "test_size")
    )
    if is_split_alike and (units == _units(split)).all():  # which also covers the rows of small classes
        return np.ones(len(split), bool)
    share = live_data.split.test_size or live_data.examples("test") / sum(map(live_data.examples, SPLITS))
    return drawn_for_test(units, share, live_data.split.seed)


def _groups(new_data: DatasetManifest, split: Split, name: str) -> Keys:
    """Return each example's group by the column `name`, and 0 where it has none."""
    if name == new_data.split.group:
        groups = split.array("groups")
        return np.where(groups == split.array("keys"), np.uint64(0), groups)
    return hash_cells(Column(name, "category").parse(split.rows([name]).to_series()))


def _units(split: Split) -> Keys:
    """Return what the split keeps together: each example's group, or without groups its key."""
    return split.array("groups" if split.has("groups") else "keys")


def _thinned(split: Split, share: float) -> Flags:
    """Choose a share of the examples at random, in whole groups, apart from the draw that chose the test split."""
    return np.asarray(mix(mix(_units(split)) + np.uint64(1)) / 2.0**64 < share)


# Matching row fingerprints

# A probe is a new example that is compared with every old one, to see which columns still agree.
_FEWEST_PROBES = 30
_MOST_PROBES = 200
_PROBE_CELLS = 2_000_000_000  # the comparisons that all probes together should stay under
_PATTERNS = 5  # how many of the commonest sets of agreeing columns are tried


def _match_with_live(live: TrainedModel, identity: Identity, changes: dict[int, str], examples: int) -> _Match:
    """Match the test examples with the live model's fingerprints, apart from the columns in `changes`."""
    if identity.fingerprints is None or not (live.folder / FINGERPRINTS_FILE).is_file():
        return _Match.blind(examples)
    ranges = identity.fingerprint_ranges or [BYTE_RANGE] * len(identity.fingerprints)
    stored = np.load(live.folder / FINGERPRINTS_FILE, mmap_mode="r")
    return _best_match(stored, identity.fingerprints, ranges, changes.keys())


def _best_match(
    stored: np.ndarray, fingerprints: np.ndarray, ranges: Sequence[int], changed: Collection[int]
) -> _Match:
    """_Match examples on all trusted columns, or on fewer if that finds clearly more of them.

    Args:
        stored: The earlier dataset's fingerprints, with each example's split as the last row.
        fingerprints: The new examples' fingerprints.
        ranges: For each column, how many values its fingerprints can have.
        changed: The positions of the columns that are known to have changed, which are not trusted.
    """
    trusted = tuple(column for column in range(len(fingerprints)) if column not in changed)
    best = _match_on_columns(stored, fingerprints, ranges, trusted)
    for columns in _agreeing_columns(stored, fingerprints, ranges, trusted):
        match = _match_on_columns(stored, fingerprints, ranges, columns)
        if match.excess > max(best.excess, 0) + match.noise(fingerprints.shape[1]):
            best = match
    return best


def _match_on_columns(
    stored: np.ndarray, fingerprints: np.ndarray, ranges: Sequence[int], columns: tuple[int, ...]
) -> _Match:
    """Find the new examples whose fingerprints in all of `columns` are those of an old example."""
    splits = np.asarray(stored[-1]).astype(np.int8)
    old = joined_fingerprints(stored, columns)
    new = joined_fingerprints(fingerprints, columns)
    learnt = np.isin(new, old[(splits != TEST) & (splits != UNUSED)])
    held_out = np.isin(new, old[splits == TEST])
    # A new example meets an old one as often as the old ones meet each other, and at least as often as the possible
    # fingerprints are taken.
    _, copies = np.unique(old, return_counts=True)
    meeting = 1 - np.count_nonzero(copies == 1) / len(old)
    taken = len(copies) / math.prod(ranges[column] for column in columns)
    return _Match(learnt, held_out, float(max(meeting, taken)))


def _agreeing_columns(
    stored: np.ndarray, fingerprints: np.ndarray, ranges: Sequence[int], trusted: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """Return the subsets of the trusted columns in which new examples most often agree with their nearest old ones."""
    old_examples = stored.shape[1]
    new_examples = fingerprints.shape[1]
    weights = {}
    for column in trusted:  # a rare value that agrees says more than a common one
        counts = np.bincount(stored[column], minlength=ranges[column])
        weights[column] = np.log2((old_examples + 1) / (counts + 1)).round()

    affordable = int(np.clip(_PROBE_CELLS // (old_examples * len(fingerprints)), _FEWEST_PROBES, _MOST_PROBES))
    probed = np.linspace(0, new_examples - 1, min(new_examples, affordable)).astype(int)
    patterns: Counter[tuple[int, ...]] = Counter()
    for probe in fingerprints[:, probed].T:
        scores = np.zeros(old_examples, np.uint16)
        for column in trusted:
            scores += (stored[column] == probe[column]) * np.uint16(weights[column][probe[column]])
        nearest = int(scores.argmax())
        agreeing = tuple(column for column in trusted if stored[column, nearest] == probe[column])
        patterns[agreeing] += 1

    common = [pattern for pattern, times in patterns.most_common(_PATTERNS) if times > 1]
    subsets = list(common)
    for leading in (common[:2], common[:3]):  # also what the commonest patterns share
        subsets.append(tuple(column for column in trusted if all(column in pattern for pattern in leading)))
    return [subset for subset in dict.fromkeys(subsets) if subset and subset != trusted]
