"""Making logits say how often a class is right."""

from collections.abc import Callable

import numpy as np

from headrace.tasks.decision import Scored

_STEPS = 20
_SIGNIFICANT = 3.3  # in log-likelihood: what a parameter gains by chance one time in a hundred
_MOST_VALUES = 1_000_000


def log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = logits - logits.max(axis=axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True)))


def fit_calibration(scored: Scored, direction: np.ndarray, shift: float) -> tuple[float, float]:
    """The scale and the shift for which `scale * logits + shift * direction` is likeliest.

    Each stays at 1 or the given `shift` unless the validation split shows that to be wrong, so a small split cannot
    spoil a model that is calibrated already.
    """
    if not len(scored.labels):
        return 1.0, shift
    every = slice(None, None, 1 + scored.outputs.size // _MOST_VALUES)
    labels, weights = scored.labels[every], scored.weights[every]
    # Classes × examples: NumPy is many times slower along a short last axis.
    logits = np.ascontiguousarray(scored.outputs[every].T, np.float64)
    inputs, start = np.stack([logits, np.broadcast_to(direction[:, None], logits.shape)]), np.array([1.0, shift])
    rows = np.arange(len(labels))

    def log_chances(at: np.ndarray) -> np.ndarray:
        return log_softmax(at[0] * inputs[0] + at[1] * inputs[1], axis=0)

    def loss(at: np.ndarray) -> float:
        # The penalty keeps the scale finite where every example is right.
        return float(-(weights * log_chances(at)[labels, rows]).sum() + ((at - start) ** 2).sum() / 2)

    def likeliest(free: list[int]) -> np.ndarray:
        at = start
        for _ in range(_STEPS if free else 0):
            chances, own = np.exp(log_chances(at)), inputs[free]
            centred, step = own - (chances * own).sum(axis=1, keepdims=True), np.zeros(2)
            slope = (at - start)[free] - (weights * centred[:, labels, rows]).sum(axis=1)
            curvature = np.einsum("icn,jcn->ij", centred * (chances * weights), centred)
            step[free] = np.linalg.solve(curvature + np.eye(len(free)), slope)
            if np.abs(step).max() < 1e-4:
                break
            at = _downhill(loss, at, step)
        return at

    fits = [(likeliest(free), len(free)) for free in ([], [0], *([[1], [0, 1]] if direction.any() else []))]
    best, _ = min((each for each in fits if each[0][0] > 0), key=lambda each: loss(each[0]) + _SIGNIFICANT * each[1])
    return float(best[0]), float(best[1])


def _downhill(loss: Callable[[np.ndarray], float], at: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Newton's step overshoots on logits that are far too sure."""
    now = loss(at)
    return next((at - step / 2**halved for halved in range(30) if loss(at - step / 2**halved) <= now), at)
