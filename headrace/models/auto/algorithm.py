"""The `auto` algorithm."""

from pathlib import Path
from typing import Any

from headrace.datasets.dataset import StoredDataset
from headrace.errors import require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted, SavedModelAlgorithm
from headrace.models.auto.history import BlendTraining
from headrace.models.manifest import Training
from headrace.models.network.history import NetworkTraining
from headrace.models.settings import Settings
from headrace.models.trees.history import TreesTraining
from headrace.tasks.task import Task


class AutoAlgorithm(SavedModelAlgorithm):
    refuses = ()

    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        require("tensorflow", "training a network")
        from headrace.models.auto.fit import fit_blend

        return fit_blend(dataset, kind, settings, folder)

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        own = BlendTraining.parse(training.dump(), "the model's manifest")
        parts: list[NetworkTraining | TreesTraining] = [own.network, own.trees] if own.trees else [own.network]
        words = " ".join([f"A blend of {own.in_brief()}. The network has", *(each.in_words() for each in parts)])
        return words, [figure for each in parts for figure in each.learning_curves(task.loss_caption)]
