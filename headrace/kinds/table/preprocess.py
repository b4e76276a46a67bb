"""The passes over a table: parse, key, split, fit, write."""

from collections.abc import Sized
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import MOST_MARKS, write_marks
from headrace.datasets.profile import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.rows import group_keys, id_keys, row_keys
from headrace.datasets.splits import TRAIN, UNUSED, Shares, check_split, split_by_key, split_in_order
from headrace.datasets.writer import DatasetWriter, Dealt, deal
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable, read_typed
from headrace.kinds.table.features import encode, fit_features
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.leaks import LeakRule, check_leaks
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.reporting import CONSTANT, announce_columns
from headrace.kinds.table.roles import Roles, readable_rows, with_column_names


def preprocess(
    source: TableSource,
    folder: Path,
    roles: Roles,
    options: ReadOptions,
    task: TaskChoice,
    shares: Shares,
    shuffle: bool,
    seed: int,
    leaks: LeakRule,
) -> DatasetManifest:
    with (
        events.collecting_warnings() as warnings,
        ExitStack() as stack,
        DatasetWriter(folder) as writer,
    ):
        options = label_options(source, roles.label, task, with_column_names(options, source))
        table = stack.enter_context(read_typed(source, options, roles.not_learnt, roles.label))
        label, labels, labelled = read_labels(table, roles.label, task)
        names, left_out = roles.choose_features(table, options)
        _require_features(names, table, left_out)
        marks = {} if roles.id else {name: np.zeros(table.rows, np.uint8) for name in _most_varied(table, names)}
        keys, repeats_apart = (id_keys(table, roles.id), False) if roles.id else row_keys(table, names, marks)
        groups = group_keys(table, roles.group, keys) if roles.group else None
        if repeats_apart and shuffle and groups is None:
            events.note("the table has few distinct rows, so equal rows count as separate observations")

        splits = np.full(table.rows, UNUSED, np.int8)
        units = (keys if groups is None else groups)[labelled]
        if shuffle:
            splits[labelled] = split_by_key(units, shares, seed, labels[labelled] if label.classes else None)
        else:
            splits[labelled] = split_in_order(len(units), shares, None if groups is None else units)
        check_split(splits, shares, _describe_units(table, units, roles), label.classes, labels)

        training = splits == TRAIN
        label = label.fitted(labels[training])
        frames = table.map(lambda rows, frame: frame.filter(training[rows]), names)
        features, constant = fit_features([table.columns[name] for name in names], frames, int(training.sum()))
        left_out |= dict.fromkeys(constant, CONSTANT)
        _require_features(features, table, left_out)
        announce_columns(features, left_out)

        profiler = Profiler(table, [*(each.name for each in features), roles.label])

        def prepare(rows: slice, frame: pl.DataFrame) -> tuple[int, pl.DataFrame, Dealt]:
            arrays = {
                "features": encode(features, frame),
                "labels": labels[rows],
                "keys": keys[rows],
                "source_rows": np.arange(rows.start, rows.stop),
                **({} if groups is None else {"groups": groups[rows]}),
            }
            return rows.stop, frame, deal(splits[rows], arrays, readable_rows(table, frame))

        for done, frame, dealt in table.map(prepare, last=True):
            profiler.add(frame)
            writer.add_dealt(dealt)
            events.progress(done, table.rows, "writing")
        check_leaks(profiler.sample, label, leaks)
        if marks := {name: each for name, each in marks.items() if name not in constant}:
            write_marks(folder, marks.values(), splits)
        write_profile(profiler.finish(roles.label), folder / "train" / PROFILE_FILE)
        manifest = TableManifest(
            kind="table",
            shapes=writer.shapes([len(features)], []),
            label=label,
            split=SplitRule(by="key" if shuffle else "order", group=roles.group, id=roles.id, seed=seed),
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            marked=list(marks),
            repeats_apart=repeats_apart,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _most_varied(table: TypedTable, names: list[str]) -> list[str]:
    if len(names) <= MOST_MARKS:
        return names
    first = next(table.frames(names))[1].head(2_000)
    return sorted(names, key=lambda name: -first[name].n_unique())[:MOST_MARKS]


def _describe_units(table: TypedTable, units: Keys, roles: Roles) -> str:
    distinct = len(np.unique(units)) if roles.group else len(np.unique(units[:100_000]))
    return f"{table.name}, with {count(distinct, 'group' if roles.group else 'distinct row')},"


def _require_features(features: Sized, table: TypedTable, left_out: dict[str, str]) -> None:
    if not features:
        reasons = listing(f"{name} is {reason}" for name, reason in left_out.items()) or "it has only the label"
        hint = " To use a column all the same, give its type in `types`." if left_out else ""
        raise HeadraceError(f"{table.name} has no column to learn from: {reasons}.{hint}")
