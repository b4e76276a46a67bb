"""The input pipeline: shuffled indices, gathered a block of batches at a time into a `tf.data.Dataset`."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from headrace.datasets.dataset import Examples
from headrace.datasets.keys import mix

_BLOCK_BYTES = 16 << 20
_MAX_STEPS_PER_BLOCK = 256


class Blocks:
    """Epoch after epoch of blocks, each holding the batches for one graph call.

    A replica's block is (features, labels, weights, random draws), each [steps, replica batch, ...].
    Shapes are static: a short batch is filled with repeats of weight zero. Global batches depend on
    the seed alone, not on the number of replicas.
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
        self._draws, self._varied_epochs = draws, varied_epochs
        self.examples = examples
        self.batch_size = min(batch_size, len(examples))
        self.steps_per_epoch = math.ceil(len(examples) / self.batch_size)
        self._seed = seed
        self._samples = self._gather(examples, np.zeros(1, np.int64))
        batch_bytes = self.batch_size * sum(each.nbytes for each in examples.gather(np.zeros(1, np.int64)))
        most = min(max(1, _BLOCK_BYTES // batch_bytes), _MAX_STEPS_PER_BLOCK)
        self.steps_per_block = math.ceil(self.steps_per_epoch / math.ceil(self.steps_per_epoch / most))
        self.blocks_per_epoch = math.ceil(self.steps_per_epoch / self.steps_per_block)
        self._order = lru_cache(maxsize=2)(self._make_order)

    def batch_sizes(self, block: int) -> NDArray[np.int64]:
        """The number of real examples in each global batch of a block; zero past the epoch's end."""
        starts = (
            block % self.blocks_per_epoch * self.steps_per_block + np.arange(self.steps_per_block)
        ) * self.batch_size
        return np.clip(len(self.examples) - starts, 0, self.batch_size)

    @contextmanager
    def distribute(self, strategy: Any, first_block: int = 0) -> Iterator[Iterator[Any]]:
        """An endless iterator of blocks, each share on its replica's device. A worker gathers only its own shares.

        The strategy's own iterator would add an autotuner that cannot be switched off, and whose thread often misses
        its call to stop: freeing the iterator then waits for up to a minute.
        """
        replicas: list[int] = []
        strategy.experimental_distribute_values_from_function(lambda c: replicas.append(c.replica_id_in_sync_group))
        devices = dict(zip(replicas, strategy.extended.worker_devices, strict=True))
        closing = threading.Event()
        shares = iter(self._dataset(first_block, replicas, strategy.num_replicas_in_sync, closing))

        def placed(block: Any, context: Any) -> Any:
            replica = context.replica_id_in_sync_group
            with tf.device(devices[replica]):
                return tuple(map(tf.identity, block[replicas.index(replica)]))

        def fetch() -> Any:
            return strategy.experimental_distribute_values_from_function(partial(placed, next(shares)))

        def ahead(copier: ThreadPoolExecutor) -> Iterator[Any]:
            """The next block is copied to the devices while this one trains."""
            coming = copier.submit(fetch)
            while True:
                block, coming = coming.result(), copier.submit(fetch)
                yield block

        try:
            with ThreadPoolExecutor(1) as copier:
                yield ahead(copier)
        finally:
            # Freeing an iterator waits for its threads while holding the interpreter's lock, which a thread
            # in mid-gather needs. So the stream is ended and emptied first.
            closing.set()
            with suppress(tf.errors.OpError):
                deque(shares, maxlen=0)

    def _dataset(self, first_block: int, own: list[int], replicas: int, closing: threading.Event) -> Any:
        """An element is one block's shares for the replicas in `own`."""
        shape = (self.steps_per_block, math.ceil(self.batch_size / replicas))
        specs = [
            *((each.dtype, each.shape[1:]) for each in self._samples),
            (np.float32, ()),
            (np.float32, (self._draws,)),
        ]

        def is_open(_: Any) -> Any:
            return tf.ensure_shape(tf.numpy_function(lambda: not closing.is_set(), [], tf.bool), ())

        def share(block: Any, replica: int) -> Any:
            arrays = tf.numpy_function(
                self.share, [block, replica, replicas], [dtype for dtype, _ in specs], stateful=False
            )
            return tuple(tf.ensure_shape(a, (*shape, *tail)) for a, (_, tail) in zip(arrays, specs, strict=True))

        options, plain = tf.data.Options(), tf.autograph.experimental.do_not_convert
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        blocks = tf.data.Dataset.counter(first_block).take_while(plain(is_open))
        shares = blocks.map(plain(lambda block: tuple(share(block, replica) for replica in own)))
        return shares.prefetch(1).with_options(options)

    def share(self, block: int, replica: int, replicas: int) -> tuple[np.ndarray, ...]:
        epoch, position = divmod(int(block), self.blocks_per_epoch)
        sizes = self.batch_sizes(position)[:, None]
        # Dealt in turn, so that a short batch is spread evenly.
        seats = np.arange(math.ceil(self.batch_size / replicas)) * replicas + replica
        places = np.where(sizes > 0, self._batch_starts(position) + seats % np.maximum(sizes, 1), 0)
        indices = self._order(epoch)[places] if self._shuffle else places
        weights = (seats < sizes).astype(np.float32)
        weights = weights if self._weights is None else weights * self._weights[indices]
        return *self._gather(self.examples, indices), weights, self._draw(epoch, places)

    def _batch_starts(self, position: int) -> NDArray[np.int64]:
        """Where in the epoch each batch of a block starts, as a column."""
        return (position * self.steps_per_block + np.arange(self.steps_per_block)[:, None]) * self.batch_size

    def _draw(self, epoch: int, places: NDArray[np.int64]) -> np.ndarray:
        """For the example and the epoch, so that augmentation too is the same on any devices."""
        numbers = (epoch * len(self.examples) + places)[..., None] * self._draws + np.arange(self._draws)
        draws = ((mix(numbers.astype(np.uint64) ^ np.uint64(self._seed << 32)) >> np.uint64(40)) / 2**24).astype(
            np.float32
        )
        draws *= epoch < self._varied_epochs
        return draws

    @staticmethod
    def _gather(examples: Examples, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        """TensorFlow keeps int32 tensors on the host, even for a GPU, so classes travel as int64."""
        features, labels = examples.gather(indices)
        return features, labels.astype(np.int64) if labels.dtype == np.int32 else labels

    def _make_order(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, epoch]).permutation(len(self.examples))
