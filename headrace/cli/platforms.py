"""The commands that put a pipeline on a platform.

They are `headrace compile`, `submit`, `doctor`, `smoke-test` and `image build`.
"""

import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headrace.cli.output import json_option, print_json
from headrace.cli.pipelines import bind, pipeline_arguments
from headrace.errors import UsageError, count
from headrace.local.display import printable

if TYPE_CHECKING:
    from headrace.graph.binding import Binding
    from headrace.smoke.results import SmokeReport


_FINDING_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_RESULT_COLOURS = {"worked": "green", "failed": "red", "not tried": "yellow"}
_INTERRUPTED = 130
_no_cache = click.option("--no-cache", is_flag=True, help="Neither read nor write the profile's cache.")


@click.command("compile")
@pipeline_arguments
@click.option(
    "--target",
    metavar="NAME",
    help="The platform: kfp, argo, sagemaker, azureml or a plug-in's. By default, the profile's.",
)
@click.option("--profile", metavar="FILE", help="The site's settings, such as images, storage and GPU nodes.")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write the files to.",
)
@_no_cache
def compile_command(
    pipeline: str,
    params: tuple[str, ...],
    overrides: tuple[str, ...],
    target: str | None,
    profile: str | None,
    output: Path,
    no_cache: bool,
) -> None:
    """Write a pipeline, its rights and any schedule, for Kubeflow, Argo, SageMaker or Azure ML.

    It works offline. -p sets a parameter's default; one without a default stays required on the platform.
    """
    from headrace.targets.compiler import compile_pipeline
    from headrace.targets.profile_files import load_profile

    site = load_profile(profile, target)
    if no_cache:
        site.cache = None
    sources = [file.resolve() for file in (Path(pipeline), Path(profile or "")) if file.is_file()]
    for name in ("pipeline.yaml", "schedule.yaml"):
        if (output / name).resolve() in sources:
            raise UsageError(
                f"-o {output} would overwrite {output / name}, which is being compiled. Name another folder."
            )
    for path in compile_pipeline(bind(pipeline, params, overrides, partial=True), site).write(output):
        click.echo(path)


@click.command()
@pipeline_arguments
@click.option("--profile", required=True, metavar="FILE", help="The profile that names the platform and its address.")
@_no_cache
@click.option("--wait", is_flag=True, help="Follow the run, and exit with 1 if it fails.")
@json_option
def submit(
    pipeline: str,
    params: tuple[str, ...],
    overrides: tuple[str, ...],
    profile: str,
    no_cache: bool,
    wait: bool,
    as_json: bool,
) -> None:
    """Create or update a pipeline on a platform, and start a run of it."""
    from headrace.targets.compiler import prepare_run
    from headrace.targets.profile_files import load_profile
    from headrace.targets.target import connected

    site = load_profile(profile, None)
    if no_cache:
        site.cache = None
    compiled, values = prepare_run(bind(pipeline, params, overrides), site)
    out = sys.stdout  # a client sends what its SDK prints to standard error
    with connected(site) as client:
        started = client.start(compiled, values)
        click.echo(f"Run {started.id}\n{started.link}", file=sys.stderr if as_json else out)
        ended = client.wait(started.id) if wait else None
    if as_json:
        status = "started"
        if ended:
            status = "succeeded" if ended.succeeded else "failed"
        print_json({"run": started.id, "link": started.link, "status": status})
    if ended:
        ending = f"{ended.state}: {ended.message}" if ended.message else ended.state
        click.echo(printable(ending), err=as_json or not ended.succeeded)
        sys.exit(0 if ended.succeeded else 1)


@click.command()
@click.argument("pipeline", required=False)
@click.option("--profile", required=True, metavar="FILE", help="The profile that names the platform and its address.")
@click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a parameter. Locations given here are checked.",
)
@click.option("--set", "overrides", multiple=True, metavar="PATH=VALUE", help="Override a key of the file.")
@json_option
def doctor(
    pipeline: str | None, profile: str, params: tuple[str, ...], overrides: tuple[str, ...], as_json: bool
) -> None:
    """Ask a platform whether a pipeline could run there, and change nothing.

    Without a PIPELINE it asks for the stock `table`. It exits with 1 if something would stop a run.
    """
    from headrace.targets.doctor import examine
    from headrace.targets.profile_files import load_profile

    site = load_profile(profile, None)
    binding = bind(pipeline or "table", params, overrides, partial=True)
    findings = examine(binding, site, is_sample=not pipeline)
    levels = [finding.level for finding in findings]
    if as_json:
        print_json(list(map(asdict, findings)))
    else:
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            level = click.style(finding.level.ljust(7), fg=_FINDING_COLOURS[finding.level])
            click.echo(f"{level}  {finding.subject.ljust(width)}  {printable(finding.text)}")
            if finding.fix:
                click.echo(f"{'':{width + 11}}fix: {printable(finding.fix)}")
        click.echo(f"\n{count(levels.count('problem'), 'problem')}, {count(levels.count('warning'), 'warning')}.")
    sys.exit(int("problem" in levels))


