"""Inferring each column's type from a sample of its cells, and the unit of a column of numbers.

`Inference` guesses from the sample. `UnitEvidence` is then gathered from all the cells, to check that they are on one
scale.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.columns import Column, ColumnType, as_text
from headrace.formats.tables.spelling import (
    BOOLEANS,
    MULTIPLIERS,
    NOT_A_NUMBER,
    DateOrder,
    Decimal,
    OrderFit,
    codes_like_markers,
    decimal_evidence,
    fit_orders,
    has_currency_sign,
    is_known_unit,
    is_unclear_amount,
    parse_numbers,
    split_amounts,
    unit_key,
)

LEADING_ZERO = r"^\s*0\d+\s*$"
_UNPARSEABLE_SHARE = 0.05
_MOST_LEVELS = 20  # distinct numbers that may still be classes or categories
_SAMPLE_CELLS = 20_000
_FIRST_CELLS = 2_000  # which most often show the decimal mark
_USUAL_SHARE = 0.9  # of the cells. A word that follows so many numbers is their unit, even if it is not a known one
_ALSO_UNITS_OR_CODES = {"m", "b", "B", "T", "MM"}
_NOT_IN_A_BARE_NUMBER = r"[^0-9.,\s+\-eE]"
_MOST_UNITS = 20
_FEWEST_TO_COMPARE = 10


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


def keeps_type(unparseable: int, present: int, distinct_unparseable: int, distinct_values: int) -> bool:
    """Tell whether a column keeps its type, though `unparseable` of its `present` cells do not fit it."""
    if present >= 10:
        always_allowed = 2
    elif present >= 4:
        always_allowed = 1
    else:
        always_allowed = 0
    if unparseable <= max(_UNPARSEABLE_SHARE * present, always_allowed):
        return True
    # Many different numbers beside a word or two ("unknown") are numbers with a marker.
    return distinct_unparseable <= 3 and distinct_values >= 20


def most_typos(cells: int) -> float:
    """Return how many of a column's cells may be put down to typing errors."""
    return max(2, cells / 100)


