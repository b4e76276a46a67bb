"""Finding examples again by their marks, on whichever of those have not changed."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headrace.datasets.marks import joined_marks
from headrace.datasets.splits import TEST, UNUSED

_PROBES, _PROBE_CELLS = 200, 2_000_000_000
_PATTERNS = 4


@dataclass(frozen=True)
class Match:
    """Which examples have the marks of one that was learnt from, and of one that was tested on. Some have both."""

    learnt: NDArray[np.bool_]
    held_out: NDArray[np.bool_]
    chance: float  # that a new example is taken for an old one

    @classmethod
    def blind(cls, examples: int) -> "Match":
        """Without marks, any example may be one that was learnt."""
        return cls(np.ones(examples, bool), np.zeros(examples, bool), 1.0)

    @property
    def excess(self) -> float:
        """The share of examples that are found, beyond chance."""
        return float((self.learnt | self.held_out).mean()) - self.chance

    def noise(self, examples: int) -> float:
        """How far the share that is found by chance may stray from `chance`."""
        return 0.01 + 3 * math.sqrt(self.chance * (1 - self.chance) / examples)

    def is_beyond_chance(self, found: NDArray[np.bool_]) -> bool:
        return bool(len(found) and found.mean() > self.chance + self.noise(len(found)))


def best_match(stored: np.ndarray, marks: np.ndarray, ranges: Sequence[int], changed: Collection[int]) -> Match:
    """`stored` is the earlier dataset's, with its splits last. The marks at `changed` are not trusted."""
    usable = tuple(at for at in range(len(marks)) if at not in changed)
    best = _match(stored, marks, ranges, usable)
    for fewer in _agreements(stored, marks, ranges, usable):
        match = _match(stored, marks, ranges, fewer)
        if match.excess > max(best.excess, 0) + match.noise(marks.shape[1]):
            best = match
    return best


def _match(stored: np.ndarray, marks: np.ndarray, ranges: Sequence[int], chosen: tuple[int, ...]) -> Match:
    splits = np.asarray(stored[-1]).astype(np.int8)
    old = joined_marks(stored, chosen)
    new = joined_marks(marks, chosen)
    learnt = np.isin(new, old[(splits != TEST) & (splits != UNUSED)])
    held_out = np.isin(new, old[splits == TEST])
    # A new example meets an old one as often as the old ones meet each other, and at least as often as marks are taken.
    _, times = np.unique(old, return_counts=True)
    meeting = 1 - np.count_nonzero(times == 1) / len(old)
    taken = len(times) / math.prod(ranges[at] for at in chosen)
    return Match(learnt, held_out, float(max(meeting, taken)))


def _agreements(
    stored: np.ndarray, marks: np.ndarray, ranges: Sequence[int], usable: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """The sets of marks in which some examples most often agree with their nearest old ones."""
    rows = stored.shape[1]
    # A rare value that agrees says more than a common one.
    weights = {at: np.log2((rows + 1) / (np.bincount(stored[at], minlength=ranges[at]) + 1)).round() for at in usable}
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
