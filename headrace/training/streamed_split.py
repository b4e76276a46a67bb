"""A dataset whose examples are fetched a chunk at a time, and never as a whole.

A split is cut into chunks of consecutive examples. They are assigned to the workers round-robin, the same in every
epoch, and a worker's chunks are its shard. A worker holds one window of its chunks at a time, and shuffles the examples
within it. Chunks from a bucket are kept on the disk for later epochs while there is room.
"""

import io
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError
from headrace.kinds.kind import ChunkLayout, kind_of
from headrace.storage.store import THREADS

LIMIT_VARIABLE = "HEADRACE_STREAM_CACHE_GB"

# A chunk is one request. Between these two sizes, it is chosen so that a worker's shard makes eight windows.
_CHUNK_BYTES = (32 << 10, 512 << 10)
_WINDOW_CHUNKS = (16, 256)  # the fewest and the most
_WINDOW_BYTES = 128 << 20
_MAX_CHUNK_EXAMPLES = 16_384  # since a window's order takes memory too
_OPTIONAL_ARRAYS = ("weights", "sizes")  # all that a task reads beside the features and the labels

Arrays = dict[str, np.ndarray]
Chunk = dict[str, Any]  # by name, arrays or a series' windows, with an item for each example
ChunkFutures = dict[int, Future[Chunk]]  # by the chunk's number


@contextmanager
def streamed(dataset: StoredDataset, workers: int) -> Iterator[StoredDataset]:
    """Open a view of `dataset` in which the training and validation splits are `StreamedSplit`s."""
    info = dataset.info
    layout = kind_of(info).chunk_layout()
    pool = ThreadPoolExecutor(THREADS)
    with tempfile.TemporaryFile() as file:
        cache = ChunkCache(file)
        splits: dict[Path, StreamedSplit] = {}
        for name in dataset.learnt_splits:
            folder = dataset.folder / name
            splits[folder] = StreamedSplit(folder, info.examples(name), layout, workers, pool, cache)
        view = StoredDataset(dataset.folder, dataset.manifest, info, splits.__getitem__)
        if not view["train"].shards:
            events.note("the dataset has no shards, so each worker has all of it, and `stream` only changes the order")
        try:
            yield view
        finally:
            pool.shutdown(cancel_futures=True)


