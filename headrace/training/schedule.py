"""How long to train, and at what learning rate."""

import math
from dataclasses import dataclass

import numpy as np

_MAX_WARMUP_STEPS = 50
_FLOOR = 0.02


@dataclass
class Schedule:
    """A short warm-up, then cosine decay over `epochs`.

    Early stopping would cut the decay short, so the rate is also halved whenever the validation loss
    has stalled for a third of `patience`.
    """

    epochs: int
    patience: int
    learning_rate: float
    best_loss: float = math.inf
    stalled: int = 0
    factor: float = 1.0

    def rates(self, steps: np.ndarray, steps_per_epoch: int) -> np.ndarray:
        total = self.epochs * steps_per_epoch
        warmup = np.minimum(1, (steps + 1) / min(_MAX_WARMUP_STEPS, max(1, total // 20)))
        decay = _FLOOR + (1 - _FLOOR) * (1 + np.cos(np.pi * steps / total)) / 2
        return np.asarray(self.learning_rate * self.factor * warmup * decay)

    def observe(self, loss: float) -> bool:
        """Take an epoch's validation loss, and say whether it is the best so far."""
        if loss < self.best_loss:
            self.best_loss, self.stalled = loss, 0
            return True
        self.stalled += 1
        if self.stalled % max(2, self.patience // 3) == 0:
            self.factor /= 2
        return False

    @property
    def exhausted(self) -> bool:
        return 0 < self.patience <= self.stalled
