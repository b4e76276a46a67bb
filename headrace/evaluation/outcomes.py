"""A model's predictions on a split, beside the truth and the trivial baseline."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.data.dataset import Split, StoredDataset
from headrace.errors import HeadraceError, listing
from headrace.evaluation.scores import Terms, classification_terms, regression_terms
from headrace.training.trained import Outputs, TrainedModel

Chosen = np.ndarray | slice
ALL = slice(None)


class Outcome(ABC):
    primary: str  # the metric that decides whether one model beats another
    baseline_name: str

    def __init__(self, dataset: StoredDataset, split: Split) -> None:
        self.dataset = dataset
        self.split = split
        self.groups = split.array("groups") if split.has("groups") else None

    @abstractmethod
    def terms(self, chosen: Chosen = ALL) -> Terms: ...

    @abstractmethod
    def baseline_terms(self, chosen: Chosen = ALL) -> Terms: ...

    @abstractmethod
    def columns(self) -> dict[str, Any]:
        """What predictions.csv holds for each example."""

    def by_class(self) -> list[dict[str, Any]]:
        return []


class Classification(Outcome):
    def __init__(self, dataset: StoredDataset, split: Split, model: TrainedModel) -> None:
        super().__init__(dataset, split)
        own = np.concatenate([batch["probabilities"] for batch in predict_split(model, split)])
        # The model may come from other data, with other classes.
        self.classes = [*dataset.classes, *(each for each in model.classes if each not in dataset.classes)]
        if len(self.classes) == len(dataset.classes) + len(model.classes):
            raise HeadraceError(
                f"the model's classes ({listing(model.classes)}) are not the dataset's ({listing(dataset.classes)})."
            )
        self.probabilities = np.zeros((len(own), len(self.classes)), own.dtype)
        self.probabilities[:, [self.classes.index(each) for each in model.classes]] = own
        self.labels = np.asarray(split.labels)
        self.predicted = self.probabilities.argmax(axis=1)
        counts = np.pad(dataset.target.counts, (0, len(self.classes) - len(dataset.classes)))
        self._shares = counts / counts.sum()
        self.primary = "auc" if len(self.classes) == 2 and np.ptp(self.labels) else "accuracy"
        self.baseline_name = f"always '{self.classes[counts.argmax()]}'"

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return classification_terms(self.labels[chosen], self.probabilities[chosen])

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        labels = self.labels[chosen]
        return classification_terms(labels, np.broadcast_to(self._shares, (len(labels), len(self._shares))))

    def columns(self) -> dict[str, Any]:
        names = pl.Series(self.classes)
        chances = {f"probability_{name}": self.probabilities[:, code] for code, name in enumerate(self.classes)}
        return {"label": names.gather(self.labels), "prediction": names.gather(self.predicted), **chances}

    def by_class(self) -> list[dict[str, Any]]:
        right = self.labels[self.labels == self.predicted]
        hits, actual, said = (
            np.bincount(each, minlength=len(self.classes)) for each in (right, self.labels, self.predicted)
        )
        return [
            {
                "class": name,
                "examples": int(actual[code]),
                "precision": _ratio(hits[code], said[code]),
                "recall": _ratio(hits[code], actual[code]),
                "f1": _ratio(2 * hits[code], said[code] + actual[code]),
            }
            for code, name in enumerate(self.classes)
        ]


class Regression(Outcome):
    primary = "rmse"
    baseline_name = "always the mean"

    def __init__(self, dataset: StoredDataset, split: Split, model: TrainedModel) -> None:
        super().__init__(dataset, split)
        self.actual = np.asarray(split.labels)
        self.predicted = np.concatenate([batch["value"] for batch in predict_split(model, split)])
        self.baseline = np.full_like(self.actual, dataset.target.mean)

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return regression_terms(self.actual[chosen], self.predicted[chosen])

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        return regression_terms(self.actual[chosen], self.baseline[chosen])

    def columns(self) -> dict[str, Any]:
        return {"label": self.actual, "prediction": self.predicted}


def predict_split(model: TrainedModel, split: Split) -> Iterator[Outputs]:
    done = 0
    for batch in model.predict_batches(model.kind.raw_batches(split)):
        numbers = batch.get("probabilities", batch.get("value"))
        assert numbers is not None
        if not np.isfinite(numbers).all():
            raise HeadraceError("the model predicts NaN or infinity for some examples, so it cannot be scored.")
        done += len(numbers)
        events.progress(done, len(split), "predicting")
        yield batch


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
