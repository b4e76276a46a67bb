"""Predicting a table of series of any size: each partition of whole series is sorted and forecast by itself.

The passes read the table, count each series' rows, send them to their partitions, and sort and check those. Only then
does the model run. What is done to a partition is what `raw_input` does to a table in memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from headrace import events
from headrace.engines.blocks import Block, Blocks
from headrace.engines.engine import PARTITION, Partition
from headrace.engines.kept import KeptFrame
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column, as_text, as_type, concat_frames, shared_type
from headrace.formats.tables.output import PartFile, TableOutput
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import distinct_days
from headrace.formats.tables.typed import cells_throughout
from headrace.kinds.kind import Predictor, joined
from headrace.kinds.series.cadence import find_cadence, sample_for_cadence
from headrace.kinds.series.future import Findings, FutureSteps, judge_future
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.ordering import BY_TIME, Extents, Partitioning, SortReport, plan_partitions
from headrace.kinds.series.raw_input import (
    RawRows,
    Rows,
    Times,
    blank_rows,
    check_step,
    check_windows,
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

# The rows in a block, and about as many in a partition.
_MOST_ROWS = 250_000
_FEWEST_ROWS = 20_000
_CELLS = 4_000_000  # that are read and forecast in one
_FIRST_ROWS = 20_000  # that show the table's notation

_Column = TypeVar("_Column", bound=Column)


def write_forecasts(model: Predictor, info: SeriesManifest, source: TableSource, output: TableOutput) -> None:
    """Write a row for each of the source's, in its order, with the forecast that follows that row."""
    engine = source.engine
    parts = output.parts
    select = Selection.find(names_to_read(info), source)
    kept = Selection(source.kept)
    copies = list(source.kept.values())
    blocks = _read_blocks(source, select, copies, info)
    reader, checked = _sort_and_check(blocks, select, info)
    check_windows(checked.extents, info)
    block_starts = np.array([block.rows.start for block in blocks.each])

    def forecast(partition: Partition) -> tuple[KeptFrame, list[str]] | None:
        batches = list(model.predict_batches(row_batches(reader.rows(partition), info)))
        if not batches:
            return None
        outputs = joined(batches)
        rows = outputs.pop("last_row")
        columns = predicted_columns(outputs)
        block_numbers = np.searchsorted(block_starts, rows, "right") - 1
        return KeptFrame.of(pl.DataFrame({PARTITION: block_numbers, "row": rows, **columns})), list(columns)

    forecasts = list(filter(None, engine.map(forecast, checked.partitions, "predicting")))
    _, names = forecasts[0]

    def write(block: _RawBlock, received: Partition | None) -> PartFile:
        values = np.full((len(names), len(block)), np.nan)  # a row with too short a past has no forecast
        if received:
            rows = received.read()
            values[:, rows["row"].to_numpy() - block.rows.start] = rows.drop("row").to_numpy().T
        frame = pl.DataFrame(dict(zip(names, values, strict=True)), nan_to_null=True)
        return parts.write(block.number, [beside(kept(block.frame(copies)), frame) if copies else frame])

    returned = engine.repartition(KeptFrame.read, [frame for frame, _ in forecasts], len(block_starts))
    by_block = {partition.number: partition for partition in returned}
    for part in blocks.map_zip(write, [by_block.get(block.number) for block in blocks.each], "writing"):
        output.add(part)


def write_future(model: Predictor, info: SeriesManifest, source: TableSource, output: TableOutput) -> None:
    """Write a row for each series and each step of the horizon."""
    engine = source.engine
    parts = output.parts
    written_anyway = {info.split.group, *(column.name for column in info.time)}
    keep = {name: copy for name, copy in source.kept.items() if name not in written_anyway}
    select = Selection(Selection.find(names_to_read(info), source).names | {copy: copy for copy in keep.values()})
    reader, checked = _sort_and_check(_read_blocks(source, select, [], info), select, info)
    times, series = checked.cadence_sample
    cadence = info.cadence or find_cadence(times, series, is_dated(reader.time_parts))
    origin = checked.last_label_time

    def plan(partition: Partition) -> Findings:
        return FutureSteps(reader.rows(partition), info, cadence, origin).findings()

    findings = list(engine.map(plan, checked.partitions, "checking"))
    details = judge_future(findings, info, reader.time_parts, cadence)

    def write(partition: Partition) -> PartFile:
        steps = FutureSteps(reader.rows(partition), info, cadence, origin)
        return parts.write(partition.number, [steps.forecast(model, keep, details)])

    usable = [partition for partition, finding in zip(checked.partitions, findings, strict=True) if finding.usable]
    for part in engine.map(write, usable, "predicting"):
        output.add(part)


# The table as it came


class _RawBlock(Block):
    """Consecutive rows of the columns that a forecast reads."""

    def __init__(self, number: int, rows: slice, raw: KeptFrame, types: dict[str, pl.DataType]) -> None:
        super().__init__(number, rows, {"raw": raw})
        self._types = types

    def frame(self, names: list[str]) -> pl.DataFrame:
        """Read columns with the types that the whole table has. Its files, or its JSON lines, may differ in them."""
        return pl.DataFrame([as_type(cells, self._types[cells.name]) for cells in self.kept_frame("raw", names)])

    def selected(self, select: Selection) -> pl.DataFrame:
        """Read the selected columns, under the names that the model has for them."""
        return select(self.frame(list(select.names.values())))


