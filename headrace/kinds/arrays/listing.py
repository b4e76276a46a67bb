"""The manifest table that names .npy files."""

import os
from pathlib import Path

import polars as pl

from headrace.errors import HeadraceError, listing
from headrace.formats.npy import Unusable
from headrace.formats.tables.source import TableSource


def find_path_column(source: TableSource, name: str | None) -> str:
    if name:
        return source.find(name, "path")
    texts = [cells for cells in source.first_batch.frame.head(100) if cells.dtype == pl.String]
    found = [cells.name for cells in texts if cells.str.contains(r"(?i)\.npy\s*$").any()]
    if len(found) != 1:
        which = f"the columns {listing(found)} all name" if found else "no column names"
        raise HeadraceError(f"in {source.name}, {which} .npy files. Name the right one in `path`.")
    return found[0]


def locate(name: str | None, folder: Path) -> Path:
    """Only files in or below the manifest's folder are fingerprinted, mounted and downloaded with it."""
    if not name:
        raise Unusable("no file is named")
    folder = Path(os.path.abspath(folder))
    path = Path(os.path.normpath(folder / name.replace("\\", "/")))
    if not path.is_relative_to(folder):
        raise Unusable("it lies outside the manifest's folder")
    if path.suffix.lower() == ".npy":
        return path
    if path.is_file():
        raise Unusable("only .npy files are read")
    return path.with_name(path.name + ".npy")