class ShardAssignment:
    """Decides which chunks of a split go to which worker, and in what order their examples are read.

    Worker w gets as many examples as there are among the numbers w, w + workers, w + 2 * workers and so on.

    Attributes:
        bounds: The first example of each chunk, and then the end of the split.
    """

    def __init__(self, examples: int, example_bytes: int, workers: int, min_chunk_examples: int = 1) -> None:
        self.workers = workers
        shard_bytes = examples * example_bytes / workers
        chunk_bytes = np.clip(shard_bytes / (8 * _WINDOW_CHUNKS[1]), *_CHUNK_BYTES)
        chunk_size = max(min_chunk_examples, min(int(chunk_bytes // example_bytes), _MAX_CHUNK_EXAMPLES))
        self._chunks_per_window = int(np.clip(_WINDOW_BYTES // (chunk_size * example_bytes), *_WINDOW_CHUNKS))

        # Every worker gets as many full chunks as any other, and then at most one short one.
        full_chunks_per_worker, remainder = divmod(examples, chunk_size * workers)
        full_sizes = np.full(full_chunks_per_worker * workers, chunk_size)
        short_sizes = [len(range(worker, remainder, workers)) for worker in range(min(workers, remainder))]
        self._chunk_sizes = np.concatenate([full_sizes, np.array(short_sizes, np.int64)])
        self.bounds = np.concatenate([[0], np.cumsum(self._chunk_sizes)])

    def windows(self, worker: int, seed: list[int] | None) -> list[NDArray[np.int64]]:
        """Group a worker's chunks into windows, and return the chunk numbers of each.

        With a seed, a window takes one chunk from every region of the split, which may be sorted.
        """
        shard = np.arange(worker, len(self._chunk_sizes), self.workers)
        window_count = math.ceil(len(shard) / self._chunks_per_window)
        if not window_count:
            return []
        if seed is None:
            return list(np.array_split(shard, window_count))
        padding = np.full(-len(shard) % window_count, -1)
        regions = np.append(shard, padding).reshape(-1, window_count)
        windows = np.random.default_rng(seed).permuted(regions, axis=1).T
        return [window[window >= 0] for window in windows]

    def count_examples(self, chunks: NDArray[np.int64]) -> int:
        """Return how many examples these chunks hold together."""
        return int(self._chunk_sizes[chunks].sum())

    def order(self, chunks: NDArray[np.int64], seed: list[int] | None) -> NDArray[np.int64]:
        """Return the indices in the split of a window's examples, shuffled if there is a seed."""
        indices = np.concatenate([np.arange(self.bounds[chunk], self.bounds[chunk + 1]) for chunk in chunks])
        if seed is not None:
            np.random.default_rng(seed).shuffle(indices)
        return indices

    def chunks_of(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the number of the chunk that holds each example."""
        return np.searchsorted(self.bounds, indices, "right") - 1


class ChunkCache:
    """Keeps fetched chunks in a file, and leaves half of the disk's free space free, also where workers share a disk.

    Nothing is evicted: each epoch reads every chunk once, so no chunk is worth more than another.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._reserved_bytes = _free_bytes() // 2
        self._limit = min(self._reserved_bytes, _configured_limit())
        self._entries: dict[Hashable, tuple[int, int, tuple[str, ...]]] = {}  # offset, length and the arrays' names
        self.size = 0

    def get(self, key: Hashable, fetch: Callable[[], Arrays]) -> Arrays:
        """Read a chunk from the cache, or else call `fetch` and keep its result if there is room."""
        if key not in self._entries:
            arrays = fetch()
            self._keep(key, arrays)
            return arrays
        offset, length, names = self._entries[key]
        content = io.BytesIO(os.pread(self._file.fileno(), length, offset))
        return {name: np.load(content, allow_pickle=False) for name in names}

    def _keep(self, key: Hashable, arrays: Arrays) -> None:
        content = io.BytesIO()
        for array in arrays.values():
            np.save(content, array, allow_pickle=False)
        length = content.tell()
        with self._lock, suppress(OSError):  # a full disk only means fetching it again
            if key in self._entries or not self._has_room_for(length):
                return
            written = os.pwrite(self._file.fileno(), content.getvalue(), self.size)
            if written == length:
                self._entries[key] = (self.size, length, tuple(arrays))
                self.size += length

    def _has_room_for(self, length: int) -> bool:
        return self.size + length <= self._limit and _free_bytes() - length >= self._reserved_bytes


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _configured_limit() -> float:
    """Read the user's limit on the cache, in bytes. A container may be allowed less than its node has free."""
    text = os.environ.get(LIMIT_VARIABLE)
    with suppress(ValueError):
        gigabytes = float(text or math.inf)
        if gigabytes >= 0:
            return gigabytes * 1e9
    raise HeadraceError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not '{text}'.")


class StreamedSplit(Split):
    """A split that reads only the chunks that hold the examples it is asked for, in a pool of threads."""

    def __init__(
        self, folder: Path, length: int, layout: ChunkLayout, workers: int, pool: Executor, cache: ChunkCache
    ) -> None:
        self.folder = folder
        self._length = length
        self._layout = layout
        self._workers = workers
        self._pool = pool
        self._cache = cache
        self._latest_chunks: ChunkFutures = {}

    def __len__(self) -> int:
        return self._length

    @cached_property
    def assignment(self) -> ShardAssignment:
        example_bytes = sum(array.nbytes for array in self._lazy_arrays.values()) // len(self)
        return ShardAssignment(len(self), example_bytes, self._workers, self._layout.fewest)

    @cached_property
    def mean_weight(self) -> float:
        """The mean weight of an example in the whole split, and not only in this worker's shard."""
        return sum(float(weights.sum(dtype=np.float64)) for weights in self.pieces("weights")) / len(self)

    def fetch(self, chunks: NDArray[np.int64], started: Mapping[int, Future[Chunk]]) -> ChunkFutures:
        """Start to read these chunks in the background, but for those that are among the `started` ones."""
        return {chunk: started.get(chunk) or self._pool.submit(self._read_chunk, chunk) for chunk in chunks.tolist()}

    def load(self, indices: NDArray[np.int64], chunks: ChunkFutures | None = None) -> tuple[Split, NDArray[np.int64]]:
        """Return these examples as a split in memory, and the index of each in that split.

        A caller that has fetched their chunks ahead passes those as `chunks`.
        """
        chunks = chunks or self._fetch_chunks_of(indices)
        distinct, loaded_indices = np.unique(indices, return_inverse=True)
        chunk_numbers = self.assignment.chunks_of(distinct)
        chunk_changes = np.flatnonzero(np.diff(chunk_numbers)) + 1
        selections = []
        for start, stop in pairwise([0, *chunk_changes, len(distinct)]):
            number = int(chunk_numbers[start])
            offsets = distinct[start:stop] - self.assignment.bounds[number]
            chunk = chunks[number].result()
            selections.append({name: array.take(offsets, axis=0) for name, array in chunk.items()})
        arrays = {name: np.concatenate([selection[name] for selection in selections]) for name in selections[0]}
        return _LoadedSplit(self.folder, arrays), loaded_indices.reshape(indices.shape)

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        loaded, loaded_indices = self.load(indices)
        return loaded.gather(loaded_indices)

    @cached_property
    def _lazy_arrays(self) -> dict[str, Any]:
        """The arrays that training needs, by name: opened, but not read."""
        names = (*self._layout.arrays, *filter(self.has, _OPTIONAL_ARRAYS))
        if self.shards:
            return {name: self.shards.array(name) for name in names}
        return {name: self.array(name) for name in names}

    def _fetch_chunks_of(self, indices: NDArray[np.int64]) -> ChunkFutures:
        # The latest chunks are remembered, for a caller that goes through the split in order, as calibration does.
        needed = np.unique(self.assignment.chunks_of(indices))
        self._latest_chunks = self.fetch(needed, self._latest_chunks)
        return self._latest_chunks

    def _read_chunk(self, number: int) -> Chunk:
        start, stop = self.assignment.bounds[number : number + 2].tolist()
        read = partial(self._layout.read, self._read_rows, self._lazy_arrays, start, stop)
        is_remote = self.shards and self.shards.is_remote
        arrays = self._cache.get((self.folder.name, number), read) if is_remote else read()
        return self._layout.as_examples(arrays)

    def _read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        array = self._lazy_arrays[name]
        return np.asarray(array.read(start, stop) if self.shards else array[start:stop].copy())


class _LoadedSplit(Split):
    """Some examples of a streamed split, held in memory."""

    def __init__(self, folder: Path, arrays: Arrays) -> None:
        self.folder = folder
        self._arrays = arrays
        self.features = arrays["features"]
        self.labels = arrays["labels"]

    def has(self, name: str) -> bool:
        return name in self._arrays

    def array(self, name: str) -> np.ndarray:
        return self._arrays[name]
