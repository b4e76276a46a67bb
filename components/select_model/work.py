"""Choosing among models by their scores on the validation split."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count
from headrace.evaluation.scoring import choose_metric, score
from headrace.graph.values import as_text
from headrace.kinds.kind import load_dataset
from headrace.models.trained import load_model


def select(
    dataset_folder: Path, models: list[Path], chosen: Path, metric_name: str, settings: list[dict[str, Any]]
) -> tuple[int, list[float]]:
    """Copy the best of `models` to `chosen`, and return its index and every model's score."""
    dataset = load_dataset(dataset_folder)
    if not models or (settings and len(settings) != len(models)):
        raise HeadraceError(
            f"there are {count(len(models), 'model')} to choose from, and {count(len(settings), 'setting')}."
        )
    if not (dataset.has("validation") and len(dataset["validation"])):
        raise HeadraceError("models are chosen on the validation split, and the dataset has none. Raise `val_size`.")
    first = load_model(models[0])  # whose positive class and costs all are judged by, so that their scores compare
    scores = []
    for index, folder in enumerate(models):
        model = load_model(folder) if index else first
        outcome = score(dataset, dataset["validation"], model, first)
        metric = choose_metric(outcome, metric_name)
        scores.append(outcome.terms().metrics()[metric.name])
        candidate = as_text(settings[index]) if settings else index
        events.note(f"{metric.title} {scores[-1]:.4g}   {candidate}")
    best = int(np.argmax(metric.gain(np.array(scores), 0.0)))
    shutil.copytree(models[best], chosen, dirs_exist_ok=True, copy_function=shutil.copyfile)
    events.summarize(f"model {best} of {len(models)}, validation {metric.title} {scores[best]:.4g}")
    return best, scores
