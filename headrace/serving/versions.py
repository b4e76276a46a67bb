"""The version of the model that answers, following a registry to the next one, and batching the requests for it.

Concurrent requests are joined into one call of the model. No request waits for others to arrive: a call takes those
that came during the call before it.
"""

import asyncio
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from headrace import events
from headrace.errors import HeadraceError
from headrace.kinds.kind import Batch, Predictor, joined
from headrace.kinds.symptoms import RecentRows
from headrace.models.trained import TrainedModel
from headrace.serving.metrics import Metrics
from headrace.storage.downloads import local_folder
from headrace.storage.paths import is_remote
from headrace.storage.registry import Registry, Version, is_registry_or_empty
from headrace.storage.store import without_secrets
from headrace.tasks.outcome import Outputs

MOST_CHARACTERS = 1_000_000  # of text in a batch. A model takes about 100 bytes of memory for each

# In one request.
_MOST_EXAMPLES = 100_000
_MOST_BATCHES = 100
_MOST_OUTPUT_VALUES = 5_000_000
_MOST_TRANSFORM_VALUES = 50_000_000  # of the outputs for one request of a batch transform job
_MOST_SKIPPED_POLLS = 8


@dataclass(frozen=True)
class Served:
    """A loaded version. A request keeps the one that it began with, so an old one lives until its last answer.

    Attributes:
        model: The model.
        version: Its number, as text.
        batcher: What runs the model.
        most_examples: The most that one request may hold.
        output_values: How many values the model gives for each example.
        recent_rows: What it has lately been sent, from which warnings about unusual input are drawn.
        files: Holds any download of the model, and is deleted with this object.
    """

    model: TrainedModel
    version: str
    batcher: "Batcher"
    most_examples: int
    output_values: int
    recent_rows: RecentRows
    files: tempfile.TemporaryDirectory[str]


