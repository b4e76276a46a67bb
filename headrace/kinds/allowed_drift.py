"""The inputs that a user wants predicted although they are unlike training's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_allowed: ContextVar[frozenset[str]] = ContextVar("allowed_drift", default=frozenset())


@contextmanager
def allowing_drift(names: Iterable[str]) -> Iterator[None]:
    """Within this block, these inputs are predicted however they have changed."""
    token = _allowed.set(frozenset(name.strip().casefold() for name in names))
    try:
        yield
    finally:
        _allowed.reset(token)


def is_drift_allowed(name: str) -> bool:
    """Whether the user has named this input in `allow_drift`."""
    return name.casefold() in _allowed.get()
