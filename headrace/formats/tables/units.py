"""The units that a column's numbers are written in, of which there may be only one."""

from dataclasses import dataclass, field

import polars as pl

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.amounts import MULTIPLIERS, is_known_unit, split_amounts, unit_key
from headrace.formats.tables.columns import Column

_NOT_IN_A_BARE_NUMBER = r"[^0-9.,\s+\-eE]"
_MOST_UNITS = 20
_FEWEST_TO_COMPARE = 10


@dataclass
class Units:
    """What some cells of a column of numbers show about its unit."""

    examples: dict[str, str] = field(default_factory=dict)  # a cell for each unit, as that unit is spelt there
    largest_with_unit: float = 0.0
    largest_bare: float = 0.0
    bare_cells: int = 0

    @classmethod
    def of(cls, column: Column, cells: pl.Series, values: pl.Series) -> "Units":
        """Look at raw cells and at the values that they were parsed to."""
        if cells.dtype != pl.String:
            return cls(largest_bare=_largest(values), bare_cells=values.count())
        is_adorned = cells.str.contains(_NOT_IN_A_BARE_NUMBER).fill_null(False)
        if not is_adorned.any():
            return cls(largest_bare=_largest(values), bare_cells=values.count())
        adorned = cells.filter(is_adorned).str.strip_chars()
        bare = values.filter(~is_adorned)
        examples = _examples(column, adorned.filter(~adorned.is_in(column.markers)))
        return cls(examples, _largest(values.filter(is_adorned)), _largest(bare), bare.count())

    def add(self, later: "Units") -> None:
        if len(self.examples) < _MOST_UNITS:
            self.examples |= {unit: cell for unit, cell in later.examples.items() if unit not in self.examples}
        self.largest_with_unit = max(self.largest_with_unit, later.largest_with_unit)
        self.largest_bare = max(self.largest_bare, later.largest_bare)
        self.bare_cells += later.bare_cells

    def conflict(self) -> str | None:
        """The two ways in which the cells are written, in words, if they cannot be numbers on one scale."""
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
    units = Units.of(column, cells, values)
    for unit, cell in units.examples.items():
        if column.unit and unit_key(unit) != unit_key(column.unit):
            raise HeadraceError(
                f"column '{column.name}' must be in {column.unit}, and holds {unit}, as in {cell!r}. Convert it."
            )
    conflict = units.conflict()
    if conflict:
        raise HeadraceError(f"column '{column.name}' holds {conflict}. Convert it to one unit.")


def _examples(column: Column, text: pl.Series) -> dict[str, str]:
    """The first cell with each unit. Only one cell of each shape is taken apart, which is far quicker."""
    text = text.filter(text.str.contains(r"\d"))
    text = text.filter(text.str.replace_all(r"[\d.,]+", "0").is_first_distinct())
    parts = split_amounts(text, column.decimal).with_columns(cell=text).drop_nulls("number")
    parts = parts.unique(["currency", "word"], keep="first", maintain_order=True)
    examples: dict[str, str] = {}
    for currency, word, cell in parts.select("currency", "word", "cell").iter_rows():
        unit = currency if column.scaled and word in MULTIPLIERS else currency + word
        # Where the numbers have a unit, any other word in its place is one too.
        if unit and (column.unit or is_known_unit(unit)) and len(examples) < _MOST_UNITS:
            examples.setdefault(unit, shorten(cell, 40))
    return examples


def _largest(values: pl.Series) -> float:
    extremes = [values.min(), values.max()]
    return max((abs(extreme) for extreme in extremes if isinstance(extreme, float)), default=0.0)
