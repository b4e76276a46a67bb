"""Putting a finished artifact where the user wants it, on disk or in a bucket.

What is there already is replaced only once the new artifact has arrived whole. Nothing is deleted but the old
artifact's own files.
"""

import errno
import fcntl
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from headrace.errors import HeadraceError
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.storage.locations import Remote, is_remote
from headrace.storage.manifest import EMPTY, INCOMPLETE, MANIFEST, MANIFEST_COPY, SCRATCH
from headrace.storage.own_files import own_files
from headrace.storage.remote import Replacement
from headrace.storage.retries import in_parallel
from headrace.storage.store import NotFound
from headrace.storage.swapping import swap_folders

_SPARE_COPIES = f"{SCRATCH}/replacing/"


def publish(source: Path, target: str, move: bool = False, companions: str = "", is_shared: bool = False) -> str:
    """Returns where it went. A file goes inside a target that is a folder or ends in a slash.

    The files in or below its folder whose extension is `companions` go first, to the same places beside it.
    `is_shared` says that a local folder is more than the artifact's own, as a project's folder is.
    """
    if source.is_file():
        target = file_target(target, source.name)
        _publish_file(source, target, move, companions)
    elif is_remote(target):
        _publish_prefix(source, Remote.parse(target))
    else:
        _publish_folder(source, Path(os.path.realpath(target)), move, is_shared)
    return target


def file_target(target: str, name: str) -> str:
    """Where `publish` puts a file of this name."""
    is_folder = not Remote.parse(target).key if is_remote(target) else Path(target).is_dir()
    return f"{target.rstrip('/')}/{name}" if is_folder or target.endswith("/") else target


def staging_folder(target: str | None) -> tempfile.TemporaryDirectory[str]:
    """A scratch folder on the target's file system, which may be a mount point."""
    if target is None or is_remote(target):
        return tempfile.TemporaryDirectory(prefix="headrace-")
    folder = Path(target) if Path(target).is_dir() else Path(target).parent
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".partial-", dir=folder)


@contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise HeadraceError(
            f"user {os.getuid()} may not write to {folder}. Where a platform mounts folders that only root can "
            "write, as SageMaker does, use the image whose tag ends in -root."
        ) from None


def _publish_file(source: Path, target: str, move: bool, companions: str) -> None:
    beside = target.rpartition("/")[0] if "/" in target else "."
    others = {
        f"{beside}/{name}": source.parent / name
        for name in (_file_names(source.parent) if companions else ())
        if PurePosixPath(name).suffix.lower() == companions
    }
    if is_remote(target):
        store = Remote.parse(target).store
        in_parallel(lambda uri: store.upload(others[uri], Remote.parse(uri).key), others, "writing outputs")
        store.upload(source, Remote.parse(target).key)
    elif os.path.exists(target) and not os.path.isfile(target):  # a device or a pipe, such as /dev/null
        with source.open("rb") as content, open(target, "wb") as device:
            shutil.copyfileobj(content, device)
    else:
        sources = {Path(place): file for place, file in (others | {target: source}).items()}
        with _arrived_beside(sources, move) as partials:
            for place, partial in partials.items():
                partial.replace(place)


def _publish_folder(source: Path, target: Path, move: bool, is_shared: bool) -> None:
    """Build the new folder beside the old one, and let them change places in one step."""
    names = _file_names(source)
    manifest = target / MANIFEST
    stale = _stale_files(manifest.read_bytes() if manifest.is_file() else b"", source, names)
    stale = (stale | {EMPTY, INCOMPLETE}) - set(names)
    _refuse_clashes(target, names, stale)
    if is_shared or not _can_be_swapped(target):
        _write_in_place(source, target, names, stale, move)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with _folder_beside(target) as new:
        in_parallel(lambda name: _transfer(source / name, new / name, move), names, "writing outputs")
        if not swap_folders(new, target, stale | set(names)):
            _write_in_place(new, target, names, stale, move=True)


def _can_be_swapped(target: Path) -> bool:
    """A mount point cannot be renamed, and a shell would be left behind in its old working directory."""
    if not target.exists():
        return True
    is_fixed = os.path.ismount(target) or Path.cwd().is_relative_to(target)
    return not is_fixed and os.access(target.parent, os.W_OK) and not _holds_nothing(target)


def _holds_nothing(folder: Path) -> bool:
    """As the folder that a platform gives for an output, which must stay the very same folder."""
    return all(name.startswith(".") for name in os.listdir(folder))


