"""A table's features.

Strings as codes: one form for their letters, buckets for the rare ones, and free text as terms.

`ops` does the same inside exported models.

A category or a term that is too rare to be listed in a model is hashed into one of a few buckets. Every possible value
falls into some bucket, and a bucket holds several values of the training rows, so the model can neither list them nor
confirm a guess.

A text's terms are its words, their first letters, and pairs of neighbouring words. A row is stored as the codes of its
terms, the lowest first, and zeros after them. The vocabulary begins with the terms that go with the label (see
`vocabularies`), so those are what a long text keeps. Codes beyond the vocabulary are buckets. A term that a text often
repeats is stored more than once.

Recipe 0, which earlier datasets and models have, only lowers the case, stores each term once, and keeps the highest
codes.

Turning typed columns into one float32 matrix, with the statistics that `fitting` finds.

A number takes one slot, centred and scaled, NaN where missing. A date takes one for each calendar part.
A category takes one, holding its code, and text one for each of its terms.
`ops` does the same inside exported models.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace.datasets.keys import Keys
from headrace.datasets.privacy import IS_COMMON, MIN_ROWS, OWNER_COUNT, added_up, commonest_first, single_counts
from headrace.formats.tables.columns import UNLESS_EMPTY, Column, map_text
from headrace.formats.tables.spelling import Rewrites, folded, rewritten

# What lower case leaves apart. Turkish pairs I with a dotless i, and a dotted I with i, so all four become i.
CASE_FOLDS: Rewrites = [(r"\x{131}|i\x{307}", "i"), ("ß", "ss"), ("ς", r"σ")]

# Buckets.
PRIME = 2**31 - 1
# A character's code point is multiplied by the factor of its position. Stored models depend on these.
FACTORS = np.array([pow(950_706_376, position + 1, PRIME) for position in range(256)], np.int64)
_MAX_BUCKETS = 50_000

# Terms.
RECIPE = 1
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
STEM_LETTERS = 4
STEM_MARK = "-"
REPEATS = (1, 4, 16)  # a term is stored once for each of these numbers of times that it reaches
MAX_TERMS = 50_000
MAX_TERMS_EACH = 1_024
_MIN_TERMS_EACH = 16
_TEXTS_MEASURED = 2_000
_CHARACTERS_AT_ONCE = 2_000_000


def decomposed(text: pl.Series) -> pl.Series:
    """Apply Unicode's NFKD: accents follow their letters, and full- and half-width characters become the usual ones.

    A SavedModel can do this from a table of single characters, whereas it could not compose them.
    """
    return text.str.normalize("NFKD")


def normalised(text: pl.Series) -> pl.Series:
    """Return the text decomposed and in lower case, which is one form whatever its case, width or composition."""
    return rewritten(decomposed(text).str.to_lowercase(), CASE_FOLDS)


def bucket_count(counts: pl.DataFrame, listed: pl.DataFrame, least_recurring: float = 0) -> int:
    """Return how many buckets the counted values that are not listed can fill.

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
    """Return each text's bucket, counted from 0."""
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    ends = lengths.cumsum()
    characters = np.frombuffer(texts.str.join("").item().encode("utf-32-le"), "<u4")
    positions = np.arange(len(characters)) - np.repeat(ends - lengths, lengths)
    running_sums = np.append(0, (characters * FACTORS[positions % len(FACTORS)] % PRIME).cumsum())
    return np.asarray((running_sums[ends] - running_sums[ends - lengths]) % PRIME % buckets)


def spacing(recipe: int) -> Rewrites:
    """Return the rules that leave spaces between the words of a lower-case text, and nothing else.

    Each character of a script without spaces is a word, and so is an emoji or a sign such as ? or €.
    """
    its_marks = r"\p{M}*" if recipe else ""
    return [
        (r"['’\p{Cf}\x{fe0f}]", ""),
        (rf"([{UNSPACED}\p{{So}}\p{{Sc}}!?%]{its_marks})", r" \1 "),
        (r"[^\p{L}\p{M}\p{N}\p{So}\p{Sc}!?%]+", " "),
    ]


def _terms(texts: pl.Series, recipe: int) -> Iterator[pl.DataFrame]:
    """Yield each `row`'s distinct terms, with the `times` that it has each `term`, for a few rows at a time."""
    rows = texts.alias("text").to_frame().with_row_index("row")
    part = texts.str.len_bytes().fill_null(0).cast(pl.Int64).cum_sum().alias("part") // _CHARACTERS_AT_ONCE
    row = pl.col("row")
    term = pl.col("term")
    for chunk in rows.with_columns(part).partition_by("part"):
        lowered = normalised(chunk["text"]) if recipe else chunk["text"].str.to_lowercase()
        spaced = rewritten(lowered, spacing(recipe))
        words = chunk.select(row, term=spaced.str.split(" ")).explode("term").filter(term != "")
        stems = words.filter(term.str.len_chars() >= STEM_LETTERS)
        stems = stems.select(row, term.str.head(STEM_LETTERS) + STEM_MARK)
        pairs = words.select(row, term=pl.when(row == row.shift(-1)).then(term + " " + term.shift(-1))).drop_nulls()
        yield pl.concat([words, stems, pairs]).group_by("row", "term").len("times")


