"""Letting a search follow a training's validation loss, and end the training by raising."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Watcher = Callable[[str, int, float], None]  # what is being fitted, its epoch or round, and its validation loss

_watchers: list[Watcher] = []


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()


def report_loss(part: str, step: int, loss: float) -> None:
    for watcher in _watchers:
        watcher(part, step, loss)
