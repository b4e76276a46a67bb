"""How a series' times follow one another, and so which come next.

A step may have a fixed length, skip the same parts of each week, or fall on a day of the month that a rule gives, such
as the 30th, the last working day or the second Tuesday.
"""

from functools import cache
from typing import Literal

import numpy as np
import polars as pl

from headrace.datasets.manifest import Record
from headrace.engines.blocks import uniform_from

DAY = 86_400  # seconds
WEEK = 7 * DAY
MONTH = 30.436875 * DAY

_EVERY_DAY = "1111111"
_WORKING_DAYS = "1111100"
_HOLIDAY_SHARE = 0.3  # of the dates, which holidays may have moved off their rule
_MONDAY = 4 * DAY
_SUMMER_TIME = 3_600  # seconds by which a local time of day comes earlier in UTC
_FINEST_PATTERN = 60  # seconds
_EVEN = 0.9
_FEW_OFF_PHASE = 0.001  # of the rows
_HAS_STEPS = 0.6  # of times that come at random, a third lie about one usual step apart
_REPEATS_OF_A_PATTERN = 3
_PAIRS_TO_TELL_A_STEP = 5
_ROWS_LOOKED_AT = 200_000


class MonthDay(Record):
    """The `day`th of the days that are counted. The 31st is the last day of a shorter month."""

    day: int  # a negative one counts from the end, where -1 is the last
    counted: str = _EVERY_DAY  # a digit for each day from Monday, as in NumPy's `weekmask`
    roll: Literal["preceding", "following", "modifiedfollowing"] | None = None  # how it moves off a weekend

    def in_months(self, months: np.ndarray) -> np.ndarray:
        """Return the rule's date in each of the months."""
        first = months.astype("datetime64[D]")
        last = (months + 1).astype("datetime64[D]") - 1
        if self.day > 0:
            dates = np.minimum(np.busday_offset(first, self.day - 1, "following", self.counted), last)
        else:
            dates = np.busday_offset(last, self.day + 1, "preceding", self.counted)
        if self.roll:
            dates = np.busday_offset(dates, 0, self.roll)
        return np.asarray(dates)

    def gives(self, dates: np.ndarray) -> np.ndarray:
        """Return whether the rule gives each date. A weekend can push a date into a neighbouring month."""
        months = dates.astype("datetime64[M]")
        return np.asarray((self.in_months(months[:, None] + np.arange(-1, 2)) == dates[:, None]).any(axis=1))


