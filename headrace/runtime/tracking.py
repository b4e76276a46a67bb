"""Logging runs and steps to the user's MLflow server, which may be down without harm to the run.

`TrackingEntries` gathers parameters, metrics, tags and reports under keys that MLflow accepts, and `send` hands them to
MLflow's client. That runs in a process of its own, `tracking_client.py`, which can be ended when a server hangs. So the
client's settings, threads and printing also stay out of a step or a notebook that uses MLflow itself.

MLflow sends whatever credentials it finds to any address. Azure ML, and Kubeflow with its MLflow plug-in, put the
credentials of their own servers into every job, under the same names that a user would choose. The client gets none
that a platform set for another server.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from headrace import __version__, events
from headrace.errors import HeadraceError, UsageError, require, shorten
from headrace.graph.masking import Masker
from headrace.runtime.error_text import masked
from headrace.storage.fingerprint import fingerprint_bytes
from headrace.storage.manifest import MANIFEST

_MAX_KEY = 250
_MAX_TEXT = 5_000  # a parameter may have 6,000 characters, and a tag on an older server 5,000
_MAX_VALUES = 1_000  # an output with more numbers is data, and not metrics
_MAX_POINTS = 5_000  # of one curve
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")

KeyParts = tuple[str, ...]
Point = tuple[KeyParts, int, float]

USER_PREFIX = "HEADRACE_"  # before one of MLflow's variables, it makes a name that no platform overwrites
SET_BY_AZURE_ML = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_TRACKING_TOKEN")
SET_BY_KUBEFLOW = (
    "MLFLOW_RUN_ID",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_WORKSPACE",
    "MLFLOW_TRACKING_AUTH",
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
)
_SIGNS_OF_AZURE_JOB = ("AZUREML_RUN_ID", "AZUREML_ROOT_RUN_ID", "AZUREML_RUN_TOKEN")
_PLATFORM_SERVER = "HEADRACE_PLATFORM_MLFLOW"

FAILED_TAG = "headrace.failed"  # then a slash and the step's name
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class TrackingServer:
    """The address of an MLflow server, with any credentials kept apart."""

    name: str  # without credentials, so it can be shown
    uri: str = field(repr=False)
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, uri: str) -> "TrackingServer":
        """Read a tracking URI. The error for a malformed one does not repeat a password."""
        shown = "" if "@" in uri or "?" in uri else f" '{shorten(uri)}'"
        malformed = UsageError(
            f"the MLflow address{shown} is not a tracking URI such as http://localhost:5000."
            + (" Write special characters in a password as %XX." if "@" in uri else "")
        )
        try:
            parts = urlsplit(uri)
            if parts.scheme in ("http", "https") and (parts.port == 0 or not parts.hostname):
                raise malformed
        except ValueError:
            raise malformed from None
        name = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl() if parts.netloc else uri
        user = unquote(parts.username or "")
        password = unquote(parts.password or "")
        if parts.scheme in ("http", "https"):
            if parts.query or parts.fragment or "@" in parts.path or any(character.isspace() for character in uri):
                raise malformed
            return cls(name.rstrip("/"), name.rstrip("/"), user, password)
        is_store = "://" in uri and parts.scheme.partition("+")[0] in (*_DATABASES, "databricks", "azureml")
        if not (is_store or uri == "databricks" or uri.startswith(("file:", "arn:"))):
            raise malformed
        if parts.netloc and "@" in parts.path + parts.query + parts.fragment:
            raise malformed
        return cls(name, uri, password=password)


@dataclass
class TrackingEntries:
    """The parameters, metrics, tags and reports that are gathered for one update to MLflow."""

    params: dict[str, str] = field(default_factory=dict)
    metrics: list[tuple[str, int, float]] = field(default_factory=list)  # the key, the step and the value
    tags: dict[str, str] = field(default_factory=dict)
    reports: dict[str, str] = field(default_factory=dict)  # local paths, by their path in MLflow
    secrets: Sequence[str] = ()  # texts that must not be logged

    def add_step(self, step: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """Add a step's inputs and outputs, under keys that start with its name. An output artifact is a Path."""
        start = step_names(step)
        self.add_params(inputs, start)
        for name, value in outputs.items():
            if not isinstance(value, Path):
                self._add_value((*start, name), value)
            elif _is_page(value):
                self.reports[key(*start, name) + ".html"] = str(value.absolute())
            else:
                self._add_training(start, name, _training_of(value), inputs.get("settings"))

    def add_params(self, values: Mapping[str, Any], start: KeyParts = ()) -> None:
        """Add each value that is not empty as a parameter, under a key that begins with `start`."""
        for name, value in values.items():
            if value not in (None, [], {}):
                self.params[key(*start, name)] = self.text(value)

    def add_metrics(self, values: Mapping[str, Any]) -> None:
        """Add the numbers among some values as metrics, without a step's name before them."""
        points = list(_numbers((), dict(values)))
        if len(points) <= _MAX_VALUES:
            self._add_points(iter(points))

    def text(self, value: Any) -> str:
        """Write a value as a text that MLflow can store, without credentials."""
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        text = _URL_PASSWORD.sub(r"\1***@", masked(self._masker.text(text)))
        return shorten(text.replace("\0", "").encode(errors="backslashreplace").decode(), _MAX_TEXT)

    @cached_property
    def _masker(self) -> Masker:
        return Masker(self.secrets)

    def _add_training(self, step: KeyParts, output: str, training: Mapping[str, Any], sweep_settings: Any) -> None:
        """Add the settings and the curves of a model's training. Any other artifact has none."""
        settings = training.get("settings", {})
        self.add_params(settings, (*step, output))
        if isinstance(sweep_settings, dict):  # an input that these have replaced would only mislead
            for replaced in sweep_settings.keys() & settings.keys():
                self.params.pop(key(*step, replaced), None)
        self._add_points(_curves((*step, output), training))

    def _add_value(self, names: KeyParts, value: Any) -> None:
        points = list(_series(names, value) if isinstance(value, list) else _numbers(names, value))
        if len(points) <= _MAX_VALUES:
            self._add_points(iter(points))
        leaves = list(value.values()) if isinstance(value, dict) else [value]
        is_logged = len(points) <= _MAX_VALUES and all(map(_is_number, leaves))
        if not is_logged and value not in (None, []):
            self.tags[key(*names)] = self.text(value)

    def _add_points(self, points: Iterator[Point]) -> None:
        self.metrics += [(key(*names), step, value) for names, step, value in points]


