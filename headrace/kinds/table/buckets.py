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
_MAX_BUCKETS = 50_000


def bucket_count(counts: pl.DataFrame, listed: pl.DataFrame, least_recurring: float = 0) -> int:
    """How many buckets the counted values that are not listed can fill.

    On average a bucket gets at least two values and `MIN_ROWS` rows. It also gets a row whose value recurs, since
    nothing can be learnt from the others. There are none unless the share `least_recurring` of the rows recur. A column
    that lists nothing has two buckets all the same, so that the model has an input.
    """
    unlisted = counts.join(listed, "value", "anti")
    rows = unlisted.select(OWNER_COUNT).to_series().to_numpy()
    recurring_rows = rows[rows > 1].sum()
    buckets = int(min(len(rows) // 2, rows.sum() // MIN_ROWS, recurring_rows, _MAX_BUCKETS))
    if buckets > 1 and recurring_rows >= least_recurring * rows.sum():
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
