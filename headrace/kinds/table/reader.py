"""From a user's new table, in any form, to the arrays that an exported model takes, and through the model to a file.

New data need not write its numbers and dates as the training file did, so its notation is settled first. As each column
is read, what it holds is counted, for `drift` to compare with training's.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, RowError, count, listing, shorten
from headrace.formats.tables.columns import Column, as_enum_if_few, as_text, map_text
from headrace.formats.tables.formulas import Formulas
from headrace.formats.tables.inference import Ambiguous, Inference, ReadOptions, check_units
from headrace.formats.tables.names import distinct_names, find_column
from headrace.formats.tables.output import PartFile, TableOutput
from headrace.formats.tables.parsing import infinite_cell, plain_decimals
from headrace.formats.tables.source import Batch, TableSource
from headrace.formats.tables.spelling import OTHER_ORDER, decimal_evidence, fit_orders, parse_dates
from headrace.formats.tables.typed import cells_throughout
from headrace.kinds.kind import TensorInfo
from headrace.kinds.table.drift import (
    MOST_KEPT,
    ColumnStatistics,
    NumberRange,
    commonest,
    refuse_misfits,
    warn_of_file,
    warn_of_request,
)
from headrace.kinds.table.features import Feature, TableManifest
from headrace.storage.downloads import local_path

_TEXTS_CHECKED = 200  # in each frame of a file
_CHARACTERS_CHECKED = 1_000  # of each text
_FEW_CELLS = 10_000
_FIRST_ROWS = 8_192  # of a file, which are read before its blocks are
_ROWS_FOR_NOTATION = 20_000

Frames = Callable[[], Iterator[pl.DataFrame]]  # each call reads the data anew
Throughout = Callable[[str], pl.Series]  # different cells from all over a column
_Column = TypeVar("_Column", bound=Column)


@dataclass(frozen=True)
class Notation:
    """How some data writes its columns. It is settled once, so that all its blocks are read alike."""

    columns: list[Feature]
    factors: dict[str, float]  # see `_percent_factor`


class InputReader:
    """Reads new rows as the model's inputs, and counts how each column differs from training's.

    `strict` is for a server's request, in which any cell that would be read by a guess is refused.
    """

    def __init__(self, info: TableManifest, frames: Frames | Notation, strict: bool = False) -> None:
        self._info = info
        self._frames = frames
        self._strict = strict
        self._formulas = Formulas(info.derive, info.raw_names)
        self._trained = {feature.name: feature for feature in [*info.features, *info.sources]}
        self._raw: list[Feature] = []  # as this data writes them
        self.column_statistics = {name: ColumnStatistics() for name in self._trained}
        self.rows = 0
        if isinstance(frames, Notation):
            self._raw = frames.columns
            self.column_statistics |= {name: ColumnStatistics(factor=factor) for name, factor in frames.factors.items()}

    def add(self, rows: int, column_statistics: dict[str, ColumnStatistics]) -> None:
        """Add what the reader of a later block counted."""
        self.rows += rows
        for name, statistics in column_statistics.items():
            self.column_statistics[name].add(statistics)

    def arrays(self, frame: pl.DataFrame) -> dict[str, np.ndarray]:
        """Return raw rows as the model's inputs, by their names in the SavedModel."""
        return {
            feature.input: model_input(feature, values)
            for feature, values in zip(self._info.features, self.parsed(frame), strict=True)
        }

    def parsed(self, frame: pl.DataFrame) -> list[pl.Series]:
        """Return each feature's values in some raw rows, with the derived ones computed."""
        if not (self._raw or isinstance(self._frames, Notation)):
            self._raw = as_written_in(self._info.raw_features, frame, searching(self._frames))
        values = {feature.name: self._read(feature, frame[feature.name]) for feature in self._raw}
        for cells in self._formulas.compute((self._trained[name], values[name]) for name in self._formulas.sources):
            if cells.name in self._trained:
                values[cells.name] = self._read(self._trained[cells.name], cells)
        self.rows += frame.height
        return [values[feature.name] for feature in self._info.features]

    def _read(self, feature: Feature, cells: pl.Series) -> pl.Series:
        """Parse one column's cells, and count what they hold."""
        statistics = self.column_statistics[feature.name]
        if cells.dtype == pl.Boolean and feature.type == "number" and not _is_flag(self._trained[feature.name]):
            cells = as_text(cells)
        values = feature.parse(cells)
        check_units(feature, cells, values)
        if values.null_count() > cells.null_count():  # a typed file, too, may hold the wrong type
            places = feature.unparseable_rows(as_text(cells), values)
        else:
            places = pl.Series(dtype=pl.UInt32)
        unparseable = as_text(cells.gather(places))
        refuse_other_order(feature, unparseable)
        if self._strict and len(unparseable):
            raise HeadraceError(
                f"row {self.rows + places[0] + 1:,}: '{feature.name}' must be a {feature.type} or null, and is "
                f"{shorten(unparseable[0], 40)!r}."
            )
        _count_in(statistics.unparseable, unparseable)
        statistics.filled += values.count()
        statistics.blank += values.null_count() - len(unparseable)
        if feature.type == "text":
            self._count_foreign(feature, values.drop_nulls(), statistics)
            return values
        if feature.is_category:
            known = feature.as_trained(values)
            if known is not values and len(statistics.respelt) < 10:
                changed = values.ne_missing(known)
                statistics.respelt |= zip(values.filter(changed).head(3), known.filter(changed).head(3), strict=True)
            _count_in(statistics.unseen, known.filter(~known.is_in(feature.vocabulary)))
            return known
        if feature.type == "date" or not feature.slots:
            return values
        return self._in_trained_unit(feature, cells, values, statistics)

    def _in_trained_unit(
        self, feature: Feature, cells: pl.Series, values: pl.Series, statistics: ColumnStatistics
    ) -> pl.Series:
        """Return a number column as percentages or as fractions, whichever training had, and count its sizes."""
        error = infinite_cell(cells, values, "train with `missing` set to")
        if error:
            raise error.after(self.rows)
        if statistics.factor is None and values.count():
            statistics.factor = _percent_factor(self._trained[feature.name], cells, values)
        if self._strict and statistics.factor not in (None, 1):
            if statistics.factor == 0.01:
                form = "a fraction, such as 0.8"
            else:
                form = 'a percentage with its sign, such as "80%"'
            raise HeadraceError(f"'{feature.name}' could be in percent or not. Send it as in training: {form}.")
        values = values * (statistics.factor or 1)
        statistics.count_numbers(values.drop_nulls().to_numpy(), NumberRange.of(feature, self._info.examples("train")))
        return values

    def _count_foreign(self, feature: Feature, texts: pl.Series, statistics: ColumnStatistics) -> None:
        """Look into each text of a request, and into a sample of a file's."""
        if not self._strict:
            if statistics.texts >= 10 * _TEXTS_CHECKED:
                return
            texts = texts.gather_every(1 + len(texts) // _TEXTS_CHECKED)
        if len(texts):
            statistics.texts += len(texts)
            statistics.foreign += int(np.count_nonzero(~feature.has_known_word(texts.str.head(_CHARACTERS_CHECKED))))

    def warn(self, of_drift: bool, blanks_expected: int = 0) -> None:
        """Once all rows are read, say what was found. With `of_drift`, refuse a file that does not fit the model."""
        column_statistics = []
        for name, feature in self._trained.items():
            counted = self.column_statistics[name]
            column_statistics.append((feature, replace(counted, blank=max(0, counted.blank - blanks_expected))))
        if of_drift and not self._strict:
            refuse_misfits(self._info, column_statistics)
        for feature, statistics in column_statistics:
            _report_reading(feature, statistics)
            if of_drift and statistics.respelt:
                pairs = listing((f"{new!r} as {old!r}" for new, old in statistics.respelt.items()), 3)
                events.note(f"column '{feature.name}' is spelt otherwise than in training: read {pairs}")
        if of_drift and self.rows:
            warn_of_drift = warn_of_request if self._strict else warn_of_file
            warn_of_drift(column_statistics, self.rows)


def _report_reading(feature: Feature, statistics: ColumnStatistics) -> None:
    """Warn of cells that were not read as they are written."""
    if statistics.unparseable:
        cells = count(statistics.unparseable.total(), "cell")
        events.warn(
            f"column '{feature.name}' has {cells} without a {feature.type}, such as "
            f"{commonest(statistics.unparseable)}, treated as missing."
        )
    if statistics.factor not in (None, 1):
        now, then = ("percentages", "fractions") if statistics.factor == 0.01 else ("fractions", "percentages")
        events.warn(f"column '{feature.name}' holds {now}, and training had {then}, so 80% is taken as 0.8.")


def _is_flag(feature: Feature) -> bool:
    """Return whether a number column held only 0 and 1, which a typed file may store as false and true."""
    return all(set(slot.quantiles) <= {0, 1} for slot in feature.slots)


def refuse_other_order(column: Column, unparseable: pl.Series) -> None:
    """Refuse a date column if an unparseable cell would be a date with its day and month swapped."""
    if column.type == "date" and column.date_order in OTHER_ORDER and len(unparseable):
        numeric = unparseable.filter(~unparseable.str.contains("[A-Za-z]{3}.* "))
        for text in numeric.filter(parse_dates(numeric, OTHER_ORDER[column.date_order]).is_not_null()).head(1):
            first, other = ("day", "month") if column.date_order == "dmy" else ("month", "day")
            raise HeadraceError(
                f"column '{column.name}' holds dates with the {first} first, and also {text}, which has the {other} "
                "first. Write them all one way."
            )


def _percent_factor(trained: Feature, cells: pl.Series, values: pl.Series) -> float:
    """Return the factor that turns percentages into training's fractions, or the reverse, or else 1.

    Text has 80% where a number has 0.8. If only one of training and this data had the sign, their sizes decide.
    """
    has_signs = cells.dtype == pl.String and bool(cells.str.strip_chars().str.ends_with("%").any())
    if has_signs == (trained.unit == "%"):
        return 1
    trained_sizes = np.abs(trained.slots[0].quantiles)
    sizes = np.abs(values.drop_nulls().to_numpy())
    if has_signs:
        return 0.01 if sizes.mean() > 10 * trained_sizes.mean() else 1
    are_fractions = sizes.mean() < trained_sizes.mean() / 10 and (sizes <= trained_sizes.max() / 50).all()
    return 100 if are_fractions else 1


def _count_in(counter: Counter[str], texts: pl.Series) -> None:
    """Count the texts, exactly in total but under a bounded number of keys."""
    shown = 100 if len(counter) < MOST_KEPT else 0
    counter.update(texts.head(shown))
    if len(texts) > shown:
        counter[next(iter(counter))] += len(texts) - shown


def model_input(feature: Feature, values: pl.Series) -> np.ndarray:
    """Return a feature's parsed values as the array that an exported model takes."""
    if feature.type == "number":
        with np.errstate(over="ignore"):
            return np.asarray(values.to_numpy(), feature.dtype)
    if feature.type == "date":
        stamps = (values * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
        values = stamps.dt.strftime("%H:%M:%S%.f" if feature.date_order == "time" else "%Y-%m-%dT%H:%M:%S%.f")
    if feature.is_category and len(values) > _FEW_CELLS:  # one Python string for each word, and not for each cell
        values = as_enum_if_few(values, values.unique().drop_nulls())
    return map_text(values, lambda words: words.fill_null("").to_numpy())


def describe_inputs(info: TableManifest, shape: list[int | None]) -> list[TensorInfo]:
    """Describe the exported model's inputs, one for each feature."""
    return [
        TensorInfo(
            column=feature.name.strip(),
            name=feature.input,
            type=feature.type,
            dtype=feature.dtype if feature.type == "number" else "string",
            shape=shape,
            missing="NaN" if feature.type == "number" else "",
            derived=info.derive.get(feature.name),
        )
        for feature in info.features
    ]


# Predicting a file, block by block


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
    notation = _settle_notation(info, source, select)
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


def _settle_notation(info: TableManifest, source: TableSource, select: Selection) -> Notation:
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


# How new data writes its columns


def as_written_in(columns: list[_Column], first: pl.DataFrame, throughout: Throughout) -> list[_Column]:
    """Return the columns, changed to read this data's decimal mark, units and date order.

    Its `first` rows settle those, or else cells from `throughout` a column. Where none does, the training file's hold.
    """
    to_parse = [column for column in columns if not column.is_string and first[column.name].dtype == pl.String]
    sample = pl.DataFrame([first[column.name].head(_ROWS_FOR_NOTATION) for column in to_parse])
    shows_decimal_mark = any(
        decimal_evidence(cells.drop_nulls().str.strip_chars().head(2_000)) in (".", ",") for cells in sample
    )
    trained_decimals = [column.decimal for column in to_parse if column.type == "number"] or ["."]
    options = ReadOptions(
        {column.name: column.type for column in to_parse},
        to_parse[0].markers if to_parse else [],
        "auto" if shows_decimal_mark else trained_decimals[0],
    )
    inference = Inference(sample, options, ",", None)
    adapted = {}
    for column in to_parse:
        try:
            adapted[column.name] = _adapted(column, sample[column.name], inference)
        except Ambiguous:
            adapted[column.name] = _adapted_or_as_trained(column, throughout(column.name), inference)
    return [adapted.get(column.name, column) for column in columns]


def searching(frames: Frames) -> Throughout:
    """Return a function that gathers different cells from all over a column of these frames."""
    return lambda name: cells_throughout(frames(), name)


def _adapted_or_as_trained(column: _Column, cells: pl.Series, inference: Inference) -> _Column:
    """Adapt a column to cells from all over it. If they leave it open, training's notation holds where it fits them."""
    try:
        return _adapted(column, cells, inference)
    except Ambiguous as error:
        orders = fit_orders(cells.str.strip_chars()).orders if column.type == "date" else None
        if orders and (column.date_order not in orders or "yy" in set(orders) - {column.date_order}):
            reason = str(error).partition(" Set ")[0]
            raise HeadraceError(f"{reason} Write them with the full year first.") from None
        return column


def _adapted(column: _Column, cells: pl.Series, inference: Inference) -> _Column:
    """Return the column as these cells write it. Raise `Ambiguous` where other cells might be read in another way."""
    inferred = inference.column(cells)
    if column.type == "number":
        return column.written_as(inferred)
    if inferred.date_order == "ymd" and column.date_order != "time" and not inferred.parse(cells).count():
        raise Ambiguous(f"column '{column.name}' holds no date that can be read.")
    if "time" in (inferred.date_order, column.date_order) or inferred.date_order == "ymd":
        return column
    keeps = column.date_order == "yy" and column.parse(cells).count() >= inferred.parse(cells).count()
    return column if keeps else replace(column, date_order=inferred.date_order)


# Data in memory


def frames_of(data: Any, needed: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the `needed` columns of a path, a pandas or Polars frame, a mapping of columns or a list of rows."""
    tables: Iterable[Any]
    if isinstance(data, str | os.PathLike | TableSource):
        source = data if isinstance(data, TableSource) else TableSource(local_path(data), skip="headers")
        key_by_name = {name: name for name in source.columns}
        where = source.name
        tables = _frames_of_files(source)
    else:
        table, key_by_name = _as_table(data, needed)
        where = "the data"
        tables = [table]
    keys = {name: key_by_name[find_column(name, key_by_name, "the model's input", where)] for name in needed}
    for table in tables:
        columns = [_series(table[key]).alias(name) for name, key in keys.items()]
        if len({len(column) for column in columns}) > 1:
            raise HeadraceError("the columns given to the model differ in length.")
        yield pl.DataFrame(columns)


def _as_table(data: Any, needed: list[str]) -> tuple[Any, dict[str, Any]]:
    """Return data in memory as something that is indexed by column, and the key of each column by its name."""
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        fields = dict.fromkeys(key for row in data for key in row) or needed
        data = {key: [row.get(key) for row in data] for key in fields}
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise HeadraceError(
            f"the model takes a path, a data frame, a mapping of columns or a list of rows, not {type(data).__name__}."
        )
    keys = list(data if isinstance(data, Mapping) else data.columns)
    names = distinct_names(map(str, keys))
    if hasattr(data, "set_axis"):  # only pandas lets a name repeat
        data = data.set_axis(names, axis="columns")
        keys = names
    return data, dict(zip(names, keys, strict=True))


def _series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    if hasattr(values, "isna") and values.dtype != object:
        values = values.dt.start_time if str(values.dtype).startswith("period") else values
        return pl.Series(pl.from_pandas(values.rename("")))
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(values)
    # Python lists and pandas' object columns mix text with None and NaN.
    cells = [None if str(cell) in ("nan", "<NA>", "NaT") else cell for cell in values]
    types = {type(cell) for cell in cells if cell is not None}
    if types == {int, float}:
        return pl.Series(cells, dtype=pl.Float64, strict=False)  # as text, 1.234 could be read by a decimal comma
    if len(types) > 1:
        return pl.Series([as_text(pl.Series([cell]))[0] for cell in cells], dtype=pl.String)
    return pl.Series(cells)


def _frames_of_files(source: TableSource) -> Iterator[pl.DataFrame]:
    yield from (batch.frame for batch in source.batches())
    for note in source.new_notes():
        events.note(note)
