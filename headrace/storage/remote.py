"""What a remote location holds, and bringing it here."""

import fcntl
import glob
import io
import json
import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from headrace.errors import HeadraceError
from headrace.storage.files import FOLDER_MARK, matches_glob
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.storage.locations import Remote
from headrace.storage.manifest import INCOMPLETE, SCRATCH
from headrace.storage.retries import in_parallel
from headrace.storage.store import Entry

_PART_BYTES = 8 << 20
_HEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class Listing:
    remote: Remote
    entries: dict[str, Entry]  # by name below the location, or for one object by its own name
    single: str | None  # the name of the object, if the location is one

    @property
    def identity(self) -> str:
        """As `fingerprint` is for files: the server's versions stand for the content."""
        named = sorted(self.entries.items())
        return fingerprint_bytes(
            repr([self.single, *((name, each.size, each.version) for name, each in named)]).encode()
        )


@dataclass(frozen=True)
class Replacement:
    """The content of a prefix's marker, while a new artifact is written over an old one."""

    copy: str  # the folder below the prefix that holds the new artifact whole
    stale: list[str]  # the old artifact's files that the new one lacks

    @classmethod
    def parse(cls, content: bytes) -> "Replacement | None":
        """None for an empty marker, which means that there is no copy."""
        return cls(**json.loads(content)) if content else None

    def dump(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def list_remote(uri: str, companions: str = "") -> Listing:
    """One object, a prefix or a glob. `companions` adds the objects of that extension beside and below one."""
    remote = Remote.parse(uri)
    key = remote.key
    entry = remote.store.stat(key) if key and not key.endswith("/") else None
    if entry and (entry.size or not any(remote.store.list(remote.folder))):  # or else it only marks a folder
        folder, name = key[: key.rfind("/") + 1], PurePosixPath(key).name
        beside = _below(remote, folder) if companions else {}
        return Listing(
            remote, {**{k: v for k, v in beside.items() if k.lower().endswith(companions)}, name: entry}, name
        )
    entries = _below(remote, remote.folder)
    if not entries and glob.has_magic(key):
        folder = key[: re.split(r"[*?\[]", key)[0].rfind("/") + 1]
        pattern = key[len(folder) :].rstrip("/").split("/")
        entries = {
            name: each for name, each in _below(remote, folder).items() if matches_glob(name.split("/"), pattern)
        }
    if not entries:
        raise HeadraceError(f"{uri} does not exist: no object has that name or lies under it.")
    if INCOMPLETE in entries:
        entries = _from_spare_copy(remote, entries)
    return Listing(remote, entries, None)


def _from_spare_copy(remote: Remote, entries: dict[str, Entry]) -> dict[str, Entry]:
    """What a prefix with a marker will hold, if its writer has left a whole copy of that."""
    marker = entries[INCOMPLETE]
    replacement = Replacement.parse(remote.store.read(marker, 0, marker.size) if marker.size else b"")
    copy = _below(remote, remote.folder + replacement.copy) if replacement else {}
    if not (replacement and copy):
        raise HeadraceError(f"{remote} was not written whole, or is still being written.")
    gone = {INCOMPLETE, *replacement.stale}
    return {name: entry for name, entry in entries.items() if name not in gone} | copy


def _below(remote: Remote, folder: str) -> dict[str, Entry]:
    entries = {each.key[len(folder) :].lstrip("/"): each for each in remote.store.list(folder) if each.key[-1] != "/"}
    if escaping := [name for name in entries if ".." in name.split("/")]:
        raise HeadraceError(f"{remote} holds an object whose name would lead out of its folder: {escaping[0]}")
    # Consoles and Hadoop mark a folder with an empty object: NAME/, NAME or NAME_$folder$.
    folders = {""} | {name[:slash] for name in entries for slash, letter in enumerate(name) if letter == "/"}
    if both := [name for name in folders & entries.keys() if entries[name].size]:
        raise HeadraceError(f"{remote} holds both an object and a folder named '{both[0]}'.")
    return {
        name: each
        for name, each in entries.items()
        if name not in folders and not name.endswith(FOLDER_MARK) and SCRATCH not in name.split("/")
    }


def download(listing: Listing, downloads: Path) -> Path:
    """Steps that share `downloads` share one copy, which appears whole or not at all."""
    place = downloads / listing.identity
    name = "" if listing.single else PurePosixPath(listing.remote.key).name
    name = name if name and not glob.has_magic(name) else "data"
    downloads.mkdir(parents=True, exist_ok=True)
    with place.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not place.exists():
            partial = place.with_suffix(".partial")
            try:
                _fetch(listing, partial / name)
                partial.rename(place)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return next(place.iterdir()) / (listing.single or "")


def _fetch(listing: Listing, folder: Path) -> None:
    store, parts = listing.remote.store, []
    for name, entry in listing.entries.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")
        parts += [(folder / name, entry, start) for start in range(0, entry.size, _PART_BYTES)]

    def fetch(part: tuple[Path, Entry, int]) -> None:
        path, entry, start = part
        content = store.read(entry, start, min(_PART_BYTES, entry.size - start))
        with path.open("r+b") as file:
            file.seek(start)
            file.write(content)

    in_parallel(fetch, parts, f"downloading {listing.remote}")


class RemoteFile:
    """One object that opens like a Path. Only the ranges that are read are fetched."""

    def __init__(self, remote: Remote, entry: Entry) -> None:
        self.name, self.suffix = PurePosixPath(entry.key).name, PurePosixPath(entry.key).suffix
        self.key, self.size = entry.key, entry.size
        self._store, self._entry = remote.store, entry
        self._head = b""  # readers open a file several times to see how it starts

    def open(self, mode: str = "rb") -> BinaryIO:
        return io.BufferedReader(_Ranges(self), _HEAD_BYTES)

    def read_range(self, start: int, length: int) -> bytes:
        end = min(start + length, self.size)
        if start >= end:
            return b""
        if start > len(self._head) or end > 64 * _HEAD_BYTES:
            return self._store.read(self._entry, start, end - start)
        if end > len(self._head):
            self._head += self._store.read(self._entry, len(self._head), end - len(self._head))
        return self._head[start:end]


class _Ranges(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._file.size - self._position)) or b""

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        content = self._file.read_range(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
