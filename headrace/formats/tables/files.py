"""Opening one table file by its content: delimited text, Parquet, JSON Lines or .xlsx."""

import io
import json
from collections.abc import Iterator
from typing import Any, Protocol

import polars as pl
import pyarrow as pa

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.delimited import DelimitedFile
from headrace.formats.tables.text import Readable, open_bytes, text_blocks

_CELLS_PER_FRAME = 2_000_000
_MAX_SHEET_BYTES = 1 << 30


class TableFile(Protocol):
    name: str
    names: list[str]
    separator: str  # "" where the format has none
    notes: list[str]

    def frames(self) -> Iterator[pl.DataFrame]: ...


def open_table_file(path: Readable, name: str, encoding: str | None) -> TableFile:
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return ParquetFile(path, name)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        sheet, others = _sheet_as_csv(path, name)
        table = DelimitedFile(name, lambda _: iter([sheet]))
        table.notes += others
        return table
    start = next(text_blocks(path, encoding, quoted=False, size=4096), b"").lstrip()
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        raise HeadraceError(f"{name} is one JSON array. Save it as JSON Lines, with one object on each line.")
    if start.startswith(b"{") or (start and path.suffix.lower() in (".jsonl", ".ndjson")):
        return JsonLinesFile(path, name, encoding)
    return DelimitedFile(name, lambda size: text_blocks(path, encoding, quoted=True, size=size))


class ParquetFile:
    separator = ""

    def __init__(self, path: Readable, name: str) -> None:
        import pyarrow.parquet

        self.name = name
        self.notes: list[str] = []
        self._path = path
        try:
            with path.open("rb") as file:
                footer = pyarrow.parquet.read_metadata(file)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None
        schema = footer.schema.to_arrow_schema()
        self.rows: int = footer.num_rows
        self._fields = [each for each in schema.names if not each.startswith("__index_level_")]
        self.names = _flatten(pl.DataFrame(schema.empty_table().select(self._fields))).columns

    def frames(self) -> Iterator[pl.DataFrame]:
        import pyarrow.parquet

        rows = max(100, _CELLS_PER_FRAME // max(1, len(self.names)))
        try:
            with self._path.open("rb") as file:
                reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
                for batch in reader.iter_batches(rows, columns=self._fields):
                    yield _flatten(pl.DataFrame(pa.Table.from_batches([batch])))
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> HeadraceError:
        return HeadraceError(f"{self.name} is a damaged Parquet file: {shorten(str(error), 200)}")


class JsonLinesFile:
    separator = ""

    def __init__(self, path: Readable, name: str, encoding: str | None) -> None:
        self.name = name
        self.notes: list[str] = []
        self._path = path
        self._encoding = encoding
        # A key may first appear on the last line, so finding the columns takes a pass of its own.
        shapes = [(frame.height, frame.columns) for frame in self._blocks()]
        self.rows = sum(height for height, _ in shapes)
        self.names = list(dict.fromkeys(column for _, columns in shapes for column in columns))

    def frames(self) -> Iterator[pl.DataFrame]:
        for frame in self._blocks():
            absent = [pl.lit(None).alias(name) for name in self.names if name not in frame.columns]
            yield frame.with_columns(absent).select(self.names)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        line = 1
        for block in text_blocks(self._path, self._encoding, quoted=False):
            if block.strip():
                yield self._read(block, line)
            line += block.count(b"\n")

    def _read(self, block: bytes, first_line: int) -> pl.DataFrame:
        try:
            return _flatten(pl.read_ndjson(io.BytesIO(block), infer_schema_length=None))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            pass  # Python's parser takes NaN and mixed types, and names a broken line
        rows = []
        for number, line in enumerate(block.split(b"\n"), first_line):
            try:
                rows += [dict(_cells(json.loads(line), ""))] if line.strip() else []
            except (ValueError, AttributeError, RecursionError):
                raise HeadraceError(
                    f"{self.name}, line {number:,}: not a JSON object: {shorten(line.decode())}"
                ) from None
        return pl.DataFrame(rows, schema={name: pl.String for row in rows for name in row})


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if value is None or isinstance(value, str) else json.dumps(value)


def _flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """A nested record's fields become columns named outer.inner."""
    while records := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(records, separator=".")
    return frame


def _sheet_as_csv(path: Readable, name: str) -> tuple[bytes, list[str]]:
    """The largest sheet, and a note if there are others."""
    import zipfile

    import fastexcel

    try:
        with path.open("rb") as file:
            content = file.read()
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_SHEET_BYTES:
                    raise HeadraceError(f"{name} unpacks to more than 1 GB. Save it as CSV or Parquet.")
        book = fastexcel.read_excel(content)
        sheets = [book.load_sheet(title, header_row=None, dtypes="string") for title in book.sheet_names]
        sheet = max(sheets, key=lambda each: each.height * each.width)
        if sheet.height:
            notes = [f"{name}: read only the largest sheet, '{sheet.name}'"] if len(sheets) > 1 else []
            return sheet.to_polars().write_csv(include_header=False, separator="\t").encode(), notes
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise HeadraceError(f"{name} is an archive or a damaged workbook, not a table. Unpack it first.") from None
    raise HeadraceError(f"{name} is empty.")
