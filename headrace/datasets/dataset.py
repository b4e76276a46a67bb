"""Reading a dataset that a preprocess component wrote, from a disk or a bucket.

A split is one folder of arrays, or many shards with an index. A shard is a folder that is laid out as a whole split is.
Its name ends in a hash of its content, so a new dataset never overwrites what an old one still reads, and the index
stands for the content.
"""

from __future__ import annotations

import ctypes
import json
import math
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import polars as pl
import pyarrow
from numpy.typing import NDArray
from pydantic import Field

from headrace.datasets.manifest import DatasetManifest, Record
from headrace.datasets.splits import SPLITS
from headrace.errors import HeadraceError, require, suggest
from headrace.runtime.machine import usable_memory
from headrace.storage.downloads import download, lasting_scratch
from headrace.storage.files import list_remote
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes
from headrace.storage.manifest import INCOMPLETE, MANIFEST, MANIFEST_COPY, Manifest, read_manifest
from headrace.storage.paths import AnyPath, BucketPath, as_path, read_range, writing
from headrace.storage.store import THREADS, in_parallel

INDEX_FILE = "shards.json"
SHARD_NAME = r"\d{5,}-[0-9a-f]{16}"
_JOINED_IN_MEMORY = 64 << 20

ROWS_FILE = "rows.parquet"


