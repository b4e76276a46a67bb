"""When each row of a series happened, and what is irregular about it."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.dates import parse_dates

_DAY = 86_400
_MONTH = 30.436875 * _DAY


def moments(columns: list[Column], values: list[np.ndarray]) -> tuple[np.ndarray, bool]:
    """One number a row to sort by, NaN where unknown, and whether it is seconds since 1970."""
    kinds = ["clock" if each.type == "date" and each.date_order == "time" else each.type for each in columns]
    if kinds == ["number"] and not ((values[0] < 1900_01_01) | (values[0] > 2200_00_00)).any():
        compact = pl.Series(values[0], nan_to_null=True)  # such as 20240131
        seconds = parse_dates(as_text(compact), "ymd")
        if seconds.null_count() == compact.null_count():
            return seconds.to_numpy(), True
    if kinds == ["number", "number"] and (days := _days_in_a_period(columns[1].name, values[1])):
        years = (np.nan_to_num(values[0]) - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(np.float64)
        return years + (values[1] - 1) * days * _DAY + 0 * values[0], True
    if kinds in (["number"], ["date"], ["clock"]):
        return values[0], kinds == ["date"]
    if sorted(kinds) == ["clock", "date"]:
        return values[0] + values[1], True
    if kinds == ["date", "number"] and not (np.abs(values[1]) > 24).any():
        return values[0] + values[1] * 3_600, True
    if set(kinds) == {"number"} and len(kinds) <= 6:
        year, month, *rest = values
        parts = [pl.Series(np.nan_to_num(each, nan=1)).cast(pl.Int32, strict=False) for each in (year, month)]
        firsts = pl.select(pl.format("{}-{}-1", *parts).str.to_date("%Y-%m-%d", strict=False)).to_series()
        if not firsts.null_count():
            within = sum(part * unit for part, unit in zip(rest, (_DAY, 3_600, 60, 1), strict=False))
            return (firsts.cast(pl.Float64).to_numpy() - (1 if rest else 0)) * _DAY + within + 0 * (year + month), True
    found = listing(f"'{each.name}' ({each.type})" for each in columns)
    raise HeadraceError(
        f"`time` names {found}. It takes a date, a number, a date with a time of day or an hour, or "
        "year,month,day,hour or year,week as numbers."
    )


def _days_in_a_period(name: str, numbers: np.ndarray) -> float | None:
    """Where a year is followed by quarters, weeks or its days, and not by months."""
    most = np.nanmax(numbers, initial=0)
    if re.match(r"(?i)q", name) and most <= 4:
        return 365.25 / 4
    if most <= 53 and (
        re.search(r"(?i)week|^wk|^kw$", name) or (most > 12 and not re.search(r"(?i)day|doy|mon", name))
    ):
        return 7
    return 1 if 12 < most <= 366 and not re.search(r"(?i)mon", name) else None


def in_time_order(times: np.ndarray, series: np.ndarray, dated: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a time, by series and time, and a time for each that never falls within a series.

    Local time repeats an hour in autumn. Where the rows are otherwise in order, theirs is kept.
    """
    known = np.flatnonzero(~np.isnan(times))
    for rows in (known, known[::-1]) if dated else ():
        order = rows[np.argsort(series[rows], kind="stable")]
        own, inside = times[order], np.diff(series[order]) == 0
        back = np.flatnonzero(inside & (np.diff(own) < 0))
        in_the_night = (own[back] - own[back + 1] <= 3_600) & ((own[back + 1] + 3_600) % _DAY < 5 * 3_600)
        if len(back) and in_the_night.all() and len(back) < len(own) / 4:
            events.note(f"the clock goes back at {moment_text(own[back[0] + 1], True)}, so the rows keep their order")
            rising = pl.DataFrame({"time": own, "series": series[order]}).select(
                pl.col("time").cum_max().over("series")
            )
            return order, rising.to_series().to_numpy()
    order = known[np.lexsort((times[known], series[known]))]
    return order, times[order]


def report_irregularities(times: np.ndarray, series: np.ndarray, dated: bool, grouped: bool) -> None:
    """`times` is sorted within each series."""
    inside = np.flatnonzero(series[1:] == series[:-1])
    steps = times[inside + 1] - times[inside]
    if repeats := int((steps == 0).sum()):
        first = moment_text(times[inside[(steps == 0).argmax()]], dated)
        advice = "" if grouped else " If the table holds several series, name their column in `group`."
        events.warn(f"{count(repeats, 'row')} repeat the time of the row before, first at {first}.{advice}")
    if not steps.any():
        return
    usual = float(np.quantile(steps[steps > 0], 0.5, method="lower"))
    if dated and usual >= 28 * _DAY:  # months differ in length
        usual = round(usual / _MONTH) * _MONTH
    gaps = steps > 1.5 * usual
    if gaps.any():
        absent = int(np.round(steps[gaps] / usual - 1).sum())
        after = moment_text(times[inside[steps.argmax()]], dated)
        events.warn(
            f"the series has {count(int(gaps.sum()), 'gap')}, with {count(absent, 'step')} of {_span(usual, dated)} "
            f"absent; the longest follows {after}. Windows run across them."
        )


def moment_text(moment: float, dated: bool) -> str:
    if not dated:
        return f"{moment:.12g}"
    stamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=float(moment))
    return f"{stamp:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def _span(size: float, dated: bool) -> str:
    for unit, name in ((_MONTH, "month"), (_DAY, "day"), (3_600, "hour"), (60, "minute")) if dated else ():
        if size >= unit and abs(size / unit - round(size / unit)) < 1e-6:
            return count(round(size / unit), name)
    return f"{size:.6g}" + (" s" if dated else "")