class Inference:
    """Infers the types of one table's columns.

    A column that leaves its decimal mark open follows the other columns of `sample`, and then the file's `separator`.
    """

    def __init__(self, sample: pl.DataFrame, options: ReadOptions, separator: str, label: str | None) -> None:
        self._label = label
        self._options = options
        self._separator = separator
        self._decimal_evidence = {
            cells.name: decimal_evidence(self._first_present(cells))
            for cells in sample
            if cells.dtype == pl.String and options.decimal == "auto"
        }

    def column(self, cells: pl.Series) -> Column:
        """Infer a column from its cells, within what the user has settled.

        Raises `Ambiguous` or `Conflicting` if the decimal mark or the order of dates cannot be told.
        """
        name = cells.name
        wanted = self._options.types.get(name)
        markers = self._options.missing
        if wanted == "category":
            return self._category(cells)
        if wanted in ("boolean", "text"):
            return Column(name, wanted, markers=markers, words=self._options.not_missing)
        if cells.dtype == pl.Boolean and not wanted:
            return Column(name, "boolean", markers=markers)
        if (cells.dtype.is_numeric() or cells.dtype in (pl.Duration, pl.Boolean)) and wanted != "date":
            return Column(name, "number", markers=markers)
        if cells.dtype.is_temporal():
            return Column(name, "date", date_order="time" if cells.dtype == pl.Time else "ymd", markers=markers)
        return self._from_text(cells, wanted)

    def _from_text(self, cells: pl.Series, wanted: ColumnType | None) -> Column:
        """Try numbers, dates and booleans, in that order. Anything else is a category."""
        name = cells.name
        markers = self._options.missing
        text = self._present(cells)
        if not wanted and (text.is_empty() or _has_zero_padded_codes(text)):
            return self._category(cells)
        if wanted != "date":
            number = self._number(text)
            if number:
                return number

        distinct = text.unique(maintain_order=True)
        # Jan-20 is a month in Excel's spelling, or a day without a year.
        is_code = not wanted and distinct.head(50).str.contains(r"^[A-Za-z]{3}-\d\d$").all()
        fit = OrderFit([], []) if is_code else fit_orders(distinct)
        if fit.orders or fit.conflict or wanted:
            return Column(name, "date", date_order=self._date_order(distinct, fit), markers=markers)

        lowered = set(distinct.head(20).str.to_lowercase())
        # Classes such as yes and no are predicted as they are spelt.
        booleans = {"true", "false"} if name == self._label else BOOLEANS.keys()
        if len(distinct) < 20 and lowered <= booleans and not {"f", "n"} <= lowered:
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
        """Return the column as one of numbers, or None if its cells are better taken for something else."""
        name = text.name
        style = find_style(text)
        if style.unit or style.scaled:
            digits = text.str.extract(r"(\d(?:[\d.,'’\s]*\d)?)").drop_nulls()
            decimal = self._decimal(digits, decimal_evidence(digits))
        else:
            decimal = self._decimal(text, self._decimal_evidence.get(name))
        column = Column(name, "number", decimal or ".", style.unit, scaled=style.scaled)
        if name not in self._options.types and not self._holds_numbers(text, column, style):
            return None
        if decimal is None:
            example = text.filter(text.str.contains("[.,]"))[0]
            raise Ambiguous(
                f"column '{name}' holds {example}, where the mark may separate decimals or thousands. "
                "Set `decimal` to '.' or ','."
            )
        return replace(column, markers=self._options.missing)

    def _holds_numbers(self, text: pl.Series, column: Column, style: NumberStyle) -> bool:
        plain = parse_numbers(text, column.decimal)
        if self._fits(text, plain):
            return True
        if style.has_codes or not (plain.count() or style.has_amounts):
            return False
        values = column.parse(text)
        levels = text.filter(values.is_not_null()).n_unique()
        if levels > _MOST_LEVELS:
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
        has_one_unit = not column.unit or len(set(map(unit_key, amounts["word"])) - {""}) == 1
        return levels > _MOST_LEVELS / 2 and has_one_unit

    def _fits(self, text: pl.Series, numbers: pl.Series) -> bool:
        """Tell whether so few cells are unparseable that they can be taken for missing."""
        if not numbers.null_count():
            return True
        unparseable = text.filter(numbers.is_null())
        # A word among a few numbered classes is one more class, not a typing error.
        has_classes = text.name == self._label and numbers.n_unique() <= _MOST_LEVELS
        if has_classes and len(unparseable) > most_typos(len(text)):
            return False
        return keeps_type(len(unparseable), len(text), unparseable.n_unique(), numbers.n_unique())

    def _present(self, cells: pl.Series) -> pl.Series:
        """Return the cells that are not missing, as stripped text."""
        text = as_text(cells).str.strip_chars().drop_nulls()
        usual_markers = [marker for marker in NOT_A_NUMBER if marker not in self._options.not_missing]
        return text.filter(~text.is_in([*usual_markers, *self._options.missing]))

    def _first_present(self, cells: pl.Series) -> pl.Series:
        """Return the first cells that are not missing. The later ones are looked at only if those are too few."""
        text = self._present(cells.head(_FIRST_CELLS))
        if len(text) < _FIRST_CELLS < len(cells):
            text = self._present(cells).head(_FIRST_CELLS)
        return text

    def _decimal(self, text: pl.Series, evidence: str | None) -> Decimal | None:
        """Choose the decimal mark by the column's own cells, else by the other columns'. None if it cannot be told."""
        if self._options.decimal != "auto":
            return self._options.decimal
        if evidence not in (".", ",") and len(text) > _FIRST_CELLS and text.str.contains("[.,]").any():
            evidence = decimal_evidence(text)
        if evidence in (".", ","):
            return "." if evidence == "." else ","
        votes = Counter(self._decimal_evidence.values())
        if votes["."] != votes[","]:
            return "." if votes["."] > votes[","] else ","
        is_ambiguous = evidence == "1,234" or (evidence == "1.234" and self._separator == ";")
        return None if is_ambiguous else "."

    def _date_order(self, distinct: pl.Series, fit: OrderFit) -> DateOrder:
        given = self._options.date_order
        orders = fit.orders
        if given != "auto" and orders not in (["ymd"], ["time"]):
            if given == "ymd" and "yy" in (*orders, *fit.less_likely):
                return "yy"
            names_its_months = len(orders) == 1 and distinct.str.contains("[A-Za-z]{3}").all()
            if given != "ymd" and not names_its_months:
                return given
        if fit.conflict:
            raise Conflicting(
                f"column '{distinct.name}' holds dates with the day first, such as {fit.conflict[0]}, and with the "
                f"month first, such as {fit.conflict[1]}. Write them all one way."
            )
        if len(orders) > 1:
            comes_first = {"dmy": "the day", "mdy": "the month", "yy": "the year"}
            raise Ambiguous(
                f"column '{distinct.name}' holds dates such as {distinct[0]}, which may have "
                f"{' or '.join(comes_first[order] for order in orders)} first. "
                f"Set `date_order` to {' or '.join(orders).replace('yy', 'ymd')}."
            )
        return orders[0] if orders else "ymd"


