"""Writing a query's result to Parquet, a batch at a time, when only its cells tell each column's type."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import value_text

_LONG_WHOLE = pa.decimal128(38, 0)  # such as an id that is too long for 64 bits, and that a float would round
_NUMBERS = [pa.int64(), _LONG_WHOLE, pa.float64()]  # from the narrowest
_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    memoryview: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
}
# The Python type that Arrow takes as it is, and how to make that of any other.
_CONVERSIONS: dict[Any, tuple[Any, Any]] = {
    pa.int64(): (int, int),
    _LONG_WHOLE: (int, int),
    pa.float64(): (float, float),
    pa.binary(): (bytes, bytes),
    pa.string(): (str, value_text),
}


@dataclass(frozen=True)
class ResultBatch:
    """One batch of a query's result, by column."""

    names: list[str]
    columns: Sequence[Sequence[Any]]  # of Python values, with None for NULL


def write_result(batches: Iterable[ResultBatch], path: Path) -> tuple[int, list[str]]:
    """Write the batches to one Parquet file, and return the number of rows and the columns' names.

    Without rows, or after an error, no file is written. A batch that widens a column's type starts a new part file,
    and the parts are joined under the last one's types.
    """
    rows = 0
    parts: list[Path] = []
    writer = None
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        try:
            for batch in batches:
                table = _as_table(batch, writer.schema if writer else None)
                if writer is None or table.schema != writer.schema:
                    if writer:
                        writer.close()
                    parts.append(Path(folder, str(len(parts))))
                    writer = pq.ParquetWriter(parts[-1], table.schema)
                writer.write_table(table)
                rows += table.num_rows
                events.progress(rows, text=count(rows, "row"))
        finally:
            if writer:
                writer.close()
        if writer is None:
            return 0, []
        fields = [field.with_type(pa.string()) if field.type == pa.null() else field for field in writer.schema]
        schema = pa.schema(fields)
        is_whole = len(parts) == 1 and schema == writer.schema
        shutil.move(parts[0] if is_whole else _joined(parts, schema, Path(folder, "joined")), path)
    return rows, list(schema.names)


def _as_table(batch: ResultBatch, earlier_schema: Any) -> Any:
    """Convert a batch to Arrow, in types at least as wide as those of the earlier batches."""
    repeated = [name for name, times in Counter(batch.names).items() if times > 1]
    if repeated:
        raise HeadraceError(
            f"the result has more than one column named {listing(map(repr, repeated))}. Give each its own with AS."
        )
    earlier_types = earlier_schema.types if earlier_schema else [pa.null()] * len(batch.names)
    arrays = []
    for cells, earlier_type in zip(batch.columns, earlier_types, strict=True):
        arrays.append(_as_array(cells, _wider(earlier_type, _type_of(cells))))
    return pa.table(arrays, batch.names)


def _type_of(cells: Sequence[Any]) -> Any:
    """Return the narrowest Arrow type that holds all these cells."""
    arrow_types = []
    for python_type in set(map(type, cells)) - {type(None)}:
        of_type: Iterable[Any] = (cell for cell in cells if type(cell) is python_type)
        if python_type in (int, Decimal):
            arrow_types.append(_number_type(list(of_type)))
        elif python_type is datetime:
            arrow_types += [pa.timestamp("us", zone) for zone in {"UTC" if cell.tzinfo else None for cell in of_type}]
        elif python_type is time:
            arrow_types.append(pa.string() if any(cell.tzinfo for cell in of_type) else pa.time64("us"))
        else:
            arrow_types.append(_TYPES.get(python_type, pa.string()))
    return reduce(_wider, arrow_types, pa.null())


def _number_type(numbers: list[Any]) -> Any:
    if isinstance(numbers[0], Decimal) and not all(
        number.is_finite() and number.as_tuple().exponent >= 0 for number in numbers
    ):
        return pa.float64()
    low = int(min(numbers))
    high = int(max(numbers))
    if low >= -(2**63) and high < 2**63:
        return pa.int64()
    return _LONG_WHOLE if max(-low, high) < 10**38 else pa.string()


def _wider(one: Any, other: Any) -> Any:
    if one == other or other == pa.null():
        return one
    if one == pa.null():
        return other
    return max(one, other, key=_NUMBERS.index) if one in _NUMBERS and other in _NUMBERS else pa.string()


def _as_array(cells: Sequence[Any], arrow_type: Any) -> Any:
    python_type, convert = _CONVERSIONS.get(arrow_type, (None, None))
    if convert and not set(map(type, cells)) <= {python_type, type(None)}:
        cells = [None if cell is None else convert(cell) for cell in cells]
    return pa.array(cells, arrow_type)


def _joined(parts: list[Path], schema: Any, path: Path) -> Path:
    with pq.ParquetWriter(path, schema) as writer:
        for part in parts:
            with pq.ParquetFile(part) as file:
                for group in range(file.num_row_groups):
                    columns = []
                    for cells, arrow_type in zip(file.read_row_group(group).columns, schema.types, strict=True):
                        columns.append(cells if cells.type == arrow_type else _as_array(cells.to_pylist(), arrow_type))
                    writer.write_table(pa.table(columns, schema=schema))
            part.unlink()
    return path
