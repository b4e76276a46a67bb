"""Predicting a table of series.

The columns that a forecast reads, as they came, in blocks.

A table of any size through a forecaster: each partition of whole series is sorted and forecast by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import PARTITION, Partition
from headrace.engines.kept import KeptFrame
from headrace.errors import RowError
from headrace.formats.tables.columns import Column, as_text, as_type, concat_frames, shared_type
from headrace.formats.tables.output import PartFile, TableOutput
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import distinct_days
from headrace.formats.tables.typed import cells_throughout
from headrace.kinds.kind import Predictor, joined
from headrace.kinds.series.cadence import Cadence, find_cadence, sample_for_cadence
from headrace.kinds.series.future import FutureSteps, judge_future
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.ordering import (
    Extents,
    Partitioning,
    Repeats,
    find_direction,
    first_clock_change,
    note_clock_change,
    plan_partitions,
    sort_order,
)
from headrace.kinds.series.raw_input import (
    Rows,
    Times,
    blank_rows,
    check_step,
    check_windows,
    find_repeats,
    judge_repeats,
    names_to_read,
    row_batches,
    series_keys,
    time_cells,
    too_short,
    warn_of_undated,
)
from headrace.kinds.series.timeline import is_dated, moments, time_parts_in_blocks
from headrace.kinds.table.drift import ColumnStatistics
from headrace.kinds.table.reader import InputReader, Notation, Selection, as_written_in, beside
from headrace.tasks.regression.outcome import predicted_columns

_FIRST_ROWS = 20_000
_Column = TypeVar("_Column", bound=Column)


class RawBlock(Block):
    """Consecutive rows of the columns that a forecast reads."""

    def __init__(self, number: int, rows: slice, raw: KeptFrame, types: dict[str, pl.DataType]) -> None:
        super().__init__(number, rows, {"raw": raw})
        self._types = types

    def frame(self, names: list[str]) -> pl.DataFrame:
        """Read columns with the types that the whole table has. Its files, or its JSON lines, may differ in them."""
        return pl.DataFrame([as_type(each, self._types[each.name]) for each in self.kept_frame("raw", names)])


def store_blocks(source: TableSource, names: list[str], most_rows: int) -> Blocks[RawBlock]:
    """Read the named columns once, and keep them in blocks of up to `most_rows`."""

    def work(number: int, batches: Iterator[Batch]) -> list[tuple[KeptFrame, int, list[pl.DataType]]]:
        frames = (pl.DataFrame([each.frame[name].alias(str(at)) for at, name in enumerate(names)]) for each in batches)
        stored = []
        for frame in _regrouped(frames, most_rows):
            stored.append((KeptFrame(_named(frame, names)), frame.height, frame.dtypes))
        return stored

    found, met, rows = [], set[tuple[pl.DataType, ...]](), 0
    for own, size, dtypes in (each for stored in source.map(work, text="reading") for each in stored):
        met.add(tuple(dtypes))
        found.append((slice(rows, rows + size), own))
        rows += size
    for note in source.new_notes():
        events.note(note)
    types = {name: shared_type(each[at] for each in met) for at, name in enumerate(names)}
    return Blocks(source.engine, [RawBlock(at, *each, types) for at, each in enumerate(found)])


def _regrouped(frames: Iterator[pl.DataFrame], most_rows: int) -> Iterator[pl.DataFrame]:
    held, rows = list[pl.DataFrame](), 0
    for frame in (piece for each in frames for piece in each.iter_slices(most_rows)):
        if rows + frame.height > most_rows:
            yield concat_frames(held)
            held, rows = [], 0
        held.append(frame)
        rows += frame.height
    if held:
        yield concat_frames(held)


def as_written(columns: list[_Column], blocks: Blocks[Any], names: dict[str, str]) -> list[_Column]:
    """Return the columns with the notation that these blocks write them in, such as the order of a date's parts.

    Each block must have a `frame`. `names` maps a column's name to the one that it has in the blocks.
    """

    def head(block: Any) -> pl.DataFrame:
        frame = block.frame([names[each.name] for each in columns]).head(_FIRST_ROWS - block.rows.start)
        return pl.DataFrame([frame[names[each.name]].alias(each.name) for each in columns])

    def throughout(name: str) -> pl.Series:
        def distinct(block: Any) -> pl.DataFrame:
            return distinct_days(as_text(block.frame([names[name]]).to_series()).drop_nulls()).alias(name).to_frame()

        return cells_throughout(blocks.map(distinct), name)

    if not columns:
        return []
    first = pl.concat(blocks.engine.map(head, [each for each in blocks.each if each.rows.start < _FIRST_ROWS]))
    return as_written_in(columns, first, throughout)


# The rows in a block, and about as many in a partition.
_MOST_ROWS = 250_000
_FEWEST_ROWS = 20_000
_CELLS = 4_000_000  # that are read and forecast in one


def write_forecasts(model: Predictor, info: SeriesManifest, source: TableSource, output: TableOutput) -> None:
    """Write a row for each of the source's, in its order, with the forecast that follows that row."""
    engine = source.engine
    parts = output.parts
    select = Selection.find(names_to_read(info), source)
    kept = Selection(source.kept)
    copies = list(source.kept.values())
    data = _SortedData(source, select, copies, info)
    check_windows(data.extents, info)
    read = data.reader
    block_starts = np.array([block.rows.start for block in data.blocks.each])

    def forecast(partition: _SortedPartition) -> tuple[Partition, list[str]] | None:
        batches = list(model.predict_batches(row_batches(read(partition), info)))
        if not batches:
            return None
        outputs = joined(batches)
        rows = outputs.pop("last_row")
        columns = predicted_columns(outputs)
        blocks = np.searchsorted(block_starts, rows, "right") - 1
        addressed = pl.DataFrame({PARTITION: blocks, "row": rows, **columns})
        return Partition(partition.number, KeptFrame(addressed)), list(columns)

    forecasts = list(filter(None, engine.map(forecast, data.partitions.each, "predicting")))
    names = forecasts[0][1]

    def write(task: tuple[RawBlock, Partition | None]) -> PartFile:
        block, received = task
        values = np.full((len(names), len(block)), np.nan)  # a row with too short a past has no forecast
        if received:
            rows = received.read()
            values[:, rows["row"].to_numpy() - block.rows.start] = rows.drop("row").to_numpy().T
        frame = pl.DataFrame(dict(zip(names, values, strict=True)), nan_to_null=True)
        return parts.write(block.number, [beside(kept(block.frame(copies)), frame) if copies else frame])

    files = [file for file, _ in forecasts]
    returned = engine.repartition(Partition.read, files, len(block_starts))
    by_block = {partition.number: partition for partition in returned}
    for part in engine.map(write, [(block, by_block.get(block.number)) for block in data.blocks.each], "writing"):
        output.add(part)


