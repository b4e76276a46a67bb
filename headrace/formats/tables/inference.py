"""Inferring each column's type from a sample of its cells."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.amounts import has_currency_sign, is_unclear_amount, split_amounts, unit_key
from headrace.formats.tables.columns import Column, ColumnType, as_text
from headrace.formats.tables.date_orders import Fit, fit_orders
from headrace.formats.tables.dates import DateOrder
from headrace.formats.tables.markers import BOOLEANS, NOT_A_NUMBER, codes_like_markers
from headrace.formats.tables.number_styles import NumberStyle, find_style
from headrace.formats.tables.numbers import Decimal, decimal_evidence, parse_numbers

LEADING_ZERO = r"^\s*0\d+\s*$"
_STRAY_SHARE = 0.05
_MOST_LEVELS = 20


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


def most_slips(cells: int) -> float:
    """How many of a column's cells may be put down to slips of the hand."""
    return max(2, cells / 100)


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
        if wanted == "category":
            return self._category(cells)
        if wanted in ("boolean", "text"):
            return Column(name, wanted, markers=markers, words=words)
        if cells.dtype == pl.Boolean and not wanted:
            return Column(name, "boolean", markers=markers)
        if (cells.dtype.is_numeric() or cells.dtype in (pl.Duration, pl.Boolean)) and wanted != "date":
            return Column(name, "number", markers=markers)
        if cells.dtype.is_temporal():
            return Column(name, "date", date_order="time" if cells.dtype == pl.Time else "ymd", markers=markers)
        text = self._present(cells)
        if not wanted and (text.is_empty() or text.str.contains(LEADING_ZERO).sum() > _stray_zeros(text)):
            return self._category(cells)
        if wanted != "date" and (number := self._number(text)):
            return number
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
        return self._category(cells)

    def _category(self, cells: pl.Series) -> Column:
        """`words` gains NA if that would be a code like the others, whether or not these cells hold it."""
        words = self._options.not_missing
        if cells.dtype == pl.String:
            codes = codes_like_markers(self._present(cells).unique())
            words = [*words, *(code for code in codes if code not in [*words, *self._options.missing])]
        return Column(cells.name, "category", markers=self._options.missing, words=words)

    def _number(self, text: pl.Series) -> Column | None:
        """The column as one of numbers, or None if its cells are better taken for something else."""
        name = text.name
        style = find_style(text)
        if style.unit or style.scaled:
            digits = text.str.extract(r"(\d(?:[\d.,'’\s]*\d)?)").drop_nulls()
            decimal = self._decimal(digits, decimal_evidence(digits))
        else:
            decimal = self._decimal(text, self._evidence.get(name))
        column = Column(name, "number", decimal or ".", style.unit, scaled=style.scaled)
        if name not in self._options.types and not self._holds_numbers(text, column, style):
            return None
        return replace(column, decimal=decimal or self._refuse_number(text), markers=self._options.missing)

    def _holds_numbers(self, text: pl.Series, column: Column, style: NumberStyle) -> bool:
        plain = parse_numbers(text, column.decimal)
        if self._fits(text, plain):
            return True
        if style.has_codes or not (plain.count() or style.has_amounts):
            return False
        values = column.parse(text)
        kinds = text.filter(values.is_not_null()).n_unique()
        if kinds > _MOST_LEVELS:
            # Cells such as 10-20 are then named in an error, and do not quietly make the numbers categories.
            is_unclear = values.is_null() & is_unclear_amount(text, column.decimal)
            if is_unclear.sum() < values.count():
                return self._fits(text.filter(~is_unclear), values.filter(~is_unclear))
        # A few levels, such as 1, 2 and 3+, or 500 ml and 1 l, lose nothing as categories.
        amounts = split_amounts(text.filter(values.is_not_null()).unique(), column.decimal)
        if amounts["is_bound"].any() or not self._fits(text, values):
            return False
        if has_currency_sign(column.unit):
            return True
        return kinds > _MOST_LEVELS / 2 and (not column.unit or len(set(map(unit_key, amounts["word"])) - {""}) == 1)

    def _fits(self, text: pl.Series, numbers: pl.Series) -> bool:
        """Whether so few cells are no numbers that they can be taken for missing."""
        strays = text.filter(numbers.is_null())
        # A word among a few numbered classes is one more class, not a slip.
        if text.name == self._label and numbers.n_unique() <= _MOST_LEVELS and len(strays) > most_slips(len(text)):
            return False
        return tolerable(len(strays), len(text), strays.n_unique(), numbers.n_unique())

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
