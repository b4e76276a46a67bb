"""Reading the `time` columns as one moment for each row, and writing moments back as cells and as text.

A time may be one column or several, such as a year and a week. Months may look like numbers or codes, such as 01.2020,
2020.1 or Jan-20, so they are looked for before the table is read.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from headrace.engines.blocks import Blocks
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.spelling import CENTURY_PIVOT, MONTHS, NOT_A_NUMBER, parse_dates
from headrace.kinds.series.cadence import DAY, MONTH, Cadence
from headrace.kinds.table.features import date_parts

_PERIOD_DAYS = {"quarter": 365.25 / 4, "week": 7, "yearday": 1}
# Dates written as one number, each with the factor and the day that make it yyyymmdd.
COMPACT = {"yyyymmdd": (1, 0), "yyyymm": (100, 1), "yyyy.mm": (10_000, 1)}
_WITHIN_A_MONTH = {"day": DAY, "hour": 3_600, "minute": 60, "second": 1}
_MONTH_FIRST = r"^(0?[1-9]|1[0-2])\.(1[6-9]|2[0-2])\d{0,2}$"
_YEAR_FIRST = r"^(1[6-9]|2[0-2])\d\d\.([1-9]|1[0-2])$"
_NAME_FIRST = rf"^(?i:{'|'.join(MONTHS)})-\d\d$"
_YEARS_OF_EITHER_CENTURY = range(45, CENTURY_PIVOT)
_MOST_MONTHS = 10_000


def time_parts(columns: list[Column], values: list[np.ndarray]) -> list[str]:
    """Name what each time column holds: date, clock, number, a `COMPACT` form, or a date's part such as year."""
    kinds = ["clock" if column.type == "date" and column.date_order == "time" else column.type for column in columns]
    if kinds == ["number"]:
        for form in COMPACT:
            if _may_be_compact(values[0], form) and not _is_no_date(values[0], form).any():
                return [form]
    if kinds == ["number", "number"]:
        period = _period(columns[1].name, values[1])
        if period:
            return ["year", period]
    if kinds in (["number"], ["date"], ["clock"]) or sorted(kinds) == ["clock", "date"]:
        return kinds
    if kinds == ["date", "number"] and not (np.abs(values[1]) > 24).any():
        return ["date", "hour"]
    if set(kinds) == {"number"} and len(kinds) <= 6 and not _firsts(*values[:2]).null_count():
        return ["year", "month", *_WITHIN_A_MONTH][: len(kinds)]
    named = listing(f"'{column.name}' ({column.type})" for column in columns)
    raise HeadraceError(
        f"`time` names {named}. It takes a date, a number, a date with a time of day or an hour, or "
        "year,month,day,hour or year,week as numbers."
    )


def time_parts_in_blocks(
    columns: list[Column], blocks: Blocks[Any], read: Callable[[Any], list[np.ndarray]]
) -> list[str]:
    """Return the `time_parts` of a table in blocks. `read` gives a block's values of the columns."""
    kinds = {column.type for column in columns}
    if "number" not in kinds or kinds - {"number", "date"}:  # the types alone decide
        return time_parts(columns, [])

    def telling_values(block: Any) -> np.ndarray:
        values = read(block)
        return np.array(values)[:, _telling_rows(values)]

    return time_parts(columns, list(blocks.reduce(telling_values, lambda earlier, later: np.hstack([earlier, later]))))


def _telling_rows(values: list[np.ndarray]) -> list[Any]:
    """Return a few rows from which, with those of other blocks, `time_parts` concludes what it would from all."""
    rows = [np.where(np.isnan(column), np.nanmax(column, initial=-np.inf), column).argmin() for column in values]
    rows += [np.nan_to_num(column, nan=-np.inf).argmax() for column in values]
    if len(values) > 1:
        rows.append(_firsts(*values[:2]).is_null().to_numpy().argmax())
    else:
        rows += [_is_no_date(values[0], form).argmax() for form in COMPACT if _may_be_compact(values[0], form)]
    return rows


def is_dated(parts: list[str]) -> bool:
    """Tell whether these `time_parts` make a date, and not only a count or a time of day."""
    return parts not in ([], ["number"], ["clock"])


