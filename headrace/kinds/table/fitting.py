"""Fitting a table's features.

What a feature's vocabulary lists, and in which order.

A category's lists its common values, with their spellings merged. A text's begins with the terms that go with the
label, which also weigh more.

Fitting each column's statistics on the training rows: a summary of each block, and their merge.
"""

import keyword
import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.privacy import (
    IS_COMMON,
    added_up,
    blurred,
    commonest_first,
    find_owners,
    held_numbers,
    single_counts,
    unlisted_share,
    without_extremes,
)
from headrace.engines.blocks import Read, uniform_from
from headrace.engines.engine import LOCAL
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.features import RECIPE, Feature, Slot, bucket_count, coded_terms, date_parts, fit_terms

MAX_VOCABULARY = 50_000
# Of the rows with a rare category. Below it, new categories would get more noise from buckets than known ones get
# signal, so all share one code.
_LEAST_RECURRING = 0.75
_SHORT_CODE = 2  # characters
_SPELLINGS_LOOKED_AT = 1_000

_RANGES = 4  # that a numeric label is cut into
_MARGIN = 4  # on top of Bonferroni's bound for the G statistic
_MOST_EMPHASIS = 4
_TERMS_FOR_EACH_EMPHASIS = 64  # a long text allows more, or its many other terms would drown the telling ones


def fit_vocabulary(feature: Feature, counts: pl.DataFrame, present: int, rows: int) -> Feature:
    """Return the feature with its common categories listed, and with buckets for the others.

    `counts` is of the `present` cells among the training `rows`.
    """
    if feature.type == "boolean":  # true and false give nothing away
        return replace(feature, vocabulary=commonest_first(counts)["value"].to_list())
    feature = replace(feature, recipe=RECIPE)
    counts = _with_spellings_merged(feature, commonest_first(counts))
    listed = commonest_first(counts.filter(IS_COMMON)).head(MAX_VOCABULARY)
    return replace(
        feature,
        vocabulary=listed["value"].to_list(),
        buckets=bucket_count(counts, listed, _LEAST_RECURRING),
        unseen_share=unlisted_share(listed, present) * present / rows,
    )


def _with_spellings_merged(feature: Feature, counts: pl.DataFrame) -> pl.DataFrame:
    """Words that differ only by case, spacing or width, counted under the commonest of them, which comes first.

    Codes without letters stay apart, since 1.10 need not be 1.1.
    """
    words = counts["value"]
    keyed = counts.with_columns(key=feature.folded(words).zip_with(words.str.contains(r"\p{L}"), words))
    clashes = keyed.filter(pl.col("key").is_duplicated()).group_by("key", maintain_order=True).agg("value")
    alike: list[list[str]] = clashes["value"].head(_SPELLINGS_LOOKED_AT).to_list()
    if not alike:
        return counts
    examples = listing((" and ".join(map(repr, spellings[:3])) for spellings in alike), 3)
    if _case_has_meaning(alike):
        events.note(f"column '{feature.name}' has codes that only their case tells apart, and keeps them: {examples}")
        return counts
    events.note(f"column '{feature.name}' has spellings that count as one category: {examples}")
    return added_up(keyed.with_columns(pl.col("value").first().over("key")))


def _case_has_meaning(alike: list[list[str]]) -> bool:
    """Return whether these may be codes, such as AA and Aa, or AaBb and AABb, and not words typed in several ways.

    In doubt they stay apart: a model can still learn each spelling, whereas it could never part what was merged.
    """
    if all(len(word) <= _SHORT_CODE for spellings in alike for word in spellings):
        return True
    return any(len(_oddly_cased(spellings)) > 1 for spellings in alike)


def _oddly_cased(spellings: list[str]) -> set[str]:
    words = {" ".join(word.split()) for word in spellings}
    return {word for word in words if word not in (word.lower(), word.upper(), word.title(), word.capitalize())}


