"""Running a query with the reader for its database, and writing its rows to a Parquet file."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, count, listing, require
from headrace.graph.values import check_url

from ..common import read_secret
from . import athena
from .result import ResultBatch, write_result
from .statement import Statement, prepare


def write_query(
    database: str,
    table: Path,
    sql: str | None,
    sql_file: Path | None,
    values: dict[str, Any],
    password_variable: str | None,
    settings: athena.AthenaSettings,
) -> tuple[int, list[str]]:
    """Do the work of `query_table`, and return the number of rows and the columns' names."""
    try:
        check_url(database)  # for a caller in Python, whose arguments no runner has checked
    except ValueError as error:
        raise HeadraceError(f"`database` {error}") from None
    scheme = database.partition("://")[0].partition("+")[0]
    backend = "postgresql" if scheme == "postgres" else scheme
    statement = prepare(_read_query(sql, sql_file), values, backend)
    with closing(_reader(database, backend, statement, password_variable, settings)) as batches:
        rows, names = write_result(batches, table)
    if not rows:
        given = f", with {listing(f'{name} = {value!r}' for name, value in values.items())}" if values else ""
        raise HeadraceError(f"the query gave no rows{given}.")
    events.summarize(f"{count(rows, 'row')}, {count(len(names), 'column')}")
    return rows, names


def _read_query(sql: str | None, sql_file: Path | None) -> str:
    if sql_file is None and sql is not None:
        return sql
    if sql_file is None or sql is not None:
        raise HeadraceError(f"give the query as `sql` or as `sql_file`{', and not both' if sql_file else ''}.")
    try:
        return sql_file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise HeadraceError(f"{sql_file.name} is not UTF-8 text. Save it as UTF-8.") from None


def _reader(
    database: str, backend: str, statement: Statement, password_variable: str | None, settings: athena.AthenaSettings
) -> Generator[ResultBatch, None, None]:
    if password_variable and backend in ("athena", "sqlite"):
        raise HeadraceError(f"{backend}:// takes no password, so leave `password_variable` out.")
    if backend == "athena":
        require("awswrangler", "athena://")
        return athena.read_rows(database, statement, settings)
    given = [name for name, value in vars(settings).items() if value]
    if given:
        raise HeadraceError(f"`{given[0]}` is a setting of Athena, and `database` is not athena://NAME.")
    require("sqlalchemy", f"{backend}://")
    from . import databases

    return databases.read_rows(database, statement, read_secret(password_variable) if password_variable else None)
