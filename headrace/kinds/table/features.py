"""What a table's dataset stores: its manifest, its features, and the float32 matrix that they make of typed columns.

A number takes one slot, centred and scaled, and NaN where it is missing. A date takes one for each calendar part. A
category takes one, which holds its code. `fitting` finds the statistics, and `encoding` repeats all this in TensorFlow.

A text's terms are its words, their first letters, and pairs of neighbouring words. It is stored as the codes of its
terms, the lowest first, and zeros after them. The vocabulary begins with the terms that go with the label, so those
are what a long text keeps. A term that a text often repeats is stored more than once.

A category or a term that is too rare to be listed in a model is hashed into one of a few buckets, whose codes follow
the vocabulary's. Every possible value falls into some bucket, and a bucket holds several values of the training rows,
so the model can neither list them nor confirm a guess.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.privacy import IS_COMMON, MIN_ROWS, OWNER_COUNT, added_up, commonest_first, count_values
from headrace.datasets.row_identity import BYTE_RANGE
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import UNLESS_EMPTY, Column, enum_codes, map_text
from headrace.formats.tables.formulas import Formulas
from headrace.formats.tables.spelling import Rewrites, folded, rewritten

# What lower case leaves apart. Turkish pairs I with a dotless i, and a dotted I with i, so all four become i.
CASE_FOLDS: Rewrites = [(r"\x{131}|i\x{307}", "i"), ("ß", "ss"), ("ς", r"σ")]

# Buckets.
PRIME = 2**31 - 1
# A character's code point is multiplied by the factor of its position. Stored models depend on these.
FACTORS = np.array([pow(950_706_376, position + 1, PRIME) for position in range(256)], np.int64)
_MAX_BUCKETS = 50_000

# Terms.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
STEM_LETTERS = 4
STEM_MARK = "-"
_REPEATS = (1, 4, 16)
_MAX_TERMS = 50_000
_MAX_TERMS_EACH = 1_024
_MIN_TERMS_EACH = 16
_TEXTS_MEASURED = 2_000
_CHARACTERS_AT_ONCE = 2_000_000

UNSEEN_CODE = 0
MISSING_CODE = 1
FIRST_CODE = 2
SLOT_LIMIT = 1e30
# In the training split: the texts, and the categories that no vocabulary lists, by column and in row order.
RARE_FILE = "rare_words.parquet"
CONSTANT = "constant"  # as the reason why a column is left out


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
    emphasis: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # of the terms, for the label
    length: Annotated[int, UNLESS_EMPTY] = 0  # how many terms a text keeps
    buckets: Annotated[int, UNLESS_EMPTY] = 0  # the codes after the vocabulary's, which rarer words share

    # How cells are read. They are always stored, since `migrations` fills them in for a manifest that lacks them.
    reads_amounts: bool = True  # >100 and 27k are numbers, and not missing
    normalises: bool = True  # letters are `normalised`, and not only put in lower case
    counts_repeats: bool = True  # a term that a text often repeats is stored more than once
    keeps_lowest_codes: bool = True  # a text's codes rise, so that a long one loses the highest and not the lowest

    @property
    def repeat_thresholds(self) -> tuple[int, ...]:
        """A term is stored once for each of these numbers of times that it reaches in a text."""
        return _REPEATS if self.counts_repeats else (1,)

    def folded(self, words: pl.Series) -> pl.Series:
        """Return the form that all spellings of a category share."""
        return folded(normalised(words) if self.normalises else words)

    @cached_property
    def listed(self) -> pl.Enum:
        """The vocabulary, as the type that gives each of its words a code."""
        return pl.Enum(self.vocabulary)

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
        return np.asarray(_term_codes(replace(self, vocabulary=words, length=1, buckets=0), texts)[:, 0] > 0)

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


class TableManifest(DatasetManifest):
    """What a table's dataset says of itself.

    Attributes:
        features: The columns that are learnt from, in the order of their slots.
        left_out: The reason for each column that is not learnt from.
        keyed: The columns whose cells make a row's key. Earlier releases did not store them.
        marked: The columns that give a row its fingerprints.
        mark_sizes: How many different fingerprints each of those has.
        decimals: For each column of numbers, the median and the highest number of decimals.
        time_column: How the cells of `time` are read.
        learnt_until: The last time in the training and validation splits, if the test split is later.
        repeats_apart: Whether equal rows were given keys of their own.
        derive: The SQL of each derived column that a feature needs.
        sources: The columns that those formulas use, and that are no features.
    """

    features: list[Feature]
    left_out: dict[str, str]
    keyed: list[str] | None = None
    marked: list[str] = []
    mark_sizes: Annotated[list[int], UNLESS_EMPTY] = []
    decimals: Annotated[dict[str, list[int]], UNLESS_EMPTY] = {}
    time_column: Annotated[Column | None, UNLESS_EMPTY] = None
    learnt_until: float | None = None
    repeats_apart: bool = False
    derive: Annotated[dict[str, str], UNLESS_EMPTY] = {}
    sources: Annotated[list[Feature], UNLESS_EMPTY] = []

    @property
    def raw_features(self) -> list[Feature]:
        """The columns that prediction reads."""
        return [*(feature for feature in self.features if feature.name not in self.derive), *self.sources]

    @property
    def raw_names(self) -> list[str]:
        """The names of the columns that prediction reads."""
        return [feature.name for feature in self.raw_features]

    @property
    def inputs_by_column(self) -> dict[str, list[str]]:
        """For each raw column, the model's inputs that depend on it."""
        formulas = Formulas(self.derive, self.raw_names)
        inputs: dict[str, list[str]] = {name: [] for name in self.raw_names}
        for feature in self.features:
            for name in inputs.keys() & formulas.behind([feature.name]):
                inputs[name].append(feature.input)
        return inputs

    @property
    def key_columns(self) -> dict[str, Column | None]:
        """The columns that make a row's key, each with its type. One that is no feature may have none."""
        columns: dict[str, Column | None] = {feature.name: feature for feature in self.raw_features}
        if self.time_column:
            columns[self.time_column.name] = self.time_column
        if self.keyed is not None:
            return {name: columns.get(name) for name in self.keyed}
        constant = [name for name, reason in self.left_out.items() if reason == CONSTANT and name not in self.derive]
        return dict.fromkeys(constant) | columns

    @property
    def mark_ranges(self) -> list[int]:
        """How many different fingerprints each of the `marked` columns has. Earlier releases gave each a byte."""
        return self.mark_sizes or [BYTE_RANGE] * len(self.marked)


