"""Loss scaling for float16, whose small gradients would otherwise round to zero.

Keras' own branches on each step's gradients, and a GPU must then wait for the host. Here nothing branches: a replica
whose gradients overflow gives zeros and halves its scale, and the host learns of that once a block.
"""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

_STEPS_TO_DOUBLE = 2_000
_LARGEST = 2.0**24


@dataclass
class LossScale:
    value: float = 2.0**15
    steady_steps: int = 0

    def observe(self, overflows: float, steps: int) -> None:
        """`overflows` is the number in a block, on an average replica."""
        self.value = max(1.0, self.value / 2 ** math.ceil(overflows))
        self.steady_steps = 0 if overflows else self.steady_steps + steps
        if self.steady_steps >= _STEPS_TO_DOUBLE:
            self.value, self.steady_steps = min(2 * self.value, _LARGEST), 0


def unscaled(gradients: list[Any], scale: Any) -> tuple[list[Any], Any]:
    """The true gradients and 0; or zeros and 1, if any overflowed."""
    dense = [None if each is None else tf.convert_to_tensor(each) for each in gradients]
    is_finite = tf.math.is_finite(tf.add_n([tf.reduce_sum(each) for each in dense if each is not None]))
    kept = [None if each is None else tf.where(is_finite, each / scale, 0.0) for each in dense]
    return kept, 1 - tf.cast(is_finite, tf.float32)
