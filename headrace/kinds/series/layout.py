"""What a table's columns are to a forecast: the time, the group that tells series apart, and what is known ahead.

`Layout` finds the time and the group from the table's first rows. The functions after it settle which columns a model
may see for the steps that it forecasts: the `known` ones, and none that gives the label away.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.columns import Column
from headrace.formats.tables.names import find_column
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.spelling import parse_dates
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.cadence import DAY, find_cadence
from headrace.kinds.series.manifest import Window
from headrace.kinds.series.ordering import FEW_REPEATS
from headrace.kinds.series.timeline import COMPACT, is_dated, moments, time_parts
from headrace.kinds.table.features import Feature
from headrace.kinds.table.leaks import LeakRule, check_known_columns
from headrace.kinds.table.roles import Roles, first_rows

FILE_ORDER = "none"  # as `time`
_FEWEST_IN_A_SERIES = 10  # rows
_TO_KEEP_ORDER = f"To take the rows in file order as one series, set `time` to {FILE_ORDER}."

_YEAR = r"(fiscal.?|calendar.?)?year|yr|jahr|jaar|a[nñ]o|anno|ann[eé]e"
_PART_OF_A_YEAR = r"month|mon|mnth|week|wk|quarter|qtr"
_DAY = r"day"
_HOUR = r"h|hr|hh|he|hour(.?(of.?day|ending|beginning))?|stunde|heure|hora|ora|uur"
_COUNTER = rf"t|ts|ds|time.?(stamp|step|idx|index)?|unix.?(time)?|epoch|date|day|week|month|step|period|{_YEAR}"
_UNIX_TIME = r".*(time|date).*|.*_(at|ts)"
_OF_TIME = re.compile(
    r"(?i)year|^yr|month|mnth|quarter|week|^wk|day|^dow|hour|^hr|minute|^min$|^sec|time|period|slot|interval|shift|"
    r"season|step|^seq"
)
_OF_A_SERIES = re.compile(
    r"(?i)(^|[^a-z])(series|store|shop|product|item|sku|sensor|device|station|site|meter|city|country|region|ticker|"
    r"symbol|customer|unique.id)(.?(id|name|nbr|no|code))?$"
)
_MOSTLY = 0.9
_FEWEST_APART = 0.7  # of events. Two series on one clock have half as many times as rows
_FEWEST_TO_SEPARATE = 5  # repeated rows. Fewer can differ in some column by chance
_EARLIEST_UNIX_TIME = 1e8
_CENTURY = 36_525 * DAY
_MOST_PAIRED = 8
_ROWS_COMPARED = 2_000
_FEWEST_LABELS = 30  # different ones. With fewer, a column may match them by a cycle or by chance


@dataclass(frozen=True)
class _Timing:
    """Columns that may be the time, and how the rows lie in it. The arrays are by series, and then in file order."""

    names: list[str]
    parts: list[str]
    times: np.ndarray
    series: np.ndarray
    labels: np.ndarray
    rows: np.ndarray  # their places in the sample

    @property
    def dated(self) -> bool:
        return is_dated(self.parts)

    @property
    def name(self) -> str:
        return f"the time in {listing(map(repr, self.names))}"

    @cached_property
    def by_time(self) -> np.ndarray:
        return np.lexsort((self.times, self.series))

    @cached_property
    def distinct(self) -> int:
        """How many different times the series have, in all."""
        return pl.DataFrame([self.series, self.times], orient="col").n_unique()

    @property
    def repeats(self) -> bool:
        return len(self.times) - self.distinct > max(3, FEW_REPEATS * len(self.times))

    @cached_property
    def falling_share(self) -> float:
        """The share of the changes of time, from a row to the next, that go back."""
        changes = np.diff(self.times)[np.diff(self.series) == 0]
        return int((changes < 0).sum()) / max(1, int((changes != 0).sum()))

    @property
    def is_nearly_sorted(self) -> bool:
        """Whether nearly all rows come oldest first, or nearly all newest first."""
        return max(self.falling_share, 1 - self.falling_share) >= _MOSTLY

    @property
    def leaps_a_century(self) -> bool:
        """Whether the dates do so within a series, as years of two digits seem to between 68 and 69."""
        changes = np.diff(self.times)[np.diff(self.series) == 0]
        return self.dated and bool(np.isclose(np.abs(changes), _CENTURY, rtol=0.02).any())

    @cached_property
    def has_steps(self) -> bool:
        cadence = find_cadence(self.times[self.by_time], self.series[self.by_time], self.dated)
        return bool(cadence and cadence.has_steps)

    @cached_property
    def roughness(self) -> float:
        """How much the label jumps from row to row in this order, as a multiple of how much it does in file order."""
        by_time = np.nansum(np.abs(np.diff(self.labels[self.by_time])))
        by_file = np.nansum(np.abs(np.diff(self.labels)))
        return float(by_time / by_file) if by_file else 1.0

    @property
    def is_of_events(self) -> bool:
        """Whether the rows come at uneven times, so that two may share one by chance."""
        return not self.has_steps and self.distinct > _FEWEST_APART * len(self.times)

    @property
    def can_be_the_time(self) -> bool:
        """Whether they can. Uneven dates in no order may be something else, such as the day when a batch expires."""
        if self.repeats and not self.is_of_events:
            return False
        # Numbers that fall only now and then may begin again, as weeks and the months of a fiscal year do.
        if self.parts[0] in ("number", "year") and 0 < self.falling_share <= 1 - _MOSTLY:
            return False
        if self.is_nearly_sorted and self.leaps_a_century:
            return False
        if self.has_steps:
            return True
        if self.dated:
            return self.is_nearly_sorted or self.roughness < 1.2
        return bool(self.is_nearly_sorted and self.times.min() > _EARLIEST_UNIX_TIME)

    @property
    def is_out_of_order(self) -> bool:
        """Whether these are the rows' dates, and the file does not have them oldest first."""
        if _named(self.names, _YEAR) == self.names:  # beside the names of months, say
            return self.falling_share >= _MOSTLY
        return self.dated and self.falling_share > 0 and (self.is_nearly_sorted or self.roughness < 0.8)


