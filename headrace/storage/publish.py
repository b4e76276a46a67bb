"""Putting a finished artifact where the user wants it, on disk or in a bucket.

A folder cannot be replaced in one move there. So a marker lies in it while it is written, the old
manifest goes first and the new one comes last. Nothing is deleted but the old artifact's own files.
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from headrace.errors import HeadraceError
from headrace.storage.locations import Remote, is_remote
from headrace.storage.manifest import EMPTY, INCOMPLETE, MANIFEST, MANIFEST_COPY
from headrace.storage.retries import in_parallel


def publish(source: Path, target: str, move: bool = False, companions: str = "") -> str:
    """Returns where it went. A file goes inside a target that is a folder or ends in a slash.

    The files in or below its folder whose extension is `companions` go first, to the same places beside it.
    """
    remote = Remote.parse(target) if is_remote(target) else None
    if source.is_file():
        if target.endswith("/") or (not remote.key if remote else Path(target).is_dir()):
            target = f"{target.rstrip('/')}/{source.name}"
        if companions:
            beside = target.rpartition("/")[0] if "/" in target else "."
            files = [path for path in source.parent.rglob("*") if path.suffix.lower() == companions and path.is_file()]
            in_parallel(
                lambda path: publish(path, f"{beside}/{path.relative_to(source.parent).as_posix()}", move),
                files,
                "writing outputs",
            )
        if remote:
            remote.store.upload(source, Remote.parse(target).key)
        else:
            _place(source, Path(target), move)
    else:
        _publish_folder(source, _Prefix(remote) if remote else _Folder(Path(target), move))
    return target


@contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise HeadraceError(
            f"user {os.getuid()} may not write to {folder}. Where a platform mounts folders that only root can "
            "write, as SageMaker does, use the image whose tag ends in -root."
        ) from None


def _publish_folder(source: Path, target: "_Folder | _Prefix") -> None:
    names = sorted(path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file())
    manifests = [name for name in names if PurePosixPath(name).name in (MANIFEST, MANIFEST_COPY)]
    delivered = _own_files((source / MANIFEST).read_bytes()) if MANIFEST in names else set()
    stale = _own_files(target.read(MANIFEST)) - set(names) - delivered
    with tempfile.NamedTemporaryFile() as marker:
        target.mark(Path(marker.name))
        if names or isinstance(target, _Folder):
            target.delete(EMPTY)
        else:
            target.put(Path(marker.name), EMPTY)
    for name in [*manifests, *sorted(stale)]:
        target.delete(name)
    if isinstance(target, _Folder):
        target.prune({PurePosixPath(name).parent for name in stale})
    in_parallel(lambda name: target.put(source / name, name), set(names) - set(manifests), "writing outputs")
    for name in sorted(manifests, key=lambda each: each == MANIFEST):
        target.put(source / name, name)
    target.delete(INCOMPLETE)


def _own_files(manifest: bytes | None) -> set[str]:
    with suppress(ValueError, KeyError, TypeError):
        content = json.loads(manifest or b"")
        if "headrace" in content:
            return {name for name in content["files"] if not name.startswith("/") and ".." not in name.split("/")}
    return set()


def _place(source: Path, target: Path, move: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if move and not source.is_symlink():  # platforms upload no links
            source.replace(target)
            return
    except OSError as error:
        if error.errno != errno.EXDEV:  # another mount, which takes a copy
            raise
    partial = target.with_name(f".{target.name}.partial")
    try:
        shutil.copyfile(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class _Folder:
    def __init__(self, root: Path, move: bool) -> None:
        self._root = root
        self._move = move

    def read(self, name: str) -> bytes | None:
        return (self._root / name).read_bytes() if (self._root / name).is_file() else None

    def mark(self, marker: Path) -> None:
        _place(marker, self._root / INCOMPLETE, move=False)

    def put(self, source: Path, name: str) -> None:
        self.delete(name)  # ext4 waits for the disk when a rename replaces a file
        _place(source, self._root / name, self._move)

    def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def prune(self, folders: Iterable[PurePosixPath]) -> None:
        """Those that are empty now, as an old dataset's shards are."""
        for folder in (each for each in folders if len(each.parts) > 1):
            with suppress(OSError):
                (self._root / folder).rmdir()


class _Prefix:
    def __init__(self, remote: Remote) -> None:
        self._store = remote.store
        self._folder = remote.folder

    def read(self, name: str) -> bytes | None:
        entry = self._store.stat(self._folder + name)
        return self._store.read(entry, 0, entry.size) if entry and entry.size else None

    def mark(self, marker: Path) -> None:
        self.put(marker, INCOMPLETE)

    def put(self, source: Path, name: str) -> None:
        self._store.upload(source, self._folder + name)

    def delete(self, name: str) -> None:
        if self._store.stat(self._folder + name):
            self._store.delete(self._folder + name)
