"""Making a dataset from a table and the .npy files that it names. Each is read twice: to check it, then to store it."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import xxhash

from headrace import events
from headrace.datasets.given_splits import given_splits, rows_in_their_source, without_copies
from headrace.datasets.keys import Keys
from headrace.datasets.label import check_weights, read_weights
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.row_identity import group_keys, id_keys
from headrace.datasets.splits import TRAIN, Shares, Splits
from headrace.datasets.writer import DatasetWriter, ShardWriter
from headrace.engines.blocks import in_memory, kept
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.npy import MAX_VALUES, Unusable, find_time_axis, fit_length, read_array, refuse_arrays
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.arrays.listing import ArrayFiles, find_path_column, naming_the_array
from headrace.kinds.arrays.manifest import (
    ArrayInfo,
    ArraysManifest,
    FrameStatistics,
    Sampling,
    Spectrogram,
    SpectrogramSample,
    magnitude_of,
    usual_magnitudes,
)
from headrace.kinds.files.blocks import FileReader, map_files
from headrace.kinds.files.examples import FileExamples, write_shards
from headrace.kinds.table.labels import TaskChoice, label_options, read_labels
from headrace.kinds.table.roles import Roles
from headrace.storage.paths import AnyPath

_GAP = 50  # a factor between two magnitudes, with no array's in between


@dataclass(frozen=True)
class ArrayTable:
    """The table with a row for each array, and the user's settings for reading it."""

    source: TableSource
    files: dict[str, ArrayFiles]  # by the source's locations
    roles: Roles
    path: str | None
    options: ReadOptions
    task: TaskChoice
    finds_group: bool = True


@dataclass(frozen=True)
class _CheckedArrays:
    """What reading the labelled rows' files showed, by row. The other rows have zeros, or no entry."""

    files: dict[int, AnyPath]
    shapes: dict[int, tuple[int, ...]]
    keys: Keys
    magnitudes: np.ndarray


