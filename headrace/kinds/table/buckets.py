"""Codes for values that are too rare to be listed in a model. `text_ops` does the same.

Such a value is hashed into one of a few buckets. Every possible value falls into some bucket, and a bucket holds
several values of the training rows, so the model can neither list them nor confirm a guess.
"""

import numpy as np
import polars as pl

from headrace.datasets.privacy import MIN_ROWS, OWNER_COUNT

PRIME = 2**31 - 1
# A character's code point is multiplied by the factor of its position. Stored models depend on these.
FACTORS = np.array([pow(950_706_376, position + 1, PRIME) for position in range(256)], np.int64)
_MAX_BUCKETS = 20_000


def bucket_count(counts: pl.DataFrame, listed: pl.DataFrame) -> int:
    """How many buckets the counted values that are not listed can fill.

    On average a bucket gets at least two values, and `MIN_ROWS` rows whose value recurs. Values that never recur
    earn no bucket, since nothing can be learnt from them. A column that lists nothing gets two all the same, so that
    the model has an input.
    """
    unlisted = counts.join(listed, "value", "anti")
    recurring_rows = unlisted.select(OWNER_COUNT.filter(OWNER_COUNT > 1).sum()).item()
    buckets = int(min(recurring_rows // MIN_ROWS, unlisted.height // 2, _MAX_BUCKETS))
    if buckets > 1:
        return buckets
    return 2 if listed.is_empty() else 0


def buckets_of(texts: pl.Series, buckets: int) -> np.ndarray:
    """Each text's bucket, from 0."""
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    ends = lengths.cumsum()
    characters = np.frombuffer(texts.str.join("").item().encode("utf-32-le"), "<u4")
    positions = np.arange(len(characters)) - np.repeat(ends - lengths, lengths)
    running_sums = np.append(0, (characters * FACTORS[positions % len(FACTORS)] % PRIME).cumsum())
    return np.asarray((running_sums[ends] - running_sums[ends - lengths]) % PRIME % buckets)
