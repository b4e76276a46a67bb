"""The rows of a query that Athena has finished, from its CSV file or, where it keeps the results itself, its API.

Both give each cell as text, or None for NULL, and name each column's type.
"""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyarrow import csv

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.output import Rows
from headrace.storage.paths import BucketPath, read_range

Texts = list[list[str | None]]  # by column

_READ_BYTES = 8 << 20


def texts_from_file(location: str, width: int, batch_rows: int) -> Iterator[Texts]:
    """Read Athena's CSV file, in which every value is quoted and NULL is an empty field without quotes."""
    names = [str(position) for position in range(width)]
    parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    header_rows = 1
    for block in _whole_rows(location):
        reading = csv.ReadOptions(column_names=names, block_size=len(block))
        try:
            table = csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            raise HeadraceError(f"Athena's result {location} cannot be read: {shorten(str(error), 300)}") from None
        for batch in table.slice(header_rows).to_batches(batch_rows):
            if batch.num_rows:
                yield [column.to_pylist() for column in batch.columns]
        header_rows = 0


def texts_from_api(client: Any, execution: str, batch_rows: int) -> Iterator[Texts]:
    """Page through GetQueryResults, whose first row is the header."""
    pages = client.get_paginator("get_query_results").paginate(QueryExecutionId=execution)
    rows = islice(chain.from_iterable(page["ResultSet"]["Rows"] for page in pages), 1, None)
    while batch := [row["Data"] for row in islice(rows, batch_rows)]:
        yield [[cell.get("VarCharValue") for cell in column] for column in zip(*batch, strict=True)]


def typed_rows(columns: list[dict[str, Any]], texts: Texts) -> Rows:
    """Turn each column's texts into the values of its type. `columns` is Athena's ColumnInfo."""
    cells = [_typed(column, column_texts) for column, column_texts in zip(columns, texts, strict=True)]
    return Rows([column["Name"] for column in columns], cells)


def _whole_rows(location: str) -> Iterator[bytes]:
    """Give a CSV file in blocks that each end with a row. Arrow's own streaming refuses a row longer than a block."""
    file = BucketPath.parse(location)
    entry = file.find_entry()
    if entry is None:
        raise HeadraceError(f"Athena's result {location} does not exist.")
    pending = b""
    for start in range(0, entry.size, _READ_BYTES):
        pending += read_range(file.at(entry), start, _READ_BYTES)
        end = _end_of_last_row(pending)
        if end:
            yield pending[:end]
            pending = pending[end:]
    if pending:
        yield pending


def _end_of_last_row(text: bytes) -> int:
    """Find the position after the last line break outside quotes, or 0."""
    end = text.rfind(b"\n") + 1
    quotes = text.count(b'"', 0, end)
    while quotes % 2:
        earlier_end = text.rfind(b"\n", 0, end - 1) + 1
        quotes -= text.count(b'"', earlier_end, end)
        end = earlier_end
    return end


def _typed(column: dict[str, Any], texts: list[str | None]) -> list[Any]:
    parse = _PARSERS.get(column["Type"].lower().partition("(")[0])
    if parse is None:
        return texts
    try:
        return [None if text is None else parse(text) for text in texts]
    except (ValueError, ArithmeticError, KeyError) as error:
        raise HeadraceError(
            f"column '{column['Name']}' holds a {column['Type']} that cannot be read ({error}). Cast that column to "
            "varchar in the query."
        ) from None


def _timestamp(text: str) -> datetime:
    """Read a time such as 2027-03-01 06:00:00.000, after which may come Europe/Berlin or +01:00."""
    day, clock, *zone = text.split(" ")
    if zone and zone[0][0] not in "+-":
        return datetime.fromisoformat(f"{day}T{clock}").replace(tzinfo=ZoneInfo(zone[0]))
    return datetime.fromisoformat(f"{day}T{clock}{''.join(zone)}")


def _days_to_seconds(text: str) -> timedelta:
    """Read an interval such as -2 03:04:05.678, whose sign is that of the whole."""
    days, clock = text.removeprefix("-").split(" ")
    hours, minutes, seconds = clock.split(":")
    length = timedelta(days=int(days), hours=int(hours), minutes=int(minutes), seconds=float(seconds))
    return -length if text.startswith("-") else length


def _years_to_months(text: str) -> timedelta:
    """Read an interval such as 1-2, with a year of 365 days and a month of 30, as for PostgreSQL."""
    years, months = text.removeprefix("-").split("-")
    length = timedelta(days=365 * int(years) + 30 * int(months))
    return -length if text.startswith("-") else length


# Any other type stays text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "integer", "bigint"), int),
    **dict.fromkeys(("float", "real", "double"), float),
    **dict.fromkeys(("timestamp", "timestamp with time zone"), _timestamp),
    "decimal": Decimal,
    "boolean": {"true": True, "false": False}.__getitem__,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "varbinary": bytes.fromhex,
    "interval day to second": _days_to_seconds,
    "interval year to month": _years_to_months,
}
