"""Telling which comes first in a column of dates: the day, the month or the year."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.formats.tables.dates import PATTERNS, DateOrder, parse_dates

_SAMPLE = 5_000
_FEWEST_DAYS = 6
OTHER_ORDER: dict[DateOrder, DateOrder] = {"dmy": "mdy", "mdy": "dmy"}


@dataclass(frozen=True)
class Fit:
    orders: list[DateOrder]  # that read most of the cells. Several cannot be told apart
    also: list[DateOrder]  # that read as many, and are less likely
    conflict: tuple[str, str] | None = None  # a date that only dmy reads, and one that only mdy does


def distinct_days(text: pl.Series) -> pl.Series:
    """Minute after minute of one day says nothing more about the order."""
    return text.filter(text.str.head(10).is_first_distinct()).head(_SAMPLE)


def fit_orders(distinct: pl.Series) -> Fit:
    if not distinct.head(50).str.contains(r"\d[-/.:, qwm年년]|[a-zA-Z][-. ] ?\d{4}|\d[QWM]").any():
        return Fit([], [])
    text = pl.concat([distinct.head(_SAMPLE), distinct_days(distinct)]).unique(maintain_order=True)
    read = {order: parse_dates(text, order) for order in PATTERNS}
    best = max(each.count() for each in read.values())
    numeric = text.str.contains(r"^\D*\d\d?\D+\d\d?\D+\d") & ~text.str.contains(
        r"^\D*\d\d?\D*[A-Za-z]{3}|^[A-Za-z]{3}\w* \d\d?,"
    )
    only = [
        text.filter(numeric & read[one].is_not_null() & read[other].is_null()) for one, other in OTHER_ORDER.items()
    ]
    both = best + min(map(len, only))
    if min(map(len, only)) >= min(3, len(text) / 20) and both >= 0.9 * len(text) and read["yy"].count() < both:
        return Fit([], [], (only[0][0], only[1][0]))
    if best < 0.9 * len(text):
        return Fit([], [])
    orders = [order for order in PATTERNS if read[order].count() == best]
    if "ymd" in orders:
        return Fit(["ymd"], orders[1:])
    if "yy" in orders[1:] and not _is_year_first(read["yy"], read[orders[0]]):
        return Fit([each for each in orders if each != "yy"], ["yy"])
    return Fit(orders, [])


def _is_year_first(year_first: pl.Series, year_last: pl.Series) -> bool:
    """23-01-22 always reads both ways. Taken the wrong way, a year's days scatter over three decades."""
    first, last = (pl.from_epoch(each.drop_nulls().cast(pl.Int64)) for each in (year_first, year_last))
    if (last.dt.day() >= 28).all():  # the ends of months
        return False
    spans = [np.ptp(each.drop_nulls().to_numpy()) for each in (year_first, year_last)]
    return bool(last.dt.year().n_unique() >= max(_FEWEST_DAYS, first.dt.year().n_unique() + 1) and spans[0] < spans[1])
