"""How Kubeflow starts a step and takes its outputs.

Its launcher hands a step the executor input, a JSON text with the URI of every artifact. The step answers with the
executor output, a file with what Kubeflow's UI shows.
"""

import json
import os
import re
import select
import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from headrace import events
from headrace.graph.artifacts import Evaluation
from headrace.graph.component import Component
from headrace.runtime.contract import Flags
from headrace.runtime.plan import NO_TICK, SOURCE
from headrace.storage.manifest import read_manifest
from headrace.targets.kubernetes.contract import KubernetesContract

EXECUTOR = f"{SOURCE}executor"
SCALARS = "metrics_view"
CLASSIFICATION = "classification_view"
_SCHEDULE_TIME = "{{$.pipeline_job_schedule_time_utc}}"  # which backends before 2.17 leave as it is
# Where the launcher puts what it downloads.
_LOCAL_ROOTS = {"minio": "/minio", "s3": "/s3", "gs": "/gcs"}
_SUCCESSES = ("succeeded", "complete", "cached")  # the backend says COMPLETE, and the local runner SUCCEEDED
_WATCH_SECONDS = 0.2


class KubeflowContract(KubernetesContract):
    """A step in a pod of Kubeflow's, as the child of its launcher."""

    rewrites = re.compile(r"\{\{|\$[($]|\[\[[A-Z]")
    item_rewrites = None
    lacks_null = True
    numbers_are_floats = True
    failure_source = "records"  # its exit handler hears only that some step failed

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        flags = dict(flags)
        if flags.get(f"{SOURCE}run_time") == _SCHEDULE_TIME:
            events.warn("this Kubeflow gives a run no time, so $run.date and $run.time are those of this step's start.")
            flags[f"{SOURCE}run_time"] = NO_TICK
        status = flags.get(f"{SOURCE}run_status")
        if status:
            state = str(json.loads(status).get("state")) if status.startswith("{") else status
            flags[f"{SOURCE}run_status"] = "succeeded" if state.lower() in _SUCCESSES else "failed"
        with _stopping_with_parent() if EXECUTOR in flags else nullcontext(), super().starting(flags) as plain:
            yield plain

    def turns(self, flags: Flags, source: str, is_path: bool) -> list[str]:
        if source not in flags:
            return _artifact_paths(json.loads(flags[EXECUTOR]), source.removeprefix(SOURCE))
        if is_path:
            return super().turns(flags, source, is_path)
        return [item if isinstance(item, str) else json.dumps(item) for item in json.loads(flags[source])]

    def output_uris(self, flags: Flags, names: Collection[str]) -> dict[str, str]:
        declared = json.loads(flags.get(EXECUTOR, "{}")).get("outputs", {}).get("artifacts", {})
        uris = {_local_path(item["uri"]): item["uri"] for listed in declared.values() for item in listed["artifacts"]}
        return {name: uris[flags[name]] for name in names if flags[name] in uris}

    def finish(self, flags: Flags, component: Component, outputs: dict[str, Any]) -> None:
        executor = json.loads(flags.get(EXECUTOR, "{}"))
        if executor:
            _write_executor_output(executor, component, outputs)


def views(component: Component) -> list[str]:
    """Name the artifacts that a component gets on Kubeflow for its UI."""
    metrics = component.outputs.get("metrics")
    has_scalars = metrics is not None and metrics.type_name.startswith("dict")
    return [name for name, has in ((SCALARS, has_scalars), (CLASSIFICATION, _evaluation(component))) if has]


def _artifact_paths(executor: dict[str, Any], name: str) -> list[str]:
    return [_local_path(artifact["uri"]) for artifact in executor["inputs"]["artifacts"][name]["artifacts"]]


def _local_path(uri: str) -> str:
    scheme, _, rest = uri.partition("://")
    return f"{_LOCAL_ROOTS[scheme]}/{rest.partition('?')[0]}" if scheme in _LOCAL_ROOTS else uri


def _write_executor_output(executor: dict[str, Any], component: Component, outputs: dict[str, Any]) -> None:
    metadata: dict[str, dict[str, Any]] = {}
    if SCALARS in views(component):
        metadata[SCALARS] = {name: value for name, value in outputs["metrics"].items() if type(value) in (int, float)}
    evaluation = _evaluation(component)
    if evaluation:
        metadata[CLASSIFICATION] = _classification(read_manifest(Path(outputs[evaluation]), "evaluation"))
    artifacts = {
        name: {"artifacts": [{"name": item.get("name", ""), "uri": item["uri"], "metadata": metadata.get(name, {})}]}
        for name, listed in executor["outputs"].get("artifacts", {}).items()
        for item in listed["artifacts"]
        if name != "executor-logs"
    }
    path = Path(executor["outputs"]["outputFile"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"artifacts": artifacts}))


def _evaluation(component: Component) -> str | None:
    return next((name for name, port in component.outputs.items() if port.type is Evaluation), None)


def _classification(evaluation: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    matrix = evaluation.get("confusion_matrix")
    if matrix:
        shown["confusionMatrix"] = {
            "annotationSpecs": [{"displayName": str(name)} for name in matrix["classes"]],
            "rows": [{"row": row} for row in matrix["counts"]],
        }
    curve = evaluation.get("roc")
    if curve:
        keys = ("confidenceThreshold", "falsePositiveRate", "recall")
        shown["confidenceMetrics"] = [dict(zip(keys, point, strict=True)) for point in curve]
    return shown


@contextmanager
def _stopping_with_parent() -> Iterator[None]:
    """Kubeflow's launcher dies of SIGTERM without passing it on, so its end stands for the signal.

    The kernel's own parent-death signal follows one thread, and Go ends threads as it likes.
    """
    parent = os.getppid()
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_WATCH_SECONDS):
            if os.getppid() != parent:
                _drop_output()
                os.kill(os.getpid(), signal.SIGTERM)
                return

    threading.Thread(target=watch, daemon=True).start()
    # An attempt's process gets the signal from this one, but has its own copies of the streams.
    os.register_at_fork(after_in_child=lambda: threading.Thread(target=_drop_output_once_unread, daemon=True).start())
    try:
        yield
    finally:
        ended.set()


def _drop_output() -> None:
    """Stop printing, since the launcher read it, and a broken pipe would cost the checkpoint."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _drop_output_once_unread() -> None:
    errors = select.poll()
    errors.register(2, select.POLLERR)
    errors.poll()
    _drop_output()
