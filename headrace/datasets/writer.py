"""Writing a dataset: its arrays and rows first, and its manifest last.

Examples take one of two ways. One process appends them to a `DatasetWriter`, whose files grow. Or the work on each
block fills a `ShardWriter`, and the `DatasetWriter` lists the shards that were written.
"""

import io
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow.parquet
import xxhash

from headrace import events
from headrace.datasets.dataset import INDEX_FILE, ROWS_FILE, Index, Shard, StoredArray, write_index
from headrace.datasets.manifest import DatasetManifest, Shapes
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.formats.tables.columns import enums_as_text
from headrace.runtime.run_context import context
from headrace.storage.manifest import write_manifest
from headrace.storage.paths import AnyPath, write_file

Written = dict[str, Shard]  # by split


class Appender(ABC):
    """Sends examples to their splits, for a whole dataset and for a shard alike."""

    @abstractmethod
    def append(self, split: str, name: str, values: np.ndarray) -> int:
        """Append values to one of a split's arrays, and return the array's length so far."""

    @abstractmethod
    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None:
        """Append rows to one of a split's Parquet files."""

    def add(self, splits: Splits, arrays: Mapping[str, np.ndarray], rows: pl.DataFrame | None = None) -> None:
        """Send each example to its split. Readable `rows` are kept for validation and test."""
        for number, split in enumerate(SPLITS):
            chosen = np.flatnonzero(splits == number)
            for name, values in arrays.items():
                self.append(split, name, values.take(chosen, axis=0))
            if rows is not None and number != TRAIN:
                self.append_rows(split, rows[chosen])

    def append_blob(self, split: str, name: str, content: bytes) -> None:
        """Append one file's bytes. Blobs lie end to end in one array, and another holds where each ends."""
        end = self.append(split, name, np.frombuffer(content, np.uint8))
        self.append(split, f"{name}_ends", np.array([end]))


def _parquet_writer(file: IO[bytes], like: Any) -> Any:
    """Start a Parquet file for Arrow tables like this one. An Enum is written as it is, and is read back as text."""
    # Dictionaries and compression for numbers, and statistics that nothing reads, would take most of the time.
    texts = [column.name for column in like.schema if _is_text(column.type)]
    return pyarrow.parquet.ParquetWriter(
        file,
        like.schema,
        use_dictionary=texts,
        compression=dict.fromkeys(texts, "snappy") or "none",
        write_statistics=False,
        store_schema=False,
    )


def _is_text(arrow_type: Any) -> bool:
    return bool(pyarrow.types.is_large_string(arrow_type) or pyarrow.types.is_dictionary(arrow_type))


@dataclass(frozen=True)
class ShardPlace:
    """Where a dataset's shards go. It is all that the work on a block needs to know of the dataset's writer."""

    root: AnyPath
    is_whole: bool  # the dataset has one shard, whose files lie in the splits' own folders

    def new(self, number: int) -> "ShardWriter":
        """Start the shards of the block with this number."""
        return ShardWriter(self, number)


class ShardWriter(Appender):
    """Writes one block's shard of each split. It holds the examples in memory until `write`."""

    def __init__(self, place: ShardPlace, number: int) -> None:
        self._place = place
        self._number = number
        self._arrays: dict[str, dict[str, list[np.ndarray]]] = {split: defaultdict(list) for split in SPLITS}
        self._tables: dict[str, dict[str, list[pl.DataFrame]]] = {split: defaultdict(list) for split in SPLITS}
        self._lengths: dict[tuple[str, str], int] = defaultdict(int)

    def append(self, split: str, name: str, values: np.ndarray) -> int:
        """Hold values for one of a split's arrays, and return the array's length in this shard so far."""
        self._arrays[split][name].append(values)
        self._lengths[split, name] += len(values)
        return self._lengths[split, name]

    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None:
        """Hold rows for one of a split's Parquet files."""
        if rows.height or not self._number:  # the first shard keeps the columns of a split that is empty
            self._tables[split][name].append(rows)

    def write(self) -> Written:
        """Write the files, and return what `DatasetWriter.add_shards` needs to list them."""
        return {split: self._write(split) for split in SPLITS}

    def _write(self, split: str) -> Shard:
        files: dict[str, tuple[bytes | memoryview, ...]] = {}
        arrays = {}
        digest = xxhash.xxh3_64()
        for name, pieces in self._arrays[split].items():
            values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, dtype=pieces[0].dtype)
            header, content = _as_npy(values)
            arrays[name] = StoredArray(dtype=values.dtype.str, shape=list(values.shape), offset=len(header))
            if values.size or self._place.is_whole:
                files[f"{name}.npy"] = header, content
        for name, frames in self._tables[split].items():
            buffer = io.BytesIO()
            table = pl.concat(frames).to_arrow()
            with _parquet_writer(buffer, table) as writer:
                writer.write_table(table)
            files[name] = (buffer.getbuffer(),)
        for name, parts in files.items():
            for part in (name.encode(), *parts):
                digest.update(part)
        shard = Shard(name=f"{self._number:05}-{digest.hexdigest()}", arrays=arrays, tables=list(self._tables[split]))
        folder = self._place.root / (split if self._place.is_whole else f"{split}/{shard.name}")
        for name, parts in files.items():
            write_file(folder / name, *parts)
        return shard


