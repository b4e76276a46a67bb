"""A table in TensorFlow: from raw columns to stored slots, from those to what a model learns from, and its networks.

The first step runs inside a SavedModel, and must agree with `features.encode`.

A network gets a number as itself and as ramps between its quantiles (a piecewise-linear encoding), which lets it find
thresholds as trees do. Categories are one-hot, or embedded when they are many. A text is the sum of its terms'
embeddings, weighted as in TF-IDF and by how much each goes with the label. Trees split on the stored slots.
"""

import re
import unicodedata
from dataclasses import replace
from functools import cache, reduce
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import polars as pl
import tensorflow as tf
from keras import ops

from headrace.errors import HeadraceError
from headrace.formats.tables.spelling import (
    BOOLEAN_SPELLINGS,
    CENTURY_PIVOT,
    COUNTS,
    FOLDS,
    MONTHS,
    PATTERNS,
    REWRITES,
    ZONES,
    DateOrder,
    Rewrites,
    orders_tried,
)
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
from headrace.kinds.table.features import (
    CASE_FOLDS,
    FACTORS,
    FIRST_CODE,
    MISSING_CODE,
    PRIME,
    SLOT_LIMIT,
    STEM_LETTERS,
    STEM_MARK,
    UNSEEN_CODE,
    Feature,
    Slot,
    TableManifest,
    by_feature,
    decomposed,
    slot_count,
    spacing,
)

_NAN = np.float64("nan")

_CHARACTERS = (range(0x80, 0xD800), range(0xE000, 0x30000))  # no others decompose or combine
_COMBINING_CLASSES = 256


_MAX_ONE_HOT = 64
_EMBEDDING_WIDTH = 16
_MAX_TEXT_WIDTH = 128
# The most ramps for a number, and the rows that each needs.
_COARSE_RAMPS = (32, 500)
_FINE_RAMPS = (64, 200)
_MAX_RAMPS = 1_024  # in all, so that wide tables stay quick
_LINEAR_LIMIT = 8.0
_BUCKET_EMPHASIS = 0.7  # a bucket mixes unrelated terms, so it says less than a term of its rarity

_TERMS = 1_000  # of a text get a column for trees: those that go with the label, and then the commonest

# Below this many training rows the network is an ensemble with finer ramps, which takes about four times as long.
_FEW_ROWS = 50_000


class TableEncoding(Encoding[TableManifest]):
    """Numbers as ramps, categories and texts as codes or embeddings, and a dense network."""

    dense = True

    def __init__(self, kind: EncodedKind[TableManifest]) -> None:
        super().__init__(kind)
        features = self.info.features
        is_text = [feature.type == "text" for feature in features]
        self._is_term = np.repeat(is_text, [feature.width for feature in features])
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
        tensors = {}
        for feature, slots in by_feature(self.info.features, stored):
            if feature.type == "boolean":
                values = [*[np.nan] * FIRST_CODE, *(float(word == "true") for word in feature.vocabulary)]
                tensors[feature.name] = tf.gather(values, tf.cast(slots[:, 0], tf.int32))
            elif feature.type != "date":
                tensors[feature.name] = raw[feature.input]
        wanted = names or [feature.name for feature in self.info.features]
        dates = [name for name in wanted if name not in tensors]
        if dates:
            raise HeadraceError(
                f"a Keras model cannot take the date '{dates[0]}' as it is. Use `derive` for its parts."
            )
        return [tensors[name] for name in wanted]


# From stored slots to a network's input


def encode_slots(stored: Any, features: list[Feature], rows: int, units: int = 1, fine: bool = False) -> Any:
    """Return a network's input for stored slots. It works on the last axis, so a window's rows are encoded alike.

    The number of training `rows` limits the ramps, of which `fine` allows more. The output's `units` size a text's
    embedding.
    """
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


# From stored slots to the columns of trees


