"""The mean of something in each series, from sums over the parts that hold it."""

import numpy as np

from headrace.datasets.splits import TEST, TRAIN, UNUSED
from headrace.kinds.series.ordered import OrderedPart


def sums_by_split(part: OrderedPart, values: np.ndarray) -> np.ndarray:
    """[sum and count, split, series] of the values that are finite. Unused rows go with the test split."""
    is_finite, size = np.isfinite(values), part.series.stop - part.series.start
    splits = np.where((own := part["splits"]) == UNUSED, TEST, own).astype(np.int64)
    cells = (splits * size + part.members)[is_finite]
    return np.array([np.bincount(cells, each, 3 * size) for each in (values[is_finite], None)]).reshape(2, 3, size)


def series_means(sums: np.ndarray, up_to: int = TRAIN) -> np.ndarray:
    """Over the splits up to this one, or for a series that has no value in them, over all its rows."""
    chosen = sums[:, : up_to + 1].sum(axis=1)
    total, counts = np.where(chosen[1] > 0, chosen, sums.sum(axis=1))
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)
