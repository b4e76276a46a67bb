"""Looking into a folder on a disk, or into a prefix in a bucket, which is listed once."""

import glob
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from headrace.engines.engine import LOCAL, Engine
from headrace.errors import HeadraceError
from headrace.storage.places import Place, files_in


class Tree:
    """Its files are named as work on `engine` must name them."""

    def __init__(self, place: Place, name: str, engine: Engine, listed: dict[str, Place] | None) -> None:
        self.place, self.name, self.engine, self._listed = place, name, engine, listed

    @classmethod
    def at(cls, place: Place, engine: Engine = LOCAL) -> "Tree":
        if not place.is_dir() and (isinstance(place, Path) or place.is_file()):
            raise HeadraceError(f"{place} is not a folder.")
        if isinstance(place, Path):
            return cls(engine.reachable(place), place.name, engine, None)
        is_named = place.remote.folder and not glob.has_magic(place.name)
        return cls(place, place.name if is_named else "data", engine, files_in(place))  # as its download is named

    def __str__(self) -> str:
        return str(self.place)

    def all_files(self) -> dict[Path, Place]:
        """At any depth, in natural order."""
        listed = files_in(self.place) if self._listed is None else self._listed
        return {Path(name): file for name, file in listed.items()}

    def own_files(self) -> dict[str, Place]:
        if self._listed is not None:
            return {name: file for name, file in self._listed.items() if "/" not in name}
        return {each.name: self.place / each.name for each in self._entries() if each.is_file()}

    @cached_property
    def folders(self) -> dict[str, "Tree"]:
        """Those directly in it."""
        below: dict[str, dict[str, Place]] = defaultdict(dict)
        for name, file in (self._listed or {}).items():
            first, _, rest = name.partition("/")
            if rest:
                below[first][rest] = file
        names = [each.name for each in self._entries() if each.is_dir()] if self._listed is None else below
        return {name: Tree(self.place / name, name, self.engine, below.get(name)) for name in sorted(names)}

    def _entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(str(self.place)) as entries:
            return list(entries)


def trees_at(places: Mapping[str, Place], engine: Engine) -> dict[str, Tree]:
    return {name: Tree.at(place, engine) for name, place in places.items()}
