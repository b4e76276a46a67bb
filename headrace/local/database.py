"""A versioned SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from headrace.errors import HeadraceError


@contextmanager
def connect(path: Path, schema: str, newest: int) -> Iterator[sqlite3.Connection]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > newest:
                raise HeadraceError(
                    f"{path} has format version {version}, and this Headrace reads up to version {newest}. "
                    "Upgrade Headrace."
                )
            if version == 0:
                connection.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {newest}; COMMIT;")
            yield connection
    except sqlite3.Error as error:
        raise HeadraceError(f"cannot use {path}: {error}.") from error
