"""The entry point of the `trees` algorithm. LightGBM is needed only to fit."""

from pathlib import Path
from typing import Any

from headrace.datasets.dataset import StoredDataset
from headrace.errors import require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted, SavedModelAlgorithm
from headrace.models.manifest import Training, parse_training
from headrace.models.settings import Settings
from headrace.models.trees.history import TreesTraining
from headrace.tasks.task import Task


class TreesAlgorithm(SavedModelAlgorithm):
    """Fits gradient-boosted trees with LightGBM, and saves them as TensorFlow ops."""

    refuses = ("model_fn", "model_args", "loss", "backbone", "finetune")

    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        for module in ("tensorflow", "lightgbm"):
            require(module, "training trees")
        from headrace.models.trees.fit import fit_trees

        return fit_trees(dataset, kind, settings, folder)

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        record = parse_training(TreesTraining, training)
        return record.in_words(), record.learning_curves(task.loss_caption)
