"""The manifest of a dataset of arrays, and the statistics of the training split that go into it.

A frame is all that an array holds at one step of its time axis, and a sample of frames tells spectrograms from other
arrays. An array's magnitude tells whether it is on another scale than the rest, as raw 16-bit samples are among volts.
"""

from dataclasses import dataclass, field

import numpy as np

from headrace.datasets.manifest import DatasetManifest, Record
from headrace.datasets.moments import Moments, Scaling
from headrace.datasets.splits import TRAIN, Splits


class Spectrogram(Record):
    """What the encoding of spectrograms needs to know of the training split."""

    offset: float | None  # for powers or magnitudes, what is added before their logarithm is taken
    spread: float  # of the logarithms
    peak: float  # of a usual frame that is loud


class ArrayInfo(Scaling):
    """How the arrays are stored, with the mean and spread of each channel in the training split."""

    shape: list[int]
    time_axis: int
    fixed: bool  # whether all the arrays had one length
    path: str  # the column that names the files
    spectrogram: Spectrogram | None = None
    magnitudes: list[float] | None = None  # the least and the most that a training array's root mean square can be

    def with_encoding_of(self, other: "ArrayInfo") -> "ArrayInfo":
        """Return a copy with the statistics that a model of the other dataset encodes by."""
        return self.model_copy(update={"mean": other.mean, "std": other.std, "spectrogram": other.spectrogram})

    @property
    def length(self) -> int:
        """The number of frames that every array is padded or cropped to."""
        return self.shape[self.time_axis]

    @property
    def open_shape(self) -> list[int | None]:
        """The shape with None for the time axis, which may have any length in raw input."""
        return [None if axis == self.time_axis else size for axis, size in enumerate(self.shape)]


class ArraysManifest(DatasetManifest):
    """The manifest of the kind arrays."""

    array: ArrayInfo


# Magnitudes

_FAR_OUTSIDE = 10  # times the largest magnitude in the dataset, or one part in so many of the smallest


def magnitude_of(values: np.ndarray) -> float:
    """Return the root of the mean square."""
    flat = values.reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64) / len(flat)))


def usual_magnitudes(magnitudes: np.ndarray) -> list[float] | None:
    """Return the range of magnitudes, widened to powers of two so that it gives away no array's own."""
    positive = magnitudes[magnitudes > 0]
    if not len(positive):
        return None
    return [float(2 ** np.floor(np.log2(positive.min()))), float(2 ** np.ceil(np.log2(positive.max())))]


def is_on_another_scale(values: np.ndarray, usual: list[float] | None) -> bool:
    """Tell whether an array lies far outside the range that `usual_magnitudes` gave."""
    if not usual:
        return False
    magnitude = magnitude_of(values)
    return 0 < magnitude < usual[0] / _FAR_OUTSIDE or magnitude > usual[1] * _FAR_OUTSIDE


# Frames

SAMPLE_CELLS = 2_000_000
_CELLS_AT_ONCE = 1_000_000
_BANDS = range(16, 1_026)
_NEIGHBOURS_ALIKE = 0.7  # a correlation
_MORE_THAN_DISTANT = 0.15  # a difference of correlations
_RANGE_OF_POWERS = 0.05  # their median, as a share of their 99th percentile


@dataclass(frozen=True)
class Sampling:
    """Which frames are sampled, wherever the shards end: one in `every` of all the training frames, end to end."""

    starts: np.ndarray  # the frames before each example's
    every: int

    @classmethod
    def of(cls, lengths: np.ndarray, splits: Splits, channels: int) -> "Sampling":
        """Plan a sample of at most about `SAMPLE_CELLS` values, from examples with so many frames."""
        training_lengths = np.where(splits == TRAIN, lengths, 0).astype(np.int64)
        total = int(training_lengths.sum())
        most_frames = max(2, SAMPLE_CELLS // channels)
        every = 1
        while total > most_frames * every:
            every *= 2
        return cls(np.cumsum(training_lengths) - training_lengths, every)

    def __getitem__(self, chosen: np.ndarray) -> "Sampling":
        return Sampling(self.starts[chosen], self.every)


@dataclass
class FrameStatistics:
    """The moments of some training frames, and a sample of them. They are found for each shard, and merged."""

    moments: Moments = field(default_factory=Moments)
    sample: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, features: np.ndarray, time_axis: int, splits: Splits, sampling: Sampling) -> "FrameStatistics":
        """Gather the statistics of one shard, without the padding."""
        statistics = cls()
        training = np.flatnonzero(splits == TRAIN)
        length = features.shape[time_axis + 1]
        step = max(1, _CELLS_AT_ONCE // features[0].size)
        for start in range(0, len(training), step):
            chosen = training[start : start + step]
            frames = np.moveaxis(features[chosen], time_axis + 1, 1).reshape(len(chosen), length, -1)
            is_real = ~np.isnan(frames[..., 0])
            is_sampled = (sampling.starts[chosen, None] + np.arange(length)) % sampling.every == 0
            statistics.moments.add(frames[is_real])
            statistics.sample.append(frames[is_real & is_sampled])
        return statistics

    def merge(self, other: "FrameStatistics") -> None:
        """Take in the statistics of a later shard."""
        self.moments.merge(other.moments)
        self.sample += other.sample


class SpectrogramSample:
    """Frames from all over the training split, which show whether the arrays are spectrograms."""

    def __init__(self, frames_by_shard: list[np.ndarray]) -> None:
        self._frames = np.concatenate(frames_by_shard)

    @property
    def holds_powers(self) -> bool:
        """Whether the values are never negative, and a few lie far above the rest."""
        values = self._frames
        return bool(values.min() >= 0 and np.median(values) < _RANGE_OF_POWERS * np.quantile(values, 0.99))

    @property
    def looks_like_spectrograms(self) -> bool:
        """Whether the channels have an order: each goes with the next far more than with a distant one."""
        channels = self._frames.shape[1]
        if channels not in _BANDS:
            return False
        values, _ = self._values(self.holds_powers)
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)

        def correlation(apart: int) -> float:
            return float((values[:, apart:] * values[:, :-apart]).mean())

        near = correlation(1)
        return near > _NEIGHBOURS_ALIKE and near - correlation(channels // 2) > _MORE_THAN_DISTANT

    def fitted(self, logarithm: bool) -> Spectrogram:
        """Measure the values, or with `logarithm` their logarithms."""
        values, offset = self._values(logarithm)
        return Spectrogram(
            offset=offset, spread=float(values.std()) or 1.0, peak=float(np.quantile(values.max(axis=1), 0.9))
        )

    def _values(self, logarithm: bool) -> tuple[np.ndarray, float | None]:
        values = self._frames.astype(np.float64)
        if not logarithm:
            return values, None
        offset = float(np.quantile(values[values > 0], 0.02))
        return np.log(values + offset), offset