class DatasetWriter(Appender, ExitStack):
    """Writes a dataset into a folder. Use it in a `with` statement."""

    def __init__(self, folder: Path | Destination) -> None:
        super().__init__()
        self._destination = folder if isinstance(folder, Destination) else Destination(folder)
        self.folder = self._destination.path
        self._arrays: dict[Path, _GrowingArray] = {}
        self._rows: dict[Path, pyarrow.parquet.ParquetWriter] = {}
        self._shards: dict[str, list[Shard]] = {}  # by split
        self.counts = dict.fromkeys(SPLITS, 0)
        for split in SPLITS:
            (self.folder / split).mkdir(parents=True, exist_ok=True)
            (self.folder / split / INDEX_FILE).unlink(missing_ok=True)  # an earlier dataset's

    def add(self, splits: Splits, arrays: Mapping[str, np.ndarray], rows: pl.DataFrame | None = None) -> None:
        """Append each example to its split. Readable `rows` are kept for validation and test."""
        super().add(splits, arrays, rows)
        if "features" in arrays:
            for number, split in enumerate(SPLITS):
                self.counts[split] += int(np.count_nonzero(splits == number))

    def append(self, split: str, name: str, values: np.ndarray) -> int:
        """Append values to the file of one of a split's arrays, and return the array's length so far."""
        path = self.folder / split / f"{name}.npy"
        if path not in self._arrays:
            self._arrays[path] = _GrowingArray(self.enter_context(path.open("wb")), values)
        self._arrays[path].append(values)
        return self._arrays[path].length

    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None:
        """Append rows to one of a split's Parquet files."""
        path = self.folder / split / name
        table = enums_as_text(rows).to_arrow()  # later rows may have other categories
        if path not in self._rows:
            self._rows[path] = self.enter_context(_parquet_writer(self.enter_context(path.open("wb")), table))
        self._rows[path].write_table(table)

    def shards(self, blocks: int, engine: Engine) -> ShardPlace:
        """Return where this many blocks are to write their shards, one of every split each."""
        destination = self._destination
        if blocks == 1 and not destination.shards and (engine.is_local or not destination.bucket):
            return ShardPlace(engine.reachable(self.folder), is_whole=True)
        self._shards = {split: [] for split in SPLITS}
        if isinstance(destination.folder, Path):
            destination.folder.mkdir(parents=True, exist_ok=True)
        return ShardPlace(engine.reachable(destination.folder), is_whole=False)

    def add_shards(self, written: Written) -> None:
        """List the shards that one block wrote. Call it in the blocks' order."""
        for split, shard in written.items():
            if "features" in shard.arrays:
                self.counts[split] += shard.arrays["features"].shape[0]
            if self._shards and (shard.arrays or shard.tables):
                self._shards[split].append(shard)

    def shapes(self, features: list[int], labels: list[int]) -> dict[str, Shapes]:
        """Return each split's shapes for the manifest, from one example's shapes as the user would count them."""
        return {split: Shapes(features=[n, *features], labels=[n, *labels]) for split, n in self.counts.items()}

    def finish(self, manifest: DatasetManifest) -> DatasetManifest:
        """Write the manifest, which completes the dataset. Call it last."""
        for array in self._arrays.values():
            array.write_header()
        self.close()
        shard_folder = self._destination.shards
        delivered = []
        for split, shards in self._shards.items():
            write_index(
                self.folder / split, Index(location=str(shard_folder / split) if shard_folder else None, shards=shards)
            )
            files = [file for shard in shards for file in shard.files]
            if shard_folder:
                context().shards[str(shard_folder / split)] = files
            elif self._destination.bucket:
                delivered += [f"{split}/{file}" for file in files]
        (self.folder / "shapes.json").write_text(json.dumps(manifest.shapes_as_json()))
        write_manifest(self.folder, "dataset", manifest.dump(), [self.folder / split for split in SPLITS], delivered)
        sizes = {split: "×".join(f"{size:,}" for size in shapes.features) for split, shapes in manifest.shapes.items()}
        events.summarize(", ".join(map(" ".join, sizes.items())))
        return manifest


class _GrowingArray:
    """A .npy file that is appended to. NumPy pads a header so that the first dimension can grow in place."""

    def __init__(self, file: BinaryIO, like: np.ndarray) -> None:
        self._file = file
        self._dtype = like.dtype
        self._shape = like.shape[1:]
        self.length = 0
        self.write_header()

    def append(self, values: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).reshape(-1).data)
        self.length += len(values)

    def write_header(self) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.length, *self._shape)}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)


def _as_npy(values: np.ndarray) -> tuple[bytes, memoryview]:
    """Return a .npy file's header and content."""
    header = io.BytesIO()
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue(), np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
