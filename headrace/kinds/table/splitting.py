"""Splitting a table.

A table's `time`: reading it, and finding it in a table of stacked snapshots.

Deciding how a table is split, and splitting it: by row, by entity, or by time.
"""

import operator
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import choose_splits, warn_of_shared, without_copies
from headrace.datasets.label import Label
from headrace.datasets.manifest import SplitRule
from headrace.datasets.row_identity import group_keys, hash_cells, id_keys, row_keys
from headrace.datasets.splits import (
    TRAIN,
    Pool,
    Shares,
    SplitCounts,
    check_counts,
    count_splits,
    kept_once,
    split_by_time,
    time_spans,
)
from headrace.engines.blocks import Read, count_distinct, kept
from headrace.errors import HeadraceError, count
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.entities import Recurrence, find_recurrences, words_of
from headrace.kinds.table.roles import Roles

_PERIOD = re.compile("(snapshot)?(date|day|week|month|quarter|year|yr|period)|snapshot|yyyymm(dd)?|yearmonth|ym")
_SNAPSHOT = re.compile("(snapshot|asof)(date|day|week|month|quarter|year|period|dt)?")
_DATE_IN_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?(\.0)?$"  # 202403 or 20240331
_PARTS_OF_A_YEAR = ("week", "month", "quarter")
_NUMBERING = re.compile("id|index|idx|key|no|nr|num|number")
_LEAST_FILLED = 0.3  # of all pairs of an entity and a period. Customers come and go
_MOST_UNDATED = 0.05
_WEEK = 7 * 86_400


def snapshot_periods(key: Recurrence, columns: dict[str, Column]) -> list[str]:
    """Return the columns that tell the period, if the table has one row for each of `key`'s values in most periods.

    That is one column, or a year and its part, such as `year` and `month`.
    """
    names = [name for name in columns if name != key.name and _could_be_periods(columns[name], key.sample[name])]
    names = [name for name in names if not key.cells(name).null_count() and key.cells(name).n_unique() > 1]
    numbered = [name for name in names if not _as_numbers(key.cells(name)).null_count()]
    years = [name for name in numbered if words_of(name) in (["year"], ["yr"]) and columns[name].type != "date"]
    parts = [name for name in numbered if _is_part_of_a_year(key.cells(name))]
    candidates = [[name] for name in names if not (years and name in parts)]
    candidates += [[year, part] for year in years for part in parts]
    # A customer's months of tenure never repeat either, but the true periods are shared by more customers.
    candidates.sort(key=lambda candidate: (_filled_share(key, candidate), columns[candidate[0]].type == "date"))
    if candidates and _filled_share(key, candidates[-1]) >= _LEAST_FILLED:
        return candidates[-1]
    return []


def _filled_share(key: Recurrence, names: list[str]) -> float:
    """Return the share of all pairs of a value of `key` and a period that have a row. It is 0 if pairs repeat."""
    periods = pl.DataFrame([key.cells(name) for name in names])
    pairs = periods.with_columns(key.cells(key.name)).hash_rows().n_unique()
    if pairs < 0.98 * periods.height:
        return 0.0
    return pairs / (key.values * periods.hash_rows().n_unique())


def named_as_snapshots(sample: pl.DataFrame, columns: dict[str, Column]) -> list[str]:
    """Find a column such as `snapshot_date` with several periods, which tells of snapshots where no key recurs."""
    names = [name for name in columns if _SNAPSHOT.fullmatch("".join(words_of(name)))]
    names = [name for name in names if _could_be_periods(columns[name], sample[name])]
    return [name for name in names if sample[name].n_unique() > 1 and not sample[name].null_count()][:1]


def _could_be_periods(column: Column, cells: pl.Series) -> bool:
    if column.type == "date":
        return column.date_order != "time"
    if column.type == "number" and cells.head(100).cast(pl.String).str.contains(_DATE_IN_DIGITS).all():
        return True
    words = [word for word in words_of(column.name) if not _NUMBERING.fullmatch(word)]
    if words[-3:-1] == ["as", "of"]:
        del words[-3:-1]
    return bool(words) and bool(_PERIOD.fullmatch(words[-1])) and "of" not in words[-2:-1]


def _is_part_of_a_year(cells: pl.Series) -> bool:
    words = [word for word in words_of(cells.name) if not _NUMBERING.fullmatch(word)]
    return len(words) == 1 and words[0] in _PARTS_OF_A_YEAR and bool(_as_numbers(cells).is_between(0, 53).all())