def _has_zero_padded_codes(text: pl.Series) -> bool:
    """Among whole numbers, a cell such as 007 marks a column of codes. Among decimals it is a typing error."""
    return not text.head(_FIRST_CELLS).str.contains(r"\d[.,]\d").any() and text.str.contains(LEADING_ZERO).any()


# Units


@dataclass(frozen=True)
class NumberStyle:
    """The unit and the abbreviations that a column would write its numbers with, if it holds any."""

    unit: str = ""
    scaled: bool = False  # 27k is 27,000
    has_amounts: bool = False  # some cell is more than a bare number
    has_codes: bool = False  # letters follow its numbers as in seat 12A, so that 12B and 12g are no amounts


def find_style(text: pl.Series) -> NumberStyle:
    """Guess how a column writes its numbers, from cells that are stripped and not missing."""
    text = text.head(_SAMPLE_CELLS)
    numbers = text.cast(pl.Float64, strict=False)
    if not numbers.null_count():
        return NumberStyle()
    adorned = text.filter(numbers.is_null() & text.str.contains(r"\d"))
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
    cells_with_unit = sum(times for spelling, times in counts.iter_rows() if unit_key(spelling) == unit_key(unit))
    if cells_with_unit >= _USUAL_SHARE * len(text):
        return NumberStyle(unit, scaled, has_amounts=True)
    if has_codes or not is_known_unit(unit):
        unit = ""
    return NumberStyle(unit, scaled, has_amounts=True, has_codes=has_codes)


def _has_multipliers(amounts: pl.DataFrame, words: set[str]) -> bool:
    """Tell whether the words after the numbers multiply them, as in 27k and 1.2B.

    300 K is a temperature, and 1.8m is a length unless it stands beside 27k.
    """
    if words in ({"K"}, {"M"}) and amounts.filter(word=min(words))["cell"].str.contains(r"\d\s").all():
        return False
    if words & (MULTIPLIERS.keys() - _ALSO_UNITS_OR_CODES):
        return True
    return bool(amounts["cell"].str.contains(r"[.,]\d+B$").any())


