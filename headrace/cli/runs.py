"""The commands about past runs.

`headrace runs list|show|logs|fetch|compare|prune`.

A run's metrics, and the headline among them. A run is what its `as_json` gives.

Runs side by side.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace.cli.output import brief, local_time, print_table, short_id
from headrace.errors import HeadraceError, UsageError, count, listing, shorten, suggest

if TYPE_CHECKING:
    from headrace.local.history import RunHistory
    from headrace.runtime.records import RunRecord, StepRecord
    from headrace.targets.run_history import RemoteHistory


_profile_option = click.option("--profile", metavar="FILE", help="Read the runs on this profile's platform.")


def _history() -> "RunHistory":
    from headrace.local.history import Home, RunHistory

    return RunHistory(Home())


def _remote_history(profile: str) -> "RemoteHistory":
    from headrace.targets.profile_files import load_profile
    from headrace.targets.run_history import RemoteHistory

    return RemoteHistory(load_profile(profile, None))


def _find(names: Iterable[str], profile: str | None, thorough: bool = False) -> "list[RunRecord]":
    if profile is None:
        return [_history().find(name) for name in names]
    history = _remote_history(profile)
    found = [history.find(name, thorough) for name in names]
    _warn_of_gaps(found)
    return found


def _warn_of_gaps(found: "list[RunRecord]") -> None:
    """One cause, such as a bucket that the user may not read, leaves many."""
    from headrace.local.display import printable

    gaps = list(dict.fromkeys(gap for run in found for gap in run.gaps))
    for gap in gaps[:3]:
        click.echo(f"warning: {printable(gap)}", err=True)
    if gaps[3:]:
        click.echo(f"warning: {count(len(gaps) - 3, 'more part')} cannot be read. --json lists them.", err=True)


@click.group()
def runs() -> None:
    """Look at past runs, here or on a platform, or free their space.

    RUN is a run's id, a part of it that fits no other, or `last`, the default.
    """


@runs.command("list")
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1), help="How many runs to list.")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_runs(limit: int, profile: str | None, as_json: bool) -> None:
    """List the newest runs, each with its headline metric."""
    from collections import Counter
    from dataclasses import asdict

    from headrace.cli.output import brief, local_time, print_json, print_table, short_id

    if profile is None:
        history = _history()
        recent, where = [run.as_json() for run in history.recent(limit)], f"in {history.home.root}"
    else:
        remote = _remote_history(profile)
        _warn_of_gaps(found := remote.recent(limit))
        recent, where = [run.as_json() for run in found], f"on {remote.target}"
    if as_json:
        print_json([run | {"headline": (metric := headline(run)) and asdict(metric)} for run in recent])
    elif not recent:
        click.echo(f"No runs yet {where}.")
    else:
        rows = [("RUN", "PIPELINE", "STATUS", "STARTED", "SECONDS", "METRIC", "STEPS")]
        for run in recent:
            statuses = Counter(step["status"] for step in run["steps"].values())
            steps = ", ".join(f"{number} {status}" for status, number in statuses.items())
            score = f"{metric.name} {brief(metric.value)}" if (metric := headline(run)) else "-"
            started, seconds = local_time(run["started"]), f"{run['seconds']:.1f}"
            rows.append((short_id(run["run"]), run["pipeline"], run["status"], started, seconds, score, steps))
        print_table(rows)


@runs.command()
@click.argument("name", metavar="[RUN]", default="last")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print what `run --json` printed.")
def show(name: str, profile: str | None, as_json: bool) -> None:
    """Show a run's parameters, steps and outputs."""
    from headrace.cli.output import brief, local_time, print_json, print_outputs, print_table
    from headrace.graph.values import as_text
    from headrace.local.display import printable, step_line

    (run,) = _find([name], profile, thorough=True)
    if as_json:
        print_json(run.as_json())
        return
    click.secho(printable(f"Run {run.id} of {run.pipeline}, {local_time(run.started)}: {run.status}"), bold=True)
    for line in filter(None, (run.error, run.link, run.mlflow.get("url"), run.mlflow.get("warning"))):
        click.echo(printable(line))
    if run.params:
        click.echo("\nParameters:")
        print_table([(key, as_text(value)) for key, value in run.params.items()], indent="  ")
    click.echo("\nSteps:")
    rows = []
    for step in run.steps.values():
        rows += [(step.name, step_line(step)), *(("", note) for note in step.notes)]
        rows += [("", f"warning: {warning}") for warning in step.warnings]
        for key in ("shapes", "metrics"):
            if isinstance(value := step.outputs.get(key), dict) and brief(value) not in step.summary:
                rows.append(("", f"{key}: {brief(value)}"))
    print_table(rows, indent="  ")
    click.echo("\nOutputs:")
    print_outputs(run)


