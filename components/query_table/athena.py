"""Running a query on Athena through awswrangler, and reading its rows.

The rows come from the query's CSV file or, where Athena keeps the results itself, from its API. Both give each cell as
text, or None for NULL, and Athena names each column's type.
"""

import math
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
from pyarrow import csv

from headrace.errors import HeadraceError, shorten
from headrace.storage.paths import BucketPath, read_range
from headrace.storage.store import S3_KMS_KEY, without_secrets

from .cancelling import cancelling
from .result import ResultBatch
from .statement import Statement

_BATCH_ROWS = 20_000
_LONGEST_VALUE = 1_024
_READ_BYTES = 8 << 20

_Texts = list[list[str | None]]  # by column


@dataclass(frozen=True)
class AthenaSettings:
    """The inputs of `query_table` that only Athena takes."""

    workgroup: str | None
    results: str | None
    catalog: str | None
    region: str | None


def read_rows(database: str, statement: Statement, settings: AthenaSettings) -> Generator[ResultBatch, None, None]:
    """Run the statement on Athena, wait for it to end, and yield its rows in batches."""
    import boto3
    from botocore import exceptions

    from headrace.storage.s3 import import_awswrangler

    awswrangler = import_awswrangler()
    name = database.removeprefix("athena://").rstrip("/")
    if not name or set(name) & set("/?@:"):
        raise HeadraceError("write Athena's database as athena://NAME, and its settings as inputs of the step.")
    if settings.results and not settings.results.startswith("s3://"):
        raise HeadraceError(f"`results` must be a prefix on s3://, not {settings.results}.")
    workgroup = settings.workgroup or "primary"
    key = os.environ.get(S3_KMS_KEY) or None
    try:
        session = boto3.Session(region_name=settings.region)
        client = session.client("athena")
        configuration = client.get_work_group(WorkGroup=workgroup)["WorkGroup"]["Configuration"]
        is_managed = configuration.get("ManagedQueryResultsConfiguration", {}).get("Enabled")
        has_location = configuration.get("ResultConfiguration", {}).get("OutputLocation")
        if not (settings.results or is_managed or has_location):  # or awswrangler would create a bucket
            raise HeadraceError(f"Athena's workgroup '{workgroup}' has no place for results. Give `results`, on s3://.")
        with cancelling() as query:
            execution = awswrangler.athena.start_query_execution(
                statement.text("qmark"),
                name,
                params=[_literal(value) for value in statement.values],
                paramstyle="qmark",
                workgroup=workgroup,
                s3_output=settings.results,
                data_source=settings.catalog,
                encryption=key and "SSE_KMS",
                kms_key=key,
                boto3_session=session,
            )
            query.started(f"the query {execution}", partial(_stop_query, session.region_name, execution))
            ended = awswrangler.athena.wait_query(execution, boto3_session=session)
        # awswrangler's own reader takes '' and 'NaN' for NULL, and refuses types such as uuid.
        first_row = client.get_query_results(QueryExecutionId=execution, MaxResults=1)
        columns = first_row["ResultSet"]["ResultSetMetadata"]["ColumnInfo"]
        if is_managed:
            batches = _texts_from_api(client, execution, _BATCH_ROWS)
        else:
            batches = _texts_from_file(ended["ResultConfiguration"]["OutputLocation"], len(columns), _BATCH_ROWS)
        for texts in batches:
            yield _typed_rows(columns, texts)
    except (awswrangler.exceptions.QueryFailed, awswrangler.exceptions.QueryCancelled) as error:
        raise HeadraceError(f"the query failed: {shorten(str(error), 600)}") from None
    except exceptions.NoRegionError:
        raise HeadraceError("Athena needs a region. Give `region`, or set AWS_DEFAULT_REGION.") from None
    except (exceptions.ClientError, exceptions.BotoCoreError) as error:
        raise HeadraceError(f"{database}: {shorten(without_secrets(str(error)), 600)}") from None


def _stop_query(region: str, execution: str) -> None:
    import boto3
    from botocore.config import Config

    impatient = Config(connect_timeout=5, read_timeout=5, retries={"total_max_attempts": 2})
    client = boto3.Session(region_name=region).client("athena", config=impatient)
    client.stop_query_execution(QueryExecutionId=execution)


def _literal(value: Any) -> str:
    """Athena reads each execution parameter as a SQL expression. In its strings, only a quote is special."""
    if isinstance(value, str):
        quoted = "'{}'".format(value.replace("'", "''"))
        if len(quoted) > _LONGEST_VALUE:
            raise HeadraceError(f"Athena takes values of up to {_LONGEST_VALUE:,} characters, not {shorten(quoted)}.")
        return quoted
    if isinstance(value, float) and not math.isfinite(value):
        raise HeadraceError(f"Athena cannot be given the value {value}.")
    return "NULL" if value is None else str(value).upper()


# Reading the result


def _texts_from_file(location: str, width: int, batch_rows: int) -> Iterator[_Texts]:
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


def _texts_from_api(client: Any, execution: str, batch_rows: int) -> Iterator[_Texts]:
    """Page through GetQueryResults, whose first row is the header."""
    pages = client.get_paginator("get_query_results").paginate(QueryExecutionId=execution)
    rows = islice(chain.from_iterable(page["ResultSet"]["Rows"] for page in pages), 1, None)
    while batch := [row["Data"] for row in islice(rows, batch_rows)]:
        yield [[cell.get("VarCharValue") for cell in column] for column in zip(*batch, strict=True)]


def _typed_rows(columns: list[dict[str, Any]], texts: _Texts) -> ResultBatch:
    """Turn each column's texts into the values of its type. `columns` is Athena's ColumnInfo."""
    cells = [_typed(column, column_texts) for column, column_texts in zip(columns, texts, strict=True)]
    return ResultBatch([column["Name"] for column in columns], cells)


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