def can_be_ordered(cells: pl.Series) -> bool:
    """Return whether a later period has a higher number. Names do not tell, nor do the months 11, 12, 1 and 2."""
    periods = _as_numbers(cells.unique())
    if periods.null_count():
        return False
    if not _is_part_of_a_year(periods) or len(periods) < 2:
        return True
    gaps = np.diff(periods.sort().to_numpy())
    return not (periods.min() == 1 and gaps.max() > 1 and np.count_nonzero(gaps > 1) == 1)


def period_formula(year: str, part: str) -> str:
    """Return SQL for one number that rises with time, such as 202403 from a year and a month."""
    return f'CAST("{year}" AS DOUBLE) * 100 + CAST("{part}" AS DOUBLE)'


def _as_numbers(values: pl.Series) -> pl.Series:
    """Periods such as 01 and 02 are read as codes, and are numbers here."""
    return values.cast(pl.Float64, strict=False)


def time_column(table: TypedTable, name: str) -> Column:
    """Return how the cells of `time` are read, here and when a later dataset is compared with this one."""
    column = table.columns[name]
    if column.type == "date" and column.date_order == "time":
        raise HeadraceError(f"time '{name}' holds times of day, which do not say which rows are the latest.")
    return Column(name, "number") if column.is_string else column


def read_times(table: TypedTable, name: str, labelled: Read) -> Read:
    """Return each row's time as a number, and NaN where it has none. Only a few labelled rows may lack one."""

    def keep_times(block: TableBlock) -> np.ndarray:
        cells = block.column(name)
        times = _as_numbers(cells)
        unreadable = cells.filter(times.is_null()).drop_nulls()
        if len(unreadable):
            raise HeadraceError(
                f"time '{name}' holds '{unreadable[0]}', which cannot be put in order. "
                "It takes dates, periods such as 2024-03 or 2024Q1, or numbers."
            )
        block.keep("times", times.to_numpy())
        has_label = labelled(block)
        return np.array([has_label.sum(), times.is_null().to_numpy()[has_label].sum()])

    rows, undated = table.blocks.reduce(keep_times, operator.add).tolist()
    if undated > _MOST_UNDATED * rows:
        raise HeadraceError(f"time '{name}' is missing in {count(undated, 'row')} of {rows:,}.")
    if undated:
        events.warn(f"left out {count(undated, 'row')} without a time in '{name}'.")
    return kept("times")


def has_a_calendar(column: Column, times: pl.Series) -> bool:
    """Return whether the times are close enough for their hours or weekdays to be worth learning from."""
    if column.type != "date":
        return False
    gaps = np.diff(times.drop_nulls().unique().sort().to_numpy())
    return bool(len(gaps) and np.median(gaps) < _WEEK - 3_600)


def time_in_words(column: Column, time: float) -> str:
    """Write a time for a message: as a date if the column holds dates, and otherwise as a number."""
    if column.type != "date":
        return f"{time:.12g}"
    return str(np.datetime64(round(time), "s")).replace("T", " ").removesuffix(" 00:00:00")


@dataclass(frozen=True)
class SplitOptions:
    """The user's settings. A `group` or a `time` that is not named is looked for, unless it is set to none."""

    shares: Shares
    shuffle: bool
    seed: int
    finds_group: bool
    finds_time: bool


@dataclass(frozen=True)
class RowLabels:
    """A table's label, with each row's value of it and whether the row has one."""

    label: Label
    values: Read
    is_present: Read


@dataclass(frozen=True)
class TableSplits:
    """How a table was split, and what reads each row's split, key and group."""

    rule: SplitRule
    counts: SplitCounts
    splits: Read
    keys: Read
    groups: Read | None
    repeats_apart: bool
    learnt_until: float | None

    @property
    def class_sizes(self) -> np.ndarray:
        """The rows of each class in all splits together, or the one total of a label without classes."""
        return np.asarray(self.counts.by_class.sum(axis=0))


def with_calendar(table: TypedTable, sample: pl.DataFrame, roles: Roles) -> Roles:
    """Make `time` a feature too if it holds dates or moments.

    Longer periods are not learnt from, since none of those to come is in the data.
    """
    if roles.time and roles.time not in table.derived and has_a_calendar(table.columns[roles.time], sample[roles.time]):
        return replace(roles, learns_time=True)
    return roles


