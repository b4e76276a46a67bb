"""A model's predictions on a split, beside the truth and the trivial baseline."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split
from headrace.formats.charts import Figure
from headrace.tasks.decision import Decision
from headrace.tasks.metrics import Metric, Terms

Outputs = dict[str, np.ndarray]  # a SavedModel's, for one batch
Chosen = np.ndarray | slice  # some of a split's examples by position, or ALL
ALL = slice(None)


class Outcome(ABC):
    """A model's predictions on a split, beside the truth and a trivial baseline.

    Attributes:
        metrics: Every `Metric` that the task has.
        primary: The metric that decides whether one model beats another.
        baseline_name: What the report calls the baseline.
    """

    metrics: tuple[Metric, ...]
    primary: Metric
    baseline_name: str
    decision = Decision()

    def __init__(self, split: Split) -> None:
        self.split = split
        self.groups = split.array("groups") if split.has("groups") else None
        self.weights = split.array("weights") if split.has("weights") else None

    def judge_by(self, decision: Decision) -> None:
        """Take the positive class and the costs from a model's decision."""
        self.decision = decision

    def weights_of(self, chosen: Chosen) -> np.ndarray | None:
        """Return the chosen examples' weights, or None if the split has none."""
        return None if self.weights is None else self.weights[chosen]

    @property
    def titles(self) -> dict[str, str]:
        """Each metric's title, by its name."""
        return {metric.name: metric.title for metric in self.metrics}

    @abstractmethod
    def terms(self, chosen: Chosen = ALL) -> Terms:
        """Return the model's metrics as `Terms`, over the chosen examples."""

    @abstractmethod
    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        """Return the baseline's metrics as `Terms`, over the chosen examples."""

    @abstractmethod
    def columns(self) -> dict[str, Any]:
        """Return what predictions.csv holds for each example."""

    def by_class(self) -> list[dict[str, Any]]:
        """Return a row of scores for each class, if the task has classes."""
        return []

    def details(self) -> dict[str, Any]:
        """Return the keys that the task adds to the evaluation's manifest."""
        return {}

    def caveat(self, metrics: dict[str, float], baseline: dict[str, float]) -> str | None:
        """Return any warning about a model that does beat the baseline, given the metrics of both."""
        return None

    def cautions(self) -> list[str]:
        """Return the warnings that hold whether or not the model beats the baseline."""
        return []

    def definitions(self) -> str:
        """Return a note for the report on what the metrics measure, where their names leave it open."""
        return ""

    def figures(self) -> list[Figure]:
        """Draw the figures of the report."""
        return []

    def mistakes(self, most: int) -> dict[int, str]:
        """Return up to `most` of the worst examples by position, each with what went wrong."""
        return {}


def worst(badness: np.ndarray, most: int) -> list[int]:
    """Return the positions of up to `most` examples, the worst first, leaving out those whose badness is zero."""
    positions = np.argsort(-badness, kind="stable")[:most].tolist()
    return [position for position in positions if badness[position]]