def write_future(model: Predictor, info: SeriesManifest, source: TableSource, output: TableOutput) -> None:
    """Write a row for each series and each step of the horizon."""
    engine = source.engine
    parts = output.parts
    written_anyway = {info.split.group, *(column.name for column in info.time)}
    keep = {name: copy for name, copy in source.kept.items() if name not in written_anyway}
    select = Selection(Selection.find(names_to_read(info), source).names | {copy: copy for copy in keep.values()})
    data = _SortedData(source, select, [], info)
    read = data.reader
    cadence = info.cadence or data.cadence()
    origin = data.last_label_time

    def steps_in(partition: _SortedPartition) -> FutureSteps:
        return FutureSteps(read(partition), info, cadence, origin)

    findings = list(engine.map(lambda partition: steps_in(partition).findings(), data.partitions.each, "checking"))
    details = judge_future(findings, info, read.time_parts, cadence)

    def write(partition: _SortedPartition) -> PartFile:
        return parts.write(partition.number, [steps_in(partition).forecast(model, keep, details)])

    usable = [partition for partition, found in zip(data.partitions.each, findings, strict=True) if found.usable]
    for part in engine.map(write, usable, "predicting"):
        output.add(part)


class _SortedPartition(Block):
    """The raw rows of some whole series, in order.

    Its file has the data's columns under their positions, "series", "time" and "row", and the time's "cell 0" and on.
    """

    def __init__(self, stored: Partition, rows: slice, names: list[str]) -> None:
        super().__init__(stored.number, rows)
        self.stored = stored
        self.names = names

    def frame(self, names: list[str]) -> pl.DataFrame:
        """Return some of the data's columns."""
        named = _named(self.stored.read(), self.names)
        return pl.DataFrame([named[name] for name in names])


