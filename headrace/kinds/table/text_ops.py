"""Strings inside a SavedModel. It must agree with `letters`, `buckets` and `terms`."""

import unicodedata
from functools import cache, reduce
from typing import Any

import polars as pl
import tensorflow as tf

from headrace.formats.tables.spelling import Rewrites
from headrace.kinds.table import letters
from headrace.kinds.table.buckets import FACTORS, PRIME
from headrace.kinds.table.features import Feature
from headrace.kinds.table.terms import REPEATS, STEM_LETTERS, STEM_MARK, spacing

_CHARACTERS = (range(0x80, 0xD800), range(0xE000, 0x30000))  # no others decompose or combine
_COMBINING_CLASSES = 256


def stripped(text: Any) -> Any:
    return tf.strings.regex_replace(text, r"^[\s\p{Z}]+|[\s\p{Z}]+$", "")


def rewritten(text: Any, rewrites: Rewrites) -> Any:
    return reduce(lambda done, rule: tf.strings.regex_replace(done, *rule), rewrites, text)


def lookup_table(module: Any, name: str, entries: dict[str, Any], dtype: Any, default: Any) -> Any:
    """A table that is saved with the module, under this name."""
    if not hasattr(module, name):
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()), tf.string, dtype)
            setattr(module, name, tf.lookup.StaticHashTable(pairs, default))
    return getattr(module, name)


def normalised(module: Any, text: Any) -> Any:
    """A vector of texts, decomposed and in lower case."""
    is_ascii = tf.reduce_all(tf.strings.regex_full_match(text, r"[\x00-\x7f]*"))

    def decompose() -> Any:
        return _with_marks_in_order(module, _with_characters_decomposed(module, text))

    decomposed = tf.ensure_shape(tf.cond(is_ascii, lambda: text, decompose), [None])
    return rewritten(tf.strings.lower(decomposed, "utf-8"), letters.CASE_FOLDS)


@cache
def _unicode_tables() -> tuple[dict[str, str], dict[str, int]]:
    """The decomposition of each character that has one, and the combining class of each mark."""
    characters = pl.Series([chr(point) for points in _CHARACTERS for point in points])
    decomposed = letters.decomposed(characters)
    changes = characters != decomposed
    classes = {mark: unicodedata.combining(mark) for mark in characters.filter(characters.str.contains(r"\p{M}"))}
    return dict(zip(characters.filter(changes), decomposed.filter(changes), strict=True)), classes


def _split_characters(text: Any) -> tuple[Any, Any]:
    """Every character of the texts, and the number of the text that it is in."""
    characters = tf.strings.unicode_split(text, "UTF-8")
    return characters.values, characters.value_rowids()


def _with_characters_decomposed(module: Any, text: Any) -> Any:
    characters, rows = _split_characters(text)
    parts = lookup_table(module, "decompositions", _unicode_tables()[0], tf.string, "").lookup(characters)
    return tf.strings.unsorted_segment_join(tf.where(parts == "", characters, parts), rows, tf.size(text))


def _with_marks_in_order(module: Any, text: Any) -> Any:
    """The marks on one letter are sorted by their class, since keyboards differ in which they put first."""
    characters, rows = _split_characters(text)
    classes = lookup_table(module, "combining_classes", _unicode_tables()[1], tf.int64, 0).lookup(characters)
    letter_numbers = tf.cumsum(tf.cast(classes == 0, tf.int64)) + rows
    order = tf.argsort(letter_numbers * _COMBINING_CLASSES + classes, stable=True)
    return tf.strings.unsorted_segment_join(tf.gather(characters, order), rows, tf.size(text))


def buckets_of(texts: Any, buckets: Any) -> Any:
    """Each text's bucket, as int64. `buckets` is one number, or one for each text."""
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    rows = tf.ragged.row_splits_to_segment_ids(decoded.row_splits)
    positions = tf.range(tf.size(rows, tf.int64)) - tf.gather(decoded.row_splits, rows)
    products = tf.cast(decoded.char_values, tf.int64) * tf.gather(FACTORS, positions % len(FACTORS)) % PRIME
    return tf.math.unsorted_segment_sum(products, rows, tf.size(texts)) % PRIME % buckets


def term_codes(module: Any, feature: Feature, text: Any) -> Any:
    """A vector of texts in their stored form."""
    terms, rows = _terms(module, feature, text)
    codes = _codes(module, feature, terms)
    # One number for each row and term, so that a single sort puts every row's terms in order.
    size = 1 + len(feature.vocabulary) + feature.buckets
    keys = rows * size + (codes if feature.recipe else size - 1 - codes)
    keys, _, times = tf.unique_with_counts(keys[codes > 0])
    if feature.recipe:
        keys = tf.concat([keys[times >= least] for least in REPEATS], 0)
    keys = tf.sort(keys)
    codes = keys % size if feature.recipe else size - 1 - keys % size
    ragged = tf.RaggedTensor.from_value_rowids(codes, keys // size, tf.size(text, tf.int64), validate=False)
    return tf.cast(ragged.to_tensor(shape=[None, feature.length]), tf.float32)


def _terms(module: Any, feature: Feature, text: Any) -> tuple[Any, Any]:
    """Every term of the texts, and the number of the text that it is in."""
    text = tf.where(tf.reduce_any(stripped(text)[:, None] == feature.missing_texts, axis=1), "", text)
    text = tf.strings.regex_replace(text, r"\x00", " ")  # `lower` would end there
    lowered = normalised(module, text) if feature.recipe else tf.strings.lower(text, "utf-8")
    split = tf.compat.v1.string_split(rewritten(lowered, spacing(feature.recipe)), " ")
    words = split.values
    rows = split.indices[:, 0]
    is_long = tf.strings.length(words, unit="UTF8_CHAR") >= STEM_LETTERS
    stems = tf.strings.substr(words[is_long], 0, STEM_LETTERS, unit="UTF8_CHAR") + STEM_MARK
    is_pair = rows[1:] == rows[:-1]
    pairs = (words[:-1] + " " + words[1:])[is_pair]
    return tf.concat([words, stems, pairs], 0), tf.concat([rows, rows[is_long], rows[1:][is_pair]], 0)


def _codes(module: Any, feature: Feature, terms: Any) -> Any:
    """Each term's code, which is 0 if it has none."""
    entries = {term: code for code, term in enumerate(["", *feature.vocabulary])}  # a table must not be empty
    entries = {unicodedata.normalize("NFD", term): code for term, code in entries.items()} | entries
    codes = lookup_table(module, f"terms_{feature.input}", entries, tf.int64, 0).lookup(terms)
    if not feature.buckets:
        return codes
    return tf.where(codes > 0, codes, 1 + len(feature.vocabulary) + buckets_of(terms, feature.buckets))