class Cadence(Record):
    """The steps of a series in time."""

    step: float  # in seconds, if the times are dates
    months: int = 0  # where a step is whole months
    month_days: list[MonthDay] = []  # on which the steps fall, if there are one or two in a month
    phases: list[float] = []  # where the same steps are absent each week: the others, in seconds from Monday
    even: float = 1.0  # the share of rows that come one step after the row before
    is_shared: bool = False  # whether it is known that no series has a step or a week of its own
    # A step without a row takes the label of so many steps before. With 0, windows count rows and run across gaps.
    fill_lag: int = 0

    @property
    def has_steps(self) -> bool:
        """Whether the times keep to the steps, although many steps may have no row."""
        return self.even >= _HAS_STEPS

    @property
    def is_even(self) -> bool:
        """Whether the rows of a window lie one step apart, or nearly all do."""
        return self.even >= _EVEN or self.fill_lag > 0

    def steps_between(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Return the number of steps from each earlier time to the later one."""
        if self.phases:
            return np.asarray(self._position(later) - self._position(earlier))
        return np.asarray(np.round((later - earlier) / self.step).astype(np.int64))

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the times so many steps later, or earlier if `steps` is negative."""
        if self.phases:
            positions = self._position(times)
            offsets = times - self._time_at(positions)
            clock_changes = np.where(np.abs(offsets) == self._leeway, offsets, 0)
            return np.asarray(self._time_at(positions + steps) + clock_changes)
        if self.month_days:
            positions = _nearest_month_day(self.month_days, _dates(times)) + steps * max(self.months, 1)
            return np.asarray(_month_day_at(self.month_days, positions).astype(np.int64) * DAY + times % DAY)
        return np.asarray(times + steps * self.step)

    def by_series(self, recent: np.ndarray) -> list[tuple["Cadence", np.ndarray]]:
        """Return each cadence that some series have, with a mask of them, since each may have its own day of the month.

        `recent` is series × times, the latest last, with NaN where a series has fewer.
        """
        if not self.months:
            return [(self, np.ones(len(recent), bool))]
        dates = np.where(np.isnan(recent), np.datetime64("NaT"), _dates(np.nan_to_num(recent)))
        rules = _month_day_by_series(dates, self.month_days)
        return [(self.model_copy(update={"month_days": [rule]}), chosen) for rule, chosen in rules]

    def series_with_other_step(self, times: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Return the series whose sorted rows all lie the same number of steps apart, and more than one."""
        inside = np.flatnonzero(series[1:] == series[:-1])
        steps = self.steps_between(times[inside], times[inside + 1])
        pairs = pl.DataFrame({"series": series[inside], "steps": steps})
        is_other = (pl.len() >= _PAIRS_TO_TELL_A_STEP) & (pl.min("steps") > 1) & (pl.n_unique("steps") == 1)
        return pairs.group_by("series", maintain_order=True).agg(other=is_other).filter("other")["series"].to_numpy()

    @property
    def _leeway(self) -> int:
        """How far a row may lie from its phase: days that have a time zone move with summer time."""
        return _SUMMER_TIME if self.step >= DAY else 0

    def _time_at(self, positions: np.ndarray) -> np.ndarray:
        weeks, phase = np.divmod(positions, len(self.phases))
        return np.asarray(_MONDAY + weeks * WEEK + np.array(self.phases)[phase])

    def _position(self, times: np.ndarray) -> np.ndarray:
        weeks, within = np.divmod(times + self._leeway - _MONDAY, WEEK)
        return np.asarray(weeks.astype(np.int64) * len(self.phases) + np.searchsorted(self.phases, within, "right") - 1)


def neighbouring_times(times: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the earlier and the later time of each two neighbouring rows of a series, where time goes forward."""
    inside = np.flatnonzero((series[1:] == series[:-1]) & (times[1:] > times[:-1]))
    return times[inside], times[inside + 1]


def find_cadence(times: np.ndarray, series: np.ndarray, dated: bool) -> Cadence | None:
    """Return the cadence of times that are sorted within each series, or None if no series has two."""
    earlier, later = neighbouring_times(times, series)
    if not len(earlier):
        return None

    def evenness(cadence: Cadence) -> float:
        return float((cadence.steps_between(earlier, later) == 1).mean())

    step = float(np.quantile(later - earlier, 0.5, method="lower"))
    cadence = Cadence(step=step)
    if dated and step > WEEK:
        fixed_share = float(((later - earlier) % step == 0).mean())
        cadence = _by_the_month(times, step, fixed_share) or cadence
    elif dated and _FINEST_PATTERN <= step < WEEK:
        weekly = Cadence(step=step, phases=_weekly_phases(times, step))
        if evenness(weekly) > evenness(cadence):
            cadence = weekly
    has_longer_weeks = cadence.phases and np.mean(cadence.steps_between(earlier, later) < 1) > _FEW_OFF_PHASE
    is_shared = not (has_longer_weeks or len(cadence.series_with_other_step(times, series)))
    return cadence.model_copy(update={"even": evenness(cadence), "is_shared": is_shared})


def _by_the_month(times: np.ndarray, step: float, fixed_share: float) -> Cadence | None:
    """Return a cadence of months or half months, unless a fixed step, such as 14, 28 or 30 days, fits better."""
    if 13 * DAY <= step <= 17 * DAY:
        month_days, share = _find_month_days(_dates(times), 2)
        return Cadence(step=MONTH / 2, month_days=month_days) if share > fixed_share else None
    months = round(step / MONTH)
    if step < 28 * DAY or abs(step - months * MONTH) > 7 * DAY:
        return None
    month_days, share = _find_month_days(_dates(times), 1)
    if fixed_share >= _EVEN and fixed_share > share:
        return None
    return Cadence(step=months * MONTH, months=months, month_days=month_days)


def _weekly_phases(times: np.ndarray, step: float) -> list[float]:
    """Return the times of the week at which there are rows, or none if those are evenly spread or do not repeat."""
    if step >= DAY:
        times = _in_winter_time(times)
    if np.ptp(times) >= _REPEATS_OF_A_PATTERN * WEEK:
        phases = _usual((times - _MONDAY) % WEEK)
    else:  # too few weeks to compare, so all open days are taken to have the same hours
        days = np.arange(times.min() // DAY, times.max() // DAY + 1)
        weekdays_passed = (days * DAY - _MONDAY) % WEEK // DAY
        weekdays_seen = (times - _MONDAY) % WEEK // DAY
        closed = [day for day in (5, 6) if day in weekdays_passed and day not in weekdays_seen]
        phases = (np.setdiff1d(np.arange(7), closed)[:, None] * DAY + _usual(times % DAY)).ravel()
    if len(phases) < 2 or np.isin((times - _MONDAY) % WEEK, phases).mean() < _EVEN:
        return []
    distances = np.diff(phases, append=phases[0] + WEEK)
    if distances.max() < 1.2 * distances.min() or distances.min() < step / 3:
        return []
    return list(phases.tolist())


def _in_winter_time(times: np.ndarray) -> np.ndarray:
    """Move the times that come an hour earlier in their day than others do, as days with a zone do in summer."""
    later = times + _SUMMER_TIME
    return np.where(np.isin(later % DAY, times % DAY), later, times)


def _usual(phases: np.ndarray) -> np.ndarray:
    """Return the different phases that occur about as often as the commonest."""
    distinct, counts = np.unique(phases, return_counts=True)
    if counts.max() < _REPEATS_OF_A_PATTERN:
        return distinct[:0]
    return np.asarray(distinct[counts >= counts.max() / 4])


def sample_for_cadence(times: np.ndarray, series: np.ndarray, start: int, rows: int) -> np.ndarray:
    """Return times and series for `find_cadence`, from those of the sorted rows that begin at `start`.

    Where the table has many `rows`, only some pairs of neighbours are taken, each as a series of its own.
    """
    share = _ROWS_LOOKED_AT / rows
    if share >= 1:
        return np.array([times, series])
    is_pair = np.diff(series) == 0
    pairs = np.flatnonzero((uniform_from(start, len(is_pair)) < share / 2) & is_pair)
    return np.array([times[pairs[:, None] + np.arange(2)].ravel(), np.repeat(start + pairs, 2)])


def _dates(times: np.ndarray) -> np.ndarray:
    return np.asarray((times // DAY).astype(np.int64).astype("datetime64[D]"))


# Days of the month


@cache
def _rules() -> list[MonthDay]:
    """Return every rule that is tried. Of those that fit equally well, the earliest in this list is taken."""
    days = range(1, 32)
    rules = [MonthDay(day=day) for day in (-1, *days)]
    rules += [MonthDay(day=day, counted=_WORKING_DAYS) for day in (-1, 1)]
    for weekday in range(7):
        counted = "0" * weekday + "1" + "0" * (6 - weekday)
        rules += [MonthDay(day=day, counted=counted) for day in (1, 2, 3, -1, 4, -2)]
    rules += [MonthDay(day=day, roll="preceding") for day in days]
    rules += [MonthDay(day=day, roll="following") for day in days]
    rules += [MonthDay(day=day, roll="modifiedfollowing") for day in range(27, 31)]
    rules += [MonthDay(day=day) for day in range(-2, -6, -1)]
    rules += [MonthDay(day=day, counted=_WORKING_DAYS) for day in (*range(2, 16), *range(-2, -6, -1))]
    return rules


def _find_month_days(dates: np.ndarray, in_a_month: int) -> tuple[list[MonthDay], float]:
    """Return the rules that give most of the dates, in their order in a month, and the share that they give.

    No rules are returned if too few dates follow them.
    """
    distinct, unexplained = np.unique(dates, return_counts=True)
    is_given = np.array([rule.gives(distinct) for rule in _rules()])
    rules = []
    for _ in range(in_a_month):
        best = int((is_given @ unexplained).argmax())
        rules.append(_rules()[best])
        unexplained = np.where(is_given[best], 0, unexplained)
    share = 1 - float(unexplained.sum()) / len(dates)
    if share < 1 - _HOLIDAY_SHARE:
        return [], 0.0
    any_month = distinct[:1].astype("datetime64[M]")
    return sorted(rules, key=lambda rule: rule.in_months(any_month)[0]), share


def _month_day_by_series(recent: np.ndarray, usual: list[MonthDay]) -> list[tuple[MonthDay, np.ndarray]]:
    """Return each rule that some series follow, with a mask of those series.

    `recent` is series × dates, the latest last, with NaT where a series has fewer. A series keeps the `usual` rule
    unless another fits it better than holidays can explain.
    """
    distinct, places = np.unique(recent, return_inverse=True)
    places = places.reshape(recent.shape)
    weights = np.where(np.isnat(recent), 0.0, 1.0)
    weights[:, -1] += 0.01  # the latest date settles a tie
    rules = [*usual, *_rules()]
    best_scores = np.full(len(recent), -1.0)
    best = np.zeros(len(recent), np.int64)
    for number, rule in enumerate(rules):
        scores = (rule.gives(distinct)[places] * weights).sum(axis=1)
        if number < len(usual):
            scores += _HOLIDAY_SHARE * weights.sum(axis=1)
        best[scores > best_scores] = number
        best_scores = np.maximum(best_scores, scores)
    return [(rules[number], best == number) for number in np.unique(best)]


def _nearest_month_day(rules: list[MonthDay], dates: np.ndarray) -> np.ndarray:
    """Return the position of the rules' nearest date to each date, counted from January 1970."""
    months = dates.astype("datetime64[M]")
    nearby = [rule.in_months(months + shift) for shift in (-1, 0, 1) for rule in rules]
    nearest = np.abs(np.array(nearby) - dates).argmin(axis=0)
    return np.asarray((months.astype(np.int64) - 1) * len(rules) + nearest)


def _month_day_at(rules: list[MonthDay], positions: np.ndarray) -> np.ndarray:
    """Return the dates at the positions that `_nearest_month_day` counts."""
    months, which = np.divmod(positions, len(rules))
    return np.asarray(np.choose(which, [rule.in_months(months.astype("datetime64[M]")) for rule in rules]))
