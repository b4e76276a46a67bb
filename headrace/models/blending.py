"""Weights for a mean of several models' outputs, chosen on the validation split."""

from collections.abc import Callable

import numpy as np

_STEPS = 40
_NEGLIGIBLE = 0.06


def blend_weights(outputs: list[np.ndarray], loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """They are pulled towards equal shares, which matters where there are few examples to choose by."""
    stacked, examples = np.stack(outputs, axis=-1), len(outputs[0])

    def cost(counts: np.ndarray) -> float:
        shares = counts / counts.sum()
        return float(examples / 2 * np.log(loss((stacked @ shares).astype(np.float32)) + 1e-12) - np.log(shares).sum())

    tried = [np.ones(len(outputs))]
    for _ in range(_STEPS if examples and len(outputs) > 1 else 0):
        tried.append(min(tried[-1] + np.eye(len(outputs)), key=cost))
    best = min(tried, key=cost) if len(tried) > 1 else tried[0]
    best = np.where(best > _NEGLIGIBLE * best.sum(), best, 0)  # not worth its time at every prediction
    return np.asarray(best / best.sum())
