"""Bringing what a remote step left on its platform to this machine, as the step wrote it."""

import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, shorten
from headrace.runtime.plan import ONE_FILE
from headrace.runtime.records import Download
from headrace.storage.files import FOLDER_MARK
from headrace.storage.manifest import EMPTY, INCOMPLETE
from headrace.storage.paths import BucketPath
from headrace.storage.store import Entry, Store, in_parallel

_PART_BYTES = 8 << 20
_opening = threading.Lock()


def from_bucket(uri: str, extension: str = "") -> Download:
    """Make the function that downloads the artifact at a URI. A lone file gets the `extension`."""
    return lambda folder: from_store(lambda: store_of(uri), BucketPath.parse(uri).key, extension)(folder)


def from_store(open_store: Callable[[], Store], key: str, extension: str = "") -> Download:
    """Make the function that downloads all that lies under a key, or one object, which gets the `extension`."""

    def download(folder: Path) -> Path:
        store = open_store()
        prefix = key.rstrip("/") + "/"
        entries = {
            entry.key.removeprefix(prefix): entry
            for entry in store.list(prefix)
            if not entry.key.endswith(("/", FOLDER_MARK))
        }
        if entries:
            _copy(store, {inside(folder / "output", name): entry for name, entry in entries.items()})
            return as_written(folder / "output")
        entry = store.stat(key.rstrip("/"))
        if not entry:
            raise HeadraceError("nothing is stored there any more.")
        path = folder / f"output{extension}"
        _copy(store, {path: entry})
        return path

    return download


def store_of(uri: str) -> Store:
    """Open a URI's store once, however many threads ask at the same moment, since each client takes long to make."""
    with _opening:
        return BucketPath.parse(uri).store


def inside(folder: Path, name: str) -> Path:
    """Give the path in a folder for a file that the platform names, and refuse a name that would lead out of it."""
    if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
        raise HeadraceError(f"the platform names a file '{shorten(name)}', which would not lie in the output's folder.")
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def as_written(path: Path) -> Path:
    """Remove the marks by which a file or an empty folder crosses a platform, and return the artifact's path."""
    if not path.is_dir():
        return path
    if (path / INCOMPLETE).exists():
        raise HeadraceError("it was not written whole, or is still being written.")
    (path / EMPTY).unlink(missing_ok=True)
    if (path / ONE_FILE).is_file():
        (path / ONE_FILE).unlink()
        held = os.listdir(path)
        if len(held) == 1:
            return path / held[0]
    return path


def read_object(store: Store, key: str) -> bytes:
    """Read the whole of one object."""
    entry = store.stat(key)
    if not entry:
        raise HeadraceError(f"{key} is not in the bucket.")
    return store.read(entry, 0, entry.size) if entry.size else b""


def as_values(content: bytes) -> dict[str, Any]:
    """Read the content of the file in which a step left its values."""
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError):
        raise HeadraceError("the file of its values is not a JSON object.") from None


def _copy(store: Store, entries: dict[Path, Entry]) -> None:
    def copy(part: tuple[Path, int]) -> None:
        path, start = part
        content = store.read(entries[path], start, min(_PART_BYTES, entries[path].size - start))
        with path.open("r+b") as file:
            file.seek(start)
            file.write(content)

    for path in entries:
        path.write_bytes(b"")
    parts = [(path, start) for path, entry in entries.items() for start in range(0, entry.size, _PART_BYTES)]
    in_parallel(copy, parts, "downloading")
