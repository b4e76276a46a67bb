"""Runs side by side."""

import json
from itertools import takewhile
from typing import Any

import click

from headrace.cli.output import brief, local_time, print_table, short_id
from headrace.cli.run_metrics import Run, metrics_of
from headrace.errors import count, shorten
from headrace.graph.values import as_text

_WIDTH = 48


def compared(runs: list[Run]) -> dict[str, Any]:
    """Each parameter and metric with a value for each run, which is null where the run has none."""

    def side_by_side(each: list[dict[str, Any]]) -> dict[str, list[Any]]:
        names = dict.fromkeys(name for values in each for name in values)
        return {name: [values.get(name) for values in each] for name in names}

    return {
        "runs": [{key: run[key] for key in ("run", "pipeline", "status", "started", "seconds")} for run in runs],
        "params": side_by_side([run["params"] for run in runs]),
        "metrics": side_by_side([metrics_of(run) for run in runs]),
    }


def print_comparison(runs: list[Run], everything: bool) -> None:
    """Without `everything`, only the parameters that differ."""
    table, blank = compared(runs), [""] * len(runs)
    rows = [["", *(short_id(run["run"]) for run in runs)]]
    rows += [[key, *(run[key] for run in runs)] for key in ("pipeline", "status")]
    rows += [["started", *(local_time(run["started"]) for run in runs)]]
    rows += [["seconds", *(f"{run['seconds']:.1f}" for run in runs)]]
    shown = [
        name
        for name, values in table["params"].items()
        if everything or len({json.dumps(each, sort_keys=True) for each in values}) > 1
    ]
    if shown:
        rows += [["", *blank], ["Parameters:", *blank]]
    for name in shown:
        texts = [as_text(run["params"][name]).replace("\n", " ") if name in run["params"] else "-" for run in runs]
        rows.append([f"  {name}", *_narrowed(texts)])
    if table["metrics"]:
        rows += [["", *blank], ["Metrics:", *blank]]
    for name, values in table["metrics"].items():
        rows.append([f"  {name}", *("-" if each is None else brief(each) for each in values)])
    print_table(rows)
    if same := len(table["params"]) - len(shown):
        click.echo(f"\n{count(same, 'parameter is', 'parameters are')} the same in every run. --all shows them.")


def _narrowed(texts: list[str]) -> list[str]:
    """Long texts lose the start that they share, so that where they differ stays in sight."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    shared = len(list(alike)) - _WIDTH // 4
    if max(map(len, texts)) > _WIDTH and len(set(texts)) > 1 and shared > 0:
        texts = [f"…{text[shared:]}" for text in texts]
    return [shorten(text, _WIDTH) for text in texts]
