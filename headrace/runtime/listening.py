"""A compiled step's summary and warnings, also those of the processes that it forks."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from headrace import events
from headrace.runtime.error_text import masked

_files: list[BinaryIO] = []  # one for each listener. A fork shares them


@dataclass
class Said:
    summary: str = ""
    warnings: list[str] = field(default_factory=list)


@contextmanager
def listening() -> Iterator[Said]:
    """Events are printed as usual. What this gives is filled in as the block ends, also after a failure."""
    said = Said()
    with tempfile.TemporaryFile("ab+", buffering=0) as file:
        _files.append(file)
        try:
            with events.sending_to(_print_and_keep):
                yield said
        finally:
            _files.remove(file)
            file.seek(0)
            for line in file.read().splitlines():
                with suppress(ValueError):  # cut short by a full disk
                    kind, text = json.loads(line)
                    if kind == "summary":
                        said.summary = text
                    else:
                        said.warnings.append(text)


def _print_and_keep(event: events.Event) -> None:
    event = event | {"text": masked(str(event["text"]))}
    events.print_event(event)
    if event["event"] in ("summary", "warning"):
        line = json.dumps([event["event"], event["text"]]).encode() + b"\n"
        for file in _files:
            with suppress(OSError):  # a full disk must not hide the step's own error
                file.write(line)
