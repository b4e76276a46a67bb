"""Whether one model is better than another, beyond what the choice of test examples could explain."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from headrace.evaluation.bootstrap import Bootstrap, student
from headrace.tasks.metrics import Metric, Terms


@dataclass(frozen=True)
class Lead:
    """How much better the candidate is. The bounds are None where there are too few examples to say."""

    size: float
    low: float | None
    high: float | None

    def is_above(self, limit: float) -> bool:
        return self.low is not None and self.low > limit


def paired_lead(metric: Metric, candidate: Terms, reference: Terms, groups: np.ndarray | None, risk: float) -> Lead:
    """Both are scored on the same resamples, of whole groups if there are any.

    Each bound leaves out half of `risk`, and is the wider of the percentile's and Student's: a bootstrap alone
    is too sure of itself on few units.
    """
    bootstrap = Bootstrap(len(candidate), groups)
    size = float(metric.gain(candidate.metrics()[metric.name], reference.metrics()[metric.name]))
    leads = metric.gain(bootstrap.samples(candidate)[metric.name], bootstrap.samples(reference)[metric.name])
    defined, units = leads[np.isfinite(leads)], bootstrap.units
    if units < 3 or len(defined) < len(leads) / 2:
        return Lead(size, None, None)
    reach = student(1 - risk / 2, units - 1) * float(defined.std()) * math.sqrt(units / (units - 1))
    if trials := candidate.trials.get(
        metric.name
    ):  # an example that goes the other way may be next, though none has come yet
        squared = NormalDist().inv_cdf(1 - risk / 2) ** 2
        reach = max(reach, squared / (trials + squared))
    low, high = np.quantile(defined, [risk / 2, 1 - risk / 2])
    return Lead(size, min(float(low), size - reach), max(float(high), size + reach))