def labels_by_row(labels: np.ndarray) -> pl.DataFrame:
    """Return stored labels as a `row` and its `label`, a class or a number. A row comes once for each of its tags."""
    if labels.ndim > 1:
        rows, tags = np.nonzero(labels)
        return pl.DataFrame({"row": rows, "label": tags})
    return pl.DataFrame({"row": np.arange(len(labels)), "label": labels})


def ranked_by_relevance(feature: Feature, texts: pl.Series, labels: pl.DataFrame) -> Feature:
    """Return the text feature with an emphasis for each term, and with the telling terms at the head of its vocabulary.

    A term is telling if one class has it more often than chance allows. `labels` is from `labels_by_row`.
    """
    terms = pl.concat(coded_terms(texts, feature.vocabulary, 0, feature.recipe))
    tests = _g_tests(terms, _as_classes(labels), len(texts))
    evidence = np.zeros(len(feature.vocabulary))
    np.maximum.at(evidence, tests["code"].to_numpy() - 1, tests["statistic"].to_numpy())
    is_telling = evidence > 2 * math.log(1 + tests.height) + _MARGIN
    order = np.argsort(-evidence * is_telling, kind="stable")

    most = max(_MOST_EMPHASIS, terms.height / len(texts) / _TERMS_FOR_EACH_EMPHASIS)
    emphasis = np.minimum(np.sqrt(1 + evidence / 2), most)
    return replace(
        feature,
        vocabulary=[feature.vocabulary[at] for at in order],
        rarity=[feature.rarity[at] for at in order] + feature.rarity[len(order) :],
        emphasis=emphasis[order].round(2).tolist(),
    )


def _as_classes(labels: pl.DataFrame) -> pl.DataFrame:
    label = pl.col("label")
    if labels["label"].dtype.is_float():
        label = (label.rank("min") - 1) * _RANGES // pl.len()
    return labels.select(pl.col("row").cast(pl.UInt32), label)


def _g_tests(terms: pl.DataFrame, classes: pl.DataFrame, rows: int) -> pl.DataFrame:
    """Return a `code` and a G `statistic` for each term and each class that has more than its share of the term.

    Each repeat of a term is tested by itself, which also finds one that every text has, and one class many times.
    """
    class_shares = classes.group_by("label").agg(share=pl.len() / rows)
    texts_with_term = terms.group_by("code", "repeat").len("texts")
    pairs = terms.join(classes, "row").group_by("code", "repeat", "label").len("inside")
    pairs = pairs.join(texts_with_term, ["code", "repeat"]).join(class_shares, "label")

    inside = pl.col("inside")
    texts = pl.col("texts")
    expected = texts * pl.col("share")
    statistic = 2 * (_log_ratio(inside, expected) + _log_ratio(texts - inside, texts - expected))
    statistic /= 1 - (texts - 1) / rows  # the texts with the term are drawn without replacement
    return pairs.filter(inside > expected).select("code", statistic=statistic)


def _log_ratio(observed: pl.Expr, expected: pl.Expr) -> pl.Expr:
    return pl.when(observed > 0).then(observed * (observed / expected).log()).otherwise(0)


SAMPLE_CELLS = 8_000_000
_QUANTILES = 64
_MAX_COUNTED = 1_000_000
_SAMPLE_CHARACTERS = 20_000_000
_DAY = 86_400


@dataclass(frozen=True)
class _Summary:
    """A summary of one column's training cells in one block."""

    missing: int
    content: Any  # a sample, or counts
    low: float = np.inf
    high: float = -np.inf


@dataclass(frozen=True)
class _Sample:
    """What is known of the sampled training rows, beside their cells."""

    owners: Keys
    labels: pl.DataFrame | None  # from `labels_by_row`

    @classmethod
    def joined(cls, parts: list["_Sample"]) -> "_Sample":
        """Join the samples of consecutive blocks, and number their rows through."""
        starts = np.cumsum([0, *(len(part.owners) for part in parts)]).tolist()
        labels = [
            part.labels.with_columns(pl.col("row") + start)
            for part, start in zip(parts, starts, strict=False)
            if part.labels is not None
        ]
        return cls(np.concatenate([part.owners for part in parts]), pl.concat(labels) if labels else None)


