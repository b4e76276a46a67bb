"""The entry point of the `trees` algorithm. LightGBM is needed only to fit."""

from pathlib import Path
from typing import Any

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError, listing, require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted, SavedModelAlgorithm
from headrace.models.manifest import Training, parse_training
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.models.trees.history import TreesTraining
from headrace.runtime.workers import Team
from headrace.tasks.task import Task

_FOR_NETWORKS = ("epochs", "batch_size", "patience", "precision", "optimizer", "weight_decay", "augment", "tensorboard")


class TreesAlgorithm(SavedModelAlgorithm):
    """Fits gradient-boosted trees with LightGBM, and saves them as TensorFlow ops."""

    refuses = ("model_fn", "model_args", "loss", "backbone", "finetune")

    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        for module in ("tensorflow", "lightgbm"):
            require(module, "training trees")
        from headrace.models.export import export, score_validation, validation_metrics
        from headrace.models.trees.fit import Forests, fit_forests
        from headrace.models.trees.history import why_no_trees
        from headrace.training.devices import share_gpu_memory

        share_gpu_memory()
        encoding = kind.encoding()
        reason = why_no_trees(encoding)
        if reason:
            raise HeadraceError(f"{reason}. Use the algorithm network.")
        if not Team.current().is_chief:
            return None
        unused = settings.changed(_FOR_NETWORKS)
        if unused:
            events.warn(f"{listing(unused, 10)}: only for a network, and so without effect on trees.")

        earlier = None
        if settings.start_from:
            model = load_model(settings.start_from)
            earlier = Forests.read(model.folder, parse_training(TreesTraining, model.info.training))
        forests = fit_forests(dataset, encoding, settings, earlier)
        forests.write(folder)

        scorer = forests.scorer(encoding)
        scored = score_validation(scorer, encoding, dataset)
        exported = export(scorer, encoding, settings, lambda: scored, folder)
        record = forests.record(settings.recorded())
        events.summarize(record.in_brief())
        return exported.fitted(record, validation_metrics(kind.task, scored))

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        record = parse_training(TreesTraining, training)
        return record.in_words(), record.learning_curves(task.loss_caption)
