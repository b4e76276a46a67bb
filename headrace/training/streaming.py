"""Blocks of batches for which each worker fetches only its own share of a split."""

import math
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from headrace.datasets.dataset import Examples, Split
from headrace.errors import HeadraceError
from headrace.training.input import Blocks
from headrace.training.streamed_split import Coming, StreamedSplit


@dataclass(frozen=True)
class _Window:
    chunks: Coming
    order: NDArray[np.int64]


class StreamedBlocks(Blocks):
    """An epoch's places go to the workers in turn, and each fills its own from its share, window after window.

    So the global batches have their usual sizes, and depend on the seed and the number of workers alone.
    """

    def __init__(
        self,
        split: StreamedSplit,
        as_examples: Callable[[Split], Examples],
        batch_size: int,
        seed: int,
        shuffle: bool = True,
        draws: int = 0,
        varied_epochs: float = math.inf,
    ) -> None:
        self._split, self._as_examples = split, as_examples
        super().__init__(_Fetched(split, as_examples), batch_size, seed, shuffle, draws, None, varied_epochs)
        self._mean_weight = split.mean_weight if split.has("weights") else 1.0
        self._plan = lru_cache(maxsize=2)(self._make_plan)
        self._held: dict[tuple[int, int, int], _Window] = {}  # by worker, epoch and number
        self._lock = threading.Lock()  # a worker's devices are served side by side
        self._failure: HeadraceError | None = None

    @contextmanager
    def distribute(self, strategy: Any, first_block: int = 0) -> Iterator[Iterator[Any]]:
        try:
            with super().distribute(strategy, first_block) as blocks:
                yield blocks
        except tf.errors.OpError as error:  # which is what TensorFlow makes of any failure in `share`
            raise self._failure or error from None
        finally:
            self._held = {}

    def share(self, block: int, replica: int, replicas: int) -> tuple[np.ndarray, ...]:
        workers, replicas = self._split.deal.workers, int(replicas)
        epoch, position = divmod(int(block), self.blocks_per_epoch)
        worker, device = divmod(int(replica), replicas // workers)
        starts, sizes = self._batch_starts(position), self.batch_sizes(position)[:, None]
        turns = np.arange(math.ceil(self.batch_size / replicas)) * replicas
        seats = turns + (device * workers + worker - starts) % replicas
        places, is_real = starts + seats, seats < sizes
        draws, weights = self._draw(epoch, places), is_real.astype(np.float32)
        begin = int(starts[0, 0])
        first, stop = (len(range(worker, end, workers)) for end in (begin, begin + int(sizes.sum())))
        if first == stop:  # there are fewer examples left than workers
            return *(np.tile(each, (*seats.shape, *[1] * (each.ndim - 1))) for each in self._samples), weights, draws
        own = np.where(is_real, places // workers - first, places // workers % (stop - first))
        try:
            numbers, chunks = self._stretch(worker, epoch, first, stop)
            held, indices = self._split.pick(numbers[own], chunks)
        except HeadraceError as error:
            self._failure = error
            raise
        if held.weights is not None:
            weights *= (held.weights[indices] / self._mean_weight).astype(np.float32)
        return *self._gather(self._as_examples(held), indices), weights, draws

    def _stretch(self, worker: int, epoch: int, first: int, stop: int) -> tuple[np.ndarray, Coming]:
        """Part of a worker's order for an epoch, and its chunks. The window after them starts to arrive too."""
        with self._lock:
            starts = self._plan(worker, epoch)[1]
            numbers = range(np.searchsorted(starts, first, "right") - 1, np.searchsorted(starts, stop))
            following = (epoch, numbers.stop) if numbers.stop < len(starts) - 1 else (epoch + 1, 0)
            *windows, _ = self._hold([*((worker, epoch, number) for number in numbers), (worker, *following)])
        orders = (
            each.order[max(0, first - starts[number]) : stop - starts[number]]
            for number, each in zip(numbers, windows, strict=True)
        )
        return np.concatenate(list(orders)), dict(ChainMap(*(each.chunks for each in windows)))

    def _hold(self, wanted: list[tuple[int, int, int]]) -> list[_Window]:
        """These windows, and no others."""
        self._held = {key: each for key, each in self._held.items() if key in wanted}
        for key in (key for key in wanted if key not in self._held):
            chunks = self._plan(*key[:2])[0][key[2]]
            # The end of one epoch and the start of the next have chunks in common.
            coming = self._split.fetch(chunks, ChainMap(*(each.chunks for each in self._held.values())))
            self._held[key] = _Window(coming, self._split.deal.order(chunks, self._seed_for(1, *key)))
        return [self._held[key] for key in wanted]

    def _make_plan(self, worker: int, epoch: int) -> tuple[list[NDArray[np.int64]], NDArray[np.int64]]:
        """Each window's chunks, and where in the worker's order it starts."""
        windows = self._split.deal.windows(worker, self._seed_for(0, worker, epoch))
        return windows, np.cumsum([0, *map(self._split.deal.size, windows)])

    def _seed_for(self, *purpose: int) -> list[int] | None:
        return [self._seed, *purpose] if self._shuffle else None


class _Fetched:
    """Examples in the task's form, which is made only of those that are asked for."""

    def __init__(self, split: StreamedSplit, as_examples: Callable[[Split], Examples]) -> None:
        self._split, self._as_examples = split, as_examples

    def __len__(self) -> int:
        return len(self._split)

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        held, places = self._split.pick(indices)
        return self._as_examples(held).gather(places)
