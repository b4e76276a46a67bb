"""Dates and times in their usual spellings, as seconds since 1970 (UTC where a zone is given).

The patterns are also compiled into exported models, so they keep to what both Polars and RE2 read.
"""

from typing import Literal

import polars as pl

DateOrder = Literal["ymd", "dmy", "mdy", "time"]

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
CENTURY_PIVOT = 69  # two-digit years from here are in the 1900s, as in POSIX

_GAP = r"(?:[-/.]|[.,]? +)"
_MONTH = r"(?P<month>\d{1,2}|[a-z]{3,9})"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d{2})(?:[:.](?P<second>\d{2}(?:\.\d+)?))?[ \x{202f}]*(?P<half>[ap])?(?:\.?m\.?)?"
    r" *(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d{2}):?(?P<zone_minute>\d{2})?)?"
)
_THEN_CLOCK = rf"(?:(?:t|,? +(?:at +)?){_CLOCK})?$"

# Each is matched against lower-case text.
PATTERNS: dict[DateOrder, str] = {
    "ymd": rf"^(?P<year>\d{{4}})[-/.]{_MONTH}(?:[-/.]{_DAY})?{_THEN_CLOCK}",
    "dmy": rf"^{_WEEKDAY}{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}{_THEN_CLOCK}",
    "mdy": rf"^{_WEEKDAY}{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}{_THEN_CLOCK}",
    "time": rf"^{_CLOCK}$",
}
COMPACT = r"^(\d{4})(\d{2})(\d{2})($|t)"  # 20240131, which is a date only when the user says so


def orders_tried(order: DateOrder) -> list[DateOrder]:
    """Year-first dates are never ambiguous, so every date column takes them too."""
    return [order, "ymd"] if order in ("dmy", "mdy") else [order]


def parse_dates(text: pl.Series, order: DateOrder) -> pl.Series:
    """Float64 seconds, with null for whatever is not a date."""
    distinct = text.unique()
    lowered = distinct.str.strip_chars().str.to_lowercase().str.replace(COMPACT, "$1-$2-$3$4")
    seconds = pl.select(pl.coalesce([_parse(lowered, each) for each in orders_tried(order)])).to_series()
    return text.replace_strict(distinct, seconds, default=None, return_dtype=pl.Float64)


def _parse(text: pl.Series, order: DateOrder) -> pl.Series:
    parts = text.str.extract_groups(PATTERNS[order]).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    twelve_hour = number("hour") % 12 + pl.when(pl.col("half") == "p").then(12).otherwise(0)
    hour = pl.when(pl.col("half").is_null()).then(number("hour")).otherwise(twelve_hour)
    zone = (number("zone_hour") * 3600 + number("zone_minute") * 60) * (1 - 2 * pl.col("sign").eq_missing("-"))
    clock = pl.when((hour <= 24) & (number("minute") < 60)).then(
        hour * 3600 + number("minute") * 60 + number("second") - zone
    )
    if order == "time":
        return parts.select(pl.when(pl.col("hour").is_not_null()).then(clock)).to_series()
    year = pl.col("year").cast(pl.Int32, strict=False)
    year = pl.when(year >= 100).then(year).when(year >= CENTURY_PIVOT).then(year + 1900).otherwise(year + 2000)
    named = pl.col("month").str.head(3).replace_strict(MONTHS, range(1, 13), default=None, return_dtype=pl.Int32)
    month = pl.coalesce(pl.col("month").cast(pl.Int32, strict=False), named)
    day = pl.format("{}-{}-{}", year, month, pl.col("day").fill_null("1")).str.to_date("%Y-%m-%d", strict=False)
    return parts.select(day.cast(pl.Int32) * 86400.0 + clock).to_series()


def fitting_orders(text: pl.Series) -> list[DateOrder]:
    """The orders that read most of these cells. Two mean that day and month cannot be told apart."""
    if not text.head(50).str.contains(r"\d[-/.: ]").any():
        return []
    read = {order: parse_dates(text, order).count() for order in PATTERNS}
    best = max(read.values())
    if best < 0.9 * len(text):
        return []
    return ["ymd"] if read["ymd"] == best else [order for order in PATTERNS if read[order] == best]
