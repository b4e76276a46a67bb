"""`headrace runs`: listing, showing, fetching, comparing and pruning past runs, here or on a platform.

A run's metrics are the numbers in its outputs named `metrics`. Its headline is the one of them that a list shows.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace.cli.output import brief, json_option, local_time, print_json, print_outputs, print_table, short_id
from headrace.errors import HeadraceError, UsageError, count, listing, shorten, suggest
from headrace.local.display import log_line, printable, step_line

if TYPE_CHECKING:
    from headrace.local.history import RunHistory
    from headrace.runtime.records import RunRecord, StepRecord
    from headrace.targets.run_history import RemoteHistory


_COLUMN_WIDTH = 48
_RunJson = dict[str, Any]  # what `RunRecord.as_json` gives
_profile_option = click.option("--profile", metavar="FILE", help="Read the runs on this profile's platform.")


@click.group()
def runs() -> None:
    """Look at past runs, here or on a platform, or free their space.

    RUN is a run's id, a part of it that fits no other, or `last`, the default.
    """


@runs.command("list")
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1), help="How many runs to list.")
@_profile_option
@json_option
def list_runs(limit: int, profile: str | None, as_json: bool) -> None:
    """List the newest runs, each with its headline metric."""
    if profile is None:
        history = _history()
        records = history.recent(limit)
        where = f"in {history.home.root}"
    else:
        remote = _remote_history(profile)
        records = remote.recent(limit)
        where = f"on {remote.target}"
        _warn_of_gaps(records)
    recent = [record.as_json() for record in records]
    if as_json:
        for run in recent:
            metric = headline(run)
            run["headline"] = asdict(metric) if metric else None
        print_json(recent)
    elif not recent:
        click.echo(f"No runs yet {where}.")
    else:
        rows = [("RUN", "PIPELINE", "STATUS", "STARTED", "SECONDS", "METRIC", "STEPS")]
        for run in recent:
            statuses = Counter(step["status"] for step in run["steps"].values())
            steps = ", ".join(f"{number} {status}" for status, number in statuses.items())
            metric = headline(run)
            score = f"{metric.name} {brief(metric.value)}" if metric else "-"
            started = local_time(run["started"])
            seconds = f"{run['seconds']:.1f}"
            rows.append((short_id(run["run"]), run["pipeline"], run["status"], started, seconds, score, steps))
        print_table(rows)


@runs.command()
@click.argument("name", metavar="[RUN]", default="last")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print what `run --json` printed.")
def show(name: str, profile: str | None, as_json: bool) -> None:
    """Show a run's parameters, steps and outputs."""
    from headrace.graph.values import as_text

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
            value = step.outputs.get(key)
            if isinstance(value, dict) and brief(value) not in step.summary:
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
    (run,) = _find([name], profile)
    if step and step not in run.steps:
        raise UsageError(f"run {run.id} has no step '{step}'.{suggest(step, run.steps, 'Its steps')}")
    chosen = [record for record in run.steps.values() if step in (None, record.name, record.name.partition("[")[0])]
    if step and not any(record.has_log for record in chosen):
        loop = run.steps[step.partition("[")[0]]
        if loop.has_log:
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
@json_option
def fetch(name: str, outputs: tuple[str, ...], folder: str, replace: bool, profile: str | None, as_json: bool) -> None:
    """Copy a run's outputs into a folder.

    OUTPUT is one of the pipeline's, or STEP.OUTPUT. By default it is all of the pipeline's.
    """
    from headrace.cli.run_outputs import fetch_outputs
    from headrace.storage.paths import is_remote

    if not folder or is_remote(folder) or Path(folder).is_file():
        raise UsageError("--to must name a folder on this machine.")
    (run,) = _find([name], profile)
    places = {key: str(path) for key, path in fetch_outputs(run, outputs, Path(folder), replace).items()}
    if as_json:
        print_json(places)
    else:
        print_table(list(places.items()))
    absent = [key for key in run.sources if key not in places]
    if absent and not outputs:
        click.echo(f"warning: the run does not have {printable(listing(absent, 20))}.", err=True)


@runs.command()
@click.argument("names", metavar="RUN RUN...", nargs=-1, required=True)
@click.option("--all", "everything", is_flag=True, help="Also show the parameters that the runs share.")
@_profile_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every parameter.")
def compare(names: tuple[str, ...], everything: bool, profile: str | None, as_json: bool) -> None:
    """Put runs' parameters and metrics side by side."""
    if len(names) < 2:
        raise UsageError("give at least two runs to compare, such as `last` and an id from `headrace runs list`.")
    chosen = [run.as_json() for run in _find(names, profile)]
    if as_json:
        print_json(_compared(chosen))
    else:
        _print_comparison(chosen, everything)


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
    if keep is None:
        keep = 1 if older_than else 10
    done = prune(history, keep, seconds, dry_run, registered)
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {count(len(done.runs), 'run')} and {done.bytes / 1e6:,.1f} MB; {count(done.kept, 'run')} kept.")
    if done.kept_for_versions:
        click.echo(f"That includes {count(done.kept_for_versions, 'older run')} that made a model version.")


def _history() -> "RunHistory":
    from headrace.local.history import Home, RunHistory

    return RunHistory(Home())


def _remote_history(profile: str) -> "RemoteHistory":
    from headrace.targets.profile_files import load_profile
    from headrace.targets.run_history import RemoteHistory

    return RemoteHistory(load_profile(profile, None))


def _find(names: Iterable[str], profile: str | None, thorough: bool = False) -> "list[RunRecord]":
    """Load runs by name, from this machine's history or from the profile's platform."""
    if profile is None:
        return [_history().find(name) for name in names]
    history = _remote_history(profile)
    records = [history.find(name, thorough) for name in names]
    _warn_of_gaps(records)
    return records


