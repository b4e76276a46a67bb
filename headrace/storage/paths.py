"""Paths on a disk or in a bucket.

A *location* is what a user writes: `data/churn.csv` or `s3://bucket/churn.csv`. `as_path` turns it into an `AnyPath`,
which is a `Path` or a `BucketPath`. Both have `/`, `name`, `suffix`, `parent`, `is_file`, `is_dir`, `open` and
`read_bytes`. What `Path` has no method for is a function here that takes either:

    folder = as_path("s3://bucket/results")
    write_file(folder / "note.txt", b"hello")
    read_range(folder / "note.txt", 1, 3)  # b"ell"
    delete_folder(folder)
"""

import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from headrace import plugins
from headrace.errors import HeadraceError
from headrace.storage.store import Entry, Store, in_parallel

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)
_USER_AND_PASSWORD = re.compile(r"[^:]+://[^/:]+:[^@]+@")
_SIGNED = re.compile(r"\?(.*&)?(sig|signature|x-amz-\w+|awsaccesskeyid)=", re.IGNORECASE)
_BUFFER_BYTES = 64 << 10
_MOST_HEAD_BYTES = 4 << 20


@dataclass(frozen=True)
class BucketPath:
    """An object or a prefix in a bucket, which is read as a `Path` is.

    It is not `os.PathLike`, so nothing can take it for a local file.

    Attributes:
        scheme: The name of its store, such as `s3`.
        bucket: The bucket, or on Azure the container.
        key: All that follows the bucket's name and a slash.
        entry: The object as it was listed, if it was. Reading then needs no look-up, and fails if it has changed.
        head: The object's first bytes, as far as they were read, if this path came from `buffered`.
    """

    scheme: str
    bucket: str
    key: str
    entry: Entry | None = field(default=None, compare=False)
    head: bytearray | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, uri: str) -> "BucketPath":
        """Return the path that a URI names. Raise if no store can open it, or if it holds credentials."""
        match = _URI.fullmatch(uri)
        assert match
        scheme, bucket, key = match.groups()
        refuse_credentials(uri)
        if not has_store(uri):
            hint = " Write it as s3://." if scheme.lower() in ("s3a", "s3n", "minio") else ""
            raise HeadraceError(f"{scheme}:// is not supported. A location is a local path, {schemes()}.{hint}")
        if not bucket:
            raise HeadraceError(f"{uri} names no bucket or container.")
        return cls(scheme.lower(), bucket, key)

    # As a Path has them.

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    def __truediv__(self, name: str | PurePosixPath | Path) -> "BucketPath":
        return BucketPath(self.scheme, self.bucket, self.prefix + str(name))

    @property
    def name(self) -> str:
        """The last part of the key, or the bucket's name if the key is empty."""
        return PurePosixPath(self.key).name or self.bucket

    @property
    def suffix(self) -> str:
        """The name's extension, with its dot."""
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "BucketPath":
        """The prefix that this path lies in."""
        return BucketPath(self.scheme, self.bucket, self.key.rstrip("/").rpartition("/")[0])

    def is_file(self) -> bool:
        """Whether an object has this key."""
        return self.find_entry() is not None

    def is_dir(self) -> bool:
        """Whether any object lies below this path."""
        return any(self.store.list(self.prefix))

    def open(self, mode: str = "rb") -> BinaryIO:
        """Open the object for reading. Only the ranges that are read are fetched."""
        return io.BufferedReader(_ObjectReader(self.buffered()), _BUFFER_BYTES)

    def read_bytes(self) -> bytes:
        """Return the object's whole content."""
        entry = self.existing_entry()
        return self.store.read(entry, 0, entry.size) if entry.size else b""

    # Only in a bucket.

    @property
    def prefix(self) -> str:
        """What the keys below this path start with. Its slash keeps data/a from matching data/ab."""
        return self.key.rstrip("/") + "/" if self.key.strip("/") else ""

    @property
    def store(self) -> Store:
        """The bucket's client."""
        # A client must not cross a fork, and reads its settings once.
        return _open_store(self.scheme, self.bucket, os.getpid(), tuple(sorted(self.settings.items())))

    @property
    def variables(self) -> tuple[str, ...]:
        """The prefixes of the environment variables that the store reads."""
        return _store_type(self.scheme).variables

    @property
    def settings(self) -> dict[str, str]:
        """The environment variables of this process that the store reads."""
        variables = self.variables
        return {name: value for name, value in os.environ.items() if name.startswith(variables)}

    def find_entry(self) -> Entry | None:
        """Return the object's size and version, or None if no object has this key."""
        if self.entry:
            return self.entry
        if not self.key or self.key.endswith("/"):
            return None
        return self.store.stat(self.key)

    def existing_entry(self) -> Entry:
        """Return the object's size and version, or raise if no object has this key."""
        entry = self.find_entry()
        if entry is None:
            raise HeadraceError(f"{self} does not exist.")
        return entry

    def at(self, entry: Entry) -> "BucketPath":
        """Return the path of an object that was listed in the same bucket."""
        return BucketPath(self.scheme, self.bucket, entry.key, entry)

    def buffered(self) -> "BucketPath":
        """Return a path that fetches the object's first bytes only once, for a reader that opens it several times."""
        if self.head is not None:
            return self
        return replace(self, entry=self.existing_entry(), head=bytearray())


