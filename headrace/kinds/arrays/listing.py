"""The user's table that names .npy files, which messages call the manifest, and finding the files that it names."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from headrace.engines.engine import LOCAL, Engine
from headrace.errors import HeadraceError, listing
from headrace.formats.npy import (
    Unusable,
)
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.source import TableSource
from headrace.graph.artifacts import ArrayManifest
from headrace.runtime.staging import fit_location
from headrace.storage.files import files_in, is_hidden
from headrace.storage.paths import AnyPath, BucketPath

_NO_TABLES = (".npy", ".md", ".txt")
_OUTSIDE = "it lies outside the manifest's folder"
_OTHER_KIND = "only .npy files are read"


class ArrayFiles:
    """A table and the files in or below its folder. Only those are fingerprinted, mounted and downloaded."""

    def __init__(self, location: AnyPath, engine: Engine = LOCAL) -> None:
        self._listed: dict[str, AnyPath] | None = None
        self.table = location
        if isinstance(location, BucketPath):
            self._listed = files_in(location, ArrayManifest.companions)
            if not location.is_file() or location.is_dir():
                self.table = self._only_table(location)
        else:
            self._folder = Path(str(engine.reachable(Path(os.path.abspath(location)).parent)))

    @classmethod
    def find(cls, location: AnyPath, engine: Engine) -> "ArrayFiles":
        """Open the table at `location`, or the only one in the folder there."""
        return cls(fit_location(ArrayManifest, location) if isinstance(location, Path) else location, engine)

    def locate(self, name: str | None) -> AnyPath:
        """Return the file that a cell names, with or without its extension. Raise `Unusable` if it may not be read."""
        if not name:
            raise Unusable("no file is named")
        name = name.replace("\\", "/")
        return self._on_disk(name) if self._listed is None else _in_bucket(name, self._listed)

    def _on_disk(self, name: str) -> Path:
        path = Path(os.path.normpath(self._folder / name))
        if not path.is_relative_to(self._folder):
            raise Unusable(_OUTSIDE)
        if path.suffix.lower() == ".npy":
            return path
        if path.is_file():
            raise Unusable(_OTHER_KIND)
        return path.with_name(path.name + ".npy")

    def _only_table(self, folder: BucketPath) -> AnyPath:
        beside = {name: file for name, file in (self._listed or {}).items() if "/" not in name}
        names = [name for name in beside if not is_hidden(Path(name)) and Path(name).suffix.lower() not in _NO_TABLES]
        if len(names) != 1:
            raise HeadraceError(f"{folder} is not one file: it holds {listing(sorted(names)) or 'none'}.")
        return beside[names[0]]


def _in_bucket(name: str, listed: dict[str, AnyPath]) -> AnyPath:
    name = posixpath.normpath(name)
    if name.partition("/")[0] in ("", ".."):
        raise Unusable(_OUTSIDE)
    if not name.lower().endswith(".npy"):
        if name in listed:
            raise Unusable(_OTHER_KIND)
        name += ".npy"
    if name not in listed:
        raise Unusable("it does not exist")
    return listed[name]


def find_path_column(source: TableSource, name: str | None) -> str:
    """Return the column that the user has named, or else the only one that names .npy files."""
    if name:
        return source.find(name, "path")
    texts = [cells for cells in source.first_batch.frame.head(100) if cells.dtype == pl.String]
    candidates = [cells.name for cells in texts if cells.str.contains(r"(?i)\.npy\s*$").any()]
    if len(candidates) != 1:
        which = f"the columns {listing(candidates)} all name" if candidates else "no column names"
        raise HeadraceError(f"in {source.name}, {which} .npy files. Name the right one in `path`.")
    return candidates[0]


def names_in(cells: pl.Series) -> list[str | None]:
    """Return the file names in a column that was read without its types."""
    return as_text(cells).str.strip_chars().to_list()


@contextmanager
def naming_the_array(name: str) -> Iterator[None]:
    """Turn `Unusable` into an error that says which array it is."""
    try:
        yield
    except Unusable as error:
        raise HeadraceError(f"{name} cannot be used: {error}.") from None
