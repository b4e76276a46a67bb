"""A user's arrays.

Turning a user's arrays, in any form, into float32 arrays of the shape that a model takes.

Arrays whose values are on another scale than the rest, such as raw 16-bit samples among volts.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.npy import Unusable, as_float32, has_shape, read_array
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.listing import ArrayFiles, names_in
from headrace.kinds.request import bad_cell, content_of, is_list, numbers_of, without_padding


def arrays_of(data: Any, path_column: str, shape: list[int | None]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield names and values from a table, an array, a .npy file, or a list of those two. `shape` has None for time."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() != ".npy":
        data = TableSource(Path(data))
    if isinstance(data, TableSource):
        yield from _arrays_in_table(data, path_column, shape)
        return
    is_single = isinstance(data, str | os.PathLike) or getattr(data, "ndim", 0) == len(shape)
    for number, item in enumerate([data] if is_single else data):
        is_path = isinstance(item, str | os.PathLike)
        name = str(item) if is_path and item else f"array {number}"
        with naming_the_array(name):
            values = read_array(Path(item)) if is_path else as_float32(np.asarray(item))
            require_shape(values, shape)
        yield name, values


def _arrays_in_table(
    source: TableSource, path_column: str, shape: list[int | None]
) -> Iterator[tuple[str, np.ndarray]]:
    files = ArrayFiles(source.locations[""])
    column = source.find(path_column, "the column of file names")
    names = (name for batch in source.batches() for name in names_in(batch.frame[column]))
    for number, name in enumerate(names):
        with naming_the_array(name or f"array {number}"):
            file = files.locate(name)
            values = read_array(file if isinstance(file, Path) else file.read_bytes())
            require_shape(values, shape)
        yield str(name), values


@contextmanager
def naming_the_array(name: str) -> Iterator[None]:
    """Turn `Unusable` into an error that says which array it is."""
    try:
        yield
    except Unusable as error:
        raise HeadraceError(f"{name} cannot be used: {error}.") from None


def sent_array(cell: Any, position: int, shape: list[int | None]) -> np.ndarray:
    """Return the array in one cell of a request, which holds numbers or a .npy file's content."""
    try:
        if is_list(cell):
            values = numbers_of(cell, "array", position)
        else:
            values = read_array(content_of(cell, "array", position))
        require_shape(values, shape)
        return as_float32(without_padding(values, shape.index(None)))
    except Unusable as error:
        raise bad_cell("array", position, f"cannot be used: {error}") from None


def require_shape(values: np.ndarray, shape: list[int | None]) -> None:
    """Raise `Unusable` unless the array has this shape, in which None stands for any size."""
    if not has_shape(values.shape, shape):
        raise Unusable(f"its shape is {values.shape}, but the model takes {tuple(shape)}")


_GAP = 50  # a factor between two magnitudes, with no array's in between
_FAR_OUTSIDE = 10  # times the largest magnitude in the dataset, or one part in so many of the smallest


def magnitude_of(values: np.ndarray) -> float:
    """Return the root of the mean square."""
    flat = values.reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64) / len(flat)))


def require_one_scale(magnitudes: np.ndarray, names: list[str], classes: np.ndarray | None) -> None:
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


def usual_magnitudes(magnitudes: np.ndarray) -> list[float] | None:
    """Return the range of magnitudes, widened to powers of two so that it gives away no array's own."""
    positive = magnitudes[magnitudes > 0]
    if not len(positive):
        return None
    return [float(2 ** np.floor(np.log2(positive.min()))), float(2 ** np.ceil(np.log2(positive.max())))]


def is_on_another_scale(values: np.ndarray, usual: list[float] | None) -> bool:
    """Tell whether an array lies far outside the range that `usual_magnitudes` gave."""
    if not usual:
        return False
    magnitude = magnitude_of(values)
    return 0 < magnitude < usual[0] / _FAR_OUTSIDE or magnitude > usual[1] * _FAR_OUTSIDE
