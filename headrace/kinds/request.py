"""The examples in one request to a server, by field. They are data: no text in them is ever taken for a path."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.errors import HeadraceError, count, listing, shorten, suggest
from headrace.formats.npy import has_shape
from headrace.formats.tables.names import clean_name


class Request(ABC):
    """The examples of one request. A cell is a JSON value, bytes, or an array."""

    size: int

    @abstractmethod
    def field(self, name: str, alias: str = "") -> Sequence[Any]:
        """Return a field's cell for each example. Letter case counts only where it must."""


class RowRequest(Request):
    """A request with a record for each example."""

    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows = rows
        self.size = len(rows)

    def field(self, name: str, alias: str = "") -> Sequence[Any]:
        try:
            return [row[name] for row in self._rows]
        except KeyError:
            pass
        key = name  # as the last row spelt it
        cells = []
        for number, row in enumerate(self._rows, 1):
            if "." in name and key not in row:
                row = _flat(row, name.casefold())
            if key not in row:
                key = _key_for(name, alias, row, f"example {number:,}")
            cells.append(row[key])
        return cells


class ColumnRequest(Request):
    """A request with a list of cells for each field."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self._columns = columns
        first = next(iter(columns), "")
        self.size = len(columns.get(first, ()))
        for name, cells in columns.items():
            if len(cells) != self.size:
                raise HeadraceError(
                    f"'{shorten(name)}' has {count(len(cells), 'example')}, and '{shorten(first)}' has {self.size:,}."
                )

    def field(self, name: str, alias: str = "") -> Sequence[Any]:
        key = name if name in self._columns else _key_for(name, alias, self._columns, "the request")
        return self._columns[key]


def _flat(row: Mapping[str, Any], wanted: str, outer: str = "") -> dict[str, Any]:
    """Name a nested record's fields outer.inner, as in a file of JSON lines.

    Only the records that lead to the `wanted` name are opened, since each field's name repeats those around it.
    """
    cells: dict[str, Any] = {}
    for key, cell in row.items():
        path = outer + key
        if not isinstance(cell, dict):
            cells[path] = cell
        elif len(path) <= 2 * len(wanted) and wanted.startswith(clean_name(path).casefold()):
            cells |= _flat(cell, wanted, f"{path}.")
    return cells


def _key_for(name: str, alias: str, given: Mapping[str, Any], where: str) -> str:
    """Find the key that stands for a field: by its cleaned name, else by its alias, else ignoring case."""
    fits = (
        [key for key in given if clean_name(key) == name]
        or [key for key in given if alias and key == alias]
        or [key for key in given if clean_name(key).casefold() == name.casefold()]
    )
    if len(fits) > 1:
        raise HeadraceError(f"{where} has several fields that could be '{name}': {listing(fits)}.")
    if not fits:
        near = suggest(name, [shorten(key) for key in list(given)[:1_000]]).replace("Did you mean", "Is it")
        raise HeadraceError(f"{where} has no field '{name}'.{near} Send null for a value that is missing.")
    return fits[0]


def bad_cell(name: str, position: int, problem: str) -> HeadraceError:
    """Make the error for the field `name` of the example at this position."""
    return HeadraceError(f"field '{name}' of example {position + 1:,} {problem}.")


def is_list(cell: Any) -> bool:
    """Tell whether a cell holds several values, as a list or an array."""
    return isinstance(cell, list | np.ndarray)


def content_of(cell: Any, name: str, position: int) -> bytes:
    """Return a file's bytes, which were sent as they are, as base64, or as TensorFlow Serving's {"b64": ...}."""
    if isinstance(cell, bytes):
        return cell
    text: Any = cell.get("b64") if isinstance(cell, dict) else cell
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (AttributeError, ValueError):
        raise bad_cell(name, position, "must be the file's content in base64. Paths and URLs are not read") from None


def numbers_of(cell: Any, name: str, position: int) -> np.ndarray:
    """Return the array in a cell of nested lists of numbers. Booleans are no numbers."""
    try:
        values = np.asarray(cell) if is_list(cell) and _holds_only_numbers(cell) else None
    except ValueError:
        raise bad_cell(name, position, "has lists of different lengths") from None
    if values is None or values.dtype.kind not in "iuf":
        raise bad_cell(name, position, "must be a list of numbers")
    return values


def _holds_only_numbers(cell: Any) -> bool:
    """Check before NumPy does, which would read true as 1, and give every value the room of the longest text."""
    if isinstance(cell, np.ndarray):
        return True
    types = set(map(type, cell))
    if types <= {int, float}:
        return True
    return types <= {int, float, list} and all(_holds_only_numbers(item) for item in cell if type(item) is list)


def without_padding(values: np.ndarray, axis: int) -> np.ndarray:
    """Cut off the NaN at the end of an axis. A tensor's examples share one length, so the shorter ones are padded."""
    if values.dtype.kind != "f" or values.ndim <= axis:
        return values
    other_axes = tuple(other for other in range(values.ndim) if other != axis)
    used = np.flatnonzero(~np.isnan(values).all(axis=other_axes))
    return values.take(np.arange(used[-1] + 1), axis) if len(used) else values


def json_types(dtype: str) -> set[type]:
    """Return the types of the values that may be sent for a tensor of this element type."""
    if dtype == "string":
        return {str, bytes}
    if dtype == "bool":
        return {bool}
    return {int, float} if "float" in dtype else {int}


def as_tensor(cells: Sequence[Any], name: str, dtype: str, shape: list[int | None]) -> np.ndarray:
    """Check a field's cells and stack them, for a kind that says no more of an input than its type and shape."""
    wanted = json_types(dtype)
    for position, cell in enumerate(cells):
        values = np.array(cell, object)
        if not set(map(type, values.ravel())) <= wanted:
            raise bad_cell(name, position, f"must hold {'text' if dtype == 'string' else dtype}")
        if not has_shape(values.shape, shape[1:]):
            raise bad_cell(name, position, f"has shape {values.shape}, and the model takes {tuple(shape[1:])}")
        if values.shape != np.shape(np.array(cells[0], object)):
            raise bad_cell(name, position, "differs in shape from the first")
    try:
        return np.array(cells, object if dtype == "string" else dtype)
    except OverflowError:
        raise HeadraceError(f"field '{name}' holds a number that is too large for {dtype}.") from None