@dataclass
class UnitEvidence:
    """What some cells of a column of numbers show about its unit."""

    examples: dict[str, str] = field(default_factory=dict)  # a cell for each unit, as that unit is spelt there
    largest_with_unit: float = 0.0
    largest_bare: float = 0.0
    bare_cells: int = 0

    @classmethod
    def of(cls, column: Column, cells: pl.Series, values: pl.Series) -> UnitEvidence:
        """Gather the evidence from raw cells and the values that they were parsed to."""
        if cells.dtype != pl.String:
            return cls(largest_bare=_largest(values), bare_cells=values.count())
        is_adorned = cells.str.contains(_NOT_IN_A_BARE_NUMBER).fill_null(False)
        if not is_adorned.any():
            return cls(largest_bare=_largest(values), bare_cells=values.count())
        adorned = cells.filter(is_adorned).str.strip_chars()
        bare = values.filter(~is_adorned)
        examples = _examples(column, adorned.filter(~adorned.is_in(column.markers)))
        return cls(examples, _largest(values.filter(is_adorned)), _largest(bare), bare.count())

    def add(self, later: UnitEvidence) -> None:
        """Take in the evidence from later rows."""
        if len(self.examples) < _MOST_UNITS:
            self.examples |= {unit: cell for unit, cell in later.examples.items() if unit not in self.examples}
        self.largest_with_unit = max(self.largest_with_unit, later.largest_with_unit)
        self.largest_bare = max(self.largest_bare, later.largest_bare)
        self.bare_cells += later.bare_cells

    def conflict(self) -> str | None:
        """Describe the two ways in which the cells are written, if they cannot be numbers on one scale."""
        if not self.examples:
            return None
        unit, cell = next(iter(self.examples.items()))
        for other_unit, other_cell in self.examples.items():
            if unit_key(other_unit) != unit_key(unit):
                return f"both {unit} and {other_unit}, as in {cell!r} and {other_cell!r}"
        if unit_key(unit) == "%" and self._bare_cells_are_fractions():
            return f"both percentages, as in {cell!r}, and what may be fractions, as in {self.largest_bare:g}"
        return None

    def _bare_cells_are_fractions(self) -> bool:
        """45 beside 50% is a percentage without its sign, but 0.45 may well be 45%."""
        if not self.largest_bare:
            return False
        if self.bare_cells >= _FEWEST_TO_COMPARE and self.largest_bare < self.largest_with_unit / 20:
            return True
        return self.largest_bare <= 1 and self.largest_with_unit > 5


def check_units(column: Column, cells: pl.Series, values: pl.Series) -> None:
    """Refuse a model's input that is in two units, or in another than the one that `column` was trained with."""
    if column.type != "number" or cells.dtype != pl.String:
        return
    units = UnitEvidence.of(column, cells, values)
    for unit, cell in units.examples.items():
        if column.unit and unit_key(unit) != unit_key(column.unit):
            raise HeadraceError(
                f"column '{column.name}' must be in {column.unit}, and holds {unit}, as in {cell!r}. Convert it."
            )
    conflict = units.conflict()
    if conflict:
        raise HeadraceError(f"column '{column.name}' holds {conflict}. Convert it to one unit.")


def _examples(column: Column, text: pl.Series) -> dict[str, str]:
    """Return the first cell with each unit. Only one cell of each shape is taken apart, which is far quicker."""
    text = text.filter(text.str.contains(r"\d"))
    text = text.filter(text.str.replace_all(r"[\d.,]+", "0").is_first_distinct())
    amounts = split_amounts(text, column.decimal).with_columns(cell=text).drop_nulls("number")
    amounts = amounts.unique(["currency", "word"], keep="first", maintain_order=True)
    examples: dict[str, str] = {}
    for currency, word, cell in amounts.select("currency", "word", "cell").iter_rows():
        unit = currency if column.scaled and word in MULTIPLIERS else currency + word
        # Where the numbers have a unit, any other word in its place is one too.
        if unit and (column.unit or is_known_unit(unit)) and len(examples) < _MOST_UNITS:
            examples.setdefault(unit, shorten(cell, 40))
    return examples


def _largest(values: pl.Series) -> float:
    extremes = [values.min(), values.max()]
    return max((abs(extreme) for extreme in extremes if isinstance(extreme, float)), default=0.0)