def _read_blocks(source: TableSource, select: Selection, copies: list[str], info: SeriesManifest) -> Blocks[_RawBlock]:
    """Read the selected columns and the `copies` once, and keep them in blocks."""
    names = list(dict.fromkeys([*select.names.values(), *copies]))
    most_rows = _rows_in_a_block(len(names), info)

    def read(number: int, batches: Iterator[Batch]) -> list[tuple[KeptFrame, int, list[pl.DataType]]]:
        frames = (_numbered([batch.frame[name] for name in names]) for batch in batches)
        frames_of_blocks = _regrouped(frames, most_rows)
        return [(KeptFrame.of(_named(frame, names)), frame.height, frame.dtypes) for frame in frames_of_blocks]

    stored = [block for blocks in source.map(read, text="reading") for block in blocks]
    for note in source.new_notes():
        events.note(note)
    if not stored:
        raise too_short(info)
    schemas = {tuple(dtypes) for _, _, dtypes in stored}
    types = {name: shared_type(dtypes[position] for dtypes in schemas) for position, name in enumerate(names)}
    blocks = []
    first_row = 0
    for number, (frame, rows, _) in enumerate(stored):
        blocks.append(_RawBlock(number, slice(first_row, first_row + rows), frame, types))
        first_row += rows
    return Blocks(source.engine, blocks)


def _rows_in_a_block(columns: int, info: SeriesManifest) -> int:
    cells_in_a_row = columns + info.window.horizon * (1 + len(info.label.quantiles))
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // cells_in_a_row))


def _regrouped(frames: Iterator[pl.DataFrame], most_rows: int) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    held_rows = 0
    for frame in frames:
        for rows in frame.iter_slices(most_rows):
            if held_rows + rows.height > most_rows:
                yield concat_frames(held)
                held = []
                held_rows = 0
            held.append(rows)
            held_rows += rows.height
    if held:
        yield concat_frames(held)


def _numbered(columns: list[pl.Series]) -> pl.DataFrame:
    """Name columns by their positions, so that no name of the user's can clash with ours or be read as a pattern."""
    return pl.DataFrame([cells.alias(str(position)) for position, cells in enumerate(columns)])


