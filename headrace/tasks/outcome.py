"""A model's predictions on a split, beside the truth and the trivial baseline."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split
from headrace.formats.charts import Figure
from headrace.tasks.decision import Decision
from headrace.tasks.metrics import Metric, Terms

Outputs = dict[str, np.ndarray]  # a SavedModel's, for one batch
Chosen = np.ndarray | slice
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
        return None if self.weights is None else self.weights[chosen]

    @property
    def titles(self) -> dict[str, str]:
        return {each.name: each.title for each in self.metrics}

    @abstractmethod
    def terms(self, chosen: Chosen = ALL) -> Terms:
        """The model's metrics as `Terms`, over the chosen examples."""

    @abstractmethod
    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        """The baseline's metrics as `Terms`, over the chosen examples."""

    @abstractmethod
    def columns(self) -> dict[str, Any]:
        """What predictions.csv holds for each example."""

    def by_class(self) -> list[dict[str, Any]]:
        return []

    def details(self) -> dict[str, Any]:
        """More for the evaluation's manifest."""
        return {}

    def caveat(self, metrics: dict[str, float], baseline: dict[str, float]) -> str | None:
        """A warning about a model that does beat the baseline."""
        return None

    def cautions(self) -> list[str]:
        """Warnings that hold whether or not it does."""
        return []

    def definitions(self) -> str:
        """For the report: what the metrics are of, where their names leave it open."""
        return ""

    def figures(self) -> list[Figure]:
        """The figures of the report."""
        return []

    def mistakes(self, most: int) -> dict[int, str]:
        """The worst examples by position, each with what went wrong."""
        return {}


def worst(badness: np.ndarray, most: int) -> list[int]:
    return [at for at in np.argsort(-badness, kind="stable")[:most].tolist() if badness[at]]