class Versions:
    """Loads the model at a location, or each version of a registry as it goes live.

    Attributes:
        current: The version that answers new requests, or None while a registry is empty.
    """

    def __init__(self, location: str, metrics: Metrics, in_batch_transform: bool) -> None:
        if not (is_remote(location) or os.path.exists(location)):
            raise HeadraceError(f"{location} does not exist.")
        self._location = location
        self._metrics = metrics
        self._in_batch_transform = in_batch_transform
        self._thread = ThreadPoolExecutor(1, "model")
        self._registry = Registry(location) if is_registry_or_empty(location) else None
        self._loaded: Version | None = None
        self.current: Served | None = None

    def load_first(self) -> None:
        """Load what is there now, or raise. An empty registry is no error."""
        if not self._registry:
            folder = os.path.basename(self._location.rstrip("/"))
            number = int(folder) if folder.isdecimal() else 1
            self._serve(self._location, number, fingerprint=None)
        elif self._registry.live():
            try:
                self._catch_up(self._registry)
            except HeadraceError:  # its files may have moved into place just then
                self._catch_up(self._registry)
        else:
            events.note(f"{without_secrets(self._location)} holds no version yet. Waiting for the first.")

    def follow(self, seconds: float, stopped: threading.Event) -> None:
        """Look for a new live version every so many seconds, until `stopped`. After a failure, look less often."""
        pause = seconds
        last_fault = ""
        while self._registry and not stopped.wait(pause):
            try:
                if self._catch_up(self._registry):
                    events.note(f"Serving version {self.current and self.current.version}.")
            except Exception as error:
                self._metrics.load_failures.inc()
                self._metrics.is_behind.set(1)
                fault = without_secrets(str(error))
                if fault != last_fault:
                    kept = f"version {self.current.version} goes on answering" if self.current else "nothing answers"
                    events.warn(f"{kept}, since the registry's live version cannot be loaded: {fault}")
                pause = min(2 * pause, _MOST_SKIPPED_POLLS * seconds)
                last_fault = fault
            else:
                self._metrics.is_behind.set(0)
                pause = seconds
                last_fault = ""

    def _catch_up(self, registry: Registry) -> bool:
        """Load the live version unless it is loaded, and return whether it was new."""
        live = registry.live()
        if not live and self._loaded:
            raise HeadraceError("it holds no versions any more.")
        if not live or live == self._loaded:
            return False
        self._serve(registry.model_location(live), live["number"], live["model"])
        self._loaded = live
        return True

    def _serve(self, location: str, number: int, fingerprint: str | None) -> None:
        """Load a model, check it against any fingerprint of its weights, and only then let it answer."""
        files = tempfile.TemporaryDirectory(prefix="headrace-")
        try:
            model = TrainedModel(local_folder(location, Path(files.name)))
            if fingerprint and model.fingerprint != fingerprint:
                raise HeadraceError(f"the weights of version {number} are not those that were promoted.")
            _warm_up(model)
        except BaseException:
            files.cleanup()
            raise
        batch_size = model.kind.most_in_a_batch
        output_values = sum(math.prod(size or 1 for size in output.shape) for output in model.info.outputs)
        self.current = Served(
            model=model,
            version=str(number),
            batcher=Batcher(model, batch_size, self._thread, self._metrics.batch_sizes.observe),
            most_examples=self._most_examples(batch_size, output_values),
            output_values=output_values,
            recent_rows=RecentRows(),
            files=files,
        )
        self._metrics.version.set(number)

    def _most_examples(self, batch_size: int, output_values: int) -> int:
        output_values = max(1, output_values)
        if self._in_batch_transform:  # the job is the only client, and cuts its files by size, not by examples
            most = _MOST_TRANSFORM_VALUES // output_values
        else:
            most = min(_MOST_EXAMPLES, _MOST_BATCHES * batch_size, _MOST_OUTPUT_VALUES // output_values)
        return max(1, most)


def _warm_up(model: TrainedModel) -> None:
    """Make the slow first call now. A model may refuse the made-up example, which is no fault."""
    list(model.predict_batches([]))  # loads it
    with suppress(Exception):
        list(model.predict_batches([model.kind.blank_batch()]))


@dataclass(frozen=True)
class _Waiting:
    """One request's batch, until the model has run it."""

    batch: Batch
    size: int
    characters: int
    shapes: list[tuple[int, ...]]  # of an example
    result: "asyncio.Future[Outputs]"


class Batcher:
    """Joins the batches for one version of a model.

    Args:
        model: What predicts.
        most: The most examples to join into one call of the model.
        thread: Where the model runs. It has one worker, and is shared with the other versions.
        observe: Is told the number of examples in each call.
    """

    def __init__(self, model: Predictor, most: int, thread: Executor, observe: Callable[[int], None]) -> None:
        self._model = model
        self._most = most
        self._thread = thread
        self._observe = observe
        self._waiting: list[_Waiting] = []
        self._running: asyncio.Task[None] | None = None

    async def run(self, batch: Batch, characters: int = 0) -> Outputs:
        """Return the outputs for a batch that holds at most so many characters of text."""
        arrays = list(batch.values())
        shapes = [array.shape[1:] for array in arrays]
        result: asyncio.Future[Outputs] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(batch, len(arrays[0]), characters, shapes, result))
        if not self._running:
            self._running = asyncio.create_task(self._run_all())
        return await result

    async def _run_all(self) -> None:
        try:
            while self._waiting:
                group = self._take()
                results = await asyncio.get_running_loop().run_in_executor(self._thread, self._predict, group)
                for waiting, result in zip(group, results, strict=True):
                    if waiting.result.done():  # cancelled
                        continue
                    if isinstance(result, Exception):
                        waiting.result.set_exception(result)
                    else:
                        waiting.result.set_result(result)
        finally:
            self._running = None

    def _take(self) -> list[_Waiting]:
        """Take the oldest batch off the queue, with those that fit beside it."""
        first, *others = self._waiting
        self._waiting = []
        group = [first]
        room = self._most - first.size
        characters = first.characters
        for waiting in others:
            fits = waiting.size <= room and characters + waiting.characters <= MOST_CHARACTERS
            if fits and waiting.shapes == first.shapes:
                group.append(waiting)
                room -= waiting.size
                characters += waiting.characters
            else:
                self._waiting.append(waiting)
        return group

    def _predict(self, group: list[_Waiting]) -> list[Outputs | Exception]:
        try:
            (outputs,) = self._model.predict_batches([joined(waiting.batch for waiting in group)])
        except Exception as error:  # one request's input must not fail the others
            if len(group) == 1:
                return [error]
            return [self._predict([waiting])[0] for waiting in group]
        results: list[Outputs | Exception] = []
        start = 0
        for waiting in group:
            results.append({name: values[start : start + waiting.size] for name, values in outputs.items()})
            start += waiting.size
        self._observe(start)
        return results


class FromThread:
    """A batcher as a `Predictor`, for a thread that may block."""

    def __init__(self, batcher: Batcher, loop: asyncio.AbstractEventLoop) -> None:
        self._batcher = batcher
        self._loop = loop

    def predict_batches(self, batches: Iterable[Batch]) -> Iterator[Outputs]:
        """Yield each batch's outputs. An array named +NAME is no input, and is passed on as the output NAME."""
        for batch in batches:
            inputs = {name: np.asarray(values) for name, values in batch.items() if name[0] != "+"}
            outputs = joined(self._run(part, characters) for part, characters in _split_by_text(inputs))
            passed_on = {name[1:]: values for name, values in batch.items() if name[0] == "+"}
            yield outputs | passed_on

    def _run(self, batch: Batch, characters: int) -> Outputs:
        return asyncio.run_coroutine_threadsafe(self._batcher.run(batch, characters), self._loop).result()


def _split_by_text(batch: Batch) -> Iterator[tuple[Batch, int]]:
    """Cut a batch into parts with about `MOST_CHARACTERS` of text at most. Yield each with its characters."""
    lengths = np.zeros(len(next(iter(batch.values()))), np.int64)
    for values in batch.values():
        if values.dtype == object and values.size and isinstance(values.flat[0], str):
            lengths += np.fromiter(map(len, values.flat), np.int64).reshape(len(values), -1).sum(axis=1)
    part_numbers = lengths.cumsum() // MOST_CHARACTERS
    starts = np.flatnonzero(np.diff(part_numbers)) + 1
    for start, stop in pairwise([0, *starts, len(lengths)]):
        yield {name: values[start:stop] for name, values in batch.items()}, int(lengths[start:stop].sum())
