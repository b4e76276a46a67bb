"""Headrace: ML pipeline components wired into declarative DAGs.

`__all__` is the whole public surface. Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from headrace.errors import HeadraceError
    from headrace.events import note, progress, summarize, warn
    from headrace.graph.artifacts import (
        ArrayManifest,
        Artifact,
        Data,
        Dataset,
        Evaluation,
        File,
        Folder,
        Input,
        Model,
        Output,
        Report,
    )
    from headrace.graph.component import component
    from headrace.graph.pipeline import Pipeline
    from headrace.kinds.kind import load_dataset
    from headrace.local.api import RunFailed, run
    from headrace.models.imported.saving import save_model
    from headrace.models.trained import load_model
    from headrace.runtime.contract import report_shapes
    from headrace.runtime.run_context import context
    from headrace.targets.argo.target import to_hera
    from headrace.targets.kubeflow.target import to_kfp
    from headrace.targets.sagemaker.contract import job_shapes
    from headrace.targets.sagemaker.target import to_sagemaker
    from headrace.training.user_loops import strategy

__all__ = [
    "ArrayManifest",
    "Artifact",
    "Data",
    "Dataset",
    "Evaluation",
    "File",
    "Folder",
    "HeadraceError",
    "Input",
    "Model",
    "Output",
    "Pipeline",
    "Report",
    "RunFailed",
    "component",
    "context",
    "job_shapes",
    "load_dataset",
    "load_model",
    "note",
    "progress",
    "report_shapes",
    "run",
    "save_model",
    "strategy",
    "summarize",
    "to_hera",
    "to_kfp",
    "to_sagemaker",
    "warn",
]

_MODULES = {
    "kinds.kind": "load_dataset",
    "errors": "HeadraceError",
    "events": "note progress summarize warn",
    "graph.artifacts": "ArrayManifest Artifact Data Dataset Evaluation File Folder Input Model Output Report",
    "graph.component": "component",
    "graph.pipeline": "Pipeline",
    "local.api": "RunFailed run",
    "runtime.contract": "report_shapes",
    "runtime.run_context": "context",
    "targets.argo.target": "to_hera",
    "targets.kubeflow.target": "to_kfp",
    "targets.sagemaker.target": "to_sagemaker",
    "targets.sagemaker.contract": "job_shapes",
    "models.trained": "load_model",
    "models.imported.saving": "save_model",
    "training.user_loops": "strategy",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"headrace.{module}"), name)
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
