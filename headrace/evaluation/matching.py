"""Finding examples again by their marks, on whichever of those have not changed."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headrace.datasets.keys import Keys, mix
from headrace.datasets.splits import TEST, UNUSED

_PROBES, _PROBE_CELLS = 200, 2_000_000_000
_PATTERNS = 4


@dataclass(frozen=True)
class Match:
    learnt: NDArray[np.bool_]
    held_out: NDArray[np.bool_]  # in the earlier dataset, and not learnt from
    chance: float  # that a new example is taken for an old one

    @property
    def noise(self) -> float:
        return 0.01 + 3 * math.sqrt(self.chance * (1 - self.chance) / len(self.learnt))

    @property
    def excess(self) -> float:
        """The share of examples that are found, beyond chance."""
        return float((self.learnt | self.held_out).mean()) - self.chance


def best_match(stored: np.ndarray, marks: np.ndarray, changed: Collection[int]) -> Match:
    """`stored` is the earlier dataset's, with its splits last. The marks at `changed` are not trusted."""
    splits = np.asarray(stored[-1]).view(np.int8)
    usable = tuple(at for at in range(len(marks)) if at not in changed)
    best = _match(stored, splits, marks, usable)
    for fewer in _agreements(stored, marks, usable):
        match = _match(stored, splits, marks, fewer)
        best = match if match.excess > max(best.excess, 0) + match.noise else best
    return best


def _match(stored: np.ndarray, splits: np.ndarray, marks: np.ndarray, chosen: tuple[int, ...]) -> Match:
    old, new = _joined(stored, chosen), _joined(marks, chosen)
    learnt = np.isin(new, old[(splits != TEST) & (splits != UNUSED)])
    # Rows that are equal in every mark are copies of one example. Others that meet here do so by chance.
    _, firsts = np.unique(_joined(stored, tuple(range(len(marks)))), return_index=True)
    _, times = np.unique(old[firsts], return_counts=True)
    # With a mark or two, as a table of only text has, even the old rows that differ cannot be told apart.
    chance = max(1 - np.count_nonzero(times == 1) / len(firsts), len(times) / 256 ** len(chosen))
    return Match(learnt, np.isin(new, old[splits == TEST]) & ~learnt, float(chance))


def _joined(marks: np.ndarray, chosen: tuple[int, ...]) -> Keys:
    keys = np.zeros(marks.shape[1], np.uint64)
    for at in chosen:
        keys = mix(keys + marks[at])
    return keys


def _agreements(stored: np.ndarray, marks: np.ndarray, usable: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The sets of marks in which some examples most often agree with their nearest old ones."""
    rows = stored.shape[1]
    # A rare value that agrees says more than a common one.
    weights = {at: np.log2((rows + 1) / (np.bincount(stored[at], minlength=256) + 1)).round() for at in usable}
    number = min(marks.shape[1], int(np.clip(_PROBE_CELLS // (rows * len(marks)), 30, _PROBES)))
    patterns: Counter[tuple[int, ...]] = Counter()
    for probe in marks[:, np.linspace(0, marks.shape[1] - 1, number).astype(int)].T:
        scores = np.zeros(rows, np.uint16)
        for at in usable:
            scores += (stored[at] == probe[at]) * np.uint16(weights[at][probe[at]])
        nearest = int(scores.argmax())
        patterns[tuple(at for at in usable if stored[at, nearest] == probe[at])] += 1
    common = [pattern for pattern, times in patterns.most_common(_PATTERNS + 1) if times > 1]
    shared = [tuple(at for at in usable if all(at in each for each in common[:first])) for first in (2, 3)]
    return [each for each in dict.fromkeys([*common, *shared]) if each and each != usable]
