"""Running a query on Athena, through awswrangler."""

import math
import os
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.output import Rows
from headrace.storage.store import S3_KMS_KEY, without_secrets
from headrace.storage.wrangler import import_awswrangler

from .athena_results import texts_from_api, texts_from_file, typed_rows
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
            batches = texts_from_api(client, execution, _BATCH_ROWS)
        else:
            batches = texts_from_file(ended["ResultConfiguration"]["OutputLocation"], len(columns), _BATCH_ROWS)
        for texts in batches:
            yield typed_rows(columns, texts)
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
