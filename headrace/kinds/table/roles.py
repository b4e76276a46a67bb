"""Which column of a table plays which part."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from headrace.datasets.given_splits import NO_SPLIT, partition_that_splits
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.formats.tables.formulas import Formulas
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.names import find_column
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable, read_typed
from headrace.kinds.table.reporting import FREE_TEXT, IDENTIFIER, NESTED, offer_texts
from headrace.kinds.table.selection import find_identifiers, first_rows, is_free_text


@dataclass(frozen=True)
class Roles:
    label: str
    drop: list[str]
    group: str | None
    id: str | None
    split: str | None
    weight: str | None
    formulas: Formulas
    time: str | None = None
    learns_time: bool = False  # whether `time` is a feature too

    @classmethod
    def find(
        cls,
        source: TableSource,
        label: str,
        drop: Sequence[str],
        group: str | None,
        id: str | None,
        split: str | None,
        weight: str | None,
        derive: Mapping[str, str],
        time: str | None = None,
    ) -> "Roles":
        formulas = Formulas(derive, source.columns)

        def raw_or_derived(name: str, role: str) -> str:
            return find_column(name, [*source.columns, *formulas.sql], role, source.name)

        roles = cls(
            raw_or_derived(label, "label"),
            [*(raw_or_derived(name, "drop") for name in drop), *([] if split else partition_that_splits(source))],
            source.find(group, "group") if group else None,
            source.find(id, "id") if id else None,
            raw_or_derived(split, "split") if split and split != NO_SPLIT else split,
            raw_or_derived(weight, "weight") if weight else None,
            formulas,
            source.find(time, "time") if time else None,
        )
        if roles.label in roles.not_learnt:
            raise HeadraceError(
                f"'{roles.label}' is the label, so it cannot also be in `drop`, `group`, `id`, `split`, `time` or "
                "`weight`."
            )
        return roles

    @property
    def not_learnt(self) -> dict[str, str]:
        """With the reason for each."""
        named = {"the split": self.split, "the weight": self.weight, "the id": self.id, "the group": self.group}
        if not self.learns_time:
            named["the time"] = self.time
        return dict.fromkeys(self.drop, "dropped") | {
            name: why for why, name in named.items() if name not in (None, NO_SPLIT)
        }

    def spelt(self, options: ReadOptions, source: TableSource) -> ReadOptions:
        """The options with their column names spelt as the table spells them."""
        known = [*source.columns, *self.formulas.sql]
        types = {find_column(name, known, "types", source.name): kind for name, kind in options.types.items()}
        types |= {self.weight: "number"} if self.weight else {}
        return replace(options, types=types, missing=[marker.strip() for marker in options.missing])

    @contextmanager
    def read(
        self, source: TableSource, options: ReadOptions, texts: Iterable[str], label: str | None
    ) -> Iterator[TypedTable]:
        """The table with its derived columns. Those in `texts` need no type, unless something computes with them."""
        with read_typed(source, options, set(texts) - {self.weight, self.time, *self.formulas.sources}, label) as table:
            table.derive(self.formulas)
            yield table

    def choose_features(
        self, table: TypedTable, options: ReadOptions, takes_text: bool = False, sample: pl.DataFrame | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """The columns to learn from, and the reason for each that is left out. `sample` has the first rows."""
        nested = (name for name in table.nested if name != self.label)
        left_out = dict.fromkeys(nested, NESTED) | self.not_learnt
        candidates = [name for name in table.columns if name != self.label and name not in left_out]
        inferred = [name for name in candidates if name not in options.types and name not in table.derived]
        sample = first_rows(table) if sample is None else sample
        left_out |= dict.fromkeys(find_identifiers(table, sample, inferred), IDENTIFIER)
        if takes_text and (texts := [name for name in inferred if is_free_text(sample[name])]):
            if any(sample[name].n_unique() > 1 for name in candidates if name not in left_out and name not in texts):
                left_out |= {name: FREE_TEXT for name in texts if name in left_out}
                offer_texts(texts, left_out, options.types)
            else:
                table.columns |= {name: replace(table.columns[name], type="text") for name in texts}
                left_out = {name: why for name, why in left_out.items() if name not in texts}
        return [name for name in candidates if name not in left_out], left_out

    def raw_columns(self, names: Iterable[str]) -> list[str]:
        """The columns that a model of these features must be given."""
        return [name for name in self.formulas.behind(names) if name not in self.formulas.sql]

    def formulas_for(self, names: Iterable[str]) -> dict[str, str]:
        needed = self.formulas.behind(names)
        return {name: sql for name, sql in self.formulas.sql.items() if name in needed}


def readable_rows(columns: Mapping[str, Column], frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([columns[values.name].readable(values) for values in frame])