@contextmanager
def _folder_beside(target: Path) -> Iterator[Path]:
    """An empty hidden folder. Writers take turns, so each can clear away what a killed one left."""
    start = f".{fingerprint_bytes(os.fsencode(target.name))[:8]}-"
    folder = target.with_name(f"{start}{secrets.token_hex(4)}.partial")
    lock = os.open(target.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every network file system locks folders
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in target.parent.glob(f"{start}*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _write_in_place(source: Path, target: Path, names: list[str], stale: set[str], move: bool) -> None:
    """Every file arrives under a hidden name first. While they are renamed, a marker keeps readers away."""
    target.mkdir(parents=True, exist_ok=True)
    with _arrived_beside({target / name: source / name for name in names}, move) as partials:
        (target / INCOMPLETE).touch()
        # ext4 waits for the disk when a rename replaces a file, so the old ones are deleted first.
        for name in [*reversed(names), *(stale - {INCOMPLETE})]:
            (target / name).unlink(missing_ok=True)
        for place, partial in partials.items():
            partial.rename(place)
    for name in stale:
        for folder in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):  # it still holds something
                (target / folder).rmdir()
    (target / INCOMPLETE).unlink()


def _refuse_clashes(target: Path, names: list[str], stale: set[str]) -> None:
    for name in names:
        if (target / name).is_dir():
            raise HeadraceError(f"{target / name} is a folder, and the output has a file of that name.")
    for folder in {parent for name in names for parent in PurePosixPath(name).parents}:
        if (target / folder).is_file() and str(folder) not in stale:
            raise HeadraceError(f"{target / folder} is a file, and the output has a folder of that name.")


@contextmanager
def _arrived_beside(sources: Mapping[Path, Path], move: bool) -> Iterator[dict[Path, Path]]:
    """Bring each source next to its place, under a hidden name. Those that the block does not rename are removed."""
    partials = {place: place.with_name(f".{secrets.token_hex(8)}.partial") for place in sources}

    def bring(place: Path) -> None:
        _transfer(sources[place], partials[place], move)
        if place.is_file():
            with suppress(OSError):  # a mounted bucket has no modes
                shutil.copymode(place, partials[place])

    try:
        if len(sources) == 1:
            bring(*sources)
        else:
            in_parallel(bring, sources, "writing outputs")
        yield partials
    finally:
        for partial in partials.values():
            with suppress(FileNotFoundError, NotADirectoryError):
                partial.unlink()


def _transfer(source: Path, target: Path, move: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if move and not source.is_symlink():  # platforms upload no links
            source.rename(target)
            return
    except OSError as error:
        if error.errno != errno.EXDEV:  # another mount, which takes a copy
            raise
    shutil.copyfile(source, target)


def _publish_prefix(source: Path, remote: Remote) -> None:
    """A prefix cannot be renamed, so a marker lies under it while its objects are written.

    If that replaces any, a spare copy is uploaded first, and the marker sends readers to it.
    """
    store, folder = remote.store, remote.folder
    names = _file_names(source)
    present = {entry.key.removeprefix(folder): entry for entry in store.list(folder)}

    def read(name: str) -> bytes:
        entry = present.get(name)
        return store.read(entry, 0, entry.size) if entry and entry.size else b""

    def upload(to: str, chosen: Collection[str]) -> None:
        in_parallel(lambda name: store.upload(source / name, folder + to + name), chosen, "writing outputs")

    def delete(chosen: Collection[str]) -> None:
        in_parallel(lambda name: store.delete(folder + name), chosen, "deleting old files")

    def delete_spare_copies(prefix: str) -> None:
        with suppress(HeadraceError):  # readers ignore them, and the next writer tries again
            delete([entry.key.removeprefix(folder) for entry in store.list(folder + prefix)])

    unfinished = Replacement.parse(read(INCOMPLETE))
    stale = _stale_files(read(MANIFEST), source, names)
    if unfinished:
        stale |= set(unfinished.stale) | _stale_files(read(unfinished.copy + MANIFEST), source, names)
    stale = ((stale | {EMPTY}) & present.keys()) - set(names) - _delivered_files(source)
    replacement = None
    if names and (unfinished or stale - {EMPTY} or present.keys() & names):
        replacement = Replacement(f"{_SPARE_COPIES}{secrets.token_hex(8)}/", sorted(stale))
        try:
            upload(replacement.copy, names)
        except BaseException:
            delete_spare_copies(replacement.copy)
            raise
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        marker = Path(scratch, "marker")
        marker.write_bytes(replacement.dump() if replacement else b"")
        store.upload(marker, folder + INCOMPLETE)
        if not names:
            store.upload(marker, folder + EMPTY)
            stale.discard(EMPTY)
    manifests = [name for name in names if _is_manifest(name)]
    delete(present.keys() & manifests)
    delete(stale)
    upload("", set(names) - set(manifests))
    for name in manifests:
        store.upload(source / name, folder + name)
    with suppress(NotFound):  # a second writer of the same content has removed it
        store.delete(folder + INCOMPLETE)
    if replacement:
        delete_spare_copies(_SPARE_COPIES)


def _file_names(folder: Path) -> list[str]:
    """In the order to write them: the manifests come last, and the folder's own after all others."""
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return sorted(names, key=lambda name: (name == MANIFEST, _is_manifest(name), name))


def _is_manifest(name: str) -> bool:
    return PurePosixPath(name).name in (MANIFEST, MANIFEST_COPY)


def _stale_files(old_manifest: bytes, source: Path, names: list[str]) -> set[str]:
    """The old artifact's files that the new one lacks. Its manifest is one of them, if the new one has none."""
    old_files = own_files(old_manifest)
    if old_files:
        old_files.add(MANIFEST)
    return old_files - set(names) - _delivered_files(source)


def _delivered_files(source: Path) -> set[str]:
    """The new artifact's files, with those that its step has already written to the bucket."""
    manifest = source / MANIFEST
    return own_files(manifest.read_bytes()) if manifest.is_file() else set()
