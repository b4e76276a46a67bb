"""How a series' times follow one another, and so which come next."""

import numpy as np

from headrace.datasets.manifest import Record
from headrace.engines.blocks import uniform_from

DAY, WEEK, MONTH = 86_400, 604_800, 30.436875 * 86_400
_MONDAY = 4 * DAY
_FINEST_PATTERN = 300  # seconds
_EVEN = 0.9
_ROWS_LOOKED_AT = 200_000


class Cadence(Record):
    step: float  # in seconds, if the times are dates
    months: int = 0  # where a step is whole months
    month_ends: bool = False
    phases: list[float] = []  # where the same steps are absent each week: the others, in seconds from Monday
    even: float = 1.0  # the share of rows that come one step after the row before

    @property
    def is_even(self) -> bool:
        return self.even >= _EVEN

    def steps_between(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        if self.phases:
            return np.asarray(self._position(later) - self._position(earlier))
        return np.asarray(np.round((later - earlier) / self.step).astype(np.int64))

    def following(self, last: np.ndarray, steps: int) -> np.ndarray:
        """The next times after each of `last`, as len(last) × steps."""
        ahead = np.arange(1, steps + 1)
        if self.phases:
            weeks, at = np.divmod(self._position(last)[:, None] + ahead, len(self.phases))
            return np.asarray(_MONDAY + weeks * WEEK + np.array(self.phases)[at])
        if not self.months:
            return np.asarray(last[:, None] + ahead * self.step)
        month = _months(last)[:, None]
        coming, clock = month + ahead * self.months, last[:, None] % DAY
        last_days = _seconds(coming + 1) - DAY + clock
        same_days = _seconds(coming) + last[:, None] - _seconds(month)
        return np.asarray(last_days if self.month_ends else np.minimum(last_days, same_days))

    def _position(self, times: np.ndarray) -> np.ndarray:
        weeks, within = np.divmod(times - _MONDAY, WEEK)
        return np.asarray(weeks.astype(np.int64) * len(self.phases) + np.searchsorted(self.phases, within, "right") - 1)


def find_cadence(times: np.ndarray, series: np.ndarray, dated: bool) -> Cadence | None:
    """`times` is sorted within each series."""
    inside = np.flatnonzero((series[1:] == series[:-1]) & (times[1:] > times[:-1]))
    if not len(inside):
        return None
    earlier, later = times[inside], times[inside + 1]
    found = Cadence(step=float(np.quantile(later - earlier, 0.5, method="lower")))
    if dated and found.step >= 28 * DAY and not np.isin(later - earlier, [28 * DAY, 56 * DAY]).all():
        months, ends = round(found.step / MONTH), bool((_months(times + DAY) != _months(times)).all())
        found = Cadence(step=months * MONTH, months=months, month_ends=ends)
    elif dated and _FINEST_PATTERN <= found.step <= DAY and not WEEK % found.step and np.ptp(times) >= 3 * WEEK:
        phases, counts = np.unique((times - _MONDAY) % WEEK, return_counts=True)
        usual = counts >= max(2, counts.max() / 4)
        if 1 < usual.sum() < WEEK / found.step and counts[usual].sum() >= _EVEN * len(times):
            found = Cadence(step=found.step, phases=phases[usual].tolist())
    return found.model_copy(update={"even": float((found.steps_between(earlier, later) == 1).mean())})


def sample_for_cadence(times: np.ndarray, series: np.ndarray, start: int, rows: int) -> np.ndarray:
    """Times and series, from a stretch of so many sorted `rows`. Of many rows it takes pairs, each as a series."""
    if (share := _ROWS_LOOKED_AT / rows) >= 1:
        return np.array([times, series])
    steps = np.diff(series) == 0
    pairs = np.flatnonzero((uniform_from(start, len(steps)) < share / 2) & steps)
    return np.array([times[pairs[:, None] + np.arange(2)].ravel(), np.repeat(start + pairs, 2)])


def _months(times: np.ndarray) -> np.ndarray:
    return np.asarray(np.floor(times).astype(np.int64).astype("datetime64[s]"), "datetime64[M]")


def _seconds(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[s]").astype(np.float64)
