"""Finding the files that a path, a folder or a glob stands for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from headrace.errors import HeadraceError, suggest
from headrace.storage.manifest import SCRATCH

FOLDER_MARK = "_$folder$"  # ends the empty object that Hadoop writes for a folder
# Never data, and they change by themselves.
_STATE_FOLDERS = {".git", ".headrace", SCRATCH, "__pycache__"}


def is_glob(location: Path) -> bool:
    """A name that exists is taken as written, whatever characters it holds."""
    return not location.exists() and glob.has_magic(str(location))


def matches_glob(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As on disk, * stops at a slash, ** does not, and a folder that matches brings all that it holds."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return matches_glob(parts, pattern[1:]) or matches_glob(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and matches_glob(parts[1:], pattern[1:])


def list_files(location: Path) -> tuple[Path, list[Path]]:
    """The folder that names are relative to, and every file, in natural order (part-2 before part-10)."""
    if location.is_file():
        return location.parent, [location]
    if location.is_dir():
        return location, sorted(_walk(location), key=natural)
    if not is_glob(location):
        if location.exists():
            raise HeadraceError(f"{location} is not a regular file or a folder.")
        siblings = os.listdir(location.parent) if location.parent.is_dir() else []
        raise HeadraceError(f"{location} does not exist.{suggest(location.name, siblings)}")
    root = next(parent for parent in location.parents if parent.is_dir())
    matches = [root / name for name in glob.glob(str(location.relative_to(root)), root_dir=root, recursive=True)]
    found = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    if not found:
        raise HeadraceError(f"no file matches {location}.")
    return root, sorted(found, key=natural)


def is_hidden(relative: Path) -> bool:
    """Files that tools leave beside data: .DS_Store, .ipynb_checkpoints/, __MACOSX/, Office's ~$ locks."""
    return relative.name.endswith(FOLDER_MARK) or any(
        part.startswith((".", "~$")) or part in ("__MACOSX", "Thumbs.db") for part in relative.parts
    )


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise HeadraceError(f"cannot list {error.filename}: {error.strerror}.")

    home = os.path.realpath(os.environ.get("HEADRACE_HOME") or ".headrace")
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=refuse):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if name not in _STATE_FOLDERS
            and str(target := (here / name).resolve()) != home
            and not here.is_relative_to(target)  # a link that leads back up would never end
        ]
        yield from (path for name in names if (path := Path(parent, name)).is_file())


def natural(path: Path | str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], str(path)
