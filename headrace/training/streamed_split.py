"""A dataset whose examples are fetched a chunk at a time, and never as a whole."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError
from headrace.kinds.kind import Kind
from headrace.kinds.loading import kind_of
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.windows import Windows, feature_windows
from headrace.kinds.table.kind import TableKind
from headrace.storage.retries import THREADS
from headrace.training.chunk_cache import Arrays, ChunkCache
from headrace.training.dealing import Deal

Chunk = dict[str, Any]  # by name, arrays or windows with an item for each example
Coming = dict[int, Future[Chunk]]
_BESIDE = ("weights", "sizes")  # all that a task reads beside the features and the labels


@contextmanager
def streamed(dataset: StoredDataset, workers: int) -> Iterator[StoredDataset]:
    info = dataset.info
    is_plain = type(kind_of(info)).open_split in (Kind.open_split, TableKind.open_split)
    if not (is_plain or isinstance(info, SeriesManifest)):
        raise HeadraceError(f"`stream` does not work for data of kind {info.kind}, which is stored in its own way.")
    pool = ThreadPoolExecutor(THREADS)
    with tempfile.TemporaryFile() as file:
        cache, splits = ChunkCache(file), dict[Path, StreamedSplit]()
        for folder in (dataset.folder / name for name in dataset.learnt_splits):
            how = (folder, info.examples(folder.name), workers, pool, cache)
            splits[folder] = StreamedWindows(info, *how) if isinstance(info, SeriesManifest) else StreamedSplit(*how)
        result = StoredDataset(dataset.folder, dataset.manifest, info, splits.__getitem__)
        if not result["train"].shards:
            events.note("the dataset has no shards, so each worker has all of it, and `stream` only changes the order")
        try:
            yield result
        finally:
            pool.shutdown(cancel_futures=True)


class StreamedSplit(Split):
    _stored: tuple[str, ...] = ("features", "labels")
    _fewest_in_a_chunk = 1

    def __init__(self, folder: Path, length: int, workers: int, pool: Executor, cache: ChunkCache) -> None:
        self.folder, self._workers, self._pool, self._cache = folder, workers, pool, cache
        self._length, self.features = length, _Sliced(self)
        self._latest: Coming = {}

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return {name: self._unread(name) for name in (*self._stored, *filter(self.has, _BESIDE))}

    @cached_property
    def deal(self) -> Deal:
        example_bytes = sum(each.nbytes for each in self._arrays.values()) // len(self)
        return Deal(len(self), example_bytes, self._workers, self._fewest_in_a_chunk)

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
        if not (self.shards and self.shards.is_remote):
            return self._as_examples(self._read(start, stop))
        return self._as_examples(self._cache.get((self.folder.name, number), lambda: self._read(start, stop)))

    def _read(self, start: int, stop: int) -> Arrays:
        return {name: self._rows(name, start, stop) for name in self._arrays}

    def _as_examples(self, arrays: Arrays) -> Chunk:
        return arrays

    def _unread(self, name: str) -> Any:
        return self.shards.array(name) if self.shards else self.array(name)

    def _rows(self, name: str, start: int, stop: int) -> np.ndarray:
        stored = self._arrays[name]
        return np.asarray(stored.read(start, stop) if self.shards else stored[start:stop].copy())


class StreamedWindows(StreamedSplit):
    """A chunk of a series holds the rows that its windows cover."""

    _stored = ("starts", "features", "values")

    def __init__(self, info: SeriesManifest, *how: Any) -> None:
        super().__init__(*how)
        self._info, self._span = info, info.window.lookback + info.window.horizon
        self._fewest_in_a_chunk = 8 * self._span  # neighbouring chunks share a window's length of rows

    def _read(self, start: int, stop: int) -> Arrays:
        own = {name: self._rows(name, start, stop) for name in ("starts", *_BESIDE) if name in self._arrays}
        first, end = int(own["starts"].min()), int(own["starts"].max()) + self._span
        rows = {name: self._rows(name, first, end) for name in ("features", "values")}
        return own | rows | {"starts": own["starts"] - first}

    def _as_examples(self, arrays: Arrays) -> Chunk:
        starts, window = arrays["starts"], self._info.window
        return {
            "features": feature_windows(arrays["features"], starts, self._info),
            "labels": Windows(arrays["values"][window.lookback :], starts, window.horizon, flat=True),
            **{name: arrays[name] for name in _BESIDE if name in arrays},
        }


class _Held(Split):
    def __init__(self, folder: Path, arrays: Arrays) -> None:
        self.folder, self._arrays = folder, arrays
        self.features, self.labels = arrays["features"], arrays["labels"]

    def has(self, name: str) -> bool:
        return name in self._arrays

    def array(self, name: str) -> np.ndarray:
        return self._arrays[name]


class _Sliced:
    """Features as a frozen backbone reads them, a slice at a time."""

    def __init__(self, split: StreamedSplit) -> None:
        self._split = split

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        rows, *rest = index if isinstance(index, tuple) else (index,)
        return self._split.gather(np.arange(*rows.indices(len(self._split))))[0][:, *rest]
