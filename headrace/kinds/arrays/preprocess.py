"""From a manifest and its .npy files to a dataset. Files are read twice: to check them, then to store them."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import xxhash

from headrace import events
from headrace.datasets.given_splits import (
    assign_splits,
    given_splits,
    report_shared,
    rows_in_their_source,
    without_copies,
)
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import name_marks
from headrace.datasets.rows import group_keys, id_keys
from headrace.datasets.shard_writer import ShardWriter
from headrace.datasets.splits import TRAIN, UNUSED, Shares, Splits, check_split
from headrace.datasets.weights import check_weights, read_weights
from headrace.datasets.writer import DatasetWriter
from headrace.engines.blocks import in_memory, kept
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count
from headrace.formats.npy import MAX_VALUES, Unusable, find_time_axis, fit_length, read_array, refuse
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.frames import Frames, Sampling
from headrace.kinds.arrays.kind import ArrayInfo, ArraysManifest
from headrace.kinds.arrays.listing import ArrayFiles, find_path_column
from headrace.kinds.arrays.raw_input import naming
from headrace.kinds.arrays.scales import magnitude_of, require_one_scale, usual_magnitudes
from headrace.kinds.arrays.spectrograms import Spectrogram, SpectrogramSample
from headrace.kinds.files.blocks import Reader, map_files
from headrace.kinds.files.groups import find_group, keys_of_groups, with_individuals
from headrace.kinds.files.storing import Facts, write_shards
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.roles import Roles
from headrace.storage.places import Place


@dataclass(frozen=True)
class Listing:
    source: TableSource
    files: dict[str, ArrayFiles]  # by the source's locations
    roles: Roles
    path: str | None
    options: ReadOptions
    task: TaskChoice
    finds_group: bool = True


def preprocess(
    listing: Listing,
    engine: Engine,
    destination: Destination,
    time_axis: int | None,
    length: int | None,
    content: str,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    source, roles = listing.source, listing.roles
    column = find_path_column(source, listing.path)
    as_text = [name for name in source.columns if name != roles.label]
    options = label_options(source, roles.label, listing.task, roles.spelt(listing.options, source))
    with (
        events.collecting_warnings() as warnings,
        roles.read(source, options, as_text, roles.label) as table,
        DatasetWriter(destination) as writer,
    ):
        label, *reads = read_labels(table, roles.label, listing.task)
        labels, labelled = map(table.blocks.joined, reads)
        names, used = table.column(column).to_list(), np.flatnonzero(labelled)
        folders = [listing.files[origin] for origin in np.repeat(source.origins, table.rows_by_file)]
        files, keys, shapes, magnitudes = _survey(names, used, folders, engine)
        keys = table.blocks.joined(id_keys(table, roles.id)) if roles.id else keys
        axis, fixed = find_time_axis({names[row]: shape for row, shape in shapes.items()}, time_axis)
        rows = with_individuals(pl.concat(frame for _, frame in table.frames()), names)
        group, groups = roles.group, None
        if group:
            groups = table.blocks.joined(group_keys(table, group, lambda block: keys[block.rows]))
        elif listing.finds_group:
            others_of_used = rows.drop(roles.label, roles.weight or "", roles.id or "", strict=False)[used]
            group = find_group(others_of_used, label, labels[used])
            groups = keys_of_groups(rows[group], keys) if group else None
        units, splits = (keys if groups is None else groups)[used], np.full(table.rows, UNUSED, np.int8)
        read_given = given_splits(source, table, roles.split)
        given = table.blocks.joined(read_given) if read_given else None
        positions = table.blocks.joined(rows_in_their_source(source, table))
        classes = labels[used] if label.classes else None
        splits[used] = assign_splits(None if given is None else given[used], units, shares, seed, classes)
        if given is not None:
            splits = _without_copies(splits, keys, "id" if roles.id else "array", positions)
        what = count(len(np.unique(units)), "group" if group else "distinct array")
        check_split(splits, shares, f"{table.name}, with {what},", label.classes, labels)
        if given is not None and groups is not None:
            report_shared(splits, groups, f"with a '{group}' that is also", positions)
        others = {"labels": labels, "keys": keys, "source_rows": positions} | (
            {} if groups is None else {"groups": groups}
        )
        if roles.weight:
            others["weights"] = table.blocks.joined(read_weights(table, roles.weight, reads[1]))
            check_weights(others["weights"], splits, roles.weight)

        lengths = np.array([each[axis] for each in shapes.values()])
        length = length or int(np.quantile(lengths[splits[used] == TRAIN], 0.99, method="higher"))
        shape = [length if each == axis else size for each, size in enumerate(shapes[used[0]])]
        if np.prod(shape, dtype=float) > MAX_VALUES:
            raise HeadraceError(f"`length` {length:,} would make arrays of more than {MAX_VALUES:,} values.")
        if np.ptp(lengths) or length != lengths[0]:
            events.note(
                f"axis {axis} runs from {lengths.min():,} to {lengths.max():,} long and is brought to {length:,}: "
                f"{(lengths < length).sum():,} padded, {(lengths > length).sum():,} cropped"
            )
        stored, frames = np.zeros(table.rows, np.int64), Frames()
        stored[used] = np.minimum(lengths, length)
        sampling = Sampling.of(stored, splits, math.prod(shape) // length)
        for own in write_shards(
            writer,
            engine,
            Facts(splits, others, rows, name_marks(name or "" for name in names)),
            np.full(table.rows, 4 * math.prod(shape)),
            lambda chosen: ([files[row] for row in chosen], sampling[chosen]),
            partial(_store, shape, axis),
        ):
            frames.merge(own)
        spectrogram = _spectrogram(content, shape, axis, SpectrogramSample(frames.sample))
        if not spectrogram:  # its network sees each one relative to its own peak
            require_one_scale(magnitudes[used], [names[row] for row in used], classes)
        manifest = ArraysManifest(
            kind="arrays",
            shapes=writer.shapes(shape, []),
            label=label.fitted(labels[splits == TRAIN], others["weights"][splits == TRAIN] if roles.weight else None),
            split=SplitRule(by="key" if given is None else "given", group=group, id=roles.id, seed=seed),
            array=ArrayInfo(
                shape=shape,
                time_axis=axis,
                fixed=fixed,
                path=column,
                spectrogram=spectrogram,
                magnitudes=usual_magnitudes(magnitudes[splits == TRAIN]),
                **frames.moments.fitted(),
            ),
            columns=rows.columns,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _without_copies(splits: Splits, keys: Keys, same: str, positions: np.ndarray) -> Splits:
    blocks = in_memory(splits=splits, keys=keys, rows=positions)
    what = f"with the same {same} as a row"
    return blocks.joined(without_copies(blocks, kept("splits"), kept("keys"), what, kept("rows")))


def _spectrogram(content: str, shape: list[int], axis: int, sample: SpectrogramSample) -> Spectrogram | None:
    has_bands = sum(size > 1 for at, size in enumerate(shape) if at != axis) == 1
    if content == "spectrogram" and not has_bands:
        raise HeadraceError(f"a spectrogram has an axis of time and one of frequency, and these arrays are {shape}.")
    if content == "other" or (content == "auto" and not (has_bands and sample.looks_like_one)):
        return None
    taken = ", and their logarithm is taken" if sample.holds_powers else ""
    guessed = " (inferred; `content` overrides)" if content == "auto" else ""
    events.note(f"the arrays are spectrograms, with time along axis {axis}{taken}{guessed}")
    return sample.fitted(sample.holds_powers)


def _survey(
    names: list[str], rows: np.ndarray, folders: list[ArrayFiles], engine: Engine
) -> tuple[dict[int, Place], Keys, dict[int, tuple[int, ...]], np.ndarray]:
    """Each row's file, key, shape and magnitude."""
    magnitudes = np.zeros(len(names))
    files, keys, shapes, problems = {}, np.zeros(len(names), np.uint64), {}, {}
    for row in rows.tolist():
        try:
            files[row] = folders[row].locate(names[row])
        except Unusable as error:
            problems[row] = str(error)
    for row, found in zip(files, map_files(engine, _checked, list(files.values()), "checking arrays"), strict=True):
        if isinstance(found, str):
            problems[row] = found
        else:
            keys[row], shapes[row], magnitudes[row] = found
    refuse({f"{names[row] or ''} (row {row + 1:,})".strip(): problems[row] for row in sorted(problems)})
    return files, keys, shapes, magnitudes


def _checked(source: Path | bytes) -> tuple[int, tuple[int, ...], float] | str:
    try:
        values = read_array(source)
    except Unusable as error:
        return str(error)
    return xxhash.xxh3_64_intdigest(values.tobytes()), values.shape, magnitude_of(values)


def _store(
    shape: list[int], axis: int, reader: Reader, shard: ShardWriter, splits: Splits, block: tuple[list[Place], Sampling]
) -> Frames:
    def one(source: Path | bytes, file: Place) -> np.ndarray:
        with naming(file, 0):
            return fit_length(read_array(source), axis, shape[axis])

    files, sampling = block
    features = np.empty((len(files), *shape), np.float32)
    for at, values in enumerate(reader.map(one, files, files)):
        features[at] = values
    shard.add(splits, {"features": features})
    return Frames.of(features, axis, splits, sampling)
