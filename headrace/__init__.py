"""Headrace: ML pipeline components wired into declarative DAGs.

`__all__` is the whole public surface. Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from headrace.data.dataset import load_dataset
    from headrace.errors import HeadraceError
    from headrace.events import note, progress, summarize, warn
    from headrace.graph.artifacts import (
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
    from headrace.local.api import RunFailed, run
    from headrace.training.trained import load_model

__all__ = [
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
    "load_dataset",
    "load_model",
    "note",
    "progress",
    "run",
    "summarize",
    "warn",
]

_MODULES = {
    "data.dataset": "load_dataset",
    "errors": "HeadraceError",
    "events": "note progress summarize warn",
    "graph.artifacts": "Artifact Data Dataset Evaluation File Folder Input Model Output Report",
    "graph.component": "component",
    "graph.pipeline": "Pipeline",
    "local.api": "RunFailed run",
    "training.trained": "load_model",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"headrace.{module}"), name)
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