class Examples(Protocol):
    """What training draws its batches from."""

    def __len__(self) -> int: ...

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the labels for an array of example numbers, of any shape."""


class Split:
    """One split of a dataset. Its arrays are memory-mapped, so it may be larger than memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not self.shards:  # damage shows at once
            self.features = self.array("features")
            self.labels = self.array("labels")

    @cached_property
    def shards(self) -> Shards | None:
        """The split's shards, or None if its arrays lie whole in its folder."""
        return Shards(self.folder) if (self.folder / INDEX_FILE).is_file() else None

    @cached_property
    def features(self) -> Any:
        """The stored features, as a read-only NumPy array. A table's numbers are scaled, and its categories coded."""
        return self.array("features")

    @cached_property
    def labels(self) -> Any:
        """The stored labels, as a read-only NumPy array. A class is its position among the dataset's `classes`."""
        return self.array("labels")

    def __len__(self) -> int:
        return len(self._unjoined("labels"))

    def has(self, name: str) -> bool:
        """Return whether the split stores an array of this name."""
        return self.shards.has(name) if self.shards else (self.folder / f"{name}.npy").is_file()

    def array(self, name: str) -> np.ndarray:
        """A stored array by its name, such as one that a kind's own component wrote."""
        if self.shards:
            return self.shards.array(name).joined
        path = self.folder / f"{name}.npy"
        try:
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise HeadraceError(f"the dataset is damaged: cannot read {path} ({error}).") from None
        if name == "features" and exceeds_memory(mapped.nbytes):
            mapped.base.madvise(mmap.MADV_RANDOM)
        return np.asarray(mapped)

    def parts(self, name: str) -> list[np.ndarray]:
        """Return an array as its shards hold it, without the copy that joining them takes."""
        return self.shards.array(name).parts if self.shards else [self.array(name)]

    def pieces(self, name: str) -> Iterator[np.ndarray]:
        """Yield an array's parts for one pass, without keeping those that lie in a bucket."""
        return self.shards.array(name).pieces() if self.shards else iter([self.array(name)])

    def blob(self, name: str, at: int) -> bytes:
        """Return one example's bytes, from an array of files that lie end to end."""
        return next(self.blobs(name, at))

    def blobs(self, name: str, first: int = 0) -> Iterator[bytes]:
        """Yield each example's bytes from the `first` on, from an array of files that lie end to end."""
        for content, ends in zip(self.parts(name), self.parts(f"{name}_ends"), strict=True):
            yield from (content[ends[at - 1] if at else 0 : ends[at]].tobytes() for at in range(first, len(ends)))
            first = max(0, first - len(ends))

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        """Features and labels for an array of example numbers, of any shape."""
        return self._unjoined("features").take(indices, axis=0), self._unjoined("labels").take(indices, axis=0)

    def _unjoined(self, name: str) -> Any:
        """Return the shards' own array, unless it has been joined or replaced."""
        return getattr(self, name) if name in vars(self) or not self.shards else self.shards.array(name)

    def tables(self, name: str) -> Iterator[Path]:
        """Yield the Parquet files of this name, in order."""
        if self.shards:
            return self.shards.tables(name)
        return iter([self.folder / name] if (self.folder / name).is_file() else [])

    def rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        """The source's rows for these examples, as a Polars frame. They are kept only for validation and test.

        The frame has every column, unless `columns` names some.
        """
        return pl.concat([pl.DataFrame(file.read(columns)) for file in self._rows_files()])

    def row_batches(self, columns: list[str], size: int) -> Iterator[pl.DataFrame]:
        """Yield these columns of the source's rows, at most `size` rows at a time."""
        for file in self._rows_files():
            absent = [name for name in columns if name not in file.schema_arrow.names]
            if absent:
                raise HeadraceError(f"the model needs the column '{absent[0]}', which the dataset's source lacks.")
            for batch in file.iter_batches(size, columns=columns):
                yield pl.DataFrame(pyarrow.Table.from_batches([batch]))

    def _rows_files(self) -> Iterator[Any]:
        import pyarrow.parquet

        path = None
        for path in self.tables(ROWS_FILE):
            with path.open("rb") as file:
                yield pyarrow.parquet.ParquetFile(file)
        if path is None:
            raise HeadraceError(
                f"rows are not kept for {self.folder.name}. Its `source_rows` gives their numbers in the source."
            )

    @property
    def source_rows(self) -> np.ndarray:
        """Each example's position in the source, from 0."""
        return self.array("source_rows")

    @property
    def weights(self) -> np.ndarray | None:
        """Each example's sample weight, if the dataset has any."""
        return self.array("weights") if self.has("weights") else None

    def to_polars(self) -> tuple[pl.DataFrame, Any]:
        """For a table or a series, the features and the labels: a Polars frame and a Polars series.

        The features are named columns in their own units, and the labels are their original values.
        """
        raise HeadraceError(
            "only a table or a series has named columns. Use `features` and `labels`, or `tf_dataset()`."
        )

    def to_pandas(self) -> tuple[Any, Any]:
        """As `to_polars`, with each text column as a pandas category."""
        require("pandas", "to_pandas")
        features, labels = self.to_polars()
        return as_pandas(features), labels.to_pandas()

    def tf_dataset(self, batch_size: int = 256, shuffle: bool = False, seed: int = 0, weighted: bool = False) -> Any:
        """Batches of (features, labels) as a `tf.data.Dataset`, in the form that the Keras model takes.

        `weighted` adds the sample weights as a third part.
        """
        require("tensorflow", "tf_dataset")
        import tensorflow as tf

        weights = np.ones(len(self), np.float32) if weighted and self.weights is None else self.weights

        def gather(indices: NDArray[np.int64]) -> tuple[np.ndarray, ...]:
            more = [weights[indices].astype(np.float32)] if weighted and weights is not None else []
            return *self.gather(indices), *more

        samples = gather(np.zeros(0, np.int64))

        def batch(indices: Any) -> Any:
            arrays = tf.numpy_function(gather, [indices], [sample.dtype for sample in samples], stateful=False)
            return tuple(map(tf.ensure_shape, arrays, [(None, *sample.shape[1:]) for sample in samples]))

        indices = tf.data.Dataset.range(len(self))
        if shuffle:
            indices = indices.shuffle(max(1, len(self)), seed=seed)
        # No prefetching: dropping an iterator while a thread of it waits to enter Python can hang.
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
        return indices.batch(batch_size).map(batch).with_options(options)


class SampledSplit(Split):
    """The labels, weights and groups of some of a split's examples, for scoring them."""

    def __init__(self, split: Split, chosen: np.ndarray) -> None:
        self.folder = split.folder
        self.labels = split.labels[chosen]
        self._chosen = chosen

    def array(self, name: str) -> np.ndarray:
        return np.asarray(super().array(name)[self._chosen])


