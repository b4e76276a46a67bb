"""Getting a local file or folder for any location: downloading from a bucket, and unpacking a model.tar.gz."""

import atexit
import fcntl
import glob
import os
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath

from headrace.errors import HeadraceError
from headrace.storage.files import Listing, list_remote
from headrace.storage.paths import BucketPath, as_path
from headrace.storage.store import Entry, in_parallel

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz")
_MOST_MEMBERS = 1_000_000  # of an archive
_RANGE_BYTES = 8 << 20


def local_path(
    location: str | os.PathLike[str] | BucketPath, downloads: Path | None = None, companions: str = ""
) -> Path:
    """Return a local location as it is, and download one in a bucket, with any companions.

    The copy goes below `downloads`. Without that, it lasts until the process ends.
    """
    path = as_path(location)
    if isinstance(path, Path):
        return path
    return download(list_remote(str(location), companions), downloads or lasting_scratch())


def local_folder(location: str | os.PathLike[str], downloads: Path | None = None) -> Path:
    """Return a stored artifact as a local folder: downloaded as by `local_path`, and unpacked if it is an archive."""
    path = local_path(location, downloads)
    archive = find_archive(path)
    if archive is None:
        return path
    return unpack(archive, downloads / "unpacked" if downloads else lasting_scratch())


def lasting_scratch() -> Path:
    """Make an empty folder that is deleted when the process ends."""
    folder = tempfile.mkdtemp(prefix="headrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def download(listing: Listing, downloads: Path) -> Path:
    """Copy the listed objects below `downloads`, and return the local file or folder.

    Steps that share `downloads` share one copy, which appears whole or not at all.
    """
    copy = downloads / listing.identity
    downloads.mkdir(parents=True, exist_ok=True)
    with copy.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not copy.exists():
            partial = copy.with_suffix(".partial")
            try:
                _fetch(listing, partial / _folder_name(listing))
                partial.rename(copy)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    folder = next(copy.iterdir())  # another location with the same objects may have named it
    return folder / listing.single if listing.single else folder


def _folder_name(listing: Listing) -> str:
    name = PurePosixPath(listing.path.key).name
    if listing.single or not name or glob.has_magic(name):
        return "data"
    return name


def _fetch(listing: Listing, folder: Path) -> None:
    """Write the objects into a folder, in byte ranges that are fetched in parallel."""
    store = listing.path.store
    ranges = []
    for name, entry in listing.entries.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"")
        ranges += [(file, entry, start) for start in range(0, entry.size, _RANGE_BYTES)]

    def fetch_range(byte_range: tuple[Path, Entry, int]) -> None:
        file, entry, start = byte_range
        content = store.read(entry, start, min(_RANGE_BYTES, entry.size - start))
        with file.open("r+b") as opened:
            opened.seek(start)
            opened.write(content)

    in_parallel(fetch_range, ranges, f"downloading {listing.path}")


def find_archive(path: Path) -> Path | None:
    """Return the archive that a path is, or that is all it holds, as with a SageMaker model's prefix."""
    if path.is_dir():
        children = [child for child in path.iterdir() if not child.name.startswith(".")]
        if len(children) != 1:
            return None
        path = children[0]
    is_archive = path.is_file() and path.name.endswith(ARCHIVE_SUFFIXES)
    return path if is_archive else None


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack an archive into a folder, and return the folder.

    It may come from anywhere, so it is refused if it holds a link, leads outside the folder, or would fill the disk.
    """
    folder.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(folder).free
    try:
        with tarfile.open(archive, "r|*") as members:
            for number, member in enumerate(members):
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                    raise HeadraceError(f"{archive.name} is refused: '{member.name}' is a link or leads outside it.")
                free_bytes -= member.size
                if free_bytes < 0 or number > _MOST_MEMBERS:
                    raise HeadraceError(f"{archive.name} is refused: it unpacks to more than the disk can hold.")
                content = members.extractfile(member)  # None for a folder
                if content:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise HeadraceError(f"{archive.name} is damaged: {error}.") from None
    return folder
