"""A stored artifact as a local folder, wherever and however it is kept."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from headrace.storage.archives import find_archive, unpack
from headrace.storage.locations import is_remote
from headrace.storage.remote import download, list_remote


def local_path(location: str | os.PathLike[str]) -> Path:
    """A download lasts until the process ends."""
    return download(list_remote(str(location)), _scratch()) if is_remote(location) else Path(location)


def local_folder(location: str | os.PathLike[str]) -> Path:
    path = local_path(location)
    archive = find_archive(path)
    return unpack(archive, _scratch()) if archive else path


def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="headrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
