"""Reading TFRecord files of `tf.train.Example`, without TensorFlow."""

import io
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
_CHUNK_BYTES = 4 << 20
_ZLIB_TRIAL_BYTES = 1_024
_MOST_SPREAD = 1_024  # the values of a vector that get a column each
_TYPES: dict[str, type[pl.DataType]] = {"bytes_list": pl.Binary, "float_list": pl.Float32, "int64_list": pl.Int64}


def is_tfrecord_file(path: Readable, may_be_empty: bool) -> bool:
    """Tell by its first record whether a file is TFRecord. One without any counts only if `may_be_empty`."""
    with _open_records(path) as file:
        header = file.read(HEADER.size)
    return _is_header(header) or (may_be_empty and not header)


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

    def __init__(self, compressed: BinaryIO) -> None:
        self._compressed = compressed
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            compressed = self._inflater.unconsumed_tail or self._compressed.read(1 << 16)
            content = self._inflater.decompress(compressed, len(buffer))
            if content:
                buffer[: len(content)] = content
                return len(content)
            if not compressed:
                raise EOFError("it is cut short")
        if self._inflater.unused_data or self._compressed.read(1):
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
    """What one feature holds, over all records."""

    kinds: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)  # but for 0, which is a missing value
    is_text: bool = True
    has_empty_integers: bool = False  # as a list of numbered tags may have, and a vector has not

    def columns(self, name: str) -> list[str]:
        """Name the feature's columns. A vector of numbers whose length never changes gives NAME.0, NAME.1 and so on."""
        is_vector = len(self.lengths) == 1 and 1 < min(self.lengths) <= _MOST_SPREAD and "bytes_list" not in self.kinds
        if not is_vector or self.has_empty_integers:
            return [name]
        return [f"{name}.{index}" for index in range(min(self.lengths))]

    def cells(self, name: str, lists: pl.Series) -> list[pl.Series]:
        """Turn the feature's lists into its columns. Lists that are no vector come as bytes, as Parquet's do."""
        if not self.is_text:
            return [pl.repeat(b"", len(lists), eager=True)]
        lists = lists.cast(pl.List(self._dtype()))
        width = len(self.columns(name))
        if max(self.lengths, default=1) == width:
            return [lists.list.get(index, null_on_oob=True) for index in range(width)]
        # As TensorFlow does, this takes a list that a record lacks for an empty one.
        return [pl.Series([str(cell or []).encode() for cell in lists.to_list()], dtype=pl.Binary)]

    def _dtype(self) -> type[pl.DataType]:
        if "bytes_list" in self.kinds:
            return pl.String
        if len(self.kinds) > 1:  # whole numbers in some records, and floats in others
            return pl.Float64
        return _TYPES[min(self.kinds, default="float_list")]


