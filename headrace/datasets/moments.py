"""Means and spreads by channel, gathered a batch at a time."""

from typing import Any

import numpy as np

from headrace.datasets.manifest import Record


class Scaling(Record):
    mean: list[float]
    std: list[float]


class Moments:
    def __init__(self) -> None:
        self._origin: np.ndarray | None = None  # summing near zero keeps the variance exact
        self._count = 0
        self._sum: Any = 0.0
        self._squares: Any = 0.0

    def add(self, values: np.ndarray) -> None:
        """`values` is [observations, channels...]."""
        if len(values):
            self._origin = values.mean(axis=0, dtype=np.float64) if self._origin is None else self._origin
            shifted = values - self._origin
            self._count += len(values)
            self._sum = self._sum + shifted.sum(axis=0)
            self._squares = self._squares + (shifted * shifted).sum(axis=0)

    def fitted(self) -> dict[str, Any]:
        """Scaling's fields. A channel that barely varies is not blown up to the size of the others."""
        shift = self._sum / self._count
        std = np.sqrt(np.maximum(self._squares / self._count - shift**2, 0))
        floor = 0.05 * float(np.median(std)) or float(np.max(std)) or 1.0
        return {"mean": (self._origin + shift).tolist(), "std": np.maximum(std, floor).tolist()}
