"""Reading a query's rows from a SQL database, through SQLAlchemy."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from headrace.errors import HeadraceError, require, shorten
from headrace.graph.values import database_file

from .cancelling import cancelling
from .result import ResultBatch
from .statement import Statement

_DRIVERS = {"postgresql": "psycopg", "mysql": "pymysql", "mariadb": "pymysql"}
_BATCH_ROWS = 20_000
_BATCH_CELLS = 400_000
_CHUNK_ROWS = 1_000
# For each database, a query whose answer is the command that cancels this connection's statement. Behind a pooler,
# PostgreSQL's process may be serving another client by then, so the transaction must still be the same.
_MYSQL_CANCEL = "SELECT CONCAT('KILL QUERY ', CONNECTION_ID())"
_CANCEL_COMMANDS = {
    "postgresql": (
        "SELECT 'SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = ' || pg_backend_pid() "
        "|| ' AND xact_start = ' || quote_literal(now()::text)"
    ),
    "mysql": _MYSQL_CANCEL,
    "mariadb": _MYSQL_CANCEL,
}
_COMPARES_BEFORE = re.compile(r"([<>=]|\b(between|and))[\s(]*$", re.IGNORECASE)
_COMPARES_AFTER = re.compile(r"\s*([<>=!]|(not\s+)?between\b)", re.IGNORECASE)
_TIME_WITH_ZONE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)")


def read_rows(database: str, statement: Statement, password: str | None) -> Generator[ResultBatch, None, None]:
    """Run the statement in a transaction that only reads, and yield its rows in batches."""
    engine = _engine(database, password)
    failure = f"cannot connect to {database.partition('?')[0]}"
    backend = engine.url.get_backend_name()
    statement = replace(statement, values=[_bindable(value, backend) for value in statement.values])
    _refuse_text_times(statement, backend)
    try:
        # The connection rolls back as it closes. A result waits for the rest of its rows, so it is cancelled first.
        with engine.connect() as connection, ExitStack() as cleanup:
            failure = "the query failed"
            _only_read(connection, backend)
            with _cancellable(connection, database, password):
                read = _streamed_batches if _can_stream(connection) else _fetched_batches
                batches = cleanup.enter_context(closing(read(connection, statement)))
                for batch in batches:  # noqa: UP028 (`yield from` would close the result before it is cancelled)
                    yield batch
    except Exception as error:  # a driver raises errors of any type, and any of them may quote the password
        raise HeadraceError(f"{failure}: {_reason(error, password)}") from None


def _can_stream(connection: sqlalchemy.Connection) -> bool:
    """Return whether the query can run as one plain statement, whose rows the driver hands over as they arrive.

    A time limit on statements would then also count the time that writing the rows takes. With a cursor, it holds for
    each batch, so a result of any size can be read.
    """
    if connection.dialect.driver != "psycopg":
        return False
    return bool(connection.exec_driver_sql("SHOW statement_timeout").scalar_one() == "0")


def _streamed_batches(connection: sqlalchemy.Connection, statement: Statement) -> Generator[ResultBatch, None, None]:
    """Read PostgreSQL's rows without declaring a cursor, since it never runs a cursor's query in parallel."""
    import psycopg

    style = connection.dialect.paramstyle
    rows_per_chunk = _CHUNK_ROWS if psycopg.capabilities.has_stream_chunked() else 1  # chunks need libpq 17
    cursor: Any = connection.connection.cursor()
    stream = cursor.stream(statement.text(style), statement.parameters(style), size=rows_per_chunk)
    with cursor, closing(stream):
        first_row = next(stream, None)
        if first_row is None:
            return
        names = [column.name for column in cursor.description]
        all_rows = chain([first_row], stream)
        yield from _batches(names, lambda size: list(islice(all_rows, size)))


def _fetched_batches(connection: sqlalchemy.Connection, statement: Statement) -> Generator[ResultBatch, None, None]:
    """Read the rows through a cursor that stays on the server, where the driver has one."""
    style = connection.dialect.paramstyle
    options = {"stream_results": True}
    with connection.exec_driver_sql(statement.text(style), statement.parameters(style), options) as result:
        yield from _batches(list(result.keys()), result.fetchmany)


def _batches(names: list[str], fetch: Callable[[int], Sequence[Any]]) -> Iterator[ResultBatch]:
    size = max(1, min(_BATCH_ROWS, _BATCH_CELLS // max(1, len(names))))
    while rows := fetch(size):
        yield ResultBatch(names, list(zip(*rows, strict=True)))


def _engine(database: str, password: str | None) -> sqlalchemy.Engine:
    try:
        url = sqlalchemy.make_url(re.sub(r"^postgres://", "postgresql://", database))
    except (ArgumentError, ValueError):
        raise HeadraceError("`database` is not a valid URL. Write it as SCHEME://USER@HOST:PORT/NAME.") from None
    driver = _DRIVERS.get(url.drivername)
    if driver:
        require(driver, f"{url.drivername}://")
        url = url.set(drivername=f"{url.drivername}+{driver}")
    file = database_file(database)
    if file and not Path(file).is_file():  # or SQLite would make an empty one
        raise HeadraceError(f"the database {file} does not exist.")
    options: dict[str, Any] = {"poolclass": sqlalchemy.NullPool}
    if url.drivername == "postgresql+psycopg":  # JSON stays the text that it is
        options["json_deserializer"] = lambda text: text if isinstance(text, str) else bytes(text).decode()
    if password and url.drivername.endswith("+pymysql"):  # which would encode text as Latin-1
        options["connect_args"] = {"password": password.encode()}
    try:
        return sqlalchemy.create_engine(url.set(password=password), **options)
    except (NoSuchModuleError, ImportError) as error:
        raise HeadraceError(
            f"no driver for {url.drivername}:// is installed ({error}). Install its package for SQLAlchemy."
        ) from None
    except Exception as error:
        raise HeadraceError(f"`database` cannot be used: {_reason(error, password)}") from None


def _only_read(connection: sqlalchemy.Connection, backend: str) -> None:
    if backend == "postgresql":
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
    elif backend in ("mysql", "mariadb"):
        connection.exec_driver_sql("SET time_zone = '+00:00'")  # it sends times without their zone
        connection.exec_driver_sql("START TRANSACTION READ ONLY")
    elif backend == "sqlite":
        connection.exec_driver_sql("PRAGMA query_only = ON")


@contextmanager
def _cancellable(connection: sqlalchemy.Connection, database: str, password: str | None) -> Iterator[None]:
    """These servers go on with a statement whose client has gone, unless another connection cancels it."""
    find_command = _CANCEL_COMMANDS.get(connection.dialect.name)
    if not find_command:
        yield
        return
    command = connection.exec_driver_sql(find_command).scalar_one()
    with cancelling() as query:
        query.started("the query", partial(_cancel, database, password, command))
        yield


def _cancel(database: str, password: str | None, command: str) -> None:
    try:
        with _engine(database, password).connect() as connection:
            connection.exec_driver_sql(command)
    except Exception as error:
        raise HeadraceError(_reason(error, password)) from None


def _bindable(value: Any, backend: str) -> Any:
    """Text is read as the type that it is compared with, but a column without a zone would ignore a time's offset."""
    if isinstance(value, list):
        return [_bindable(item, backend) for item in value]
    if backend == "sqlite" or not (isinstance(value, str) and _TIME_WITH_ZONE.fullmatch(value)):
        return value
    try:
        return datetime.fromisoformat(value).astimezone(UTC)
    except ValueError:
        return value


def _refuse_text_times(statement: Statement, backend: str) -> None:
    """SQLite has no type for times. As text, 06:00+02:00 comes after 05:00Z, and a T after any space."""
    if backend != "sqlite":
        return
    for before, value, after in zip(statement.pieces, statement.values, statement.pieces[1:], strict=False):
        is_compared = _COMPARES_BEFORE.search(before) or _COMPARES_AFTER.match(after)
        if is_compared and isinstance(value, str) and _TIME_WITH_ZONE.fullmatch(value):
            raise HeadraceError(
                f"SQLite would compare {value} as text, letter by letter. To compare times, write "
                "datetime(COLUMN) < datetime(:name). To compare text, write CAST(:name AS TEXT)."
            )


def _reason(error: Exception, password: str | None) -> str:
    cause = getattr(error, "orig", None) or error
    # PostgreSQL's full text quotes the statement as it was sent, which is not as the user wrote it.
    details = getattr(cause, "diag", None)
    parts = [getattr(details, name, None) for name in ("message_primary", "message_hint")]
    text = ". ".join(filter(None, parts)) or str(cause) or type(cause).__name__
    return shorten(" ".join((text.replace(password, "***") if password else text).split()), 600)