@dataclass(frozen=True)
class _Reader:
    """Reads a partition as `read_rows` reads a table in memory, with the notation that the whole table has."""

    info: SeriesManifest
    notation: Notation
    time_parts: list[str]

    def __call__(self, partition: _SortedPartition) -> Rows:
        info = self.info
        stored = partition.stored.read()
        frame = _named(stored, partition.names)
        series = stored["series"].to_numpy()
        cells = [stored[f"cell {position}"].to_numpy() for position in range(len(info.time))]
        times = Times(self.time_parts, cells, stored["time"].to_numpy())
        inputs = InputReader(info, self.notation).arrays(frame)
        extents = Extents.of(series, inputs[info.features[0].input])
        return Rows(frame, stored["row"].to_numpy(), series, times, inputs, extents)


@dataclass(frozen=True)
class _Checked:
    """What reading one partition's cells has shown."""

    column_statistics: dict[str, ColumnStatistics]
    extents: Extents
    cadence_sample: np.ndarray
    last_label_time: float


class _SortedData:
    """A table in sorted partitions. It has said all that `read_rows` says of a table in memory.

    Attributes:
        blocks: The table as it was read, with the selected columns and the `copies`.
        partitions: The selected columns, in order of series and time.
        reader: Reads one of those partitions.
        extents: Those of all series.
        last_label_time: The latest time that has a label.
    """

    def __init__(self, source: TableSource, select: Selection, copies: list[str], info: SeriesManifest) -> None:
        names = list(dict.fromkeys([*select.names.values(), *copies]))
        cells_in_a_row = len(names) + info.window.horizon * (1 + len(info.label.quantiles))
        block_rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // cells_in_a_row))
        self.blocks = store_blocks(source, names, block_rows)
        if not self.blocks.rows:
            raise too_short(info)
        partitioning, time_parts = _plan(self.blocks, select, info, block_rows)
        self.partitions = _sort(self.blocks, select, partitioning, is_dated(time_parts), info)

        notation, checked = _check_all(self.partitions, info)
        self.reader = _Reader(info, notation, time_parts)
        self.extents = Extents.joined([result.extents for result in checked])
        self.last_label_time = max(result.last_label_time for result in checked)
        self._times, self._series = np.concatenate([result.cadence_sample for result in checked], axis=1)
        check_step(info, self._times, self._series, time_parts)
        total = InputReader(info, notation)
        for partition, result in zip(self.partitions.each, checked, strict=True):
            total.add(len(partition), result.column_statistics)
        total.warn(of_drift=True, blanks_expected=int(self.extents.future.sum()))

    def cadence(self) -> Cadence | None:
        """Return the steps of the data's own times."""
        return find_cadence(self._times, self._series, is_dated(self.reader.time_parts))