def with_group_and_time(
    table: TypedTable,
    sample: pl.DataFrame,
    roles: Roles,
    features: list[str],
    label: Label,
    typed: Collection[str],
    options: SplitOptions,
    has_own_split: bool,
) -> Roles:
    """Return the roles with the `group` and the `time` that the table plainly has and the user did not name.

    `sample` has the table's first rows, and `typed` names the columns whose type the user gave.
    """
    finds_group = options.finds_group and not roles.group
    finds_time = options.finds_time and not roles.time
    if not options.shuffle or not (finds_group or finds_time):  # the file's order is the user's own choice
        return roles
    others = (roles.label, roles.split, roles.weight, roles.time)
    names = [name for name in table.columns if name not in others and name not in table.nested]
    recurring = find_recurrences(table, sample, names, features, label)
    entity = None
    if finds_group:
        # A column with a type is one that the user wants learnt, unless the label could be looked up by it.
        entity = _find_entity([column for column in recurring if column.name not in typed or column.fixes_the_label])
    if finds_time:
        holds_out_groups = bool(roles.group) and not has_own_split
        periods = _snapshot_time(table, sample, roles.label, recurring, entity, holds_out_groups)
        roles = with_calendar(table, sample, _with_time(table, roles, periods))
    if entity is None or entity.name == roles.id:  # the rows of an `id` already share a split
        return roles
    return _with_group(roles, entity, features, is_typed=entity.name in typed)


def _find_entity(recurring: list[Recurrence]) -> Recurrence | None:
    """Choose the column that most surely names those whose rows must stay in one split, if any does."""
    entities = [column for column in recurring if column.names_individuals]
    if not entities:
        entities = [column for column in recurring if column.would_be_remembered]
    if not entities:
        return None
    return max(entities, key=lambda column: (column.meaning != "unknown", column.is_key, column.agreement))


def _snapshot_time(
    table: TypedTable,
    sample: pl.DataFrame,
    label: str,
    recurring: list[Recurrence],
    entity: Recurrence | None,
    holds_out_groups: bool,
) -> list[str]:
    """Return the columns that tell the period, if the table is stacked snapshots and should be tested on the latest."""
    columns = {name: column for name, column in table.columns.items() if name not in (label, *table.derived)}
    keys = [entity] if entity else [column for column in recurring if column.is_key]
    key = next((key for key in keys if snapshot_periods(key, columns)), None)
    periods = snapshot_periods(key, columns) if key else named_as_snapshots(sample, columns)
    if not periods:
        return []
    of_each = f" of each '{key.name}'" if key else ""
    what = f"the table stacks snapshots{of_each} by " + " and ".join(f"'{name}'" for name in periods)
    if key and key.meaning != "category" and key.fixes_the_label:
        events.note(f"{what}, but the label hardly changes between them. To test on the latest, set `time`")
        return []
    if len(periods) == 1 and not can_be_ordered((key.sample if key else sample)[periods[0]]):
        events.warn(
            f"{what}, whose cells do not tell which are the latest. For the score in the latest periods, write them "
            "like 2024-03; to keep this split, set `time` to none."
        )
        return []
    if holds_out_groups:
        setting = f"set `time` to {periods[0]}" if len(periods) == 1 else "set `time`, or leave `group` out"
        events.warn(
            f"{what}. With `group` alone, the score is for new groups over all periods. For the score in the "
            f"latest periods, {setting}; to keep this split, set `time` to none."
        )
        return []
    events.note(f"{what}, so that is taken as `time`. To split at random, set `time` to none")
    return periods


def _with_time(table: TypedTable, roles: Roles, periods: list[str]) -> Roles:
    """Return the roles with the period's column as `time`. A year and its part are joined in a new column."""
    if len(periods) < 2:
        return replace(roles, time=periods[0] if periods else None)
    name = " and ".join(periods)
    formulas = roles.formulas.adding(name, period_formula(*periods))
    table.derive(formulas)
    return replace(roles, time=name, formulas=formulas)


def _with_group(roles: Roles, entity: Recurrence, features: list[str], is_typed: bool) -> Roles:
    """Take the entity as `group` if it plainly is one. If it may as well be a feature, make the user choose."""
    name = entity.name
    if (entity.names_individuals and not is_typed) or name not in features:
        events.note(
            f"each '{name}' has {entity.rows_each:.3g} rows on average, so it is taken as `group`, and not learnt. "
            "If the model will meet the same ones again, set `group` to none"
        )
        return replace(roles, group=name)
    if roles.time:  # the same ones are on both sides, as they will be in use
        return roles
    raise HeadraceError(
        f"rows with the same '{name}' mostly have the same label, so a model would be tested on what it remembers. "
        f"If that column tells customers, patients or the like apart, set `group` to {name}. "
        "If the model will meet the same values again, as with products, set `group` to none."
    )


