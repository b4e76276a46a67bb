"""Recoding a dataset for `start_from`, into the encoding of the model that is to go on learning from it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.label import Label, spelt_as
from headrace.errors import HeadraceError, listing
from headrace.kinds.kind import kind_of, require_unchanged
from headrace.models.trained import TrainedModel


def in_encoding_of(model: TrainedModel, dataset: StoredDataset, scratch: Path) -> StoredDataset:
    """Return the training and validation splits, encoded as `model`'s own data was. Their files go to `scratch`."""
    old = model.info.dataset
    new = dataset.info
    kind = kind_of(new)
    require_unchanged("label", old.label.name.casefold(), new.label.name.casefold())
    for name in ("id", "group", "time"):  # else the rows that it has learnt from could not be known again
        require_unchanged(f"`{name}`", getattr(old.split, name), getattr(new.split, name))
    old_positions = _old_class_positions(old.label, new.label)
    label = _with_old_classes(old.label, new.label, old_positions)
    info = new.model_copy(update={**kind.encoded_as(old), "label": label})
    splits = {name: dataset[name] for name in dataset.learnt_splits}
    for name, split in splits.items():
        kind.recode(split, info, scratch / f"{name}.npy")
        if label.classes != new.label.classes:
            _renumber(split, old_positions, label)
    return StoredDataset(dataset.folder, dataset.manifest, info, lambda folder: splits[folder.name])


def _old_class_positions(old: Label, new: Label) -> np.ndarray:
    """Return the position of each of the new data's classes among the old model's."""
    classes = spelt_as(new.classes, old.classes)
    added = [name for name in classes if name not in old.classes]
    if added:
        raise HeadraceError(f"the model to start from has no output for {listing(added)}. Train a new model.")
    return np.array([old.classes.index(name) for name in classes], np.int32)


def _with_old_classes(old: Label, new: Label, old_positions: np.ndarray) -> Label:
    """Return a label with the old model's classes and scale, and the new data's counts."""

    def in_old_order(values: list[Any]) -> Any:
        if not values:
            return []
        by_position = dict(zip(old_positions.tolist(), values, strict=False))
        return [by_position.get(position, 0) for position in range(len(old.classes))]

    per_class = {name: in_old_order(getattr(new, name)) for name in ("counts", "weights", "shares")}
    return replace(new, classes=old.classes, mean=old.mean, std=old.std, **per_class)


def _renumber(split: Split, old_positions: np.ndarray, label: Label) -> None:
    """Change a split's labels from the new data's class numbers to the old model's."""
    if label.has_tags:
        tags = np.zeros((len(split), len(label.classes)), np.uint8)
        tags[:, old_positions] = split.labels
        split.labels = tags
    elif split.labels.ndim == 1:
        split.labels = old_positions[split.labels]
    else:
        raise HeadraceError(f"the data must have every class of the model to start from: {listing(label.classes)}.")