def moments(parts: list[str], values: list[np.ndarray]) -> np.ndarray:
    """Return a number for each row to sort by, NaN where unknown. For dates, it is seconds since 1970."""
    if parts[0] in COMPACT:
        return _compact(values[0], parts[0])
    if parts[0] != "year":
        seconds = [column * 3_600 if part == "hour" else column for part, column in zip(parts, values, strict=True)]
        return np.asarray(sum(seconds))
    year, second, *rest = values
    if parts[1] in _PERIOD_DAYS:
        years = (np.nan_to_num(year) - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(np.float64)
        return np.asarray(years + (second - 1) * _PERIOD_DAYS[parts[1]] * DAY + 0 * year)  # NaN stays NaN
    within = sum(part * unit for part, unit in zip(rest, _WITHIN_A_MONTH.values(), strict=False))
    days = _firsts(year, second).cast(pl.Float64).to_numpy() - (1 if rest else 0)
    return np.asarray(days * DAY + within + 0 * (year + second))


def following_cells(parts: list[str], last: list[np.ndarray], cadence: Cadence, steps: int) -> list[np.ndarray]:
    """Return each time column's values for the steps after the `last` rows, as rows × steps."""
    if parts[0] == "year" and parts[1] in _PERIOD_DAYS:
        return _following_periods(parts[1], last[0], last[1], cadence, steps)
    times = cadence.after(moments(parts, last)[:, None], np.arange(1, steps + 1))
    if len(parts) == 1 and parts[0] not in COMPACT:
        return [times]
    by_part = date_parts(times, "ymd") | {"clock": times % DAY, "date": times // DAY * DAY}
    years = times.astype(np.int64).astype("datetime64[s]").astype("datetime64[Y]")
    by_part["year"] = 1970.0 + years.astype(np.int64)
    by_part["yyyymmdd"] = by_part["year"] * 10_000 + by_part["month"] * 100 + by_part["day"]
    by_part["yyyymm"] = by_part["yyyymmdd"] // 100
    by_part["yyyy.mm"] = by_part["yyyymm"] / 100
    if "minute" in parts:
        by_part |= {"hour": times % DAY // 3_600, "minute": times % 3_600 // 60, "second": times % 60}
    return [by_part[part] for part in parts]


def _following_periods(
    period: str, year: np.ndarray, number: np.ndarray, cadence: Cadence, steps: int
) -> list[np.ndarray]:
    """Return the years and the numbers of the periods after these. A year has the weeks that ISO gives it."""
    stride = max(1, round(cadence.step / DAY / _PERIOD_DAYS[period]))
    years = []
    numbers = []
    for _ in range(steps):
        ends = pl.select(pl.date(pl.lit(pl.Series(year)).cast(pl.Int32), 12, 28)).to_series().dt
        most = {"quarter": 4, "week": ends.week().to_numpy(), "yearday": ends.ordinal_day().to_numpy() + 3}[period]
        most = np.maximum(most, number)
        year = year + (number + stride > most)
        number = (number + stride - 1) % most + 1
        years.append(year)
        numbers.append(number)
    return [np.stack(years, axis=1), np.stack(numbers, axis=1)]


def _as_yyyymmdd(numbers: np.ndarray, form: str) -> np.ndarray:
    factor, day = COMPACT[form]
    return np.asarray(np.round(numbers * factor, 3) + day)


def _may_be_compact(numbers: np.ndarray, form: str) -> bool:
    days = _as_yyyymmdd(numbers, form)
    return not ((days < 1900_01_01) | (days > 2200_00_00)).any()


def _is_no_date(numbers: np.ndarray, form: str) -> np.ndarray:
    seconds = _compact(numbers, form)
    is_wrong = np.isnan(seconds)
    if form != "yyyymmdd":
        is_wrong |= _as_yyyymmdd(numbers, form) % 100 != 1
    return np.asarray(is_wrong & ~np.isnan(numbers))


def _compact(numbers: np.ndarray, form: str) -> np.ndarray:
    return parse_dates(as_text(pl.Series(_as_yyyymmdd(numbers, form), nan_to_null=True)), "ymd").to_numpy()


def _firsts(year: np.ndarray, month: np.ndarray) -> pl.Series:
    parts = [pl.Series(np.nan_to_num(part, nan=1)).cast(pl.Int32, strict=False) for part in (year, month)]
    return pl.select(pl.format("{}-{}-1", *parts).str.to_date("%Y-%m-%d", strict=False)).to_series()


def _period(name: str, numbers: np.ndarray) -> str | None:
    """Return whether the column after a year holds its quarter, week or yearday, or None if it may hold its month."""
    most = np.nanmax(numbers, initial=0)
    if re.match(r"(?i)q", name) and most <= 4:
        return "quarter"
    if most <= 53 and (
        re.search(r"(?i)week|^wk|^kw$", name) or (most > 12 and not re.search(r"(?i)day|doy|mon", name))
    ):
        return "week"
    return "yearday" if 12 < most <= 366 and not re.search(r"(?i)mon", name) else None


def moment_text(moment: float, dated: bool) -> str:
    """Write a moment for a message: as a date with any time of day if it is `dated`, and else as a number."""
    if not dated:
        return f"{moment:.12g}"
    stamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(moment))
    return f"{stamp:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def span_text(size: float, dated: bool) -> str:
    """Write a length of time for a message, in the largest unit that divides it, such as "2 days"."""
    if not dated:
        return f"{size:.6g}"
    if size == MONTH / 2:
        return "half a month"
    for unit, name in ((MONTH, "month"), (DAY, "day"), (3_600, "hour"), (60, "minute")):
        if size >= unit and abs(size / unit - round(size / unit)) < 1e-6:
            return count(round(size / unit), name)
    return f"{size:.6g} s"


def with_months_as_dates(options: ReadOptions, source: TableSource, time: list[str]) -> ReadOptions:
    """Return the options with the `time` column typed as a date, if all its cells are such months.

    Stop if they were saved as numbers and lost a zero, so that 2020.10 cannot be told from 2020.1.
    """
    if len(time) != 1 or options.types.get(time[0], "date") != "date":
        return options
    name = time[0]
    words = _months_throughout(source, name)
    if not len(words):
        return options
    if words.str.contains(_MONTH_FIRST).all() and words.str.contains(r"\.\d{4}$").any():
        lost = words.filter(~words.str.contains(r"\.\d{4}$"))
    elif words.str.contains(_YEAR_FIRST).all() and words.str.contains(r"\.1\d$").any():
        has_october = words.str.ends_with(".10").any() or not words.str.ends_with(".9").any()
        lost = words.clear() if has_october else words.filter(words.str.ends_with(".1"))
    elif words.str.contains(_NAME_FIRST).all() and _end_in_years(words):
        lost = words.clear()
    else:
        return options
    if len(lost):
        raise HeadraceError(
            f"`time` column '{name}' holds months that were saved as numbers, and have lost the zero at their end, "
            f"such as {lost[0]}. Save the column as text or as dates."
        )
    return replace(options, types={**options.types, name: "date"})


def _end_in_years(words: pl.Series) -> bool:
    """Return whether different cells such as Jan-20 are months of a year, and not days of a month."""
    months = words.str.head(3).n_unique()
    numbers = set(words.str.tail(2).cast(pl.Int32))
    has_most_months_of_each_year = months >= 4 and len(words) >= months * len(numbers) / 2
    has_every_day = set(range(1, 29)) <= numbers <= set(range(1, 32))
    return has_most_months_of_each_year and not has_every_day and numbers.isdisjoint(_YEARS_OF_EITHER_CENTURY)


def _months_throughout(source: TableSource, name: str) -> pl.Series:
    """Return a column's distinct cells, or none if any is no month, which the first rows mostly show."""
    distinct = pl.Series(dtype=pl.String)
    if _months(source.first_batch.frame[name]) is None:
        return distinct
    for block in source.map(lambda _, batches: [_months(batch.frame[name]) for batch in batches]):
        for words in block:
            if words is None:
                return distinct.clear()
            distinct = pl.concat([distinct, words]).unique(maintain_order=True)
    return distinct


def _months(cells: pl.Series) -> pl.Series | None:
    words = as_text(cells.unique().head(_MOST_MONTHS)).str.strip_chars().drop_nulls()
    words = words.filter(~words.is_in(NOT_A_NUMBER))
    return words if words.str.contains(f"{_MONTH_FIRST}|{_YEAR_FIRST}|{_NAME_FIRST}").all() else None
