"""Reading a table's cells, from a file, a folder or a glob, as frames with the same columns.

`TableSource` chooses the table's files, in a folder that may be as Spark, Hive or Delta Lake leaves it. It opens each
by its content, as CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx. It then cuts the files into file splits, which can
be read apart, and groups those in blocks of about one size for an engine.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, Protocol
from urllib.parse import unquote

import polars as pl

from headrace.engines.engine import LOCAL, Engine, Result
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables import text as text_files
from headrace.formats.tables.columns import exact_text, is_compound, shared_type
from headrace.formats.tables.delimited import DelimitedFile, FileNotes, Skip
from headrace.formats.tables.json_lines import JsonLinesFile, Types
from headrace.formats.tables.names import MAX_COLUMNS, clean_name, distinct_names, find_column, too_many_columns
from headrace.formats.tables.parquet import ParquetFile
from headrace.formats.tables.text import ByteRange, LargeText, Readable, TextFile, cut_at_rows, open_bytes
from headrace.formats.tables.tfrecord import TFRecordFile, is_tfrecord_file, share_features
from headrace.formats.tables.workbook import sheet_as_csv
from headrace.storage.files import files_in, is_hidden, list_files, natural_order
from headrace.storage.paths import AnyPath, size_of

_TABLE_SUFFIXES = {"", ".csv", ".tsv", ".tab", ".psv", ".parquet", ".pq", ".jsonl", ".ndjson", ".xlsx"}
_COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}
_DELTA_LOG = "_delta_log"
_TFRECORD_NAME = re.compile(r"(?i)(tfrec(ords?)?|\.records?)([-_]\d+(-of-\d+)?)?(\.(gz|zlib|zz?|deflate))?$")
_OTHER_FORMATS = {"Iceberg": r"(^|/)metadata/[^/]*\.metadata\.json$", "Hudi": r"(^|/)\.hoodie/"}
_MOST_NOTES = 8

_NotesByFile = dict[int, FileNotes]
# For each column, its position in the file, or else the value that the file's path gives it.
ColumnSources = dict[str, int | str | None]


class TableSource:
    """A table's files, opened and checked to have the same columns. Its cells come as the files hold them.

    `more` holds further locations with the same columns, by a name that their files' names then start with.
    Each batch also has an exact copy of each column in `keep`. `kept` maps those columns' names to their copies'.
    """

    def __init__(
        self,
        location: AnyPath,
        encoding: str | None = None,
        skip: Skip = "auto",
        more: Mapping[str, AnyPath] | None = None,
        engine: Engine = LOCAL,
        keep: Sequence[str] = (),
    ) -> None:
        self.name = location.name
        self.engine = engine
        self.locations = {name: engine.reachable(place) for name, place in {"": location, **(more or {})}.items()}
        self.origins: list[str] = []  # of each file, its key in `locations`
        self._notes: list[str] = []  # from choosing and opening the files
        self._notes_by_file: _NotesByFile = {}  # from the last whole reading
        self._reported_notes: set[str] = set()

        opened = self._open_files(encoding, skip)
        self.files = [whole.file for whole in opened]
        shards = [file for file in self.files if isinstance(file, TFRecordFile)]
        if shards:
            share_features(shards)
        self._measure_json(opened)
        self.separator = self.files[0].separator
        self.columns = list(column_sources(self.files[0]))
        self._note_repeated_names()

        matched = [replace(whole, columns=self._match_columns(whole.file)) for whole in opened]
        kept_columns = self._plan_kept_columns(keep, matched)
        self._whole_files = [replace(whole, kept=kept_columns) for whole in matched]
        self.kept = {kept.column: kept.name for kept in kept_columns}

    def batches(self, numbers: Collection[str] = ()) -> Iterator[Batch]:
        """Read the whole table, in this process.

        A text file's columns come as text, but those in `numbers` may come as floats.
        """
        notes: _NotesByFile = {}
        yield from _batches(self._whole_files, numbers, notes)
        self._notes_by_file = notes

    @cached_property
    def blocks(self) -> list[list[FileSplit]]:
        """The file splits of each block, which is what one task of the engine reads."""
        return _group_in_blocks(_split_files(self._whole_files, self.engine))

    def map(
        self, work: Callable[[int, Iterator[Batch]], Result], numbers: Collection[str] = (), text: str = ""
    ) -> Iterator[Result]:
        """Have the engine call `work` with each block's number and its batches, of which there may be none."""

        def read_and_work(block: tuple[int, list[FileSplit]]) -> tuple[Result, _NotesByFile]:
            number, file_splits = block
            notes: _NotesByFile = {}
            return work(number, _batches(file_splits, numbers, notes)), notes

        all_notes: _NotesByFile = defaultdict(FileNotes)
        for result, block_notes in self.engine.map(read_and_work, list(enumerate(self.blocks)), text):
            for file_number, file_notes in block_notes.items():
                all_notes[file_number].add(file_notes)
            yield result
        self._notes_by_file = all_notes

    @cached_property
    def first_batch(self) -> Batch:
        """The table's first rows, kept for the checks that precede its reading. `TypedTable` lets them go."""
        for block in self.blocks:
            (first,) = self.engine.map(lambda file_splits: next(_batches(file_splits, (), {}), None), [block])
            if first:
                return first
        raise HeadraceError(f"{self.name} has a header but no rows.")

    def nested_columns(self) -> list[str]:
        """Name the columns of lists or bytes."""
        types = [{dtype} for dtype in self.first_batch.frame.dtypes[: len(self.columns)]]
        for whole in self._whole_files:
            if isinstance(whole.file, JsonLinesFile):  # whose first list may come after any number of nulls
                types = list(map(set.union, types, whole.types(self.columns)))
        return [name for name, dtypes in zip(self.columns, types, strict=True) if any(map(is_compound, dtypes))]

    def find(self, name: str, role: str) -> str:
        """Return the column that a parameter names. An error calls the parameter by its `role`."""
        return find_column(name, self.columns, role, self.name)

    def new_notes(self) -> list[str]:
        """Return what was guessed and what was skipped, each only once. Call it when the table has been read."""
        names_by_encoding = defaultdict(list)
        row_notes = []
        for number, file in enumerate(self.files):
            file_notes = self._notes_by_file.get(number) or FileNotes()
            if file_notes.guessed_encoding:
                names_by_encoding[file_notes.guessed_encoding].append(file.name)
            if isinstance(file, DelimitedFile):
                row_notes += file.describe(file_notes)
        encoding_notes = [
            f"{listing(names, 3)}: read as {encoding}. If letters look wrong, set `encoding`, such as cp1250"
            for encoding, names in sorted(names_by_encoding.items())
        ]
        notes = [note for note in [*encoding_notes, *self._notes, *row_notes] if note not in self._reported_notes]
        self._reported_notes.update(notes)
        if len(notes) <= _MOST_NOTES:
            return notes
        shown = notes[: _MOST_NOTES - 1]
        return [*shown, f"and {len(notes) - len(shown):,} more such notes"]

    def _open_files(self, encoding: str | None, skip: Skip) -> list[FileSplit]:
        to_open: list[tuple[int, str, AnyPath]] = []
        for origin, place in self.locations.items():
            for name, path in self._find_files(place).items():
                to_open.append((len(to_open), f"{origin}/{name}" if origin else name, path))
                self.origins.append(origin)
        whole_files = []
        for whole, notes in self.engine.map_each(partial(_open, encoding, skip), to_open):
            whole_files.append(whole)
            self._notes += notes
        return whole_files

    def _find_files(self, location: AnyPath) -> dict[str, AnyPath]:
        files = files_in(location)
        if list(files) == [location.name] and location.is_file():
            return files
        if isinstance(location, Path):
            log = list_files(location)[0] / _DELTA_LOG
            if log.is_dir():
                files |= {f"{_DELTA_LOG}/{path.name}": path for path in log.iterdir()}  # which a glob leaves out
        names = choose_table_files(list(files), str(location), self._notes.append, files.__getitem__)
        not_empty = [name for name in names if size_of(files[name])]
        return {name: files[name] for name in not_empty or names}

    def _measure_json(self, whole_files: list[FileSplit]) -> None:
        """Find the columns of the JSON Lines files, which takes a pass over each."""

        def measure(file_split: FileSplit) -> tuple[int, Types]:
            assert isinstance(file_split.file, JsonLinesFile)
            return file_split.file.measure(file_split.byte_range)

        json_files = [whole for whole in whole_files if isinstance(whole.file, JsonLinesFile)]
        file_splits = _split_files(json_files, self.engine)
        by_block = self.engine.map(lambda block: list(map(measure, block)), _group_in_blocks(file_splits))
        measures = [measured for block in by_block for measured in block]
        for file_split, (rows, types) in zip(file_splits, measures, strict=True):
            assert isinstance(file_split.file, JsonLinesFile)
            file_split.file.add_measured(rows, types)

    def _match_columns(self, file: TableFile) -> ColumnSources:
        """Find the table's columns in one file, which may have them in another order or letter case."""
        sources = column_sources(file)
        by_case = {name.casefold(): name for name in sources}
        spellings = {name: name if name in sources else by_case.get(name.casefold()) for name in self.columns}
        absent = [name for name, spelling in spellings.items() if spelling is None]
        extra = sorted(sources.keys() - set(spellings.values()))
        if absent or extra:
            faults = [f"{verb} {listing(names)}" for verb, names in (("lacks", absent), ("adds", extra)) if names]
            raise HeadraceError(f"{file.name} has other columns than {self.files[0].name}: it {' and '.join(faults)}.")
        return {name: sources[spelling] for name, spelling in spellings.items() if spelling}

    def _note_repeated_names(self) -> None:
        header = map(clean_name, self.files[0].names)
        renamed = [new for old, new in zip(header, self.columns, strict=False) if old and old != new]
        if renamed:
            self._notes.append(f"{self.files[0].name}: repeated column names are read as {listing(renamed)}")

    def _plan_kept_columns(self, keep: Sequence[str], whole_files: list[FileSplit]) -> list[KeptColumn]:
        if not keep:
            return []
        names = list(dict.fromkeys(self.find(name, "keep") for name in keep))
        types: list[set[pl.DataType]] = [set() for _ in names]
        for file_types in self.engine.map_each(lambda whole: whole.types(names), whole_files):
            types = list(map(set.union, types, file_types))
        return list(map(KeptColumn.of, names, types))


