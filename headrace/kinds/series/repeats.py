"""Rows that repeat a time within a series. A few are corrections or copies, and many are several series in one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count
from headrace.kinds.series.cadence import DAY
from headrace.kinds.series.extents import run_starts
from headrace.kinds.series.timeline import moment_text
from headrace.kinds.table.features import date_parts

FEW_REPEATS = 0.02  # of the rows
_MONTHS_THAT_END_SUMMER_TIME = (3, 4, 10, 11)


@dataclass(frozen=True)
class Repeats:
    """The rows that were left out because another row of their series has their time."""

    rows: int = 0
    conflicts: int = 0  # those whose label differs from that of the row that was kept
    first_time: float = np.nan
    first_conflict: float = np.nan

    @classmethod
    def joined(cls, parts: Sequence["Repeats"]) -> "Repeats":
        return cls(
            sum(part.rows for part in parts),
            sum(part.conflicts for part in parts),
            next((part.first_time for part in parts if part.rows), np.nan),
            next((part.first_conflict for part in parts if part.conflicts), np.nan),
        )

    def are_many(self, rows: int) -> bool:
        """Return whether the conflicts among so many rows are too many to be corrections."""
        return self.conflicts > max(FEW_REPEATS * rows, min(3, rows / 5))

    def error(self, dated: bool, advice: str) -> HeadraceError:
        return HeadraceError(
            f"{count(self.conflicts, 'row')} repeat the time of another row with a different label, first at "
            f"{moment_text(self.first_conflict, dated)}. {advice}"
        )

    def warn(self, dated: bool) -> None:
        if self.rows:
            events.warn(
                f"{count(self.rows, 'row')} repeat the time of the row before, first at "
                f"{moment_text(self.first_time, dated)}. Of each time, only the last row with a label is used."
            )


def without_repeats(
    series: np.ndarray, times: np.ndarray, labels: np.ndarray, dated: bool
) -> tuple[np.ndarray, Repeats]:
    """Return a mask of the sorted rows to keep: of those with one series and time, the last that has a label."""
    repeats = np.append(False, (series[1:] == series[:-1]) & (times[1:] == times[:-1]))
    if dated:
        repeats[repeats] = ~_clock_may_repeat(times[repeats])
    if not repeats.any():
        return np.ones(len(times), bool), Repeats()
    rows = np.arange(len(times))
    moments = np.cumsum(~repeats) - 1
    has_label = ~np.isnan(labels)
    chosen = np.maximum.reduceat(rows + has_label * len(rows), run_starts(moments)) % len(rows)
    is_kept = rows == chosen[moments]
    conflicts = has_label & (labels != labels[chosen[moments]])
    first_time = times[repeats.argmax()]
    return is_kept, Repeats(int(repeats.sum()), int(conflicts.sum()), first_time, times[conflicts.argmax()])


def _clock_may_repeat(times: np.ndarray) -> np.ndarray:
    """Return which local times can occur twice, as summer time ends in the small hours of a Sunday."""
    parts = date_parts(times, "ymd")
    is_night = (times % DAY >= 3_600) & (times % DAY < 4 * 3_600)
    return np.asarray(is_night & (parts["weekday"] == 6) & np.isin(parts["month"], _MONTHS_THAT_END_SUMMER_TIME))
