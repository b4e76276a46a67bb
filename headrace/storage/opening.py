"""A stored artifact as a local folder, wherever and however it is kept."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from headrace.storage.archives import find_archive, unpack
from headrace.storage.places import BucketPath, as_place
from headrace.storage.remote import download, list_remote


def local_path(location: str | os.PathLike[str] | BucketPath) -> Path:
    """A download lasts until the process ends."""
    place = as_place(location)
    return place if isinstance(place, Path) else download(list_remote(str(place)), lasting_scratch())


def local_folder(location: str | os.PathLike[str]) -> Path:
    path = local_path(location)
    archive = find_archive(path)
    return unpack(archive, lasting_scratch()) if archive else path


def lasting_scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="headrace-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