@dataclass(frozen=True)
class Update:
    """What is added to the MLflow run of one Headrace run. Times are in seconds since 1970."""

    pipeline: str
    run: str
    status: str  # as MLflow names it
    started: float
    ended: float
    entries: TrackingEntries
    step: str | None = None  # its key in FAILED_TAG, if this is one of several steps that log for themselves


@dataclass(frozen=True)
class Logged:
    """What became of a run that was sent to MLflow.

    There can be both a run and a warning, as when the server takes the metrics and refuses a report.
    """

    server: str
    run: str | None = None
    url: str | None = None
    warning: str | None = None

    def as_json(self) -> dict[str, str]:
        """Give the fields that are set."""
        return {name: value for name, value in asdict(self).items() if value}


def checked_server(uri: str) -> TrackingServer:
    """Read a tracking URI, and raise an error for all that can be known to be wrong without asking the server."""
    server = TrackingServer.parse(uri)
    require("mlflow", "logging to MLflow")
    if uri.lower().startswith(_DATABASES) and not (find_spec("sqlalchemy") and find_spec("alembic")):
        raise UsageError("logging straight to MLflow's database needs the whole of MLflow: pip install mlflow")
    return server


def log_step(
    uri: str,
    *,
    pipeline: str,
    run: str,
    step: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    error: str | None = None,
    started: float | None = None,
) -> None:
    """Add one step on a cluster to its run. Among `outputs`, an artifact is a local Path. Any fault is a warning."""
    try:
        server = checked_server(uri)
        entries = TrackingEntries()
        now = time.time()
        entries.add_step(step, inputs, outputs)
        failed_tag = key(FAILED_TAG, *step_names(step))
        if error is not None:
            entries.tags[failed_tag] = entries.text(error)
        status = "FINISHED" if error is None else "FAILED"
        logged = send(server, Update(pipeline, run, status, started or now, now, entries, failed_tag))
    except Exception as fault:
        reason = str(fault) if isinstance(fault, HeadraceError) else f"{type(fault).__name__}: {fault}"
        events.warn(f"MLflow did not get this step: {TrackingEntries().text(reason)}")
        return
    if logged.warning:
        events.warn(logged.warning)
    else:
        events.note(f"logged to MLflow: {logged.url or logged.run}")


