"""What several commands print, and their `--json` flag. It imports little, since every command loads it."""

import json
import os
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace.errors import shorten
from headrace.local.display import printable

if TYPE_CHECKING:
    from headrace.runtime.records import RunRecord


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: Any) -> None:
    """Print a value as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_error(error: Exception) -> None:
    """Print an error to standard error. A pipeline's faults start with their file and line, and get no prefix."""
    from headrace.graph.faults import PipelineError

    prefix = "" if isinstance(error, PipelineError) else click.style("error: ", fg="red", bold=True)
    for line in str(error).splitlines():
        click.echo(prefix + printable(line), file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print rows of texts in aligned columns."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        below = "\n" + indent + " " * sum(width + 2 for width in widths[:-1])  # an error may have several lines
        click.echo(indent + "  ".join(cells).rstrip().replace("\n", below))


def outputs_by_step(run: "RunRecord") -> dict[str, Any]:
    """Return the outputs of all of a run's steps, each as STEP.OUTPUT."""
    return {f"{step.name}.{name}": value for step in run.steps.values() for name, value in step.outputs.items()}


def print_outputs(run: "RunRecord") -> None:
    """Print the pipeline's outputs or, where it names none, those of its steps."""
    outputs = run.outputs | run.delivered if run.sources else outputs_by_step(run)
    print_table([(name, brief(value)) for name, value in outputs.items()], indent="  ")


def local_time(stamp: str) -> str:
    """Write an ISO 8601 time in this machine's zone, to the minute."""
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"


def short_id(run: str) -> str:
    """Shorten a run's id that is a path, such as an ARN, to its last part."""
    return run.rpartition("/")[2]


def _near_path(path: str) -> str:
    """Make a path relative if it lies below the working directory."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def brief(value: Any) -> str:
    """Write a value in one short line. A location is never cut."""
    from headrace.storage.paths import is_remote

    if isinstance(value, str):
        if os.path.isabs(value):
            return _near_path(value)
        return value if is_remote(value) else shorten(value, 200)
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, dict) and all(isinstance(item, dict) and "features" in item for item in value.values()):
        shapes = {name: item["features"] for name, item in value.items()}
        if all(isinstance(shape, list) and all(isinstance(size, int) for size in shape) for shape in shapes.values()):
            return ", ".join(f"{name} {'×'.join(f'{size:,}' for size in shape)}" for name, shape in shapes.items())
    if isinstance(value, dict) and not any(isinstance(item, dict | list) for item in value.values()):
        return shorten(", ".join(f"{name} {brief(item)}" for name, item in value.items()), 200)
    return shorten(json.dumps(value, ensure_ascii=False), 200)
