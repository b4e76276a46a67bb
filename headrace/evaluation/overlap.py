"""Which of a dataset's examples a model has already learnt from."""

import numpy as np
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.kinds.loading import kind_of
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE
from headrace.models.trained import TrainedModel


def seen_by(model: TrainedModel, dataset: StoredDataset, split: Split) -> NDArray[np.bool_]:
    if not (model.folder / KEYS_FILE).is_file():
        events.warn("the live model keeps no training keys, so examples that it trained on may flatter it.")
        return np.zeros(len(split), bool)
    known, theirs = np.load(model.folder / KEYS_FILE, allow_pickle=False), model.info.dataset
    seen = np.isin(split.array("keys"), known)
    if (keys := kind_of(dataset.info).keys_as(theirs, split)) is not None:
        seen |= np.isin(keys, known)
    if (model.folder / GROUPS_FILE).is_file() and theirs.split.group == dataset.info.split.group:
        seen |= np.isin(split.array("groups"), np.load(model.folder / GROUPS_FILE, allow_pickle=False))
    return seen
