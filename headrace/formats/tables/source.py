"""The one table reader: a file, a folder or a glob, as a stream of frames with the same columns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from headrace.engines.engine import LOCAL, Engine, Result
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.columns import is_compound
from headrace.formats.tables.copies import Copy
from headrace.formats.tables.delimited import DelimitedFile, Skip
from headrace.formats.tables.files import TableFile, open_table_file
from headrace.formats.tables.folders import DELTA_LOG, choose_table_files, partition_values
from headrace.formats.tables.json_lines import JsonLinesFile, Types
from headrace.formats.tables.names import MAX_COLUMNS, clean_name, distinct_names, find_column, too_many_columns
from headrace.formats.tables.pieces import Batch, Cells, Piece, cut, in_blocks
from headrace.formats.tables.remarks import Remarks
from headrace.formats.tables.spans import Span
from headrace.formats.tables.text import TextFile
from headrace.formats.tables.tfrecord import TFRecordFile, share_features
from headrace.storage.files import list_files
from headrace.storage.places import Place, files_in, size_of

ByFile = dict[int, Remarks]


class TableSource:
    """`more` holds further locations with the same columns, by a name that their files' names then start with.

    Each batch also has an exact copy of each column in `keep`. `kept` maps those columns' names to their copies'.
    """

    def __init__(
        self,
        location: Place,
        encoding: str | None = None,
        skip: Skip = "auto",
        more: Mapping[str, Place] | None = None,
        engine: Engine = LOCAL,
        keep: Sequence[str] = (),
    ) -> None:
        self.name, self.engine = location.name, engine
        self.locations = {name: engine.reachable(place) for name, place in {"": location, **(more or {})}.items()}
        self._notes: list[str] = []
        self._told: set[str] = set()
        self._remarks: ByFile = {}
        self.origins: list[str] = []  # of each file, its key in `locations`
        named: list[tuple[int, str, Place]] = []
        for origin, place in self.locations.items():
            for name, path in self._find_files(place).items():
                named.append((len(named), f"{origin}/{name}" if origin else name, path))
                self.origins.append(origin)
        self._wholes: list[Piece] = []
        for whole, notes in engine.map_each(partial(_open, encoding, skip), named):
            self._wholes.append(whole)
            self._notes += notes
        self.files = [whole.file for whole in self._wholes]
        share_features([file for file in self.files if isinstance(file, TFRecordFile)])
        self._measure_json()
        self.separator = self.files[0].separator
        self.columns = list(cells_of(self.files[0]))
        header = map(clean_name, self.files[0].names)
        renamed = [new for old, new in zip(header, self.columns, strict=False) if old and old != new]
        if renamed:
            self._notes.append(f"{self.files[0].name}: repeated column names are read as {listing(renamed)}")
        self._wholes = [replace(whole, cells=self._match_columns(whole.file)) for whole in self._wholes]
        copies = self._plan_copies(list(dict.fromkeys(self.find(name, "keep") for name in keep))) if keep else []
        self._wholes = [replace(whole, copies=copies) for whole in self._wholes]
        self.kept = {each.column: each.name for each in copies}

    def _find_files(self, location: Place) -> dict[str, Place]:
        found = files_in(location)
        if list(found) == [location.name] and location.is_file():
            return found
        if isinstance(location, Path) and (log := list_files(location)[0] / DELTA_LOG).is_dir():
            found |= {f"{DELTA_LOG}/{path.name}": path for path in log.iterdir()}  # which a glob leaves out
        names = choose_table_files(list(found), str(location), self._notes.append, found.__getitem__)
        return {name: found[name] for name in [name for name in names if size_of(found[name])] or names}

    def _measure_json(self) -> None:
        def measure(piece: Piece) -> tuple[int, Types]:
            assert isinstance(piece.file, JsonLinesFile)
            return piece.file.measure(piece.span if isinstance(piece.span, Span) else None)

        pieces = cut([each for each in self._wholes if isinstance(each.file, JsonLinesFile)], self.engine)
        measured = self.engine.map(lambda block: list(map(measure, block)), in_blocks(pieces))
        for piece, found in zip(pieces, [each for block in measured for each in block], strict=True):
            assert isinstance(piece.file, JsonLinesFile)
            piece.file.add_measured(*found)

    def _plan_copies(self, names: list[str]) -> list[Copy]:
        types: list[set[pl.DataType]] = [set() for _ in names]
        for found in self.engine.map_each(lambda whole: whole.types(names), self._wholes):
            types = list(map(set.union, types, found))
        return list(map(Copy.of, names, types))

    def new_notes(self) -> list[str]:
        """What was assumed and what was skipped, once. Call it when the table has been read."""
        found, remarks = [], [(file, self._remarks.get(at) or Remarks()) for at, file in enumerate(self.files)]
        for encoding in sorted({own.assumed for _, own in remarks} - {""}):
            names = listing((file.name for file, own in remarks if own.assumed == encoding), 3)
            found.append(f"{names}: read as {encoding}. If letters look wrong, set `encoding`, such as cp1250")
        found += self._notes
        found += [note for file, own in remarks if isinstance(file, DelimitedFile) for note in file.notes(own)]
        found, self._told = [note for note in found if note not in self._told], {*self._told, *found}
        return found if len(found) <= 8 else [*found[:7], f"and {len(found) - 7:,} more such notes"]

    def batches(self, numbers: Collection[str] = ()) -> Iterator[Batch]:
        """The whole table, in this process.

        A text file's columns come as text, but those in `numbers` may come as plain numbers.
        """
        remarks: ByFile = {}
        yield from _batches(self._wholes, numbers, remarks)
        self._remarks = remarks

    @cached_property
    def blocks(self) -> list[list[Piece]]:
        return in_blocks(cut(self._wholes, self.engine))

    def map(
        self, work: Callable[[int, Iterator[Batch]], Result], numbers: Collection[str] = (), text: str = ""
    ) -> Iterator[Result]:
        """Have the engine call `work` with each block's number and its batches, of which there may be none."""

        def read_and_work(numbered: tuple[int, list[Piece]]) -> tuple[Result, ByFile]:
            remarks: ByFile = {}
            return work(numbered[0], _batches(numbered[1], numbers, remarks)), remarks

        total: ByFile = defaultdict(Remarks)
        for result, remarks in self.engine.map(read_and_work, list(enumerate(self.blocks)), text):
            for number, own in remarks.items():
                total[number].add(own)
            yield result
        self._remarks = total

    @cached_property
    def first_batch(self) -> Batch:
        """Kept for the checks that look at it before the table is read. `TypedTable` lets it go."""
        for block in self.blocks:
            (first,) = self.engine.map(lambda pieces: next(_batches(pieces, (), {}), None), [block])
            if first:
                return first
        raise HeadraceError(f"{self.name} has a header but no rows.")

    def nested_columns(self) -> list[str]:
        """Those of lists or bytes. In JSON lines, the first list may come after any number of nulls."""
        types = [{dtype} for dtype in self.first_batch.frame.dtypes[: len(self.columns)]]
        for whole in (each for each in self._wholes if isinstance(each.file, JsonLinesFile)):
            types = list(map(set.union, types, whole.types(self.columns)))
        return [name for name, own in zip(self.columns, types, strict=True) if any(map(is_compound, own))]

    def find(self, name: str, role: str) -> str:
        return find_column(name, self.columns, role, self.name)

    def _match_columns(self, file: TableFile) -> Cells:
        own = cells_of(file)
        by_case = {name.casefold(): name for name in own}
        matched = {name: name if name in own else by_case.get(name.casefold()) for name in self.columns}
        absent = [name for name, found in matched.items() if found is None]
        extra = sorted(own.keys() - set(matched.values()))
        if absent or extra:
            parts = [f"{what} {listing(names)}" for what, names in (("lacks", absent), ("adds", extra)) if names]
            raise HeadraceError(f"{file.name} has other columns than {self.files[0].name}: it {' and '.join(parts)}.")
        return {name: own[found] for name, found in matched.items() if found}


def _open(encoding: str | None, skip: Skip, named: tuple[int, str, Place]) -> tuple[Piece, list[str]]:
    (number, name, path), notes = named, list[str]()
    file = open_table_file(text := TextFile(path, encoding), name, skip, notes)
    is_text = isinstance(file, JsonLinesFile) or (isinstance(file, DelimitedFile) and not file.is_sheet)
    return Piece(number, file, text, size_of(path), is_text and not text.is_packed(), {}), notes


def _batches(pieces: Iterable[Piece], numbers: Collection[str], remarks: ByFile) -> Iterator[Batch]:
    for piece in pieces:
        yield from piece.batches(numbers, remarks.setdefault(piece.number, Remarks()))


def cells_of(file: TableFile) -> Cells:
    """A file's columns by their final names, with those that its path gives."""
    if len(file.names) > MAX_COLUMNS:
        raise too_many_columns(file.name, len(file.names))
    names = distinct_names(file.names)
    cells: Cells = {name: position for position, name in enumerate(names)}
    taken = set(map(str.casefold, names))
    partitions = {clean_name(key): value for key, value in partition_values(file.name).items()}
    return cells | {key: value for key, value in partitions.items() if key.casefold() not in taken}
