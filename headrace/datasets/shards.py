"""A split that is many shards: their index, and reading them from a disk or a bucket.

A shard is a folder that is laid out as a whole split is. Its name ends in a hash of its content, so a new dataset
never overwrites what an old one still reads, and the index stands for the content.
"""

import ctypes
import json
import math
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pyarrow
from pydantic import Field

from headrace.datasets.manifest import Record
from headrace.errors import HeadraceError
from headrace.runtime.machine import usable_memory
from headrace.storage.downloads import download, lasting_scratch
from headrace.storage.files import list_remote
from headrace.storage.paths import AnyPath, BucketPath, as_path, read_range, writing
from headrace.storage.store import THREADS, in_parallel

INDEX_FILE = "shards.json"
SHARD_NAME = r"\d{5,}-[0-9a-f]{16}"
_JOINED_IN_MEMORY = 64 << 20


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


def is_sharded(dataset: AnyPath) -> bool:
    """Return whether a dataset is stored as shards."""
    return (dataset / "train" / INDEX_FILE).is_file()


def write_index(folder: Path, index: Index) -> None:
    """Write the index into a split's folder."""
    (folder / INDEX_FILE).write_text(index.model_dump_json(), encoding="utf-8")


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

    def array(self, name: str) -> "ShardedArray":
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