class TFRecordFile:
    """A `TableFile` of `tf.train.Example` records.

    Only the records say which features there are, so opening it parses them once, into scratch files. Another process
    cannot reach those, and parses the records again.
    """

    format = "tfrecord"
    separator = ""

    def __init__(self, path: Readable, name: str) -> None:
        self.name = name
        self._path = path
        self.features: dict[str, _Feature] = defaultdict(_Feature)
        self._scratch: tempfile.TemporaryDirectory[str] | None = tempfile.TemporaryDirectory(prefix="headrace-")
        self._chunks: list[tuple[Path, int]] = []
        for frame, rows in self._parsed():
            chunk = Path(self._scratch.name, str(len(self._chunks)))
            frame.write_ipc(chunk)
            self._chunks.append((chunk, rows))
        self.rows = sum(rows for _, rows in self._chunks)
        if self._chunks and not self.features:
            raise HeadraceError(f"{name} is a TFRecord file, but no record in it is a tf.train.Example with features.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scratch": None, "_chunks": []}

    @property
    def names(self) -> list[str]:
        """The features' columns, in the order of the features' names."""
        return [column for name, feature in sorted(self.features.items()) for column in feature.columns(name)]

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        """Return the type of each of these columns, and refuse one of lists or bytes."""
        no_rows = pl.Series([], dtype=pl.List(pl.Null))
        columns = [cells for name, feature in sorted(self.features.items()) for cells in feature.cells(name, no_rows)]
        unread = [self.names[position] for position in positions if columns[position].dtype == pl.Binary]
        if unread:
            raise HeadraceError(f"`keep` cannot copy '{unread[0]}' from {self.name}, because it holds lists or bytes.")
        return [{columns[position].dtype} for position in positions]

    def frames(self) -> Iterator[pl.DataFrame]:
        """Read the whole file."""
        chunks = ((pl.read_ipc(path), rows) for path, rows in self._chunks) if self._scratch else self._parsed()
        for stored, rows in chunks:
            absent = pl.Series([None] * rows, dtype=pl.List(pl.Null))
            columns = []
            for name, feature in sorted(self.features.items()):
                columns += feature.cells(name, stored.get_column(f"/{name}", default=absent))
            yield pl.DataFrame([cells.alias(str(position)) for position, cells in enumerate(columns)])

    def _parsed(self) -> Iterator[tuple[pl.DataFrame, int]]:
        """Yield a frame of lists for each chunk of records, with their number."""
        records = []
        size = 0
        before = 0
        for record in self._records():
            records.append(record)
            size += len(record) + HEADER.size
            if size >= _CHUNK_BYTES:
                yield self._parse(records, before), len(records)
                before += len(records)
                records = []
                size = 0
        if records:
            yield self._parse(records, before), len(records)

    def _records(self) -> Iterator[bytes]:
        with _open_records(self._path) as file:
            number = 0
            while header := file.read(HEADER.size):
                number += 1
                if not _is_header(header):
                    raise HeadraceError(f"{self.name} is cut short or damaged at record {number:,}.")
                length = HEADER.unpack(header)[0]
                if length > MAX_ROW_BYTES:
                    raise HeadraceError(f"{self.name} has a record of more than {MAX_ROW_BYTES >> 20} MB.")
                record = file.read(length)
                if file.read(4) != _checksum(record).to_bytes(4, "little"):
                    raise HeadraceError(f"{self.name} is cut short or damaged at record {number:,}.")
                yield record

    def _parse(self, records: list[bytes], before: int) -> pl.DataFrame:
        from google.protobuf.message import DecodeError

        by_feature: dict[tuple[str, str], list[Any]] = defaultdict(lambda: [None] * len(records))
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
                    by_feature[entry.key, kind.name][row] = values.value[:]
            if len(by_feature) > MAX_COLUMNS:
                raise too_many_columns(self.name, len(by_feature))
        columns: dict[str, pl.Series] = {}
        for (name, kind), cells in by_feature.items():
            if kind == "int64_list" and [] in cells:
                self.features[name].has_empty_integers = True
            lengths = {len(cell) for cell in cells if cell}
            if lengths:
                lists = self._register(name, kind, lengths, pl.Series(f"/{name}", cells, pl.List(_TYPES[kind])))
                if name in columns:  # whole numbers in some records, and floats in others
                    lists = lists.cast(pl.List(pl.Float64)).fill_null(columns[name].cast(pl.List(pl.Float64)))
                columns[name] = lists
        return pl.DataFrame(list(columns.values()))

    def _register(self, name: str, kind: str, lengths: set[int], lists: pl.Series) -> pl.Series:
        """Add what these lists show to `features`, and return them with any bytes decoded as text."""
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
    """Give each shard the features of all. An Example leaves out what it lacks, so a shard may lack a whole one."""
    features: dict[str, _Feature] = defaultdict(_Feature)
    for shard in shards:
        for name, feature in shard.features.items():
            _merge(features[name], feature, name, shard.name)
        shard.features = features


@cache
def _example_type() -> Any:
    """Build TensorFlow's message type, with its map as the list of pairs that it is on the wire."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    one = "LABEL_OPTIONAL"
    many = "LABEL_REPEATED"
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
            if kind in messages:
                added.field.add(name=name, number=number, label=label, type="TYPE_MESSAGE", type_name=kind)
            else:
                added.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