@runs.command()
@click.argument("name", metavar="[RUN]", default="last")
@click.argument("step", required=False)
@_profile_option
def logs(name: str, step: str | None, profile: str | None) -> None:
    """Print the log of one step, or of all. Here, a cached step shows the log of the run that made it."""
    from headrace.local.display import log_line, printable

    (run,) = _find([name], profile)
    if step and step not in run.steps:
        raise UsageError(f"run {run.id} has no step '{step}'.{suggest(step, run.steps, 'Its steps')}")
    chosen = [each for each in run.steps.values() if step in (None, each.name, each.name.partition("[")[0])]
    if step and not any(each.has_log for each in chosen) and (loop := run.steps[step.partition("[")[0]]).has_log:
        chosen.insert(0, loop)  # one container went through all of the items
    unread = 0
    for record in chosen:
        if not step or len(chosen) > 1:
            click.secho(printable(f"==> {record.name} ({record.status})"), bold=True)
        try:
            for line in _log_lines(record):
                sys.stdout.write(log_line(line) + "\n")
        except HeadraceError as error:
            unread += 1
            click.echo(printable(f"warning: cannot read the log of {record.name}: {error}"), err=True)
        if record.error:
            click.echo(printable(f"{record.name} failed: {record.error}"))
        elif step and not record.has_log and record.status in ("skipped", "pending"):
            click.echo(printable(f"{record.name} is {record.status}{record.reason and ': '}{record.reason}"), err=True)
    if unread and unread == sum(record.has_log for record in chosen):
        sys.exit(1)


def _log_lines(step: "StepRecord") -> Iterator[str]:
    try:
        yield from step.log_lines()
    except Exception as error:  # a platform's SDK raises all sorts
        from headrace.targets.client import explained

        raise HeadraceError(explained(error)) from error


@runs.command()
@click.argument("name", metavar="[RUN]", default="last")
@click.argument("outputs", metavar="[OUTPUT]...", nargs=-1)
@click.option("--to", "folder", required=True, metavar="DIR", help="The folder to copy to, on this machine.")
@click.option("--replace", is_flag=True, help="Replace a file or folder in DIR that has an output's name.")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def fetch(name: str, outputs: tuple[str, ...], folder: str, replace: bool, profile: str | None, as_json: bool) -> None:
    """Copy a run's outputs into a folder.

    OUTPUT is one of the pipeline's, or STEP.OUTPUT. By default it is all of the pipeline's.
    """
    from headrace.cli.output import print_json, print_table
    from headrace.cli.run_outputs import fetch_outputs
    from headrace.local.display import printable
    from headrace.storage.paths import is_remote

    if not folder or is_remote(folder) or Path(folder).is_file():
        raise UsageError("--to must name a folder on this machine.")
    (run,) = _find([name], profile)
    places = {key: str(path) for key, path in fetch_outputs(run, outputs, Path(folder), replace).items()}
    if as_json:
        print_json(places)
    else:
        print_table(list(places.items()))
    if absent := [key for key in run.sources if not outputs and key not in places]:
        click.echo(f"warning: the run does not have {printable(listing(absent, 20))}.", err=True)


