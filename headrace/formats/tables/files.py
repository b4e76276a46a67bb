"""Opening one table file by its content: delimited text, Parquet, JSON Lines, TFRecord or .xlsx."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

import polars as pl

from headrace.errors import HeadraceError
from headrace.formats.tables.delimited import DelimitedFile, Skip
from headrace.formats.tables.json_lines import JsonLinesFile
from headrace.formats.tables.parquet import ParquetFile
from headrace.formats.tables.text import TextFile, open_bytes
from headrace.formats.tables.tfrecord import TFRecordFile, is_tfrecord_file
from headrace.formats.tables.workbook import sheet_as_csv


class TableFile(Protocol):
    name: str
    format: str
    separator: str  # "" where the format has none

    @property
    def names(self) -> list[str]: ...

    def frames(self) -> Iterator[pl.DataFrame]:
        """With the columns in the order of `names`, under any names."""

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        """For each of these columns, the types that it is stored with anywhere in the file."""


def open_table_file(text: TextFile, name: str, skip: Skip = "auto", notes: list[str] | None = None) -> TableFile:
    path = text.path
    if is_tfrecord_file(path):
        return TFRecordFile(path, name)
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return ParquetFile(path, name)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        sheet = sheet_as_csv(path, name, [] if notes is None else notes)
        return DelimitedFile(name, lambda _: iter([sheet]), skip, is_sheet=True)
    start = text.start()[:4_096].lstrip()
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", start)) > max(2, len(start) / 50):
        raise HeadraceError(f"{name} is not a table: it is not CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx.")
    if re.match(rb'\[\s*[\[{"]', start) or (start.startswith(b"[") and path.suffix.lower() == ".json"):
        raise HeadraceError(f"{name} is one JSON array. Save it as JSON Lines, with one object on each line.")
    if start.startswith(b"{") or (start and path.suffix.lower() in (".jsonl", ".ndjson")):
        return JsonLinesFile(text, name)
    return DelimitedFile(name, lambda size: text.blocks(quoted=True, size=size), skip)