def _named(numbered: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    return pl.DataFrame([numbered[str(position)].alias(name) for position, name in enumerate(names)])


def _as_written(columns: list[_Column], blocks: Blocks[_RawBlock], select: Selection) -> list[_Column]:
    """Return the columns with the notation that these blocks write them in, such as the order of a date's parts."""
    if not columns:
        return []
    wanted = Selection({column.name: select.names[column.name] for column in columns})

    def throughout(name: str) -> pl.Series:
        def distinct(block: _RawBlock) -> pl.DataFrame:
            return distinct_days(as_text(block.selected(wanted)[name]).drop_nulls()).alias(name).to_frame()

        return cells_throughout(blocks.map(distinct), name)

    first_blocks = [block for block in blocks.each if block.rows.start < _FIRST_ROWS]
    first = pl.concat(block.selected(wanted).head(_FIRST_ROWS - block.rows.start) for block in first_blocks)
    return as_written_in(columns, first, throughout)


# Partitions of whole series


@dataclass(frozen=True)
class _PartitionReader:
    """Reads partitions, with the notation that the whole table has.

    A partition has the data's columns under their positions, the sort keys, and the time's "cell 0" and on.
    """

    info: SeriesManifest
    names: list[str]
    time_parts: list[str]
    notation: Notation

    def raw_rows(self, partition: Partition) -> RawRows:
        """Return a partition's rows as the user wrote them."""
        stored = partition.read()
        cells = [stored[f"cell {position}"].to_numpy() for position in range(len(self.info.time))]
        times = Times(self.time_parts, cells, stored["time"].to_numpy())
        return RawRows(_named(stored, self.names), stored["row"].to_numpy(), stored["series"].to_numpy(), times)

    def rows(self, partition: Partition) -> Rows:
        """Return a sorted partition's rows, with the model's inputs."""
        return self.raw_rows(partition).read(InputReader(self.info, self.notation), self.info)


def _as_partition(number: int, rows: RawRows) -> Partition:
    keys = [pl.Series("series", rows.series), pl.Series("time", rows.times.moments), pl.Series("row", rows.positions)]
    return Partition(number, KeptFrame.of(pl.DataFrame([*keys, *_stored_columns(rows.frame, rows.times.cells)])))


def _stored_columns(frame: pl.DataFrame, time_cells: list[np.ndarray]) -> list[pl.Series]:
    cells = [pl.Series(f"cell {position}", values) for position, values in enumerate(time_cells)]
    return [*cells, *_numbered(frame.get_columns())]


@dataclass
class _Checked:
    """Some sorted partitions, and what reading their cells has shown.

    Attributes:
        error: The first fault in a cell. It waits until the rows' order has been judged, as it does in memory.
        factors: For each column, the factors between percentages and fractions that partitions have called for.
    """

    partitions: list[Partition]
    report: SortReport
    error: HeadraceError | None
    column_statistics: dict[str, ColumnStatistics]
    factors: dict[str, set[float]]
    extents: Extents
    cadence_sample: np.ndarray
    last_label_time: float

    def merged(self, later: "_Checked") -> "_Checked":
        for name, statistics in later.column_statistics.items():
            self.column_statistics[name].add(statistics)
        return _Checked(
            partitions=self.partitions + later.partitions,
            report=self.report.merged(later.report),
            error=self.error or later.error,
            column_statistics=self.column_statistics,
            factors={name: factors | later.factors[name] for name, factors in self.factors.items()},
            extents=self.extents.merged(later.extents),
            cadence_sample=np.concatenate([self.cadence_sample, later.cadence_sample], axis=1),
            last_label_time=max(self.last_label_time, later.last_label_time),
        )


def _sort_and_check(
    blocks: Blocks[_RawBlock], select: Selection, info: SeriesManifest
) -> tuple[_PartitionReader, _Checked]:
    """Bring each series' rows together, sort them, and say all that `read_rows` says of a table in memory."""
    partitioning, time_parts = _plan(blocks, select, info)
    columns = _as_written(info.raw_features, blocks, select)
    unsorted = partitioning.send(blocks, lambda block: _stored_columns(block.selected(select), list(block["cells"])))

    def reader_with(factors: dict[str, float]) -> _PartitionReader:
        return _PartitionReader(info, list(select.names), time_parts, Notation(columns, factors))

    def sort_all(direction: int, reader: _PartitionReader) -> _Checked:
        def sort(partition: Partition) -> _Checked:
            return _sort_and_check_one(partition, partitioning, direction, reader)

        return blocks.engine.reduce(sort, unsorted, _Checked.merged, "sorting")

    checked = sort_all(BY_TIME, reader_with({}))
    direction = checked.report.direction
    if direction != BY_TIME:
        checked = sort_all(direction, reader_with({}))
    # A partition of small values alone can take percentages for fractions, and so call for too large a factor.
    reader = reader_with({name: min(factors) for name, factors in checked.factors.items() if factors})
    if any(len(factors) > 1 for factors in checked.factors.values()):
        checked = sort_all(direction, reader)

    checked.report.note_clock_change()
    judge_repeats(info, checked.report)
    if checked.error:
        raise checked.error
    times, series = checked.cadence_sample
    check_step(info, times, series, time_parts)
    total = InputReader(info, reader.notation)
    total.add(int(checked.extents.lengths.sum()), checked.column_statistics)
    total.warn(of_drift=True, blanks_expected=int(checked.extents.future.sum()))
    return reader, checked


def _plan(blocks: Blocks[_RawBlock], select: Selection, info: SeriesManifest) -> tuple[Partitioning, list[str]]:
    """Return the partitioning, and what each column of the time holds. Each block keeps those columns' "cells"."""
    columns = _as_written(info.time, blocks, select)
    time_parts = info.time_parts
    if columns and not time_parts:  # a stored model that does not record them
        time_parts = time_parts_in_blocks(columns, blocks, lambda block: time_cells(columns, block.selected(select)))

    def read(block: _RawBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frame = block.selected(select)
        cells = time_cells(columns, frame)
        block.keep("cells", np.array(cells, np.float64).reshape(len(cells), len(block)))
        times = moments(time_parts, cells) if columns else np.zeros(len(block))
        is_blank = blank_rows(frame)
        return series_keys(info, frame), np.where(is_blank, np.nan, times), np.isnan(times) & ~is_blank

    partitioning = plan_partitions(blocks, read, _rows_in_a_block(len(select.names), info), by_appearance=True)
    if partitioning.undated:
        warn_of_undated(info, partitioning.undated, partitioning.first_undated)
    if not partitioning.rows:
        raise too_short(info)
    return partitioning, time_parts


def _sort_and_check_one(
    partition: Partition, partitioning: Partitioning, direction: int, reader: _PartitionReader
) -> _Checked:
    rows, report = reader.raw_rows(partition).in_order(reader.info, direction)
    cell_reader = InputReader(reader.info, reader.notation)
    error = None
    try:
        labels = rows.parsed(cell_reader)[0].to_numpy()
    except HeadraceError as fault:
        error = fault
        labels = np.zeros(rows.frame.height)
    extents = Extents.of(rows.series, labels)
    times = rows.times.moments
    statistics = cell_reader.column_statistics
    return _Checked(
        partitions=[_as_partition(partition.number, rows)],
        report=report,
        error=error,
        column_statistics=statistics,
        factors={name: set() if column.factor is None else {column.factor} for name, column in statistics.items()},
        extents=extents,
        cadence_sample=sample_for_cadence(times, rows.series, partitioning.rows_before(partition), partitioning.rows),
        last_label_time=extents.last_label_time(times),
    )