def preprocess(
    array_table: ArrayTable,
    engine: Engine,
    destination: Destination,
    *,
    time_axis: int | None,
    length: int | None,
    content: str,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    """Check, split and store the arrays that a table names, and return the dataset's manifest.

    The keywords come from the inputs of `preprocess_arrays`.
    """
    source = array_table.source
    roles = array_table.roles
    column = find_path_column(source, array_table.path)
    text_columns = [name for name in source.columns if name != roles.label]
    options = label_options(source, roles.label, array_table.task, roles.spelt(array_table.options, source))
    with (
        events.collecting_warnings() as warnings,
        roles.read(source, options, text_columns, roles.label) as table,
        DatasetWriter(destination) as writer,
    ):
        joined = table.blocks.joined
        label, read_label, read_has_label = read_labels(table, roles.label, array_table.task)
        labels = joined(read_label)
        usable = np.flatnonzero(joined(read_has_label))
        names = [name or "" for name in table.column(column).to_list()]

        folders = [array_table.files[origin] for origin in np.repeat(source.origins, table.rows_by_file)]
        checked = _check_arrays(names, usable, folders, engine)
        keys = joined(id_keys(table, roles.id)) if roles.id else checked.keys
        time_axis, fixed = find_time_axis({names[row]: shape for row, shape in checked.shapes.items()}, time_axis)

        examples = FileExamples(
            noun="array",
            names=names,
            label=label,
            arrays={"labels": labels, "keys": keys, "source_rows": joined(rows_in_their_source(source, table))},
            rows=pl.concat(frame for _, frame in table.frames()),
            usable=usable,
            weight=roles.weight,
        )
        splits = _split(examples, array_table, table, shares, seed)
        if roles.weight:
            examples.arrays["weights"] = joined(read_weights(table, roles.weight, read_has_label))
            check_weights(examples.arrays["weights"], splits, roles.weight)

        shape = _stored_shape(list(checked.shapes.values()), splits[usable], time_axis, length)
        statistics = _write_arrays(writer, engine, examples, splits, checked, shape, time_axis)
        spectrogram = _spectrogram(content, shape, time_axis, SpectrogramSample(statistics.sample))
        if not spectrogram:  # whose network sees each one relative to its own peak
            _require_one_scale(checked.magnitudes[usable], [names[row] for row in usable], examples.classes)
        manifest = ArraysManifest(
            kind="arrays",
            **examples.manifest_fields(writer, splits, shape),
            split=examples.split_rule(seed, id=roles.id),
            array=ArrayInfo(
                shape=shape,
                time_axis=time_axis,
                fixed=fixed,
                path=column,
                spectrogram=spectrogram,
                magnitudes=usual_magnitudes(checked.magnitudes[splits == TRAIN]),
                **statistics.moments.fitted(),
            ),
            warnings=warnings,
        )
        return writer.finish(manifest)


def _check_arrays(names: list[str], rows: np.ndarray, folders: list[ArrayFiles], engine: Engine) -> _CheckedArrays:
    """Read the file of each of these rows, and refuse the data if any cannot be used."""
    files = {}
    problems = {}
    for row in rows.tolist():
        try:
            files[row] = folders[row].locate(names[row])
        except Unusable as error:
            problems[row] = str(error)
    shapes = {}
    keys = np.zeros(len(names), np.uint64)
    magnitudes = np.zeros(len(names))
    results = map_files(engine, _measures_or_problem, list(files.values()), "checking arrays")
    for row, result in zip(files, results, strict=True):
        if isinstance(result, str):
            problems[row] = result
        else:
            keys[row], shapes[row], magnitudes[row] = result
    refuse_arrays({f"{names[row]} (row {row + 1:,})".strip(): problems[row] for row in sorted(problems)})
    return _CheckedArrays(files, shapes, keys, magnitudes)


def _measures_or_problem(source: Path | bytes) -> tuple[int, tuple[int, ...], float] | str:
    """Return an array's key, shape and magnitude, or why it cannot be used."""
    try:
        values = read_array(source)
    except Unusable as error:
        return str(error)
    return xxhash.xxh3_64_intdigest(values.tobytes()), values.shape, magnitude_of(values)


def _split(examples: FileExamples, array_table: ArrayTable, table: TypedTable, shares: Shares, seed: int) -> Splits:
    """Group the examples, and return each one's split."""
    roles = array_table.roles
    keys = examples.arrays["keys"]
    source_rows = examples.arrays["source_rows"]
    examples.add_individuals()
    if roles.group:
        examples.group = roles.group
        examples.arrays["groups"] = table.blocks.joined(group_keys(table, roles.group, lambda block: keys[block.rows]))
    elif array_table.finds_group:
        examples.find_group(apart_from=[roles.label, roles.weight, roles.id])
        examples.add_groups(keys)
    read_given = given_splits(array_table.source, table, roles.split)
    examples.given = table.blocks.joined(read_given) if read_given else None

    splits = examples.assign_splits(keys, shares, seed)
    if examples.given is not None:  # as in a table, it is the copy in training that goes
        blocks = in_memory(splits=splits, keys=keys, rows=source_rows)
        what = f"with the same {'id' if roles.id else 'array'} as a row"
        splits = blocks.joined(without_copies(blocks, kept("splits"), kept("keys"), what, kept("rows")))
    examples.check_splits(splits, keys, shares, table.name)
    examples.warn_of_shared_groups(splits, source_rows)
    return splits


def _stored_shape(shapes: list[tuple[int, ...]], splits: Splits, time_axis: int, length: int | None) -> list[int]:
    """Choose the shape that arrays of these shapes are brought to. By default it holds 99% of those in training."""
    lengths = np.array([shape[time_axis] for shape in shapes])
    length = length or int(np.quantile(lengths[splits == TRAIN], 0.99, method="higher"))
    shape = list(shapes[0])
    shape[time_axis] = length
    if np.prod(shape, dtype=float) > MAX_VALUES:
        raise HeadraceError(f"`length` {length:,} would make arrays of more than {MAX_VALUES:,} values.")
    if (lengths != length).any():
        events.note(
            f"axis {time_axis} runs from {lengths.min():,} to {lengths.max():,} long and is brought to {length:,}: "
            f"{(lengths < length).sum():,} padded, {(lengths > length).sum():,} cropped"
        )
    return shape


def _write_arrays(
    writer: DatasetWriter,
    engine: Engine,
    examples: FileExamples,
    splits: Splits,
    checked: _CheckedArrays,
    shape: list[int],
    time_axis: int,
) -> FrameStatistics:
    length = shape[time_axis]
    frames = np.zeros(len(splits), np.int64)
    frames[examples.usable] = [min(file_shape[time_axis], length) for file_shape in checked.shapes.values()]
    sampling = Sampling.of(frames, splits, channels=math.prod(shape) // length)
    statistics = FrameStatistics()
    for shard_statistics in write_shards(
        writer,
        engine,
        examples,
        splits,
        sizes=np.full(len(splits), 4 * math.prod(shape)),
        locate_content=lambda chosen: ([checked.files[row] for row in chosen], sampling[chosen]),
        add_content=partial(_add_arrays, shape, time_axis),
    ):
        statistics.merge(shard_statistics)
    return statistics


def _add_arrays(
    shape: list[int],
    time_axis: int,
    reader: FileReader,
    shard: ShardWriter,
    splits: Splits,
    content: tuple[list[AnyPath], Sampling],
) -> FrameStatistics:
    def read(source: Path | bytes, file: AnyPath) -> np.ndarray:
        with naming_the_array(str(file)):
            return fit_length(read_array(source), time_axis, shape[time_axis])

    files, sampling = content
    features = np.empty((len(files), *shape), np.float32)
    for position, values in enumerate(reader.map(read, files, files)):
        features[position] = values
    shard.add(splits, {"features": features})
    return FrameStatistics.of(features, time_axis, splits, sampling)


def _spectrogram(content: str, shape: list[int], time_axis: int, sample: SpectrogramSample) -> Spectrogram | None:
    """Describe the arrays as spectrograms, if the setting `content` or else the sample says that they are."""
    has_bands = sum(size > 1 for axis, size in enumerate(shape) if axis != time_axis) == 1
    if content == "spectrogram" and not has_bands:
        raise HeadraceError(f"a spectrogram has an axis of time and one of frequency, and these arrays are {shape}.")
    if content == "other" or (content == "auto" and not (has_bands and sample.looks_like_spectrograms)):
        return None
    logarithm = ", and their logarithm is taken" if sample.holds_powers else ""
    inferred = " (inferred; `content` overrides)" if content == "auto" else ""
    events.note(f"the arrays are spectrograms, with time along axis {time_axis}{logarithm}{inferred}")
    return sample.fitted(sample.holds_powers)


def _require_one_scale(magnitudes: np.ndarray, names: list[str], classes: np.ndarray | None) -> None:
    """Refuse or warn of a wide gap in magnitudes. A few huge arrays would set the spread, and flatten all others."""
    ordered = np.sort(magnitudes[magnitudes > 0])
    gaps = ordered[1:] / ordered[:-1]
    if not len(gaps) or gaps.max() < _GAP:
        return
    lowest_of_large = ordered[gaps.argmax() + 1]
    is_large = magnitudes >= lowest_of_large
    is_small = (magnitudes > 0) & ~is_large
    if classes is not None and _tells_classes_apart(is_large, classes):
        return
    large = [names[position] for position in np.flatnonzero(is_large)]
    small = [names[position] for position in np.flatnonzero(is_small)]
    text = (
        f"the values of {count(len(large), 'array')} ({listing(large, 3)}) are at least {gaps.max():,.0f} times "
        f"those of {count(len(small), 'other')} ({listing(small, 3)})"
    )
    if classes is not None and len(small) > 0.1 * len(magnitudes):
        raise HeadraceError(f"the arrays are on different scales: {text}. Store them all in the same units.")
    events.warn(f"{text}. Are they all in the same units?")


def _tells_classes_apart(is_large: np.ndarray, classes: np.ndarray) -> bool:
    """Tell whether being large is a trait of some classes, as it is of a faulty machine's vibration."""
    large_share = np.bincount(classes, is_large)[classes] / np.bincount(classes)[classes]
    return bool(np.ptp(large_share) > 0.4)
