"""A query's rows from Athena, through awswrangler."""

import math
import os
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.result_writer import Rows
from headrace.storage.store import S3_KMS_KEY, without_secrets
from headrace.storage.wrangler import import_awswrangler

from .cancelling import cancelling
from .statement import Statement

_BATCH_ROWS = 20_000
_LONGEST_VALUE = 1_024


@dataclass(frozen=True)
class AthenaSettings:
    workgroup: str | None
    results: str | None
    catalog: str | None
    region: str | None


def read_rows(database: str, statement: Statement, settings: AthenaSettings) -> Generator[Rows, None, None]:
    import boto3
    from botocore import exceptions

    awswrangler = import_awswrangler()
    name = database.removeprefix("athena://").rstrip("/")
    if not name or set(name) & set("/?@:"):
        raise HeadraceError("write Athena's database as athena://NAME, and its settings as inputs of the step.")
    if settings.results and not settings.results.startswith("s3://"):
        raise HeadraceError(f"`results` must be a prefix on s3://, not {settings.results}.")
    workgroup, key = settings.workgroup or "primary", os.environ.get(S3_KMS_KEY) or None
    try:
        session = boto3.Session(region_name=settings.region)
        client = session.client("athena")
        if not settings.results:
            _check_has_results(client, workgroup)
        with cancelling() as query:

            def watch(parsed: dict[str, Any], **_: Any) -> None:
                """awswrangler does not tell a query's id until it has ended, so it is taken from Athena's answer."""
                if execution := parsed.get("QueryExecutionId"):
                    query.started(f"the query {execution}", partial(_stop_query, session.region_name, execution))

            session.events.register("after-call.athena.StartQueryExecution", watch)
            frames = awswrangler.athena.read_sql_query(  # which returns once the query has ended
                statement.text("qmark"),
                name,
                params=[_literal(each) for each in statement.values],
                paramstyle="qmark",
                ctas_approach=False,  # which would need the right to create tables
                chunksize=_BATCH_ROWS,
                workgroup=workgroup,
                s3_output=settings.results,
                data_source=settings.catalog,
                encryption=key and "SSE_KMS",
                kms_key=key,
                boto3_session=session,
            )
        columns: list[dict[str, str]] = []
        for frame in (each for each in frames if len(each)):
            # pandas renames a column whose name is repeated, so the names are Athena's own.
            columns = columns or _columns(client, frame.query_metadata["QueryExecutionId"])
            cells = [_cells(frame.iloc[:, at], column["Type"]) for at, column in enumerate(columns)]
            yield Rows([column["Name"] for column in columns], cells)
    except awswrangler.exceptions.UnsupportedType as error:
        raise HeadraceError(f"{error}. Cast that column to varchar in the query.") from None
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


def _check_has_results(client: Any, workgroup: str) -> None:
    """Or awswrangler would create a bucket."""
    found = client.get_work_group(WorkGroup=workgroup)["WorkGroup"]["Configuration"]
    is_managed = found.get("ManagedQueryResultsConfiguration", {}).get("Enabled")
    if not (is_managed or found.get("ResultConfiguration", {}).get("OutputLocation")):
        raise HeadraceError(f"Athena's workgroup '{workgroup}' has no place for results. Give `results`, on s3://.")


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


def _columns(client: Any, execution: str) -> list[dict[str, str]]:
    answer = client.get_query_results(QueryExecutionId=execution, MaxResults=1)
    return list(answer["ResultSet"]["ResultSetMetadata"]["ColumnInfo"])


def _cells(column: Any, kind: str) -> list[Any]:
    """Plain Python values, from what awswrangler made of Athena's CSV file."""
    absent = column.isna().tolist()
    cells = (column.astype(str) if kind in ("float", "real") else column).tolist()
    return [None if missing else _plain(cell, kind) for cell, missing in zip(cells, absent, strict=True)]


def _plain(cell: Any, kind: str) -> Any:
    if kind in ("float", "real"):  # by way of text, since widening would turn 0.1 into 0.10000000149
        return float(cell)
    if kind == "varbinary":
        return bytes.fromhex(cell.decode())
    if kind.startswith("timestamp"):
        return _time(cell) if isinstance(cell, str) else cell.to_pydatetime(warn=False)
    return cell


def _time(text: str) -> datetime:
    """One that pandas left as text, such as 2027-03-01 06:00:00.000 Europe/Berlin."""
    day, clock, *zone = text.split(" ")
    if zone and zone[0][0] not in "+-":
        return datetime.fromisoformat(f"{day}T{clock}").replace(tzinfo=ZoneInfo(zone[0]))
    return datetime.fromisoformat(f"{day}T{clock}{''.join(zone)}")
