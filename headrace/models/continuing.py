"""`start_from`: a dataset in the encoding of the model that is to go on learning from it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace.datasets.class_names import spelt_as
from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.keys import as_short_as
from headrace.datasets.label import Label
from headrace.datasets.marks import MARKS_FILE
from headrace.errors import HeadraceError, listing
from headrace.kinds.kind import require_unchanged
from headrace.kinds.loading import kind_of
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE
from headrace.models.trained import TrainedModel


def in_encoding_of(model: TrainedModel, dataset: StoredDataset, scratch: Path) -> StoredDataset:
    then, now, kind = model.info.dataset, dataset.info, kind_of(dataset.info)
    require_unchanged("label", then.label.name.casefold(), now.label.name.casefold())
    for name in ("id", "group", "time"):  # else the rows that it has learnt from could not be known again
        require_unchanged(f"`{name}`", getattr(then.split, name), getattr(now.split, name))
    label, places = _earlier_label(then.label, now.label)
    info = now.model_copy(update={**kind.encoded_as(then), "label": label})
    splits = {name: dataset[name] for name in dataset.learnt_splits}
    for name, split in splits.items():
        kind.recode(split, info, scratch / f"{name}.npy")
        if label.classes != now.label.classes:
            _renumber(split, places, label)
    return StoredDataset(dataset.folder, dataset.manifest, info, lambda folder: splits[folder.name])


def _earlier_label(then: Label, now: Label) -> tuple[Label, np.ndarray]:
    """With the old classes and scale, and the new counts. Also the old position of each new class."""
    classes = spelt_as(now.classes, then.classes)
    if added := [each for each in classes if each not in then.classes]:
        raise HeadraceError(f"the model to start from has no output for {listing(added)}. Train a new model.")
    places = np.array([then.classes.index(each) for each in classes], np.int32)

    def spread(values: list[Any]) -> Any:
        by_place = dict(zip(places.tolist(), values, strict=False))
        return [by_place.get(at, 0) for at in range(len(then.classes))] if values else []

    counted = {name: spread(getattr(now, name)) for name in ("counts", "weights", "shares")}
    return replace(now, classes=then.classes, mean=then.mean, std=then.std, **counted), places


def _renumber(split: Split, places: np.ndarray, label: Label) -> None:
    if label.has_tags:
        tags = np.zeros((len(split), len(label.classes)), np.uint8)
        tags[:, places] = split.labels
        split.labels = tags
    elif split.labels.ndim == 1:
        split.labels = places[split.labels]
    else:
        raise HeadraceError(f"the data must have every class of the model to start from: {listing(label.classes)}.")


def inherit_provenance(model: TrainedModel, dataset: StoredDataset, folder: Path) -> None:
    """The new model has also learnt all that the earlier one has."""
    for name in (KEYS_FILE, GROUPS_FILE):
        if (model.folder / name).is_file() and (folder / name).is_file():
            earlier = np.load(model.folder / name)
            later = np.load(folder / name)
            if name == KEYS_FILE and kind_of(dataset.info).has_guessable_keys:
                later = as_short_as(later, earlier)
                earlier = as_short_as(earlier, later)
            np.save(folder / name, np.union1d(earlier, later))
    infos = (model.info.dataset, dataset.info)
    marked = [(getattr(info, "marked", None), getattr(info, "mark_sizes", None)) for info in infos]
    if (model.folder / MARKS_FILE).is_file() and (folder / MARKS_FILE).is_file() and marked[0] == marked[1]:
        both = np.concatenate([np.load(each / MARKS_FILE) for each in (model.folder, folder)], axis=1)
        np.save(folder / MARKS_FILE, np.unique(both, axis=1))
    else:  # marks of only some of its rows would pass the others off as new
        (folder / MARKS_FILE).unlink(missing_ok=True)