def tree_columns(stored: Any, features: list[Feature]) -> TreeInput:
    """Return the columns for trees: numbers and categories as they are stored, and then the terms of texts."""
    plain: list[int] = []  # the slots that stay
    categorical = []  # the categories' positions among those
    terms = []
    position = 0
    for feature in features:
        if feature.type == "text":
            terms.append(_presence(stored[:, position : position + feature.length], min(_TERMS, len(feature.rarity))))
        else:
            if feature.is_category:
                categorical.append(len(plain))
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
    """Return how often each text stores each of the first `terms` codes."""
    codes = tf.cast(stored, tf.int32)
    rows = tf.shape(stored)[0]
    cells = tf.where(codes <= terms, codes, 0) + (terms + 1) * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(stored), cells, rows * (terms + 1))
    return tf.reshape(counts, (-1, terms + 1))[:, 1:]


# From raw columns to stored slots


def columns_to_slots(module: Any, features: list[Feature], raw: dict[str, Any]) -> Any:
    """Return the stored form of a model's raw input. Lookup tables are saved with the `module`.

    Columns of one type are handled together, so the graph stays small for a wide table.
    """
    numbers = [feature for feature in features if feature.type == "number"]
    dates = [feature for feature in features if feature.type == "date"]
    categories = [feature for feature in features if feature.is_category]
    texts = [feature for feature in features if feature.type == "text"]
    by_type = []
    if numbers:
        by_type.append(_numbers(numbers, raw))
    for feature in dates:
        parts = _date_parts(parse_dates(raw[feature.input], feature.date_order))
        by_type.append(_standardise(tf.stack([parts[slot.part] for slot in feature.slots], -1), feature.slots))
    if categories:
        by_type.append(_category_codes(module, categories, raw))
    for feature in texts:
        by_type.append(_term_codes(module, feature, raw[feature.input]))
    positions = {slot: position for position, slot in enumerate(_slot_names([*numbers, *dates, *categories, *texts]))}
    return tf.gather(tf.concat(by_type, axis=-1), [positions[slot] for slot in _slot_names(features)], axis=-1)


def _slot_names(features: list[Feature]) -> list[tuple[str, int]]:
    return [(feature.name, number) for feature in features for number in range(feature.width)]


def _numbers(features: list[Feature], raw: dict[str, Any]) -> Any:
    values = tf.stack([_without_markers(raw[feature.input], feature) for feature in features], axis=-1)
    return _standardise(values, [feature.slots[0] for feature in features])


def _without_markers(values: Any, feature: Feature) -> Any:
    """Return a numeric input as float64, with NaN for the user's missing-value markers."""
    numbers = tf.cast(values, tf.float64)
    for marker in feature.marker_numbers:
        numbers = tf.where(values == tf.constant(marker, values.dtype), _NAN, numbers)
    return numbers


def _standardise(values: Any, slots: list[Slot]) -> Any:
    center = np.array([slot.center for slot in slots])
    scale = np.array([slot.scale for slot in slots])
    clipped = tf.clip_by_value((values - center) / scale, -SLOT_LIMIT, SLOT_LIMIT)
    return tf.cast(tf.where(tf.math.is_nan(values), _NAN, clipped), tf.float32)


def _category_codes(module: Any, features: list[Feature], raw: dict[str, Any]) -> Any:
    """One table serves all columns: a key is the column's number, then :WORD or ~FOLDED_FORM."""
    entries: dict[str, int] = {}
    for number, feature in enumerate(features):
        exact: dict[str | None, int] = {word: code for code, word in enumerate(feature.vocabulary, FIRST_CODE)}
        exact[None] = MISSING_CODE
        spellings = BOOLEAN_SPELLINGS if feature.type == "boolean" else feature.spellings
        keys = {f"~{key}": exact.get(word, UNSEEN_CODE) for key, word in spellings.items()}
        keys |= {f":{word}": code for word, code in exact.items() if word is not None}
        keys |= {f":{word}": MISSING_CODE for word in feature.missing_texts}
        for key, code in keys.items():
            entries[f"{number}{unicodedata.normalize('NFD', key)}"] = entries[f"{number}{key}"] = code
    table = _lookup_table(module, "vocabulary", entries, tf.int32, -1)
    words = tf.stack([raw[feature.input] for feature in features], axis=-1)
    numbers = tf.constant([str(number) for number in range(len(features))])
    codes = tf.ensure_shape(table.lookup(numbers + ":" + words), words.shape)
    # Only the few words that are not known as they stand are looked at again.
    unknown = tf.where(codes < 0)
    columns = unknown[:, -1]
    rest = _stripped(tf.gather_nd(words, unknown))
    folded = _folded(module, features, rest, columns)
    by_word = table.lookup(tf.gather(numbers, columns) + ":" + rest)
    by_form = table.lookup(tf.gather(numbers, columns) + "~" + folded)
    mended = tf.where(by_word >= 0, by_word, by_form)
    mended = tf.where(mended >= 0, mended, _unlisted_codes(features, folded, columns))
    return tf.cast(tf.tensor_scatter_nd_update(codes, unknown, tf.reshape(mended, [-1])), tf.float32)