class StoredDataset:
    """A dataset that `load_dataset` opened.

    `dataset["train"]`, `dataset["validation"]` and `dataset["test"]` each give a `Split`.

    Attributes:
        shapes: The shapes of `features` and `labels`, by split.
        classes: The label's classes. A stored label is a position in this list.
        manifest: The content of the dataset's `manifest.json`, as a dictionary.
    """

    def __init__(
        self, folder: Path, manifest: Manifest, info: DatasetManifest, open_split: Callable[[Path], Split]
    ) -> None:
        self.folder = folder
        self.manifest = manifest  # as JSON, for users
        self.info = info  # as fields, for our own code
        self.kind = info.kind
        self.shapes = info.shapes_as_json()
        self.label = info.label
        self.task = info.label.task
        self.classes = info.label.classes
        self._open_split = open_split

    @property
    def learnt_splits(self) -> list[str]:
        """The splits that training reads."""
        return [split for split in ("train", "validation") if self.has(split)]

    @cached_property
    def learnt_fingerprints(self) -> list[str]:
        """The fingerprint of each split that training reads."""
        return [_fingerprint(self.folder / split) for split in self.learnt_splits]

    @property
    def learnt_fingerprint(self) -> str:
        """One fingerprint of all that training reads."""
        return fingerprint_bytes("".join(self.learnt_fingerprints).encode())

    def has(self, split: str) -> bool:
        """Return whether a split's folder is here. A platform may give a step only some."""
        return (self.folder / split).is_dir()

    def __getitem__(self, split: str) -> Split:
        if split not in SPLITS:
            raise HeadraceError(f"a dataset has no split '{split}'.{suggest(split, SPLITS, 'Its splits')}")
        if not self.has(split):
            raise HeadraceError(f"the dataset's {split} folder is not in {self.folder}.")
        return self._open_split(self.folder / split)


def find_manifest(folder: Path) -> Manifest:
    """Read a dataset's manifest, or its splits' copies if they were carried apart and put together again."""
    parts = [folder / split for split in SPLITS if (folder / split / MANIFEST_COPY).is_file()]
    if not parts or (folder / MANIFEST).exists() or (folder / INCOMPLETE).exists():
        return read_manifest(folder, "dataset")
    first, *others = (read_manifest(part, "dataset", MANIFEST_COPY) for part in parts)
    if any(other != first for other in others):
        raise HeadraceError("the train, validation and test folders come from different datasets.")
    return first


def open_remote(location: str) -> Path:
    """Download a dataset from a bucket without its shards, which are read from there as they are needed."""
    whole = list_remote(location)
    light = {name: entry for name, entry in whole.entries.items() if not re.search(f"/{SHARD_NAME}/", name)}
    folder = download(replace(whole, entries=light), lasting_scratch())
    for split in (file.parent for file in folder.glob(f"*/{INDEX_FILE}")):
        index = read_index(split)
        if not index.location:
            write_index(split, Index(location=f"{location.rstrip('/')}/{split.name}", shards=index.shards))
    return folder


def as_pandas(columns: pl.DataFrame) -> Any:
    """Convert a Polars frame to pandas, with its Enums as unordered categories."""
    frame = columns.to_pandas()
    for name in frame.select_dtypes("category"):  # Polars calls them ordered
        frame[name] = frame[name].cat.as_unordered()
    return frame


def _fingerprint(split: Path) -> str:
    """Return a split's fingerprint. Shards are named for their content, so none is read."""
    if not (split / INDEX_FILE).is_file():
        return fingerprint(split)
    names = "".join(shard.name for shard in read_index(split).shards)
    return fingerprint_bytes((split / MANIFEST_COPY).read_bytes() + names.encode())


# The index of a split's shards


class StoredArray(Record):
    """The type and shape of an array's part in one shard."""

    dtype: str
    shape: list[int]
    offset: int  # of the values in its .npy file. An empty array has no file

    @property
    def row_bytes(self) -> int:
        """The size of one row in the file."""
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])


class Shard(Record):
    """One shard's entry in the index: its folder's name and what it holds."""

    name: Annotated[str, Field(pattern=f"^{SHARD_NAME}$")]
    arrays: dict[str, StoredArray]
    tables: list[str]  # the names of Parquet files

    @property
    def files(self) -> list[str]:
        """The paths of the shard's files, from the folder that holds the shards."""
        arrays = [f"{name}.npy" for name, array in self.arrays.items() if math.prod(array.shape)]
        return [f"{self.name}/{file}" for file in [*arrays, *self.tables]]


