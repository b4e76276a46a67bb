"""A model's manifest, as named fields."""

from pathlib import Path
from typing import Any

from pydantic import SerializeAsAny

from headrace.datasets.manifest import DatasetManifest, Record
from headrace.kinds.kind import TensorInfo
from headrace.tasks.decision import Decision

SAVED_MODEL, SIGNATURE = "saved_model", "serving_default"
KERAS_FILE = "model.keras"
KEYS_FILE, GROUPS_FILE = "training_keys.npy", "training_groups.npy"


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
        return str(self.settings.get("algorithm", "network"))


class ModelManifest(Record):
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
        """A registry's version is itself the SavedModel, as TensorFlow Serving wants."""
        return folder if self.saved_model == "." else folder / SAVED_MODEL
