"""From a table's files to a dataset, in four passes over its blocks: read, split, fit and write.

Reading parses the files into typed blocks and counts the label's values, and the first rows then decide what each
column is for. Splitting gives each row a label, a key and a split. Fitting finds each feature's statistics in the
training rows. Writing encodes every block as a shard, and takes the samples for the profile and the leak check.

Further passes are made only where the table or the settings call for them, as for a rare class, groups or a time.
"""

import operator
from collections.abc import Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import (
    choose_splits,
    given_splits,
    rows_in_their_source,
    warn_of_shared,
    without_copies,
)
from headrace.datasets.label import Label, LabelSums, checked_weights, require_some_weight
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.privacy import PROFILE_FILE, Profiler, ProfileSample, write_profile
from headrace.datasets.row_identity import (
    choose_fingerprint_ranges,
    decimals_by_column,
    group_keys,
    hash_cells,
    id_keys,
    row_fingerprints,
    row_keys,
    with_splits,
)
from headrace.datasets.splits import (
    TRAIN,
    Pool,
    SplitCounts,
    check_counts,
    count_splits,
    split_by_time,
    time_spans,
)
from headrace.datasets.writer import DatasetWriter, Written
from headrace.engines.blocks import Read, count_distinct, kept, kept_once
from headrace.engines.destination import Destination
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import Column
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.entities import SplitOptions, aliases_of, with_calendar, with_group_and_time
from headrace.kinds.table.features import CONSTANT, RARE_FILE, Feature, TableManifest, encode, rare_words
from headrace.kinds.table.fitting import fit_features, fit_sources
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.leaks import LeakCheck, LeakRule, LeakSample, check_formulas
from headrace.kinds.table.roles import (
    IDENTIFIER,
    Roles,
    announce_columns,
    find_constants,
    first_rows,
    readable_rows,
)

_MOST_UNDATED = 0.05  # of the labelled rows
_ROWS_FOR_FINGERPRINTS = 5_000


