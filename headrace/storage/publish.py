"""Putting a finished artifact where the user wants it, on disk or in a bucket.

What is there already is replaced only once the new artifact has arrived whole. Nothing is deleted but the *stale*
files: those of the old artifact that the new one lacks.

    A file                          takes one rename or one upload.
    A folder                        is built beside the old one, and the two are swapped in one step.
    A folder that cannot be swapped gets its files under hidden names, which are renamed behind a marker.
    A prefix                        gets a spare copy first, to which a marker sends readers until it is written.
"""

import ctypes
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
from headrace.storage.files import Replacement
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.storage.manifest import EMPTY, INCOMPLETE, MANIFEST, MANIFEST_COPY, SCRATCH, own_files
from headrace.storage.paths import BucketPath, is_remote, write_file
from headrace.storage.store import NotFound, in_parallel

_SPARE_COPIES = f"{SCRATCH}/replacing/"
# Arguments of Linux's renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def publish(source: Path, destination: str, move: bool = False, companions: str = "", is_shared: bool = False) -> str:
    """Copy or move a local file or folder to a location, and return where it went.

    A file goes inside a destination that is a folder or ends in a slash. The files in or below its folder whose
    extension is `companions` go first, to the same places beside it. `is_shared` says that a local folder holds
    more than the artifact, as a project's folder does.
    """
    if source.is_file():
        destination = file_destination(destination, source.name)
        _publish_file(source, destination, move, companions)
    elif is_remote(destination):
        _publish_prefix(source, BucketPath.parse(destination))
    else:
        _publish_folder(source, Path(os.path.realpath(destination)), move, is_shared)
    return destination


def file_destination(destination: str, name: str) -> str:
    """Return the location at which `publish` puts a file of this name."""
    if is_remote(destination):
        is_folder = not BucketPath.parse(destination).key
    else:
        is_folder = Path(destination).is_dir()
    if is_folder or destination.endswith("/"):
        return f"{destination.rstrip('/')}/{name}"
    return destination


def staging_folder(destination: str | None) -> tempfile.TemporaryDirectory[str]:
    """Make a scratch folder on the destination's file system, so that publishing from it takes only a rename."""
    if destination is None or is_remote(destination):
        return tempfile.TemporaryDirectory(prefix="headrace-")
    folder = Path(destination) if Path(destination).is_dir() else Path(destination).parent
    with explaining_permissions(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".partial-", dir=folder)


@contextmanager
def explaining_permissions(folder: Path | str) -> Iterator[None]:
    """Turn a PermissionError from writing to a folder into a message that says what to do."""
    try:
        yield
    except PermissionError:
        raise HeadraceError(
            f"user {os.getuid()} may not write to {folder}. Where a platform mounts folders that only root can "
            "write, as SageMaker does, use the image whose tag ends in -root."
        ) from None


# A file


def _publish_file(source: Path, destination: str, move: bool, companions: str) -> None:
    companion_files = {}  # by their destinations
    if companions:
        folder = destination.rpartition("/")[0] if "/" in destination else "."
        for name in _file_names(source.parent):
            if PurePosixPath(name).suffix.lower() == companions:
                companion_files[f"{folder}/{name}"] = source.parent / name
    if is_remote(destination):
        path = BucketPath.parse(destination)
        store = path.store
        keys = {BucketPath.parse(uri).key: file for uri, file in companion_files.items()}
        in_parallel(lambda key: store.upload(keys[key], key), keys, "writing outputs")
        store.upload(source, path.key)
    elif os.path.exists(destination) and not os.path.isfile(destination):  # a device or a pipe, such as /dev/null
        with source.open("rb") as content, open(destination, "wb") as device:
            shutil.copyfileobj(content, device)
    else:
        sources = {Path(location): file for location, file in companion_files.items()}
        sources[Path(destination)] = source
        with _arrived_beside(sources, move) as partials:
            for final, partial in partials.items():
                partial.replace(final)


# A folder


