"""Letting a new folder take an old one's place in one step, so that a kill leaves one or the other."""

import ctypes
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def swap_folders(new: Path, old: Path, replaced: Collection[str]) -> bool:
    """Put `new` in the place of `old`, which need not exist, and return whether the file system could.

    All that the old one holds besides the files named in `replaced` is the user's, and stays at its path.
    """
    if not old.exists():
        with suppress(OSError):  # a mounted bucket renames no folders
            new.rename(old)
        return not new.exists()
    rename = getattr(ctypes.CDLL(None), "renameat2", None)  # Linux only, and not on NFS
    if rename is None:
        return False
    try:
        _carry_over(old, new, replaced)
    except OSError:  # no hard links here, or none to another user's file
        return False
    if rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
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
        names = (Path(parent, name).relative_to(folder).as_posix() for name in [*files, *links])
        yield from (name for name in names if name not in replaced)