def _plan(
    blocks: Blocks[RawBlock], select: Selection, info: SeriesManifest, partition_rows: int
) -> tuple[Partitioning, list[str]]:
    """Return the partitioning, and what each column of the time holds. Each block keeps those columns' "cells"."""
    columns = as_written(info.time, blocks, select.names)
    names = list(select.names.values())
    time_parts = info.time_parts
    if columns and not time_parts:  # a stored model that does not record them
        time_parts = time_parts_in_blocks(
            columns, blocks, lambda block: time_cells(columns, select(block.frame(names)))
        )

    def read(block: RawBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frame = select(block.frame(names))
        cells = time_cells(columns, frame)
        block.keep("cells", np.array(cells, np.float64).reshape(len(cells), len(block)))
        times = moments(time_parts, cells) if columns else np.zeros(len(block))
        is_blank = blank_rows(frame)
        return series_keys(info, frame), np.where(is_blank, np.nan, times), np.isnan(times) & ~is_blank

    partitioning = plan_partitions(blocks, read, partition_rows, by_appearance=True)
    undated, first_undated = partitioning.undated
    if undated:
        warn_of_undated(info, undated, first_undated)
    if not partitioning.rows:
        raise too_short(info)
    return partitioning, time_parts


def _sort(
    blocks: Blocks[RawBlock],
    select: Selection,
    partitioning: Partitioning,
    dated: bool,
    info: SeriesManifest,
) -> Blocks[_SortedPartition]:
    """Bring each series' rows together and put them in order, without those that repeat a time."""
    engine = blocks.engine
    source_names = list(select.names.values())
    names = list(select.names)

    def rows_of(block: RawBlock) -> pl.DataFrame:
        columns = partitioning.sort_keys(block)
        columns += [pl.Series(f"cell {position}", cells) for position, cells in enumerate(block["cells"])]
        columns += [cells.alias(str(position)) for position, cells in enumerate(select(block.frame(source_names)))]
        return partitioning.addressed(block, columns)

    def sort(partition: Partition) -> tuple[Partition, int, Repeats, float | None]:
        rows = partition.read()
        rows = rows[sort_order(rows["series"].to_numpy(), rows["time"].to_numpy(), direction)]
        series = rows["series"].to_numpy()
        times = rows["time"].to_numpy()
        is_kept, repeats = find_repeats(info, _named(rows, names), series, times)
        return (
            Partition(partition.number, KeptFrame(rows.filter(is_kept))),
            int(is_kept.sum()),
            repeats,
            first_clock_change(series, times),
        )

    unsorted = engine.repartition(rows_of, blocks.each, partitioning.partition_count, "sorting")
    direction = find_direction(engine, unsorted, partitioning.rows, dated)
    stored, sizes, repeats, clock_changes = zip(*engine.map(sort, unsorted, "sorting"), strict=True)
    del unsorted  # which frees their disk
    note_clock_change(clock_changes)
    judge_repeats(info, Repeats.joined(repeats), partitioning.rows)
    bounds = pairwise([0, *accumulate(sizes)])
    partitions = [_SortedPartition(file, slice(*rows), names) for file, rows in zip(stored, bounds, strict=True)]
    return Blocks(engine, partitions)


def _named(stored: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Return the data's columns of a partition's file, under their names."""
    return pl.DataFrame([stored[str(position)].alias(name) for position, name in enumerate(names)])


def _check_all(partitions: Blocks[_SortedPartition], info: SeriesManifest) -> tuple[Notation, list[_Checked]]:
    """Read every cell once, and return the one notation in which all partitions are to be read."""
    columns = as_written(info.raw_features, partitions, {name: name for name in info.raw_names})
    rows = partitions.rows

    def check(notation: Notation) -> list[_Checked]:
        return list(partitions.map(lambda partition: _check(partition, info, notation, rows), "checking"))

    checked = check(Notation(columns, {}))
    factors: dict[str, set[float]] = {}
    for result in checked:
        for name, tally in result.column_statistics.items():
            if tally.factor is not None:
                factors.setdefault(name, set()).add(tally.factor)
    # A partition of small values alone can take percentages for fractions, and so call for too large a factor.
    notation = Notation(columns, {name: min(called_for) for name, called_for in factors.items()})
    if any(len(called_for) > 1 for called_for in factors.values()):
        checked = check(notation)
    return notation, checked


def _check(partition: _SortedPartition, info: SeriesManifest, notation: Notation, all_rows: int) -> _Checked:
    stored = partition.stored.read()
    series = stored["series"].to_numpy()
    times = stored["time"].to_numpy()
    reader = InputReader(info, notation)
    try:
        labels = reader.parsed(_named(stored, partition.names))[0].to_numpy()
    except RowError as error:
        raise error.at(stored["row"][error.row]) from None
    extents = Extents.of(series, labels)
    sample = sample_for_cadence(times, series, partition.rows.start, all_rows)
    return _Checked(reader.column_statistics, extents, sample, extents.last_label_time(times))
