"""From a dataset and settings to a model's folder.

With `start_from`, the dataset is first recoded into the encoding of the model that goes on learning from it.
"""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.label import Label, spelt_as
from headrace.errors import HeadraceError, listing
from headrace.kinds.kind import kind_of, load_dataset, require_unchanged
from headrace.models.algorithm import decision_settings, find_algorithm
from headrace.models.settings import Settings
from headrace.models.trained import TrainedModel, load_model
from headrace.models.writing import finish_model
from headrace.runtime.workers import Team
from headrace.storage.paths import AnyPath
from headrace.training.streamed_split import streamed

_MOST_LEARNT = 0.05  # of the test split: the rows of a small class may change sides as the data grows


def train_model(dataset_folder: AnyPath, folder: Path, settings: Settings) -> dict[str, float]:
    """Train a model on a dataset, save it in `folder`, and return its metrics on the validation split."""
    check_streaming(settings)
    dataset = load_dataset(dataset_folder)
    if settings.start_from:
        require_unseen_test(load_model(settings.start_from), dataset)
    return fit_model(dataset, folder, settings)


def fit_model(dataset: StoredDataset, folder: Path, settings: Settings) -> dict[str, float]:
    """Fit and save a model, from the training and validation splits alone. Only the chief returns metrics."""
    algorithm = find_algorithm(settings.algorithm)
    earlier = load_model(settings.start_from) if settings.start_from else None
    algorithm.check(settings)
    check_streaming(settings)
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch, ExitStack() as stack:
        if settings.stream:
            dataset = stack.enter_context(streamed(dataset, Team.current().size))
        if earlier:
            _require_same_algorithm(earlier, settings)
            dataset = _in_encoding_of(earlier, dataset, Path(scratch))
        dataset = _with_quantiles(dataset, settings, earlier)
        kind = kind_of(dataset.info)
        validation_examples = len(dataset["validation"]) if dataset.has("validation") else 0
        kind.task.check_decision(decision_settings(settings), validation_examples)
        folder.mkdir(parents=True, exist_ok=True)  # a step has made it, but a call from Python has not
        fitted = algorithm.fit(dataset, kind, settings, folder)
        if fitted is None:
            return {}
        finish_model(dataset, kind, fitted, folder, earlier)
    return fitted.validation


def check_streaming(settings: Settings) -> None:
    """Refuse `stream` together with settings that need the whole split."""
    if settings.stream and settings.algorithm != "network":
        raise HeadraceError(f"`stream` is for a network. The algorithm {settings.algorithm} reads the whole split.")
    if settings.stream and settings.start_from:
        raise HeadraceError("`stream` does not work with `start_from`, which encodes the whole split anew.")


def _with_quantiles(dataset: StoredDataset, settings: Settings, earlier: TrainedModel | None) -> StoredDataset:
    """Put the `quantiles` setting into the dataset's label, which sizes the model and which its manifest keeps."""
    if earlier:
        require_unchanged("`quantiles`", earlier.info.dataset.label.quantiles, settings.quantiles)
    if not settings.quantiles:
        return dataset
    if not kind_of(dataset.info).task.takes_quantiles:
        raise HeadraceError(f"`quantiles` is for a number or a forecast, and this task is {dataset.task}.")
    if settings.loss:
        raise HeadraceError("`quantiles` are learnt by a loss of their own, so `loss` cannot be given too.")
    info = dataset.info.model_copy(update={"label": replace(dataset.label, quantiles=settings.quantiles)})
    return StoredDataset(dataset.folder, dataset.manifest, info, lambda folder: dataset[folder.name])


def require_unseen_test(earlier: TrainedModel, dataset: StoredDataset) -> None:
    """Refuse to start from a model that has learnt from more than a few of the dataset's test examples."""
    from headrace.evaluation.overlap import Unfair, find_overlap
    from headrace.evaluation.scoring import require_same_task

    require_same_task(dataset, earlier)
    if not dataset.has("test"):
        events.warn("this step was given no test split, so it cannot check that the earlier model never saw it.")
        return
    try:
        test = dataset["test"]
        learnt = find_overlap(earlier, dataset, test).learnt
    except Unfair as reason:
        raise HeadraceError(f"the model to start from may have learnt from the test split: {reason}.") from None
    text = f"the model to start from has learnt from {learnt:,} of the {len(test):,} test examples, which flatters it."
    if learnt > _MOST_LEARNT * len(test):
        raise HeadraceError(f"{text} Split the data as it was split then, with the same `seed` and sizes.")
    if learnt:
        events.warn(text)


def _require_same_algorithm(earlier: TrainedModel, settings: Settings) -> None:
    algorithm = earlier.info.training.algorithm
    if algorithm != settings.algorithm:
        raise HeadraceError(f"the model to start from is of the algorithm {algorithm}, and not {settings.algorithm}.")


def _in_encoding_of(model: TrainedModel, dataset: StoredDataset, scratch: Path) -> StoredDataset:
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
