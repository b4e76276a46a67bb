"""The one table reader: a file, a folder or a glob, as a stream of frames with the same columns."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.delimited import DelimitedFile
from headrace.formats.tables.files import TableFile, open_table_file
from headrace.formats.tables.names import clean_name, find_column
from headrace.storage.files import is_hidden, list_files, natural

MAX_COLUMNS = 20_000
_TABLE_SUFFIXES = {"", ".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}


@dataclass(frozen=True)
class Batch:
    frame: pl.DataFrame
    file: str
    first_row: int  # in its file, counting from 1 below the header

    def place(self, position: int) -> str:
        return f"{self.file}, row {self.first_row + position:,}"


class TableSource:
    def __init__(self, location: Path, encoding: str | None = None) -> None:
        self.location, self.name = location, location.name
        self._notes: list[str] = []
        root, paths = list_files(location)
        if not location.is_file():
            names = [path.relative_to(root).as_posix() for path in paths]
            paths = [root / name for name in choose_table_files(names, str(location), self._notes.append)]
            paths = [path for path in paths if path.stat().st_size] or paths
        self.files = [open_table_file(path, path.relative_to(root).as_posix(), encoding) for path in paths]
        self.separator = self.files[0].separator
        self.columns = _clean_names(self.files[0])
        self._renames = [self._match_columns(file) for file in self.files]

    @property
    def notes(self) -> list[str]:
        """What was skipped. Footers are known only once the table has been read."""
        found = [*self._notes, *(note for file in self.files for note in file.notes)]
        return found if len(found) <= 5 else [*found[:4], f"and {len(found) - 4:,} more such notes"]

    def batches(self, numbers: Collection[str] = ()) -> Iterator[Batch]:
        """A text file's columns come as text, but those in `numbers` may come as plain numbers."""
        for file, renames in zip(self.files, self._renames, strict=True):
            row = 1
            own = {renames[name] for name in numbers}
            for frame in file.frames(own) if isinstance(file, DelimitedFile) else file.frames():
                if frame.height:
                    columns = [frame[old].alias(new) for new, old in renames.items()]
                    yield Batch(pl.DataFrame(columns), file.name, row)
                    row += frame.height

    def find(self, name: str, role: str) -> str:
        return find_column(name, self.columns, role, self.name)

    def _match_columns(self, file: TableFile) -> dict[str, str]:
        own = dict(zip(_clean_names(file), file.names, strict=True))
        by_case = {name.casefold(): name for name in own}
        matched = {name: name if name in own else by_case.get(name.casefold()) for name in self.columns}
        absent = [name for name, found in matched.items() if found is None]
        extra = sorted(own.keys() - set(matched.values()))
        if absent or extra:
            parts = [f"{what} {listing(names)}" for what, names in (("lacks", absent), ("adds", extra)) if names]
            raise HeadraceError(f"{file.name} has other columns than {self.files[0].name}: it {' and '.join(parts)}.")
        return {name: own[found] for name, found in matched.items() if found}


def choose_table_files(names: list[str], location: str, note: Callable[[str], None]) -> list[str]:
    """The tables among a folder's or a glob's files, in natural order."""
    # Spark and Hadoop leave _SUCCESS and the like beside part files.
    visible = [path for path in map(Path, names) if not is_hidden(path) and path.name[0] != "_"]
    tables = [path for path in visible if _has_table_suffix(path)]
    if any(path.suffix for path in tables):
        tables = [path for path in tables if path.suffix]
    elif not tables and len({path.suffix for path in visible}) == 1:
        tables = visible  # such as *.txt, or one file that a platform mounted as a folder
    if not tables:
        raise HeadraceError(f"{location} holds no CSV, TSV, Parquet, JSON Lines or .xlsx file.")
    if others := sorted(set(visible) - set(tables)):
        note(f"skipped {count(len(others), 'other file')}: {listing(each.name for each in others)}")
    return sorted((path.as_posix() for path in tables), key=natural)


def _has_table_suffix(path: Path) -> bool:
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
    return inner.suffix.lower() in _TABLE_SUFFIXES


def _clean_names(file: TableFile) -> list[str]:
    if len(file.names) > MAX_COLUMNS:
        raise HeadraceError(f"{file.name} has {len(file.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    names = [clean_name(name) or f"column_{position + 1}" for position, name in enumerate(file.names)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise HeadraceError(
            f"{file.name} has more than one column named {listing(map(repr, repeated))}. "
            "Its first row must give each column a name of its own."
        )
    return names