def _publish_folder(source: Path, destination: Path, move: bool, is_shared: bool) -> None:
    """Build the new folder beside the old one, and let them change places in one step."""
    names = _file_names(source)
    manifest = destination / MANIFEST
    stale = _stale_files(manifest.read_bytes() if manifest.is_file() else b"", source, names)
    stale = (stale | {EMPTY, INCOMPLETE}) - set(names)
    _refuse_clashes(destination, names, stale)
    if is_shared or not _can_be_swapped(destination):
        _write_in_place(source, destination, names, stale, move)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    with _folder_beside(destination) as new:
        in_parallel(lambda name: _transfer(source / name, new / name, move), names, "writing outputs")
        if not _swap_folders(new, destination, stale | set(names)):
            _write_in_place(new, destination, names, stale, move=True)


def _can_be_swapped(destination: Path) -> bool:
    """Whether another folder may take this one's name.

    A mount point cannot be renamed, and a shell would be left behind in its old working directory. A platform gives
    an empty folder for an output, which must stay the very same folder.
    """
    if not destination.exists():
        return True
    if os.path.ismount(destination) or Path.cwd().is_relative_to(destination):
        return False
    if not os.access(destination.parent, os.W_OK):
        return False
    return any(not name.startswith(".") for name in os.listdir(destination))


@contextmanager
def _folder_beside(destination: Path) -> Iterator[Path]:
    """Make an empty hidden folder. Writers take turns, so each can clear away what a killed one left."""
    start = f".{fingerprint_bytes(os.fsencode(destination.name))[:8]}-"
    folder = destination.with_name(f"{start}{secrets.token_hex(4)}.partial")
    lock = os.open(destination.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every network file system locks folders
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in destination.parent.glob(f"{start}*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
        folder.mkdir()
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _swap_folders(new: Path, old: Path, replaced: Collection[str]) -> bool:
    """Put `new` in the place of `old`, which need not exist, and return whether the file system could.

    All that the old one holds besides the files named in `replaced` is the user's, and stays at its path.
    """
    if not old.exists():
        with suppress(OSError):  # a mounted bucket renames no folders
            new.rename(old)
        return not new.exists()
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)  # Linux only, and not on NFS
    if renameat2 is None:
        return False
    try:
        _carry_over(old, new, replaced)
    except OSError:  # no hard links here, or none to another user's file
        return False
    if renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE) != 0:
        return False
    for name in _kept_files(new, replaced):  # `new` holds the old content from here on
        if not os.path.lexists(old / name):  # it was written after the links were made
            (old / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).rename(old / name)
    return True


def _carry_over(old: Path, new: Path, replaced: Collection[str]) -> None:
    """Give the new folder hard links to the user's files, and the old one's owners and permissions."""
    for name in _kept_files(old, replaced):
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(old / name, new / name, follow_symlinks=False)
    for parent, folders, files in os.walk(old, topdown=False):
        twin = new / Path(parent).relative_to(old)
        if not (folders or files):
            twin.mkdir(parents=True, exist_ok=True)
        if twin.is_dir():
            status = os.stat(parent)
            os.chown(twin, status.st_uid, status.st_gid)
            shutil.copystat(parent, twin)  # with its access lists
    os.utime(new)


