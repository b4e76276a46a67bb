"""The training loop's input: shuffled examples, gathered a block of batches at a time into a `tf.data.Dataset`.

`BatchBlocks` gathers from a split that each worker has whole. With `StreamedBlocks`, each fetches only its own shard.
"""

import math
import sys
import threading
from collections import ChainMap, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from headrace.datasets.dataset import Examples, Split
from headrace.datasets.keys import mix
from headrace.errors import HeadraceError
from headrace.training.streamed_split import ChunkFutures, StreamedSplit

_BLOCK_BYTES = 16 << 20
_MAX_STEPS_PER_BLOCK = 256

# These join the seed, so that the two shuffles draw different random numbers.
_SHUFFLE_CHUNKS = 0
_SHUFFLE_EXAMPLES = 1


class BatchBlocks:
    """Serves epoch after epoch of blocks, each of which holds the batches for one graph call.

    A replica's share of a block is (features, labels, weights, random draws), each [steps, replica batch, ...].
    Shapes are static: a short batch is filled with repeats of weight zero. Global batches depend on
    the seed alone, not on the number of replicas.

    Augmentation gets `draws` random numbers for each example, which are all zero after `varied_epochs`.
    """

    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        seed: int,
        shuffle: bool = True,
        draws: int = 0,
        weights: np.ndarray | None = None,
        varied_epochs: float = math.inf,
    ) -> None:
        self._weights = None if weights is None else (weights / weights.mean()).astype(np.float32)
        self._shuffle = shuffle
        self._draws = draws
        self._varied_epochs = varied_epochs
        self.examples = examples
        self.batch_size = min(batch_size, len(examples))
        self.steps_per_epoch = math.ceil(len(examples) / self.batch_size)
        self._seed = seed
        self._first_example = self._gather(examples, np.zeros(1, np.int64))

        # As few blocks as the limits allow, all of one length.
        example_bytes = sum(array.nbytes for array in examples.gather(np.zeros(1, np.int64)))
        batch_bytes = self.batch_size * example_bytes
        max_steps = min(max(1, _BLOCK_BYTES // batch_bytes), _MAX_STEPS_PER_BLOCK)
        min_blocks = math.ceil(self.steps_per_epoch / max_steps)
        self.steps_per_block = math.ceil(self.steps_per_epoch / min_blocks)
        self.blocks_per_epoch = math.ceil(self.steps_per_epoch / self.steps_per_block)
        self._order = lru_cache(maxsize=2)(self._make_order)

    def batch_sizes(self, block: int) -> NDArray[np.int64]:
        """Return the number of real examples in each global batch of a block, which is zero past the epoch's end."""
        starts = self._batch_starts(block % self.blocks_per_epoch)[:, 0]
        return np.clip(len(self.examples) - starts, 0, self.batch_size)

    @contextmanager
    def distribute(self, strategy: Any, first_block: int = 0) -> Iterator[Iterator[Any]]:
        """Open an endless iterator of blocks, each share on its replica's device. A worker gathers only its own shares.

        The strategy's own iterator would add an autotuner that cannot be switched off, and whose thread often misses
        its call to stop: freeing the iterator then waits for up to a minute.
        """
        local_replicas: list[int] = []
        strategy.experimental_distribute_values_from_function(
            lambda context: local_replicas.append(context.replica_id_in_sync_group)
        )
        devices = dict(zip(local_replicas, strategy.extended.worker_devices, strict=True))
        closing = threading.Event()
        shares = iter(self._dataset(first_block, local_replicas, strategy.num_replicas_in_sync, closing))

        def copy_to_device(block: Any, context: Any) -> Any:
            replica = context.replica_id_in_sync_group
            with tf.device(devices[replica]):
                return tuple(map(tf.identity, block[local_replicas.index(replica)]))

        def fetch() -> Any:
            return strategy.experimental_distribute_values_from_function(partial(copy_to_device, next(shares)))

        def prefetching(copier: ThreadPoolExecutor) -> Iterator[Any]:
            """Yield each block while the next one is copied to the devices."""
            next_block = copier.submit(fetch)
            while True:
                block = next_block.result()
                next_block = copier.submit(fetch)
                yield block

        try:
            with ThreadPoolExecutor(1) as copier:
                yield prefetching(copier)
        finally:
            # Freeing an iterator waits for its threads while holding the interpreter's lock, which a thread
            # in mid-gather needs. So the stream is ended and emptied first.
            closing.set()
            with suppress(tf.errors.OpError):
                deque(shares, maxlen=0)

    def _dataset(self, first_block: int, local_replicas: list[int], replicas: int, closing: threading.Event) -> Any:
        """Make a dataset in which an element is one block's shares for the `local_replicas`."""
        features, labels = self._first_example
        leading_axes = (self.steps_per_block, math.ceil(self.batch_size / replicas))
        dtypes = [features.dtype, labels.dtype, np.float32, np.float32]
        shapes = [
            (*leading_axes, *features.shape[1:]),
            (*leading_axes, *labels.shape[1:]),
            leading_axes,
            (*leading_axes, self._draws),
        ]

        def is_open(_: Any) -> Any:
            return tf.ensure_shape(tf.numpy_function(lambda: not closing.is_set(), [], tf.bool), ())

        def share(block: Any, replica: int) -> Any:
            arrays = tf.numpy_function(self.share, [block, replica, replicas], dtypes, stateful=False)
            return tuple(tf.ensure_shape(array, shape) for array, shape in zip(arrays, shapes, strict=True))

        def local_shares(block: Any) -> Any:
            return tuple(share(block, replica) for replica in local_replicas)

        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        without_autograph = tf.autograph.experimental.do_not_convert
        blocks = tf.data.Dataset.range(first_block, sys.maxsize).take_while(without_autograph(is_open))
        return blocks.map(without_autograph(local_shares)).prefetch(1).with_options(options)

    def share(self, block: int, replica: int, replicas: int) -> tuple[np.ndarray, ...]:
        """Gather one replica's features, labels, weights and random draws for a block, counted over all epochs."""
        epoch, block_in_epoch = divmod(int(block), self.blocks_per_epoch)
        batch_sizes = self.batch_sizes(block_in_epoch)[:, None]
        # A batch's examples go to the replicas round-robin, so that a short batch is spread evenly.
        offsets = np.arange(math.ceil(self.batch_size / replicas)) * replicas + replica
        wrapped_offsets = offsets % np.maximum(batch_sizes, 1)
        positions = np.where(batch_sizes > 0, self._batch_starts(block_in_epoch) + wrapped_offsets, 0)
        indices = self._order(epoch)[positions] if self._shuffle else positions
        weights = (offsets < batch_sizes).astype(np.float32)
        if self._weights is not None:
            weights = weights * self._weights[indices]
        features, labels = self._gather(self.examples, indices)
        return features, labels, weights, self._draw(epoch, positions)

    def _batch_starts(self, block_in_epoch: int) -> NDArray[np.int64]:
        """Return the position in the epoch at which each batch of a block starts, as a column."""
        steps = block_in_epoch * self.steps_per_block + np.arange(self.steps_per_block)
        return steps[:, None] * self.batch_size

    def _draw(self, epoch: int, positions: NDArray[np.int64]) -> np.ndarray:
        """Hash the epoch and each position to numbers in [0, 1), so that augmentation is the same on any devices."""
        examples_before = epoch * len(self.examples) + positions
        counters = examples_before[..., None] * self._draws + np.arange(self._draws)
        hashes = mix(counters.astype(np.uint64) ^ np.uint64(self._seed << 32))
        top_24_bits = hashes >> np.uint64(40)
        draws = (top_24_bits / 2**24).astype(np.float32)
        draws *= epoch < self._varied_epochs
        return draws

    @staticmethod
    def _gather(examples: Examples, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        features, labels = examples.gather(indices)
        if labels.dtype == np.int32:  # TensorFlow keeps int32 tensors on the host, even for a GPU
            labels = labels.astype(np.int64)
        return features, labels

    def _make_order(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, epoch]).permutation(len(self.examples))


class _EpochPlan(NamedTuple):
    """The windows in which one worker goes through its shard in one epoch."""

    windows: list[NDArray[np.int64]]  # the chunk numbers of each
    starts: NDArray[np.int64]  # where each starts in the worker's order, and then where the last one ends


class _WindowKey(NamedTuple):
    """Names one window of an `_EpochPlan`."""

    worker: int
    epoch: int
    number: int


class _Window(NamedTuple):
    """The chunks that a worker holds at one time, and the order in which it reads their examples."""

    chunks: ChunkFutures
    order: NDArray[np.int64]


class StreamedBlocks(BatchBlocks):
    """Blocks whose examples each worker takes from its own shard, window after window.

    Position p of an epoch belongs to worker `p % workers`, which fills it with example `p // workers` of its own order.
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
        self._split = split
        self._as_examples = as_examples
        super().__init__(_LazyExamples(split, as_examples), batch_size, seed, shuffle, draws, None, varied_epochs)
        self._mean_weight = split.mean_weight if split.has("weights") else 1.0
        self._plan = lru_cache(maxsize=2)(self._make_plan)
        self._windows: dict[_WindowKey, _Window] = {}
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
            self._windows = {}

    def share(self, block: int, replica: int, replicas: int) -> tuple[np.ndarray, ...]:
        workers = self._split.assignment.workers
        replicas = int(replicas)
        epoch, block_in_epoch = divmod(int(block), self.blocks_per_epoch)
        worker, device = divmod(int(replica), replicas // workers)
        batch_starts = self._batch_starts(block_in_epoch)
        batch_sizes = self.batch_sizes(block_in_epoch)[:, None]

        # This replica fills the positions p of the epoch for which p % replicas == device * workers + worker.
        first_offsets = (device * workers + worker - batch_starts) % replicas
        offsets = first_offsets + np.arange(math.ceil(self.batch_size / replicas)) * replicas
        positions = batch_starts + offsets
        is_real = offsets < batch_sizes
        draws = self._draw(epoch, positions)
        weights = is_real.astype(np.float32)

        # The block covers this range of the worker's own order.
        block_start = int(batch_starts[0, 0])
        block_stop = block_start + int(batch_sizes.sum())
        start = len(range(worker, block_start, workers))
        stop = len(range(worker, block_stop, workers))
        if start == stop:  # there are fewer examples left than workers
            return *self._padding(offsets.shape), weights, draws

        # A short batch is padded with repeats from the same range.
        in_order = positions // workers
        in_range = np.where(is_real, in_order - start, in_order % (stop - start))
        try:
            indices, chunks = self._order_between(worker, epoch, start, stop)
            loaded, loaded_indices = self._split.load(indices[in_range], chunks)
        except HeadraceError as error:
            self._failure = error
            raise
        if loaded.weights is not None:
            weights *= (loaded.weights[loaded_indices] / self._mean_weight).astype(np.float32)
        features, labels = self._gather(self._as_examples(loaded), loaded_indices)
        return features, labels, weights, draws

    def _padding(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Return features and labels that repeat the split's first example over these leading axes."""
        return [np.tile(array, (*shape, *[1] * (array.ndim - 1))) for array in self._first_example]

    def _order_between(self, worker: int, epoch: int, start: int, stop: int) -> tuple[np.ndarray, ChunkFutures]:
        """Return a range of a worker's order for an epoch, and its chunks. The next window starts to arrive too."""
        with self._lock:
            plan = self._plan(worker, epoch)
            first_window = int(np.searchsorted(plan.starts, start, "right")) - 1
            next_window = int(np.searchsorted(plan.starts, stop))
            keys = [_WindowKey(worker, epoch, number) for number in range(first_window, next_window)]
            if next_window < len(plan.windows):
                prefetched = _WindowKey(worker, epoch, next_window)
            else:
                prefetched = _WindowKey(worker, epoch + 1, 0)
            self._hold_only([*keys, prefetched])
            windows = [self._windows[key] for key in keys]
        orders = []
        for key, window in zip(keys, windows, strict=True):
            window_start = plan.starts[key.number]
            orders.append(window.order[max(0, start - window_start) : stop - window_start])
        chunks = dict(ChainMap(*(window.chunks for window in windows)))
        return np.concatenate(orders), chunks

    def _hold_only(self, keys: list[_WindowKey]) -> None:
        """Drop all windows but these, and start to fetch those of them that are missing."""
        self._windows = {key: window for key, window in self._windows.items() if key in keys}
        for key in keys:
            if key in self._windows:
                continue
            chunk_numbers = self._plan(key.worker, key.epoch).windows[key.number]
            # The end of one epoch and the start of the next have chunks in common.
            started = ChainMap(*(window.chunks for window in self._windows.values()))
            chunks = self._split.fetch(chunk_numbers, started)
            order = self._split.assignment.order(chunk_numbers, self._seed_for(_SHUFFLE_EXAMPLES, *key))
            self._windows[key] = _Window(chunks, order)

    def _make_plan(self, worker: int, epoch: int) -> _EpochPlan:
        assignment = self._split.assignment
        windows = assignment.windows(worker, self._seed_for(_SHUFFLE_CHUNKS, worker, epoch))
        sizes = [assignment.count_examples(window) for window in windows]
        return _EpochPlan(windows, np.cumsum([0, *sizes]))

    def _seed_for(self, *purpose: int) -> list[int] | None:
        return [self._seed, *purpose] if self._shuffle else None


class _LazyExamples:
    """A streamed split's examples in the task's form. Only those that are asked for are loaded and converted."""

    def __init__(self, split: StreamedSplit, as_examples: Callable[[Split], Examples]) -> None:
        self._split = split
        self._as_examples = as_examples

    def __len__(self) -> int:
        return len(self._split)

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        loaded, loaded_indices = self._split.load(indices)
        return self._as_examples(loaded).gather(loaded_indices)
