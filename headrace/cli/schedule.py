"""The commands that run a pipeline by its schedule: `headrace schedule` and `headrace backfill`."""

import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import TYPE_CHECKING

import click

from headrace.cli.output import json_option, print_json, print_table
from headrace.cli.pipelines import mlflow_option, pipeline_arguments
from headrace.errors import HeadraceError, UsageError, count, suggest
from headrace.local.display import printable

if TYPE_CHECKING:
    from headrace.scheduling import Invocation, Ledger
    from headrace.targets.client import Scheduled

_MOST_TICKS = 100_000
_Words = tuple[str, ...]
_profile_option = click.option("--profile", metavar="FILE", help="On this platform. Without one, on this machine.")


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that it passes on to each `headrace run`."""
    command = mlflow_option(command)
    command = click.option("--image", help="The image for steps that name none.")(command)
    return click.option("--containers", is_flag=True, help="Run each step in its image.")(command)


def _run_flags(containers: bool, image: str | None, mlflow: str | None) -> list[str]:
    """Spell the values of `_run_options` as flags again."""
    from headrace.runtime.tracking import checked_server

    if mlflow is not None:
        checked_server(mlflow)
    named = {"--image": image, "--mlflow": mlflow}
    return (["--containers"] if containers else []) + [f"{flag}={value}" for flag, value in named.items() if value]


def _ledger() -> "Ledger":
    from headrace.local.history import Home
    from headrace.scheduling import Ledger

    return Ledger(Home())


def _checked(pipeline: str, params: _Words, overrides: _Words) -> "Invocation":
    """Read an invocation and check it as a tick would, so that a fault shows now and not at three in the morning."""
    from headrace.scheduling import Invocation

    invocation = Invocation.from_flags(pipeline, params, overrides)
    invocation.bind(tick=datetime.now(UTC)).check_known_arguments()
    return invocation


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


@click.group()
def schedule() -> None:
    """Run a pipeline by its `schedule`, on a platform or on this machine."""


@schedule.command()
@pipeline_arguments
@_profile_option
@click.option(
    "--name", help="The schedule's name, by default the pipeline's. Two schedules of one pipeline need two names."
)
@click.option("--replace", is_flag=True, help="Update a schedule that was created for other locations.")
def create(
    pipeline: str, params: _Words, overrides: _Words, profile: str | None, name: str | None, replace: bool
) -> None:
    """Create a schedule, or bring it up to date. It is harmless to repeat."""
    from headrace.scheduling import Invocation
    from headrace.targets.compiler import compile_pipeline
    from headrace.targets.profile_files import load_profile
    from headrace.targets.target import connected

    overrides += (f"name={name}",) if name else ()
    invocation = Invocation.from_flags(pipeline, params, overrides)
    name, spec = invocation.schedule()
    locations = invocation.locations()

    def refuse_to_lose(existing: list["Scheduled"]) -> None:
        if not replace and any(other.name == name and other.locations not in ("", locations) for other in existing):
            raise UsageError(
                f"a schedule '{name}' exists for other locations. Give --name to keep both, or --replace to update it."
            )

    if profile:
        site = load_profile(profile, None)
        site.look_up()
        compiled = compile_pipeline(invocation.bind(partial=True, scheduled=True), site)
        name = compiled.program.name
        where = f"on {site.target}"
        with connected(site) as client:
            refuse_to_lose(client.schedules())
            client.put_schedule(compiled, locations)
    else:
        refuse_to_lose(_existing(None))
        ledger = _ledger()
        where = "here, while `headrace schedule serve` runs"
        ledger.keep(name, _checked(pipeline, params, overrides))
        with ledger.deciding():
            ledger.advance(invocation.key, ledger.cursor(invocation.key) or datetime.now(UTC))
    click.echo(f"'{name}' is {'paused' if spec.paused else 'scheduled'} {where}: {spec.cron}, {spec.timezone}.")


def _existing(profile: str | None) -> list["Scheduled"]:
    """List the schedules on a profile's platform, or on this machine."""
    from headrace.targets.client import Scheduled
    from headrace.targets.profile_files import load_profile
    from headrace.targets.target import connected

    if profile:
        with connected(load_profile(profile, None)) as client:
            return client.schedules()
    schedules = []
    for name, invocation in _ledger().schedules().items():
        try:
            with chdir(invocation.folder):
                _, spec = invocation.schedule()
                locations = invocation.locations()
            schedules.append(Scheduled(name, spec.cron, spec.timezone, spec.paused, locations))
        except (HeadraceError, OSError) as error:
            schedules.append(Scheduled(name, f"(cannot be read: {error})", "", paused=True))
    return schedules


@schedule.command("list")
@_profile_option
@json_option
def list_schedules(profile: str | None, as_json: bool) -> None:
    """List the schedules that Headrace made, in the platform's own cron dialect."""
    schedules = _existing(profile)
    if as_json:
        print_json(
            [
                {key: getattr(scheduled, key) for key in ("name", "cron", "timezone", "paused")}
                for scheduled in schedules
            ]
        )
    elif schedules:
        print_table(
            [
                ("NAME", "CRON", "TIME ZONE", ""),
                *(
                    (scheduled.name, scheduled.cron, scheduled.timezone, "paused" if scheduled.paused else "")
                    for scheduled in schedules
                ),
            ]
        )
    else:
        click.echo("No schedules.")


