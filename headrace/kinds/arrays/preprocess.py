"""From a manifest and its .npy files to a dataset. Files are read twice: to check them, then to store them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from headrace import events
from headrace.datasets.given_splits import assign_splits, given_splits, report_shared, rows_in_their_source
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.marks import name_marks, write_marks
from headrace.datasets.moments import Moments
from headrace.datasets.rows import group_keys, id_keys
from headrace.datasets.splits import TRAIN, UNUSED, Shares, check_split
from headrace.datasets.weights import check_weights, read_weights
from headrace.datasets.writer import DatasetWriter
from headrace.errors import HeadraceError, count
from headrace.formats.npy import MAX_VALUES, Unusable, find_time_axis, fit_length, read_array, refuse
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.kind import ArrayInfo, ArraysManifest
from headrace.kinds.arrays.listing import find_path_column, locate
from headrace.kinds.arrays.spectrograms import Spectrogram, SpectrogramSample
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.roles import Roles

_BATCH_VALUES = 4_000_000


@dataclass(frozen=True)
class Listing:
    source: TableSource
    roles: Roles
    path: str | None
    options: ReadOptions
    task: TaskChoice


def preprocess(
    listing: Listing, folder: Path, time_axis: int | None, length: int | None, content: str, shares: Shares, seed: int
) -> DatasetManifest:
    source, roles = listing.source, listing.roles
    column = find_path_column(source, listing.path)
    as_text = [name for name in source.columns if name != roles.label]
    options = label_options(source, roles.label, listing.task, roles.spelt(listing.options, source))
    with (
        events.collecting_warnings() as warnings,
        roles.read(source, options, as_text, roles.label) as table,
        DatasetWriter(folder) as writer,
    ):
        label, *reads = read_labels(table, roles.label, listing.task)
        labels, labelled = map(table.blocks.joined, reads)
        names, used = table.column(column).to_list(), np.flatnonzero(labelled)
        folders = [
            Path(str(source.locations[origin].parent)) for origin in np.repeat(source.origins, table.rows_by_file)
        ]
        keys, shapes = _survey(names, used, folders)
        keys = table.blocks.joined(id_keys(table, roles.id)) if roles.id else keys
        axis, fixed = find_time_axis({names[row]: shapes[row] for row in used}, time_axis)
        groups = (
            table.blocks.joined(group_keys(table, roles.group, lambda block: keys[block.rows])) if roles.group else None
        )
        units, splits = (keys if groups is None else groups)[used], np.full(table.rows, UNUSED, np.int8)
        read_given = given_splits(source, table, roles.split)
        given = table.blocks.joined(read_given) if read_given else None
        positions = table.blocks.joined(rows_in_their_source(source, table))
        classes = labels[used] if label.classes else None
        splits[used] = assign_splits(None if given is None else given[used], units, shares, seed, classes)
        what = count(len(np.unique(units)), "group" if roles.group else "distinct array")
        check_split(splits, shares, f"{table.name}, with {what},", label.classes, labels)
        if given is not None:
            report_shared(splits, keys, f"with the same {'id' if roles.id else 'array'} as a row", positions)
        if given is not None and groups is not None:
            report_shared(splits, groups, f"with a '{roles.group}' that is also", positions)
        others = {"labels": labels, "keys": keys, "source_rows": positions} | (
            {} if groups is None else {"groups": groups}
        )
        if roles.weight:
            others["weights"] = table.blocks.joined(read_weights(table, roles.weight, reads[1]))
            check_weights(others["weights"], splits, roles.weight)

        lengths = np.array([shapes[row][axis] for row in used])
        length = length or int(np.quantile(lengths[splits[used] == TRAIN], 0.99, method="higher"))
        shape = [length if each == axis else size for each, size in enumerate(shapes[used[0]])]
        if np.prod(shape, dtype=float) > MAX_VALUES:
            raise HeadraceError(f"`length` {length:,} would make arrays of more than {MAX_VALUES:,} values.")
        if np.ptp(lengths) or length != lengths[0]:
            events.note(
                f"axis {axis} runs from {lengths.min():,} to {lengths.max():,} long and is brought to {length:,}: "
                f"{(lengths < length).sum():,} padded, {(lengths > length).sum():,} cropped"
            )
        moments, sample, step = Moments(), SpectrogramSample(), max(1, _BATCH_VALUES // int(np.prod(shape)))
        for start in range(0, len(used), step):
            rows = used[start : start + step]
            arrays = np.stack([fit_length(read_array(locate(names[row], folders[row])), axis, length) for row in rows])
            steps = np.moveaxis(arrays[splits[rows] == TRAIN], axis + 1, 1).reshape(-1, int(np.prod(shape)) // length)
            moments.add(steps := steps[~np.isnan(steps[:, 0])])
            sample.add(steps)
            writer.add(splits[rows], {"features": arrays} | {name: values[rows] for name, values in others.items()})
            events.progress(start, len(used), "writing")
        for held, frame in table.frames():
            writer.add(splits[held], {}, frame)
        write_marks(folder, name_marks(name or "" for name in names), splits)
        manifest = ArraysManifest(
            kind="arrays",
            shapes=writer.shapes(shape, []),
            label=label.fitted(labels[splits == TRAIN], others["weights"][splits == TRAIN] if roles.weight else None),
            split=SplitRule(by="key" if given is None else "given", group=roles.group, id=roles.id, seed=seed),
            array=ArrayInfo(
                shape=shape,
                time_axis=axis,
                fixed=fixed,
                path=column,
                spectrogram=_spectrogram(content, shape, axis, sample),
                **moments.fitted(),
            ),
            columns=list(table.columns),
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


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


def _survey(names: list[str], rows: np.ndarray, folders: list[Path]) -> tuple[Keys, dict[Any, tuple[int, ...]]]:
    keys, shapes, problems = np.zeros(len(names), np.uint64), {}, {}
    for done, row in enumerate(rows):
        try:
            values = read_array(locate(names[row], folders[row]))
            keys[row], shapes[row] = xxhash.xxh3_64_intdigest(values.tobytes()), values.shape
        except Unusable as error:
            problems[f"{names[row] or ''} (row {row + 1:,})".strip()] = str(error)
        events.progress(done, len(rows), "checking arrays")
    refuse(problems)
    return keys, shapes
