"""The unit and the abbreviations that a column writes its numbers with."""

from dataclasses import dataclass

import polars as pl

from headrace.formats.tables.amounts import MULTIPLIERS, is_known_unit, split_amounts, unit_key

_SAMPLE_CELLS = 20_000
_SHARED = 0.9
_ALSO_UNITS_OR_CODES = {"m", "b", "B", "T", "MM"}


@dataclass(frozen=True)
class NumberStyle:
    """How a column would write its numbers, if it holds any."""

    unit: str = ""
    scaled: bool = False  # 27k is 27,000
    has_amounts: bool = False  # some cell is more than a bare number
    has_codes: bool = False  # letters follow its numbers as in seat 12A, so that 12B and 12g are no amounts


def find_style(text: pl.Series) -> NumberStyle:
    """Judge stripped cells that are not missing."""
    text = text.head(_SAMPLE_CELLS)
    adorned = text.filter(text.cast(pl.Float64, strict=False).is_null() & text.str.contains(r"\d"))
    if adorned.is_empty():
        return NumberStyle()
    # Which mark is the decimal one is not known yet, and does not matter here.
    amounts = split_amounts(adorned.str.replace_all(r"\d[\d.,'’\s]*\d", "1"), ".").with_columns(cell=adorned)
    amounts = amounts.drop_nulls("number")
    if amounts.is_empty():
        return NumberStyle()
    words = set(amounts["word"].unique()) - {""}
    letters = {word for word in words if len(word) == 1 and word not in MULTIPLIERS and not is_known_unit(word)}
    has_currency = (amounts["currency"] != "").any()
    has_codes = bool(letters) and len(words) > 1 and not has_currency
    scaled = has_currency or (not has_codes and _has_multipliers(amounts, words))

    is_multiplier = pl.col("word").is_in(list(MULTIPLIERS) if scaled else [])
    units = amounts.select(unit=pl.col("currency") + pl.when(is_multiplier).then(pl.lit("")).otherwise("word"))
    counts = units.filter(pl.col("unit") != "").group_by("unit").len().sort(["len", "unit"], descending=[True, False])
    if counts.is_empty():
        return NumberStyle(scaled=scaled, has_amounts=True)
    unit = counts["unit"][0]
    cells_with_it = sum(times for spelling, times in counts.iter_rows() if unit_key(spelling) == unit_key(unit))
    if cells_with_it >= _SHARED * len(text):
        return NumberStyle(unit, scaled, has_amounts=True)
    if has_codes or not is_known_unit(unit):
        unit = ""
    return NumberStyle(unit, scaled, has_amounts=True, has_codes=has_codes)


def _has_multipliers(amounts: pl.DataFrame, words: set[str]) -> bool:
    """27k and 1.2B have one. 300 K is a temperature, and 1.8m is a length unless it stands beside 27k."""
    if words in ({"K"}, {"M"}) and amounts.filter(word=min(words))["cell"].str.contains(r"\d\s").all():
        return False
    if words & (MULTIPLIERS.keys() - _ALSO_UNITS_OR_CODES):
        return True
    return bool(amounts["cell"].str.contains(r"[.,]\d+B$").any())
