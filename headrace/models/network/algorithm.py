"""The `network` algorithm."""

from pathlib import Path
from typing import Any

from headrace.datasets.dataset import StoredDataset
from headrace.errors import require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted, SavedModelAlgorithm
from headrace.models.manifest import Training
from headrace.models.network.history import NetworkTraining
from headrace.models.settings import Settings
from headrace.tasks.task import Task


class NetworkAlgorithm(SavedModelAlgorithm):
    refuses = ("tree_args",)

    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        require("tensorflow", "training a network")
        from headrace.models.network.fit import fit_network

        return fit_network(dataset, kind, settings, folder)

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        own = NetworkTraining.parse(training.dump(), "the model's manifest")
        return own.in_words(), own.learning_curves(task.loss_caption)
