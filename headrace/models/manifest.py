"""A model's manifest, and the names of the files in its folder."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import SerializeAsAny

from headrace.datasets.manifest import DatasetManifest, Record
from headrace.kinds.kind import TensorInfo
from headrace.tasks.decision import Decision

SAVED_MODEL = "saved_model"
SIGNATURE = "serving_default"
KERAS_FILE = "model.keras"
ESTIMATOR_FILE = "model.skops"
ONNX_FOLDER = "onnx"
KEYS_FILE = "training_keys.npy"
GROUPS_FILE = "training_groups.npy"


class Training(Record):
    """How a model was trained. An algorithm adds its own fields in a subclass.

    Attributes:
        settings: The settings of `train`, by name.
        data: The fingerprint of the training and validation splits.
    """

    settings: dict[str, Any]
    data: str | None = None

    @property
    def algorithm(self) -> str:
        """The name of the algorithm that made the model."""
        return str(self.settings.get("algorithm", "network"))


TrainingT = TypeVar("TrainingT", bound=Training)


def parse_training(subclass: type[TrainingT], training: Training) -> TrainingT:
    """Read a manifest's record of training as the subclass that has its algorithm's own fields."""
    return subclass.parse(training.dump(), "the model's manifest")


class ModelManifest(Record):
    """The content of a model's `manifest.json`: what the model takes and gives, and how it was made."""

    kind: str
    task: str
    classes: list[Any]
    saved_model: str | None = None  # the folder of the SavedModel, if there is one
    signature: str | None = None
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    training: SerializeAsAny[Training]
    dataset: SerializeAsAny[DatasetManifest]
    decision: Decision | None = None
    validation: dict[str, float] = {}  # the loss, and any accuracy, on the validation split

    def saved_model_in(self, folder: Path) -> Path:
        """Return the SavedModel's folder. A registry's version is itself one, as TensorFlow Serving wants."""
        return folder if self.saved_model == "." else folder / SAVED_MODEL
