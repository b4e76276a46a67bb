"""The commands that make, check and run a pipeline on this machine: `headrace init`, `check`, `schema` and `run`."""

import json
import math
import random
import re
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace.cli.output import print_error, print_json, print_outputs, print_table
from headrace.errors import HeadraceError, UsageError, count, listing
from headrace.local.display import Display, printable
from headrace.memory import importing

if TYPE_CHECKING:
    from headrace.graph.binding import Binding
    from headrace.runtime.records import RunRecord
    from headrace.runtime.tracking import Logged


_EXIT_CODES = {"succeeded": 0, "failed": 1, "interrupted": 130}
_TEMPLATES = Path(__file__).parent / "templates"
mlflow_option = click.option(
    "--mlflow", metavar="URI", help="Log parameters, curves, metrics and reports to this server."
)


def pipeline_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument PIPELINE, and the flags `-p` and `--set`."""
    for option in (
        click.option(
            "--set",
            "overrides",
            multiple=True,
            metavar="PATH=VALUE",
            help="Override a key of the file, such as steps.train.retries=2.",
        ),
        click.option(
            "-p",
            "--param",
            "params",
            multiple=True,
            metavar="NAME=VALUE",
            help="Set a parameter. A list is a,b or JSON.",
        ),
        click.argument("pipeline"),
    ):
        command = option(command)
    return command


def bind(source: str, params: tuple[str, ...], overrides: tuple[str, ...], partial: bool = False) -> "Binding":
    """Load and check a pipeline, and bind it to the words of `-p` and `--set`."""
    from headrace.scheduling import Invocation

    return Invocation.from_flags(source, params, overrides).bind(partial)


@click.command()
@pipeline_arguments
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    help="How many steps run at once. By default one for each core, and at least 4.",
)
@click.option("--containers", is_flag=True, help="Run each step in its image, with podman or Docker.")
@click.option("--image", help="The image for steps that name none, such as one from `headrace image build`.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="[NAME=]PLACE",
    help="Copy one output, or all, to a path, s3://, gs:// or az://.",
)
@click.option("--tick", metavar="TIME", help="Run as the schedule would at this time.")
@mlflow_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
def run(
    pipeline: str,
    params: tuple[str, ...],
    overrides: tuple[str, ...],
    no_cache: bool,
    jobs: int | None,
    containers: bool,
    image: str | None,
    outputs: tuple[str, ...],
    tick: str | None,
    mlflow: str | None,
    as_json: bool,
) -> None:
    """Run a pipeline on this machine.

    PIPELINE is a file or a stock name. `headrace check PIPELINE` lists its parameters.
    """
    from headrace.local.forkserver import ForkServers

    servers = click.get_current_context().with_resource(closing(ForkServers()))
    servers.start_spare()
    with importing():
        from headrace.graph.spec import read_time
        from headrace.local.history import Home, RunHistory
        from headrace.local.runner import Options, Runner
        from headrace.local.tracking import log_run
        from headrace.runtime.records import new_run
        from headrace.runtime.tracking import checked_server
        from headrace.scheduling import Invocation, Ledger

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server = None
    try:
        server = None if mlflow is None else checked_server(mlflow)
        options = Options(not no_cache, jobs, containers, image, _read_outputs(outputs), scheduled=bool(tick))
        invocation = Invocation.from_flags(pipeline, params, overrides)
        moment = read_time(tick, invocation.schedule()[1].timezone, "--tick") if tick else None
        binding = invocation.bind(tick=moment)
        record = Runner(binding, Home(), Display(), options, servers).run()
        if moment:
            Ledger(Home()).record(invocation.key, moment, record.status, record.id)
    except (HeadraceError, OSError) as error:
        failed = None
        logged = None
        if tick:  # its file does not load, so there is no `on_exit` to run either
            failed = replace(new_run(Path(pipeline).stem), status="failed", error=f"the run could not start: {error}")
            RunHistory(Home()).save_run(failed)
            logged = log_run(server, failed, None, Home()) if server else None
        result = {"run": failed and failed.id, "status": "failed", "error": str(error)}
        _print_result({**result, "steps": {}, "outputs": {}}, logged, as_json)
        raise
    logged = log_run(server, record, binding, Home(), tick=bool(moment)) if server else None
    _print_result(record.as_json(), logged, as_json)
    _print_closing(record, with_outputs=not as_json, warned=int(bool(logged and logged.warning)))
    sys.exit(_EXIT_CODES[record.status])


def _read_outputs(words: tuple[str, ...]) -> str | dict[str, str] | None:
    """Read the words of `--output`: one location for all outputs, or NAME=LOCATION for each."""
    from headrace.scheduling import read_pairs

    if len(words) == 1 and not re.match(r"[\w-]+=", words[0]):
        return words[0]
    return read_pairs(words, "--output, given twice,", "NAME") or None


def _print_result(result: dict[str, Any], logged: "Logged | None", as_json: bool) -> None:
    """Say where MLflow has the run, and print the result if JSON was asked for."""
    from headrace.local.tracking import describe

    for line in describe(logged) if logged else ():
        click.secho(printable(line), err=True, fg="yellow" if line.startswith("warning") else None)
    if as_json:
        print_json(result | ({"mlflow": logged.as_json()} if logged else {}))


def _print_closing(record: "RunRecord", with_outputs: bool, warned: int) -> None:
    """Print a run's last lines. `warned` counts the warnings that came from no step."""
    if record.error:
        print_error(HeadraceError(record.error))
    if record.status != "succeeded":
        with_logs = [step.name for step in record.steps.values() if step.error and step.has_log]
        click.secho(
            f"\nRun {record.status}. Finished steps are kept: run again to go on from here.",
            err=True,
            bold=True,
        )
        for name in with_logs[:3]:
            click.echo(f"  headrace runs logs {record.id} {name}", err=True)
        if with_outputs and record.outputs:  # such as the report on the data that stopped it
            click.echo("Its outputs so far:")
            print_outputs(record)
    elif with_outputs:
        warned += sum(len(step.warnings) for step in record.steps.values())
        warnings = f", with {count(warned, 'warning')} above" if warned else ""
        click.secho(f"\nRun succeeded in {record.seconds:.1f} s{warnings}.", bold=True)
        print_outputs(record)