def _open(encoding: str | None, skip: Skip, to_open: tuple[int, str, AnyPath]) -> tuple[FileSplit, list[str]]:
    number, name, path = to_open
    notes: list[str] = []
    text = TextFile(path, encoding)
    file = open_table_file(text, name, skip, notes)
    is_text = isinstance(file, JsonLinesFile) or (isinstance(file, DelimitedFile) and not file.is_sheet)
    return FileSplit(number, file, text, size_of(path), is_text and not text.is_compressed(), columns={}), notes


def _batches(file_splits: Iterable[FileSplit], numbers: Collection[str], notes: _NotesByFile) -> Iterator[Batch]:
    for file_split in file_splits:
        yield from file_split.batches(numbers, notes.setdefault(file_split.file_number, FileNotes()))


# Reading a part of a file


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, under the table's column names."""

    frame: pl.DataFrame
    file_number: int


@dataclass(frozen=True)
class KeptColumn:
    """A column that is copied to an output as it is, where the reader would simplify it for a model.

    Blocks are written apart, so all need one type for it before any is read.
    """

    column: str
    dtype: pl.DataType

    @classmethod
    def of(cls, column: str, types: set[pl.DataType]) -> KeptColumn:
        """Choose the copy's type from all the types that the column is stored with."""
        shared = shared_type(types)
        if shared.is_numeric() and pl.Boolean() in types:  # true is not 1
            return cls(column, pl.String())
        return cls(column, shared)

    @property
    def name(self) -> str:
        """The copy's name in a batch. No column of a table begins with a space."""
        return f" {self.column}"

    def copy(self, cells: pl.Series, file: str) -> pl.Series:
        """Convert cells of this file to the copy's type, and stop if that changes any."""
        if self.dtype == pl.String:
            return exact_text(cells).alias(self.name)
        copy = cells.cast(self.dtype, strict=False)
        if cells.dtype not in (self.dtype, pl.Null):
            is_changed = copy.is_null() != cells.is_null()
            if not cells.dtype.is_nested():
                is_changed |= cells.ne_missing(copy.cast(cells.dtype, strict=False))
            if is_changed.any():
                raise HeadraceError(
                    f"`keep` cannot copy {exact_text(cells.filter(is_changed))[0]} exactly, because '{self.column}' is "
                    f"{cells.dtype} in {file} and has another type elsewhere. Save the column with one type."
                )
        return copy.alias(self.name)


