"""The passes over a table: parse, key, split, fit, write."""

from collections.abc import Sized
from contextlib import ExitStack

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import choose_splits, given_splits, rows_in_their_source, warn_of_shared
from headrace.datasets.label import Label, LabelSums
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import MOST_MARKS, with_splits
from headrace.datasets.profile import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.rows import group_keys, id_keys, row_keys
from headrace.datasets.shard_writer import Written
from headrace.datasets.splits import TRAIN, Pool, Shares, check_counts
from headrace.datasets.weights import read_weights, require_some_weight
from headrace.datasets.writer import DatasetWriter
from headrace.engines.blocks import Read, kept
from headrace.engines.by_key import count_distinct
from headrace.engines.destination import Destination
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.decoding import RARE_FILE, rare_words
from headrace.kinds.table.features import Feature, encode
from headrace.kinds.table.fitting import fit_features, fit_sources
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.leaks import LeakRule, check_leaks
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.reporting import CONSTANT, announce_columns
from headrace.kinds.table.roles import Roles, readable_rows
from headrace.storage.places import delete_folder


def preprocess(
    source: TableSource,
    destination: Destination,
    roles: Roles,
    options: ReadOptions,
    task: TaskChoice,
    shares: Shares,
    shuffle: bool,
    seed: int,
    leaks: LeakRule,
    tag_separator: str | None,
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, ExitStack() as stack, DatasetWriter(destination) as writer:
        options = roles.spelt(options, source)
        if roles.label in source.columns:
            options = label_options(source, roles.label, task, options)
        table = stack.enter_context(roles.read(source, options, roles.not_learnt, roles.label))
        blocks = table.blocks
        label, labels, labelled = read_labels(table, roles.label, task, tag_separator)
        names, left_out = roles.choose_features(table, options, takes_text=True)
        _require_features(names, table, left_out)
        _check_derived_label(roles, names)
        raw = roles.raw_columns(names)
        marked = [] if roles.id else _most_varied(table, raw)
        keys, repeats_apart = (id_keys(table, roles.id), False) if roles.id else row_keys(table, raw, marked)
        groups = group_keys(table, roles.group, keys) if roles.group else None
        if repeats_apart and shuffle and groups is None:
            events.note("the table has few distinct rows, so equal rows count as separate observations")

        given, positions = given_splits(source, table, roles.split), rows_in_their_source(source, table)
        exclusive = [] if label.has_tags else label.classes
        pool = Pool(labelled, groups or (keys if shuffle else None), labels if exclusive else None, len(exclusive) or 1)
        splits = choose_splits(blocks, given, pool, shares, seed, shuffle)
        counts = _keep_splits(table, pool, splits)
        splits = kept("splits")
        check_counts(counts, shares, lambda: _describe_units(table, pool, roles, int(counts.sum())), exclusive)
        if given and not repeats_apart:
            warn_of_shared(
                blocks, splits, keys, f"with the same {'id' if roles.id else 'features'} as a row", positions
            )
        if given and groups:
            warn_of_shared(blocks, splits, groups, f"with a '{roles.group}' that is also", positions)
        arrays = {"labels": labels, "keys": keys, "source_rows": positions} | ({"groups": groups} if groups else {})
        if roles.weight:
            arrays["weights"] = read_weights(table, roles.weight, labelled)
            require_some_weight(blocks, arrays["weights"], splits, roles.weight)

        features, constant = fit_features(table, names, _is_training)
        left_out |= dict.fromkeys(constant, CONSTANT)
        _require_features(features, table, left_out)
        announce_columns(features, left_out)
        learnt, derive = [each.name for each in features], roles.formulas_for(names)
        used = roles.raw_columns(derive)
        sources = fit_sources(table, [name for name in used if name not in learnt], _is_training)

        profiler = Profiler(table, [*learnt, *used, roles.label])
        marks = [at for at, name in enumerate(marked) if name not in constant]
        label = _write(table, writer, features, label, arrays, marks, profiler)
        check_leaks(pl.DataFrame([profiler.sample[name] for name in [*learnt, roles.label]]), label, leaks)
        write_profile(profiler.finish(roles.label), writer.folder / "train" / PROFILE_FILE)
        manifest = TableManifest(
            kind="table",
            shapes=writer.shapes([len(features)], [len(label.classes)] if label.has_tags else []),
            label=label,
            split=SplitRule(
                by="given" if given else "key" if shuffle else "order",
                group=roles.group,
                id=roles.id,
                seed=seed,
            ),
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            marked=[marked[at] for at in marks],
            repeats_apart=repeats_apart,
            derive=derive,
            sources=sources,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _keep_splits(table: TypedTable, pool: Pool, splits: Read) -> np.ndarray:
    """Returns the counts by split and class."""

    def keep(block: TableBlock) -> np.ndarray:
        block.keep("splits", own := splits(block))
        return pool.counts(block, own)

    return np.asarray(sum(table.blocks.map(keep, "splitting")))


def _is_training(block: TableBlock) -> np.ndarray:
    return np.asarray(block["splits"] == TRAIN)


def _write(
    table: TypedTable,
    writer: DatasetWriter,
    features: list[Feature],
    label: Label,
    arrays: dict[str, Read],
    marks: list[int],
    profiler: Profiler,
) -> Label:
    """A shard for each block. The same pass serves the profile, and fits the label."""
    place, frees_disk = writer.shards(len(table.blocks.each), table.blocks.engine), table.blocks.engine.is_local
    columns, sampler = table.columns, profiler.sampler

    def write(block: TableBlock) -> tuple[Written, LabelSums, tuple[list[int], pl.DataFrame]]:
        frame, splits, shard = block.frame(), block["splits"], place.new(block.number)
        own = {"features": encode(features, frame)} | {name: read(block) for name, read in arrays.items()}
        training = splits == TRAIN
        sums = label.sums(own["labels"][training], own["weights"][training] if "weights" in own else None)
        shard.add(splits, own, readable_rows(columns, frame))
        if (rare := rare_words(features, own["features"], frame, training)).height:
            shard.append_rows("train", rare, RARE_FILE)
        if marks:
            shard.append("train", "marks", with_splits(block["marks"][marks], splits))
        if frees_disk:  # elsewhere the block may be worked on again
            delete_folder(block.folder)
        return shard.write(), sums, sampler(block, frame)

    found = []
    for written, sums, sampled in table.blocks.map(write, "writing"):
        writer.add_shards(written)
        profiler.add(*sampled)
        found.append(sums)
    return label.with_sums(found)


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
    first = table.blocks.each[0].frame(names).head(2_000)
    return sorted(names, key=lambda name: -first[name].n_unique())[:MOST_MARKS]


def _describe_units(table: TypedTable, pool: Pool, roles: Roles, examples: int) -> str:
    units = pool.units
    distinct = count_distinct(table.blocks, lambda block: units(block)[pool.chosen(block)]) if units else examples
    return f"{table.name}, with {count(distinct, 'group' if roles.group else 'distinct row')},"


def _require_features(features: Sized, table: TypedTable, left_out: dict[str, str]) -> None:
    if not features:
        reasons = listing(f"{name} is {reason}" for name, reason in left_out.items()) or "it has only the label"
        hint = " To use a column all the same, give its type in `types`." if left_out else ""
        raise HeadraceError(f"{table.name} has no column to learn from: {reasons}.{hint}")
