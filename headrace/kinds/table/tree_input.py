"""A table's stored slots as the columns that trees split on."""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.kinds.encoding import MAX_TREE_CODES, TreeInput
from headrace.kinds.table.features import FIRST_CODE, UNSEEN_CODE, Feature

_TERMS = 1_000  # of a text get a column each: those that go with the label, and then the commonest


def tree_columns(stored: Any, features: list[Feature]) -> TreeInput:
    """Numbers and categories stay as they are stored, in their order. The terms of texts follow them."""
    plain, categorical, terms, position = list[int](), [], [], 0
    for feature in features:
        if feature.type == "text":
            terms.append(_presence(stored[:, position : position + feature.length], min(_TERMS, len(feature.rarity))))
        else:
            categorical += [len(plain)] if feature.is_category else []
            plain += range(position, position + feature.width)
        position += feature.width
    columns = tf.gather(stored, tf.constant(plain, tf.int32), axis=1) if terms else stored
    categories = [feature for feature in features if feature.is_category]
    if any(_codes_kept(feature) < feature.code_count for feature in categories):
        limits = np.full(len(plain), np.inf, np.float32)
        limits[categorical] = [_codes_kept(feature) for feature in categories]
        columns = tf.where(columns >= limits, float(UNSEEN_CODE), columns)
    return TreeInput(tf.concat([columns, *terms], axis=1), None, tuple(categorical))


def _codes_kept(feature: Feature) -> int:
    """Higher codes of the category count as unseen. Buckets have too few rows for trees, unless they are all it has."""
    codes = FIRST_CODE + len(feature.vocabulary) if feature.vocabulary else feature.code_count
    return min(codes, MAX_TREE_CODES)


def _presence(stored: Any, terms: int) -> Any:
    codes, rows = tf.cast(stored, tf.int32), tf.shape(stored)[0]
    cells = tf.where(codes <= terms, codes, 0) + (terms + 1) * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(stored), cells, rows * (terms + 1))
    return tf.reshape(counts, (-1, terms + 1))[:, 1:]
