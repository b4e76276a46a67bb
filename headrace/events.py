"""How running code speaks to the user. A step sends these to its runner; elsewhere they go to stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Event = dict[str, Any]
Sink = Callable[[Event], None]

_PROGRESS_INTERVAL = 0.1


def print_event(event: Event) -> None:
    """Write an event to standard error, unless it is progress. This is where events go by default."""
    if event["event"] != "progress":
        prefix = "warning: " if event["event"] == "warning" else ""
        sys.stderr.write(f"{prefix}{event['text']}\n")


_sink: Sink = print_event
_lock = threading.Lock()
_last_progress = 0.0
_warning_lists: list[list[str]] = []


def note(text: str) -> None:
    """Tell the user something worth knowing, such as what was inferred."""
    _emit({"event": "note", "text": text})


def warn(text: str) -> None:
    """Warn the user. A warning is shown again when the step is served from the cache."""
    for collected in _warning_lists:
        collected.append(text)
    _emit({"event": "warning", "text": text})


def summarize(text: str) -> None:
    """Set the few words that stand on the step's line when it ends."""
    _emit({"event": "summary", "text": text})


def progress(done: float, total: float | None = None, text: str = "") -> None:
    """Move the step's progress bar. Cheap enough to call in a loop."""
    global _last_progress
    now = time.monotonic()
    if now - _last_progress >= _PROGRESS_INTERVAL:
        _last_progress = now
        _emit({"event": "progress", "done": float(done), "total": total and float(total), "text": text})


@contextmanager
def sending_to(sink: Sink) -> Iterator[None]:
    """Send the events of a block to `sink`."""
    global _sink
    previous = _sink
    _sink = sink
    try:
        yield
    finally:
        _sink = previous


@contextmanager
def warning_once() -> Iterator[None]:
    """Drop each event that repeats an earlier one of the same block."""
    seen: list[Event] = []
    sink = _sink

    def send_new(event: Event) -> None:
        if event not in seen:
            seen.append(event)
            sink(event)

    with sending_to(send_new):
        yield


@contextmanager
def only_progress(title: str) -> Iterator[None]:
    """Show only a block's warnings and, under a title, its progress. It suits one of many like pieces of work."""
    sink = _sink

    def send(event: Event) -> None:
        if event["event"] == "progress":
            sink(event | {"text": f"{title}: {event['text']}"})
        elif event["event"] == "warning":
            sink(event)

    with sending_to(send):
        yield


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Gather a block's warnings in a list, for an artifact's manifest. They are still shown."""
    collected: list[str] = []
    _warning_lists.append(collected)
    try:
        yield collected
    finally:
        _warning_lists.pop()


def repeat(event: Event) -> None:
    """Pass on an event that came from another process."""
    if event["event"] == "warning":
        warn(event["text"])
    else:
        _emit(event)


def _emit(event: Event) -> None:
    with _lock:
        _sink(event)