def encode(features: list[Feature], frame: pl.DataFrame) -> NDArray[np.float32]:
    """Return the stored form of parsed rows: a matrix with a row for each, and a column for each slot."""
    by_slot = np.empty((slot_count(features), frame.height), np.float32)  # in which a column is written in one run
    for feature, slots in by_feature(features, by_slot.T):
        values = frame[feature.name]
        if feature.type == "text":
            slots[:] = _term_codes(feature, values.cast(pl.String))
        elif feature.is_category:
            slots[:, 0] = map_text(values, partial(_category_codes, feature))
        else:
            _scale_into(slots, feature, values)
    return np.ascontiguousarray(by_slot.T)


def by_feature(features: list[Feature], stored: np.ndarray) -> Iterator[tuple[Feature, np.ndarray]]:
    """Yield each feature with its slots, as a view of the stored form."""
    ends = accumulate(feature.width for feature in features)
    for feature, end in zip(features, ends, strict=True):
        yield feature, stored[:, end - feature.width : end]


def slot_count(features: list[Feature]) -> int:
    """Return the number of slots in the stored form of a row."""
    return sum(feature.width for feature in features)


def rare_words(features: list[Feature], stored: np.ndarray, frame: pl.DataFrame, training: np.ndarray) -> pl.DataFrame:
    """Return the cells of training rows that the stored form has no code for."""
    frames = [pl.DataFrame(schema={"column": pl.String, "word": pl.String})]
    for feature, slots in by_feature(features, stored):
        if feature.type == "text" or feature.unseen_share:
            rare = training if feature.type == "text" else training & is_unlisted(feature, slots[:, 0])
            words = frame[feature.name].filter(rare).cast(pl.String)
            if len(words):
                frames.append(pl.DataFrame({"column": feature.name, "word": words}))
    return pl.concat(frames)