@dataclass(frozen=True)
class FileSplit:
    """Rows of one file that can be read by themselves: a byte range, some row groups, or else the whole file."""

    file_number: int
    file: TableFile
    text: TextFile
    size: int  # in bytes
    is_plain_text: bool  # neither compressed nor a workbook
    columns: ColumnSources
    kept: Sequence[KeptColumn] = ()
    byte_range: ByteRange | None = None
    row_groups: range | None = None

    def types(self, names: Sequence[str]) -> list[set[pl.DataType]]:
        """Return, for each of these columns, the types that it is stored with anywhere in the file."""
        positions = self._positions(names)
        stored_types = dict(zip(positions, self.file.types(positions), strict=True))
        sources = [self.columns[name] for name in names]
        return [stored_types[source] if isinstance(source, int) else {pl.String()} for source in sources]

    def batches(self, numbers: Collection[str], notes: FileNotes) -> Iterator[Batch]:
        """Read the rows, and add to `notes`. A text file's columns that are in `numbers` may come as floats."""
        kept_positions = self._positions([kept.column for kept in self.kept])
        number_positions = set(self._positions(numbers)) - set(kept_positions)
        # A Parquet file simplifies its columns, and gives the kept ones once more at the end, as they are stored.
        as_stored: dict[int | str | None, int] = {}
        if isinstance(self.file, ParquetFile):
            as_stored = {position: at_end for at_end, position in enumerate(kept_positions, len(self.file.names))}
        for frame in self._frames(number_positions, kept_positions, notes):
            if not frame.height:
                continue
            columns = [_cells(frame, source).alias(name) for name, source in self.columns.items()]
            for kept in self.kept:
                source = self.columns[kept.column]
                columns.append(kept.copy(_cells(frame, as_stored.get(source, source)), self.file.name))
            yield Batch(pl.DataFrame(columns), self.file_number)
        notes.guessed_encoding = self.text.guessed_encoding

    def _positions(self, names: Collection[str]) -> list[int]:
        """Return where these columns are in the file, without those that its path gives."""
        sources = [self.columns[name] for name in names]
        return [source for source in sources if isinstance(source, int)]

    def _frames(self, numbers: Collection[int], kept: list[int], notes: FileNotes) -> Iterator[pl.DataFrame]:
        if isinstance(self.file, ParquetFile):
            return self.file.frames(self.row_groups, kept)
        if isinstance(self.file, DelimitedFile):
            return self.file.frames(self.byte_range, numbers, notes)
        if isinstance(self.file, JsonLinesFile):
            return self.file.frames(self.byte_range)
        return self.file.frames()