class Index(Record):
    """The content of `shards.json`, which lists a split's shards in order."""

    location: str | None = None  # of the shards, unless they lie beside the index
    shards: list[Shard]


def read_index(folder: Path) -> Index:
    """Read the index in a split's folder."""
    try:
        content = json.loads((folder / INDEX_FILE).read_bytes())
    except ValueError as error:
        raise HeadraceError(f"the dataset is damaged: cannot read {folder / INDEX_FILE} ({error}).") from None
    return Index.parse(content, str(folder / INDEX_FILE))


def write_index(folder: Path, index: Index) -> None:
    """Write the index into a split's folder."""
    (folder / INDEX_FILE).write_text(index.model_dump_json(), encoding="utf-8")


def is_sharded(dataset: AnyPath) -> bool:
    """Return whether a dataset is stored as shards."""
    return (dataset / "train" / INDEX_FILE).is_file()


# Reading shards


class Shards:
    """The shards of one split. What lies in a bucket is fetched when first used, and kept until the process ends."""

    def __init__(self, folder: Path) -> None:
        index = read_index(folder)
        self.listed = index.shards
        is_beside = not index.location or any((folder / shard.name).is_dir() for shard in self.listed)
        self.root: AnyPath = folder if is_beside else as_path(index.location or "")
        self._arrays: dict[str, ShardedArray] = {}
        self._located: dict[str, AnyPath] = {}

    @property
    def is_remote(self) -> bool:
        """Whether the shards lie in a bucket."""
        return isinstance(self.root, BucketPath)

    def has(self, name: str) -> bool:
        """Return whether any shard has a part of this array."""
        return any(name in shard.arrays for shard in self.listed)

    def array(self, name: str) -> ShardedArray:
        """Return an array by its name, without reading any of it yet."""
        if name not in self._arrays:
            if not self.has(name):
                raise HeadraceError(f"the dataset is damaged: no shard in {self.root} has '{name}'.")
            self._arrays[name] = ShardedArray(self, name)
        return self._arrays[name]

    def tables(self, name: str) -> Iterator[Path]:
        """Yield each shard's Parquet file of this name, as a local file."""
        return (self.local(f"{shard.name}/{name}") for shard in self.listed if name in shard.tables)

    def local(self, file: str) -> Path:
        """Return the local path of a shard's file, which is downloaded first if it lies in a bucket."""
        place = self.root / file
        path = place if isinstance(place, Path) else _downloads() / file
        if not path.is_file():
            if not (isinstance(place, BucketPath) and place.is_file()):
                raise self.lost(file)
            with writing(path) as copy:
                copy.write(place.read_bytes())
        return path

    def read(self, file: str, start: int, length: int) -> bytes:
        """Read a range of a file's bytes. Each file is looked up once, and not before every read."""
        if file not in self._located:
            located = _locate(self.root / file)
            if not located:
                raise self.lost(file)
            self._located[file] = located
        content = read_range(self._located[file], start, length)
        if len(content) != length:
            raise self.lost(file)
        return content

    def lost(self, file: str) -> HeadraceError:
        """Return the error for a shard's file that is missing or incomplete."""
        return HeadraceError(
            f"the dataset is damaged: its shard {self.root / file} is gone or cut short. Preprocess the data again, "
            "with --no-cache."
        )