def is_unlisted(feature: Feature, codes: np.ndarray) -> np.ndarray:
    """Return which of a category's codes stand for a word that its vocabulary does not list."""
    return np.asarray((codes == UNSEEN_CODE) | (codes >= FIRST_CODE + len(feature.vocabulary)))


# Numbers and dates


def _scale_into(slots: np.ndarray, feature: Feature, values: pl.Series) -> None:
    with np.errstate(over="ignore"):
        # Rounded as the exported model's input will be, so that both see the same number.
        numbers = values.to_numpy().astype(feature.dtype, copy=False)
        parts = date_parts(numbers, feature.date_order) if feature.type == "date" else {"value": numbers}
        for position, slot in enumerate(feature.slots):
            scaled = np.subtract(parts[slot.part], slot.center, dtype=np.float64)
            scaled /= slot.scale
            slots[:, position] = scaled
        slots.clip(-SLOT_LIMIT, SLOT_LIMIT, out=slots)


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


# Categories


def _category_codes(feature: Feature, text: pl.Series) -> np.ndarray:
    """Return each word's code. Only the words that the vocabulary lacks are respelt, or else hashed."""
    codes = FIRST_CODE + enum_codes(text.cast(feature.listed, strict=False)).astype(np.int32)
    unlisted = np.flatnonzero(codes == FIRST_CODE + len(feature.vocabulary))
    if len(unlisted):
        codes[unlisted] = _codes_of_unlisted(feature, text.gather(unlisted))
    return codes.astype(np.float32)


def _codes_of_unlisted(feature: Feature, text: pl.Series) -> np.ndarray:
    """Return the codes of cells that the vocabulary lacks as they are spelt, or that are missing."""
    text = feature.as_trained(text)
    codes = text.cast(feature.listed, strict=False).to_physical().cast(pl.Int32) + FIRST_CODE
    unknown = (codes.is_null() & text.is_not_null()).arg_true()
    if feature.buckets and len(unknown):
        buckets = _buckets_of(feature.folded(text.gather(unknown)), feature.buckets)
        codes = codes.scatter(unknown, FIRST_CODE + len(feature.vocabulary) + buckets)
    return np.where(text.is_null().to_numpy(), MISSING_CODE, codes.fill_null(UNSEEN_CODE))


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


def _buckets_of(texts: pl.Series, buckets: int) -> np.ndarray:
    """Return each text's bucket, counted from 0."""
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    ends = lengths.cumsum()
    characters = np.frombuffer(texts.str.join("").item().encode("utf-32-le"), "<u4")
    positions = np.arange(len(characters)) - np.repeat(ends - lengths, lengths)
    running_sums = np.append(0, (characters * FACTORS[positions % len(FACTORS)] % PRIME).cumsum())
    return np.asarray((running_sums[ends] - running_sums[ends - lengths]) % PRIME % buckets)


# Texts