def fit_features(
    table: TypedTable,
    names: list[str],
    training: Read,
    group: str | None = None,
    labels: Read | None = None,
    public: Collection[str] = (),
) -> tuple[list[Feature], list[str]]:
    """Fit on the rows in the mask `training`. Returns the features, and the names of columns that never vary.

    What is fitted travels in the model, so it follows the rules of `privacy`, for which `group` says whose each row
    is. The statistics of the `public` columns, such as a series' time, are exact. `labels` rank the terms of texts.
    """
    columns = [table.columns[name] for name in names]
    rows_before = np.cumsum([0, *table.blocks.map(lambda block: np.count_nonzero(training(block)))]).tolist()
    rows = rows_before.pop()
    sample_rows = max(20_000, min(200_000, SAMPLE_CELLS // max(1, len(columns))))
    share = min(1.0, sample_rows / max(1, rows))
    owners = find_owners(table, names, group)
    has_text = any(column.type == "text" for column in columns)

    def summarise(placed: tuple[TableBlock, int]) -> tuple[_Sample, list[_Summary]]:
        block, start = placed
        chosen = training(block)
        frame = block.frame([*names, *owners.columns]).filter(chosen)
        keys = owners.keys(frame, np.arange(start, start + frame.height))
        sampled = np.flatnonzero(uniform_from(start, frame.height) < share)
        sampled_labels = labels_by_row(labels(block)[chosen][sampled]) if labels and has_text else None
        summaries = [_fitter(column).summarise(frame[column.name], keys, sampled) for column in columns]
        return _Sample(keys[sampled], sampled_labels), summaries

    fitters = [_fitter(column)() for column in columns]
    missing = np.zeros(len(columns), np.int64)
    samples = []
    placed_blocks = list(zip(table.blocks.each, rows_before, strict=True))
    for block_sample, summaries in table.blocks.engine.map(summarise, placed_blocks, "fitting"):
        samples.append(block_sample)
        missing += [summary.missing for summary in summaries]
        for fitter, summary in zip(fitters, summaries, strict=True):
            fitter.add(summary)
    sample = _Sample.joined(samples)

    def finish(at: int) -> Feature | None:
        blank = int(missing[at])
        feature = Feature(**asdict(columns[at]), missing_share=blank / max(1, rows))
        fitter = fitters[at]
        if isinstance(fitter, _NumberFitter):
            fitter.is_public = feature.name in public
        return fitter.finish(feature, sample, rows - blank, rows)

    fitted = dict(zip(names, LOCAL.map(finish, range(len(names))), strict=True))
    varying = [feature for feature in fitted.values() if feature]
    inputs = signature_names([feature.name for feature in varying])
    features = [replace(feature, input=name) for feature, name in zip(varying, inputs, strict=True)]
    return features, [name for name, feature in fitted.items() if not feature]


def fit_sources(table: TypedTable, names: list[str], training: Read, group: str | None = None) -> list[Feature]:
    """Fit the columns that only formulas use. Prediction reads and checks them as it does features."""
    if not names:
        return []
    fitted, constant = fit_features(table, names, training, group)
    for name in constant:
        column = table.columns[name]
        recipe = RECIPE if column.type == "number" else 0
        fitted.append(Feature(**asdict(column), unseen_share=1, missing_share=1, recipe=recipe))
    return fitted


def _fitter(column: Column) -> "type[_CategoryFitter | _TextFitter | _NumberFitter]":
    """Return the class that fits a column of this type.

    Each has three steps. `summarise` runs on a block, wherever that is. `add` merges the summaries in the blocks'
    order. `finish` returns the feature, or None if the column never varies.
    """
    if column.is_category:
        return _CategoryFitter
    return _TextFitter if column.type == "text" else _NumberFitter


def signature_names(columns: list[str]) -> list[str]:
    """Return a distinct ASCII identifier for each column. A name that already is one keeps it."""

    def usable(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name) and name != "self"

    names: dict[str, str] = {}
    taken: set[str] = set()
    for column in sorted(columns, key=lambda name: not usable(name)):
        plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column.replace("ß", "ss")))
        stem = column if usable(column) else re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")
        if not usable(stem):
            stem = f"column_{stem}".rstrip("_")
        name = stem
        number = 1
        while name.lower() in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(name.lower())
        names[column] = name
    return [names[column] for column in columns]


