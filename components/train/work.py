"""From a dataset and settings to a model's folder."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError
from headrace.kinds.kind import kind_of, load_dataset, require_unchanged
from headrace.models.algorithm import decision_settings, find_algorithm
from headrace.models.continuing import in_encoding_of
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
            dataset = in_encoding_of(earlier, dataset, Path(scratch))
        dataset = _with_quantiles(dataset, settings, earlier)
        kind = kind_of(dataset.info)
        validation_examples = len(dataset["validation"]) if dataset.has("validation") else 0
        kind.task.check_decision(decision_settings(settings), validation_examples)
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


def _require_same_algorithm(earlier: TrainedModel, settings: Settings) -> None:
    algorithm = earlier.info.training.algorithm
    if algorithm != settings.algorithm:
        raise HeadraceError(f"the model to start from is of the algorithm {algorithm}, and not {settings.algorithm}.")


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
