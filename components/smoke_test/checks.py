"""What the smoke test's last step checks. Each function raises an error that says what is wrong."""

import re
import tempfile
from pathlib import Path

from headrace.errors import HeadraceError, count
from headrace.kinds.kind import load_dataset
from headrace.models.trained import load_model
from headrace.storage.registry import Registry

from .bucket import new_prefix
from .table import FEATURES, LABEL, LOOP_ITEMS, ROWS

_LEAST_ACCURACY = 0.8  # guessing gives 0.5


def check_shapes(reported: dict[str, dict[str, list[int]]], dataset_folder: Path) -> None:
    """Check that the dataset has all the rows, and the shapes that preprocessing reported."""
    dataset = load_dataset(dataset_folder)
    sizes = {split: len(dataset[split]) for split in ("train", "validation", "test")}
    if sum(sizes.values()) != ROWS:
        raise HeadraceError(f"the dataset holds {sum(sizes.values()):,} of the table's {ROWS:,} rows.")
    stored = {split: {"features": [rows, len(FEATURES)], "labels": [rows]} for split, rows in sizes.items()}
    if reported != stored:
        raise HeadraceError(f"preprocessing reported the shapes {reported}, and the dataset has {stored}.")


def check_loop(squares: list[int]) -> None:
    """Check that every item's result arrived, in order."""
    expected = [number**2 for number in LOOP_ITEMS]
    if squares != expected:
        raise HeadraceError(f"the loop's results arrived as {squares}, and should be {expected}.")


def check_accuracy(model: Path | str, dataset_folder: Path) -> None:
    """Check that a model, or the live one of a registry, has learnt the made-up data."""
    rows = load_dataset(dataset_folder)["test"].rows()
    predicted = load_model(model).predict(rows)["label"]
    accuracy = (predicted == rows[LABEL].to_numpy()).mean()
    if accuracy < _LEAST_ACCURACY:
        raise HeadraceError(f"the model gets {accuracy:.0%} of the test rows right, and not {_LEAST_ACCURACY:.0%}.")


def check_gpus(model_folder: Path, gpus: int) -> None:
    """Check that the model was trained on at least so many GPUs."""
    devices = _devices(model_folder)
    if _number_of("GPU", devices) < gpus:
        raise HeadraceError(f"training was to use {count(gpus, 'GPU')}, and TensorFlow ran it on {devices}.")


def check_workers(model_folder: Path, workers: int) -> None:
    """Check that so many workers trained the model together."""
    devices = _devices(model_folder)
    if workers > 1 and _number_of("worker", devices) != workers:
        raise HeadraceError(f"{workers} workers were to train together, and training ran on {devices}.")


def check_registry(model_folder: Path, dataset_folder: Path, storage: str | None) -> None:
    """Make the model live in a new registry, predict with what is live there, and remove the registry."""
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        parent = new_prefix(storage) if storage else scratch
        location = f"{parent}/registry"
        try:
            facts = {"model": load_model(model_folder).fingerprint, "replaces": 0}
            if not Registry(location).publish(model_folder, 0, facts):
                raise HeadraceError(f"the model did not go live in the empty registry {location}.")
            check_accuracy(location, dataset_folder)
        finally:
            Registry(location).discard()


def _devices(model_folder: Path) -> str:
    """What a model was trained on, such as `2 workers, each with 1 GPU`."""
    return str(load_model(model_folder).manifest["training"]["devices"])


def _number_of(thing: str, devices: str) -> int:
    match = re.search(rf"(\d+) {thing}", devices)
    return int(match[1]) if match else 0