def send(server: TrackingServer, update: Update) -> Logged:
    """Send an update to MLflow. A server that fails gives a warning in the result, and no error."""
    entries = replace(update.entries, secrets=[*update.entries.secrets, server.password])
    tags = {"headrace.run": update.run, "headrace.pipeline": update.pipeline, "headrace.version": __version__}
    environment = _client_environment(server.uri)
    job = {
        "uri": server.uri,
        "experiment": environment.get("MLFLOW_EXPERIMENT_NAME") or update.pipeline,
        "name": update.run,
        # A hash, because MLflow's search filters cannot quote every text.
        "identity": _short_hash(json.dumps([update.pipeline, update.run])),
        "status": update.status,
        "started": int(update.started * 1_000),
        "ended": int(update.ended * 1_000),
        "failed_tag": update.step,
        "params": entries.params,
        "metrics": entries.metrics,
        "tags": entries.tags | {name: entries.text(value) for name, value in tags.items()},
        "reports": entries.reports,
        # In front of the variables that a warning tells the user to set.
        "prefix": USER_PREFIX if _withheld_variables(server.uri) else "",
    }
    answer = _ask_client(server, job, environment)
    run = answer.get("run")
    url = None
    warning = None
    if run and server.name.startswith("http"):
        url = f"{server.name}/#/experiments/{answer['experiment']}/runs/{run}"
    error = answer.get("error")
    if error:
        outcome = "has only a part of this run" if run else "did not get this run"
        warning = f"MLflow at {server.name} {outcome}: {shorten(' '.join(entries.text(error).split()), 300)}"
    return Logged(server.name, run, url, warning)


def key(*names: str) -> str:
    """Join names by slashes. One that has to change gets a hash, which keeps `a?` and `a!` apart."""
    parts = []
    for name in names:
        plain = re.sub(r"[^\w.\- ]|^\.|^$", "_", name)
        parts.append(name if plain == name else f"{plain}-{_short_hash(name)[:6]}")
    joined = "/".join(parts)
    return joined if len(joined) <= _MAX_KEY else f"{joined[: _MAX_KEY - 7]}-{_short_hash(joined)[:6]}"


def step_names(step: str) -> KeyParts:
    """Split a step's name into the parts of its keys: `train[2]` gives `train` and `2`."""
    return tuple(step.removesuffix("]").split("[")) if re.fullmatch(r"[^\[]+\[\d+\]", step) else (step,)


def is_workspace(uri: str) -> bool:
    """Say whether an address is an Azure ML workspace's, whose plug-in signs in with the job's variables."""
    return uri.startswith("azureml://")


def remember_platform_server() -> None:
    """Note the platform's server before a component runs, since `mlflow.start_run()` removes the sign of it."""
    server = _platform_server()
    if server:
        os.environ[_PLATFORM_SERVER] = server