@click.command("smoke-test")
@click.option("--profile", metavar="FILE", help="The profile that names the platform. Without it, this machine.")
@click.option(
    "--gpus",
    type=click.IntRange(0),
    help="How many GPUs to train on. By default one if the profile has any, and otherwise none.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help="How many workers to train on. By default two if the profile gives any step several, and otherwise one.",
)
@click.option("--storage", metavar="PREFIX", help="The bucket prefix to try, in place of the profile's storage_root.")
@click.option(
    "--timeout",
    default="1h",
    show_default=True,
    metavar="DURATION",
    help="How long to wait for a platform, before the run is stopped and counts as failed.",
)
@click.option("--keep", is_flag=True, help="Leave the run, its pipeline and its outputs on the platform.")
@json_option
def smoke_test(
    profile: str | None,
    gpus: int | None,
    workers: int | None,
    storage: str | None,
    timeout: str,
    keep: bool,
    as_json: bool,
) -> None:
    """Prove an installation: run a small pipeline on made-up data, say what worked, and clean up.

    It tries storage, shapes, a loop, a condition, training and the registry, and a GPU and two workers where the
    profile has them. It exits with 1 if anything failed.
    """
    from headrace.graph.spec import read_duration
    from headrace.smoke.running import run_on_a_platform, run_on_this_machine
    from headrace.targets.profile_files import load_profile

    try:
        seconds = read_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {error}.") from None
    if profile == "":
        raise UsageError("--profile is empty. Name a file, or leave it out to test this machine.")
    if keep and not profile:
        raise UsageError("--keep leaves a run on a platform, so it needs --profile.")
    binding = _bind_smoke_test(gpus, workers, storage)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if profile:
        report = run_on_a_platform(binding, load_profile(profile, None), seconds, keep)
    else:
        report = run_on_this_machine(binding)
    if as_json:
        print_json(asdict(report))
    else:
        _print_report(report)
    sys.exit(_INTERRUPTED if report.interrupted else int(report.has_failed))


def _bind_smoke_test(gpus: int | None, workers: int | None, storage: str | None) -> "Binding":
    """Bind the stock pipeline to the command's switches. A file named `smoke_test` does not take its place."""
    from headrace.graph.catalog import stock_pipelines
    from headrace.scheduling import Invocation
    from headrace.storage.paths import has_store, refuse_credentials, schemes

    params = {}
    if storage is not None:
        refuse_credentials(storage)
        if not (has_store(storage) and storage.partition("://")[2].strip("/")):
            raise UsageError(f"--storage must be a prefix on {schemes()}.")
        params["storage"] = f"{storage.rstrip('/')}/smoke-test"
    overrides = {}
    for name, number in {"gpus": gpus, "workers": workers}.items():
        if number is not None:
            overrides[f"steps.train.resources.{name}"] = str(number)
            overrides[f"steps.check.with.{name}"] = str(number)
    return Invocation(str(stock_pipelines()["smoke_test"]), params, overrides).bind()


def _print_report(report: "SmokeReport") -> None:
    width = max(len(result.subject) for result in report.results)
    for result in report.results:
        status = click.style(result.status.ljust(9), fg=_RESULT_COLOURS[result.status])
        click.echo(f"{status}  {result.subject.ljust(width)}  {printable(' '.join(result.text.split()))}")
        if result.fix:
            click.echo(f"{'':{width + 13}}fix: {printable(result.fix)}")
    statuses: list[str] = [result.status for result in report.results]
    click.echo("\n" + ", ".join(f"{statuses.count(status)} {status}" for status in _RESULT_COLOURS) + ".")
    for sentence in report.left or ["Nothing is left behind."]:
        click.echo(printable(sentence))


@click.group()
def image() -> None:
    """Build container images."""


@image.command()
@click.argument("folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--base",
    default="cpu",
    show_default=True,
    help="The image to build on: base, cpu, gpu, or an image built on one of them.",
)
@click.option("--name", help="The image's name without a tag. By default localhost/FOLDER.")
@click.option("--include", multiple=True, metavar="GLOB", help="More files to put in, such as vocab/*.txt.")
@click.option("--root", is_flag=True, help="Run as root, which SageMaker's mounts need.")
def build(folder: Path, base: str, name: str | None, include: tuple[str, ...], root: bool) -> None:
    """Put a project's Python files and requirements.txt on a stock image, and print its name.

    The tag is a hash of the content. Data, secrets and state are left out.
    """
    from headrace.containers import build_project

    click.echo(build_project(folder, base, name, include, root))
