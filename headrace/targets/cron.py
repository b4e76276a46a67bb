"""A five-field cron expression in the terms that each platform's dialect is written from, and changes of the clocks.

An expression is translated exactly, or not at all.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from cronsim import CronSim

# Names mean the same everywhere; the numbers do not.
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_DAYS_AHEAD = 5 * 366
_QUARTER = timedelta(minutes=15)  # every offset from UTC is a multiple of this


@dataclass(frozen=True)
class CronFields:
    """A cron expression as plain lists and ranges, since steps and stars are where the dialects differ."""

    minutes: str
    hours: str
    days: str
    months: str
    weekdays: list[int]  # empty for every day

    @property
    def weekday_names(self) -> str:
        """The field for the days of the week, by their names."""
        return cron_field(self.weekdays, range(7), _DAYS) if self.weekdays else "*"

    @property
    def plain(self) -> str:
        """The expression in the usual five fields."""
        return f"{self.minutes} {self.hours} {self.days} {self.months} {self.weekday_names}"


def read_cron(expression: str) -> CronFields:
    """Read a cron expression. Raise ValueError for one that no platform can say."""
    cron = CronSim(expression, datetime.now())
    days = [day for day in cron.days if isinstance(day, int) and day > 0]
    plain_weekdays = [day for day in cron.weekdays if isinstance(day, int)]
    if len(days) < len(cron.days) or len(plain_weekdays) < len(cron.weekdays):
        raise ValueError("L and # are not translated. Use plain days.")
    weekdays = sorted({day % 7 for day in plain_weekdays})
    every_day = len(days) == 31
    every_weekday = len(weekdays) == 7
    if cron.day_and and not (every_day or every_weekday):
        raise ValueError("it fires only when both day fields match, which the platform cannot say.")
    if not cron.day_and and (every_day or every_weekday):  # either field will do, and one always does
        every_day = every_weekday = True
    return CronFields(
        cron_field(_numbers(cron.minutes), range(60)),
        cron_field(_numbers(cron.hours), range(24)),
        "*" if every_day else cron_field(days, range(1, 32)),
        cron_field(_numbers(cron.months), range(1, 13)),
        [] if every_weekday else weekdays,
    )


def _numbers(field: Iterable[object]) -> list[int]:
    return [int(str(value)) for value in field]


def cron_field(values: Sequence[int], whole: range, names: Sequence[str] = ()) -> str:
    """Write a field's values as a list of ranges, or as * if they are the `whole` of them."""
    if len(values) == len(whole):
        return "*"
    words = []
    for _, pairs in groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0]):
        run = [names[value] if names else str(value) for _, value in pairs]
        words += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(words)


def same_clock(first: str, second: str) -> bool:
    """Say whether two time zones show the same time for the years ahead."""
    now = datetime.now(UTC)
    return first == second or _offsets(ZoneInfo(first), now) == _offsets(ZoneInfo(second), now)


def _offsets(zone: ZoneInfo, start: datetime) -> dict[datetime, timedelta | None]:
    """Give a zone's offset from UTC at the start, and after each change of its clocks."""
    moments = [start, *_clock_changes(zone, start)]
    return {moment: _offset(zone, moment) for moment in moments}


def first_unsteady_tick(expression: str, timezone: str) -> datetime | None:
    """Find a time of day that the expression names, and that a change of the clocks leaves out or repeats."""
    if expression.split()[1] == "*":
        return None
    zone = ZoneInfo(timezone)
    for change in _clock_changes(zone, datetime.now(UTC)):
        on_old_clock = (change - _QUARTER).astimezone(zone).replace(tzinfo=None) + _QUARTER
        on_new_clock = change.astimezone(zone).replace(tzinfo=None)
        start, end = sorted((on_old_clock, on_new_clock))
        tick = next(CronSim(expression, start - timedelta(seconds=1)), end)
        if tick < end:
            return tick
    return None


def _clock_changes(zone: ZoneInfo, start: datetime) -> Iterator[datetime]:
    """Give each moment of the years ahead at which a zone's clocks change. No zone changes them twice in a day."""
    day = start.replace(minute=0, second=0, microsecond=0)
    for _ in range(_DAYS_AHEAD):
        next_day = day + timedelta(days=1)
        if _offset(zone, day) != _offset(zone, next_day):
            moment = day
            while _offset(zone, moment) == _offset(zone, day):
                moment += _QUARTER
            yield moment
        day = next_day


def _offset(zone: ZoneInfo, moment: datetime) -> timedelta | None:
    return moment.astimezone(zone).utcoffset()