def coded_terms(texts: pl.Series, vocabulary: list[str], buckets: int, recipe: int) -> Iterator[pl.DataFrame]:
    """Yield a `row` and a `code` for each term that is stored, with a `repeat` that numbers the copies of a term."""
    known = pl.DataFrame({"term": pl.Series(vocabulary, dtype=pl.String)}).with_row_index("code", 1)
    for terms in _terms(texts, recipe):
        coded = terms.join(known, "term", "left")
        rare = coded["code"].is_null().arg_true()
        if buckets and len(rare):
            codes = 1 + len(vocabulary) + buckets_of(coded["term"].gather(rare), buckets)
            coded = coded.with_columns(coded["code"].scatter(rare, codes))
        coded = coded.drop_nulls("code").group_by("row", "code").agg(pl.col("times").sum())
        yield pl.concat(
            coded.filter(pl.col("times") >= times).select("row", "code", repeat=pl.lit(repeat, pl.UInt8))
            for repeat, times in enumerate(REPEATS if recipe else (1,))
        )


def term_codes(texts: pl.Series, vocabulary: list[str], length: int, buckets: int = 0, recipe: int = 0) -> np.ndarray:
    """Return the stored form of the texts, with `length` codes for each."""
    codes = np.zeros((len(texts), length), np.float32)
    for terms in coded_terms(texts, vocabulary, buckets, recipe):
        ordered = terms.sort(["row", "code"], descending=[False, not recipe])
        kept = ordered.with_columns(place=pl.int_range(pl.len()).over("row")).filter(pl.col("place") < length)
        codes[kept["row"].to_numpy(), kept["place"].to_numpy()] = kept["code"].to_numpy()
    return codes


def fit_terms(texts: pl.Series, owners: Keys | None = None) -> tuple[list[str], list[float], int]:
    """Return the vocabulary, commonest first; a rarity for each term and bucket; and how many terms a row keeps.

    `owners` has a key for each text. A rarity is an inverse document frequency. All buckets get the same, which tells
    nothing of what is in them. If no term occurs in two texts, both lists are empty.
    """
    counts = _count_terms(texts, np.arange(len(texts), dtype=np.uint64) if owners is None else owners)
    if not (counts["count"] > 1).any():
        return [], [], 0
    listed = commonest_first(counts.filter(IS_COMMON)).head(MAX_TERMS)
    vocabulary = listed["value"].to_list()
    buckets = bucket_count(counts, listed)
    texts_with_code = np.append(listed["count"].to_numpy(), [min(MIN_ROWS, len(texts))] * buckets)
    rarity = 1 + np.log((1 + len(texts)) / (1 + texts_with_code))
    some_texts = texts[:: 1 + len(texts) // _TEXTS_MEASURED]
    lengths = np.count_nonzero(term_codes(some_texts, vocabulary, MAX_TERMS_EACH, buckets, RECIPE), axis=1)
    return vocabulary, rarity.round(3).tolist(), max(_MIN_TERMS_EACH, int(np.quantile(lengths, 0.99)))


def _count_terms(texts: pl.Series, owners: Keys) -> pl.DataFrame:
    """Return how many of the texts hold each term."""
    parts = (single_counts(terms["term"], owners[terms["row"].to_numpy()]) for terms in _terms(texts, RECIPE))
    return added_up(pl.concat(map(added_up, parts)))


UNSEEN_CODE = 0
MISSING_CODE = 1
FIRST_CODE = 2
SLOT_LIMIT = 1e30


@dataclass(frozen=True)
class Slot:
    """One number in the stored form of a row, which is stored as (value - center) / scale."""

    part: str  # "value", or one of a date's
    center: float
    scale: float
    quantiles: list[float]  # rounded and without the extremes, as `privacy.blurred` gives them


@dataclass(frozen=True)
class Feature(Column):
    """A column and what was fitted on it. Strings have a vocabulary; numbers and dates have a dtype and slots."""

    input: str = ""  # its name in the SavedModel
    missing_share: float = 0.0
    dtype: Annotated[str, UNLESS_EMPTY] = ""
    slots: Annotated[list[Slot], UNLESS_EMPTY] = field(default_factory=list)
    vocabulary: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list)
    unseen_share: Annotated[float, UNLESS_EMPTY] = 0.0  # of the rows to come, whose word will not be in the vocabulary
    rarity: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # of a text's terms, then its buckets
    emphasis: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # of its terms: see `vocabularies`
    length: Annotated[int, UNLESS_EMPTY] = 0  # how many terms a text keeps
    buckets: Annotated[int, UNLESS_EMPTY] = 0  # the codes after the vocabulary's, which rarer words share
    recipe: Annotated[int, UNLESS_EMPTY] = 0  # how strings are read: see `text`. From 1 on, letters are `normalised`

    @property
    def reads_amounts(self) -> bool:
        """Whether >100 and 27k are numbers. With recipe 0, a model may have learnt such cells as missing ones."""
        return self.recipe > 0 or not self.missing_share

    def folded(self, words: pl.Series) -> pl.Series:
        """Return the form that all spellings of a category share."""
        return folded(normalised(words) if self.recipe else words)

    @cached_property
    def spellings(self) -> dict[str, str | None]:
        """The commonest known word for each folded form, and None for that of one of the user's markers."""
        markers = self.folded(pl.Series(self.markers, dtype=pl.String))
        rarest_first = pl.Series(self.vocabulary, dtype=pl.String).reverse()
        return dict.fromkeys(markers) | dict(zip(self.folded(rarest_first), rarest_first, strict=True))

    def as_trained(self, text: pl.Series) -> pl.Series:
        """Return parsed text, with each word that training knew in another spelling given that one."""
        other = text.filter(~text.is_in(self.vocabulary)).unique()
        keys = self.folded(other) if len(other) else other
        changes = {word: self.spellings[key] for word, key in zip(other, keys, strict=True) if key in self.spellings}
        return text.replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String)) if changes else text

    def has_known_word(self, texts: pl.Series) -> NDArray[np.bool_]:
        """Return which texts have a word of the vocabulary. Numbers and signs do not count."""
        words = [term for term in self.vocabulary if term[0].isalpha()]
        return np.asarray(term_codes(texts, words, 1, recipe=self.recipe)[:, 0] > 0)

    @property
    def code_count(self) -> int:
        """The number of a category's codes: unseen, missing, the vocabulary's, and the buckets'."""
        return FIRST_CODE + len(self.vocabulary) + self.buckets

    @property
    def width(self) -> int:
        """The number of slots that the feature takes in the stored form."""
        if self.is_category:
            return 1
        return self.length or len(self.slots)