AnyPath = Path | BucketPath


# Locations


def as_path(location: str | os.PathLike[str] | BucketPath) -> AnyPath:
    """Return a `BucketPath` for a URI, and a `Path` for any other location."""
    if isinstance(location, BucketPath):
        return location
    if is_remote(location):
        return BucketPath.parse(str(location))
    return Path(location)


def is_remote(location: str | os.PathLike[str]) -> bool:
    """Whether a location is a URI, of any scheme."""
    return isinstance(location, str) and _URI.fullmatch(location) is not None


def has_store(location: str) -> bool:
    """Whether a location is a URI for whose scheme a store is installed."""
    return is_remote(location) and location.partition("://")[0].lower() in plugins.installed("stores")


def schemes() -> str:
    """List the schemes that have a store, for a message: `s3:// or gs:// or az://`."""
    return " or ".join(f"{scheme}://" for scheme in sorted(plugins.installed("stores"), reverse=True))


def refuse_credentials(text: str) -> None:
    """Raise if a text is a location with a secret in it, which the history and logs would then record."""
    if (_USER_AND_PASSWORD.match(text) or _SIGNED.search(text)) and has_store(text):
        raise HeadraceError(
            f"a {text.partition(':')[0]}:// location must not hold credentials. Give them through the cloud's "
            "usual environment variables, files or roles."
        )


# Reading and writing


def size_of(file: AnyPath) -> int:
    """Return a file's size in bytes."""
    if isinstance(file, BucketPath):
        return file.existing_entry().size
    return file.stat().st_size


def read_range(file: AnyPath, start: int, length: int) -> bytes:
    """Return `length` bytes of a file from `start` on, or fewer where the file ends."""
    if isinstance(file, BucketPath):
        return _ObjectReader(file).read_range(start, length)
    try:
        with file.open("rb") as opened:
            opened.seek(start)
            return opened.read(length)
    except OSError as error:
        raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None


def child_names(folder: AnyPath) -> list[str]:
    """Return the names of the files and folders directly in a folder. One that does not exist has none."""
    if isinstance(folder, BucketPath):
        below = (entry.key.removeprefix(folder.prefix) for entry in folder.store.list(folder.prefix))
        return list({name.partition("/")[0] for name in below})
    return os.listdir(folder) if folder.is_dir() else []


@contextmanager
def writing(file: AnyPath) -> Iterator[IO[bytes]]:
    """Open a file for writing. It appears whole or not at all, so work that is repeated can write it again."""
    if isinstance(file, BucketPath):
        with tempfile.NamedTemporaryFile() as local:
            yield local.file
            local.flush()
            file.store.upload(Path(local.name), file.key)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as opened:
            yield opened
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_file(file: AnyPath, *contents: bytes | memoryview) -> None:
    """Write the contents end to end into a file, which appears whole or not at all."""
    with writing(file) as opened:
        opened.writelines(contents)


def delete_folder(folder: AnyPath) -> None:
    """Delete a scratch folder with all that it holds, if it exists."""
    if isinstance(folder, BucketPath):
        store = folder.store
        keys = [entry.key for entry in store.list(folder.prefix)]
        in_parallel(store.delete, keys, "deleting scratch files")
    else:
        shutil.rmtree(folder, ignore_errors=True)


def _store_type(scheme: str) -> type[Store]:
    store_type: type[Store] = plugins.load("stores", scheme, f"{scheme}://")
    return store_type


@cache
def _open_store(scheme: str, bucket: str, process: int, settings: object) -> Store:
    """Make a bucket's client. `process` and `settings` serve only as part of the cache's key."""
    return _store_type(scheme)(bucket)


class _ObjectReader(io.RawIOBase):
    """An object as a seekable file."""

    def __init__(self, file: BucketPath) -> None:
        self._store = file.store
        self._entry = file.existing_entry()
        self._head = file.head
        self._position = 0

    def read_range(self, start: int, length: int) -> bytes:
        end = min(start + length, self._entry.size)
        if start >= end:
            return b""
        head = self._head
        if head is None or start > len(head) or end > _MOST_HEAD_BYTES:
            return self._store.read(self._entry, start, end - start)
        known = len(head)
        if end > known:
            head[known:end] = self._store.read(self._entry, known, end - known)
        return bytes(head[start:end])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._entry.size}
        self._position = origins[whence] + offset
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._entry.size - self._position)) or b""

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        content = self.read_range(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
