"""Running the batches of concurrent requests as one. Nothing waits for company: a batch is what came meanwhile."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from headrace.kinds.kind import Batch, Predictor, joined
from headrace.tasks.outcome import Outputs

MOST_CHARACTERS = 1_000_000  # of text in a batch. A model takes about 100 bytes of memory for each


@dataclass(frozen=True)
class _Waiting:
    batch: Batch
    size: int
    characters: int
    shapes: list[tuple[int, ...]]  # of an example
    result: "asyncio.Future[Outputs]"


class Batcher:
    """For one version of a model. `thread` has one worker, and is shared with the other versions."""

    def __init__(self, model: Predictor, most: int, thread: Executor, observe: Callable[[int], None]) -> None:
        self._model, self._most, self._thread, self._observe = model, most, thread, observe
        self._waiting: list[_Waiting] = []
        self._running: asyncio.Task[None] | None = None

    async def run(self, batch: Batch, characters: int = 0) -> Outputs:
        """The outputs for a batch that holds at most so many characters of text."""
        arrays = list(batch.values())
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(batch, len(arrays[0]), characters, [each.shape[1:] for each in arrays], result))
        self._running = self._running or asyncio.create_task(self._run_all())
        outputs: Outputs = await result
        return outputs

    async def _run_all(self) -> None:
        try:
            while self._waiting:
                group = self._take()
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._predict, group)
                for each, result in zip(group, results, strict=True):
                    if each.result.done():  # cancelled
                        continue
                    if isinstance(result, Exception):
                        each.result.set_exception(result)
                    else:
                        each.result.set_result(result)
        finally:
            self._running = None

    def _take(self) -> list[_Waiting]:
        """The oldest, and those that fit beside it."""
        first, *others = self._waiting
        group, room, self._waiting = [first], self._most - first.size, []
        characters = first.characters
        for each in others:
            if each.size <= room and each.shapes == first.shapes and characters + each.characters <= MOST_CHARACTERS:
                group.append(each)
                room -= each.size
                characters += each.characters
            else:
                self._waiting.append(each)
        return group

    def _predict(self, group: list[_Waiting]) -> list[Outputs | Exception]:
        try:
            (outputs,) = self._model.predict_batches([joined(each.batch for each in group)])
        except Exception as error:  # one request's input must not fail the others
            return [error] if len(group) == 1 else [self._predict([each])[0] for each in group]
        results: list[Outputs | Exception] = []
        start = 0
        for each in group:
            results.append({name: values[start : start + each.size] for name, values in outputs.items()})
            start += each.size
        self._observe(start)
        return results


class FromThread:
    """A batcher as a `Predictor`, for a thread that may block."""

    def __init__(self, batcher: Batcher, loop: asyncio.AbstractEventLoop) -> None:
        self._batcher, self._loop = batcher, loop

    def predict_batches(self, batches: Iterable[Batch]) -> Iterator[Outputs]:
        for batch in batches:
            inputs = {name: np.asarray(values) for name, values in batch.items() if name[0] != "+"}
            outputs = joined(self._run(part, characters) for part, characters in _split_by_text(inputs))
            yield outputs | {name[1:]: values for name, values in batch.items() if name[0] == "+"}

    def _run(self, batch: Batch, characters: int) -> Outputs:
        return asyncio.run_coroutine_threadsafe(self._batcher.run(batch, characters), self._loop).result()


def _split_by_text(batch: Batch) -> Iterator[tuple[Batch, int]]:
    """Parts of a batch with about `MOST_CHARACTERS` of text at most, and how many each has."""
    lengths = np.zeros(len(next(iter(batch.values()))), np.int64)
    for values in batch.values():
        if values.dtype == object and values.size and isinstance(values.flat[0], str):
            lengths += np.fromiter(map(len, values.flat), np.int64).reshape(len(values), -1).sum(axis=1)
    part_numbers = lengths.cumsum() // MOST_CHARACTERS
    starts = np.flatnonzero(np.diff(part_numbers)) + 1
    for start, stop in pairwise([0, *starts, len(lengths)]):
        yield {name: values[start:stop] for name, values in batch.items()}, int(lengths[start:stop].sum())
