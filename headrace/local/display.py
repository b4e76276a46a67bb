"""A run's progress on standard error: bars on a terminal, plain lines elsewhere."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from headrace.events import Event

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from headrace.runtime.records import RunRecord, StepRecord

_PLAIN_PROGRESS_SECONDS = 10.0
_STYLES = {"ran": "green", "cached": "cyan", "skipped": "dim", "failed": "bold red", "warning": "yellow"}

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def step_line(record: "StepRecord") -> str:
    """Sum up how a step ended, here or on a platform, in one line."""
    line: str = record.status
    if record.attempts:
        line += f" {record.seconds:.1f} s"
    if record.attempts > 1:
        line += f", {record.attempts} attempts"
    if record.error:
        return f"{line}: {record.error}"
    if record.reason:
        line += f" ({record.reason})"
    if record.summary:
        line += f"   {record.summary}"
    return line


def printable(text: str) -> str:
    """Escape what is not printable, so that text from data cannot send commands to the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def log_line(line: str) -> str:
    """Make a log's line printable. Tabs stay, colours go, and what a progress bar wrote over gets lines of its own."""
    plain = _COLOURS.sub("", line).strip("\r").replace("\r", "\n")
    return plain if plain.isprintable() else "\t".join(map(printable, plain.split("\t")))


class Display:
    """Shows a run's progress. A quiet one shows nothing."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._width = 0
        self._bars: Progress | None = None
        self._bar_ids: dict[str, TaskID] = {}
        self._last_line: dict[str, float] = {}

    @contextmanager
    def showing(self, run: "RunRecord", steps: list[str]) -> Iterator[None]:
        """Announce a run, and on a terminal show its bars until the block ends."""
        self._width = max(map(len, steps))
        if not self._quiet:
            print(f"Run {run.id} of {printable(run.pipeline)}", file=sys.stderr)
        if self._quiet or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            yield
        else:
            with _progress_bars() as self._bars:
                yield

    def started(self, record: "StepRecord") -> None:
        """Show that a step has started, and why it runs."""
        self._last_line[record.name] = time.monotonic()
        if self._bars:
            name = record.name.ljust(self._width)
            self._bar_ids[record.name] = self._bars.add_task(name, total=None, text="starting")
        else:
            self._line(record.name, f"running ({record.reason})")

    def event(self, step: str, event: Event) -> None:
        """Show a step's note, warning or progress."""
        if event["event"] == "note":
            self._line(step, event["text"], "dim")
        elif event["event"] == "warning":
            self._line(step, f"warning: {event['text']}", _STYLES["warning"])
        elif event["event"] == "progress" and self._bars:
            bar = self._bar_ids[step]
            self._bars.update(bar, completed=event["done"], total=event["total"], text=printable(event["text"]))
        elif event["event"] == "progress" and time.monotonic() - self._last_line[step] >= _PLAIN_PROGRESS_SECONDS:
            self._last_line[step] = time.monotonic()
            share = f"{event['done'] / event['total']:.0%}" if event["total"] else f"{event['done']:,.0f}"
            self._line(step, f"{share} {event['text']}")

    def finished(self, record: "StepRecord") -> None:
        """Show how a step ended. A cached one repeats its warnings."""
        if self._bars and record.name in self._bar_ids:
            self._bars.remove_task(self._bar_ids.pop(record.name))
        if record.status == "cached":
            for warning in record.warnings:
                self.event(record.name, {"event": "warning", "text": warning})
        self._line(record.name, step_line(record), _STYLES[record.status])

    def _line(self, step: str, text: str, style: str = "") -> None:
        if self._bars:
            from rich.table import Table
            from rich.text import Text

            row = Table.grid(padding=(0, 2))
            row.add_column(width=self._width, style="bold", no_wrap=True)
            row.add_column(overflow="fold")
            row.add_row(step, Text(printable(text), style=style))
            self._bars.console.print(row)
        elif not self._quiet:
            print(f"{step:<{self._width}}  {printable(text)}", file=sys.stderr, flush=True)


def _progress_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description} ", style="bold", markup=False),
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    )
