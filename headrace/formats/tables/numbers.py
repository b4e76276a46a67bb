"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, 12 %, (12)."""

from typing import Literal

import polars as pl

Decimal = Literal[".", ","]

_SPACERS = "[ '’\u00a0\u202f]"
_LOOKALIKES = dict(zip("−－．，０１２３４５６７８９", "--.,0123456789", strict=True))
_ORNAMENTS = r"^([-+(]?)\s*[$€£¥₹]\s*|\s*[$€£¥₹%]$"


def parse_numbers(text: pl.Series, decimal: Decimal) -> pl.Series:
    """Float64, with null for whatever is not a number."""
    if decimal == ",":
        return _parse_styled(text, decimal)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > len(text) // 2:  # most often a space after each separator
        values = text.str.strip_chars().cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        failed = values.is_null().arg_true()
        values = values.scatter(failed, _parse_styled(text.gather(failed), decimal))
    return values


def _bare(text: pl.Series) -> pl.Series:
    unadorned = text.str.strip_chars().str.replace_many(_LOOKALIKES).str.replace_all(_ORNAMENTS, "$1")
    return unadorned.str.replace(r"^\((.*)\)$", "-$1")


def _parse_styled(text: pl.Series, decimal: Decimal) -> pl.Series:
    bare = _bare(text)
    point, mark = (r"\.", ",") if decimal == "." else (",", r"\.")
    spacer = f"(?:{mark}|{_SPACERS})"
    grouped = bare.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(?:{spacer}\d{{2,3}})*{spacer}\d{{3}}(?:{point}\d*)?$")
    digits = bare.str.replace_all(spacer, "").zip_with(grouped.fill_null(False), bare)
    if decimal == ",":
        digits = digits.str.replace_many([".", ","], ["?", "."])  # a point left over makes it no number
    return digits.cast(pl.Float64, strict=False)


def decimal_evidence(text: pl.Series) -> Decimal | Literal["1,234", "1.234"] | None:
    """The decimal mark that a column's cells prove, the form that leaves it open, or None if it has no marks."""
    if text.cast(pl.Float64, strict=False).null_count() == 0 and text.str.contains(r"\.(\d\d?|\d{4,})$|^-?0\.").any():
        return "."  # the usual case, told cheaply for the sake of wide tables
    bare = _bare(text)
    bare = bare.filter(bare.str.contains(r"^[-+]?[\d.,'’ \u00a0\u202f]*\d(?:[eE][-+]?\d+)?$"))
    if len(bare) < len(text) / 2:
        return None
    with_point, with_comma = (parse_numbers(bare, mark).count() for mark in (".", ","))
    if with_point != with_comma:
        return "." if with_point > with_comma else ","
    marked = bare.filter(bare.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"))
    if marked.is_empty():
        return None
    comma = "," in marked[0]
    # Decimals would vary in length or be on every cell; 950 beside many like 1,234 means thousands.
    if marked.n_unique() >= 10 and bare.str.contains(r"^[-+]?[1-9]\d{2}$").any():
        return "." if comma else ","
    return "1,234" if comma else "1.234"
