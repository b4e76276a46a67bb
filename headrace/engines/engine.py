"""The Engine: what runs a function on each block of data, and hands back the results in order."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from headrace import events
from headrace.engines.threads import in_threads, usable_cores
from headrace.storage.places import Place

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engine:
    """This one uses threads. Any other may run `work` on another machine, more than once, and in any order.

    So `work` changes nothing but files that it writes whole, says nothing to the user, and holds and returns little.
    """

    is_local = True

    def __init__(self, pool: Executor | None = None) -> None:
        self._pool = pool

    def map(self, work: Callable[[Item], Result], blocks: Sequence[Item], text: str = "") -> Iterator[Result]:
        """With `text`, it moves the progress bar. The first block's error is the one that is raised."""
        for done, result in enumerate(self._map(work, blocks), 1):
            if text:
                events.progress(done, len(blocks), text)
            yield result

    def map_each(
        self, work: Callable[[Item], Result], items: Sequence[Item], text: str = "", per_block: int = 64
    ) -> Iterator[Result]:
        """For many small items, such as files."""
        if self.is_local:  # a thread costs little, so that even a few items keep every core busy
            per_block = max(1, min(per_block, len(items) // (8 * usable_cores())))
        blocks = [items[start : start + per_block] for start in range(0, len(items), per_block)]
        return chain.from_iterable(self.map(lambda block: list(map(work, block)), blocks, text))

    @contextmanager
    def scratch(self) -> Iterator[Place]:
        """A folder that all work can write to and read from."""
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            yield Path(folder)

    def reachable(self, place: Place) -> Place:
        """The place as work must name it. Work fails where it cannot see it."""
        return place

    def _map(self, work: Callable[[Item], Result], blocks: Sequence[Item]) -> Iterator[Result]:
        return in_threads(work, blocks, max(1, min(usable_cores(), len(blocks))), self._pool)

    def __reduce__(self) -> Any:
        raise TypeError("work on a block must not hold its engine")


LOCAL = Engine()


@contextmanager
def on_threads() -> Iterator[Engine]:
    """The same threads for every pass. New ones would each get an arena from malloc, which keeps what they free."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        yield Engine(pool)
