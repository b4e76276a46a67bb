"""The commands about what runs have made: `headrace inspect`, `headrace models` and `headrace serve`."""

import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headrace.cli.output import brief, json_option, local_time, print_json, print_table
from headrace.errors import HeadraceError, UsageError, require

if TYPE_CHECKING:
    from headrace.storage.registry import Registry


_PORT = 8080
_SECONDS = click.FloatRange(0.01, 86_400)


@click.command()
@click.argument("location", metavar="PATH_OR_URI")
@json_option
@click.option("--encoding", help="The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252.")
@click.option("--s3-select", is_flag=True, help="Count CSV rows on the server, if the account still may.")
def inspect(location: str, as_json: bool, encoding: str | None, s3_select: bool) -> None:
    """Count a table's rows and columns, or describe an artifact.

    It takes a file, a folder or a glob, on disk or at s3://, gs:// or az://.
    """
    from headrace.datasets.inspection import inspect_location

    try:
        facts = inspect_location(location, encoding, s3_select)
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    if as_json:
        print_json(facts)
        return
    rows = []
    for key, value in facts.items():
        if key in ("inputs", "outputs"):
            lines = ["{name}: {dtype} {shape}".format_map(tensor).replace("None", "?") for tensor in value]
            rows += [("" if number else key, line) for number, line in enumerate(lines)]
        else:
            rows.append((key, f"{value:,}" if type(value) is int else brief(value)))
    print_table(rows)


@click.group()
def models() -> None:
    """Look at a model registry, or roll it back."""


@models.command("list")
@click.argument("location", metavar="REGISTRY")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each version's metrics and lineage.")
def list_versions(location: str, as_json: bool) -> None:
    """List the versions. The last is live."""
    registry = _registry(location)
    versions = [registry.version(number) for number in registry.numbers()]
    if as_json:
        print_json([_version_json(version, is_live=version is versions[-1]) for version in versions])
    else:
        header = ("VERSION", "CREATED", "METRIC", "TRAINED ON", "RUN", "")
        print_table([header, *(_version_row(version, is_live=version is versions[-1]) for version in versions)])


def _version_json(version: dict[str, Any], is_live: bool) -> dict[str, Any]:
    internal = ("format", "version", "number", "token", "files")
    shown = {key: value for key, value in version.items() if key not in internal}
    return {"version": version["number"], "live": is_live, **shown}


def _version_row(version: dict[str, Any], is_live: bool) -> tuple[str, ...]:
    notes = ["live"] if is_live else []
    if "restores" in version:
        notes.append(f"restores {version['restores']}")
    metric = version["metric"]
    examples = version["data"]["shapes"]["train"]["labels"][0]
    return (
        str(version["number"]),
        local_time(version["created"]),
        f"{metric} {brief(version['metrics'][metric])}",
        f"{examples:,}",
        version["run"],
        ", ".join(notes),
    )


@models.command()
@click.argument("location", metavar="REGISTRY")
@click.option(
    "--to",
    "number",
    type=click.IntRange(1),
    metavar="VERSION",
    help="The version to restore. By default, the model before the live one.",
)
def rollback(location: str, number: int | None) -> None:
    """Make an earlier model live again.

    A version whose files are damaged is refused. It gets a new number, since TensorFlow Serving takes the highest.
    """
    made = _registry(location).roll_back(number, _check_model)
    click.echo(f"Version {made['number']} is live: the model of version {made['restores']}.")


def _registry(location: str) -> "Registry":
    from headrace.storage.registry import Registry

    registry = Registry(location)
    if not registry.numbers():
        raise UsageError(f"{location} holds no versions.")
    return registry


def _check_model(folder: Path, fingerprint: str) -> None:
    """Check a version's model. Most rollbacks do not need this, so a model's libraries are imported only here."""
    from headrace.models.trained import check_model

    check_model(folder, fingerprint)


@click.command()
@click.argument("location", metavar="MODEL_OR_REGISTRY", required=False)
@click.option("--host", metavar="H", help="The address to listen on. By default 127.0.0.1, this machine alone.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65_535), help="The port, by default 8080. 0 takes a free one."
)
@click.option("--name", metavar="NAME", default="model", show_default=True, help="The model's name in its paths.")
@click.option(
    "--max-body-mb",
    default=16.0,
    envvar="HEADRACE_MAX_BODY_MB",
    show_default=True,
    type=click.FloatRange(0, 2_000, min_open=True),
    help="The largest request, in MB. A larger one gets 413.",
)
@click.option(
    "--max-queue",
    default=512,
    show_default=True,
    type=click.IntRange(1),
    help="While this many requests wait for an answer, another gets 503.",
)
@click.option(
    "--max-connections",
    default=4_096,
    show_default=True,
    type=click.IntRange(1),
    help="With this many open, a new connection takes the place of the one that has been silent the longest.",
)
@click.option(
    "--stall-seconds",
    default=20.0,
    show_default=True,
    type=_SECONDS,
    help="The time for a header to arrive, and the longest pause in sending a body or in reading an answer.",
)
@click.option(
    "--upload-seconds",
    default=60.0,
    show_default=True,
    type=_SECONDS,
    help="The time for a whole body to arrive.",
)
@click.option(
    "--poll-seconds",
    default=2.0,
    show_default=True,
    type=_SECONDS,
    help="How often to look for a registry's next version.",
)
def serve(
    location: str | None,
    host: str | None,
    port: int | None,
    name: str,
    max_body_mb: float,
    max_queue: int,
    max_connections: int,
    stall_seconds: float,
    upload_seconds: float,
    poll_seconds: float,
) -> None:
    """Answer requests for predictions over HTTP.

    It speaks TensorFlow Serving's REST predict, the Open Inference Protocol and SageMaker's /invocations. Given a
    registry, it follows promotions and rollbacks. Given nothing, as SageMaker starts it, it serves /opt/ml/model on
    every address.
    """
    from headrace.runtime.contract import opt_ml

    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise UsageError("--name may hold only letters, digits, dots, dashes and underscores.")
    if location is None:
        folder = opt_ml() / "model"
        if not folder.is_dir() or not os.listdir(folder):
            raise UsageError(f"name a model or a registry to serve. There is none in {folder}.")
        location = str(folder)
        host = host or "0.0.0.0"
        if port is None:
            port = int(os.environ.get("SAGEMAKER_BIND_TO_PORT") or _PORT)
    for module in ("starlette", "uvicorn", "httptools", "uvloop", "prometheus_client", "tensorflow"):
        require(module, "`headrace serve`")
    for number in (signal.SIGTERM, signal.SIGINT):  # the server passes these on once it has answered all requests
        signal.signal(number, lambda *_: sys.exit(0))

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # its faults come as exceptions too

    from headrace.serving.limits import Limits
    from headrace.serving.server import Server

    limits = Limits(round(max_body_mb * 1e6), max_queue, upload_seconds, stall_seconds, max_connections)
    Server(location, host or "127.0.0.1", _PORT if port is None else port, name, limits, poll_seconds).run()
