"""From a user's arrays, in any form, to float32 arrays of the shape that a model takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.npy import Unusable, as_float32, read_array
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.listing import ArrayFiles
from headrace.kinds.request import bad_cell, content_of, is_list, numbers_of, without_padding


def arrays_of(data: Any, path_column: str, shape: list[int | None]) -> Iterator[tuple[str, np.ndarray]]:
    """Names and values from a manifest, an array, a .npy file, or a list of them. `shape` has None for time."""
    files = None
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() != ".npy":
        data = TableSource(Path(data))
    if isinstance(data, TableSource):
        source, files = data, ArrayFiles(data.locations[""])
        column = source.find(path_column, "the column of file names")
        data = (name for batch in source.batches() for name in names_in(batch.frame[column]))
    elif isinstance(data, str | os.PathLike) or getattr(data, "ndim", 0) == len(shape):
        data = [data]
    for number, item in enumerate(data):
        named = files is not None or isinstance(item, str | os.PathLike)
        with naming(item if named else None, number):
            if named:
                file = files.locate(item) if files else Path(item)
                values = read_array(file if isinstance(file, Path) else file.read_bytes())
            else:
                values = as_float32(np.asarray(item))
            require_shape(values, shape)
        yield str(item) if named else f"array {number}", values


def names_in(cells: pl.Series) -> list[str | None]:
    return as_text(cells).str.strip_chars().to_list()


@contextmanager
def naming(name: object, number: int) -> Iterator[None]:
    """Says which array cannot be used."""
    try:
        yield
    except Unusable as error:
        raise HeadraceError(f"{name or f'array {number}'} cannot be used: {error}.") from None


def sent_array(cell: Any, at: int, shape: list[int | None]) -> np.ndarray:
    """From a request: numbers, or a .npy file's content."""
    try:
        values = numbers_of(cell, "array", at) if is_list(cell) else read_array(content_of(cell, "array", at))
        require_shape(values, shape)
        return as_float32(without_padding(values, shape.index(None)))
    except Unusable as error:
        raise bad_cell("array", at, f"cannot be used: {error}") from None


def require_shape(values: np.ndarray, shape: list[int | None]) -> None:
    if values.ndim != len(shape) or any(size not in (None, own) for size, own in zip(shape, values.shape, strict=True)):
        raise Unusable(f"its shape is {values.shape}, but the model takes {tuple(shape)}")
