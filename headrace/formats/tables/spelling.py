"""How values are spelt in cells: missing-value markers, booleans, numbers and dates.

A plain number has one of two decimal marks and may group its digits: 1234.5, 1,234.5, 1.234,5, 1 234,5, (12).
An amount is a number with something written around it: $27, 12 kg, 56.7M, >100. Amounts are far slower to parse.

Dates parse to seconds since 1970, in UTC where a zone is given. `fit_orders` tells whether the day, the month or the
year comes first. The patterns of dates are also compiled into exported models, so they keep to what both Polars and RE2
read.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import polars as pl

# Missing values, booleans and codes


def _in_every_case(words: str) -> list[str]:
    return sorted({spell(word) for word in words.split() for spell in (str, str.lower, str.upper, str.title)})


MISSING = ["", *_in_every_case(r"NA N/A #N/A <NA> NaN NaT null \N ?")]
# These can be real categories, so they are missing only where a number or a date is expected.
NOT_A_NUMBER = [*MISSING, *_in_every_case("None nil missing n.a. - -- – — . #VALUE! #DIV/0! #REF! #NUM! #NULL!")]

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "true"),
    **dict.fromkeys(["false", "f", "no", "n"], "false"),
}
BOOLEAN_SPELLINGS = {**BOOLEANS, "1": "true", "0": "false"}  # in a column that is known to be boolean

# Beside one of these, NA is North America.
_REGIONS = ["eu", "emea", "apac", "apj", "latam", "mena", "anz", "amer", "europe", "asia", "asia pacific"]


# (pattern, replacement) pairs that Polars and a SavedModel's RE2 read alike.
Rewrites = list[tuple[str, str]]

WHOLE = r"^\s*(-?[0-9]+)(?:\.0+)?\s*$"  # one gap in a column of codes turns 3 into 3.0
# For lower-case text.
FOLDS: Rewrites = [
    (r"[\x{200b}\x{feff}]", ""),
    (r"[\t-\r\x{85}\p{Z}]+", " "),
    (r"^ | $", ""),
    (r"^(-?[0-9]+)[.,]0+$", r"\1"),
    (r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1"),
    (r"^0+([0-9]+)$", r"\1"),
]


def rewritten(text: pl.Series, rewrites: Rewrites) -> pl.Series:
    """Apply each regular expression and its replacement to the cells, in order."""
    cells = pl.first()
    for pattern, replacement in rewrites:
        cells = cells.str.replace_all(pattern, re.sub(r"\\(\d)", r"${\1}", replacement))
    return text.to_frame().select(cells).to_series()


def folded(text: pl.Series) -> pl.Series:
    """Give the cells one spelling, whatever their letter case, their spacing and the zeros that pad a number."""
    return rewritten(text.str.to_lowercase(), FOLDS)


def codes_like_markers(words: pl.Series) -> list[str]:
    """Return the missing-value markers that are real values beside a column's other distinct words.

    NA is North America beside EU or APAC, and Namibia beside DE. Na is sodium beside K and Cl.
    """
    if words.is_empty() or words.str.to_lowercase().is_in(list(BOOLEANS)).all():
        return []
    if words.str.to_lowercase().is_in(_REGIONS).any():
        return ["na"] if (words == words.str.to_lowercase()).all() else ["NA"]
    # A list of codes often has a few entries such as Other.
    if words.str.contains("^[A-Z]{2}$").any() and words.str.contains("^[A-Z]{2,6}$").sum() > len(words) / 2:
        return ["NA"]
    if words.str.contains("^[A-Z][a-z]$").any() and words.str.contains("^[A-Z][a-z]?$").all():
        return ["Na"]
    return []


# Numbers, amounts and units

Decimal = Literal[".", ","]

_SPACERS = "[ '’\u00a0\u202f]"
_LOOKALIKES = dict(zip("−－．，０１２３４５６７８９", "--.,0123456789", strict=True))
_ORNAMENTS = r"^([-+(]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹%]$"
_IN_BRACKETS = r"^\((.*)\)$"
_MINUS_LAST = r"^(\d[\d.,'’\s]*?[.,]\d+)-$"  # only with decimals, since 2- may as well be a grade or an open range
_MAY_BE_A_NUMBER = r"^[^a-df-zA-DF-Z]*$|(?i)inf|nan"  # its only letter is an exponent's

MULTIPLIERS = {
    **dict.fromkeys(["k", "K", "thousand", "Thousand"], 1e3),
    **dict.fromkeys(["m", "M", "MM", "mn", "Mn", "Mio", "million", "Million"], 1e6),
    **dict.fromkeys(["b", "B", "bn", "Bn", "billion", "Billion"], 1e9),
    **dict.fromkeys(["T", "tn", "trillion", "Trillion"], 1e12),
}
_CURRENCY_CODES = (
    "USD EUR GBP JPY CNY RMB CHF CAD AUD NZD INR BRL MXN SEK NOK DKK PLN CZK HUF RUB TRY ZAR KRW SGD HKD AED SAR "
    "THB IDR MYR PHP VND TWD ILS ARS CLP COP NGN EGP PKR Rs Rp kr zł Kč 円 元"
)
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|(?:{'|'.join(_CURRENCY_CODES.split())})\.?"
_BOUND = r"[<>]=?|[≤≥~≈]|(?i:over|under|above|below|about|approx\.?|ca\.|up to|(?:more|less) than|at (?:least|most))"
_DIGITS = r"[.,]?\d(?:[\d.,'’\s]*\d)?"
_AMOUNT = (
    rf"^(?P<bound>{_BOUND})?\s*(?P<sign>[-+−(])?\s*(?P<before>{_CURRENCY})?\s*(?P<digits>[-+−]?{_DIGITS})"
    rf"(?P<plus>\+)?\s*(?P<word>[\p{{L}}°º%％‰/][\p{{L}}/²³°]{{0,9}})??\s*(?P<after>{_CURRENCY})?\)?(?P<last_plus>\+)?$"
)
_END = rf"(?:{_CURRENCY})?{_DIGITS}\s*[\p{{L}}%]{{0,3}}"
_RANGE = rf"^{_END}\s*(?:[-–~±]|to|\+/-)\s*{_END}$"
_HYPHENATED_CODE = r"^(?:\d{3}|\d{5})-\d{4}$"  # a telephone number or a postal code, and no range
_WITH_A_REMARK = rf"^-?(?:{_CURRENCY})?{_DIGITS}(?:\s+[\p{{L}}(]|\*+$)"  # 100 or more, 12 (est.), 12*
_FRACTION = r"^\d+ \d/\d\d?$|^\d*\s?[½¼¾]$"

# Each unit that is known for one, with its other spellings in lower case.
_MEASURES = {
    "%": "％ percent pct",
    "‰": "",
    "kg": "kilo kilogram",
    "g": "gr gram",
    "mg": "",
    "µg": "μg ug mcg",
    "lb": "pound",
    "oz": "ounce",
    "ton": "tonne",
    "km": "kilometer kilometre",
    "m": "meter metre",
    "cm": "",
    "mm": "",
    "mi": "mile",
    "ft": "feet foot",
    "in": "inch inches",
    "yd": "yard",
    "m²": "sqm",
    "ft²": "sqft",
    "acre": "",
    "ha": "hectare",
    "l": "liter litre",
    "ml": "cc",
    "cl": "",
    "gal": "gallon",
    "ms": "msec",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "day": "",
    "week": "wk",
    "month": "mo",
    "year": "yr",
    "km/h": "kph kmh",
    "mph": "",
    "m/s": "",
    "°c": "ºc",
    "°f": "ºf",
    "kb": "",
    "mb": "",
    "gb": "",
    "tb": "",
    "kw": "",
    "hp": "bhp",
    "wh": "",
    "kwh": "",
    "mwh": "",
    "khz": "",
    "mhz": "",
    "ghz": "",
    "kcal": "",
    "kj": "",
    "psi": "",
    "bar": "",
    "kpa": "",
    "mg/dl": "",
    "mmol/l": "",
}
_SPELLINGS = {spelling: unit for unit, others in _MEASURES.items() for spelling in [unit, *others.split()]}
_CURRENCY_SIGNS = {
    **dict.fromkeys(["USD", "US$", "＄"], "$"),
    **dict.fromkeys(["JPY", "￥", "円"], "¥"),
    "EUR": "€",
    "GBP": "£",
    "INR": "₹",
}


def parse_numbers(text: pl.Series, decimal: Decimal) -> pl.Series:
    """Parse plain numbers to Float64, with null for whatever is not one."""
    if decimal == ",":
        return _parse_styled(text, decimal)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > len(text) // 2:  # most often a space after each separator
        values = text.str.strip_chars().cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        failed = values.is_null().arg_true()
        failed = failed.filter(text.gather(failed).str.contains(_MAY_BE_A_NUMBER).fill_null(False))
        if len(failed):
            values = values.scatter(failed, _parse_styled(text.gather(failed), decimal))
    return values


def _bare(text: pl.Series) -> pl.Series:
    """Take off currency and percent signs, and write an accountant's (12) as -12, and 12.50- as -12.50."""
    unadorned = text.str.strip_chars().str.replace_many(_LOOKALIKES).str.replace_all(_ORNAMENTS, "$1")
    return unadorned.str.replace(f"{_IN_BRACKETS}|{_MINUS_LAST}", "-$1$2")