def _split_files(whole_files: Sequence[FileSplit], engine: Engine) -> list[FileSplit]:
    """Cut large text files into byte ranges, and large Parquet files into runs of row groups."""
    block_bytes = text_files.BLOCK_BYTES
    large = {
        whole.file_number: LargeText(whole.text, whole.size, quoted=isinstance(whole.file, DelimitedFile))
        for whole in whole_files
        if whole.is_plain_text and whole.size > block_bytes
    }
    ranges_by_file = dict(zip(large, cut_at_rows(list(large.values()), block_bytes, engine), strict=True))
    file_splits = []
    for whole in whole_files:
        byte_ranges = ranges_by_file.get(whole.file_number)
        runs = whole.file.row_group_runs() if isinstance(whole.file, ParquetFile) else []
        if byte_ranges:
            for byte_range in byte_ranges:
                file_splits.append(replace(whole, byte_range=byte_range, size=byte_range.stop - byte_range.start))
        elif len(runs) > 1:
            file_splits += [replace(whole, row_groups=run, size=block_bytes) for run in runs]
        else:
            file_splits.append(whole)
    return file_splits


def _group_in_blocks(file_splits: Sequence[FileSplit]) -> list[list[FileSplit]]:
    """Group consecutive file splits up to the size of a block, or each small file would become a shard."""
    blocks: list[list[FileSplit]] = []
    size = 0
    for file_split in file_splits:
        if not blocks or size + file_split.size > text_files.BLOCK_BYTES:
            blocks.append([])
            size = 0
        blocks[-1].append(file_split)
        size += file_split.size
    return blocks


