"""Which numbers are usual in a column, judged by the quantiles that training stored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.kinds.table.features import Feature

_FEWEST_DEVIATIONS = 5  # from the centre, before a number can be far out
_LONGEST_TAIL = 50
_ROWS_FOR_TAILS = 400  # the quantiles of fewer rows understate a tail


@dataclass(frozen=True)
class NumberRange:
    """A few ordinary numbers lie outside `low` to `high`. Hardly any lies beyond `far_low` or `far_high`."""

    low: float
    high: float
    far_low: float
    far_high: float
    tiny: float  # a positive number below it is far out too, as a price in dollars is among cents

    @classmethod
    def of(cls, feature: Feature, training_rows: int) -> "NumberRange":
        """The range of a number column that has a slot."""
        slot = feature.slots[0]
        steps = len(slot.quantiles) - 1
        low, lower_quartile, median, upper_quartile, high = (slot.quantiles[steps * at // 4] for at in range(5))
        if low == high:  # too few rows had another value for the quantiles to show it
            return cls(-math.inf, math.inf, -math.inf, math.inf, 0)
        widening = min(max(1, math.sqrt(_ROWS_FOR_TAILS / max(1, training_rows))), 4)
        far_low = low - widening * _margin(median - low, median - lower_quartile)
        far_high = high + widening * _margin(high - median, upper_quartile - median)
        # The fewer the rows, the larger the gap that chance leaves between zero and the smallest of them.
        stays_clear_of_zero = low > 0 and low > lower_quartile * max(0.15, 60 / max(1, training_rows))
        return cls(
            low,
            high,
            min(far_low, slot.center - _FEWEST_DEVIATIONS * slot.scale),
            max(far_high, slot.center + _FEWEST_DEVIATIONS * slot.scale),
            low / 4 if stays_clear_of_zero else 0,
        )

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers < self.low) | (numbers > self.high)

    def is_far_out(self, numbers: Any) -> Any:
        """For one number, or for each in an array."""
        is_tiny = (numbers > 0) & (numbers < self.tiny)
        return (numbers < self.far_low) | (numbers > self.far_high) | is_tiny


def _margin(to_end: float, to_quartile: float) -> float:
    """How far ordinary numbers may pass one end of the range, given two distances from the median.

    A flat distribution gets as much again as it has. One with a long tail gets more.
    """
    tail = to_end / (2 * to_quartile) if to_quartile else _LONGEST_TAIL
    return to_end * math.sqrt(min(max(1, tail), _LONGEST_TAIL))
