"""What the loop adjusts as it trains: the learning rate, when to stop, and the loss scale.

The loss is scaled for float16, whose small gradients would otherwise round to zero. Keras' own scaling branches on each
step's gradients, and a GPU must then wait for the host. Here nothing branches: a replica whose gradients overflow gives
zeros and halves its scale, and the host learns of that once a block.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_WARMUP_STEPS = 50
_RATE_FLOOR = 0.02  # the share of the peak rate at which the decay ends

_STEPS_TO_DOUBLE_SCALE = 2_000
_LARGEST_SCALE = 2.0**24


@dataclass
class TrainingSchedule:
    """A short warm-up, then cosine decay over `epochs`.

    Early stopping would cut the decay short, so the rate is also halved whenever the validation loss
    has stalled for a third of `patience`.
    """

    epochs: int
    patience: int
    learning_rate: float
    best_loss: float = math.inf
    stalled: int = 0  # epochs since the best loss
    factor: float = 1.0  # what the halvings have left of the rate

    def rates(self, steps: np.ndarray, steps_per_epoch: int) -> np.ndarray:
        """Return the learning rate for each of these steps, which are counted over all epochs."""
        total_steps = self.epochs * steps_per_epoch
        warmup_steps = min(_MAX_WARMUP_STEPS, max(1, total_steps // 20))
        warmup = np.minimum(1, (steps + 1) / warmup_steps)
        decay = _RATE_FLOOR + (1 - _RATE_FLOOR) * (1 + np.cos(np.pi * steps / total_steps)) / 2
        return np.asarray(self.learning_rate * self.factor * warmup * decay)

    def observe(self, loss: float) -> bool:
        """Take an epoch's validation loss, and say whether it is the best so far."""
        if loss < self.best_loss:
            self.best_loss = loss
            self.stalled = 0
            return True
        self.stalled += 1
        if self.stalled % max(2, self.patience // 3) == 0:
            self.factor /= 2
        return False

    @property
    def exhausted(self) -> bool:
        """Whether early stopping is on, and its patience has run out."""
        return 0 < self.patience <= self.stalled


@dataclass
class LossScale:
    """The factor on the loss, which halves with each overflow and doubles after many steps without one."""

    value: float = 2.0**15
    steady_steps: int = 0

    def observe(self, overflows: float, steps: int) -> None:
        """Adjust the scale after a block of `steps`, in which an average replica had this many `overflows`."""
        self.value = max(1.0, self.value / 2 ** math.ceil(overflows))
        self.steady_steps = 0 if overflows else self.steady_steps + steps
        if self.steady_steps >= _STEPS_TO_DOUBLE_SCALE:
            self.value = min(2 * self.value, _LARGEST_SCALE)
            self.steady_steps = 0


def unscaled(gradients: list[Any], scale: Any) -> tuple[list[Any], Any]:
    """Return the true gradients and an overflow count of 0. If any gradient overflowed, return zeros and 1."""
    dense = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
    total = tf.add_n([tf.reduce_sum(gradient) for gradient in dense if gradient is not None])
    is_finite = tf.math.is_finite(total)
    usable = [None if gradient is None else tf.where(is_finite, gradient / scale, 0.0) for gradient in dense]
    return usable, 1 - tf.cast(is_finite, tf.float32)
