"""Percentile bootstrap intervals, over examples or over groups of them."""

import math
from statistics import NormalDist

import numpy as np

from headrace.tasks.metrics import SHARE, Floats, Metric, Terms

RESAMPLES = 1_000
LEVEL = 0.95
# Beyond this, units are pooled at random. That leaves the variance of a sum as it is, and bounds the work.
_MAX_UNITS = 1_000
_Z = NormalDist().inv_cdf((1 + LEVEL) / 2)
_FEW_EVENTS = 10  # with fewer mistakes or successes, a share also gets Wilson's interval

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
        pooled = [np.add.reduceat(each[self._order], self._starts, dtype=np.float64) for each in terms.terms.values()]
        # One product for all terms, since each one reads all the weights and wakes BLAS's threads.
        sums = self._weights @ np.column_stack(pooled)
        parts = np.split(sums, np.cumsum([each[0].size for each in pooled])[:-1], axis=1)
        shaped = (part.reshape(RESAMPLES, *each.shape[1:]) for part, each in zip(parts, pooled, strict=True))
        return terms.evaluate(dict(zip(terms.terms, shaped, strict=True)))

    def interval(self, metric: Metric, terms: Terms, samples: Floats, value: float) -> Interval | None:
        """A bootstrap is too sure of itself on few units, and certain where all of them agree."""
        defined = samples[np.isfinite(samples)]
        if self.units < 2 or len(defined) < len(samples) / 2:
            return None
        level = (1 + LEVEL) / 2
        widening = student(level, self.units - 1) / _Z * math.sqrt(self.units / (self.units - 1))
        ends = [value, *(value + (np.quantile(defined, [1 - level, level]) - value) * widening)]
        trials = terms.trials.get(metric.name, 0)
        if metric.bounds == SHARE and np.ptp(defined) < 1e-9:
            ends += _wilson(value, min(trials or self.units, self.units))
        elif trials and trials * min(value, 1 - value) < _FEW_EVENTS:
            ends += _wilson(value, trials)
        return max(float(min(ends)), metric.bounds[0]), min(float(max(ends)), metric.bounds[1])


def _wilson(share: float, trials: int) -> list[float]:
    reach = _Z * math.sqrt(max(0.0, share * (1 - share)) / trials + _Z**2 / (4 * trials**2))
    return [(share + _Z**2 / (2 * trials) + each) / (1 + _Z**2 / trials) for each in (-reach, reach)]


def student(level: float, freedom: int) -> float:
    """A quantile of Student's t: exact for up to two degrees of freedom, and by the Cornish-Fisher series for more."""
    if freedom == 1:
        return math.tan(math.pi * (level - 0.5))
    if freedom == 2:
        return (2 * level - 1) / math.sqrt(2 * level * (1 - level))
    z = NormalDist().inv_cdf(level)
    terms = ((z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
