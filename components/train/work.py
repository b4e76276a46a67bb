"""From a dataset and settings to a model's folder."""

from pathlib import Path

from headrace.kinds.loading import kind_of, load_dataset
from headrace.models.algorithm import find_algorithm
from headrace.models.settings import Settings
from headrace.models.writing import finish_model


def train_model(dataset_folder: Path, folder: Path, settings: Settings) -> dict[str, float]:
    dataset = load_dataset(dataset_folder)
    kind = kind_of(dataset.info)
    fitted = find_algorithm(settings.algorithm).fit(dataset, kind, settings, folder)
    if fitted is None:
        return {}
    finish_model(dataset, kind, fitted, folder)
    return fitted.validation