def _cells(frame: pl.DataFrame, source: int | str | None) -> pl.Series:
    if isinstance(source, int):
        return frame.to_series(source)
    return pl.repeat(source, frame.height, dtype=pl.String, eager=True)


# Opening a file


class TableFile(Protocol):
    """One file of a table, in any format."""

    name: str
    format: str
    separator: str  # "" where the format has none

    @property
    def names(self) -> list[str]:
        """The columns' names as the file has them, which may repeat."""

    def frames(self) -> Iterator[pl.DataFrame]:
        """Read the whole file. The columns come in the order of `names`, but under any names."""

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        """Return, for each of these columns, the types that it is stored with anywhere in the file."""


def open_table_file(text: TextFile, name: str, skip: Skip = "auto", notes: list[str] | None = None) -> TableFile:
    """Open a file in the format that its first bytes show. What the user should be told is added to `notes`."""
    path = text.path
    with open_bytes(path) as file:
        first_bytes = file.read(8)
    # A job writes empty shards too, which only their names tell.
    if _may_be_tfrecord(first_bytes) and is_tfrecord_file(path, may_be_empty=bool(_TFRECORD_NAME.search(path.name))):
        return TFRecordFile(path, name)
    magic = first_bytes[:4]
    if magic == b"PAR1":
        return ParquetFile(path, name)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        sheet = sheet_as_csv(path, name, [] if notes is None else notes)
        return DelimitedFile(name, lambda _: iter([sheet]), skip, is_sheet=True)
    start = text.start()[:4_096].lstrip()
    control_characters = re.findall(rb"[\x00-\x08\x0e-\x19]", start)
    if len(control_characters) > max(2, len(start) / 50):
        raise HeadraceError(f"{name} is not a table: it is not CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx.")
    if re.match(rb'\[\s*[\[{"]', start) or (start.startswith(b"[") and path.suffix.lower() == ".json"):
        raise HeadraceError(f"{name} is one JSON array. Save it as JSON Lines, with one object on each line.")
    if start.startswith(b"{") or (start and path.suffix.lower() in (".jsonl", ".ndjson")):
        return JsonLinesFile(text, name)
    return DelimitedFile(name, lambda size: text.blocks(quoted=True, size=size), skip)


def _may_be_tfrecord(first_bytes: bytes) -> bool:
    """Tell whether a file is empty, or starts with a record's length or with ZLIB's mark, which is a multiple of 31."""
    return first_bytes[4:8] == bytes(4) or int.from_bytes(first_bytes[:2]) % 31 == 0


def column_sources(file: TableFile) -> ColumnSources:
    """Return a file's columns under their final names, and after them those that its path gives."""
    if len(file.names) > MAX_COLUMNS:
        raise too_many_columns(file.name, len(file.names))
    names = distinct_names(file.names)
    positions: ColumnSources = {name: position for position, name in enumerate(names)}
    taken = set(map(str.casefold, names))
    from_path = {clean_name(key): value for key, value in _hive_columns(file.name).items()}
    return positions | {name: value for name, value in from_path.items() if name.casefold() not in taken}


