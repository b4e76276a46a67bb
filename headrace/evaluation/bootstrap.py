"""Bootstrap intervals for one model's metrics, and for one model's lead over another.

The unit that is resampled is an example, or a whole group of examples.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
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
    """One set of resamples. Every model scored with it sees the same ones, so differences are paired.

    Attributes:
        units: The number of groups, or without groups that of the examples.
    """

    def __init__(self, examples: int, groups: np.ndarray | None = None) -> None:
        unit_of_example = np.arange(examples) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.units = int(unit_of_example.max()) + 1
        pool_of_unit, self._weights = _resamples(self.units)
        pool_of_example = pool_of_unit[unit_of_example]
        self._order = np.argsort(pool_of_example, kind="stable")
        self._starts = np.searchsorted(pool_of_example[self._order], np.arange(self._weights.shape[1]))

    def samples(self, terms: Terms) -> dict[str, Floats]:
        """Return each metric's value on every resample."""
        pooled = {
            name: np.add.reduceat(term[self._order], self._starts, dtype=np.float64)
            for name, term in terms.terms.items()
        }
        # One product for all terms, since each one reads all the weights and wakes BLAS's threads.
        all_sums = self._weights @ np.column_stack(list(pooled.values()))
        sums = {}
        start = 0
        for name, term in pooled.items():
            end = start + term[0].size
            sums[name] = all_sums[:, start:end].reshape(RESAMPLES, *term.shape[1:])
            start = end
        return terms.evaluate(sums)

    def interval(self, metric: Metric, terms: Terms, samples: Floats, value: float) -> Interval | None:
        """Return the interval around a metric's `value`, from its `samples`, or None if too few are defined.

        A plain percentile interval is too narrow on few units, so it is widened as Student's t is. It has no width
        where all units agree, so a share that is constant or has few events also covers Wilson's interval.
        """
        defined = samples[np.isfinite(samples)]
        if self.units < 2 or len(defined) < len(samples) / 2:
            return None
        level = (1 + LEVEL) / 2
        widening = _student(level, self.units - 1) / _Z * math.sqrt(self.units / (self.units - 1))
        percentiles = np.quantile(defined, [1 - level, level])
        ends = [value, *(value + (percentiles - value) * widening)]
        trials = terms.trials.get(metric.name, 0)
        if metric.bounds == SHARE and np.ptp(defined) < 1e-9:
            ends += _wilson(value, min(trials or self.units, self.units))
        elif trials and trials * min(value, 1 - value) < _FEW_EVENTS:
            ends += _wilson(value, trials)
        lowest, highest = metric.bounds
        return max(float(min(ends)), lowest), min(float(max(ends)), highest)


@lru_cache(maxsize=2)
def _resamples(units: int) -> tuple[np.ndarray, Floats]:
    """Return each unit's pool, and how often each resample draws each pool.

    They depend only on the number of units, and one comparison needs the same ones several times.
    """
    random = np.random.default_rng(0)
    pools = min(units, _MAX_UNITS)
    pool_of_unit = random.permutation(units) % pools if units > pools else np.arange(units)
    # Each resample's draws get a range of their own, so that one bincount counts them all.
    draws = random.integers(pools, size=(RESAMPLES, pools)) + np.arange(RESAMPLES)[:, None] * pools
    times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return pool_of_unit.astype(np.int16), times_drawn.astype(np.float64)


@dataclass(frozen=True)
class Lead:
    """How much better the candidate is. The bounds are None where there are too few examples to say."""

    size: float
    low: float | None
    high: float | None

    def is_above(self, limit: float) -> bool:
        """Tell whether even the lower bound is above the limit."""
        return self.low is not None and self.low > limit


def paired_lead(metric: Metric, candidate: Terms, reference: Terms, groups: np.ndarray | None, risk: float) -> Lead:
    """Measure the candidate's lead over the reference, scoring both on the same resamples.

    Each bound leaves out half of `risk`, and is the wider of the percentile's and Student's: a bootstrap alone
    is too sure of itself on few units.
    """
    name = metric.name
    bootstrap = Bootstrap(len(candidate), groups)
    size = float(metric.gain(candidate.metrics()[name], reference.metrics()[name]))
    leads = metric.gain(bootstrap.samples(candidate)[name], bootstrap.samples(reference)[name])
    defined = leads[np.isfinite(leads)]
    units = bootstrap.units
    if units < 3 or len(defined) < len(leads) / 2:
        return Lead(size, None, None)
    half_width = _student(1 - risk / 2, units - 1) * float(defined.std()) * math.sqrt(units / (units - 1))
    trials = candidate.trials.get(name)
    if trials:  # an example that goes the other way may be next, though none has come yet
        z_squared = NormalDist().inv_cdf(1 - risk / 2) ** 2
        half_width = max(half_width, z_squared / (trials + z_squared))
    low, high = np.quantile(defined, [risk / 2, 1 - risk / 2])
    return Lead(size, min(float(low), size - half_width), max(float(high), size + half_width))


def _wilson(share: float, trials: int) -> list[float]:
    """Return the ends of Wilson's score interval for a share of successes."""
    centre = share + _Z**2 / (2 * trials)
    half_width = _Z * math.sqrt(max(0.0, share * (1 - share)) / trials + _Z**2 / (4 * trials**2))
    divisor = 1 + _Z**2 / trials
    return [(centre - half_width) / divisor, (centre + half_width) / divisor]


def _student(level: float, freedom: int) -> float:
    """Return a quantile of Student's t: exact for up to two degrees of freedom, else by the Cornish-Fisher series."""
    if freedom == 1:
        return math.tan(math.pi * (level - 0.5))
    if freedom == 2:
        return (2 * level - 1) / math.sqrt(2 * level * (1 - level))
    z = NormalDist().inv_cdf(level)
    terms = ((z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
