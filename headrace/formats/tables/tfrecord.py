"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import io
import re
import struct
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from headrace.errors import HeadraceError, listing
from headrace.formats.tables.names import MAX_COLUMNS, too_many_columns
from headrace.formats.tables.text import MAX_ROW_BYTES, Readable, open_bytes

HEADER = struct.Struct("<QI")  # a record's length, and that length's checksum
TFRECORD_NAME = re.compile(r"(?i)(tfrec(ords?)?|\.records?)([-_]\d+(-of-\d+)?)?(\.(gz|zlib|zz?|deflate))?$")
_CHUNK_BYTES = 4 << 20
_ZLIB_TRIAL_BYTES = 1_024
_MOST_SPREAD = 1_024  # the values of a vector that get a column each
_TYPES = {"bytes_list": pl.Binary, "float_list": pl.Float32, "int64_list": pl.Int64}


def is_tfrecord_file(path: Readable) -> bool:
    """Judge by the first record. A job writes empty shards too, which only their names tell."""
    with _open_records(path) as file:
        header = file.read(HEADER.size)
    return _is_header(header) or (not header and bool(TFRECORD_NAME.search(path.name)))


@contextmanager
def _open_records(path: Readable) -> Iterator[BinaryIO]:
    """ZLIB's mark is two bytes with which a text may begin too, so it counts only if records come out."""
    with open_bytes(path) as file:
        start = file.read(_ZLIB_TRIAL_BYTES)
        file.seek(0)
        yield io.BufferedReader(_Inflated(file)) if _is_zlib(start) else file


def _is_zlib(start: bytes) -> bool:
    inflater = zlib.decompressobj()
    try:
        header = inflater.decompress(start, HEADER.size)
    except zlib.error:
        return False
    return _is_header(header) or (inflater.eof and not header)


class _Inflated(io.RawIOBase):
    """A ZLIB stream as a file, which the standard library has only for gzip."""

    def __init__(self, packed: BinaryIO) -> None:
        self._packed = packed
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._packed.read(1 << 16)
            content = self._inflater.decompress(packed, len(buffer))
            if content:
                buffer[: len(content)] = content
                return len(content)
            if not packed:
                raise EOFError("it is cut short")
        if self._inflater.unused_data or self._packed.read(1):
            raise OSError("more follows the end of its ZLIB stream")
        return 0


def _is_header(start: bytes) -> bool:
    # No text has the four zeros at the top of a length, so other tables need no checksum.
    return len(start) == HEADER.size and start[4:8] == bytes(4) and HEADER.unpack(start)[1] == _checksum(start[:8])


def _checksum(content: bytes) -> int:
    import google_crc32c

    plain: int = google_crc32c.value(content)
    return ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF


@dataclass
class _Feature:
    """What it holds, over all records."""

    kinds: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)  # but for 0, which is a missing value
    is_text: bool = True
    has_empty_integers: bool = False  # as a list of numbered tags may have, and a vector has not

    def columns(self, name: str) -> list[str]:
        """A vector of numbers whose length never changes gives NAME.0, NAME.1 and so on."""
        is_vector = len(self.lengths) == 1 and 1 < min(self.lengths) <= _MOST_SPREAD and "bytes_list" not in self.kinds
        if not is_vector or self.has_empty_integers:
            return [name]
        return [f"{name}.{at}" for at in range(min(self.lengths))]

    def cells(self, name: str, lists: pl.Series) -> list[pl.Series]:
        """Other lists come as bytes, as Parquet's do."""
        if not self.is_text:
            return [pl.repeat(b"", len(lists), eager=True)]
        dtype = pl.String if "bytes_list" in self.kinds else pl.Float64 if len(self.kinds) > 1 else None
        lists = lists.cast(pl.List(dtype or _TYPES[min(self.kinds, default="float_list")]))
        if max(self.lengths, default=1) == (width := len(self.columns(name))):
            return [lists.list.get(at, null_on_oob=True) for at in range(width)]
        # As TensorFlow does, this takes a list that a record lacks for an empty one.
        return [pl.Series([str(each or []).encode() for each in lists.to_list()], dtype=pl.Binary)]


