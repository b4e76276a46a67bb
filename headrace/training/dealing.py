"""Which examples of a streamed split go to which worker, and in what order.

The split is cut into chunks, which are dealt to the workers in turn, the same in every epoch. A worker holds one window
of its chunks at a time, and shuffles the examples within it.
"""

import math

import numpy as np
from numpy.typing import NDArray

_CHUNK_BYTES = (32 << 10, 512 << 10)  # each is a request. Between these, a share is cut into eight windows
_WINDOW_CHUNKS = (16, 256)
_WINDOW_BYTES = 128 << 20
_MOST_IN_A_CHUNK = 16_384  # since a window's order takes memory too


class Deal:
    """Of `workers`, number w gets as many examples as there are among the numbers w, w + workers, w + 2 workers…"""

    def __init__(self, examples: int, example_bytes: int, workers: int, fewest_in_a_chunk: int = 1) -> None:
        self.workers = workers
        wanted = np.clip(examples * example_bytes / workers / (8 * _WINDOW_CHUNKS[1]), *_CHUNK_BYTES)
        size = max(fewest_in_a_chunk, min(int(wanted // example_bytes), _MOST_IN_A_CHUNK))
        self._window_chunks = int(np.clip(_WINDOW_BYTES // (size * example_bytes), *_WINDOW_CHUNKS))
        rounds, left = divmod(examples, size * workers)
        last_round = [len(range(worker, left, workers)) for worker in range(min(workers, left))]
        self._sizes = np.concatenate([np.full(rounds * workers, size), np.array(last_round, np.int64)])
        self.bounds = np.concatenate([[0], np.cumsum(self._sizes)])  # each chunk's first example, and last, the end

    def windows(self, worker: int, seed: list[int] | None) -> list[NDArray[np.int64]]:
        """The chunks of each. With a seed, a window takes one from every stretch of the split, which may be sorted."""
        own = np.arange(worker, len(self._sizes), self.workers)
        if not (count := math.ceil(len(own) / self._window_chunks)):
            return []
        if seed is None:
            return list(np.array_split(own, count))
        stretches = np.append(own, np.full(-len(own) % count, -1)).reshape(-1, count)
        return [each[each >= 0] for each in np.random.default_rng(seed).permuted(stretches, axis=1).T]

    def size(self, chunks: NDArray[np.int64]) -> int:
        return int(self._sizes[chunks].sum())

    def order(self, chunks: NDArray[np.int64], seed: list[int] | None) -> NDArray[np.int64]:
        """A window's examples, by their numbers in the split."""
        numbers = np.concatenate([np.arange(self.bounds[each], self.bounds[each + 1]) for each in chunks])
        if seed is not None:
            np.random.default_rng(seed).shuffle(numbers)
        return numbers