def _folded(module: Any, features: list[Feature], words: Any, columns: Any) -> Any:
    """`Feature.folded` of each word. `columns` has the number of each word's feature."""
    lowered = tf.strings.lower(words, "utf-8")
    normalises = [feature.normalises for feature in features]
    if any(normalises):
        lowered = tf.where(tf.gather(normalises, columns), _normalised(module, words), lowered)
    return _rewritten(lowered, FOLDS)


def _unlisted_codes(features: list[Feature], folded: Any, columns: Any) -> Any:
    """Return the code that each word gets if no vocabulary has it."""
    # A boolean that is neither true nor false is missing, as a number that is none is.
    codes = tf.gather([MISSING_CODE if feature.type == "boolean" else UNSEEN_CODE for feature in features], columns)
    if not any(feature.buckets for feature in features):
        return codes
    buckets = tf.gather(np.array([feature.buckets for feature in features], np.int64), columns)
    first_bucket = tf.gather([FIRST_CODE + len(feature.vocabulary) for feature in features], columns)
    hashed = first_bucket + tf.cast(_buckets_of(folded, tf.maximum(buckets, 1)), tf.int32)
    return tf.where(buckets > 0, hashed, codes)


def _buckets_of(texts: Any, buckets: Any) -> Any:
    """Return each text's bucket, as int64. `buckets` is one number, or one for each text."""
    points, rows, positions = _code_points(texts)
    products = tf.cast(points, tf.int64) * tf.gather(FACTORS, positions % len(FACTORS)) % PRIME
    return tf.math.unsorted_segment_sum(products, rows, tf.size(texts)) % PRIME % buckets


def _term_codes(module: Any, feature: Feature, text: Any) -> Any:
    """Return a vector of texts in their stored form."""
    terms, rows = _terms(module, feature, text)
    codes = _codes_of_terms(module, feature, terms)
    # One number for each row and term, so that a single sort puts every row's terms in order.
    size = 1 + len(feature.vocabulary) + feature.buckets
    keys = rows * size + (codes if feature.keeps_lowest_codes else size - 1 - codes)
    keys, _, times = tf.unique_with_counts(keys[codes > 0])
    keys = tf.sort(tf.concat([keys[times >= least] for least in feature.repeat_thresholds], 0))
    codes = keys % size if feature.keeps_lowest_codes else size - 1 - keys % size
    ragged = tf.RaggedTensor.from_value_rowids(codes, keys // size, tf.size(text, tf.int64), validate=False)
    return tf.cast(ragged.to_tensor(shape=[None, feature.length]), tf.float32)


def _terms(module: Any, feature: Feature, text: Any) -> tuple[Any, Any]:
    """Return every term of the texts, and the number of the text that it is in."""
    text = tf.where(tf.reduce_any(_stripped(text)[:, None] == feature.missing_texts, axis=1), "", text)
    text = tf.strings.regex_replace(text, r"\x00", " ")  # `lower` would end there
    lowered = _normalised(module, text) if feature.normalises else tf.strings.lower(text, "utf-8")
    split = tf.compat.v1.string_split(_rewritten(lowered, spacing(feature.normalises)), " ")
    words = split.values
    rows = split.indices[:, 0]
    is_long = tf.strings.length(words, unit="UTF8_CHAR") >= STEM_LETTERS
    stems = tf.strings.substr(words[is_long], 0, STEM_LETTERS, unit="UTF8_CHAR") + STEM_MARK
    is_pair = rows[1:] == rows[:-1]
    pairs = (words[:-1] + " " + words[1:])[is_pair]
    return tf.concat([words, stems, pairs], 0), tf.concat([rows, rows[is_long], rows[1:][is_pair]], 0)


def _codes_of_terms(module: Any, feature: Feature, terms: Any) -> Any:
    """Return each term's code, which is 0 if it has none."""
    entries = {term: code for code, term in enumerate(["", *feature.vocabulary])}  # a table must not be empty
    entries = {unicodedata.normalize("NFD", term): code for term, code in entries.items()} | entries
    codes = _lookup_table(module, f"terms_{feature.input}", entries, tf.int64, 0).lookup(terms)
    if not feature.buckets:
        return codes
    return tf.where(codes > 0, codes, 1 + len(feature.vocabulary) + _buckets_of(terms, feature.buckets))


def _lookup_table(module: Any, name: str, entries: dict[str, Any], dtype: Any, default: Any) -> Any:
    """Return a table that is saved with the module, under this name."""
    if not hasattr(module, name):
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()), tf.string, dtype)
            setattr(module, name, tf.lookup.StaticHashTable(pairs, default))
    return getattr(module, name)


