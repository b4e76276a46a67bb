"""Symptoms of drift at prediction: ways in which new rows differ from those of training.

A symptom matters when so many rows show it that chance cannot explain them, unless the user has named its input in
`allow_drift`.
"""

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

FEWEST_ROWS = 20  # for a share of them to mean anything
_RECENT_ROWS = 40
_LOG_ODDS = math.log(1_000)  # against chance


@dataclass(frozen=True)
class Symptom:
    """One way in which a column's cells differ from training's."""

    claim: str  # the start of the warning, which also tells symptoms apart
    detail: str  # the end of the warning
    share: float  # of the rows that show it
    rare_share: float  # of the rows that show it so plainly that one of them is worth a warning
    usual_share: float  # in training
    limit: float  # a share above it is worth a warning, however ordinary each of the rows is

    def is_common(self, share: float, rows: float) -> bool:
        """Tell whether this share of so many rows is above the limit, and not by chance."""
        return rows >= FEWEST_ROWS and share > self.limit and is_surely_above(share, rows, self.usual_share)


class RecentRows:
    """The symptoms of a server's latest rows, so that rows that come one by one are judged as a batch would be."""

    def __init__(self) -> None:
        self._requests: deque[tuple[int, list[Symptom]]] = deque()
        self._rows = 0
        self._lock = threading.Lock()

    def add(self, rows: int, symptoms: list[Symptom]) -> list[Symptom]:
        """Record a request, and return those of its symptoms that have lately been common."""
        weight = min(rows, _RECENT_ROWS)  # so that a large request is forgotten as soon as a small one
        with self._lock:
            self._requests.append((weight, symptoms))
            self._rows += weight
            while self._rows - self._requests[0][0] >= _RECENT_ROWS:
                self._rows -= self._requests.popleft()[0]
            return [symptom for symptom in symptoms if symptom.is_common(self._share(symptom), max(rows, _RECENT_ROWS))]

    def _share(self, symptom: Symptom) -> float:
        showing = sum(
            weight * earlier.share
            for weight, symptoms in self._requests
            for earlier in symptoms
            if earlier.claim == symptom.claim
        )
        return showing / max(self._rows, _RECENT_ROWS)


# A server sets this to the record of the version that answers.
recent_rows: ContextVar[RecentRows | None] = ContextVar("recent_rows", default=None)
_allowed: ContextVar[frozenset[str]] = ContextVar("allowed_drift", default=frozenset())


def is_surely_above(share: float, rows: float, usual: float) -> bool:
    """Tell whether chance gives this share of so many rows less than once in a thousand times, by Chernoff's bound."""
    if share <= usual:
        return False
    if usual <= 0:
        return True
    divergence = share * math.log(share / usual)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - usual))
    return rows * divergence > _LOG_ODDS


@contextmanager
def allowing_drift(names: Iterable[str]) -> Iterator[None]:
    """Let these inputs be predicted within the block, however they have changed."""
    token = _allowed.set(frozenset(name.strip().casefold() for name in names))
    try:
        yield
    finally:
        _allowed.reset(token)


def is_drift_allowed(name: str) -> bool:
    """Tell whether the user has named this input in `allow_drift`."""
    return name.casefold() in _allowed.get()
