"""The passes over a table: parse, key, split, fit, write."""

from collections.abc import Sized
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import assign_splits, given_splits, report_shared, rows_in_their_source
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import MOST_MARKS, write_marks
from headrace.datasets.profile import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.rows import group_keys, id_keys, row_keys
from headrace.datasets.splits import TRAIN, UNUSED, Shares, check_split
from headrace.datasets.weights import check_weights, read_weights
from headrace.datasets.writer import DatasetWriter, Dealt, deal
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.table.decoding import RARE_FILE, rare_words
from headrace.kinds.table.features import encode, fit_features, fit_sources
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.leaks import LeakRule, check_leaks
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.reporting import CONSTANT, announce_columns
from headrace.kinds.table.roles import Roles, readable_rows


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
    tag_separator: str | None,
) -> DatasetManifest:
    with (
        events.collecting_warnings() as warnings,
        ExitStack() as stack,
        DatasetWriter(folder) as writer,
    ):
        options = roles.spelt(options, source)
        if roles.label in source.columns:
            options = label_options(source, roles.label, task, options)
        table = stack.enter_context(roles.read(source, options, roles.not_learnt, roles.label))
        label, labels, labelled = read_labels(table, roles.label, task, tag_separator)
        names, left_out = roles.choose_features(table, options, takes_text=True)
        _require_features(names, table, left_out)
        _check_derived_label(roles, names)
        raw = roles.raw_columns(names)
        marks = {} if roles.id else {name: np.zeros(table.rows, np.uint8) for name in _most_varied(table, raw)}
        keys, repeats_apart = (id_keys(table, roles.id), False) if roles.id else row_keys(table, raw, marks)
        groups = group_keys(table, roles.group, keys) if roles.group else None
        if repeats_apart and shuffle and groups is None:
            events.note("the table has few distinct rows, so equal rows count as separate observations")

        given, positions = given_splits(source, table, roles.split), rows_in_their_source(source, table)
        splits = np.full(table.rows, UNUSED, np.int8)
        units = (groups if groups is not None else keys if shuffle else np.arange(table.rows, dtype=np.uint64))[
            labelled
        ]
        exclusive = [] if label.has_tags else label.classes
        classes = labels[labelled] if exclusive else None
        splits[labelled] = assign_splits(
            None if given is None else given[labelled], units, shares, seed, classes, shuffle
        )
        check_split(splits, shares, _describe_units(table, units, roles), exclusive, labels)
        if given is not None and not repeats_apart:
            report_shared(splits, keys, f"with the same {'id' if roles.id else 'features'} as a row", positions)
        if given is not None and groups is not None:
            report_shared(splits, groups, f"with a '{roles.group}' that is also", positions)
        optional = {} if groups is None else {"groups": groups}
        if roles.weight:
            optional["weights"] = read_weights(table, roles.weight, labelled)
            check_weights(optional["weights"], splits, roles.weight)

        training = splits == TRAIN
        label = label.fitted(labels[training], optional["weights"][training] if roles.weight else None)
        frames = table.map(lambda rows, frame: frame.filter(training[rows]), names)
        features, constant = fit_features([table.columns[name] for name in names], frames, int(training.sum()))
        left_out |= dict.fromkeys(constant, CONSTANT)
        _require_features(features, table, left_out)
        announce_columns(features, left_out)

        learnt, derive = [each.name for each in features], roles.formulas_for(names)
        used = roles.raw_columns(derive)
        sources = fit_sources(table, [name for name in used if name not in learnt], training)
        profiler = Profiler(table, [*learnt, *used, roles.label])

        def prepare(rows: slice, frame: pl.DataFrame) -> tuple[int, pl.DataFrame, Dealt, pl.DataFrame]:
            arrays = {
                "features": encode(features, frame),
                "labels": labels[rows],
                "keys": keys[rows],
                "source_rows": positions[rows],
                **{name: values[rows] for name, values in optional.items()},
            }
            rare = rare_words(features, arrays["features"], frame, training[rows])
            return rows.stop, frame, deal(splits[rows], arrays, readable_rows(table, frame)), rare

        for done, frame, dealt, rare in table.map(prepare, last=True):
            profiler.add(frame)
            writer.add_dealt(dealt)
            if rare.height:
                writer.append_rows("train", rare, RARE_FILE)
            events.progress(done, table.rows, "writing")
        check_leaks(pl.DataFrame([profiler.sample[name] for name in [*learnt, roles.label]]), label, leaks)
        if marks := {name: each for name, each in marks.items() if name not in constant}:
            write_marks(folder, marks.values(), splits)
        write_profile(profiler.finish(roles.label), folder / "train" / PROFILE_FILE)
        manifest = TableManifest(
            kind="table",
            shapes=writer.shapes([len(features)], list(labels.shape[1:])),
            label=label,
            split=SplitRule(
                by="given" if given is not None else "key" if shuffle else "order",
                group=roles.group,
                id=roles.id,
                seed=seed,
            ),
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            marked=list(marks),
            repeats_apart=repeats_apart,
            derive=derive,
            sources=sources,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _check_derived_label(roles: Roles, names: list[str]) -> None:
    for name in names:
        if roles.label in roles.formulas.behind([name]):
            raise HeadraceError(
                f"the formula of '{name}' uses the label '{roles.label}', which prediction will not have."
            )
    if shared := [name for name in roles.raw_columns([roles.label]) if name in roles.raw_columns(names)]:
        events.warn(f"the label is derived from {listing(shared)}, which is also learnt from. Name it in `drop`.")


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
