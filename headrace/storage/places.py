"""A file or folder that is read and written where it lies, on a disk or in a bucket."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

from headrace.errors import HeadraceError
from headrace.storage.files import list_files, natural
from headrace.storage.locations import Remote, is_remote
from headrace.storage.remote import RemoteFile, list_remote
from headrace.storage.retries import in_parallel
from headrace.storage.store import Entry


@dataclass(frozen=True)
class BucketPath:
    """The part of `Path` that readers use. It is no path to the system, so nothing can take it for a local file."""

    remote: Remote
    entry: Entry | None = field(default=None, compare=False)  # from a listing: reading fails if the object changes

    def __str__(self) -> str:
        return str(self.remote)

    def __truediv__(self, name: str | PurePosixPath | Path) -> "BucketPath":
        return BucketPath(replace(self.remote, key=self.remote.folder + str(name)))

    @property
    def name(self) -> str:
        return PurePosixPath(self.remote.key).name or self.remote.bucket

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.remote.key).suffix

    @property
    def parent(self) -> "BucketPath":
        return BucketPath(replace(self.remote, key=self.remote.key.rstrip("/").rpartition("/")[0]))

    def is_file(self) -> bool:
        return self._find() is not None

    def is_dir(self) -> bool:
        return any(self.remote.store.list(self.remote.folder))

    def open(self, mode: str = "rb") -> BinaryIO:
        return self.file().open()

    def read_bytes(self) -> bytes:
        file = self.file()
        return file.read_range(0, file.size)

    def file(self) -> RemoteFile:
        if (entry := self._find()) is None:
            raise HeadraceError(f"{self} does not exist.")
        return RemoteFile(self.remote, entry)

    def _find(self) -> Entry | None:
        key = self.remote.key
        return self.entry or (self.remote.store.stat(key) if key and not key.endswith("/") else None)


Place = Path | BucketPath


def as_place(location: str | os.PathLike[str] | BucketPath) -> Place:
    if isinstance(location, BucketPath):
        return location
    return BucketPath(Remote.parse(str(location))) if is_remote(location) else Path(location)


def files_in(location: Place, companions: str = "") -> dict[str, Place]:
    """The files of a file, a folder or a glob, by their names below it, in natural order."""
    if isinstance(location, Path):
        root, paths = list_files(location)
        return {path.relative_to(root).as_posix(): path for path in paths}
    entries = list_remote(str(location), companions).entries
    return {
        name: BucketPath(replace(location.remote, key=entries[name].key), entries[name])
        for name in sorted(entries, key=natural)
    }


def size_of(file: Place) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.file().size


def read_range(file: Place, start: int, length: int) -> bytes:
    """Fewer bytes where the file ends."""
    if isinstance(file, BucketPath):
        return file.file().read_range(start, length)
    try:
        with file.open("rb") as opened:
            opened.seek(start)
            return opened.read(length)
    except OSError as error:
        raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None


@contextmanager
def writing(file: Place) -> Iterator[IO[bytes]]:
    """It appears whole or not at all, so that work which is repeated after a crash can write it again."""
    if isinstance(file, BucketPath):
        with tempfile.NamedTemporaryFile() as local:
            yield local.file
            local.flush()
            file.remote.store.upload(Path(local.name), file.remote.key)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as opened:
            yield opened
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_file(file: Place, *pieces: bytes | memoryview) -> None:
    with writing(file) as opened:
        opened.writelines(pieces)


def delete_folder(folder: Place) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    else:
        store = folder.remote.store
        in_parallel(store.delete, [each.key for each in store.list(folder.remote.folder)], "deleting scratch files")
