"""Turning the links in a step's outputs into copies, so that an artifact never changes with a file elsewhere."""

import os
import shutil
import tempfile
from pathlib import Path

from headrace import events
from headrace.storage.files import list_files


def replace_links(path: Path) -> None:
    """Replace each symbolic or hard link at or below `path` with a copy of what it leads to."""
    if path.is_symlink():
        _replace_symbolic_link(path)
    elif path.is_dir():
        for child in list(path.iterdir()):
            replace_links(child)
    elif path.is_file() and path.stat().st_nlink > 1:
        _replace_with_copy(path, path)


def _replace_symbolic_link(link: Path) -> None:
    target = Path(os.path.realpath(link))
    if not (target.is_file() or target.is_dir()):
        events.note(f"the link {link.name} is left out of the outputs, as it leads to no file: {link.readlink()}")
        link.unlink()
    elif link.parent.resolve().is_relative_to(target) and not link.readlink().is_absolute():
        link.unlink()  # it leads back up, to files that the output holds anyway
    else:
        _replace_with_copy(link, target)


def _replace_with_copy(link: Path, target: Path) -> None:
    root, files = list_files(target)
    with tempfile.TemporaryDirectory(dir=link.parent, prefix=".copy-") as scratch:
        copy = Path(scratch, link.name)
        if target.is_file():
            shutil.copy(target, copy)
        else:
            copy.mkdir()
            for file in files:
                (copy / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy / file.relative_to(root))
        link.unlink()
        copy.rename(link)