def preprocess(
    source: TableSource,
    destination: Destination,
    roles: Roles,
    options: ReadOptions,
    task: TaskChoice,
    splitting: SplitOptions,
    leaks: LeakRule,
    tag_separator: str | None,
) -> DatasetManifest:
    """Write a table as a dataset, and return its manifest."""
    with events.collecting_warnings() as warnings, ExitStack() as stack, DatasetWriter(destination) as writer:
        # Read.
        options = roles.spelt(options, source)
        if roles.label in source.columns:
            options = label_options(source, roles.label, task, options)
        table = stack.enter_context(roles.read(source, options, roles.not_learnt, roles.label))
        labels = _RowLabels(*read_labels(table, roles.label, task, tag_separator))
        plan, given = _plan_columns(source, table, roles, labels.label, options, splitting)
        roles = plan.roles
        check_formulas(roles, plan.candidates, leaks)

        # Split.
        source_rows = rows_in_their_source(source, table)
        split = _split_table(table, plan, labels, given, source_rows, splitting)
        arrays = {"labels": labels.values, "keys": split.keys, "source_rows": source_rows}
        if split.groups:
            arrays["groups"] = split.groups
        if roles.weight:
            arrays["weights"] = checked_weights(roles.weight, labels.is_present)
            require_some_weight(table.blocks, arrays["weights"], split.splits, roles.weight)

        # Fit.
        fitted = _fit(table, plan, labels, split)

        # Write. The same pass takes the samples for the profile and the leak check.
        profiled = [*(feature.name for feature in fitted.features), *roles.raw_columns(fitted.derive), roles.label]
        profiler = Profiler(table, profiled, roles.group)
        leak_check = LeakCheck(labels.label, fitted.features, labels.values, labels.is_present, split.class_sizes)
        written = _write(table, writer, fitted, labels.label, split.splits, arrays, profiler, leak_check)
        label = labels.label.with_sums(written.label_sums)
        leak_check.judge(written.leak_sample, leaks)
        write_profile(profiler.take(written.profile_sample).finish(roles.label), writer.folder / "train" / PROFILE_FILE)

        manifest = TableManifest(
            kind="table",
            shapes=writer.shapes([len(fitted.features)], [len(label.classes)] if label.has_tags else []),
            label=label,
            split=split.rule,
            columns=list(table.columns),
            features=fitted.features,
            left_out=fitted.left_out,
            keyed=plan.key_columns,
            marked=list(fitted.fingerprint_ranges),
            mark_sizes=list(fitted.fingerprint_ranges.values()),
            decimals=fitted.decimals,
            repeats_apart=split.repeats_apart,
            time_column=_time_column(table, roles.time) if roles.time else None,
            learnt_until=split.learnt_until,
            derive=fitted.derive,
            sources=fitted.sources,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


# Read


@dataclass(frozen=True)
class _RowLabels:
    """A table's label, with each row's value of it and whether the row has one."""

    label: Label
    values: Read
    is_present: Read


@dataclass(frozen=True)
class _ColumnPlan:
    """What is to be done with each column of a table.

    Attributes:
        roles: The columns with a part of their own, with any `group` or `time` that was found.
        candidates: The columns to learn from, unless fitting shows that they never vary in training.
        left_out: The reason for each of the other columns.
        sample: The first rows, on which the columns were judged.
    """

    roles: Roles
    candidates: list[str]
    left_out: dict[str, str]
    sample: pl.DataFrame

    @property
    def raw_columns(self) -> list[str]:
        """The files' columns that the candidates are, or are derived from."""
        return self.roles.raw_columns(self.candidates)

    @property
    def key_columns(self) -> list[str]:
        """The columns whose cells make a row's key."""
        time = self.roles.time
        if time and time not in self.raw_columns:
            return [*self.raw_columns, time]
        return self.raw_columns

    @property
    def first_cells(self) -> list[pl.Series]:
        """The first cells of each raw column, by which it is judged how to know the rows again."""
        return [self.sample[name].head(_ROWS_FOR_FINGERPRINTS) for name in self.raw_columns]

    @cached_property
    def fingerprint_ranges(self) -> dict[str, int]:
        """The columns that give a row its fingerprints, each with the range of those."""
        return choose_fingerprint_ranges(self.first_cells)


def _plan_columns(
    source: TableSource, table: TypedTable, roles: Roles, label: Label, options: ReadOptions, splitting: SplitOptions
) -> tuple[_ColumnPlan, Read | None]:
    """Decide what each column is for. Also return the user's own split, if any, on which that depends."""
    sample = first_rows(table)
    roles = with_calendar(table, sample, roles)
    candidates, left_out = roles.choose_features(table, options, takes_text=True, sample=sample)
    given = given_splits(source, table, roles.split)
    roles = with_group_and_time(
        table, sample, roles, candidates, label, options.types, splitting, has_own_split=given is not None
    )
    left_out |= _useless_columns(table, sample, roles, candidates, options)
    left_out |= roles.not_learnt
    candidates = [name for name in candidates if name not in left_out]
    _require_features(candidates, table, left_out)
    return _ColumnPlan(roles, candidates, left_out, sample), given


def _useless_columns(
    table: TypedTable, sample: pl.DataFrame, roles: Roles, names: list[str], options: ReadOptions
) -> dict[str, str]:
    """Find constants and other names of the groups, with a reason for each. Left in, they would join the keys."""
    useless = dict.fromkeys(find_constants(table, sample, names), CONSTANT)
    if roles.group:
        inferred = [name for name in names if name not in options.types and name != roles.group]
        useless |= dict.fromkeys(aliases_of(roles.group, sample, inferred), IDENTIFIER)
    return useless


def _require_features(features: Sized, table: TypedTable, left_out: dict[str, str]) -> None:
    if not features:
        reasons = listing(f"{name} is {reason}" for name, reason in left_out.items()) or "it has only the label"
        hint = " To use a column all the same, give its type in `types`." if left_out else ""
        raise HeadraceError(f"{table.name} has no column to learn from: {reasons}.{hint}")


# Split


@dataclass(frozen=True)
class _TableSplits:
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


def _split_table(
    table: TypedTable,
    plan: _ColumnPlan,
    labels: _RowLabels,
    given: Read | None,
    source_rows: Read,
    options: SplitOptions,
) -> _TableSplits:
    """Give each row a key and a split, and refuse a split that nothing could be learnt from or tested on.

    `given` reads the user's own split, if there is one, and `source_rows` each row's position in its source. By
    default this takes one pass, which also keeps the rows' labels, keys and fingerprints for later ones.
    """
    blocks = table.blocks
    roles = plan.roles
    times = _read_times(table, roles.time, labels.is_present) if roles.time else None
    keys, repeats_apart = _keys(table, plan)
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
    return _TableSplits(rule, counts, splits, keys, groups, repeats_apart, learnt_until)


def _keys(table: TypedTable, plan: _ColumnPlan) -> tuple[Read, bool]:
    """Return each row's key, and whether equal rows have keys of their own. One customer in two months is two rows."""
    roles = plan.roles
    if not roles.id:
        return row_keys(table, plan.key_columns, plan.fingerprint_ranges)
    if not roles.time:
        return id_keys(table, roles.id), False
    ids = id_keys(table, roles.id, may_repeat=True)
    time = _time_column(table, roles.time)
    return lambda block: ids(block) + hash_cells(pl.Series(time.name, block["times"])), False


def _describe_units(table: TypedTable, pool: Pool, roles: Roles, examples: int) -> str:
    units = pool.units
    distinct = count_distinct(table.blocks, lambda block: units(block)[pool.includes(block)]) if units else examples
    return f"{table.name}, with {count(distinct, 'group' if roles.group else 'distinct row')},"


def _time_column(table: TypedTable, name: str) -> Column:
    """Return how the cells of `time` are read, here and when a later dataset is compared with this one."""
    column = table.columns[name]
    if column.type == "date" and column.date_order == "time":
        raise HeadraceError(f"time '{name}' holds times of day, which do not say which rows are the latest.")
    return Column(name, "number") if column.is_string else column


def _read_times(table: TypedTable, name: str, labelled: Read) -> Read:
    """Return each row's time as a number, and NaN where it has none. Only a few labelled rows may lack one."""

    def keep_times(block: TableBlock) -> np.ndarray:
        cells = block.column(name)
        times = cells.cast(pl.Float64, strict=False)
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


def _learnt_until(table: TypedTable, time: str, times: Read, splits: Read, is_given: bool) -> float | None:
    """Return the last time that is learnt from, or None if the user's own test split does not lie after it."""
    spans = time_spans(table.blocks, times, splits)
    if spans.tested_from > spans.learnt_until:
        first = _time_in_words(_time_column(table, time), spans.tested_from)
        events.note(f"the test split is the rows from '{time}' {first} on")
        return spans.learnt_until
    if not is_given:
        raise HeadraceError(f"time '{time}' has one value only, so there is no later period to test on.")
    return None


def _time_in_words(column: Column, time: float) -> str:
    """Write a time for a message: as a date if the column holds dates, and otherwise as a number."""
    if column.type != "date":
        return f"{time:.12g}"
    return str(np.datetime64(round(time), "s")).replace("T", " ").removesuffix(" 00:00:00")


# Fit


@dataclass(frozen=True)
class _Fitted:
    """What was fitted on the training rows. `TableManifest` has a field for each, which says what it is."""

    features: list[Feature]
    sources: list[Feature]
    derive: dict[str, str]
    left_out: dict[str, str]
    decimals: dict[str, list[int]]
    fingerprint_ranges: dict[str, int]  # by column: the manifest's `marked` and `mark_sizes`


def _fit(table: TypedTable, plan: _ColumnPlan, labels: _RowLabels, split: _TableSplits) -> _Fitted:
    """Fit the features, and the columns that only their formulas use, on the training rows."""
    roles = plan.roles
    splits = split.splits

    def is_training(block: TableBlock) -> np.ndarray:
        return np.asarray(splits(block) == TRAIN)

    features, constant = fit_features(
        table, plan.candidates, is_training, roles.group, labels.values, (), split.counts.training_by_block
    )
    left_out = plan.left_out | dict.fromkeys(constant, CONSTANT)
    _require_features(features, table, left_out)
    announce_columns(features, left_out)

    derive = roles.formulas_for(plan.candidates)
    feature_names = {feature.name for feature in features}
    source_names = [name for name in roles.raw_columns(derive) if name not in feature_names]
    sources = fit_sources(table, source_names, is_training, roles.group)

    # These let the gate know the rows again. After a split by time, their times do that.
    ranges = {name: size for name, size in plan.fingerprint_ranges.items() if name not in constant}
    decimals = decimals_by_column(table, (cells for cells in plan.first_cells if cells.name not in constant))
    return _Fitted(features, sources, derive, left_out, decimals, {} if split.rule.by == "time" else ranges)


# Write


class _WrittenBlocks(NamedTuple):
    """What is left of some consecutive blocks once their shards are written."""

    shards: list[Written]
    label_sums: list[LabelSums]
    profile_sample: ProfileSample
    leak_sample: LeakSample

    def merge(self, later: "_WrittenBlocks") -> "_WrittenBlocks":
        return _WrittenBlocks(*map(operator.add, self, later))


def _write(
    table: TypedTable,
    writer: DatasetWriter,
    fitted: _Fitted,
    label: Label,
    read_splits: Read,
    arrays: dict[str, Read],
    profiler: Profiler,
    leak_check: LeakCheck,
) -> _WrittenBlocks:
    """Write a shard for each block, with its encoded features and these other `arrays`."""
    shard_place = writer.shards(len(table.blocks.each), table.blocks.engine)
    # The work is sent to wherever its block is, so it holds these and not the table or the profiler.
    columns = table.columns
    sampler = profiler.sampler
    features = fitted.features
    ranges = fitted.fingerprint_ranges

    def write(block: TableBlock) -> _WrittenBlocks:
        frame = block.frame()
        splits = read_splits(block)
        is_training = splits == TRAIN
        stored = {"features": encode(features, frame)}
        for name, read in arrays.items():
            stored[name] = read(block)
        training_rows = np.flatnonzero(is_training)
        training_weights = stored["weights"][training_rows] if "weights" in stored else None
        label_sums = label.sums(stored["labels"][training_rows], training_weights)

        shard = shard_place.new(block.number)
        shard.add(splits, stored, readable_rows(columns, frame))
        rare = rare_words(features, stored["features"], frame, is_training)
        if rare.height:
            shard.append_rows("train", rare, RARE_FILE)
        if ranges:
            shard.append("train", "marks", with_splits(row_fingerprints(block, ranges), splits))

        leak_sample = leak_check.sample(block, frame)
        profile_sample = sampler(block, frame)
        block.release()
        return _WrittenBlocks([shard.write()], [label_sums], profile_sample, leak_sample)

    written = table.blocks.reduce(write, _WrittenBlocks.merge, "writing")
    for shards in written.shards:
        writer.add_shards(shards)
    return written
