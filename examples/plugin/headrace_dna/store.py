"""The store: sqlite://NAME/KEY is a row in the file NAME.sqlite, in the folder that SQLITE_STORE_FOLDER names."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from headrace import HeadraceError
from headrace.extensions import Entry

_ENTRIES = "SELECT key, length(content), version FROM objects"


class SqliteStore:
    variables = ("SQLITE_STORE_",)

    def __init__(self, bucket: str) -> None:
        if not (folder := os.environ.get("SQLITE_STORE_FOLDER")):
            raise HeadraceError("sqlite:// needs the variable SQLITE_STORE_FOLDER.")
        self._path = Path(folder, f"{bucket}.sqlite")
        with self._connected() as database:
            database.execute("CREATE TABLE IF NOT EXISTS objects (key TEXT PRIMARY KEY, content BLOB, version TEXT)")

    def stat(self, key: str) -> Entry | None:
        with self._connected() as database:
            row = database.execute(f"{_ENTRIES} WHERE key = ?", [key]).fetchone()
        return Entry(*row) if row else None

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._connected() as database:
            rows = database.execute(f"{_ENTRIES} WHERE substr(key, 1, ?) = ? ORDER BY key", [len(prefix), prefix])
            return iter([Entry(*row) for row in rows])

    def read(self, entry: Entry, start: int, length: int) -> bytes:
        with self._connected() as database:
            query = "SELECT substr(content, ?, ?) FROM objects WHERE key = ? AND version = ?"
            row = database.execute(query, [start + 1, length, entry.key, entry.version]).fetchone()
        if row is None:
            raise HeadraceError(f"{entry.key} changed while it was being read.")
        return bytes(row[0] or b"")

    def upload(self, path: Path, key: str) -> None:
        self._insert("INSERT OR REPLACE", key, path.read_bytes())

    def create(self, content: bytes, key: str) -> bool:
        return self._insert("INSERT OR IGNORE", key, content)

    def delete(self, key: str) -> None:
        with self._connected() as database:
            database.execute("DELETE FROM objects WHERE key = ?", [key])

    def _insert(self, verb: str, key: str, content: bytes) -> bool:
        with self._connected() as database:
            row = [key, content, hashlib.sha256(content).hexdigest()]
            return database.execute(f"{verb} INTO objects VALUES (?, ?, ?)", row).rowcount == 1

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A connection for each call, since Headrace transfers from several threads."""
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise HeadraceError(f"cannot use {self._path}: {error}.") from None
