"""A dataset whose examples are fetched a chunk at a time, and never as a whole."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.kinds.chunks import ChunkLayout
from headrace.kinds.loading import kind_of
from headrace.storage.retries import THREADS
from headrace.training.chunk_cache import Arrays, ChunkCache
from headrace.training.dealing import Deal

Chunk = dict[str, Any]  # by name, arrays or windows with an item for each example
Coming = dict[int, Future[Chunk]]
_BESIDE = ("weights", "sizes")  # all that a task reads beside the features and the labels


@contextmanager
def streamed(dataset: StoredDataset, workers: int) -> Iterator[StoredDataset]:
    info = dataset.info
    layout = kind_of(info).chunk_layout()
    pool = ThreadPoolExecutor(THREADS)
    with tempfile.TemporaryFile() as file:
        cache, splits = ChunkCache(file), dict[Path, StreamedSplit]()
        for folder in (dataset.folder / name for name in dataset.learnt_splits):
            splits[folder] = StreamedSplit(folder, info.examples(folder.name), layout, workers, pool, cache)
        result = StoredDataset(dataset.folder, dataset.manifest, info, splits.__getitem__)
        if not result["train"].shards:
            events.note("the dataset has no shards, so each worker has all of it, and `stream` only changes the order")
        try:
            yield result
        finally:
            pool.shutdown(cancel_futures=True)


class StreamedSplit(Split):
    def __init__(
        self, folder: Path, length: int, layout: ChunkLayout, workers: int, pool: Executor, cache: ChunkCache
    ) -> None:
        self.folder, self._layout, self._workers, self._pool, self._cache = folder, layout, workers, pool, cache
        self._length = length
        self._latest: Coming = {}

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return {name: self._unread(name) for name in (*self._layout.arrays, *filter(self.has, _BESIDE))}

    @cached_property
    def deal(self) -> Deal:
        example_bytes = sum(each.nbytes for each in self._arrays.values()) // len(self)
        return Deal(len(self), example_bytes, self._workers, self._layout.fewest)

    @cached_property
    def mean_weight(self) -> float:
        """Over all the workers' shares."""
        return sum(float(each.sum(dtype=np.float64)) for each in self.pieces("weights")) / len(self)

    def fetch(self, chunks: NDArray[np.int64], known: Mapping[int, Future[Chunk]]) -> Coming:
        return {each: known.get(each) or self._pool.submit(self._chunk, each) for each in chunks.tolist()}

    def pick(self, numbers: NDArray[np.int64], chunks: Coming | None = None) -> tuple[Split, NDArray[np.int64]]:
        """These examples as a split in memory, and the place of each in it. `chunks` have been asked for already."""
        chunks = chunks or self._fetch_for(numbers)
        distinct, places = np.unique(numbers, return_inverse=True)
        owners, taken = self._owners(distinct), []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(owners)) + 1), len(owners)]):
            within = distinct[start:stop] - self.deal.bounds[owner := int(owners[start])]
            taken.append({name: each.take(within, axis=0) for name, each in chunks[owner].result().items()})
        arrays = {name: np.concatenate([each[name] for each in taken]) for name in taken[0]}
        return _Held(self.folder, arrays), places.reshape(numbers.shape)

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        held, places = self.pick(indices)
        return held.gather(places)

    def _fetch_for(self, numbers: NDArray[np.int64]) -> Coming:
        """The latest are remembered, for what goes through the split in order, as calibration does."""
        self._latest = self.fetch(np.unique(self._owners(numbers)), self._latest)
        return self._latest

    def _owners(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.deal.bounds, numbers, "right") - 1

    def _chunk(self, number: int) -> Chunk:
        start, stop = self.deal.bounds[number : number + 2].tolist()
        read = partial(self._layout.read, self._rows, self._arrays, start, stop)
        is_remote = self.shards and self.shards.is_remote
        return self._layout.as_examples(self._cache.get((self.folder.name, number), read) if is_remote else read())

    def _unread(self, name: str) -> Any:
        return self.shards.array(name) if self.shards else self.array(name)

    def _rows(self, name: str, start: int, stop: int) -> np.ndarray:
        stored = self._arrays[name]
        return np.asarray(stored.read(start, stop) if self.shards else stored[start:stop].copy())


class _Held(Split):
    def __init__(self, folder: Path, arrays: Arrays) -> None:
        self.folder, self._arrays = folder, arrays
        self.features, self.labels = arrays["features"], arrays["labels"]

    def has(self, name: str) -> bool:
        return name in self._arrays

    def array(self, name: str) -> np.ndarray:
        return self._arrays[name]
