"""Encoding a table.

Keras layers from a table's stored slots to what a network learns from best.

A number comes as itself and as ramps between its quantiles (a piecewise-linear encoding), which lets
a small network find thresholds as trees do. Categories are one-hot, or embedded when they are many.
A text is the sum of its terms' embeddings, weighted as in TF-IDF and by how much each goes with the label.

A table's stored slots as the columns that trees split on.

A table's encoding, and an MLP.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.errors import HeadraceError
from headrace.kinds.encoding import (
    MAX_TREE_CODES,
    Augment,
    Defaults,
    EncodedKind,
    Encoding,
    NetworkConfig,
    TreeInput,
    batch_for,
    epochs_for,
)
from headrace.kinds.table.features import FIRST_CODE, MISSING_CODE, UNSEEN_CODE, Feature, Slot, by_feature, slot_count
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.ops import columns_to_slots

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


# Below this many training rows the network is an ensemble with finer ramps, which takes about four times as long.
_FEW_ROWS = 50_000


class TableEncoding(Encoding[TableManifest]):
    """Numbers as ramps, categories and texts as codes or embeddings, and a dense network."""

    dense = True

    def __init__(self, kind: EncodedKind[TableManifest]) -> None:
        super().__init__(kind)
        features = self.info.features
        self._is_term = np.repeat([each.type == "text" for each in features], [each.width for each in features])
        self._has_text = bool(self._is_term.any())
        self.draws = len(self._is_term) if self._has_text else 0

    @property
    def _suits_ensemble(self) -> bool:
        return self.training_examples < _FEW_ROWS and not self._has_text

    def defaults(self) -> Defaults:
        if not self._suits_ensemble:
            return self._single_network_defaults()
        batch_size = batch_for(self.training_examples, 64 if self.training_examples > 1_000 else 32, 1_024)
        epochs = epochs_for(self.training_examples, 1_200_000, 25, 100)
        return Defaults(epochs, batch_size, learning_rate=5e-3, weight_decay=0.3)

    def model_fn_defaults(self) -> Defaults:
        return self._single_network_defaults()

    def _single_network_defaults(self) -> Defaults:
        return Defaults(100, batch_for(self.training_examples, 32, 1_024), learning_rate=2e-3, weight_decay=0.3)

    def stock_config(self) -> NetworkConfig:
        mlp = replace(super().stock_config(), architecture="mlp", widths=[128, 64])
        if self._suits_ensemble:
            return replace(mlp, architecture="mlp_ensemble", members=4)
        if not self._has_text:
            return mlp
        with_text = replace(mlp, architecture="linear_and_mlp", augmentation={"dropped_terms": 0.4})
        if self._is_term.all():  # hidden layers only overfit
            return replace(with_text, architecture="linear", widths=[])
        return with_text

    def stored_input(self) -> Any:
        return keras.Input((slot_count(self.info.features),), name="features")

    def encode(self, stored: Any) -> Any:
        return encode_slots(stored, self.info.features, self.config.sized_for, self.units)

    def stock_input(self, stored: Any) -> Any:
        is_ensemble = self.config.architecture == "mlp_ensemble"
        return encode_slots(stored, self.info.features, self.config.sized_for, self.units, fine=is_ensemble)

    def augmenter(self, augment: str) -> Augment:
        """A text loses some of its terms each time that it is met, so that no rare one decides alone."""
        chances = (self._is_term * self.config.augmentation["dropped_terms"]).astype(np.float32)
        return lambda stored, labels, draws: (tf.where(draws < chances, 0.0, stored), labels)

    def stock_network(self, encoded: Any, units: int) -> Any:
        architecture = self.config.architecture
        if architecture == "mlp_ensemble":
            return self._ensemble(encoded, units)
        if architecture == "linear":
            return keras.layers.Dense(units)(encoded)
        hidden = encoded
        for width in self.config.widths:
            hidden = keras.layers.Dense(width, activation="relu")(hidden)
        if architecture == "linear_and_mlp":
            return keras.layers.Dense(units)(encoded) + keras.layers.Dense(units, kernel_initializer="zeros")(hidden)
        return keras.layers.Dense(units)(hidden)

    def _ensemble(self, encoded: Any, units: int) -> Any:
        """As in TabM, the members share their hidden layers. Each scales the inputs in its own way, and has a head."""
        members = self.config.members
        layer = keras.layers.EinsumDense
        normal = keras.initializers.RandomNormal
        hidden = layer("bi,mi->bmi", (members, encoded.shape[-1]), kernel_initializer=normal(0, 1))(encoded)
        for width in self.config.widths:
            hidden = keras.layers.Dense(width, activation="gelu")(hidden)
        head = layer("bmi,mio->bmo", (members, units), bias_axes="mo", kernel_initializer=normal(0, width**-0.5))
        return head(hidden)

    def tree_input(self, stored: Any) -> TreeInput:
        return tree_columns(stored, self.info.features)

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        return columns_to_slots(module, self.info.features, raw)

    def named_tensors(self, stored: Any, raw: dict[str, Any], names: list[str] | None) -> list[Any]:
        found = {}
        for feature, slots in by_feature(self.info.features, stored):
            if feature.type == "boolean":
                values = [*[np.nan] * FIRST_CODE, *(float(word == "true") for word in feature.vocabulary)]
                found[feature.name] = tf.gather(values, tf.cast(slots[:, 0], tf.int32))
            elif feature.type != "date":
                found[feature.name] = raw[feature.input]
        wanted = names or [each.name for each in self.info.features]
        if dates := [name for name in wanted if name not in found]:
            raise HeadraceError(
                f"a Keras model cannot take the date '{dates[0]}' as it is. Use `derive` for its parts."
            )
        return [found[name] for name in wanted]