@runs.command()
@click.argument("names", metavar="RUN RUN...", nargs=-1, required=True)
@click.option("--all", "everything", is_flag=True, help="Also show the parameters that the runs share.")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every parameter.")
def compare(names: tuple[str, ...], everything: bool, profile: str | None, as_json: bool) -> None:
    """Put runs' parameters and metrics side by side."""
    from headrace.cli.output import print_json

    if len(names) < 2:
        raise UsageError("give at least two runs to compare, such as `last` and an id from `headrace runs list`.")
    found = [run.as_json() for run in _find(names, profile)]
    if as_json:
        print_json(compared(found))
    else:
        print_comparison(found, everything)


@runs.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    help="How many runs of each pipeline to keep. By default 10; with --older-than, 1.",
)
@click.option("--older-than", metavar="AGE", help="Remove only runs older than this, such as 30d or 12h.")
@click.option("--registered", is_flag=True, help="Also remove old runs that made a version in a model registry.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def prune(keep: int | None, older_than: str | None, registered: bool, dry_run: bool) -> None:
    """Remove old runs with their artifacts, logs and checkpoints, but nothing that a kept run needs.

    A run that made a version in a model registry is kept.
    """
    from headrace.graph.spec import read_duration
    from headrace.local.history import prune

    try:
        seconds = read_duration(older_than or "0")
    except ValueError as error:
        raise UsageError(f"--older-than {error}.") from None
    history = _history()
    if not history.home.history.is_file():  # or this may not be a home at all
        click.echo(f"No runs yet in {history.home.root}.")
        return
    done = prune(history, (1 if older_than else 10) if keep is None else keep, seconds, dry_run, registered)
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {count(len(done.runs), 'run')} and {done.bytes / 1e6:,.1f} MB; {count(done.kept, 'run')} kept.")
    if done.kept_for_versions:
        click.echo(f"That includes {count(done.kept_for_versions, 'older run')} that made a model version.")


Run = dict[str, Any]


@dataclass(frozen=True)
class Headline:
    name: str
    value: float


def metrics_of(run: Run) -> dict[str, float]:
    """The pipeline's output `metrics`, and those of other steps with the step before their name."""
    main, steps = _numbers(run["outputs"].get("metrics")), _by_step(run)
    if own := next((name for name, numbers in steps.items() if numbers == main), None):
        del steps[own]
    return main | {f"{step}.{name}": value for step, numbers in steps.items() for name, value in numbers.items()}


def headline(run: Run) -> Headline | None:
    """Without an output `metrics` it is the last step's that has one, which is named unless there can be no other."""
    metrics, prefix = _numbers(run["outputs"].get("metrics")), ""
    if not metrics:
        if not (steps := _by_step(run)):
            return None
        step, metrics = steps.popitem()
        prefix = f"{step}." if steps or run["status"] != "succeeded" else ""
    # More than two classes have an AUC too, and tags have none.
    ranked = ["mean_iou", "rmse", *(["accuracy"] if "auc" in metrics and _has_many_classes(run) else [])]
    ranked += ["auc", "pr_auc", "accuracy", *(name for name in metrics if name != "loss"), "loss"]
    name = next(name for name in ranked if name in metrics)
    return Headline(prefix + name, metrics[name])


def _by_step(run: Run) -> dict[str, dict[str, float]]:
    found = {name: _numbers(step["outputs"].get("metrics")) for name, step in run["steps"].items()}
    return {name: numbers for name, numbers in found.items() if numbers}


def _numbers(metrics: Any, name: str = "") -> dict[str, float]:
    """A nested mapping's by their paths."""
    if isinstance(metrics, dict):
        parts = (_numbers(value, f"{name}.{key}" if name else key) for key, value in metrics.items())
        return {key: value for part in parts for key, value in part.items()}
    return {name or "metrics": metrics} if type(metrics) in (int, float) else {}


def _has_many_classes(run: Run) -> bool:
    """By the output `classes`, which each stock preprocess step has."""
    given = [run["outputs"], *(step["outputs"] for step in reversed(run["steps"].values()))]
    classes = next((each["classes"] for each in given if isinstance(each.get("classes"), int | list)), 0)
    return (classes if isinstance(classes, int) else len(classes)) > 2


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
    from headrace.graph.values import as_text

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
