"""Keras layers from a table's stored slots to what a network learns from best.

A number comes as itself and as ramps between its quantiles (a piecewise-linear encoding), which lets
a small network find thresholds as trees do. Categories are one-hot, or embedded when they are many.
A text is the sum of its terms' embeddings, weighted as in TF-IDF and by how much each goes with the label.
"""

from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import ops

from headrace.kinds.table.features import MISSING_CODE, UNSEEN_CODE, Feature, Slot

_MAX_ONE_HOT = 64
_EMBEDDING_WIDTH, _MAX_TEXT_WIDTH = 16, 128
_COARSE_RAMPS, _FINE_RAMPS = (32, 500), (64, 200)  # the most for a number, and the rows that each needs
_MAX_RAMPS = 1_024  # in all, so that wide tables stay quick
_LINEAR_LIMIT = 8.0
_BUCKET_EMPHASIS = 0.7  # a bucket mixes unrelated terms, so it says less than a term of its rarity


def encode_slots(stored: Any, features: list[Feature], rows: int, units: int = 1, fine: bool = False) -> Any:
    """Works on the last axis, so windows of rows are encoded as single rows are."""
    numeric = sum(len(feature.slots) for feature in features)
    most, rows_each = _FINE_RAMPS if fine else _COARSE_RAMPS
    bins = min(most, rows // rows_each, _MAX_RAMPS // max(1, numeric))
    # Each of these outputs is clip(slot * slope + offset, -1, 1) * size.
    lines: list[tuple[int, float, float, float]] = []
    codes: list[tuple[int, int]] = []
    gaps: list[int] = []
    parts = []
    position = 0
    for feature in features:
        for slot in feature.slots:
            lines.append((position, 1 / _LINEAR_LIMIT, 0.0, _LINEAR_LIMIT))
            lines += [
                (position, 2 / (high - low), -(high + low) / (high - low), 0.5) for low, high in _ramps(slot, bins)
            ]
            if feature.missing_share and slot is feature.slots[0]:
                gaps.append(position)
            position += 1
        if feature.type == "text":
            parts.append(_embed_terms(stored[..., position : position + feature.length], feature, units))
            position += feature.length
        if feature.is_category:
            size = feature.code_count
            if size > _MAX_ONE_HOT:
                parts.append(_embed(ops.take(stored, position, axis=-1), size, feature.input))
            else:
                # A code that training never meets gets no weights, which would stay random.
                unmet = {UNSEEN_CODE} if feature.missing_share else {UNSEEN_CODE, MISSING_CODE}
                codes += [(position, code) for code in range(size) if code not in unmet]
            position += 1
    if lines:
        slots, slopes, offsets, sizes = zip(*lines, strict=True)
        filled = ops.where(ops.isnan(stored), 0.0, stored)  # zero is the median
        straight = _affine(_spread(filled, slots), slopes, offsets)
        parts.append(ops.multiply(ops.clip(straight, -1.0, 1.0), np.array(sizes, np.float32)))
    if codes:
        slots, wanted = zip(*codes, strict=True)
        matches = ops.equal(_spread(stored, slots), np.array(wanted, np.float32))
        parts.append(ops.cast(matches, "float32"))
    if gaps:
        parts.append(ops.cast(ops.isnan(ops.take(stored, gaps, axis=-1)), "float32"))
    return ops.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]


def _ramps(slot: Slot, bins: int) -> list[tuple[float, float]]:
    quantiles = (np.array(slot.quantiles) - slot.center) / slot.scale
    edges = np.unique(quantiles[np.linspace(0, len(quantiles) - 1, bins + 1).round().astype(int)].clip(-1e6, 1e6))
    ramps = [(float(low), float(high)) for low, high in pairwise(edges) if high - low > 1e-5]
    return ramps if len(ramps) > 1 else []


def _spread(values: Any, slots: tuple[int, ...]) -> Any:
    """Along the last axis TensorFlow gathers one number at a time, and along the first whole rows."""
    return ops.moveaxis(ops.take(ops.moveaxis(values, -1, 0), list(slots), axis=0), 0, -1)


def _affine(values: Any, slopes: Any, offsets: Any) -> Any:
    return ops.add(ops.multiply(values, np.array(slopes, np.float32)), np.array(offsets, np.float32))


def _embed(codes: Any, size: int, name: str) -> Any:
    layer = keras.layers.Embedding(size, _EMBEDDING_WIDTH, dtype="float32", name=f"embed_{name}")
    return layer(ops.cast(codes, "int64"))  # int32 would go by way of the host


def _embed_terms(stored: Any, feature: Feature, units: int) -> Any:
    codes = ops.cast(stored, "int64")
    by_code = np.array([0, *feature.rarity], np.float32)
    by_code[1 : 1 + len(feature.emphasis)] *= feature.emphasis
    by_code[1 + len(feature.vocabulary) :] *= _BUCKET_EMPHASIS
    weigh = keras.layers.Embedding(
        len(by_code), 1, weights=[by_code[:, None]], trainable=False, dtype="float32", name=f"weigh_{feature.input}"
    )
    width = int(np.clip(2 * units, _EMBEDDING_WIDTH, _MAX_TEXT_WIDTH))
    embed = keras.layers.Embedding(len(by_code), width, dtype="float32", name=f"embed_{feature.input}")
    weights = weigh(codes)
    total = ops.sum(embed(codes) * weights, axis=-2)
    return total / ops.sqrt(ops.maximum(ops.sum(ops.square(weights), axis=-2), 1.0))