def _ask_client(server: TrackingServer, job: dict[str, Any], environment: dict[str, str]) -> dict[str, str]:
    environment = environment | _QUIET | {"MLFLOW_TRACKING_URI": server.uri}
    if server.user:
        environment |= {"MLFLOW_TRACKING_USERNAME": server.user, "MLFLOW_TRACKING_PASSWORD": server.password}
    command = [sys.executable, "-P", "-m", "headrace.runtime.tracking_client"]
    done = subprocess.run(command, input=json.dumps(job).encode(), env=environment, capture_output=True)
    answer: dict[str, str] = {}
    for line in done.stdout.splitlines():
        answer |= json.loads(line) if line.startswith(b'{"') else {}
    if done.returncode == -signal.SIGALRM:
        answer["error"] = "it does not answer."
    elif done.returncode:
        error_lines = done.stderr.decode(errors="replace").strip().splitlines()
        answer["error"] = f"its client ended with code {done.returncode}. {error_lines[-1] if error_lines else ''}"
    return answer


def _short_hash(text: str) -> str:
    """Hash any text, even one that is not valid Unicode."""
    return fingerprint_bytes(text.encode(errors="backslashreplace"))[:32]


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) <= sys.float_info.max)


def _numbers(names: KeyParts, value: Any, step: int = 0) -> Iterator[Point]:
    if _is_number(value):
        yield names, step, float(value)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _numbers((*names, str(name)), item, step)


def _series(names: KeyParts, items: list[Any]) -> Iterator[Point]:
    """Give the numbers in a list, such as a search's trials. MLflow's step is the position in the list."""
    for position, item in enumerate(items):
        yield from _numbers(names, item, position)


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # a platform names an output's file itself
        return path.suffix == ".html" or file.read(256).lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _training_of(folder: Path) -> dict[str, Any]:
    """Read what a model's manifest says of its training. It is empty for anything but a model."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return dict(manifest["training"]) if manifest["format"] == "model" else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _curves(names: KeyParts, training: Mapping[str, Any]) -> Iterator[Point]:
    epochs = training.get("epochs")
    rows = [row for row in epochs if isinstance(row, dict)] if isinstance(epochs, list) else []
    for number, row in _thinned(list(enumerate(rows, 1))):
        scores = {name: value for name, value in row.items() if name != "epoch"}
        yield from _numbers(names, scores, int(row.get("epoch", number)))
    for forest in training.get("forests", []):
        for number, loss in _thinned(list(zip(forest.get("rounds", []), forest.get("losses", []), strict=False))):
            yield from _numbers((*names, forest["name"], "val_loss"), loss, number)
    for part in ("network", "trees"):  # of a blend
        if isinstance(training.get(part), dict):
            yield from _curves((*names, part), training[part])


def _thinned(points: list[Any]) -> list[Any]:
    """Drop points evenly until MLflow takes them, and keep the last."""
    return points[:: -(len(points) // (_MAX_POINTS + 1) + 1)][::-1]


def _client_environment(uri: str) -> dict[str, str]:
    """The environment for a client of the server at this address."""
    withheld = _withheld_variables(uri)
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    for name, value in os.environ.items():
        if name.startswith(f"{USER_PREFIX}MLFLOW_"):
            environment[name.removeprefix(USER_PREFIX)] = value
    return environment


def _withheld_variables(uri: str) -> set[str]:
    """The variables that a platform has set for its own server, unless that is the server at this address."""
    platform_server = _platform_server()
    if platform_server.startswith("azureml:") or any(name in os.environ for name in _SIGNS_OF_AZURE_JOB):
        if is_workspace(uri):
            return set()
        return {name for name in os.environ if name in SET_BY_AZURE_ML or name.startswith("AZUREML_")}
    if platform_server and _origin(platform_server) != _origin(uri):
        return os.environ.keys() & SET_BY_KUBEFLOW
    return set()


def _platform_server() -> str:
    """The address of the server where a platform has started a run for this job, or else an empty text."""
    if _PLATFORM_SERVER in os.environ:
        return os.environ[_PLATFORM_SERVER]
    if "MLFLOW_RUN_ID" in os.environ:
        return os.environ.get("MLFLOW_TRACKING_URI", "")
    return ""


def _origin(uri: str) -> tuple[str, str]:
    """The scheme, and the host with its port."""
    parts = urlsplit(uri.lower())
    return parts.scheme, parts.netloc.rpartition("@")[2]
