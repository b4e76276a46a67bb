"""Counts of what a column of new data holds, which can be added up over blocks."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from headrace.errors import listing
from headrace.kinds.table.ranges import NumberRange

MOST_KEPT = 1_000  # different texts in a tally


@dataclass
class Tally:
    """Each cell is filled, blank, or one of the `strays`, which cannot be read as the column's type."""

    filled: int = 0
    blank: int = 0
    strays: Counter[str] = field(default_factory=Counter)

    # Categories
    unseen: Counter[str] = field(default_factory=Counter)
    respelt: dict[str, str | None] = field(default_factory=dict)

    # Numbers
    factor: float | None = None  # that turns percentages into fractions, or the reverse
    outside: int = 0
    far_out: int = 0
    nonzero: int = 0
    log_sizes: float = 0  # the sum of the logarithms of their sizes
    largest: float = 0

    # Texts
    texts: int = 0  # those that were looked into
    foreign: int = 0  # of them, without a known word

    def count_numbers(self, numbers: np.ndarray, usual: NumberRange) -> None:
        """Count numbers, of which none is missing."""
        self.outside += int(np.count_nonzero(usual.is_outside(numbers)))
        self.far_out += int(np.count_nonzero(usual.is_far_out(numbers)))
        sizes = np.abs(numbers[numbers != 0])
        self.nonzero += len(sizes)
        self.log_sizes += float(np.log(sizes).sum())
        self.largest = max(self.largest, float(sizes.max(initial=0)))

    def add(self, later: "Tally") -> None:
        """Add the counts of a later block."""
        self.filled += later.filled
        self.blank += later.blank
        for counter, more in ((self.strays, later.strays), (self.unseen, later.unseen)):
            for text, times in more.items():  # exact in total, and bounded in its keys
                counter[text if text in counter or len(counter) < MOST_KEPT else next(iter(counter))] += times
        if len(self.respelt) < 10:
            self.respelt |= later.respelt
        self.outside += later.outside
        self.far_out += later.far_out
        self.nonzero += later.nonzero
        self.log_sizes += later.log_sizes
        self.largest = max(self.largest, later.largest)
        self.texts += later.texts
        self.foreign += later.foreign


def commonest(counter: Counter[str]) -> str:
    """The three commonest texts, for a message."""
    return listing((repr(text) for text, _ in counter.most_common(3)), 3)
