"""Telling spectrograms from other arrays, and what their encoding needs to know."""

import numpy as np

from headrace.datasets.manifest import Record

_BANDS = range(16, 1_026)
_NEIGHBOURS_ALIKE, _MORE_THAN_OTHERS = 0.7, 0.15  # correlations
_RANGE_OF_POWERS = 0.05  # their median, as a share of their 99th percentile


class Spectrogram(Record):
    offset: float | None  # for powers or magnitudes, what is added before their logarithm is taken
    spread: float  # of the logarithms
    peak: float  # of a usual frame that is loud


class SpectrogramSample:
    """Frames from all over the training split."""

    def __init__(self, pieces: list[np.ndarray]) -> None:
        self._frames = np.concatenate(pieces)

    def _values(self, logarithm: bool) -> tuple[np.ndarray, float | None]:
        values = self._frames.astype(np.float64)
        if not logarithm:
            return values, None
        offset = float(np.quantile(values[values > 0], 0.02))
        return np.log(values + offset), offset

    @property
    def holds_powers(self) -> bool:
        """Never negative, and with a few values far above the rest."""
        values = self._frames
        return bool(values.min() >= 0 and np.median(values) < _RANGE_OF_POWERS * np.quantile(values, 0.99))

    @property
    def looks_like_one(self) -> bool:
        """Its channels have an order: each goes with the next far more than with a distant one."""
        if self._frames.shape[1] not in _BANDS:
            return False
        values = self._values(self.holds_powers)[0]
        values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
        near, far = ((values[:, apart:] * values[:, :-apart]).mean() for apart in (1, values.shape[1] // 2))
        return bool(near > _NEIGHBOURS_ALIKE and near - far > _MORE_THAN_OTHERS)

    def fitted(self, logarithm: bool) -> Spectrogram:
        values, offset = self._values(logarithm)
        return Spectrogram(
            offset=offset, spread=float(values.std()) or 1.0, peak=float(np.quantile(values.max(axis=1), 0.9))
        )
