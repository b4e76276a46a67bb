"""The Algorithm protocol: how a model is fitted, saved and loaded."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace import plugins
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError, require
from headrace.formats.charts import Figure
from headrace.kinds.kind import Batch, Kind, TensorInfo
from headrace.models.manifest import ModelManifest, Training
from headrace.models.settings import Settings
from headrace.tasks.decision import DecisionSettings
from headrace.tasks.outcome import Outputs
from headrace.tasks.task import Task


@dataclass(frozen=True)
class Fitted:
    """What an algorithm's `fit` returns.

    Attributes:
        training: The record of the training, for the manifest.
        outputs: The model's outputs.
        validation: The metrics on the validation split, which the `train` step gives as an output.
        more: More keys for the manifest, such as `saved_model`.
    """

    training: Training
    outputs: list[TensorInfo]
    validation: dict[str, float]
    more: dict[str, Any] = field(default_factory=dict)


class Algorithm(ABC):
    """A way to fit a model, and an entry point in `headrace.models`, which `train`'s input `algorithm` names.

    Attributes:
        refuses: The settings of `train` that it cannot honour.
    """

    refuses: tuple[str, ...] = ("threshold", "costs", "start_from", "tree_args", "quantiles", "finetune")

    def check(self, settings: Settings) -> None:
        """Refuse any setting in `refuses` that the user has changed."""
        refused = settings.changed(self.refuses)
        if refused:
            raise HeadraceError(f"`{refused[0]}` does not work with the algorithm {settings.algorithm}.")

    @abstractmethod
    def fit(self, dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
        """Fit a model and save it in `folder`. Of several workers only the chief saves, and the rest return None."""

    @abstractmethod
    def load(self, folder: Path, info: ModelManifest) -> Callable[[Batch], Outputs]:
        """A function from the kind's raw input to the task's outputs. Loading must run no stored code."""

    @abstractmethod
    def weights(self, folder: Path, info: ModelManifest) -> Path:
        """The file or folder whose content tells this model from any other."""

    def describe(self, training: Training, task: Task) -> tuple[str, list[Figure]]:
        """A sentence and figures for the report."""
        return f"Fitted by {training.algorithm}.", []


class SavedModelAlgorithm(Algorithm):
    """An algorithm whose model is a SavedModel.

    It imports TensorFlow only when it must, so that a light step can register such a model.
    """

    def load(self, folder: Path, info: ModelManifest) -> Callable[[Batch], Outputs]:
        require("tensorflow", "using a model")
        from headrace.models import saved_model

        return saved_model.load(folder, info)

    def weights(self, folder: Path, info: ModelManifest) -> Path:
        return info.saved_model_in(folder) / "variables"


def decision_settings(settings: Settings) -> DecisionSettings:
    """Pick out the settings by which a classifier turns probabilities into a class."""
    threshold = None if settings.threshold is None else str(settings.threshold)
    positive = None if settings.positive is None else str(settings.positive)
    return DecisionSettings(threshold, positive, settings.costs, settings.class_weights)


def find_algorithm(name: str) -> Algorithm:
    """Make the algorithm that has this name among the entry points."""
    algorithm: Algorithm = plugins.load("models", name, f"the algorithm '{name}'")()
    return algorithm
