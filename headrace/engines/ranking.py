"""The numbers of all blocks in rising order, without any process holding them: ranges of them lie in scratch files."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from headrace.engines.blocks import Read
from headrace.engines.engine import Engine
from headrace.engines.exchange import Inbox, Receipt, inboxes, send
from headrace.storage.places import Place

_NUMBERS_IN_A_RANGE = 500_000
_SAMPLED_IN_A_RANGE = 100


class Ranking:
    """`read` gives any numbers of a block. All blocks have no more than `most`."""

    def __init__(self, engine: Engine, blocks: Sequence[Any], read: Read, most: int, folder: Place) -> None:
        self._engine, folder, numbered = engine, folder / uuid.uuid4().hex, list(enumerate(blocks))
        firsts = _range_starts(engine, numbered, read) if most > _NUMBERS_IN_A_RANGE else np.zeros(0)

        def scatter(block: tuple[int, Any]) -> Receipt:
            numbers, counts = np.unique(read(block[1]), return_counts=True)
            frame = pl.DataFrame({"number": numbers, "count": counts})
            return send(folder, block[0], frame, np.searchsorted(firsts, numbers, "right"))

        self._ranges = inboxes(folder, engine.map(scatter, numbered), len(firsts) + 1)
        sizes = self._engine.map(lambda inbox: (len(counts := _gather(inbox)[1]), counts.sum()), self._ranges)
        self._distinct_before, self._before = np.cumsum([(0, 0), *sizes], axis=0).T
        self.count, self.distinct = int(self._before[-1]), int(self._distinct_before[-1])

    def at(self, rank: int) -> tuple[float, int]:
        """The number at this rank, from 0, and how many are lower than it."""
        at = int(np.searchsorted(self._before, rank, "right") - 1)
        before = int(self._before[at])

        def find(inbox: Inbox) -> tuple[float, int]:
            numbers, counts = _gather(inbox)
            place = np.searchsorted(counts.cumsum(), rank - before, "right")
            return float(numbers[place]), before + int(counts[:place].sum())

        return next(self._engine.map(find, [self._ranges[at]]))

    def distinct_at(self, ranks: list[int]) -> list[float]:
        """With equal numbers counted once."""
        owners = np.searchsorted(self._distinct_before, ranks, "right") - 1
        wanted = [(self._ranges[at], rank - self._distinct_before[at]) for at, rank in zip(owners, ranks, strict=True)]
        return list(self._engine.map(lambda each: float(_gather(each[0])[0][each[1]]), wanted))


def _range_starts(engine: Engine, numbered: list[tuple[int, Any]], read: Read) -> np.ndarray:
    """Of each range but the first, such that each is sent about as much."""
    every = max(1, _NUMBERS_IN_A_RANGE // _SAMPLED_IN_A_RANGE)

    def sample(block: tuple[int, Any]) -> np.ndarray:
        return np.unique(read(block[1]))[np.random.default_rng(block[0]).integers(every) :: every].copy()

    sampled, step = np.sort(np.concatenate(list(engine.map(sample, numbered)))), _NUMBERS_IN_A_RANGE // every
    return np.unique(sampled[step::step])


def _gather(inbox: Inbox) -> tuple[np.ndarray, np.ndarray]:
    """The different numbers, and how often each comes."""
    if not inbox:
        return np.zeros(0), np.zeros(0, np.int64)
    frame = inbox.frame()
    order = np.argsort(numbers := frame["number"].to_numpy(), kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return distinct, np.add.reduceat(frame["count"].to_numpy()[order], starts)
