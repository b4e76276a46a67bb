"""From a user's table, in any form, to the arrays that an exported model takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count
from headrace.formats.tables.columns import Column, as_text
from headrace.formats.tables.inference import Ambiguous, Inference, ReadOptions
from headrace.formats.tables.names import clean_name, find_column
from headrace.formats.tables.numbers import decimal_evidence
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import TensorInfo
from headrace.kinds.table.features import Feature
from headrace.storage.opening import local_path

_SAMPLE_ROWS = 20_000
_Column = TypeVar("_Column", bound=Column)


def describe_inputs(features: list[Feature], shape: list[int | None]) -> list[TensorInfo]:
    return [
        TensorInfo(
            column=each.name,
            name=each.input,
            type=each.type,
            dtype=each.dtype if each.type == "number" else "string",
            shape=shape,
            missing="NaN" if each.type == "number" else "",
        )
        for each in features
    ]


def frames_of(data: Any, needed: list[str], optional: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
    """These columns from a path, a pandas or Polars frame, a mapping of columns or a list of rows."""
    if isinstance(data, str | os.PathLike | TableSource):
        source = data if isinstance(data, TableSource) else TableSource(local_path(data))
        own, name = {each: each for each in source.columns}, source.name
        tables: Iterator[Any] = (batch.frame for batch in source.batches())
    else:
        if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            keys = dict.fromkeys(key for row in data for key in row) or needed
            data = {key: [row.get(key) for row in data] for key in keys}
        if not isinstance(data, Mapping) and not hasattr(data, "columns"):
            raise HeadraceError(
                "the model takes a path, a data frame, a mapping of columns or a list of rows, "
                f"not {type(data).__name__}."
            )
        own = {clean_name(str(key)): key for key in (data if isinstance(data, Mapping) else data.columns)}
        name, tables = "the data", iter([data])
    present = [each for each in optional if each.casefold() in map(str.casefold, own)]
    found = {each: own[find_column(each, own, "the model's input", name)] for each in [*needed, *present]}
    for table in tables:
        columns = [_series(table[key]).alias(each) for each, key in found.items()]
        if len({len(each) for each in columns}) > 1:
            raise HeadraceError("the columns given to the model differ in length.")
        yield pl.DataFrame(columns)


def as_spelt_in(features: list[_Column], frame: pl.DataFrame) -> list[_Column]:
    """Features that read this data's decimal mark, units and order of day and month, which need not be those of
    the training file. Where the cells leave it open, the training file's hold."""
    wanted = [each for each in features if each.type in ("number", "date") and frame[each.name].dtype == pl.String]
    sample = pl.DataFrame([frame[each.name].head(_SAMPLE_ROWS) for each in wanted])
    has_marks = any(
        decimal_evidence(cells.drop_nulls().str.strip_chars().head(2_000)) in (".", ",") for cells in sample
    )
    options = ReadOptions(
        {each.name: each.type for each in wanted},
        features[0].markers,
        "auto" if has_marks else next((each.decimal for each in wanted if each.type == "number"), "."),
    )
    inference, spelt = Inference(sample, options, ",", None), {}
    for feature in wanted:
        try:
            column = inference.column(sample[feature.name])
        except Ambiguous as error:
            if feature.type == "date" and feature.date_order == "ymd":
                raise HeadraceError(
                    f"{str(error).partition(' Set ')[0]} Write them year first, as in training."
                ) from None
            continue
        if column.type == "number":
            unit = column.unit if column.unit and not feature.unit else feature.unit
            spelt[column.name] = replace(feature, decimal=column.decimal, unit=unit)
        elif "time" not in (column.date_order, feature.date_order) and column.date_order != "ymd":
            spelt[column.name] = replace(feature, date_order=column.date_order)
    return [spelt.get(each.name, each) for each in features]


def column_arrays(features: list[Feature], frame: pl.DataFrame) -> dict[str, np.ndarray]:
    arrays = {}
    for feature in features:
        cells = frame[feature.name]
        values = feature.parse(cells)
        if strays := len(positions := feature.strays(cells, values)):
            events.warn(
                f"column '{feature.name}' has {count(strays, 'cell')} without a {feature.type}, such as "
                f"{cells[positions[0]]!r}, treated as missing."
            )
        if feature.type == "number":
            with np.errstate(over="ignore"):
                arrays[feature.input] = values.to_numpy().astype(feature.dtype)
        else:
            text = _iso_text(values, feature) if feature.type == "date" else values
            arrays[feature.input] = text.fill_null("").to_numpy()
    return arrays


def _iso_text(seconds: pl.Series, column: Column) -> pl.Series:
    stamps = (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    return stamps.dt.strftime("%H:%M:%S%.f" if column.date_order == "time" else "%Y-%m-%dT%H:%M:%S%.f")


def _series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    if hasattr(values, "isna") and values.dtype != object:
        return pl.Series(pl.from_pandas(values))
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(values)
    # Python lists and pandas' object columns mix text with None and NaN.
    cells = [None if str(cell) in ("nan", "<NA>", "NaT") else cell for cell in values]
    if len({type(cell) for cell in cells if cell is not None}) > 1:
        return pl.Series([as_text(pl.Series([cell]))[0] for cell in cells], dtype=pl.String)
    return pl.Series(cells)


def with_kept_columns(source: TableSource, keep: list[str], frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Predictions after some of their source's columns, which is read a second time, in step with them."""
    names = list(dict.fromkeys(source.find(name, "keep") for name in keep))
    if not names:
        yield from frames
        return
    batches, held = source.batches(), list[pl.DataFrame]()
    for frame in frames:
        if clashes := [name for name in names if name in frame.columns]:
            raise HeadraceError(f"`keep` names '{clashes[0]}', which is also a column of the predictions.")
        while sum(map(len, held)) < len(frame):
            rows = next(batches).frame
            held.append(pl.DataFrame([rows[name] for name in names]))
        rows = pl.concat(held, how="vertical_relaxed")
        yield rows.head(len(frame)).hstack(frame)
        held = [rows.slice(len(frame))]