@click.command()
@pipeline_arguments
@click.option("--graph", "draw", is_flag=True, help="Draw the DAG.")
@click.option("--mermaid", is_flag=True, help="Draw the DAG as a Mermaid chart, for a README.")
def check(pipeline: str, params: tuple[str, ...], overrides: tuple[str, ...], draw: bool, mermaid: bool) -> None:
    """Report every fault in a pipeline, or list its parameters."""
    from headrace.graph.describing import draw_mermaid, draw_text, port_rows

    binding = bind(pipeline, params, overrides, partial=True)
    binding.check_known_arguments()
    graph = binding.graph
    if mermaid:
        click.echo(draw_mermaid(graph))
        return
    click.echo(f"{pipeline} is valid: {count(len(graph.steps), 'step')} ({', '.join(graph.steps)}).")
    if draw:
        click.echo()
        print_table(draw_text(graph), indent="  ")
    elif graph.params:
        click.echo("\nParameters:")
        print_table(port_rows(graph.params.values(), graph.uri_params), indent="  ")


@click.command()
@click.argument("subject", type=click.Choice(["pipeline", "profile"]), default="pipeline", metavar="[pipeline|profile]")
def schema(subject: str) -> None:
    """Print the JSON Schema of a pipeline file or a profile, for editors."""
    if subject == "profile":
        from headrace.targets.profile_files import profile_schema

        print_json(profile_schema())
    else:
        from headrace.graph.describing import installed_schema

        print_json(installed_schema())


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small project that runs, in FOLDER or here."""
    from headrace.graph.describing import installed_schema
    from headrace.targets.profile_files import profile_schema

    files = {path.name.removesuffix(".in"): path.read_text("utf-8") for path in sorted(_TEMPLATES.glob("*.in"))}
    files["customers.csv"] = _made_up_customers()
    files["pipeline.schema.json"] = json.dumps(installed_schema(), indent=1) + "\n"
    files["profile.schema.json"] = json.dumps(profile_schema(), indent=1) + "\n"
    taken = [name for name in files if (folder / name).exists()]
    if taken:
        raise UsageError(f"{folder} already has {listing(taken)}. Nothing was written; choose another folder.")
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = ".headrace/\n"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    click.echo(f"Wrote {', '.join(files)}. The data is made up. Next:")
    click.echo(f"  headrace run {folder / 'pipeline.yaml'}")


def _made_up_customers(rows: int = 2_000) -> str:
    draw = random.Random(0)
    lines = ["region,plan,months,monthly_fee,support_calls,churned"]
    for _ in range(rows):
        region = draw.choice(["north", "south", "east", "west"])
        plan = draw.choice(["basic", "plus", "pro"])
        months = draw.randint(1, 72)
        calls = int(draw.expovariate(0.6))
        fee = {"basic": 20, "plus": 45, "pro": 80}[plan] + draw.uniform(-8, 8)
        risk = 0.7 * calls - 0.07 * months + 0.02 * fee - 0.6
        churned = "yes" if draw.random() < 1 / (1 + math.exp(-risk)) else "no"
        lines.append(f"{region},{plan},{months},{fee:.2f},{calls},{churned}")
    return "\n".join(lines) + "\n"