def _parse_styled(text: pl.Series, decimal: Decimal) -> pl.Series:
    """Parse the numbers that a cast cannot, such as those with grouped digits or a decimal comma."""
    bare = _bare(text)
    point = r"\." if decimal == "." else ","
    thousands_mark = "," if decimal == "." else r"\."
    spacer = f"(?:{thousands_mark}|{_SPACERS})"
    grouped = bare.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(?:{spacer}\d{{2,3}})*{spacer}\d{{3}}(?:{point}\d*)?$")
    digits = bare.str.replace_all(spacer, "").zip_with(grouped.fill_null(False), bare)
    if decimal == ",":
        digits = digits.str.replace_many([".", ","], ["?", "."])  # a point left over makes it no number
    return digits.cast(pl.Float64, strict=False)


def decimal_evidence(text: pl.Series) -> Decimal | Literal["1,234", "1.234"] | None:
    """Return the decimal mark that the cells prove, or the form that leaves it open, or None if they have no marks."""
    if text.cast(pl.Float64, strict=False).null_count() == 0 and text.str.contains(r"\.(\d\d?|\d{4,})$|^-?0\.").any():
        return "."  # the usual case, told cheaply for the sake of wide tables
    if not text.str.contains("[.,．，]").any():
        return None
    bare = _bare(text)
    bare = bare.filter(bare.str.contains(r"^[-+]?[\d.,'’ \u00a0\u202f]*\d(?:[eE][-+]?\d+)?$"))
    if len(bare) < len(text) / 2:
        return None
    with_point = parse_numbers(bare, ".").count()
    with_comma = parse_numbers(bare, ",").count()
    if with_point != with_comma:
        return "." if with_point > with_comma else ","
    ambiguous = bare.filter(bare.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"))
    if ambiguous.is_empty():
        return None
    has_comma = "," in ambiguous[0]
    # Decimals would vary in length or be on every cell; 950 beside many like 1,234 means thousands.
    if ambiguous.n_unique() >= 10 and bare.str.contains(r"^[-+]?[1-9]\d{2}$").any():
        return "." if has_comma else ","
    return "1,234" if has_comma else "1.234"


def split_amounts(text: pl.Series, decimal: Decimal) -> pl.DataFrame:
    """Take each cell apart into the columns `is_bound`, `currency`, `number` and `word`.

    `>$1.5M` gives True, "$", 1.5 and "M". The number is null for a cell that is no amount.
    """
    groups = text.alias("").str.strip_chars().str.extract_groups(_AMOUNT).struct.unnest()
    numbers = parse_numbers(groups["digits"], decimal)
    is_negative = pl.col("sign").is_in(["-", "−", "("])
    return groups.with_columns(number=numbers).select(
        is_bound=pl.coalesce("bound", "plus", "last_plus").is_not_null(),
        currency=pl.coalesce("before", "after", pl.lit("")),
        number=pl.when(is_negative).then(-pl.col("number")).otherwise("number"),
        word=pl.col("word").fill_null(""),
    )


def parse_amounts(text: pl.Series, decimal: Decimal, unit: str, scaled: bool) -> pl.Series:
    """Parse amounts to Float64, or null. A bound such as >100 is its number, and with `scaled` 27k is 27,000.

    A word after the number must be a known unit or the column's own `unit`. Units are not compared here.
    """
    amounts = split_amounts(text, decimal)
    factors = {"": 1.0}
    for word in amounts["word"].unique():
        if scaled and word in MULTIPLIERS:
            factors[word] = MULTIPLIERS[word]
        elif is_known_unit(word) or (word and unit_key(word) == unit_key(unit)) or word.startswith("/"):
            factors[word] = 1.0
    values = amounts["number"] * amounts["word"].replace_strict(factors, default=None, return_dtype=pl.Float64)
    return values.round_sig_figs(15)  # 1.1 * 1000 is not quite 1100


def is_unclear_amount(text: pl.Series, decimal: Decimal) -> pl.Series:
    """Tell which unparseable cells still state a size: 10-20, 1 1/2, 12 (est.), or one with the other decimal mark."""
    is_range = text.str.contains(_RANGE) & ~text.str.contains(_HYPHENATED_CODE)
    has_other_mark = parse_numbers(text, "," if decimal == "." else ".").is_finite().fill_null(False)
    return is_range | text.str.contains(f"{_FRACTION}|{_WITH_A_REMARK}") | has_other_mark


def unit_key(unit: str) -> str:
    """Return one form for all the spellings of a unit, such as lb for lbs and Pounds, and € for EUR."""
    if is_currency(unit):
        return _CURRENCY_SIGNS.get(unit, unit.removesuffix("."))
    if len(unit) == 1 and unit not in "L％":  # 5G and 2M are not grams and metres
        return unit
    lowered = unit.lower()
    singular = lowered.removesuffix("s") if len(lowered) > 2 else lowered
    return _SPELLINGS.get(lowered) or _SPELLINGS.get(singular, singular)


def is_same_scale(unit: str, other: str) -> bool:
    """Tell whether numbers in two units can stand for each other. Bare numbers fit any unit but % and thousands."""
    if unit and other:
        return unit_key(unit) == unit_key(other)
    return (unit or other) not in ("%", "k", "K", "M")


def is_known_unit(unit: str) -> bool:
    """Tell whether a text is surely a unit, which the letter in the house number 12a is not."""
    return is_currency(unit) or unit_key(unit) in _MEASURES


def is_currency(unit: str) -> bool:
    """Tell whether a unit is money, by its sign or by a code such as CHF."""
    return has_currency_sign(unit) or unit.removesuffix(".") in _CURRENCY_CODES.split()


def has_currency_sign(unit: str) -> bool:
    """Tell whether a unit holds a character such as $ or €."""
    return any(unicodedata.category(character) == "Sc" for character in unit)


# Dates

DateOrder = Literal["ymd", "dmy", "mdy", "yy", "time"]  # yy has a year of two digits first
OTHER_ORDER: dict[DateOrder, DateOrder] = {"dmy": "mdy", "mdy": "dmy"}

_SAMPLE_CELLS = 5_000
_FEWEST_YEARS = 6  # over which dates must scatter, to show that their days were taken for years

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
# How programs write dates, each with its format. The patterns keep out what Polars would read otherwise than we do.
_ISO_DATE = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_ISO_FORMATS = {
    rf"{_ISO_DATE}$": "%Y-%m-%d",
    rf"{_ISO_DATE} {_ISO_CLOCK}$": "%Y-%m-%d %H:%M",
    rf"{_ISO_DATE} {_ISO_CLOCK}:[0-5][0-9]$": "%Y-%m-%d %H:%M:%S",
    rf"{_ISO_DATE}T{_ISO_CLOCK}:[0-5][0-9]$": "%Y-%m-%dT%H:%M:%S",
    rf"{_ISO_DATE}T{_ISO_CLOCK}:[0-5][0-9]Z$": "%Y-%m-%dT%H:%M:%SZ",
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
    """Return the orders that a column accepts: its own, and a full year first, which is never ambiguous."""
    return [order] if order in ("ymd", "time") else [order, "ymd"]


def parse_dates(text: pl.Series, order: DateOrder) -> pl.Series:
    """Parse dates to Float64 seconds, with null for whatever is not one."""
    as_iso = None if order == "time" else _parse_iso(text)
    if as_iso is not None:
        return as_iso
    distinct = text.unique()
    lowered = distinct.str.strip_chars().str.to_lowercase()
    own_order, *other_orders = orders_tried(order)
    seconds = _parse_in_order(lowered, own_order)
    for other_order in other_orders:
        if seconds.null_count() > distinct.null_count():
            seconds = seconds.zip_with(seconds.is_not_null(), _parse_in_order(lowered, other_order))
    if order != "time" and seconds.null_count() > distinct.null_count():  # the usual spellings are spared all this
        unparsed = seconds.is_null().arg_true()
        seconds = seconds.scatter(unparsed, _parse_rare_spellings(lowered.gather(unparsed)))
    return text.replace_strict(distinct, seconds, default=None, return_dtype=pl.Float64)


def _parse_iso(text: pl.Series) -> pl.Series | None:
    """Parse dates quickly if all but the empty ones have the same one of `_ISO_FORMATS`. Otherwise return None."""
    example = text.max()  # which is not empty, unless all are
    if not isinstance(example, str):
        return None
    for pattern, format in _ISO_FORMATS.items():
        if re.match(pattern, example) and text.str.contains(f"{pattern}|^$").all():
            moments = text.str.to_datetime(format, time_unit="ms", strict=False, cache=False)
            return (moments.cast(pl.Int64) // 1_000).cast(pl.Float64)
    return None


def has_zone(cells: pl.Series) -> bool:
    """Tell whether any of these dates states its time zone."""
    if isinstance(cells.dtype, pl.Datetime):
        return cells.dtype.time_zone is not None
    return cells.dtype == pl.String and cells.str.contains(_ZONED).any()


def _parse_rare_spellings(lowered: pl.Series) -> pl.Series:
    """Parse the spellings in `REWRITES` and the plain numbers in `COUNTS`."""
    text = rewritten(lowered, REWRITES)
    candidates: list[pl.Series | pl.Expr] = [_parse_in_order(text, "ymd")]
    for pattern, unit, zero in COUNTS:
        seconds = text.cast(pl.Float64, strict=False) * unit + zero
        candidates.append(pl.when(text.str.contains(pattern)).then((seconds * 1e3).round() / 1e3))
    return pl.select(pl.coalesce(candidates)).to_series()


def _parse_in_order(text: pl.Series, order: DateOrder) -> pl.Series:
    groups = text.str.extract_groups(PATTERNS[order]).struct.unnest()
    has_clock = groups["hour"].count() > 0
    if not (has_clock if order == "time" else groups["year"].count()):
        return pl.Series(dtype=pl.Float64).extend_constant(None, len(text))
    if order == "time":
        return groups.select(pl.when(pl.col("hour").is_not_null()).then(_seconds_of_day())).to_series()
    seconds = _days_since_1970(order) * 86400.0
    if has_clock:
        seconds += _seconds_of_day()
    return groups.select(seconds).to_series()


def _number(group: str) -> pl.Expr:
    return pl.col(group).cast(pl.Float64, strict=False).fill_null(0)


@cache
def _seconds_of_day() -> pl.Expr:
    """Compute the seconds from midnight UTC, from the groups of one of `PATTERNS`."""
    twelve_hour = _number("hour") % 12 + pl.when(pl.col("half") == "p").then(12).otherwise(0)
    hour = pl.when(pl.col("half").is_null()).then(_number("hour")).otherwise(twelve_hour)
    offset = _number("zone_hour") * 3600 + _number("zone_minute") * 60
    named_zone = pl.col("zone").replace_strict(list(ZONES), list(map(float, ZONES.values())), default=0.0) * 3600
    zone = pl.when(pl.col("sign") == "-").then(-offset).when(pl.col("sign") == "+").then(offset).otherwise(named_zone)
    is_valid = (hour <= 24) & (_number("minute") < 60)
    return pl.when(is_valid).then(hour * 3600 + _number("minute") * 60 + _number("second") - zone)


@cache
def _days_since_1970(order: DateOrder) -> pl.Expr:
    """Compute the day, from the groups of the pattern for `order`."""
    year = pl.col("year").cast(pl.Int32, strict=False)
    year = pl.when(year >= 100).then(year).when(year >= CENTURY_PIVOT).then(year + 1900).otherwise(year + 2000)
    named = pl.col("month").str.head(3).replace_strict(MONTHS, range(1, 13), default=None, return_dtype=pl.Int32)
    month = pl.coalesce(pl.col("month").cast(pl.Int32, strict=False), named)
    date = pl.format("{}-{}-{}", year, month, pl.col("day").fill_null("1")).str.to_date("%Y-%m-%d", strict=False)
    days = date.cast(pl.Int32)
    if order != "ymd":
        return days
    # The first ISO week holds 4 January.
    fourth = pl.format("{}-1-4", year).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32)
    monday = fourth - (fourth + 3) % 7 + 7 * (_number("week") - 1)
    return pl.when(_number("week").is_between(1, 53)).then(monday).otherwise(days)


@dataclass(frozen=True)
class OrderFit:
    """The orders in which a column's cells can be read as dates. There are none if it does not hold dates."""

    orders: list[DateOrder]  # that read most of the cells. Several cannot be told apart
    less_likely: list[DateOrder]  # that read as many
    conflict: tuple[str, str] | None = None  # a date that only dmy reads, and one that only mdy does


def distinct_days(text: pl.Series) -> pl.Series:
    """Sample one cell of each day, since minute after minute of one day says nothing more about the order."""
    return text.filter(text.str.head(10).is_first_distinct()).head(_SAMPLE_CELLS)


def fit_orders(distinct: pl.Series) -> OrderFit:
    """Try every order on a column's distinct cells, and return those that read the most."""
    if not distinct.head(50).str.contains(r"\d[-/.:, qwm年년]|[a-zA-Z][-. ] ?\d{4}|\d[QWM]").any():
        return OrderFit([], [])
    text = pl.concat([distinct.head(_SAMPLE_CELLS), distinct_days(distinct)]).unique(maintain_order=True)
    year_first = parse_dates(text, "ymd")
    if not year_first.null_count():  # the usual case, which every other order of a date accepts too
        return OrderFit(["ymd"], ["dmy", "mdy", "yy"])
    parsed = {order: year_first if order == "ymd" else parse_dates(text, order) for order in PATTERNS}
    most_parsed = max(seconds.count() for seconds in parsed.values())

    names_its_month = text.str.contains(r"^\D*\d\d?\D*[A-Za-z]{3}|^[A-Za-z]{3}\w* \d\d?,")
    is_numeric = text.str.contains(r"^\D*\d\d?\D+\d\d?\D+\d") & ~names_its_month
    only_day_first = text.filter(is_numeric & parsed["dmy"].is_not_null() & parsed["mdy"].is_null())
    only_month_first = text.filter(is_numeric & parsed["mdy"].is_not_null() & parsed["dmy"].is_null())
    minority = min(len(only_day_first), len(only_month_first))
    parsed_either_way = most_parsed + minority
    has_both_orders = minority >= min(3, len(text) / 20) and parsed_either_way >= 0.9 * len(text)
    if has_both_orders and parsed["yy"].count() < parsed_either_way:
        return OrderFit([], [], (only_day_first[0], only_month_first[0]))

    if most_parsed < 0.9 * len(text):
        return OrderFit([], [])
    orders = [order for order in PATTERNS if parsed[order].count() == most_parsed]
    if "ymd" in orders:
        return OrderFit(["ymd"], orders[1:])
    if "yy" in orders[1:] and not _is_year_first(parsed["yy"], parsed[orders[0]]):
        return OrderFit([order for order in orders if order != "yy"], ["yy"])
    return OrderFit(orders, [])


def _is_year_first(year_first: pl.Series, year_last: pl.Series) -> bool:
    """23-01-22 always reads both ways. Taken the wrong way, a year's days scatter over three decades."""
    year_first = year_first.drop_nulls()
    year_last = year_last.drop_nulls()
    year_first_dates = pl.from_epoch(year_first.cast(pl.Int64))
    year_last_dates = pl.from_epoch(year_last.cast(pl.Int64))
    if (year_last_dates.dt.day() >= 28).all():  # the ends of months
        return False
    is_closer_together = np.ptp(year_first.to_numpy()) < np.ptp(year_last.to_numpy())
    scattered_years = max(_FEWEST_YEARS, year_first_dates.dt.year().n_unique() + 1)
    return bool(year_last_dates.dt.year().n_unique() >= scattered_years and is_closer_together)
