"""Raw columns to stored slots inside a SavedModel. It must agree with `features.encode`."""

import re
import unicodedata
from functools import cache, reduce
from typing import Any

import numpy as np
import polars as pl
import tensorflow as tf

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
    decomposed,
    spacing,
)

_NAN = np.float64("nan")

_CHARACTERS = (range(0x80, 0xD800), range(0xE000, 0x30000))  # no others decompose or combine
_COMBINING_CLASSES = 256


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
        by_type.append(term_codes(module, feature, raw[feature.input]))
    positions = {slot: position for position, slot in enumerate(_slot_names([*numbers, *dates, *categories, *texts]))}
    return tf.gather(tf.concat(by_type, axis=-1), [positions[slot] for slot in _slot_names(features)], axis=-1)


def _slot_names(features: list[Feature]) -> list[tuple[str, int]]:
    return [(feature.name, number) for feature in features for number in range(feature.width)]


def without_markers(values: Any, feature: Feature) -> Any:
    """Return a numeric input as float64, with NaN for the user's missing-value markers."""
    numbers = tf.cast(values, tf.float64)
    for marker in feature.marker_numbers:
        numbers = tf.where(values == tf.constant(marker, values.dtype), _NAN, numbers)
    return numbers


def _numbers(features: list[Feature], raw: dict[str, Any]) -> Any:
    values = tf.stack([without_markers(raw[feature.input], feature) for feature in features], axis=-1)
    return _standardise(values, [feature.slots[0] for feature in features])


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
    table = lookup_table(module, "vocabulary", entries, tf.int32, -1)
    words = tf.stack([raw[feature.input] for feature in features], axis=-1)
    numbers = tf.constant([str(number) for number in range(len(features))])
    codes = tf.ensure_shape(table.lookup(numbers + ":" + words), words.shape)
    # Only the few words that are not known as they stand are looked at again.
    unknown = tf.where(codes < 0)
    columns = unknown[:, -1]
    rest = stripped(tf.gather_nd(words, unknown))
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
        lowered = tf.where(tf.gather(normalises, columns), normalised(module, words), lowered)
    return rewritten(lowered, FOLDS)


def _unlisted_codes(features: list[Feature], folded: Any, columns: Any) -> Any:
    """Return the code that each word gets if no vocabulary has it."""
    # A boolean that is neither true nor false is missing, as a number that is none is.
    codes = tf.gather([MISSING_CODE if feature.type == "boolean" else UNSEEN_CODE for feature in features], columns)
    if not any(feature.buckets for feature in features):
        return codes
    buckets = tf.gather(np.array([feature.buckets for feature in features], np.int64), columns)
    first_bucket = tf.gather([FIRST_CODE + len(feature.vocabulary) for feature in features], columns)
    hashed = first_bucket + tf.cast(buckets_of(folded, tf.maximum(buckets, 1)), tf.int32)
    return tf.where(buckets > 0, hashed, codes)


def parse_dates(text: Any, order: DateOrder) -> Any:
    """Seconds since 1970, NaN for what is not a date."""
    lowered = tf.strings.lower(stripped(text))
    if order == "time":
        return _parse(lowered, order)
    lowered = rewritten(lowered, REWRITES)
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


# Both count years from March, which puts the leap day last.
def _days_from_civil(year: Any, month: Any, day: Any) -> Any:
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


def stripped(text: Any) -> Any:
    """Return the texts without the spaces at their ends."""
    return tf.strings.regex_replace(text, r"^[\s\p{Z}]+|[\s\p{Z}]+$", "")


def rewritten(text: Any, rewrites: Rewrites) -> Any:
    """Apply each rule, a pattern and its replacement, to the texts in turn."""
    return reduce(lambda done, rule: tf.strings.regex_replace(done, *rule), rewrites, text)


def lookup_table(module: Any, name: str, entries: dict[str, Any], dtype: Any, default: Any) -> Any:
    """Return a table that is saved with the module, under this name."""
    if not hasattr(module, name):
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()), tf.string, dtype)
            setattr(module, name, tf.lookup.StaticHashTable(pairs, default))
    return getattr(module, name)


def normalised(module: Any, text: Any) -> Any:
    """Return a vector of texts, decomposed and in lower case."""
    is_ascii = tf.reduce_all(tf.strings.regex_full_match(text, r"[\x00-\x7f]*"))

    def decompose() -> Any:
        return _with_marks_in_order(module, _with_characters_decomposed(module, text))

    in_parts = tf.ensure_shape(tf.cond(is_ascii, lambda: text, decompose), [None])
    return rewritten(tf.strings.lower(in_parts, "utf-8"), CASE_FOLDS)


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
    """Return each text's bucket, as int64. `buckets` is one number, or one for each text."""
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
    rows = tf.ragged.row_splits_to_segment_ids(decoded.row_splits)
    positions = tf.range(tf.size(rows, tf.int64)) - tf.gather(decoded.row_splits, rows)
    products = tf.cast(decoded.char_values, tf.int64) * tf.gather(FACTORS, positions % len(FACTORS)) % PRIME
    return tf.math.unsorted_segment_sum(products, rows, tf.size(texts)) % PRIME % buckets


def term_codes(module: Any, feature: Feature, text: Any) -> Any:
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
    text = tf.where(tf.reduce_any(stripped(text)[:, None] == feature.missing_texts, axis=1), "", text)
    text = tf.strings.regex_replace(text, r"\x00", " ")  # `lower` would end there
    lowered = normalised(module, text) if feature.normalises else tf.strings.lower(text, "utf-8")
    split = tf.compat.v1.string_split(rewritten(lowered, spacing(feature.normalises)), " ")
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
    codes = lookup_table(module, f"terms_{feature.input}", entries, tf.int64, 0).lookup(terms)
    if not feature.buckets:
        return codes
    return tf.where(codes > 0, codes, 1 + len(feature.vocabulary) + buckets_of(terms, feature.buckets))
