"""Fitting a table's features on its training rows, in one pass: each block is summed up, and the summaries are merged.

A number or a date gets a centre, a scale and quantiles. A category's vocabulary lists its common values, with their
spellings merged. A text's begins with the terms that go with the label, which also weigh more.
"""

import keyword
import math
import operator
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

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
    count_values,
    find_owners,
    held_numbers,
    unlisted_share,
    without_extremes,
)
from headrace.engines.blocks import Read, uniform_from
from headrace.engines.engine import LOCAL
from headrace.errors import listing
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TableBlock, TypedTable, concat_rows, detached
from headrace.kinds.table.features import Feature, Slot, bucket_count, coded_terms, date_parts, fit_terms

_SAMPLE_CELLS = 8_000_000

# Numbers and dates.
_QUANTILES = 64
_DAY = 86_400

# Categories.
_MAX_COUNTED = 1_000_000
_COUNTS_WORTH_ADDING = 1_000  # a shorter frame of counts may list a value several times, until it is fitted
_MAX_VOCABULARY = 50_000
# Of the rows with a rare category. Below it, new categories would get more noise from buckets than known ones get
# signal, so all share one code.
_LEAST_RECURRING = 0.75
_SHORT_CODE = 2  # characters
_SPELLINGS_LOOKED_AT = 1_000

# Texts.
_SAMPLE_CHARACTERS = 20_000_000
_RANGES = 4  # that a numeric label is cut into
_MARGIN = 4  # on top of Bonferroni's bound for the G statistic
_MOST_EMPHASIS = 4
_TERMS_FOR_EACH_EMPHASIS = 64  # a long text allows more, or its many other terms would drown the telling ones


def fit_features(
    table: TypedTable,
    names: list[str],
    training: Read,
    group: str | None = None,
    labels: Read | None = None,
    public: Collection[str] = (),
    training_by_block: Sequence[int] | None = None,
) -> tuple[list[Feature], list[str]]:
    """Fit the columns in `names`, and return their features, and the names of those that never vary.

    What is fitted travels in the model, so it follows the rules of `privacy`.

    Args:
        table: The table.
        names: The columns to fit.
        training: Reads which rows to fit on.
        group: The column that says whose each row is.
        labels: Reads the labels, which rank the terms of texts.
        public: The columns whose statistics may be exact, such as a series' time.
        training_by_block: How many training rows each block has. Without it, they are counted in a pass.
    """
    if training_by_block is None:
        training_by_block = table.blocks.reduce(lambda block: [int(training(block).sum())], operator.add)
    rows = sum(training_by_block)
    summary = _summarise(table, names, training, training_by_block, group, labels)

    def fit(position: int) -> Feature | None:
        column = table.columns[names[position]]
        cells = summary.columns[position]
        feature = Feature(**asdict(column), missing_share=cells.missing / max(1, rows))
        return cells.fit(feature, summary.sample, rows, column.name in public)

    fitted = dict(zip(names, LOCAL.map(fit, range(len(names))), strict=True))
    varying = [feature for feature in fitted.values() if feature]
    inputs = _signature_names([feature.name for feature in varying])
    features = [replace(feature, input=name) for feature, name in zip(varying, inputs, strict=True)]
    return features, [name for name, feature in fitted.items() if not feature]


def fit_sources(table: TypedTable, names: list[str], training: Read, group: str | None = None) -> list[Feature]:
    """Fit the columns that only formulas use. Prediction reads and checks them as it does features."""
    if not names:
        return []
    fitted, constant = fit_features(table, names, training, group)
    return fitted + [Feature(**asdict(table.columns[name]), unseen_share=1, missing_share=1) for name in constant]


def _signature_names(columns: list[str]) -> list[str]:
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


# The pass over the blocks


@dataclass(frozen=True)
class _TrainingRows:
    """One block's training rows, apart from their cells."""

    owners: Keys
    sampled: NDArray[np.intp]  # which of them are in the sample
    draws: NDArray[np.float64]  # for each of those, a random number from 0 to 1


@dataclass(frozen=True)
class _Sample:
    """What is known of the sampled training rows, beside their cells. `+` joins later ones."""

    owners: Keys
    labels: pl.DataFrame | None  # from `_labels_by_row`

    def __add__(self, later: "_Sample") -> "_Sample":
        labels = None
        if self.labels is not None and later.labels is not None:
            renumbered = later.labels.with_columns(pl.col("row") + len(self.owners))
            labels = pl.concat([self.labels, renumbered], rechunk=True)
        return _Sample(np.append(self.owners, later.owners), labels)


class _ColumnSummary(ABC):
    """What one column's training cells in some consecutive blocks hold. There is a subclass for each type."""

    def __init__(self, values: pl.Series, rows: _TrainingRows) -> None:
        self.missing = values.null_count()

    def merge(self, later: Self) -> None:
        """Take in the summary of later blocks."""
        self.missing += later.missing

    @abstractmethod
    def fit(self, feature: Feature, sample: _Sample, rows: int, is_public: bool) -> Feature | None:
        """Return the feature with its statistics over all training `rows`, or None if it never varies there."""


