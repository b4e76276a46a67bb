"""What a model is to predict."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from headrace.errors import HeadraceError
from headrace.formats.tables.columns import UNLESS_EMPTY

MAX_CLASSES = 10_000
_LARGEST_VALUE = 1e100  # so that squares stay finite


@dataclass(frozen=True)
class Label:
    """All statistics are the training split's."""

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
        if self.has_tags:
            counts = labels.sum(axis=0)
            sums = (
                counts if weights is None else np.array([weights[each > 0].sum() for each in labels.T]) / weights.mean()
            )
            return replace(self, counts=counts.tolist(), shares=(sums / len(labels)).tolist())
        if self.classes:
            sums = [] if weights is None else np.bincount(labels, weights / weights.mean(), len(self.classes)).tolist()
            return replace(self, counts=np.bincount(labels, minlength=len(self.classes)).tolist(), weights=sums)
        if np.abs(labels).max() > _LARGEST_VALUE:
            raise HeadraceError(f"label '{self.name}' has values beyond {_LARGEST_VALUE:g}. Rescale or mend them.")
        return replace(self, mean=float(np.average(labels, weights=weights)), std=float(labels.std()) or 1.0)