def date_parts(seconds: NDArray[np.float64], date_order: str) -> dict[str, NDArray[np.float64]]:
    """Return the calendar's parts of some seconds since 1970. They are NaN where the date is missing."""
    hour = seconds % 86400 / 3600
    if date_order == "time":
        return {"hour": hour}
    days = np.floor(seconds / 86400)
    dates = pl.Series(days.ravel()).cast(pl.Int32, strict=False).cast(pl.Date)  # NumPy's calendar is ten times as slow
    return {
        "time": seconds,
        "month": dates.dt.month().cast(pl.Float64).to_numpy().reshape(days.shape),
        "day": dates.dt.day().cast(pl.Float64).to_numpy().reshape(days.shape),
        "weekday": (days + 3) % 7,
        "hour": hour,
    }


def slot_count(features: list[Feature]) -> int:
    """Return the number of slots in the stored form of a row."""
    return sum(feature.width for feature in features)


def encode(features: list[Feature], frame: pl.DataFrame) -> NDArray[np.float32]:
    """Return the stored form of parsed rows: a matrix with a row for each, and a column for each slot."""
    slots = np.empty((slot_count(features), frame.height), np.float32)
    position = 0
    for feature in features:
        values = frame[feature.name]
        if feature.type == "text":
            texts = values.cast(pl.String)
            codes = term_codes(texts, feature.vocabulary, feature.length, feature.buckets, feature.recipe)
            slots[position : position + feature.length] = codes.T
            position += feature.length
            continue
        if feature.is_category:
            slots[position] = map_text(values, partial(_codes, feature))
            position += 1
            continue
        # Rounded as the exported model's input will be, so that both see the same number.
        with np.errstate(over="ignore"):
            numbers = values.to_numpy().astype(feature.dtype).astype(np.float64)
        parts = date_parts(numbers, feature.date_order) if feature.type == "date" else {"value": numbers}
        for slot in feature.slots:
            scaled = parts[slot.part] - slot.center
            scaled /= slot.scale
            slots[position] = scaled.clip(-SLOT_LIMIT, SLOT_LIMIT, out=scaled)
            position += 1
    return np.ascontiguousarray(slots.T)


def _codes(feature: Feature, text: pl.Series) -> np.ndarray:
    text = feature.as_trained(text)
    codes = text.cast(pl.Enum(feature.vocabulary), strict=False).to_physical().cast(pl.Int32) + FIRST_CODE
    unlisted = (codes.is_null() & text.is_not_null()).arg_true()
    if feature.buckets and len(unlisted):
        buckets = buckets_of(feature.folded(text.gather(unlisted)), feature.buckets)
        codes = codes.scatter(unlisted, FIRST_CODE + len(feature.vocabulary) + buckets)
    return np.where(text.is_null().to_numpy(), MISSING_CODE, codes.fill_null(UNSEEN_CODE))