def split_table(
    table: TypedTable,
    roles: Roles,
    key_columns: list[str],
    fingerprint_ranges: Mapping[str, int],
    labels: RowLabels,
    given: Read | None,
    source_rows: Read,
    options: SplitOptions,
) -> TableSplits:
    """Give each row a key and a split, and refuse a split that nothing could be learnt from or tested on.

    `given` reads the user's own split, if there is one, and `source_rows` each row's position in its source. By
    default this takes one pass, which also keeps the rows' labels, keys and fingerprints for later ones.
    """
    blocks = table.blocks
    times = read_times(table, roles.time, labels.is_present) if roles.time else None
    keys, repeats_apart = _keys(table, roles, key_columns, fingerprint_ranges)
    groups = group_keys(table, roles.group, keys) if roles.group else None
    if repeats_apart and options.shuffle and not groups and not times:
        events.note("the table has few distinct rows, so equal rows count as separate observations")

    classes = [] if labels.label.has_tags else labels.label.classes
    units = groups
    if not groups and options.shuffle:
        units = keys
    pool = Pool(labels.is_present, units, labels.values if classes else None, len(classes) or 1)
    settled = given  # what is not left to be drawn
    if times:
        pool = replace(pool, includes=lambda block: labels.is_present(block) & ~np.isnan(times(block)))
        settled = split_by_time(blocks, times, given, pool, options.shares)
    splits, counts = choose_splits(blocks, settled, pool, options.shares, options.seed, options.shuffle)
    if given and not repeats_apart:
        what = f"with the same {'id' if roles.id else 'features'} as a row"
        splits, counts = count_splits(blocks, pool, without_copies(blocks, splits, keys, what, source_rows))
    splits = kept_once("splits", splits)

    def describe() -> str:
        return _describe_units(table, pool, roles, int(counts.by_class.sum()))

    check_counts(counts.by_class, options.shares, describe, classes)
    if counts.by_class[TRAIN].sum() == 1:
        raise HeadraceError(f"{describe()} has too few rows: the training split holds only one.")

    learnt_until = None
    if roles.time and times:
        learnt_until = _learnt_until(table, roles.time, times, splits, is_given=given is not None)
    if learnt_until is not None:
        by = "time"
    elif given:
        by = "given"
    elif options.shuffle:
        by = "key"
    else:
        by = "order"
    if by == "given" and groups:
        warn_of_shared(blocks, splits, groups, f"with a '{roles.group}' that is also", source_rows)
    rule = SplitRule(
        by=by, group=roles.group, id=roles.id, time=roles.time, seed=options.seed, test_size=options.shares.test
    )
    return TableSplits(rule, counts, splits, keys, groups, repeats_apart, learnt_until)


def _keys(table: TypedTable, roles: Roles, key_columns: list[str], ranges: Mapping[str, int]) -> tuple[Read, bool]:
    """Return each row's key, and whether equal rows have keys of their own. One customer in two months is two rows."""
    if not roles.id:
        return row_keys(table, key_columns, ranges)
    if not roles.time:
        return id_keys(table, roles.id), False
    ids = id_keys(table, roles.id, may_repeat=True)
    time = time_column(table, roles.time)
    return lambda block: ids(block) + hash_cells(pl.Series(time.name, block["times"])), False


def _describe_units(table: TypedTable, pool: Pool, roles: Roles, examples: int) -> str:
    units = pool.units
    distinct = count_distinct(table.blocks, lambda block: units(block)[pool.includes(block)]) if units else examples
    return f"{table.name}, with {count(distinct, 'group' if roles.group else 'distinct row')},"


def _learnt_until(table: TypedTable, time: str, times: Read, splits: Read, is_given: bool) -> float | None:
    """Return the last time that is learnt from, or None if the user's own test split does not lie after it."""
    spans = time_spans(table.blocks, times, splits)
    if spans.tested_from > spans.learnt_until:
        first = time_in_words(time_column(table, time), spans.tested_from)
        events.note(f"the test split is the rows from '{time}' {first} on")
        return spans.learnt_until
    if not is_given:
        raise HeadraceError(f"time '{time}' has one value only, so there is no later period to test on.")
    return None
