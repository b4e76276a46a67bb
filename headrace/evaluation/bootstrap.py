"""Percentile bootstrap intervals, over examples or over groups of them."""

import numpy as np

from headrace.tasks.metrics import Floats, Terms

RESAMPLES = 1_000
LEVEL = 0.95
# Beyond this, units are pooled at random. That leaves the variance of a sum as it is, and bounds the work.
_MAX_UNITS = 1_000

Interval = tuple[float, float]


class Bootstrap:
    """One set of resamples. Every model scored with it sees the same ones, so differences are paired."""

    def __init__(self, examples: int, groups: np.ndarray | None = None, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        unit = np.arange(examples) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.units = int(unit.max()) + 1
        if self.units > _MAX_UNITS:
            unit = random.permutation(self.units)[unit] % _MAX_UNITS
        self._order = np.argsort(unit, kind="stable")
        pools = min(self.units, _MAX_UNITS)
        self._starts = np.searchsorted(unit[self._order], np.arange(pools))
        draws = random.integers(pools, size=(RESAMPLES, pools)) + np.arange(RESAMPLES)[:, None] * pools
        self._weights = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)

    def samples(self, terms: Terms) -> dict[str, Floats]:
        pooled = {
            name: np.add.reduceat(each[self._order], self._starts, dtype=np.float64)
            for name, each in terms.terms.items()
        }
        return terms.evaluate({name: self._weights @ sums for name, sums in pooled.items()})

    def interval(self, samples: Floats) -> Interval | None:
        defined = samples[np.isfinite(samples)]
        if self.units < 2 or len(defined) < len(samples) / 2:
            return None
        low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return float(low), float(high)