def _kept_files(folder: Path, replaced: Collection[str]) -> Iterator[str]:
    """The names of the files and links below a folder, less those that are replaced."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for child in [*files, *links]:
            name = Path(parent, child).relative_to(folder).as_posix()
            if name not in replaced:
                yield name


def _write_in_place(source: Path, destination: Path, names: list[str], stale: set[str], move: bool) -> None:
    """Every file arrives under a hidden name first. While they are renamed, a marker keeps readers away."""
    destination.mkdir(parents=True, exist_ok=True)
    with _arrived_beside({destination / name: source / name for name in names}, move) as partials:
        (destination / INCOMPLETE).touch()
        # ext4 waits for the disk when a rename replaces a file, so the old ones are deleted first.
        for name in [*reversed(names), *(stale - {INCOMPLETE})]:
            (destination / name).unlink(missing_ok=True)
        for final, partial in partials.items():
            partial.rename(final)
    for name in stale:
        for folder in PurePosixPath(name).parents[:-1]:
            with suppress(OSError):  # it still holds something
                (destination / folder).rmdir()
    (destination / INCOMPLETE).unlink()


def _refuse_clashes(destination: Path, names: list[str], stale: set[str]) -> None:
    for name in names:
        if (destination / name).is_dir():
            raise HeadraceError(f"{destination / name} is a folder, and the output has a file of that name.")
    for folder in {parent for name in names for parent in PurePosixPath(name).parents}:
        if (destination / folder).is_file() and str(folder) not in stale:
            raise HeadraceError(f"{destination / folder} is a file, and the output has a folder of that name.")


@contextmanager
def _arrived_beside(sources: Mapping[Path, Path], move: bool) -> Iterator[dict[Path, Path]]:
    """Bring each source next to its final path, under a hidden name. Both mappings are by final path.

    The hidden files that the block does not rename are removed.
    """
    partials = {final: final.with_name(f".{secrets.token_hex(8)}.partial") for final in sources}

    def bring(final: Path) -> None:
        _transfer(sources[final], partials[final], move)
        if final.is_file():
            with suppress(OSError):  # a mounted bucket has no modes
                shutil.copymode(final, partials[final])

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


def _transfer(source: Path, destination: Path, move: bool) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        if move and not source.is_symlink():  # platforms upload no links
            source.rename(destination)
            return
    except OSError as error:
        if error.errno != errno.EXDEV:  # another mount, which takes a copy
            raise
    shutil.copyfile(source, destination)


# A prefix


def _publish_prefix(source: Path, destination: BucketPath) -> None:
    """A prefix cannot be renamed, so a marker lies under it while its objects are written.

    If that replaces any, a spare copy is uploaded first, and the marker sends readers to it.
    """
    names = _file_names(source)
    entries = destination.store.list(destination.prefix)
    present = {entry.key.removeprefix(destination.prefix): entry for entry in entries}

    def read(name: str) -> bytes:
        return destination.at(present[name]).read_bytes() if name in present else b""

    unfinished = Replacement.parse(read(INCOMPLETE))  # what a killed writer has left
    stale = _stale_files(read(MANIFEST), source, names) | {EMPTY}
    if unfinished:
        stale |= set(unfinished.stale)
        stale |= _stale_files(read(unfinished.copy + MANIFEST), source, names)
    stale &= present.keys()
    stale -= set(names) | _delivered_files(source)

    replacement = None
    replaces_objects = unfinished or stale - {EMPTY} or present.keys() & names
    if names and replaces_objects:
        replacement = Replacement(f"{_SPARE_COPIES}{secrets.token_hex(8)}/", sorted(stale))
        try:
            _upload(source, names, destination / replacement.copy)
        except BaseException:
            _delete_spare_copies(destination / replacement.copy)
            raise
    write_file(destination / INCOMPLETE, replacement.dump() if replacement else b"")
    if not names:
        write_file(destination / EMPTY)
        stale.discard(EMPTY)

    manifests = [name for name in names if _is_manifest(name)]
    _delete(destination, present.keys() & manifests)
    _delete(destination, stale)
    _upload(source, set(names) - set(manifests), destination)
    for name in manifests:
        destination.store.upload(source / name, destination.prefix + name)
    with suppress(NotFound):  # a second writer of the same content has removed it
        destination.store.delete(destination.prefix + INCOMPLETE)
    if replacement:
        _delete_spare_copies(destination / _SPARE_COPIES)


def _upload(source: Path, names: Collection[str], folder: BucketPath) -> None:
    store = folder.store
    in_parallel(lambda name: store.upload(source / name, folder.prefix + name), names, "writing outputs")


def _delete(folder: BucketPath, names: Collection[str]) -> None:
    in_parallel(folder.store.delete, [folder.prefix + name for name in names], "deleting old files")


def _delete_spare_copies(folder: BucketPath) -> None:
    with suppress(HeadraceError):  # readers ignore them, and the next writer tries again
        _delete(folder, [entry.key.removeprefix(folder.prefix) for entry in folder.store.list(folder.prefix)])


# Which files to write, and which to delete


def _file_names(folder: Path) -> list[str]:
    """Return the names below a folder in the order to write them: manifests last, and its own after all others."""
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