def _warn_of_gaps(records: "list[RunRecord]") -> None:
    """Name the first few parts of runs that could not be read. One cause, such as a closed bucket, leaves many."""
    gaps = list(dict.fromkeys(gap for run in records for gap in run.gaps))
    for gap in gaps[:3]:
        click.echo(f"warning: {printable(gap)}", err=True)
    if gaps[3:]:
        click.echo(f"warning: {count(len(gaps) - 3, 'more part')} cannot be read. --json lists them.", err=True)


@dataclass(frozen=True)
class _Headline:
    """The one metric that stands for a run."""

    name: str
    value: float


def _metrics_of(run: _RunJson) -> dict[str, float]:
    """Return the pipeline's output `metrics`, and those of other steps with the step before their name."""
    main = _numbers(run["outputs"].get("metrics"))
    steps = _by_step(run)
    source = next((name for name, numbers in steps.items() if numbers == main), None)
    if source:
        del steps[source]
    return main | {f"{step}.{name}": value for step, numbers in steps.items() for name, value in numbers.items()}


def headline(run: _RunJson) -> _Headline | None:
    """Choose the metric that stands for a run, from the pipeline's output `metrics`.

    Without that output it is from the last step that has one, which is named unless there can be no other.
    """
    metrics = _numbers(run["outputs"].get("metrics"))
    prefix = ""
    if not metrics:
        steps = _by_step(run)
        if not steps:
            return None
        step, metrics = steps.popitem()
        prefix = f"{step}." if steps or run["status"] != "succeeded" else ""
    # More than two classes have an AUC too, and tags have none.
    ranked = ["mean_iou", "rmse", *(["accuracy"] if "auc" in metrics and _has_many_classes(run) else [])]
    ranked += ["auc", "pr_auc", "accuracy", *(name for name in metrics if name != "loss"), "loss"]
    name = next(name for name in ranked if name in metrics)
    return _Headline(prefix + name, metrics[name])


def _by_step(run: _RunJson) -> dict[str, dict[str, float]]:
    """Return the metrics of each step that has any."""
    metrics = {name: _numbers(step["outputs"].get("metrics")) for name, step in run["steps"].items()}
    return {name: numbers for name, numbers in metrics.items() if numbers}


def _numbers(metrics: Any, name: str = "") -> dict[str, float]:
    """Return the numbers in a value, by their dotted paths in it."""
    if isinstance(metrics, dict):
        parts = (_numbers(value, f"{name}.{key}" if name else key) for key, value in metrics.items())
        return {key: value for part in parts for key, value in part.items()}
    return {name or "metrics": metrics} if type(metrics) in (int, float) else {}


def _has_many_classes(run: _RunJson) -> bool:
    """Whether there are more than two classes, by the output `classes`, which each stock preprocess step has."""
    given = [run["outputs"], *(step["outputs"] for step in reversed(run["steps"].values()))]
    classes = next((outputs["classes"] for outputs in given if isinstance(outputs.get("classes"), int | list)), 0)
    return (classes if isinstance(classes, int) else len(classes)) > 2


def _compared(runs: list[_RunJson]) -> dict[str, Any]:
    """Give each parameter and metric a value for each run, which is null where the run has none."""

    def side_by_side(by_run: list[dict[str, Any]]) -> dict[str, list[Any]]:
        names = dict.fromkeys(name for values in by_run for name in values)
        return {name: [values.get(name) for values in by_run] for name in names}

    return {
        "runs": [{key: run[key] for key in ("run", "pipeline", "status", "started", "seconds")} for run in runs],
        "params": side_by_side([run["params"] for run in runs]),
        "metrics": side_by_side([_metrics_of(run) for run in runs]),
    }


def _print_comparison(runs: list[_RunJson], everything: bool) -> None:
    """Print runs side by side. Without `everything`, show only the parameters that differ."""
    from headrace.graph.values import as_text

    table = _compared(runs)
    blank = [""] * len(runs)
    rows = [["", *(short_id(run["run"]) for run in runs)]]
    rows += [[key, *(run[key] for run in runs)] for key in ("pipeline", "status")]
    rows += [["started", *(local_time(run["started"]) for run in runs)]]
    rows += [["seconds", *(f"{run['seconds']:.1f}" for run in runs)]]
    shown = [
        name
        for name, values in table["params"].items()
        if everything or len({json.dumps(value, sort_keys=True) for value in values}) > 1
    ]
    if shown:
        rows += [["", *blank], ["Parameters:", *blank]]
    for name in shown:
        texts = [as_text(run["params"][name]).replace("\n", " ") if name in run["params"] else "-" for run in runs]
        rows.append([f"  {name}", *_narrowed(texts)])
    if table["metrics"]:
        rows += [["", *blank], ["Metrics:", *blank]]
    for name, values in table["metrics"].items():
        rows.append([f"  {name}", *("-" if value is None else brief(value) for value in values)])
    print_table(rows)
    same = len(table["params"]) - len(shown)
    if same:
        click.echo(f"\n{count(same, 'parameter is', 'parameters are')} the same in every run. --all shows them.")


def _narrowed(texts: list[str]) -> list[str]:
    """Fit texts into a column. Long ones lose the start that they share, so that where they differ stays in sight."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    shared = len(list(alike)) - _COLUMN_WIDTH // 4
    if max(map(len, texts)) > _COLUMN_WIDTH and len(set(texts)) > 1 and shared > 0:
        texts = [f"…{text[shared:]}" for text in texts]
    return [shorten(text, _COLUMN_WIDTH) for text in texts]