def fit_terms(feature: Feature, texts: pl.Series, owners: Keys) -> Feature:
    """Return a text feature with its vocabulary, commonest first, its buckets, their rarities, and its length.

    `owners` has a key for each text. A rarity is an inverse document frequency. All buckets get the same, which tells
    nothing of what is in them.
    """
    by_chunk = (count_values(terms["term"], owners[terms["row"].to_numpy()]) for terms in _terms(texts, True))
    counts = added_up(pl.concat(by_chunk))  # of the texts that hold each term
    if not (counts["count"] > 1).any():
        raise HeadraceError(f"text column '{feature.name}' has no word that occurs in two training rows.")
    listed = commonest_first(counts.filter(IS_COMMON)).head(_MAX_TERMS)
    feature = replace(feature, vocabulary=listed["value"].to_list(), buckets=bucket_count(counts, listed))
    texts_with_code = np.append(listed["count"].to_numpy(), [min(MIN_ROWS, len(texts))] * feature.buckets)
    rarity = 1 + np.log((1 + len(texts)) / (1 + texts_with_code))
    some_texts = texts[:: 1 + len(texts) // _TEXTS_MEASURED]
    lengths = np.count_nonzero(_term_codes(replace(feature, length=_MAX_TERMS_EACH), some_texts), axis=1)
    length = max(_MIN_TERMS_EACH, int(np.quantile(lengths, 0.99)))
    return replace(feature, rarity=rarity.round(3).tolist(), length=length)


def _term_codes(feature: Feature, texts: pl.Series) -> np.ndarray:
    """Return the stored form of the texts, with `feature.length` codes for each."""
    codes = np.zeros((len(texts), feature.length), np.float32)
    for terms in coded_terms(feature, texts):
        ordered = terms.sort(["row", "code"], descending=[False, not feature.keeps_lowest_codes])
        placed = ordered.with_columns(place=pl.int_range(pl.len()).over("row"))
        kept = placed.filter(pl.col("place") < feature.length)
        codes[kept["row"].to_numpy(), kept["place"].to_numpy()] = kept["code"].to_numpy()
    return codes


def coded_terms(feature: Feature, texts: pl.Series) -> Iterator[pl.DataFrame]:
    """Yield a `row` and a `code` for each term that is stored, with a `repeat` that numbers the copies of a term."""
    known = pl.DataFrame({"term": pl.Series(feature.vocabulary, dtype=pl.String)}).with_row_index("code", 1)
    for terms in _terms(texts, feature.normalises):
        coded = terms.join(known, "term", "left")
        rare = coded["code"].is_null().arg_true()
        if feature.buckets and len(rare):
            codes = 1 + len(feature.vocabulary) + _buckets_of(coded["term"].gather(rare), feature.buckets)
            coded = coded.with_columns(coded["code"].scatter(rare, codes))
        coded = coded.drop_nulls("code").group_by("row", "code").agg(pl.col("times").sum())
        yield pl.concat(
            coded.filter(pl.col("times") >= times).select("row", "code", repeat=pl.lit(repeat, pl.UInt8))
            for repeat, times in enumerate(feature.repeat_thresholds)
        )


def _terms(texts: pl.Series, normalises: bool) -> Iterator[pl.DataFrame]:
    """Yield each `row`'s distinct terms, with the `times` that it has each `term`, for a few rows at a time."""
    rows = texts.alias("text").to_frame().with_row_index("row")
    part = texts.str.len_bytes().fill_null(0).cast(pl.Int64).cum_sum().alias("part") // _CHARACTERS_AT_ONCE
    row = pl.col("row")
    term = pl.col("term")
    for chunk in rows.with_columns(part).partition_by("part"):
        lowered = normalised(chunk["text"]) if normalises else chunk["text"].str.to_lowercase()
        spaced = rewritten(lowered, spacing(normalises))
        words = chunk.select(row, term=spaced.str.split(" ")).explode("term").filter(term != "")
        stems = words.filter(term.str.len_chars() >= STEM_LETTERS)
        stems = stems.select(row, term.str.head(STEM_LETTERS) + STEM_MARK)
        pairs = words.select(row, term=pl.when(row == row.shift(-1)).then(term + " " + term.shift(-1))).drop_nulls()
        yield pl.concat([words, stems, pairs]).group_by("row", "term").len("times")


def spacing(is_decomposed: bool) -> Rewrites:
    """Return the rules that leave spaces between the words of a lower-case text, and nothing else.

    Each character of a script without spaces is a word, and so is an emoji or a sign such as ? or €.
    """
    its_marks = r"\p{M}*" if is_decomposed else ""
    return [
        (r"['’\p{Cf}\x{fe0f}]", ""),
        (rf"([{UNSPACED}\p{{So}}\p{{Sc}}!?%]{its_marks})", r" \1 "),
        (r"[^\p{L}\p{M}\p{N}\p{So}\p{Sc}!?%]+", " "),
    ]
