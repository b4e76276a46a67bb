from typing import Any, NamedTuple

from headrace.graph.artifacts import File, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Database, Location, Sql

from ..common import Variable


class Queried(NamedTuple):
    rows: int
    columns: list[str]


@component(cache=False)
def query_table(
    database: Database,
    table: Output[File],
    sql: Sql | None = None,
    sql_file: Input[File] | None = None,
    values: dict[str, Any] = {},
    password_variable: Variable | None = None,
    workgroup: str | None = None,
    results: Location | None = None,
    catalog: str | None = None,
    region: str | None = None,
) -> Queried:
    """Stream the result of a query to a Parquet file, from a SQL database or from Athena.

    The query only reads, and it runs every time. A result without rows is an error.

    Args:
        database: postgresql://USER@HOST/NAME, mysql://USER@HOST/NAME, sqlite:///FILE, athena://NAME, or another
            SQLAlchemy URL whose driver is installed. It must not hold a password.
        table: The result, as Parquet.
        sql: One SELECT statement, with :name wherever a value goes.
        sql_file: A file that holds the statement, in place of `sql`.
        values: What each :name stands for. They are bound, and never pasted into the query. A list goes after IN.
        password_variable: The environment variable that holds the password. The step's `secrets` fills it.
        workgroup: For Athena. By default, primary.
        results: For Athena, the s3:// prefix that it writes results under. By default, the workgroup's.
        catalog: For Athena. By default, AwsDataCatalog.
        region: For Athena. By default the AWS SDK's own.

    Returns:
        rows: How many were written.
        columns: Their names, in order.
    """
    from .athena import AthenaSettings
    from .work import write_query

    athena = AthenaSettings(workgroup, results, catalog, region)
    return Queried(*write_query(database, table, sql, sql_file, values, password_variable, athena))
