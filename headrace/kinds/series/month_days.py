"""Rules that give one day in each month, such as the 30th, the last working day or the second Tuesday."""

from functools import cache
from typing import Literal

import numpy as np

from headrace.datasets.manifest import Record

_EVERY_DAY = "1111111"
_WORKING_DAYS = "1111100"
_HOLIDAY_SHARE = 0.3  # of the dates, which holidays may have moved off their rule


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


def find_month_days(dates: np.ndarray, in_a_month: int) -> tuple[list[MonthDay], float]:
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


def month_day_by_series(recent: np.ndarray, usual: list[MonthDay]) -> list[tuple[MonthDay, np.ndarray]]:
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


def nearest_month_day(rules: list[MonthDay], dates: np.ndarray) -> np.ndarray:
    """Return the position of the rules' nearest date to each date, counted from January 1970."""
    months = dates.astype("datetime64[M]")
    nearby = [rule.in_months(months + shift) for shift in (-1, 0, 1) for rule in rules]
    nearest = np.abs(np.array(nearby) - dates).argmin(axis=0)
    return np.asarray((months.astype(np.int64) - 1) * len(rules) + nearest)


def month_day_at(rules: list[MonthDay], positions: np.ndarray) -> np.ndarray:
    """Return the dates at the positions that `nearest_month_day` counts."""
    months, which = np.divmod(positions, len(rules))
    return np.asarray(np.choose(which, [rule.in_months(months.astype("datetime64[M]")) for rule in rules]))
