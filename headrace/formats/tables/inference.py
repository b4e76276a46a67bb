"""Inferring each column's type from a sample of its cells."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column, ColumnType, as_text
from headrace.formats.tables.date_orders import Fit, fit_orders
from headrace.formats.tables.dates import DateOrder
from headrace.formats.tables.markers import BOOLEANS, NOT_A_NUMBER
from headrace.formats.tables.numbers import Decimal, decimal_evidence, parse_numbers, shared_unit

LEADING_ZERO = r"^\s*0\d+\s*$"
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class ReadOptions:
    """What the user has settled about a table."""

    types: Mapping[str, ColumnType] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    decimal: Literal["auto", ".", ","] = "auto"
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto"
    not_missing: list[str] = field(default_factory=list)


class Ambiguous(HeadraceError):
    """A column that can be read in two ways. More rows may still settle it."""


class Conflicting(HeadraceError):
    """A column whose cells demand different readings."""


def tolerable(strays: int, present: int, kinds_of_stray: int, kinds_of_value: int) -> bool:
    """Whether a column keeps its type despite cells that do not fit it."""
    few = strays <= max(_STRAY_SHARE * present, 2 if present >= 10 else 1 if present >= 4 else 0)
    # Many different numbers beside a word or two ("unknown") are numbers with a marker.
    return few or (kinds_of_stray <= 3 and kinds_of_value >= 20)


class Inference:
    def __init__(self, sample: pl.DataFrame, options: ReadOptions, separator: str, label: str | None) -> None:
        self._label = label
        self._options = options
        self._separator = separator
        self._evidence = {
            cells.name: decimal_evidence(self._present(cells).head(2_000))
            for cells in sample
            if cells.dtype == pl.String and options.decimal == "auto"
        }

    def column(self, cells: pl.Series) -> Column:
        name, wanted, markers = cells.name, self._options.types.get(cells.name), self._options.missing
        words = self._options.not_missing
        if wanted in ("category", "boolean", "text"):
            return Column(name, wanted, markers=markers, words=words)
        if cells.dtype == pl.Boolean and not wanted:
            return Column(name, "boolean", markers=markers)
        if (cells.dtype.is_numeric() or cells.dtype in (pl.Duration, pl.Boolean)) and wanted != "date":
            return Column(name, "number", markers=markers)
        if cells.dtype.is_temporal():
            return Column(name, "date", date_order="time" if cells.dtype == pl.Time else "ymd", markers=markers)
        text = self._present(cells)
        if not wanted and (text.is_empty() or text.str.contains(LEADING_ZERO).sum() > _stray_zeros(text)):
            return Column(name, "category", markers=markers, words=words)
        if wanted != "date":
            unit = shared_unit(text)
            bare = text.str.strip_suffix(unit).str.strip_chars() if unit else text
            decimal = self._decimal(bare, self._evidence.get(name) if not unit else decimal_evidence(bare))
            numbers = parse_numbers(bare, decimal or ".")
            strays = text.filter(numbers.is_null())
            # A word among a few numbered classes is one more class, not a slip.
            one_more_class = name == self._label and numbers.n_unique() <= 20 and len(strays) > max(2, len(text) / 100)
            if wanted or (
                tolerable(len(strays), len(text), strays.n_unique(), numbers.n_unique()) and not one_more_class
            ):
                return Column(name, "number", decimal or self._refuse_number(text), unit, markers=markers)
        distinct = text.unique(maintain_order=True)
        # Jan-20 is a month in Excel's spelling, or a day without a year.
        is_code = not wanted and distinct.head(50).str.contains(r"^[A-Za-z]{3}-\d\d$").all()
        fit = Fit([], []) if is_code else fit_orders(distinct)
        if fit.orders or fit.conflict or wanted:
            return Column(name, "date", date_order=self._date_order(distinct, fit), markers=markers)
        lowered = set(distinct.head(20).str.to_lowercase())
        # Classes such as yes and no are predicted as they are spelt.
        known = {"true", "false"} if name == self._label else BOOLEANS.keys()
        if len(distinct) < 20 and lowered <= known and not {"f", "n"} <= lowered:
            return Column(name, "boolean", markers=markers)
        return Column(name, "category", markers=markers, words=words)

    def _present(self, cells: pl.Series) -> pl.Series:
        text = as_text(cells).str.strip_chars().drop_nulls()
        usual = (each for each in NOT_A_NUMBER if each not in self._options.not_missing)
        return text.filter(~text.is_in([*usual, *self._options.missing]))

    def _decimal(self, text: pl.Series, own: str | None) -> Decimal | None:
        """By the column's own cells, else by the other columns'. None where it cannot be told."""
        if self._options.decimal != "auto":
            return self._options.decimal
        if own not in (".", ",") and len(text) > 2_000 and text.str.contains("[.,]").any():
            own = decimal_evidence(text)
        if own in (".", ","):
            return "." if own == "." else ","
        votes = Counter(self._evidence.values())
        if votes["."] != votes[","]:
            return "." if votes["."] > votes[","] else ","
        return None if own == "1,234" or (own == "1.234" and self._separator == ";") else "."

    def _refuse_number(self, text: pl.Series) -> Decimal:
        example = text.filter(text.str.contains("[.,]"))[0]
        raise Ambiguous(
            f"column '{text.name}' holds {example}, where the mark may separate decimals or thousands. "
            "Set `decimal` to '.' or ','."
        )

    def _date_order(self, distinct: pl.Series, fit: Fit) -> DateOrder:
        given, orders = self._options.date_order, fit.orders
        if given != "auto" and orders not in (["ymd"], ["time"]):
            if given == "ymd" and "yy" in (*orders, *fit.also):
                return "yy"
            is_named = len(orders) == 1 and distinct.str.contains("[A-Za-z]{3}").all()
            if given != "ymd" and not is_named:
                return given
        if fit.conflict:
            raise Conflicting(
                f"column '{distinct.name}' holds dates with the day first, such as {fit.conflict[0]}, and with the "
                f"month first, such as {fit.conflict[1]}. Write them all one way."
            )
        if len(orders) > 1:
            parts = {"dmy": "the day", "mdy": "the month", "yy": "the year"}
            raise Ambiguous(
                f"column '{distinct.name}' holds dates such as {distinct[0]}, which may have "
                f"{' or '.join(parts[each] for each in orders)} first. "
                f"Set `date_order` to {' or '.join(orders).replace('yy', 'ymd')}."
            )
        return orders[0] if orders else "ymd"


def _stray_zeros(text: pl.Series) -> int:
    """Among decimals, a cell such as 007 is a slip. Among whole numbers it marks a column of codes."""
    return len(text) if text.head(2_000).str.contains(r"\d[.,]\d").any() else 0
