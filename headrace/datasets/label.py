"""What a model is to predict."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace.errors import HeadraceError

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

    def fitted(self, labels: np.ndarray) -> "Label":
        if self.classes:
            return replace(self, counts=np.bincount(labels, minlength=len(self.classes)).tolist())
        if np.abs(labels).max() > _LARGEST_VALUE:
            raise HeadraceError(f"label '{self.name}' has values beyond {_LARGEST_VALUE:g}. Rescale or mend them.")
        return replace(self, mean=float(labels.mean()), std=float(labels.std()) or 1.0)
