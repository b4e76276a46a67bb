"""x

The commands about registered models.

`headrace models list|rollback`.

`headrace serve`.

`headrace inspect`.
"""

import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headrace.errors import UsageError, require

if TYPE_CHECKING:
    from headrace.storage.registry import Registry


def _registry(location: str) -> "Registry":
    from headrace.storage.registry import Registry

    registry = Registry(location)
    if not registry.numbers():
        raise UsageError(f"{location} holds no versions.")
    return registry


def _check_model(folder: Path, fingerprint: str) -> None:
    """Most rollbacks need no model to be loaded, so its libraries are imported only here."""
    from headrace.models.trained import check_model

    check_model(folder, fingerprint)


@click.group()
def models() -> None:
    """Look at a model registry, or roll it back."""


@models.command("list")
@click.argument("location", metavar="REGISTRY")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each version's metrics and lineage.")
def list_versions(location: str, as_json: bool) -> None:
    """List the versions. The last is live."""
    from headrace.cli.output import brief, local_time, print_json, print_table

    found = _registry(location)
    versions = [found.version(number) for number in found.numbers()]
    if as_json:
        internal = ("format", "version", "number", "token", "files")
        print_json(
            [
                {
                    "version": each["number"],
                    "live": each is versions[-1],
                    **{key: each[key] for key in each if key not in internal},
                }
                for each in versions
            ]
        )
        return
    rows = [("VERSION", "CREATED", "METRIC", "TRAINED ON", "RUN", "")]
    for each in versions:
        marks = ["live"] if each is versions[-1] else []
        marks += [f"restores {each['restores']}"] if "restores" in each else []
        metric, examples = (
            f"{each['metric']} {brief(each['metrics'][each['metric']])}",
            each["data"]["shapes"]["train"]["labels"][0],
        )
        rows.append(
            (str(each["number"]), local_time(each["created"]), metric, f"{examples:,}", each["run"], ", ".join(marks))
        )
    print_table(rows)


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


_PORT = 8080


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
    type=click.FloatRange(0.01, 86_400),
    help="The time for a header to arrive, and the longest pause in sending a body or in reading an answer.",
)
@click.option(
    "--upload-seconds",
    default=60.0,
    show_default=True,
    type=click.FloatRange(0.01, 86_400),
    help="The time for a whole body to arrive.",
)
@click.option(
    "--poll-seconds",
    default=2.0,
    show_default=True,
    type=click.FloatRange(0.01, 86_400),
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
        if not (folder := opt_ml() / "model").is_dir() or not os.listdir(folder):
            raise UsageError(f"name a model or a registry to serve. There is none in {folder}.")
        location, host = str(folder), host or "0.0.0.0"
        port = int(os.environ.get("SAGEMAKER_BIND_TO_PORT") or _PORT) if port is None else port
    for module in ("starlette", "uvicorn", "httptools", "uvloop", "prometheus_client", "tensorflow"):
        require(module, "`headrace serve`")
    for each in (signal.SIGTERM, signal.SIGINT):  # the server passes these on once it has answered all requests
        signal.signal(each, lambda *_: sys.exit(0))

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # its faults come as exceptions too

    from headrace.serving.limits import Limits
    from headrace.serving.server import Server

    limits = Limits(round(max_body_mb * 1e6), max_queue, upload_seconds, stall_seconds, max_connections)
    Server(location, host or "127.0.0.1", _PORT if port is None else port, name, limits, poll_seconds).run()


@click.command()
@click.argument("location", metavar="PATH_OR_URI")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--encoding", help="The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252.")
@click.option("--s3-select", is_flag=True, help="Count CSV rows on the server, if the account still may.")
def inspect(location: str, as_json: bool, encoding: str | None, s3_select: bool) -> None:
    """Count a table's rows and columns, or describe an artifact.

    It takes a file, a folder or a glob, on disk or at s3://, gs:// or az://.
    """
    from headrace.cli.output import brief, print_json, print_table
    from headrace.datasets.inspection import inspect_location
    from headrace.errors import HeadraceError, UsageError

    try:
        found = inspect_location(location, encoding, s3_select)
    except HeadraceError as error:
        raise UsageError(str(error)) from error
    if as_json:
        print_json(found)
        return
    rows = []
    for key, value in found.items():
        if key in ("inputs", "outputs"):
            lines = [f"{each['name']}: {each['dtype']} {each['shape']}".replace("None", "?") for each in value]
            rows += [(key if not number else "", line) for number, line in enumerate(lines)]
        else:
            rows.append((key, f"{value:,}" if type(value) is int else brief(value)))
    print_table(rows)
