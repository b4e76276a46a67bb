"""The one table reader: a file, a folder or a glob, as a stream of frames with the same columns."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from headrace.errors import HeadraceError, listing
from headrace.formats.tables.delimited import DelimitedFile, Skip
from headrace.formats.tables.files import TableFile, open_table_file
from headrace.formats.tables.folders import DELTA_LOG, choose_table_files, partition_values
from headrace.formats.tables.names import MAX_COLUMNS, clean_name, find_column, too_many_columns
from headrace.formats.tables.text import TextFile
from headrace.formats.tables.tfrecord import TFRecordFile, share_features
from headrace.storage.files import list_files


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    file: str
    first_row: int  # in its file, counting from 1 below the header
    file_number: int

    def place(self, position: int) -> str:
        return f"{self.file}, row {self.first_row + position:,}"


class TableSource:
    """`more` holds further locations with the same columns, by a name that their files' names then start with."""

    def __init__(
        self,
        location: Path,
        encoding: str | None = None,
        skip: Skip = "auto",
        more: Mapping[str, Path] | None = None,
    ) -> None:
        self.location, self.name = location, location.name
        self.locations = {"": location, **(more or {})}
        self._notes: list[str] = []
        self._told: set[str] = set()
        self._texts: dict[str, TextFile] = {}
        self.origins: list[str] = []  # of each file, its key in `locations`
        for origin, place in self.locations.items():
            for name, path in self._find_files(place).items():
                self._texts[f"{origin}/{name}" if origin else name] = TextFile(path, encoding)
                self.origins.append(origin)
        self.files = [open_table_file(text, name, skip, self._notes) for name, text in self._texts.items()]
        share_features([file for file in self.files if isinstance(file, TFRecordFile)])
        self.separator = self.files[0].separator
        self.columns = list(_cells_of(self.files[0]))
        self._cells = [self._match_columns(file) for file in self.files]

    def _find_files(self, location: Path) -> dict[str, Path]:
        root, paths = list_files(location)
        if not location.is_file():
            if (root / DELTA_LOG).is_dir():  # which a glob for the table's files leaves out
                paths = list({*paths, *(root / DELTA_LOG).iterdir()})
            names = [path.relative_to(root).as_posix() for path in paths]
            paths = [
                root / name for name in choose_table_files(names, str(location), self._notes.append, root.joinpath)
            ]
            paths = [path for path in paths if path.stat().st_size] or paths
        return {path.relative_to(root).as_posix(): path for path in paths}

    def new_notes(self) -> list[str]:
        """What was assumed and what was skipped, once. Call it when the table has been read."""
        found = []
        for encoding in sorted({text.assumed for text in self._texts.values()} - {""}):
            names = listing((name for name, text in self._texts.items() if text.assumed == encoding), 3)
            found.append(f"{names}: read as {encoding}. If letters look wrong, set `encoding`, such as cp1250")
        found += [*self._notes, *(note for file in self.files for note in file.notes)]
        found, self._told = [note for note in found if note not in self._told], {*self._told, *found}
        return found if len(found) <= 8 else [*found[:7], f"and {len(found) - 7:,} more such notes"]

    def batches(self, numbers: Collection[str] = ()) -> Iterator[Batch]:
        """A text file's columns come as text, but those in `numbers` may come as plain numbers."""
        for number, (file, cells) in enumerate(zip(self.files, self._cells, strict=True)):
            row = 1
            own = {at for name in numbers if isinstance(at := cells[name], int)}
            for frame in file.frames(own) if isinstance(file, DelimitedFile) else file.frames():
                if frame.height:
                    columns = [_column(frame, where).alias(name) for name, where in cells.items()]
                    yield Batch(pl.DataFrame(columns), file.name, row, number)
                    row += frame.height

    @cached_property
    def first_batch(self) -> Batch:
        """Kept for the checks that look at it before the table is read. `TypedTable` lets it go."""
        if (first := next(self.batches(), None)) is None:
            raise HeadraceError(f"{self.name} has a header but no rows.")
        return first

    def find(self, name: str, role: str) -> str:
        return find_column(name, self.columns, role, self.name)

    def _match_columns(self, file: TableFile) -> dict[str, int | str | None]:
        own = _cells_of(file)
        by_case = {name.casefold(): name for name in own}
        matched = {name: name if name in own else by_case.get(name.casefold()) for name in self.columns}
        absent = [name for name, found in matched.items() if found is None]
        extra = sorted(own.keys() - set(matched.values()))
        if absent or extra:
            parts = [f"{what} {listing(names)}" for what, names in (("lacks", absent), ("adds", extra)) if names]
            raise HeadraceError(f"{file.name} has other columns than {self.files[0].name}: it {' and '.join(parts)}.")
        return {name: own[found] for name, found in matched.items() if found}


def _column(frame: pl.DataFrame, where: int | str | None) -> pl.Series:
    return (
        frame.to_series(where)
        if isinstance(where, int)
        else pl.repeat(where, frame.height, dtype=pl.String, eager=True)
    )


def _cells_of(file: TableFile) -> dict[str, int | str | None]:
    """For each column, its position in the file or else the value that the file's path gives it."""
    if len(file.names) > MAX_COLUMNS:
        raise too_many_columns(file.name, len(file.names))
    names = [clean_name(name) or f"column_{position + 1}" for position, name in enumerate(file.names)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise HeadraceError(
            f"{file.name} has more than one column named {listing(map(repr, repeated))}. "
            "Its first row must give each column a name of its own."
        )
    cells: dict[str, int | str | None] = {name: position for position, name in enumerate(names)}
    taken = set(map(str.casefold, names))
    partitions = {clean_name(key): value for key, value in partition_values(file.name).items()}
    return cells | {key: value for key, value in partitions.items() if key.casefold() not in taken}
