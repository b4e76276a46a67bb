"""Which column of a table plays which part, and which are left out since they would mislead a model.

Those are identifiers, constants and free text. The user is told what became of each column.
"""

import json
import operator
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import NO_SPLIT, partition_that_splits
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column, enums_as_text
from headrace.formats.tables.formulas import Formulas
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.names import find_column
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TableBlock, TypedTable, read_typed
from headrace.kinds.table.features import CONSTANT, UNSPACED, Feature

SAMPLE_ROWS = 100_000
_MIN_ROWS = 12
_UNIQUE_SHARE = 0.9
_MOST_PHRASES = 100  # so few different sentences are answers from a list
_WORD = rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]*\p{{L}}[^\s{UNSPACED}]*"
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid|key|index|idx|row|no|nr|number|serial)\.?$|^id[^a-z])|[a-z]I[dD]$")

_PLURALS = {"number": "numbers", "category": "categories", "boolean": "booleans", "date": "dates", "text": "texts"}
IDENTIFIER = "an identifier or free text"
_FREE_TEXT = "free text"
_NESTED = "lists, JSON or bytes"


@dataclass(frozen=True)
class Roles:
    """The columns that the user named for a part of their own, as the table spells them, and the derived ones."""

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
        """Look up the user's column names in the table, and refuse any that it lacks."""
        formulas = Formulas(derive, source.columns)

        def raw_or_derived(name: str, role: str) -> str:
            return find_column(name, [*source.columns, *formulas.sql], role, source.name)

        label = raw_or_derived(label, "label")
        dropped = [raw_or_derived(name, "drop") for name in drop]
        if not split:
            dropped += partition_that_splits(source)
        roles = cls(
            label=label,
            drop=dropped,
            group=source.find(group, "group") if group else None,
            id=source.find(id, "id") if id else None,
            split=raw_or_derived(split, "split") if split and split != NO_SPLIT else split,
            weight=raw_or_derived(weight, "weight") if weight else None,
            formulas=formulas,
            time=source.find(time, "time") if time else None,
        )
        if roles.label in roles.not_learnt:
            raise HeadraceError(
                f"'{roles.label}' is the label, so it cannot also be in `drop`, `group`, `id`, `split`, `time` or "
                "`weight`."
            )
        return roles

    @property
    def not_learnt(self) -> dict[str, str]:
        """The columns that are no features because of their role, with the reason for each."""
        named = {"the split": self.split, "the weight": self.weight, "the id": self.id, "the group": self.group}
        if not self.learns_time:
            named["the time"] = self.time
        reasons = {name: why for why, name in named.items() if name is not None and name != NO_SPLIT}
        return dict.fromkeys(self.drop, "dropped") | reasons

    def spelt(self, options: ReadOptions, source: TableSource) -> ReadOptions:
        """Return the options with their column names spelt as the table spells them."""
        known = [*source.columns, *self.formulas.sql]
        types = {find_column(name, known, "types", source.name): kind for name, kind in options.types.items()}
        if self.weight:
            types[self.weight] = "number"
        return replace(options, types=types, missing=[marker.strip() for marker in options.missing])

    @contextmanager
    def read(
        self, source: TableSource, options: ReadOptions, texts: Iterable[str], label: str | None
    ) -> Iterator[TypedTable]:
        """Parse the table and derive its columns. Those in `texts` need no type, unless a formula or a role does."""
        with read_typed(source, options, set(texts) - {self.weight, self.time, *self.formulas.sources}, label) as table:
            table.derive(self.formulas)
            yield table

    def choose_features(
        self, table: TypedTable, options: ReadOptions, takes_text: bool = False, sample: pl.DataFrame | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """Return the columns to learn from, and the reason for each that is left out. `sample` has the first rows."""
        nested = (name for name in table.nested if name != self.label)
        left_out = dict.fromkeys(nested, _NESTED) | self.not_learnt
        candidates = [name for name in table.columns if name != self.label and name not in left_out]
        inferred = [name for name in candidates if name not in options.types and name not in table.derived]
        if sample is None:
            sample = first_rows(table)
        left_out |= dict.fromkeys(_find_identifiers(table, sample, inferred), IDENTIFIER)
        texts = [name for name in inferred if _is_free_text(sample[name])] if takes_text else []
        if texts:
            if any(_varies(sample[name]) for name in candidates if name not in left_out and name not in texts):
                left_out |= {name: _FREE_TEXT for name in texts if name in left_out}
                _offer_texts(texts, left_out, options.types)
            else:  # the texts are all there is to learn from
                table.columns |= {name: replace(table.columns[name], type="text") for name in texts}
                left_out = {name: why for name, why in left_out.items() if name not in texts}
        return [name for name in candidates if name not in left_out], left_out

    def raw_columns(self, names: Iterable[str]) -> list[str]:
        """Return the columns that a model of these features must be given."""
        return [name for name in self.formulas.behind(names) if name not in self.formulas.sql]

    def formulas_for(self, names: Iterable[str]) -> dict[str, str]:
        """Return the SQL of each derived column that these features are or depend on."""
        needed = self.formulas.behind(names)
        return {name: sql for name, sql in self.formulas.sql.items() if name in needed}


def readable_rows(columns: Mapping[str, Column], frame: pl.DataFrame) -> pl.DataFrame:
    """Return parsed rows as a user would read them, with dates in place of seconds."""
    return pl.DataFrame([columns[values.name].readable(values) for values in frame])


def first_rows(table: TypedTable) -> pl.DataFrame:
    """Return the first distinct rows. Columns are judged on these, so that the verdict holds as the table grows."""
    sample = table.head(SAMPLE_ROWS)
    is_first = sample.hash_rows().is_first_distinct()  # a repeated row repeats its identifier
    return sample if is_first.all() else sample.filter(is_first)


def find_constants(table: TypedTable, sample: pl.DataFrame, names: list[str]) -> list[str]:
    """Find the columns that have the same cell in every row. `sample` has the first rows."""
    firsts = {name: sample[name].head(1) for name in names if not _varies(sample[name])}
    if not firsts or table.rows <= SAMPLE_ROWS:
        return list(firsts)

    def varying(block: TableBlock) -> set[str]:
        frame = enums_as_text(block.frame(list(firsts)))
        return {name for name, first in firsts.items() if not frame[name].unique().equals(first)}

    varied = table.blocks.reduce(varying, operator.or_)
    return [name for name in firsts if name not in varied]


def _varies(values: pl.Series) -> bool:
    return values.head(100).n_unique() > 1 or values.n_unique() > 1  # the first few most often settle it


def count_distinct_cells(values: pl.Series) -> int:
    """Do what `n_unique` does. For numbers, NumPy takes a fifth of Polars' time."""
    if values.dtype != pl.Float64:
        return values.n_unique()
    return len(np.unique(values.to_numpy()))  # which counts NaN once


def _find_identifiers(table: TypedTable, sample: pl.DataFrame, candidates: list[str]) -> list[str]:
    """Find the columns in which nearly every row has a value of its own, and that value measures nothing."""
    return [
        name
        for name in candidates
        if table.columns[name].type in ("number", "category") and _is_identifier(sample[name].drop_nulls())
    ]


def _is_identifier(values: pl.Series) -> bool:
    if len(values) < _MIN_ROWS or (values.dtype != pl.String and (values != values.floor()).any()):
        return False
    if count_distinct_cells(values) < _UNIQUE_SHARE * len(values):
        return False
    if values.dtype == pl.String:
        return True
    numbers = values.to_numpy()
    # Measurements this close together would repeat; only a counter does not.
    return bool(_ID_NAME.search(values.name) or numbers.max() - numbers.min() < 1.5 * len(numbers))


def _is_free_text(values: pl.Series) -> bool:
    """Return whether the cells are two words or more that are seldom repeated, or many different sentences."""
    if values.dtype != pl.String:
        return False
    distinct = values.drop_nulls().unique(maintain_order=True)
    if not len(distinct):
        return False
    words = distinct.head(2_000).str.count_matches(_WORD).to_numpy().mean()
    if _is_identifier(values.drop_nulls()):
        return bool(words > 1.5)
    return bool(words >= 4 and len(distinct) > min(_MOST_PHRASES, values.count() / 2) >= _MIN_ROWS / 2)


def announce_columns(features: list[Feature], left_out: dict[str, str]) -> None:
    """Note the features of each type, and warn of the columns that are left out unasked."""
    for kind, plural in _PLURALS.items():
        names = [feature.name for feature in features if feature.type == kind]
        if names:
            events.note(f"{count(len(names), kind, plural)}: {listing(names, 12)}")
    advice = {
        IDENTIFIER: " To use one, give its type in `types`; if it names each row, give it as `id`.",
        CONSTANT: "",
        _NESTED: "",
    }
    for reason, hint in advice.items():
        names = [name for name, why in left_out.items() if why == reason]
        if names:
            events.warn(f"left out as {reason}: {listing(names, 12)}.{hint}")


def _offer_texts(names: list[str], left_out: dict[str, str], types: Mapping[str, str]) -> None:
    """Warn of columns of free text, with the setting that would have their words learnt.

    Text is never turned on beside other features, or a scheduled retrain could gain an input by itself.
    """
    wanted = {**types, **dict.fromkeys(names, "text")}
    is_plain = not any(sign in name for name in wanted for sign in ",=[{")
    setting = ",".join(map("=".join, wanted.items())) if is_plain else json.dumps(wanted, ensure_ascii=False)
    names_by_fate = {
        "left out as free text": [name for name in names if name in left_out],
        "free text is taken for categories": [name for name in names if name not in left_out],
    }
    what = "; ".join(f"{how}: {listing(some, 12)}" for how, some in names_by_fate.items() if some)
    events.warn(f"{what}. To learn from its words, add -p {shlex.quote(f'types={setting}')}")


def words_in(name: str) -> list[str]:
    """Split a name into lower-case words: prevBalance, PREV_BALANCE and "Prev. balance 2" give prev and balance."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())