@schedule.command()
@click.argument("name")
@_profile_option
def delete(name: str, profile: str | None) -> None:
    """Delete a schedule, by its name or its pipeline's file. The pipeline and its past runs stay."""
    from headrace.graph.pipeline import Pipeline
    from headrace.targets.profile_files import load_profile
    from headrace.targets.program import dns_name
    from headrace.targets.target import connected

    names = [scheduled.name for scheduled in _existing(profile)]
    if name not in names:
        name = Pipeline.load(name).check().name if os.path.isfile(name) else name
        name = dns_name(name, 52) if profile else name
    if name not in names:
        raise UsageError(f"there is no schedule '{name}'.{suggest(name, names, 'There are')}")
    if profile:
        with connected(load_profile(profile, None)) as client:
            client.delete_schedule(name)
    else:
        _ledger().forget(name)
    click.echo(f"Deleted the schedule '{name}'.")


@schedule.command("next")
@pipeline_arguments
@click.option(
    "--after",
    metavar="TIME",
    help="Start at this time, by default now. Without an offset, it is in the schedule's zone.",
)
@click.option(
    "--count",
    "number",
    default=5,
    show_default=True,
    type=click.IntRange(1, _MOST_TICKS),
    help="How many ticks to print.",
)
@json_option
def next_ticks(pipeline: str, params: _Words, overrides: _Words, after: str | None, number: int, as_json: bool) -> None:
    """Print the coming ticks."""
    from headrace.graph.spec import read_time, tick_facts, ticks_after
    from headrace.scheduling import Invocation

    _, spec = Invocation.from_flags(pipeline, params, overrides).schedule()
    start = read_time(after, spec.timezone, "--after") if after else datetime.now(UTC)
    times = [tick_facts(tick, spec.timezone)["time"] for tick in islice(ticks_after(spec, start), number)]
    if spec.paused:
        _say("the schedule is paused, so none of these will start")
    if as_json:
        print_json(times)
    else:
        click.echo("\n".join(f"{time}  {datetime.fromisoformat(time):%A}" for time in times))


@schedule.command()
@click.argument("pipelines", metavar="[PIPELINE]...", nargs=-1)
@click.option("-p", "--param", "params", multiple=True, metavar="NAME=VALUE", help="Set a parameter of each PIPELINE.")
@click.option("--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Override a key of each PIPELINE.")
@_run_options
def serve(
    pipelines: _Words, params: _Words, overrides: _Words, containers: bool, image: str | None, mlflow: str | None
) -> None:
    """Run schedules on this machine until stopped: these pipelines', or those from `schedule create`.

    Across restarts, and with several copies sharing one home, a tick starts once.
    """
    from headrace.scheduling import ScheduleServer

    if (params or overrides) and not pipelines:
        raise UsageError("-p and --set need a PIPELINE.")
    flags = _run_flags(containers, image, mlflow)
    ledger = _ledger()
    named = {pipeline: _checked(pipeline, params, overrides) for pipeline in pipelines}
    invocations = named.copy if named else ledger.schedules
    _say(
        f"Serving {count(len(invocations()), 'schedule')}" + (f": {', '.join(invocations())}" if invocations() else "")
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ScheduleServer(ledger, invocations, _say, flags).serve()
    except KeyboardInterrupt:
        _say("Stopped.")


@click.command()
@pipeline_arguments
@click.option("--from", "first", required=True, metavar="DATE", help="The first day, in the schedule's zone.")
@click.option("--to", "last", required=True, metavar="DATE", help="The last day, which is included.")
@click.option(
    "-j", "--parallel", default=1, show_default=True, type=click.IntRange(1, 64), help="How many ticks run at once."
)
@click.option("--again", is_flag=True, help="Also run the ticks that have succeeded.")
@_run_options
@json_option
def backfill(
    pipeline: str,
    params: _Words,
    overrides: _Words,
    first: str,
    last: str,
    parallel: int,
    again: bool,
    containers: bool,
    image: str | None,
    mlflow: str | None,
    as_json: bool,
) -> None:
    """Run a schedule's past ticks on this machine, oldest first, and skip those that have succeeded."""
    from headrace.graph.spec import read_time, ticks_after
    from headrace.scheduling import backfill

    flags = _run_flags(containers, image, mlflow)
    invocation = _checked(pipeline, params, overrides)
    _, spec = invocation.schedule()
    start = read_time(first, spec.timezone, "--from")
    end = read_time(last, spec.timezone, "--to")
    if len(last) <= len("YYYY-MM-DD"):  # a date stands for its whole day
        end = read_time(f"{last}T23:59:59", spec.timezone, "--to")
    if end < start:
        raise UsageError("--to lies before --from.")
    until = min(end, datetime.now(UTC))
    in_range = takewhile(lambda tick: tick <= until, ticks_after(spec, start - timedelta(seconds=1)))
    ticks = list(islice(in_range, _MOST_TICKS + 1))
    if not 0 < len(ticks) <= _MOST_TICKS:
        amount = f"more than {_MOST_TICKS:,} ticks" if ticks else "no past tick"
        raise UsageError(f"the schedule '{spec.cron}' has {amount} from {first} to {last}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = backfill(_ledger(), invocation, ticks, spec.timezone, parallel, again, flags, _say)
    statuses = Counter(result["status"] for result in results)
    if as_json:
        print_json(results)
    else:
        click.echo(
            f"{count(len(results), 'tick')}: {', '.join(f'{number} {status}' for status, number in statuses.items())}."
        )
    sys.exit(int(bool(statuses.keys() - {"succeeded", "skipped"})))
