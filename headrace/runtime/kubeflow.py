"""Kubeflow's executor input and output: lists of artifacts in, and what its UI shows out."""

import json
from pathlib import Path
from typing import Any

from headrace.graph.artifacts import Evaluation
from headrace.graph.component import Component
from headrace.storage.manifest import read_manifest

SCALARS = "metrics_view"
CLASSIFICATION = "classification_view"
SCHEDULE_TIME = "{{$.pipeline_job_schedule_time_utc}}"  # which backends before 2.17 leave as it is
# Where the launcher puts what it downloads.
_LOCAL_ROOTS = {"minio": "/minio", "s3": "/s3", "gs": "/gcs"}


def views(component: Component) -> list[str]:
    """The artifacts that a component gets on Kubeflow for its UI."""
    metrics = component.outputs.get("metrics")
    has_scalars = metrics is not None and metrics.type_name.startswith("dict")
    return [*[SCALARS] * has_scalars, *[CLASSIFICATION] * bool(_evaluation(component))]


def artifact_paths(executor: dict[str, Any], name: str) -> list[str]:
    paths = []
    for artifact in executor["inputs"]["artifacts"][name]["artifacts"]:
        scheme, found, rest = artifact["uri"].partition("://")
        paths.append(f"{_LOCAL_ROOTS[scheme]}/{rest.partition('?')[0]}" if found else scheme)
    return paths


def write_executor_output(executor: dict[str, Any], component: Component, outputs: dict[str, Any]) -> None:
    metadata: dict[str, dict[str, Any]] = {}
    if SCALARS in views(component):
        metadata[SCALARS] = {name: value for name, value in outputs["metrics"].items() if type(value) in (int, float)}
    if name := _evaluation(component):
        metadata[CLASSIFICATION] = _classification(read_manifest(Path(outputs[name]), "evaluation"))
    artifacts = {
        name: {"artifacts": [{"name": each.get("name", ""), "uri": each["uri"], "metadata": metadata.get(name, {})}]}
        for name, listed in executor["outputs"].get("artifacts", {}).items()
        for each in listed["artifacts"]
        if name != "executor-logs"
    }
    path = Path(executor["outputs"]["outputFile"])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"artifacts": artifacts}))


def _evaluation(component: Component) -> str | None:
    return next((name for name, port in component.outputs.items() if port.type is Evaluation), None)


def _classification(evaluation: dict[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    if matrix := evaluation.get("confusion_matrix"):
        shown["confusionMatrix"] = {
            "annotationSpecs": [{"displayName": str(name)} for name in matrix["classes"]],
            "rows": [{"row": row} for row in matrix["counts"]],
        }
    if curve := evaluation.get("roc"):
        keys = ("confidenceThreshold", "falsePositiveRate", "recall")
        shown["confidenceMetrics"] = [dict(zip(keys, point, strict=True)) for point in curve]
    return shown