class _NumberFitter:
    """Fits a number or a date, from its extremes and a sample of its cells."""

    def __init__(self) -> None:
        self.is_public = False
        self._samples: list[NDArray[np.float64]] = []
        self._low = np.inf
        self._high = -np.inf

    @staticmethod
    def summarise(values: pl.Series, owners: Keys, sampled: NDArray[np.intp]) -> _Summary:
        extremes: Any = (values.min(), values.max()) if values.count() else ()
        return _Summary(values.null_count(), values.gather(sampled).to_numpy(), *extremes)

    def add(self, summary: _Summary) -> None:
        self._samples.append(summary.content)
        self._low = min(self._low, summary.low)
        self._high = max(self._high, summary.high)

    def finish(self, fitted: Feature, sample: _Sample, present: int, rows: int) -> Feature | None:
        if self._low > self._high or (self._low == self._high and present == rows):
            return None
        numbers = np.concatenate(self._samples)
        owners = sample.owners[~np.isnan(numbers)]
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers) or numbers.min() == numbers.max():
            numbers = np.append(numbers, [self._low, self._high])
            owners = np.append(owners, np.zeros(2, np.uint64))
        if fitted.type == "date":
            return replace(fitted, dtype="float64", slots=self._date_slots(numbers, owners, fitted))
        slot = self._slot("value", numbers, owners)
        # float32 keeps seven digits: too few for values that lie close together far from zero.
        fine = abs(slot.center) < 1e4 * slot.scale and slot.scale > 1e-30 and max(-self._low, self._high) < 1e30
        return replace(fitted, dtype="float32" if fine else "float64", slots=[slot], recipe=RECIPE)

    def _date_slots(self, seconds: NDArray[np.float64], owners: Keys, fitted: Feature) -> list[Slot]:
        """Return a slot for the whole date, and one for each of its parts that varies."""
        parts = date_parts(seconds, fitted.date_order)
        whole, *others = parts
        slots = [self._slot(whole, parts[whole], owners)]
        slots += [self._slot(part, parts[part], owners) for part in others if np.ptp(parts[part])]
        if whole == "time" and not np.ptp(parts["hour"]):  # decoding takes the time of day from the center
            slots[0] = replace(slots[0], center=float(slots[0].center // _DAY * _DAY + seconds[0] % _DAY))
        return slots

    def _slot(self, part: str, numbers: NDArray[np.float64], owners: Keys) -> Slot:
        ordered = np.sort(numbers)
        center = float(ordered[len(ordered) // 2])
        quantiles = _quantiles(ordered, center)
        if self.is_public:
            return Slot(part, center, _spread(ordered, ordered, center), quantiles.tolist())
        held = held_numbers(numbers, owners)
        scale = _spread(ordered, without_extremes(held), center)
        return Slot(part, float(blurred([center], held)[0]), scale, np.sort(blurred(quantiles, held)).tolist())


def _quantiles(ordered: NDArray[np.float64], center: float) -> NDArray[np.float64]:
    """Where one value fills most of a column (zero, often), quantiles of the rest say more."""
    others = ordered[ordered != center]
    if 0 < len(others) < len(ordered) / 2:
        ordered = np.sort(np.append(others, center))
    return np.take(ordered, np.linspace(0, len(ordered) - 1, _QUANTILES + 1).round().astype(np.intp))


def _spread(ordered: NDArray[np.float64], usual: NDArray[np.float64], center: float) -> float:
    """Return a standard deviation that a few wild values cannot inflate, nor any beyond the `usual` ones.

    It is rounded, since a column of zeros and one other number would otherwise give that number away.
    """
    cut = (len(ordered) + 900) // 1_000
    distances = ordered.clip(ordered[cut], ordered[-1 - cut]).clip(usual[0], usual[-1]) - center
    digits = 2
    if not np.ptp(distances):
        distances = ordered - center
        digits = 1
    largest = float(np.abs(distances).max())
    deviation = largest * float((distances / largest).std()) if largest else 0.0
    return float(f"{deviation:.{digits}g}") or 1.0


class _CategoryFitter:
    """Fits a category or a boolean, from the counts of all its training cells."""

    def __init__(self) -> None:
        self._counts: list[pl.DataFrame] = []
        self._waiting = 0

    @staticmethod
    def summarise(values: pl.Series, owners: Keys, sampled: NDArray[np.intp]) -> _Summary:
        return _Summary(values.null_count(), added_up(single_counts(values, owners)).cast({"value": pl.String}))

    def add(self, summary: _Summary) -> None:
        self._counts.append(summary.content)
        self._waiting += summary.content.height
        if self._waiting > _MAX_COUNTED or len(self._counts) > 100:
            counts = added_up(pl.concat(self._counts))
            if counts.height > _MAX_COUNTED:
                counts = commonest_first(counts).head(_MAX_COUNTED // 2)
            self._counts = [counts]
            self._waiting = 0

    def finish(self, fitted: Feature, sample: _Sample, present: int, rows: int) -> Feature | None:
        counts = added_up(pl.concat(self._counts))
        if counts.height < (2 if present == rows else 1):
            return None
        return fit_vocabulary(fitted, counts, present, rows)


class _TextFitter:
    """Fits free text, from a sample that is thinned to a bounded number of characters."""

    def __init__(self) -> None:
        self._texts = pl.DataFrame(schema={"row": pl.Int64, "text": pl.String})  # rows are numbered within the sample
        self._sampled = 0
        self._every = 1  # of the sampled rows, so that long texts are thinned evenly

    @staticmethod
    def summarise(values: pl.Series, owners: Keys, sampled: NDArray[np.intp]) -> _Summary:
        return _Summary(values.null_count(), values.gather(sampled).cast(pl.String))

    def add(self, summary: _Summary) -> None:
        rows = self._sampled + np.arange(len(summary.content))
        self._sampled += len(rows)
        added = pl.DataFrame({"row": rows, "text": summary.content}).gather_every(self._every).drop_nulls()
        self._texts = pl.concat([self._texts, added])
        while self._characters() > _SAMPLE_CHARACTERS and self._texts.height > 1_000:
            self._texts = self._texts.gather_every(2)
            self._every *= 2

    def _characters(self) -> int:
        return int(self._texts["text"].str.len_bytes().cast(pl.Int64).sum())

    def finish(self, fitted: Feature, sample: _Sample, present: int, rows: int) -> Feature | None:
        texts = self._texts["text"]
        if texts.n_unique() < (2 if present == rows else 1):
            return None
        vocabulary, rarity, length = fit_terms(texts, sample.owners[self._texts["row"].to_numpy()])
        if not rarity:
            raise HeadraceError(f"text column '{fitted.name}' has no word that occurs in two training rows.")
        buckets = len(rarity) - len(vocabulary)
        feature = replace(fitted, vocabulary=vocabulary, rarity=rarity, length=length, buckets=buckets, recipe=RECIPE)
        if sample.labels is None:
            return feature
        places = self._texts.select("row").with_row_index("place")
        return ranked_by_relevance(feature, texts, sample.labels.join(places, "row").select("label", row="place"))