@dataclass
class _Summary:
    """What all the columns' training cells in some consecutive blocks hold."""

    sample: _Sample
    columns: list[_ColumnSummary]

    def merge(self, later: "_Summary") -> "_Summary":
        self.sample += later.sample
        for column, later_column in zip(self.columns, later.columns, strict=True):
            column.merge(later_column)
        return self


def _summarise(
    table: TypedTable,
    names: list[str],
    training: Read,
    training_by_block: Sequence[int],
    group: str | None,
    labels: Read | None,
) -> _Summary:
    """Make the pass. A row's place among the training rows decides whether it is sampled, and its block does not."""
    *rows_before, rows = np.cumsum([0, *training_by_block]).tolist()
    sample_rows = max(20_000, min(200_000, _SAMPLE_CELLS // max(1, len(names))))
    share = min(1.0, sample_rows / max(1, rows))
    owners = find_owners(table, names, group)
    summary_types = {name: _summary_type(table.columns[name]) for name in names}
    needs_labels = _TextSummary in summary_types.values()

    def summarise(block: TableBlock, start: int) -> _Summary:
        frame = block.frame([*names, *owners.columns])
        is_training = pl.Series(training(block))
        positions = np.arange(start, start + int(is_training.sum()))
        owner_cells = pl.DataFrame([frame[name].filter(is_training) for name in owners.columns])
        draws = uniform_from(start, len(positions))
        sampled = np.flatnonzero(draws < share)
        rows = _TrainingRows(owners.keys(owner_cells, positions), sampled, draws[sampled] / share)
        sampled_labels = None
        if labels and needs_labels:
            sampled_labels = _labels_by_row(labels(block)[is_training.to_numpy()][sampled])
        # One column at a time, so that its training cells are still in the processor's cache.
        columns = [summary_types[name](frame[name].filter(is_training), rows) for name in names]
        return _Summary(_Sample(rows.owners[sampled], sampled_labels), columns)

    return table.blocks.reduce_zip(summarise, rows_before, _Summary.merge, "fitting")


def _summary_type(column: Column) -> type[_ColumnSummary]:
    if column.is_category:
        return _CategorySummary
    return _TextSummary if column.type == "text" else _NumberSummary


# Numbers and dates


class _NumberSummary(_ColumnSummary):
    """The extremes of a number or a date, and a sample of its cells."""

    def __init__(self, values: pl.Series, rows: _TrainingRows) -> None:
        super().__init__(values, rows)
        numbers = values.to_numpy()  # with NaN for a missing one, which `fmin` and `fmax` skip
        self._sample = numbers[rows.sampled]
        self._low = float(np.fmin.reduce(numbers, initial=np.inf))
        self._high = float(np.fmax.reduce(numbers, initial=-np.inf))

    def merge(self, later: Self) -> None:
        super().merge(later)
        self._sample = np.append(self._sample, later._sample)
        self._low = min(self._low, later._low)
        self._high = max(self._high, later._high)

    def fit(self, feature: Feature, sample: _Sample, rows: int, is_public: bool) -> Feature | None:
        if self._low > self._high or (self._low == self._high and not self.missing):
            return None
        numbers = self._sample
        owners = sample.owners
        if self.missing:
            is_present = ~np.isnan(numbers)
            numbers = numbers[is_present]
            owners = owners[is_present]
        if not len(numbers) or numbers.min() == numbers.max():
            numbers = np.append(numbers, [self._low, self._high])
            owners = np.append(owners, np.zeros(2, np.uint64))
        private_to = None if is_public else owners
        if feature.type == "date":
            return replace(feature, dtype="float64", slots=_date_slots(numbers, feature.date_order, private_to))
        slot = _fit_slot("value", numbers, private_to)
        # float32 keeps seven digits: too few for values that lie close together far from zero.
        fits = abs(slot.center) < 1e4 * slot.scale and slot.scale > 1e-30 and max(-self._low, self._high) < 1e30
        return replace(feature, dtype="float32" if fits else "float64", slots=[slot])


def _date_slots(seconds: NDArray[np.float64], date_order: str, owners: Keys | None) -> list[Slot]:
    """Return a slot for the whole date, and one for each of its parts that varies."""
    parts = date_parts(seconds, date_order)
    whole, *others = parts
    slots = [_fit_slot(whole, parts[whole], owners)]
    slots += [_fit_slot(part, parts[part], owners) for part in others if np.ptp(parts[part])]
    if whole == "time" and not np.ptp(parts["hour"]):  # decoding takes the time of day from the center
        slots[0] = replace(slots[0], center=float(slots[0].center // _DAY * _DAY + seconds[0] % _DAY))
    return slots


def _fit_slot(part: str, numbers: NDArray[np.float64], owners: Keys | None) -> Slot:
    """Return a slot's statistics, which are blurred if the numbers have `owners`, and otherwise exact."""
    ordered = np.sort(numbers)
    center = float(ordered[len(ordered) // 2])
    quantiles = _quantiles(ordered, center)
    if owners is None:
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


# Categories


class _CategorySummary(_ColumnSummary):
    """The counts of a category's or a boolean's values. Of very many values, the commonest are kept."""

    def __init__(self, values: pl.Series, rows: _TrainingRows) -> None:
        super().__init__(values, rows)
        self._counts = detached(count_values(values, rows.owners))

    def merge(self, later: Self) -> None:
        super().merge(later)
        self._counts = concat_rows(self._counts, later._counts)
        if self._counts.height < _COUNTS_WORTH_ADDING:
            return
        counts = added_up(self._counts)
        if counts.height > _MAX_COUNTED:
            counts = commonest_first(counts).head(_MAX_COUNTED // 2)
        self._counts = detached(counts)

    def fit(self, feature: Feature, sample: _Sample, rows: int, is_public: bool) -> Feature | None:
        counts = added_up(self._counts)
        if counts.height < (1 if self.missing else 2):
            return None
        return _fit_vocabulary(feature, counts, rows - self.missing, rows)


def _fit_vocabulary(feature: Feature, counts: pl.DataFrame, present: int, rows: int) -> Feature:
    """Return the feature with its common categories listed, and with buckets for the others.

    `counts` is of the `present` cells among the training `rows`.
    """
    if feature.type == "boolean":  # true and false give nothing away
        return replace(feature, vocabulary=commonest_first(counts)["value"].to_list(), normalises=False)
    counts = _with_spellings_merged(feature, commonest_first(counts))
    listed = commonest_first(counts.filter(IS_COMMON)).head(_MAX_VOCABULARY)
    return replace(
        feature,
        vocabulary=listed["value"].to_list(),
        buckets=bucket_count(counts, listed, _LEAST_RECURRING),
        unseen_share=unlisted_share(listed, present) * present / rows,
    )


def _with_spellings_merged(feature: Feature, counts: pl.DataFrame) -> pl.DataFrame:
    """Count words that differ only by case, spacing or width under the commonest of them, which comes first.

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


# Texts


class _TextSummary(_ColumnSummary):
    """A sample of free text, which is thinned to a bounded number of characters."""

    def __init__(self, values: pl.Series, rows: _TrainingRows) -> None:
        super().__init__(values, rows)
        self._sampled = len(rows.sampled)
        texts = pl.DataFrame({"row": np.arange(self._sampled), "draw": rows.draws, "text": values.gather(rows.sampled)})
        self._texts = detached(texts.drop_nulls())
        self._share = 1.0  # of the sampled rows, whose texts are kept
        self._thin()

    def merge(self, later: Self) -> None:
        super().merge(later)
        renumbered = later._texts.with_columns(pl.col("row") + self._sampled)
        self._sampled += later._sampled
        self._share = min(self._share, later._share)
        self._texts = detached(pl.concat([self._texts, renumbered]).filter(pl.col("draw") < self._share))
        self._thin()

    def _thin(self) -> None:
        """Each row's own draw decides whether it stays, so the outcome does not depend on where blocks end."""
        while self._characters() > _SAMPLE_CHARACTERS and self._texts.height > 1_000:
            self._share /= 2
            self._texts = detached(self._texts.filter(pl.col("draw") < self._share))

    def _characters(self) -> int:
        return int(self._texts["text"].str.len_bytes().cast(pl.Int64).sum())

    def fit(self, feature: Feature, sample: _Sample, rows: int, is_public: bool) -> Feature | None:
        texts = self._texts["text"]
        if texts.n_unique() < (1 if self.missing else 2):
            return None
        feature = fit_terms(feature, texts, sample.owners[self._texts["row"].to_numpy()])
        if sample.labels is None:
            return feature
        places = self._texts.select("row").with_row_index("place")
        return _ranked_by_relevance(feature, texts, sample.labels.join(places, "row").select("label", row="place"))


def _labels_by_row(labels: np.ndarray) -> pl.DataFrame:
    """Return stored labels as a `row` and its `label`, a class or a number. A row comes once for each of its tags."""
    if labels.ndim > 1:
        rows, tags = np.nonzero(labels)
        return pl.DataFrame({"row": rows, "label": tags})
    return pl.DataFrame({"row": np.arange(len(labels)), "label": labels})


def _ranked_by_relevance(feature: Feature, texts: pl.Series, labels: pl.DataFrame) -> Feature:
    """Return the text feature with an emphasis for each term, and with the telling terms at the head of its vocabulary.

    A term is telling if one class has it more often than chance allows. `labels` is from `_labels_by_row`.
    """
    terms = pl.concat(coded_terms(replace(feature, buckets=0), texts))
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
