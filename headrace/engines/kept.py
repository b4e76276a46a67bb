"""Arrays and frames that one pass keeps for later ones, without holding them in memory.

Work makes a `KeptArray` or a `KeptFrame`, which is a small handle. It may be returned, and given to later work, which
reads it. On one machine the bytes lie in a scratch file, and on Ray in the object store of the node that made them.
They are freed with their last handle.
"""

from collections.abc import Sequence
from typing import Any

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
        self._content: Content
        if values.nbytes <= _LARGEST_IN_MEMORY:
            self._content = InMemory(as_bytes.tobytes())
        else:
            self._content = ScratchFile()
            self._content.append(as_bytes.data)

    def read(self) -> np.ndarray:
        """Return the array, which is read-only."""
        return np.frombuffer(self._content.read(), self._dtype).reshape(self._shape)


class KeptFrame:
    """A handle on a Polars frame, which is stored as one or more Arrow streams, end to end."""

    def __init__(self, frame: pl.DataFrame) -> None:
        table = to_arrow(frame.rechunk())  # in one chunk, or every reading would copy them
        self._content: Content
        if table.get_total_buffer_size() <= _LARGEST_IN_MEMORY:
            self._content = InMemory(as_stream(table).to_pybytes())
        else:
            self._content = ScratchFile()
            with open(self._content.path, "wb") as file:
                _write_stream(table, file)

    @classmethod
    def of_streams(cls, content: Content) -> "KeptFrame":
        """Return a handle on frames of the same columns that `as_stream` has already turned into bytes."""
        kept = cls.__new__(cls)
        kept._content = content
        return kept

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the rows, with all columns or with these."""
        source = pyarrow.BufferReader(self._content.read())
        tables = []
        while source.tell() < source.size():
            table = pyarrow.ipc.open_stream(source).read_all()
            tables.append(table.select(columns) if columns else table)
        return from_arrow(pyarrow.concat_tables(tables))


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