class TFRecordFile:
    """Only the records say which features there are, so they are parsed once, into scratch files.

    Another process cannot reach those, and parses the records again.
    """

    format = "tfrecord"
    separator = ""

    def __init__(self, path: Readable, name: str) -> None:
        self.name, self._path = name, path
        self.features: dict[str, _Feature] = defaultdict(_Feature)
        self._scratch: tempfile.TemporaryDirectory[str] | None = tempfile.TemporaryDirectory(prefix="headrace-")
        self._chunks: list[tuple[Path, int]] = []
        for frame, rows in self._parsed():
            frame.write_ipc(chunk := Path(self._scratch.name, str(len(self._chunks))))
            self._chunks.append((chunk, rows))
        self.rows = sum(rows for _, rows in self._chunks)
        if self._chunks and not self.features:
            raise HeadraceError(f"{name} is a TFRecord file, but no record in it is a tf.train.Example with features.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scratch": None, "_chunks": []}

    @property
    def names(self) -> list[str]:
        return [column for name, each in sorted(self.features.items()) for column in each.columns(name)]

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        none = pl.Series([], dtype=pl.List(pl.Null))
        columns = [cells for name, each in sorted(self.features.items()) for cells in each.cells(name, none)]
        if unread := [self.names[at] for at in positions if columns[at].dtype == pl.Binary]:
            raise HeadraceError(f"`keep` cannot copy '{unread[0]}' from {self.name}, because it holds lists or bytes.")
        return [{columns[at].dtype} for at in positions]

    def frames(self) -> Iterator[pl.DataFrame]:
        for stored, rows in (
            ((pl.read_ipc(path), rows) for path, rows in self._chunks) if self._scratch else self._parsed()
        ):
            absent, columns = pl.Series([None] * rows, dtype=pl.List(pl.Null)), []
            for name, feature in sorted(self.features.items()):
                columns += feature.cells(name, stored.get_column(f"/{name}", default=absent))
            yield pl.DataFrame([each.alias(str(at)) for at, each in enumerate(columns)])

    def _parsed(self) -> Iterator[tuple[pl.DataFrame, int]]:
        records, size, before = [], 0, 0
        for record in self._records():
            records.append(record)
            if (size := size + len(record) + HEADER.size) >= _CHUNK_BYTES:
                yield self._parse(records, before), len(records)
                records, size, before = [], 0, before + len(records)
        if records:
            yield self._parse(records, before), len(records)

    def _records(self) -> Iterator[bytes]:
        with _open_records(self._path) as file:
            number = 0
            while header := file.read(HEADER.size):
                number += 1
                if not _is_header(header):
                    raise HeadraceError(f"{self.name} is cut short or damaged at record {number:,}.")
                if (length := HEADER.unpack(header)[0]) > MAX_ROW_BYTES:
                    raise HeadraceError(f"{self.name} has a record of more than {MAX_ROW_BYTES >> 20} MB.")
                record = file.read(length)
                if file.read(4) != _checksum(record).to_bytes(4, "little"):
                    raise HeadraceError(f"{self.name} is cut short or damaged at record {number:,}.")
                yield record

    def _parse(self, records: list[bytes], before: int) -> pl.DataFrame:
        from google.protobuf.message import DecodeError

        found: dict[tuple[str, str], list[Any]] = defaultdict(lambda: [None] * len(records))
        parse = _example_type().FromString
        for row, record in enumerate(records):
            try:
                example = parse(record)
            except DecodeError:
                raise HeadraceError(f"record {before + row + 1:,} of {self.name} is not a tf.train.Example.") from None
            if example.feature_lists:
                raise HeadraceError(
                    f"{self.name} holds tf.train.SequenceExample, and only tf.train.Example is a table."
                )
            for entry in example.features.feature:
                for kind, values in entry.value.ListFields():
                    found[entry.key, kind.name][row] = values.value[:]
            if len(found) > MAX_COLUMNS:
                raise too_many_columns(self.name, len(found))
        columns: dict[str, pl.Series] = {}
        for (name, kind), cells in found.items():
            if kind == "int64_list" and [] in cells:
                self.features[name].has_empty_integers = True
            if lengths := {len(each) for each in cells if each}:
                lists = self._noted(name, kind, lengths, pl.Series(f"/{name}", cells, pl.List(_TYPES[kind])))
                if name in columns:  # whole numbers in some records, and floats in others
                    lists = lists.cast(pl.List(pl.Float64)).fill_null(columns[name].cast(pl.List(pl.Float64)))
                columns[name] = lists
        return pl.DataFrame(list(columns.values()))

    def _noted(self, name: str, kind: str, lengths: set[int], lists: pl.Series) -> pl.Series:
        _merge(self.features[name], _Feature({kind}, lengths), name, self.name)
        if kind == "bytes_list":
            try:
                return lists.cast(pl.List(pl.String))
            except pl.exceptions.PolarsError:  # such as an image, which is left out and so need not be kept
                self.features[name].is_text = False
                return lists.clear(len(lists))
        return lists


def _merge(feature: _Feature, other: _Feature, name: str, file: str) -> None:
    feature.kinds |= other.kinds
    feature.lengths |= other.lengths
    feature.is_text &= other.is_text
    feature.has_empty_integers |= other.has_empty_integers
    if "bytes_list" in feature.kinds and len(feature.kinds) > 1:
        raise HeadraceError(f"in {file}, the feature '{name}' is of several kinds: {listing(sorted(feature.kinds))}.")


def share_features(shards: list[TFRecordFile]) -> None:
    """An Example leaves out what it lacks, so a shard may lack a whole feature."""
    features: dict[str, _Feature] = defaultdict(_Feature)
    for shard in shards:
        for name, feature in shard.features.items():
            _merge(features[name], feature, name, shard.name)
        shard.features = features


@cache
def _example_type() -> Any:
    """TensorFlow's message, with its map as the list of pairs that it is on the wire."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    one, many = "LABEL_OPTIONAL", "LABEL_REPEATED"
    messages = {
        "BytesList": [("value", many, "bytes")],
        "FloatList": [("value", many, "float")],
        "Int64List": [("value", many, "int64")],
        "Feature": [
            ("bytes_list", one, "BytesList"),
            ("float_list", one, "FloatList"),
            ("int64_list", one, "Int64List"),
        ],
        "Entry": [("key", one, "string"), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features"), ("feature_lists", one, "bytes")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, fields in messages.items():
        added = file.message_type.add(name=message)
        for number, (name, label, kind) in enumerate(fields, 1):
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            )
            added.field.add(name=name, number=number, label=label, **typed)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
