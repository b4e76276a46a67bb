"""Logging a run on this machine to MLflow, once it has ended."""

import getpass
import os
import socket
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.binding import Binding
from headrace.graph.model import Step, turn_name
from headrace.graph.values import ValueType
from headrace.local.history import Home, RunHistory
from headrace.runtime.records import RunRecord
from headrace.runtime.tracking import FAILED_TAG, Logged, TrackingEntries, TrackingServer, Update, key, send, step_names

_STATUSES = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}


def log_run(server: TrackingServer, run: RunRecord, binding: Binding | None, home: Home, tick: bool = False) -> Logged:
    """Log a run to MLflow, and keep the outcome with the run. There is no binding if the pipeline did not load."""
    logged = _send_run(server, run, binding, home, tick)
    run.mlflow = logged.as_json()
    RunHistory(home).save_run(run)
    return logged


def _send_run(server: TrackingServer, run: RunRecord, binding: Binding | None, home: Home, tick: bool) -> Logged:
    """Send a run to MLflow. Any fault is a warning in the result."""
    try:
        entries = _entries(run, binding, home)
        if tick and binding:
            entries.tags["headrace.tick"] = binding.run["time"]
        started = datetime.fromisoformat(run.started).timestamp()
        update = Update(run.pipeline, run.id, _STATUSES[run.status], started, started + run.seconds, entries)
        return send(server, update)
    except KeyboardInterrupt:
        reason = "logging was interrupted."
    except Exception as error:
        reason = TrackingEntries().text(f"{type(error).__name__}: {error}")
    return Logged(server.name, warning=f"MLflow at {server.name} may lack this run: {reason}")


def describe(logged: Logged) -> list[str]:
    """Tell the user where a run was logged and what went wrong, in lines for standard error."""
    place = logged.url or (logged.run and f"run {logged.run} at {logged.server}")
    lines = []
    if place:
        lines.append(f"MLflow: {place}")
    if logged.warning:
        lines.append(f"warning: {logged.warning}")
    return lines


def _entries(run: RunRecord, binding: Binding | None, home: Home) -> TrackingEntries:
    """Gather a run's parameters, metrics, reports and tags."""
    steps = list(binding.graph.steps.values()) if binding else []
    entries = TrackingEntries(secrets=[os.environ.get(name, "") for step in steps for name in step.secrets])
    entries.add_params(run.params)
    metrics = run.outputs.get("metrics")
    if isinstance(metrics, dict):
        entries.add_metrics(metrics)
    for step in (turn for declared in steps for turn in _turns(declared, run)):
        assert binding
        record = run.steps.get(step.name)
        if not record or record.status == "skipped":
            continue
        outputs = {name: Path(value) if name in record.artifacts else value for name, value in record.outputs.items()}
        entries.add_step(step.name, _value_inputs(step, run, binding), outputs)
        if record.error:
            entries.tags[key(FAILED_TAG, *step_names(step.name))] = entries.text(record.error)
    tags = {
        "headrace.home": str(home.root),
        "headrace.host": socket.gethostname(),
        "headrace.cached": ", ".join(name for name, record in run.steps.items() if record.status == "cached"),
        "headrace.error": run.error,
        "mlflow.source.name": run.pipeline,
    }
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    entries.tags |= {name: entries.text(value) for name, value in tags.items() if value}
    return entries


def _turns(step: Step, run: RunRecord) -> list[Step]:
    """List the turns that a step had. One that is not repeated, or failed before it had any, stands for itself."""
    turns: list[Step] = []
    while step.loop and turn_name(step.name, len(turns)) in run.steps:
        turns.append(step.for_item(len(turns)))
    return turns or [step]


def _value_inputs(step: Step, run: RunRecord, binding: Binding) -> dict[str, Any]:
    outputs = {name: record.outputs for name, record in run.steps.items()}
    values: dict[str, Any] = {}
    for name, port in step.component.inputs.items():
        if isinstance(port.type, ValueType):
            with suppress(HeadraceError, KeyError):  # which may be why the step failed
                values |= binding.arguments(step, outputs, only=[name])
    return values