# Dates


def parse_dates(text: Any, order: DateOrder) -> Any:
    """Return texts as seconds since 1970, with NaN for what is not a date."""
    lowered = tf.strings.lower(_stripped(text))
    if order == "time":
        return _parse(lowered, order)
    lowered = _rewritten(lowered, REWRITES)
    readings = [_parse(lowered, tried) for tried in orders_tried(order)]
    for form, unit, zero in COUNTS:
        fits = tf.strings.regex_full_match(lowered, form)
        counted = tf.strings.to_number(tf.where(fits, lowered, "0"), tf.float64) * unit + zero
        readings.append(tf.where(fits, tf.round(counted * 1e3) / 1e3, _NAN))
    return reduce(lambda earlier, other: tf.where(tf.math.is_nan(earlier), other, earlier), readings)


def _parse(text: Any, order: DateOrder) -> Any:
    matches = tf.strings.regex_full_match(text, PATTERNS[order])

    def part(name: str) -> Any:
        # A rewrite can name only nine groups, so each part gets a pattern in which it is the only one.
        pattern = re.sub(rf"\(\?P<(?!{name}>)\w+>", "(?:", PATTERNS[order])
        return tf.where(matches, tf.strings.regex_replace(text, pattern, r"\1"), "")

    def number(digits: Any) -> Any:
        return tf.strings.to_number("0" + digits, tf.float64)

    hour = number(part("hour"))
    minute = number(part("minute"))
    half = part("half")
    hour = tf.where(half == "", hour, tf.where(half == "p", hour % 12 + 12, hour % 12))
    zone = number(part("zone_hour")) * 3600 + number(part("zone_minute")) * 60
    sign = part("sign")
    is_zone = tf.cast(part("zone")[..., None] == list(ZONES), tf.float64)
    zone = tf.where(sign == "", tf.reduce_sum(is_zone * np.array(list(ZONES.values())), axis=-1) * 3600, zone)
    seconds = hour * 3600 + minute * 60 + number(part("second")) - tf.where(sign == "-", -zone, zone)
    valid = matches & (hour <= 24) & (minute < 60)
    if order != "time":
        year = number(part("year"))
        month_text = part("month")
        day_text = part("day")
        year = tf.where(year >= 100, year, tf.where(year >= CENTURY_PIVOT, year + 1900, year + 2000))
        named = tf.strings.substr(month_text, 0, 3)[..., None] == MONTHS
        month = tf.reduce_sum(tf.cast(named, tf.float64) * np.arange(1.0, 13.0), axis=-1)
        month += number(tf.strings.regex_replace(month_text, "[a-z]", ""))
        day = number(tf.where(day_text == "", "1", day_text))
        days = _days_from_civil(year, month, day)
        is_day = (month >= 1) & (month <= 12) & (_month_and_day(days)[1] == day)
        if order == "ymd":
            week = number(part("week"))
            fourth = _days_from_civil(year, tf.ones_like(year), 4)
            is_week = (week >= 1) & (week <= 53)
            days = tf.where(is_week, fourth - (fourth + 3) % 7 + 7 * (week - 1), days)
            is_day = is_day | is_week
        valid &= is_day
        seconds += days * 86400
    return tf.where(valid, seconds, _NAN)


def _days_from_civil(year: Any, month: Any, day: Any) -> Any:
    """Count the days since 1970. Here and in `_month_and_day`, years start in March, so the leap day is last."""
    year -= tf.cast(month <= 2, tf.float64)
    leap_days = year // 4 - year // 100 + year // 400
    return year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719469