class ShardedArray:
    """An array whose parts lie in a split's shards, read as if they lay end to end."""

    def __init__(self, shards: Shards, name: str) -> None:
        self._shards = shards
        parts = [(f"{shard.name}/{name}.npy", shard.arrays[name]) for shard in shards.listed if name in shard.arrays]
        # The file and the shape of each part that is not empty. If all are, the first stands for them.
        self.stored = [(file, part) for file, part in parts if math.prod(part.shape)] or parts[:1]
        self.starts = np.cumsum([0, *(part.shape[0] for _, part in self.stored)])  # and last, the end
        _, first = parts[0]
        self.dtype = np.dtype(first.dtype)
        self.shape = (int(self.starts[-1]), *first.shape[1:])
        self.nbytes = self.dtype.itemsize * math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def part(self, number: int) -> np.ndarray:
        """Memory-map one part. Arrow does it, since NumPy's maps each keep a file open and there may be thousands."""
        file, stored = self.stored[number]
        if not math.prod(stored.shape):
            return np.zeros(stored.shape, self.dtype)
        with pyarrow.memory_map(os.fsencode(self._shards.local(file))) as mapped:
            content = mapped.read_buffer()
        if content.size != stored.offset + stored.shape[0] * stored.row_bytes:
            raise self._shards.lost(file)
        if exceeds_memory(self.nbytes):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(content.address), ctypes.c_size_t(content.size), mmap.MADV_RANDOM)
        return np.frombuffer(content, self.dtype, offset=stored.offset).reshape(stored.shape)

    @cached_property
    def parts(self) -> list[np.ndarray]:
        """All the parts, memory-mapped. Those in a bucket are downloaded first."""
        numbers = range(len(self.stored))
        if not self._shards.is_remote:
            return list(map(self.part, numbers))
        return in_parallel(self.part, numbers, f"downloading {self._shards.root}")

    def read(self, start: int, stop: int) -> np.ndarray:
        """Fetch the rows from `start` to `stop` alone, and keep nothing."""
        content = bytearray()
        for number in range(np.searchsorted(self.starts, start, "right") - 1, np.searchsorted(self.starts, stop)):
            file, stored = self.stored[number]
            first, last = np.clip(np.array([start, stop]) - self.starts[number], 0, stored.shape[0]).tolist()
            size = (last - first) * stored.row_bytes
            if size:
                content += self._shards.read(file, stored.offset + first * stored.row_bytes, size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, *self.shape[1:])

    def pieces(self) -> Iterator[np.ndarray]:
        """Yield the parts in turn. A few are fetched at a time, and none is kept."""

        def fetch(number: int) -> np.ndarray:
            file, stored = self.stored[number]
            size = stored.shape[0] * stored.row_bytes
            content = self._shards.read(file, stored.offset, size) if size else b""
            return np.frombuffer(content, self.dtype).reshape(stored.shape)

        numbers = range(len(self.stored))
        with ThreadPoolExecutor(THREADS) as pool:
            for first in numbers[::THREADS]:
                yield from pool.map(fetch, numbers[first : first + THREADS])

    def take(self, indices: np.ndarray, axis: Literal[0] = 0) -> np.ndarray:
        """Gather rows by an array of indices of any shape, as NumPy's `take` does, with one call for each part."""
        flat = np.asarray(indices).reshape(-1)
        flat = np.where(flat < 0, flat + len(self), flat)
        if len(flat) and not 0 <= flat.min() <= flat.max() < len(self):
            raise IndexError(f"an index is out of bounds for {len(self):,} examples")
        part_numbers = (np.searchsorted(self.starts, flat, "right") - 1).astype(np.min_scalar_type(len(self.stored)))
        order = np.argsort(part_numbers, kind="stable")
        local = (flat - self.starts[part_numbers])[order]
        bounds = np.searchsorted(part_numbers[order], np.arange(len(self.stored) + 1))
        taken = np.empty((len(flat), *self.shape[1:]), self.dtype)
        for number in np.flatnonzero(np.diff(bounds)):
            in_part = slice(bounds[number], bounds[number + 1])
            taken[order[in_part]] = self.parts[number].take(local[in_part], axis=0)
        return taken.reshape(*np.shape(indices), *self.shape[1:])

    @cached_property
    def joined(self) -> np.ndarray:
        """The parts as one read-only array. A large one is copied to a scratch file, and memory-mapped."""
        if len(self.parts) == 1:
            return self.parts[0]
        if self.nbytes <= _JOINED_IN_MEMORY:
            whole = np.concatenate(self.parts)
            whole.flags.writeable = False
            return whole
        with tempfile.TemporaryFile() as file:
            file.writelines(part.reshape(-1).data for part in self.parts)
            file.flush()
            return np.asarray(np.memmap(file, self.dtype, "r", shape=self.shape))


def _locate(file: AnyPath) -> AnyPath | None:
    """Return the file with what its store knows of it, or None if it does not exist."""
    if isinstance(file, Path):
        return file if file.is_file() else None
    entry = file.store.stat(file.key)
    return replace(file, entry=entry) if entry else None


def exceeds_memory(size: int) -> bool:
    """Return whether an array of so many bytes is too large to cache, so that reading ahead in it would thrash."""
    return size > usable_memory() / 2


@cache
def _downloads() -> Path:
    return lasting_scratch()
