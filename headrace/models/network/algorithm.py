"""The `network` algorithm. It imports TensorFlow only to fit and to load, so that a light step can register a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from headrace.datasets.dataset import StoredDataset
from headrace.errors import require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Batch, Kind
from headrace.models.algorithm import Algorithm, Fitted
from headrace.models.manifest import ModelManifest, Training
from headrace.models.network.history import NetworkTraining
from headrace.models.settings import Settings
from headrace.tasks.outcome import Outputs
from headrace.tasks.task import Task


class NetworkAlgorithm(Algorithm):
    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        require("tensorflow", "training a network")
        from headrace.models.network.fit import fit_network

        return fit_network(dataset, kind, settings, folder)

    def load(self, folder: Path, info: ModelManifest) -> Callable[[Batch], Outputs]:
        require("tensorflow", "using a model")
        from headrace.models import saved_model

        return saved_model.load(folder, info)

    def weights(self, folder: Path, info: ModelManifest) -> Path:
        return info.saved_model_in(folder) / "variables"

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        own = NetworkTraining.parse(training.dump(), "the model's manifest")
        return own.in_words(), own.learning_curves(task.loss_caption)