def _month_and_day(days: Any) -> tuple[Any, Any]:
    in_era = (days + 719468) % 146097
    year = (in_era - in_era // 1460 + in_era // 36524 - in_era // 146096) // 365
    in_year = in_era - (365 * year + year // 4 - year // 100)
    from_march = (5 * in_year + 2) // 153
    return (from_march + 2) % 12 + 1, in_year - (153 * from_march + 2) // 5 + 1


def _date_parts(seconds: Any) -> dict[str, Any]:
    days = seconds // 86400
    month, day = _month_and_day(days)
    return {
        "time": seconds,
        "month": month,
        "day": day,
        "weekday": (days + 3) % 7,
        "hour": seconds % 86400 / 3600,
    }


# Letters


def _stripped(text: Any) -> Any:
    """Return the texts without the spaces at their ends."""
    return tf.strings.regex_replace(text, r"^[\s\p{Z}]+|[\s\p{Z}]+$", "")


def _rewritten(text: Any, rewrites: Rewrites) -> Any:
    """Apply each rule, a pattern and its replacement, to the texts in turn."""
    return reduce(lambda done, rule: tf.strings.regex_replace(done, *rule), rewrites, text)


def _normalised(module: Any, text: Any) -> Any:
    """Return a vector of texts, decomposed and in lower case."""
    is_ascii = tf.reduce_all(tf.strings.regex_full_match(text, r"[\x00-\x7f]*"))

    def decompose() -> Any:
        return _with_marks_in_order(module, _with_characters_decomposed(module, text))

    in_parts = tf.ensure_shape(tf.cond(is_ascii, lambda: text, decompose), [None])
    return _rewritten(tf.strings.lower(in_parts, "utf-8"), CASE_FOLDS)


@cache
def _unicode_tables() -> tuple[dict[str, str], dict[str, int]]:
    """Return the decomposition of each character that has one, and the combining class of each mark."""
    characters = pl.Series([chr(point) for points in _CHARACTERS for point in points])
    decompositions = decomposed(characters)
    changes = characters != decompositions
    classes = {mark: unicodedata.combining(mark) for mark in characters.filter(characters.str.contains(r"\p{M}"))}
    return dict(zip(characters.filter(changes), decompositions.filter(changes), strict=True)), classes


def _split_characters(text: Any) -> tuple[Any, Any]:
    """Return every character of the texts, and the number of the text that it is in."""
    points, rows, _ = _code_points(text)
    one_by_one = tf.range(tf.size(points, tf.int64) + 1)
    return tf.raw_ops.UnicodeEncode(input_values=points, input_splits=one_by_one, output_encoding="UTF-8"), rows


def _code_points(text: Any) -> tuple[Any, Any, Any]:
    """Return every character's code point, the number of the text that it is in, and its position there.

    Ragged tensors would do this with hundreds of ops, which every export and every loading pays for.
    """
    starts, points = tf.raw_ops.UnicodeDecode(input=text, input_encoding="UTF-8")
    numbers = tf.range(tf.size(points, tf.int64))
    rows = tf.searchsorted(starts[1:], numbers, side="right", out_type=tf.int64)
    return points, rows, numbers - tf.gather(starts, rows)


def _with_characters_decomposed(module: Any, text: Any) -> Any:
    characters, rows = _split_characters(text)
    parts = _lookup_table(module, "decompositions", _unicode_tables()[0], tf.string, "").lookup(characters)
    return tf.strings.unsorted_segment_join(tf.where(parts == "", characters, parts), rows, tf.size(text))


def _with_marks_in_order(module: Any, text: Any) -> Any:
    """The marks on one letter are sorted by their class, since keyboards differ in which they put first."""
    characters, rows = _split_characters(text)
    classes = _lookup_table(module, "combining_classes", _unicode_tables()[1], tf.int64, 0).lookup(characters)
    letter_numbers = tf.cumsum(tf.cast(classes == 0, tf.int64)) + rows
    order = tf.argsort(letter_numbers * _COMBINING_CLASSES + classes, stable=True)
    return tf.strings.unsorted_segment_join(tf.gather(characters, order), rows, tf.size(text))
