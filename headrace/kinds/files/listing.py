"""Listing the files of one type in a folder or a bucket, and finding the one that a table means by a name."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO
from unicodedata import normalize

from headrace import events
from headrace.engines.engine import LOCAL, Engine
from headrace.errors import HeadraceError, count, listing
from headrace.storage.files import files_in, is_hidden
from headrace.storage.paths import AnyPath


class FileTree:
    """A folder on a disk, or a prefix in a bucket, which is listed only once.

    Its files are named as work on `engine` must name them.
    """

    def __init__(self, path: AnyPath, name: str, engine: Engine, listed: dict[str, AnyPath] | None) -> None:
        self.path = path
        self.name = name
        self.engine = engine
        self._listed = listed  # all that lies below a prefix, or None on a disk

    @classmethod
    def at(cls, path: AnyPath, engine: Engine = LOCAL) -> "FileTree":
        """Open the folder at `path`."""
        if not _is_folder(path):
            raise HeadraceError(f"{path} is not a folder.")
        if isinstance(path, Path):
            return cls(engine.reachable(path), path.name, engine, None)
        is_named = path.prefix and not glob.has_magic(path.name)
        return cls(path, path.name if is_named else "data", engine, files_in(path))  # as its download is named

    def __str__(self) -> str:
        return str(self.path)

    def all_files(self) -> dict[Path, AnyPath]:
        """Return the files at any depth by their names below the folder, in natural order."""
        listed = files_in(self.path) if self._listed is None else self._listed
        return {Path(name): file for name, file in listed.items()}

    def top_files(self) -> dict[str, AnyPath]:
        """Return the files that lie directly in the folder, by name."""
        if self._listed is not None:
            return {name: file for name, file in self._listed.items() if "/" not in name}
        return {entry.name: self.path / entry.name for entry in self._entries() if entry.is_file()}

    @cached_property
    def folders(self) -> dict[str, "FileTree"]:
        """The folders that lie directly in this one, by name."""
        if self._listed is None:
            names = sorted(entry.name for entry in self._entries() if entry.is_dir())
            return {name: FileTree(self.path / name, name, self.engine, None) for name in names}
        below: dict[str, dict[str, AnyPath]] = defaultdict(dict)
        for name, file in self._listed.items():
            first, _, rest = name.partition("/")
            if rest:
                below[first][rest] = file
        return {name: FileTree(self.path / name, name, self.engine, below[name]) for name in sorted(below)}

    def _entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(str(self.path)) as entries:
            return list(entries)


def trees_at(paths: Mapping[str, AnyPath], engine: Engine) -> dict[str, FileTree]:
    """Open the folders of several inputs, such as `val_data` and `test_data`."""
    return {name: FileTree.at(path, engine) for name, path in paths.items()}


def _is_folder(path: AnyPath) -> bool:
    """In a bucket, whatever is not one file counts as a folder, even a glob."""
    return path.is_dir() or not (isinstance(path, Path) or path.is_file())


@dataclass(frozen=True)
class FileType:
    """A type of file, such as images, which is known by its extension or else by its first bytes."""

    noun: str
    formats: str  # in words, for messages
    suffixes: Collection[str]  # a file that is named so counts whatever it holds, so that a broken one gets reported
    starts_as_one: Callable[[IO[bytes]], bool]

    def in_folder(self, folder: FileTree) -> dict[Path, AnyPath]:
        """Return the files of this type by their names below `folder`, without hidden ones."""
        visible = _without_hidden(folder.all_files())
        files = self._only_this_type(visible, folder.engine)
        others = sorted(visible.keys() - files.keys())
        if others:
            events.note(f"ignored {count(len(others), 'file')} of other kinds: {listing(others, 3)}")
        if not files:
            raise HeadraceError(f"{folder} holds no {self.formats} {self.noun}.")
        return files

    def at_path(self, path: Path) -> dict[Path, Path]:
        """Return the files of a folder on this machine by their names below it, or one file by its own path."""
        if path.is_dir():
            return {name: path / name for name in self.in_folder(FileTree.at(path))}
        if not path.is_file():
            raise HeadraceError(f"{path} does not exist.")
        return {path: path}

    def find(self, data: AnyPath, engine: Engine) -> dict[Path, AnyPath]:
        """Return the files of a folder, a file or a glob, by name."""
        if _is_folder(data):
            return self.in_folder(FileTree.at(data, engine))
        files = _without_hidden({Path(name): file for name, file in files_in(engine.reachable(data)).items()})
        if not data.is_file():
            files = self._only_this_type(files, engine)
        if not files:
            raise HeadraceError(f"{data} matches no {self.noun}.")
        return files

    def _only_this_type(self, files: dict[Path, AnyPath], engine: Engine) -> dict[Path, AnyPath]:
        doubtful = [name for name in files if name.suffix.lower() not in self.suffixes]
        holds_one = partial(self._holds_one, engine.is_local)
        verdicts = engine.map_each(holds_one, [files[name] for name in doubtful], per_block=256)
        others = {name for name, is_one in zip(doubtful, verdicts, strict=True) if not is_one}
        return {name: file for name, file in files.items() if name not in others}

    def _holds_one(self, is_local: bool, file: AnyPath) -> bool:
        try:
            with file.open("rb") as opened:
                return self.starts_as_one(opened)
        except OSError as error:
            if is_local:
                return False
            # Another node might have read it, so skipping it would make the dataset depend on the node.
            raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None


def _without_hidden(files: dict[Path, AnyPath]) -> dict[Path, AnyPath]:
    return {name: file for name, file in files.items() if not is_hidden(name)}


def path_text(path: Path) -> str:
    """Return a path as text that can be stored, with a question mark for each byte that is not UTF-8."""
    return path.as_posix().encode(errors="replace").decode()


class FileIndex:
    """Finds the file that a table or a COCO file means by a name.

    The name may have fewer folders than the file's or more, may lack the extension, and may differ in case.
    """

    def __init__(self, names: Sequence[Path]) -> None:
        self._parts = [_path_parts(name.as_posix()) for name in names]
        self._by_whole_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._by_end_of_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, parts in enumerate(self._parts):
            folded = tuple(map(str.casefold, parts))
            without_extension = (*folded[:-1], Path(folded[-1]).stem)
            for spelling in {folded, without_extension}:
                self._by_whole_path[spelling].append(position)
                for first in range(1, len(spelling)):
                    self._by_end_of_path[spelling[first:]].append(position)

    def find(self, name: str) -> list[int]:
        """Return the positions of the files that `name` may mean."""
        parts = _path_parts(name)
        positions = self._ignoring_case(tuple(map(str.casefold, parts)))
        if len(positions) == 2:  # perhaps only the case of a letter tells them apart
            exact = [position for position in positions if self._parts[position][-len(parts) :] == parts]
            return exact or positions
        return positions

    def _ignoring_case(self, folded: tuple[str, ...]) -> list[int]:
        """Look a name up as a whole path, then as the end of one, and then without its own first folders."""
        if folded in self._by_whole_path:
            return self._by_whole_path[folded]
        if folded in self._by_end_of_path:
            return self._by_end_of_path[folded]
        for first in range(1, len(folded)):
            if folded[first:] in self._by_whole_path:
                return self._by_whole_path[folded[first:]]
        return []


def _path_parts(name: str) -> tuple[str, ...]:
    parts = normalize("NFC", name.strip()).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))
