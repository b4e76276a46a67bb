"""Arrays and frames that one pass keeps for later ones, without holding them in memory.

Work makes a `KeptArray` or a `KeptFrame`, which is a small handle. It may be returned, and given to later work, which
reads it. On one machine the bytes lie in a scratch file, and on Ray in the object store of the node that made them.
They are freed with their last handle.
"""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow
import pyarrow.ipc

from headrace.engines.content import Content, InMemory, ScratchFile

_LARGEST_IN_MEMORY = 64 << 10  # bytes, for which a file is not worth its cost


class KeptArray:
    """A handle on a NumPy array."""

    def __init__(self, values: np.ndarray) -> None:
        self._dtype = values.dtype.str
        self._shape = values.shape
        as_bytes = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self._content = _store(values.nbytes, lambda file: file.write(as_bytes.data))

    def read(self) -> np.ndarray:
        """Return the array, which is read-only."""
        return np.frombuffer(self._content.read(), self._dtype).reshape(self._shape)


class KeptFrame:
    """A handle on a Polars frame, which is stored as one or more Arrow streams, end to end."""

    def __init__(self, streams: Content) -> None:
        self._content = streams

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "KeptFrame":
        """Keep a frame."""
        table = to_arrow(frame.rechunk())  # in one chunk, or every reading would copy them
        return cls(_store(table.get_total_buffer_size(), partial(_write_stream, table)))

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows, with all columns or with these."""
        source = pyarrow.BufferReader(self._content.read())
        tables = []
        while source.tell() < source.size():
            table = pyarrow.ipc.open_stream(source).read_all()
            tables.append(table.select(columns) if columns else table)
        return from_arrow(pyarrow.concat_tables(tables))


def _store(size: int, write: Callable[[BinaryIO], object]) -> Content:
    """Keep what `write` writes, which is about `size` bytes."""
    if size <= _LARGEST_IN_MEMORY:
        buffer = io.BytesIO()
        write(buffer)
        return InMemory(buffer.getvalue())
    scratch = ScratchFile()
    with open(scratch.path, "ab") as file:
        write(file)
    return scratch


def to_arrow(frame: pl.DataFrame, is_slice: bool = False) -> Any:
    """Return a frame as an Arrow table. In Arrow's newer layout, a slice would take its whole column's text along."""
    # Polars reads some names, such as *, as patterns.
    numbered = frame.clone()
    numbered.columns = [str(position) for position in range(frame.width)]
    layout = pl.CompatLevel.oldest() if is_slice else pl.CompatLevel.newest()
    return numbered.to_arrow(compat_level=layout).rename_columns(frame.columns)


def from_arrow(table: Any) -> pl.DataFrame:
    """Return what `to_arrow` made as a frame again."""
    names = table.column_names
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    # Polars' own import of an Enum would look up every cell's text, so it is given the codes and the categories apart.
    frame = _import([column.indices if _is_enum(column) else column for column in columns])
    for position, column in enumerate(columns):
        if _is_enum(column):
            categories = _import([column.dictionary]).to_series()
            frame.replace_column(position, frame.to_series(position).cat.to(pl.Enum(categories)))
    frame.columns = names
    return frame


def _is_enum(column: Any) -> bool:
    return bool(pyarrow.types.is_dictionary(column.type) and column.type.ordered)


def _import(columns: list[Any]) -> pl.DataFrame:
    return pl.DataFrame(pyarrow.table(columns, [str(position) for position in range(len(columns))]))


def as_stream(table: Any) -> Any:
    """Return an Arrow table as a buffer with one Arrow stream."""
    sink = pyarrow.BufferOutputStream()
    _write_stream(table, sink)
    return sink.getvalue()


def _write_stream(table: Any, sink: Any) -> None:
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
        if not table.num_rows:  # for which Arrow writes no batch, and so would lose an Enum's categories
            writer.write_batch(pyarrow.record_batch([column.chunk(0) for column in table.columns], table.schema))
