"""What a plug-in builds on. Names load on first use, so a kind's preprocessing half needs no TensorFlow."""

from importlib import import_module
from typing import Any

_MODULES = {
    # Kinds
    "kinds.kind": "Identity Kind PredictRequest TensorInfo",
    "kinds.encoding": "Defaults Encoding",
    "datasets.dataset": "Split",
    "datasets.keys": "hash_texts",
    "datasets.label": "Label",
    "datasets.manifest": "DatasetManifest SplitRule",
    "datasets.splits": "TRAIN Shares check_split split_by_key",
    "datasets.writer": "DatasetWriter",
    # Tasks
    "tasks.task": "Task",
    "tasks.outcome": "Outcome",
    "tasks.metrics": "Metric Terms",
    # Models
    "models.algorithm": "Algorithm Fitted",
    "models.manifest": "Training",
    # Targets
    "targets.target": "Target",
    "targets.profile": "Profile",
    "targets.program": "Unsupported",
    "targets.client": "Client Progress Scheduled Started",
    "targets.runs": "RemoteRun RemoteStep RunReader",
    "runtime.contract": "Contract",
    # Stores
    "storage.store": "Entry NotFound Store",
}
__all__ = sorted(name for names in _MODULES.values() for name in names.split())


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"headrace.{module}"), name)
    raise AttributeError(f"module 'headrace.extensions' has no attribute {name!r}")
