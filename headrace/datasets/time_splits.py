"""Holding out the latest periods, so that a model is tested on what came after all that it learnt from."""

from dataclasses import dataclass

import numpy as np

from headrace.datasets.splits import TEST, TRAIN, VALIDATION, Pool, Shares, count_splits
from headrace.engines.blocks import Block, Blocks, Read, uniform_from

_SAMPLED_TIMES = 1_000_000


@dataclass(frozen=True)
class TimeSpans:
    """Where the test split begins, and where the training and validation splits end."""

    tested_from: float
    learnt_until: float


def split_by_time(blocks: Blocks[Block], times: Read, given: Read | None, pool: Pool, shares: Shares) -> Read:
    """Move the latest training examples to each split that the user has not `given`. No period is cut in two.

    The earliest period stays in training, so with too few periods a split stays empty.
    """

    def as_given(block: Block) -> np.ndarray:
        return given(block) if given else np.full(len(block), TRAIN, np.int8)

    def sample(block: Block) -> np.ndarray:
        is_sampled = uniform_from(block.rows.start, len(block)) < _SAMPLED_TIMES / blocks.rows
        return np.asarray(times(block)[pool.chosen(block) & (as_given(block) == TRAIN) & is_sampled])

    periods, sizes = np.unique(blocks.joined(sample), return_counts=True)
    total = sizes.sum()
    is_given = count_splits(blocks, pool, as_given).sum(axis=1) > 0
    starts: dict[int, float] = {}
    for split, share in ((TEST, shares.test), (VALIDATION, shares.validation)):
        if is_given[split] or not share or len(periods) < 2:
            continue
        from_the_end = sizes[:0:-1].cumsum()
        taken = 1 + int(np.abs(from_the_end - share * total).argmin())
        if split == TEST and shares.validation and not is_given[VALIDATION] and len(periods) > 2:
            taken = min(taken, len(periods) - 2)
        starts[split] = periods[-taken]
        periods = periods[:-taken]
        sizes = sizes[:-taken]

    def splits_of(block: Block) -> np.ndarray:
        before = as_given(block)
        splits = before.copy()
        for split in sorted(starts):
            splits[(before == TRAIN) & (times(block) >= starts[split])] = split
        return splits

    return splits_of


def time_spans(blocks: Blocks[Block], times: Read, splits: Read) -> TimeSpans:
    def extremes(block: Block) -> tuple[float, float]:
        is_test = splits(block) == TEST
        is_learnt = np.isin(splits(block), (TRAIN, VALIDATION))
        return times(block)[is_test].min(initial=np.inf), times(block)[is_learnt].max(initial=-np.inf)

    firsts, lasts = zip(*blocks.map(extremes), strict=True)
    return TimeSpans(float(min(firsts)), float(max(lasts)))
