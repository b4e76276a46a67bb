"""The manifest table that names .npy files."""

import os
import posixpath
from pathlib import Path

import polars as pl

from headrace.engines.engine import LOCAL, Engine
from headrace.errors import HeadraceError, listing
from headrace.formats.npy import Unusable
from headrace.formats.tables.source import TableSource
from headrace.graph.artifacts import ArrayManifest
from headrace.runtime.staging import fit_location
from headrace.storage.files import is_hidden
from headrace.storage.places import BucketPath, Place, files_in

_NO_TABLES = (".npy", ".md", ".txt")
_OUTSIDE, _OTHER_KIND = "it lies outside the manifest's folder", "only .npy files are read"


def find_path_column(source: TableSource, name: str | None) -> str:
    if name:
        return source.find(name, "path")
    texts = [cells for cells in source.first_batch.frame.head(100) if cells.dtype == pl.String]
    found = [cells.name for cells in texts if cells.str.contains(r"(?i)\.npy\s*$").any()]
    if len(found) != 1:
        which = f"the columns {listing(found)} all name" if found else "no column names"
        raise HeadraceError(f"in {source.name}, {which} .npy files. Name the right one in `path`.")
    return found[0]


class ArrayFiles:
    """A manifest and the files in or below its folder: only those are fingerprinted, mounted and downloaded."""

    def __init__(self, location: Place, engine: Engine = LOCAL) -> None:
        self._listed: dict[str, Place] | None = None
        self.manifest = location
        if isinstance(location, BucketPath):
            self._listed = files_in(location, ArrayManifest.companions)
            self.manifest = location if location.is_file() and not location.is_dir() else self._only_table(location)
        else:
            self._folder = Path(str(engine.reachable(Path(os.path.abspath(location)).parent)))

    @classmethod
    def find(cls, location: Place, engine: Engine) -> "ArrayFiles":
        """The location may be the manifest's folder."""
        return cls(fit_location(ArrayManifest, location) if isinstance(location, Path) else location, engine)

    def locate(self, name: str | None) -> Place:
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

    def _only_table(self, folder: BucketPath) -> Place:
        beside = {name: file for name, file in (self._listed or {}).items() if "/" not in name}
        names = [name for name in beside if not is_hidden(Path(name)) and Path(name).suffix.lower() not in _NO_TABLES]
        if len(names) != 1:
            raise HeadraceError(f"{folder} is not one file: it holds {listing(sorted(names)) or 'none'}.")
        return beside[names[0]]


def _in_bucket(name: str, listed: dict[str, Place]) -> Place:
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
