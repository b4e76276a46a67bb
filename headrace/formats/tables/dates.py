"""Dates and times in their usual spellings, as seconds since 1970 (UTC where a zone is given).

The patterns are also compiled into exported models, so they keep to what both Polars and RE2 read.
"""

from typing import Literal

import polars as pl

from headrace.formats.tables.spelling import Rewrites, rewritten

DateOrder = Literal["ymd", "dmy", "mdy", "yy", "time"]  # yy has a year of two digits first

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
CENTURY_PIVOT = 69  # two-digit years from here are in the 1900s, as in POSIX

# Hours from UTC. CST is taken as America's, BST as Britain's and IST as India's.
ZONES = {
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "mez": 1, "cest": 2, "mesz": 2, "eet": 2, "sast": 2, "eest": 3},
    **{"msk": 3, "ist": 5.5, "hkt": 8, "sgt": 8, "awst": 8, "jst": 9, "kst": 9, "acst": 9.5, "aest": 10, "acdt": 10.5},
    **{"aedt": 11, "nzst": 12, "nzdt": 13, "brt": -3, "adt": -3, "ast": -4, "edt": -4, "est": -5, "cdt": -5},
    **{"cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8, "akdt": -8, "akst": -9, "hst": -10},
}
# Plain numbers in a column of dates: their form, and the seconds in their unit and at their zero.
COUNTS = [
    (r"^[1-7][0-9]{4}(?:\.[0-9]+)?$", 86_400.0, -25_569 * 86_400.0),  # Excel's days
    (r"^[0-9]{9,10}(?:\.[0-9]+)?$", 1.0, 0.0),  # Unix time
    (r"^[0-9]{12,13}$", 1e-3, 0.0),
]

_GAP = r"(?:[-/.]|[.,]? +)"
_MONTH = r"(?P<month>\d{1,2}|[a-z]{3,9})"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d{2})(?:[:.](?P<second>\d{2}(?:\.\d+)?))?[ \x{202f}]*"
    rf"(?:(?P<half>[ap])(?:\.?m\.?|\b))? *(?:z|utc|gmt|(?P<zone>{'|'.join(ZONES)}))?"
    r"(?: *(?P<sign>[-+])(?P<zone_hour>\d{2}|\d\b):?(?P<zone_minute>\d{2})?(?: *[\[(]?[a-z][a-z_/ ]*[\])]?)?)?"
)
_ZONED = rf"(?i)(?:[:.]\d\d|\d{{6}})[\d.\sapm]*(?:z|utc|gmt|{'|'.join(ZONES)}|[-+]\d)"
_THEN_CLOCK = rf"(?:(?:t|,? +(?:at +)?){_CLOCK})?$"

# Each is matched against lower-case text, after REWRITES.
PATTERNS: dict[DateOrder, str] = {
    "ymd": rf"^(?P<year>\d{{4}})(?:[-/. ]{_MONTH}(?:[-/. ]{_DAY})?|-?w(?P<week>\d{{1,2}})){_THEN_CLOCK}",
    "dmy": rf"^{_WEEKDAY}{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}{_THEN_CLOCK}",
    "mdy": rf"^{_WEEKDAY}{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}{_THEN_CLOCK}",
    "yy": rf"^(?P<year>\d{{2}})[-/.]{_MONTH}[-/.]{_DAY}{_THEN_CLOCK}",
    "time": rf"^{_CLOCK}$",
}
_CENTURIES = r"((?:1[6-9]|2[0-2])\d\d)"
# Other spellings, brought to year first. Plain digits are a date only where the user says so.
REWRITES: Rewrites = [
    (rf"^{_CENTURIES}(\d\d)(\d\d)[t ]?(\d\d)(\d\d)(\d\d)(z?)$", r"\1-\2-\3 \4:\5:\6\7"),
    (r"^(\d{4})(\d{2})(\d{2})($|t| )", r"\1-\2-\3\4"),
    (rf"^{_CENTURIES}m?(\d\d)$", r"\1-\2"),
    (rf"^{_CENTURIES}$", r"\1-1"),
    (rf"^(\d\d?|[a-z]{{3,9}}){_GAP}{_CENTURIES}$", r"\2-\1"),
    (r"^([a-z]{3})-(69|[7-9]\d)$", r"19\2-\1"),  # Excel's Jan-20
    (r"^([a-z]{3})-(\d\d)$", r"20\2-\1"),
    (r"^q([1-4])[-/ ]?(\d{4})$", r"\2q\1"),
    *((rf"^(\d{{4}})[-/. ]?q{quarter}$", rf"\1-{3 * quarter - 2}") for quarter in (1, 2, 3, 4)),
    (r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d[\d:.]+(?: \S+)?) (\d{4})$", r"\4-\1-\2 \3"),  # Java's and C's
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
]


def orders_tried(order: DateOrder) -> list[DateOrder]:
    """Dates that start with a full year are never ambiguous, so every date column takes them too."""
    return [order] if order in ("ymd", "time") else [order, "ymd"]


def parse_dates(text: pl.Series, order: DateOrder) -> pl.Series:
    """Float64 seconds, with null for whatever is not a date."""
    distinct = text.unique()
    lowered = distinct.str.strip_chars().str.to_lowercase()
    seconds = pl.select(pl.coalesce([_parse(lowered, each) for each in orders_tried(order)])).to_series()
    if order != "time" and seconds.null_count() > distinct.null_count():  # the usual spellings are spared all this
        unread = seconds.is_null().arg_true()
        rest = rewritten(lowered.gather(unread), REWRITES)
        counted = (
            pl.when(rest.str.contains(form)).then(
                ((rest.cast(pl.Float64, strict=False) * unit + zero) * 1e3).round() / 1e3
            )
            for form, unit, zero in COUNTS
        )
        seconds = seconds.scatter(unread, pl.select(pl.coalesce(_parse(rest, "ymd"), *counted)).to_series())
    return text.replace_strict(distinct, seconds, default=None, return_dtype=pl.Float64)


def has_zone(cells: pl.Series) -> bool:
    """Whether any of these dates says how it lies to UTC."""
    if isinstance(cells.dtype, pl.Datetime):
        return cells.dtype.time_zone is not None
    return cells.dtype == pl.String and cells.str.contains(_ZONED).any()


def _parse(text: pl.Series, order: DateOrder) -> pl.Series:
    parts = text.str.extract_groups(PATTERNS[order]).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    twelve_hour = number("hour") % 12 + pl.when(pl.col("half") == "p").then(12).otherwise(0)
    hour = pl.when(pl.col("half").is_null()).then(number("hour")).otherwise(twelve_hour)
    offset = number("zone_hour") * 3600 + number("zone_minute") * 60
    named_zone = pl.col("zone").replace_strict(list(ZONES), list(map(float, ZONES.values())), default=0.0) * 3600
    zone = pl.when(pl.col("sign") == "-").then(-offset).when(pl.col("sign") == "+").then(offset).otherwise(named_zone)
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
    days = day.cast(pl.Int32)
    if order == "ymd":  # the first ISO week holds 4 January
        fourth = pl.format("{}-1-4", year).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32)
        monday = fourth - (fourth + 3) % 7 + 7 * (number("week") - 1)
        days = pl.when(number("week").is_between(1, 53)).then(monday).otherwise(days)
    return parts.select(days * 86400.0 + clock).to_series()
