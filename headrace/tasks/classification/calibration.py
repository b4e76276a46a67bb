"""Making logits say how often a class is right."""

from collections.abc import Callable

import numpy as np

from headrace.tasks.decision import Scored

_STEPS = 20
_SIGNIFICANT = 3.0  # in log-likelihood: what two parameters gain by chance one time in twenty
_MOST_VALUES = 1_000_000


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def fit_calibration(scored: Scored, direction: np.ndarray, shift: float) -> tuple[float, float]:
    """The scale and the shift for which `scale * logits + shift * direction` is likeliest.

    They stay at 1 and the given `shift` unless the validation split shows that to be wrong, so a small split cannot
    spoil a model that is calibrated already.
    """
    if not len(scored.labels):
        return 1.0, shift
    every = slice(None, None, 1 + scored.outputs.size // _MOST_VALUES)
    logits, labels, weights = scored.outputs[every].astype(np.float64), scored.labels[every], scored.weights[every]
    inputs, start = np.stack([logits, np.broadcast_to(direction, logits.shape)], axis=-1), np.array([1.0, shift])
    rows = np.arange(len(labels))

    def loss(at: np.ndarray) -> float:
        # The penalty keeps the scale finite where every example is right.
        return float(-weights @ log_softmax(inputs @ at)[rows, labels] + ((at - start) ** 2).sum() / 2)

    found = start
    for _ in range(_STEPS):
        chances = np.exp(log_softmax(inputs @ found))[..., None]
        centred = inputs - (chances * inputs).sum(axis=1, keepdims=True)
        slope = found - start - weights @ centred[rows, labels]
        curvature = np.eye(2) + (centred * chances * weights[:, None, None]).reshape(-1, 2).T @ centred.reshape(-1, 2)
        if np.abs(step := np.linalg.solve(curvature, slope)).max() < 1e-4:
            break
        found = _downhill(loss, found, step)
    if found[0] <= 0 or loss(start) - loss(found) < _SIGNIFICANT:
        return 1.0, shift
    return float(found[0]), float(found[1])


def _downhill(loss: Callable[[np.ndarray], float], at: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Newton's step overshoots on logits that are far too sure."""
    now = loss(at)
    return next((at - step / 2**halved for halved in range(30) if loss(at - step / 2**halved) <= now), at)
