"""Statistics of the training split's frames: found for each shard, and merged."""

from dataclasses import dataclass, field

import numpy as np

from headrace.datasets.moments import Moments
from headrace.datasets.splits import TRAIN, Splits

SAMPLE_CELLS = 2_000_000
_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Sampling:
    """Of all the training frames, end to end, one in `every` is taken."""

    starts: np.ndarray  # the frames before each example's
    every: int

    @classmethod
    def of(cls, lengths: np.ndarray, splits: Splits, channels: int) -> "Sampling":
        own, every = np.where(splits == TRAIN, lengths, 0).astype(np.int64), 1
        while -(-int(own.sum()) // every) > max(2, SAMPLE_CELLS // channels):
            every *= 2
        return cls(np.cumsum(own) - own, every)

    def __getitem__(self, chosen: np.ndarray) -> "Sampling":
        return Sampling(self.starts[chosen], self.every)


@dataclass
class Frames:
    moments: Moments = field(default_factory=Moments)
    sample: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, features: np.ndarray, time_axis: int, splits: Splits, sampling: Sampling) -> "Frames":
        found, training = cls(), np.flatnonzero(splits == TRAIN)
        step, length = max(1, _CELLS_AT_ONCE // features[0].size), features.shape[time_axis + 1]
        for chosen in (training[start : start + step] for start in range(0, len(training), step)):
            frames = np.moveaxis(features[chosen], time_axis + 1, 1).reshape(len(chosen), length, -1)
            is_real = ~np.isnan(frames[..., 0])
            is_taken = (sampling.starts[chosen, None] + np.arange(length)) % sampling.every == 0
            found.moments.add(frames[is_real])
            found.sample.append(frames[is_real & is_taken])
        return found

    def merge(self, other: "Frames") -> None:
        self.moments.merge(other.moments)
        self.sample += other.sample
