"""Where each series lies among sorted rows, and how much of it is history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Extents:
    """Each array has a value for each series."""

    numbers: np.ndarray
    begins: np.ndarray
    history: np.ndarray  # its rows up to the last label
    lengths: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, is_future: np.ndarray) -> "Extents":
        begins = run_starts(series)
        history = np.add.reduceat(~is_future, begins, dtype=np.int64)
        return cls(series[begins], begins, history, np.diff(begins, append=len(series)))

    @classmethod
    def joined(cls, parts: Sequence["Extents"]) -> "Extents":
        """Of consecutive rows. A label in a later part makes all before it history."""
        numbers = np.concatenate([each.numbers for each in parts])
        firsts = run_starts(numbers)
        begins = np.concatenate([each.begins for each in parts])[firsts]
        ends = np.concatenate([np.where(each.history, each.ends, 0) for each in parts])
        lengths = np.add.reduceat(np.concatenate([each.lengths for each in parts]), firsts)
        return cls(numbers[firsts], begins, np.maximum(np.maximum.reduceat(ends, firsts) - begins, 0), lengths)

    def moved(self, offset: int) -> "Extents":
        return replace(self, begins=self.begins + offset)

    @property
    def ends(self) -> np.ndarray:
        """The row after each one's history."""
        return np.asarray(self.begins + self.history)

    @property
    def future(self) -> np.ndarray:
        return np.asarray(self.lengths - self.history)

    def last_label_time(self, times: np.ndarray) -> float:
        """Return the latest time at which a series' history ends, given each row's time."""
        return float(times[self.ends[self.history > 0] - 1].max(initial=-np.inf))

    def end_of_future(self, row: int) -> int:
        """Return where that row's series ends, or 0 if its history goes on after the row."""
        at = np.searchsorted(self.begins, row, "right") - 1
        return 0 if self.has_label_after(row) else int(self.begins[at] + self.lengths[at])

    def has_label_after(self, row: int) -> bool:
        """In that row's series."""
        at = np.searchsorted(self.begins, row, "right") - 1
        return bool(self.begins[at] + self.history[at] > row + 1)


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])


def after_last_label(series: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rows at the end of each series whose label is blank. They are its future, and not its history."""
    rows = np.arange(len(series))
    ends = np.append(np.flatnonzero(np.diff(series)), len(series) - 1)
    next_label = np.minimum.accumulate(np.where(np.isnan(values), len(series), rows)[::-1])[::-1]
    return np.asarray(next_label > ends[np.searchsorted(ends, rows)])
