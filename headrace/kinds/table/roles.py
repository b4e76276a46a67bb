"""Which column of a table plays which part."""

from dataclasses import dataclass, replace

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.table.reporting import IDENTIFIER, NESTED
from headrace.kinds.table.selection import find_identifiers


@dataclass(frozen=True)
class Roles:
    label: str
    drop: list[str]
    group: str | None
    id: str | None = None

    @classmethod
    def find(
        cls, source: TableSource, label: str, drop: list[str], group: str | None, id: str | None = None
    ) -> "Roles":
        roles = cls(
            source.find(label, "label"),
            [source.find(name, "drop") for name in drop],
            source.find(group, "group") if group else None,
            source.find(id, "id") if id else None,
        )
        if roles.label in roles.not_learnt:
            raise HeadraceError(f"'{roles.label}' is the label, so it cannot also be in `drop`, `group` or `id`.")
        return roles

    @property
    def not_learnt(self) -> list[str]:
        return [*self.drop, *filter(None, [self.group, self.id])]

    def choose_features(self, table: TypedTable, options: ReadOptions) -> tuple[list[str], dict[str, str]]:
        """The columns to learn from, and the reason for each that is left out."""
        left_out = dict.fromkeys(table.nested, NESTED) | dict.fromkeys(self.drop, "dropped")
        if self.id:
            left_out[self.id] = "the id"
        if self.group:
            left_out[self.group] = "the group"
        candidates = [name for name in table.columns if name != self.label and name not in left_out]
        inferred = [name for name in candidates if name not in options.types]
        left_out |= dict.fromkeys(find_identifiers(table, inferred), IDENTIFIER)
        return [name for name in candidates if name not in left_out], left_out


def with_column_names(options: ReadOptions, source: TableSource) -> ReadOptions:
    """The options with their column names spelt as the table spells them."""
    types = {source.find(name, "types"): kind for name, kind in options.types.items()}
    return replace(options, types=types, missing=[marker.strip() for marker in options.missing])


def readable_rows(table: TypedTable, frame: pl.DataFrame) -> pl.DataFrame:
    """A typed frame with its dates and times as such, not as seconds."""
    columns = []
    for values in frame:
        column = table.columns[values.name]
        if column.type == "date" and column.date_order == "time":
            values = (values % 86400 * 1e9).round().cast(pl.Int64).cast(pl.Time)
        elif column.type == "date":
            values = (values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        columns.append(values)
    return pl.DataFrame(columns)