def _hive_columns(name: str) -> dict[str, str | None]:
    """Return the columns that a path such as region=north/part-0.parquet gives its rows."""
    pairs = (folder.split("=", 1) for folder in PurePosixPath(name).parts[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


# Choosing the files


def choose_table_files(
    names: list[str], location: str, note: Callable[[str], None], opener: Callable[[str], Readable]
) -> list[str]:
    """Choose the table's files among those of a folder or a glob, in natural order.

    `note` is told what is left out, and `opener` gives the file of a name.
    """
    for format, sign in _OTHER_FORMATS.items():
        if any(re.search(sign, name) for name in names):
            raise HeadraceError(f"{location} is an Apache {format} table, which is not read. Export it as Parquet.")
    visible = [path for path in map(Path, names) if not is_hidden(path) and not any(map(_is_bookkeeping, path.parts))]
    delta_roots = {name.partition(f"{_DELTA_LOG}/")[0] for name in names if _DELTA_LOG in name.split("/")[:-1]}
    is_glob = re.search(r"[*?\[]", location)
    for root in delta_roots:
        log = [name for name in names if name.startswith(f"{root}{_DELTA_LOG}/")]
        current = {root + name for name in _current_delta_files(log, opener, location)}
        lost = sorted(current - set(names))
        if lost and not is_glob:
            raise HeadraceError(f"the Delta table {location} lacks files that its log names: {listing(lost, 3)}.")
        visible = [path for path in visible if path.as_posix() in current or not path.as_posix().startswith(root)]
        note(f"a Delta table, of which the {count(len(current), 'current file')} are read")
    tables = [path for path in visible if _has_table_suffix(path)]
    if any(path.suffix for path in tables):
        tables = [path for path in tables if path.suffix]
    elif not tables and len({path.suffix for path in visible}) == 1:
        tables = visible  # such as *.txt, or one file that a platform mounted as a folder
    if not tables:
        raise HeadraceError(f"{location} holds no CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx file.")
    others = sorted(set(visible) - set(tables))
    if others:
        note(f"skipped {count(len(others), 'other file')}: {listing(path.name for path in others)}")
    return sorted((path.as_posix() for path in tables), key=natural_order)


def _has_table_suffix(path: Path) -> bool:
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSED_SUFFIXES else path
    return inner.suffix.lower() in _TABLE_SUFFIXES or bool(_TFRECORD_NAME.search(path.name))


def _is_bookkeeping(name: str) -> bool:
    """Tell whether a file or folder is one such as _SUCCESS, or _temporary/ with the files of a write that failed."""
    return name.startswith("_") and "=" not in name


def _current_delta_files(log: list[str], opener: Callable[[str], Readable], location: str) -> set[str]:
    """Replay a Delta table's log from its last checkpoint, and return the files that are then in the table."""
    commits: dict[int, str] = {}
    checkpoints: dict[int, str] = {}
    for name in log:
        match = re.fullmatch(r"(\d{20})\.(json|checkpoint\.parquet)", name.partition(f"{_DELTA_LOG}/")[2])
        if match:
            by_version = commits if match[2] == "json" else checkpoints
            by_version[int(match[1])] = name
    start = max(checkpoints, default=-1)
    later = sorted(number for number in commits if number > start)

    def refuse(reason: str) -> HeadraceError:
        return HeadraceError(f"the Delta table {location} cannot be read: {reason}. Export it as plain Parquet.")

    if later != list(range(start + 1, start + 1 + len(later))) or not (later or checkpoints):
        raise refuse("its log is not whole")
    to_replay = [commits[number] for number in later]
    if checkpoints:
        to_replay.insert(0, checkpoints[start])
    files: dict[str, Any] = {}
    for name in to_replay:
        try:
            actions = list(_actions(opener(name)))
        except (ValueError, OSError):
            raise refuse(f"{name} is damaged") from None
        for action in actions:
            settings = dict((action.get("metaData") or {}).get("configuration") or {})
            if settings.get("delta.columnMapping.mode", "none") != "none" or action.get("sidecar"):
                raise refuse("it uses column mapping or sidecar files")
            files.pop(unquote((action.get("remove") or {}).get("path", "")), None)
        files |= {unquote(action["add"]["path"]): action["add"] for action in actions if action.get("add")}
    if any(file.get("deletionVector") for file in files.values()):
        raise refuse("it marks deleted rows in deletion vectors")
    return set(files)


def _actions(path: Readable) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    with path.open("rb") as file:
        if path.suffix == ".json":
            yield from (json.loads(line) for line in file.read().splitlines() if line.strip())
        else:
            yield from pyarrow.parquet.read_table(file).to_pylist()
