"""A table through a model, block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from headrace import events
from headrace.errors import HeadraceError, RowError
from headrace.formats.tables.names import find_column
from headrace.formats.tables.output import PartFile, TableOutput
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.typed import cells_throughout, plain_decimals
from headrace.kinds.table.drift import ColumnStatistics
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.reader import InputReader, Notation, as_written_in

_FIRST_ROWS = 8_192


@dataclass(frozen=True)
class Selection:
    """Some columns of a batch, each under the name that is its key in `names`."""

    names: dict[str, str]

    @classmethod
    def find(cls, needed: list[str], source: TableSource) -> "Selection":
        """Select the `needed` columns as the source spells them, and refuse a source that lacks one."""
        return cls({name: find_column(name, source.columns, "the model's input", source.name) for name in needed})

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([frame[source_name].alias(name) for name, source_name in self.names.items()])


def write_predictions(
    info: TableManifest,
    source: TableSource,
    predict: Callable[[InputReader, pl.DataFrame], Iterator[pl.DataFrame]],
    output: TableOutput,
) -> None:
    """Write a part of the output for each block of the source, then report how the data differs from training's."""
    select = Selection.find(info.raw_names, source)
    kept = Selection(source.kept)
    parts = output.parts
    notation = settle_notation(info, source, select)
    plain = plain_decimals(notation.columns, select(source.first_batch.frame.head(_FIRST_ROWS)))
    numbers = {select.names[name] for name in plain}
    del source.first_batch

    def work(number: int, batches: Iterator[Batch]) -> tuple[PartFile, dict[str, ColumnStatistics]]:
        reader = InputReader(info, notation)

        def frames() -> Iterator[pl.DataFrame]:
            for batch in batches:
                rows = batch.frame
                for predictions in predict(reader, select(rows)):
                    yield beside(kept(rows.head(predictions.height)), predictions)
                    rows = rows.slice(predictions.height)

        return parts.write(number, frames()), reader.column_statistics

    total = InputReader(info, notation)
    try:
        for part, column_statistics in source.map(work, numbers, "predicting"):
            output.add(part)
            total.add(part.rows, column_statistics)
    except RowError as error:
        raise error.after(total.rows) from None
    for note in source.new_notes():
        events.note(note)
    total.warn(of_drift=True)


def beside(kept: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Put the kept columns before the predictions, and refuse a name that both have."""
    clashes = [name for name in kept.columns if name in predictions.columns]
    if clashes:
        raise HeadraceError(f"`keep` names '{clashes[0]}', which is also a column of the predictions.")
    return pl.DataFrame([*kept, *predictions])


def settle_notation(info: TableManifest, source: TableSource, select: Selection) -> Notation:
    """Find how the source writes its columns, from its first rows.

    A column that is blank there is settled by its first values, wherever they come.
    """
    first = select(source.first_batch.frame.head(_FIRST_ROWS))
    columns = as_written_in(
        info.raw_features, first, lambda name: cells_throughout(source, select.names[name]).alias(name)
    )

    def factors_in(frames: Iterator[pl.DataFrame]) -> tuple[int, dict[str, float]]:
        reader = InputReader(info, Notation(columns, {}))
        for frame in frames:
            reader.parsed(frame)
        by_column = reader.column_statistics.items()
        return reader.rows, {name: column.factor for name, column in by_column if column.factor is not None}

    def factors_in_block(number: int, batches: Iterator[Batch]) -> tuple[int, dict[str, float]]:
        return factors_in(select(batch.frame) for batch in batches)

    _, factors = factors_in(iter([first]))
    features = [*info.features, *info.sources]
    numbers = {feature.name for feature in features if feature.type == "number" and feature.slots}
    if numbers - factors.keys():
        rows_before = 0
        try:
            for rows, block_factors in source.map(factors_in_block):
                rows_before += rows
                factors = block_factors | factors
                if numbers <= factors.keys():
                    break
        except RowError as error:
            raise error.after(rows_before) from None
    return Notation(columns, factors)
