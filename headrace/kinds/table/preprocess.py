"""From a table's files to a dataset, in four passes over its blocks: read, split, fit and write.

Reading parses the files into typed blocks and counts the label's values, and the first rows then decide what each
column is for. Splitting gives each row a label, a key and a split. Fitting finds each feature's statistics in the
training rows. Writing encodes every block as a shard, and takes the samples for the profile and the leak check.

Further passes are made only where the table or the settings call for them, as for a rare class, groups or a time.
"""

import operator
from collections.abc import Sized
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import given_splits, rows_in_their_source
from headrace.datasets.label import Label, LabelSums, checked_weights, require_some_weight
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.privacy import PROFILE_FILE, Profiler, ProfileSample, write_profile
from headrace.datasets.row_identity import (
    choose_fingerprint_ranges,
    row_fingerprints,
    with_splits,
)
from headrace.datasets.splits import TRAIN
from headrace.datasets.writer import DatasetWriter, Written
from headrace.engines.blocks import Read
from headrace.engines.destination import Destination
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.entities import aliases_of
from headrace.kinds.table.features import RARE_FILE, Feature, encode, rare_words
from headrace.kinds.table.fitting import fit_features, fit_sources
from headrace.kinds.table.identity import decimals_by_column
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.leaks import LeakCheck, LeakRule, LeakSample, check_formulas
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.roles import (
    CONSTANT,
    IDENTIFIER,
    Roles,
    announce_columns,
    find_constants,
    first_rows,
    readable_rows,
)
from headrace.kinds.table.splitting import (
    RowLabels,
    SplitOptions,
    TableSplits,
    split_table,
    time_column,
    with_calendar,
    with_group_and_time,
)

_ROWS_FOR_FINGERPRINTS = 5_000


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


@dataclass(frozen=True)
class _Fitted:
    """What was fitted on the training rows. `TableManifest` has a field for each, which says what it is."""

    features: list[Feature]
    sources: list[Feature]
    derive: dict[str, str]
    left_out: dict[str, str]
    decimals: dict[str, list[int]]
    fingerprint_ranges: dict[str, int]  # by column: the manifest's `marked` and `mark_sizes`


class _WrittenBlocks(NamedTuple):
    """What is left of some consecutive blocks once their shards are written."""

    shards: list[Written]
    label_sums: list[LabelSums]
    profile_sample: ProfileSample
    leak_sample: LeakSample

    def merge(self, later: "_WrittenBlocks") -> "_WrittenBlocks":
        return _WrittenBlocks(*map(operator.add, self, later))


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
        labels = RowLabels(*read_labels(table, roles.label, task, tag_separator))
        plan, given = _plan_columns(source, table, roles, labels.label, options, splitting)
        roles = plan.roles
        check_formulas(roles, plan.candidates, leaks)

        # Split.
        source_rows = rows_in_their_source(source, table)
        split = split_table(
            table, roles, plan.key_columns, plan.fingerprint_ranges, labels, given, source_rows, splitting
        )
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
            time_column=time_column(table, roles.time) if roles.time else None,
            learnt_until=split.learnt_until,
            derive=fitted.derive,
            sources=fitted.sources,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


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


def _fit(table: TypedTable, plan: _ColumnPlan, labels: RowLabels, split: TableSplits) -> _Fitted:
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


def _require_features(features: Sized, table: TypedTable, left_out: dict[str, str]) -> None:
    if not features:
        reasons = listing(f"{name} is {reason}" for name, reason in left_out.items()) or "it has only the label"
        hint = " To use a column all the same, give its type in `types`." if left_out else ""
        raise HeadraceError(f"{table.name} has no column to learn from: {reasons}.{hint}")
