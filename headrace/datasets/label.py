"""What a model is to predict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from headrace.errors import HeadraceError
from headrace.formats.tables.columns import UNLESS_EMPTY

MAX_CLASSES = 10_000
_LARGEST_VALUE = 1e100  # so that squares stay finite


@dataclass(frozen=True)
class Label:
    """What a model is to predict. All statistics are the training split's.

    Attributes:
        name: The label's name.
        task: The name of a task, such as `classification` or `regression`.
        classes: The classes, if the task has any.
    """

    name: str
    task: str
    classes: list[Any] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # by class
    mean: float = 0.0
    std: float = 1.0
    weights: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # by class, where examples have any
    # Where an example has any number of the classes as tags: what parts them in text, and how often each is there.
    separator: Annotated[str, UNLESS_EMPTY] = ""
    shares: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)
    stops_at_zero: Annotated[bool, UNLESS_EMPTY] = False  # as sales do, so that no prediction is negative
    quantiles: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # that a model gives beside the mean

    @property
    def has_tags(self) -> bool:
        return bool(self.separator)

    @property
    def sizes(self) -> np.ndarray:
        """How much of the training split each class is."""
        return np.array(self.weights or self.counts)

    def fitted(self, labels: np.ndarray, weights: np.ndarray | None = None) -> "Label":
        """A copy with the statistics of these training labels. A class is given as its position."""
        return self.with_sums([self.sums(labels, weights)])

    def sums(self, labels: np.ndarray, weights: np.ndarray | None) -> "LabelSums":
        """Of some training examples."""
        found = LabelSums(len(labels), None if weights is None else float(weights.sum()))
        if self.has_tags:
            counts = labels.sum(axis=0)
            weighted = counts if weights is None else np.array([weights[each > 0].sum() for each in labels.T])
            return replace(found, counts=counts, weighted=weighted)
        if self.classes:
            counts, weighted = (np.bincount(labels, each, len(self.classes)) for each in (None, weights))
            return replace(found, counts=counts, weighted=weighted)
        if not len(labels):
            return found
        if np.abs(labels).max() > _LARGEST_VALUE:
            raise HeadraceError(f"label '{self.name}' has values beyond {_LARGEST_VALUE:g}. Rescale or mend them.")
        weighted = (labels if weights is None else labels * weights).sum()
        return replace(found, weighted=weighted, mean=float(labels.mean()), variance=float(labels.var()))

    def with_sums(self, sums: Sequence["LabelSums"]) -> "Label":
        sizes = np.array([each.examples for each in sums])
        has_weights = sums[0].weight is not None
        total = sum(each.weight or 0 for each in sums) if has_weights else sizes.sum()
        counts = np.sum([each.counts for each in sums], axis=0)
        shares = np.sum([each.weighted for each in sums], axis=0) / total
        if self.has_tags:
            return replace(self, counts=counts.tolist(), shares=shares.tolist())
        if self.classes:
            return replace(self, counts=counts.tolist(), weights=(shares * sizes.sum()).tolist() if has_weights else [])
        parts, means = sizes / sizes.sum(), np.array([each.mean for each in sums])
        variance = parts @ (np.array([each.variance for each in sums]) + (means - parts @ means) ** 2)
        return replace(self, mean=float(shares), std=float(np.sqrt(variance)) or 1.0)


@dataclass(frozen=True)
class LabelSums:
    examples: int
    weight: float | None
    counts: Any = 0  # by class
    weighted: Any = 0.0  # by class, or of the values
    mean: float = 0.0
    variance: float = 0.0
