"""The `trees` algorithm. LightGBM is needed only to fit."""

from pathlib import Path
from typing import Any

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError, listing, require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted, SavedModelAlgorithm
from headrace.models.manifest import Training
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.models.trees.history import TreesTraining
from headrace.runtime.workers import Team
from headrace.tasks.task import Task

_FOR_NETWORKS = ("epochs", "batch_size", "patience", "precision", "optimizer", "weight_decay", "augment", "tensorboard")


class TreesAlgorithm(SavedModelAlgorithm):
    refuses = ("model_fn", "model_args", "loss", "backbone", "finetune")

    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        for module in ("tensorflow", "lightgbm"):
            require(module, "training trees")
        from headrace.models.export import export, on_validation, validation_figures
        from headrace.models.trees.fit import Forests, fit_forests
        from headrace.models.trees.limits import obstacle
        from headrace.training.devices import share_gpu_memory

        share_gpu_memory()
        if reason := obstacle(encoding := kind.encoding()):
            raise HeadraceError(f"{reason}. Use the algorithm network.")
        if not Team.current().is_chief:
            return None
        if unused := settings.changed(_FOR_NETWORKS):
            events.warn(f"{listing(unused, 10)}: only for a network, and so without effect on trees.")
        earlier = None
        if settings.start_from:
            model = load_model(settings.start_from)
            earlier = Forests.read(
                model.folder, TreesTraining.parse(model.info.training.dump(), "the model's manifest")
            )
        forests = fit_forests(dataset, encoding, settings, earlier)
        forests.write(folder)
        scored = on_validation(scorer := forests.scorer(encoding), encoding, dataset)
        exported = export(scorer, encoding, settings, lambda: scored, folder)
        record = forests.record(settings.recorded())
        events.summarize(record.in_brief())
        return exported.fitted(record, validation_figures(kind.task, scored))

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        own = TreesTraining.parse(training.dump(), "the model's manifest")
        return own.in_words(), own.learning_curves(task.loss_caption)