def named_like_a_time(names: list[str]) -> list[str]:
    """Return the columns with a name such as `month` or `period`."""
    return _named(names, _COUNTER)


class Layout:
    """Judges a table by its first rows. Columns in `unread` were kept as text, and are typed here if they can be."""

    def __init__(self, table: TypedTable, roles: Roles, unread: list[str], named_time: list[str]) -> None:
        self._table = table
        self._roles = roles
        self._unread = unread
        self._named_time = named_time

    def find_group(self) -> str | None:
        """Return the column that plainly tells several series apart, if the user has named none."""
        if self._roles.group:
            return None
        if not self._repeating_separators:
            if self._best:
                return self._column_of_offset_series(self._best)
            return None if self._named_time else self._column_of_stacked_series()
        if len(self._repeating_separators) != 1:
            return None
        (name,) = self._repeating_separators
        # A number with another name may as well count the readings of a day.
        return name if _OF_A_SERIES.search(name) or name not in self._typed else None

    def choose_time(self) -> list[str]:
        """Return the time columns: those that the user named, completed by an hour, or else those that are found."""
        if self._named_time:
            time = self._timings[0].names if self._timings else self._named_time
            if time != self._named_time:
                events.note(f"'{time[0]}' repeats, so the time is taken from {listing(time)}")
            return time
        repeating = self._repeating
        if repeating and self._repeating_separators:
            advice = self.advice_on_repeats(self._repeating_separators)
            raise HeadraceError(f"{repeating.name} repeats. {advice} {_TO_KEEP_ORDER}")
        best = self._best
        if best:
            # A column that the model would not otherwise need is left alone while the rows follow it anyway.
            if not best.falling_share and (not best.dated or set(best.names) & set(self._unread)):
                return []
            events.note(f"the time is taken from {listing(best.names)}; `time` overrides")
            return best.names
        if repeating and repeating.is_out_of_order:
            raise HeadraceError(
                f"{repeating.name} repeats, and the rows are not in its order. Sort them with the oldest first. "
                f"{self.advice_on_repeats([])}"
            )
        return []

    def separating_columns(self, time: list[str]) -> list[str]:
        """Return one or two columns that tell apart the rows of one time, if there are any."""
        timing = self._timing(time)
        return self._separators(timing) if timing else []

    def has_events(self, time: list[str]) -> bool:
        """Return whether the rows come at uneven times. Two rows of one time are then two events."""
        timing = self._timing(time)
        return bool(timing and timing.is_of_events)

    def rows_in_order(self, time: list[str]) -> pl.DataFrame:
        """Return the first rows, by series and time."""
        timing = self._timing(time) if time else None
        return self._sample[timing.rows[timing.by_time] if timing else np.argsort(self._series, kind="stable")]

    def advice_on_repeats(self, separators: list[str]) -> str:
        """Return what to do about a table in which times repeat."""
        together = [*filter(None, [self._roles.group]), *separators]
        if len(separators) == len(together) == 1:
            return f"The table seems to hold a series for each '{separators[0]}', so set `group` to {separators[0]}."
        if separators:
            return (
                f"The table seems to hold a series for each {' and '.join(map(repr, together))}, so join them into one "
                "column and name that in `group`."
            )
        return (
            "If the table holds several series, name the column that tells them apart in `group`. Otherwise add the "
            f"time of day to `time`, or keep one row for each time. {_TO_KEEP_ORDER}"
        )

    @cached_property
    def _timings(self) -> list[_Timing]:
        candidates = [self._named_time] if self._named_time else self._candidates()
        return [self._with_hour(timing) for timing in map(self._timing, candidates) if timing]

    @cached_property
    def _best(self) -> _Timing | None:
        """The likeliest of the times that do not repeat."""
        fitting = (timing for timing in self._timings if timing.can_be_the_time)
        return max(fitting, key=lambda timing: (timing.has_steps, timing.is_nearly_sorted, timing.dated), default=None)

    @cached_property
    def _repeating(self) -> _Timing | None:
        """The likeliest of the times that repeat, unless a regular date does not.

        Other columns that do not repeat, such as a counter of rows, can run on through several series.
        """
        if self._best and self._best.dated and self._best.has_steps:
            return None
        repeating = (timing for timing in self._timings if timing.repeats)
        return max(repeating, key=lambda timing: (timing.dated, timing.distinct), default=None)

    @cached_property
    def _repeating_separators(self) -> list[str]:
        return self._separators(self._repeating) if self._repeating else []

    def _column_of_offset_series(self, timing: _Timing) -> str | None:
        """Return a column such as `store` whose values take turns in time, each on a regular clock of its own."""
        times = timing.times[timing.by_time]
        for name in filter(_OF_A_SERIES.search, self._other_columns):
            series = _numbered(self._sample[name])[timing.rows[timing.by_time]]
            if np.mean(np.diff(series) != 0) >= _MOSTLY and series.max() <= len(series) / _FEWEST_IN_A_SERIES:
                order = np.argsort(series, kind="stable")
                cadence = find_cadence(times[order], series[order], timing.dated)
                if cadence and cadence.is_even:
                    return name
        return None

    def _column_of_stacked_series(self) -> str | None:
        """Return a column such as `store` whose values come one block after another, or by turns."""
        for name in filter(_OF_A_SERIES.search, self._other_columns):
            values = self._sample[name]
            distinct = values.n_unique()
            if 1 < distinct <= len(values) / _FEWEST_IN_A_SERIES:
                is_stacked = values.rle_id().n_unique() == distinct
                takes_turns = values.slice(distinct).eq_missing(values.head(-distinct)).to_numpy().mean() >= _MOSTLY
                if is_stacked or takes_turns:
                    return name
        return None

    def _candidates(self) -> list[list[str]]:
        """Return each date column, any numbers that make a date together, and any counter of steps."""
        dates = [name for name, (column, _) in self._typed.items() if _is_date(column)]
        numbers = [name for name, (column, _) in self._typed.items() if column.type == "number"]
        candidates = [[name] for name in dates]
        parts: list[str] = []
        for pattern in (_YEAR, _PART_OF_A_YEAR, _DAY, _HOUR):
            names = _named(numbers, pattern)
            if not names:
                break
            parts.append(names[0])
        candidates += [parts[:size] for size in range(2, len(parts) + 1)]
        for name in numbers:
            column, values = self._typed[name]
            is_counter = _named([name], _COUNTER) and not (values % 1 > 0).any()
            is_unix_time = _named([name], _UNIX_TIME) and not (values < _EARLIEST_UNIX_TIME).any()
            if is_counter or is_unix_time or time_parts([column], [values])[0] in COMPACT:
                candidates.append([name])
        return candidates

    def _with_hour(self, timing: _Timing) -> _Timing:
        """Complete a date that repeats with the column that holds its hour or its time of day."""
        is_one_date = len(timing.names) == 1 and _is_date(self._typed[timing.names[0]][0])
        if not (is_one_date and timing.repeats) or (timing.times % DAY).any():
            return timing
        for name, (column, values) in self._typed.items():
            is_clock = column.type == "date" and column.date_order == "time"
            is_hour = column.type == "number" and (
                _named([name], _HOUR) or np.array_equal(np.unique(values), range(24))
            )
            finer = self._timing([*timing.names, name]) if is_clock or is_hour else None
            if finer and finer.distinct > 1.5 * timing.distinct and not self._separators(timing, apart_from=name):
                return finer
        return timing

    def _timing(self, names: list[str]) -> _Timing | None:
        """Return None if the columns make no time, are often blank, or never change."""
        if not set(names) <= set(self._typed):
            return None
        columns = [self._typed[name][0] for name in names]
        values = [self._typed[name][1] for name in names]
        try:
            parts = time_parts(columns, values)
        except HeadraceError:
            return None
        times = moments(parts, values)
        rows = np.flatnonzero(~np.isnan(times))
        if len(rows) < max(2, _MOSTLY * len(times)) or not np.ptp(times[rows]):
            return None
        rows = rows[np.argsort(self._series[rows], kind="stable")]
        labels = self._sample[self._roles.label].to_numpy()
        return _Timing(names, parts, times[rows], self._series[rows], labels[rows], rows)

    def _separators(self, timing: _Timing, apart_from: str = "") -> list[str]:
        """Return columns that make the time unique, and have about as many values as a time has rows."""
        moment = pl.DataFrame({"series": timing.series, "time": timing.times})
        most_values = 3 * moment.group_by("series", "time").len()["len"].to_numpy().max()
        most_values = min(most_values, len(timing.times) // 4)
        names = [name for name in self._other_columns if name not in (*timing.names, apart_from)]
        names = [name for name in names if not _OF_TIME.search(name)]
        names = [name for name in names if name not in self._typed or not (self._typed[name][1] % 1 > 0).any()]
        names = [name for name in names if 1 < self._sample[name].n_unique() <= most_values]
        names.sort(key=lambda name: (not _OF_A_SERIES.search(name), self._sample[name].dtype != pl.String))
        repeated = len(timing.times) - timing.distinct
        if repeated < _FEWEST_TO_SEPARATE:
            names = list(filter(_OF_A_SERIES.search, names))
        for chosen in [*combinations(names, 1), *combinations(names[:_MOST_PAIRED], 2)]:
            keys = pl.DataFrame(
                [self._sample[name].gather(timing.rows).alias(str(at)) for at, name in enumerate(chosen)]
            )
            still_repeated = len(timing.times) - moment.hstack(keys).n_unique()
            if still_repeated < FEW_REPEATS * repeated and keys.n_unique() <= most_values:
                return list(chosen)
        return []

    @cached_property
    def _sample(self) -> pl.DataFrame:
        return first_rows(self._table)

    @cached_property
    def _series(self) -> np.ndarray:
        if not self._roles.group:
            return np.zeros(self._sample.height, np.int64)
        return _numbered(self._sample[self._roles.group])

    @cached_property
    def _other_columns(self) -> list[str]:
        roles = self._roles
        taken = {roles.label, roles.group, roles.split, roles.weight, *self._table.derived, *self._table.nested}
        return [name for name in self._table.columns if name not in taken]

    @cached_property
    def _typed(self) -> dict[str, tuple[Column, np.ndarray]]:
        """The columns of dates and of numbers, each with its values."""
        typed = {}
        for name in self._other_columns:
            column = self._table.columns[name]
            if column.type in ("date", "number"):
                typed[name] = column, self._sample[name].to_numpy()
            elif name in self._unread:
                reading = _as_number_or_date(self._sample[name])
                if reading:
                    typed[name] = reading
        return typed


def _as_number_or_date(text: pl.Series) -> tuple[Column, np.ndarray] | None:
    """Read a dropped column. Where day and month could be either way round, take the way that jumps least."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() == text.count():
        return Column(text.name, "number"), numbers.to_numpy()
    readings = []
    for order in ("ymd", "dmy", "mdy", "time"):
        first = text.drop_nulls().head(20)
        if parse_dates(first, order).count() == len(first):
            dates = parse_dates(text, order)
            if dates.count() == text.count():
                readings.append((Column(text.name, "date", date_order=order), dates.to_numpy()))
    return min(readings, key=lambda reading: np.nansum(np.abs(np.diff(reading[1]))), default=None)


def _numbered(values: pl.Series) -> np.ndarray:
    return values.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _is_date(column: Column) -> bool:
    return column.type == "date" and column.date_order != "time"


def _named(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name.strip(), re.IGNORECASE)]


def find_known(names: list[str], source: TableSource, roles: Roles) -> list[str]:
    """Return the columns that `known` names, as the table spells them. Refuse the label, and any that is not learnt."""
    known = [find_column(name, [*source.columns, *roles.formulas.sql], "known", source.name) for name in names]
    for name in known:
        if roles.label in roles.formulas.behind([name]):
            how = "is the label" if name == roles.label else "is computed from the label"
            raise HeadraceError(f"`known` names '{name}', which {how}, so its future is not known.")
        if name in roles.not_learnt:
            raise HeadraceError(f"`known` names '{name}', which is {roles.not_learnt[name]} and so not learnt from.")
    return known


def known_features(
    named: list[str], time: list[str], features: list[Feature], left_out: dict[str, str], roles: Roles
) -> list[str]:
    """Return the names of the features that are given for the forecast steps.

    They are the `named` ones, the time, and all that is derived from these alone. If none is named, there are none.
    """
    for name in (name for name in named if name in left_out and name not in time):
        events.warn(f"`known` names '{name}', which is left out: {left_out[name]}.")
    given = {*named, *time}
    others = [feature.name for feature in features[1:]]
    known = [name for name in others if name in given or set(roles.raw_columns([name])) <= given]
    if named and known:
        events.note(f"known for the forecast steps: {listing(known, 10)}")
    return known if named else []


def check_for_leaks(
    table: TypedTable,
    layout: Layout,
    roles: Roles,
    time: list[str],
    features: list[Feature],
    window: Window,
    allowed: list[str],
) -> None:
    """Stop at a known column that copies the label, and at any column that holds the label of a later step."""
    rule = LeakRule(stop=True, allowed=allowed)
    known = [name for name in window.known if not set(roles.raw_columns([name])) <= set(time)]
    check_known_columns(table, roles.label, known, rule)

    numbers = [feature.name for feature in features[1:] if feature.type == "number" and feature.name not in allowed]
    if numbers:
        rows = layout.rows_in_order(time).head(_ROWS_COMPARED)
        for name in numbers:
            if _holds_later_labels(rows[name], rows[roles.label], window.horizon):
                rule.enforce([name], f"column '{name}' gives the label '{roles.label}' of a later step away")


def _holds_later_labels(column: pl.Series, label: pl.Series, horizon: int) -> bool:
    values = column.to_numpy()
    labels = label.to_numpy()
    for ahead in range(1, min(horizon, len(labels) - 1) + 1):
        later = labels[ahead:]
        changes = np.abs(later - labels[:-ahead]) > 0
        matches = changes & (values[:-ahead] == later)
        if matches.sum() >= _MOSTLY * changes.sum() and len(np.unique(later[matches])) >= _FEWEST_LABELS:
            return True
    return False
