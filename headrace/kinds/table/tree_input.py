"""A table's stored slots as the columns that trees split on."""

from typing import Any

import tensorflow as tf

from headrace.kinds.encoding import MAX_TREE_CODES, TreeInput
from headrace.kinds.table.features import UNSEEN_CODE, Feature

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
    if any(each.is_category and each.code_count > MAX_TREE_CODES // 2 for each in features):
        is_rare = (columns >= MAX_TREE_CODES) & [at in categorical for at in range(len(plain))]
        columns = tf.where(is_rare, float(UNSEEN_CODE), columns)
    return TreeInput(tf.concat([columns, *terms], axis=1), None, tuple(categorical))


def _presence(stored: Any, terms: int) -> Any:
    codes, rows = tf.cast(stored, tf.int32), tf.shape(stored)[0]
    cells = tf.where(codes <= terms, codes, 0) + (terms + 1) * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(stored), cells, rows * (terms + 1))
    return tf.reshape(counts, (-1, terms + 1))[:, 1:]
