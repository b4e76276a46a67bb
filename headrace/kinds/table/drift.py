"""How new data differs from training's, in a file or in a server's request.

The reader counts what each column holds, in `ColumnStatistics`. Lesser changes then get a warning. A column that no
longer means what it meant in training is a fault of the export, which makes most predictions wrong, so it stops the
prediction of a file.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.symptoms import FEWEST_ROWS, RecentRows, Symptom, is_drift_allowed, is_surely_above, recent_rows
from headrace.kinds.table.features import Feature, TableManifest

_FEWEST_DEVIATIONS = 5  # from the centre, before a number can be far out
_LONGEST_TAIL = 50
_ROWS_FOR_TAILS = 400  # the quantiles of fewer rows understate a tail

MOST_KEPT = 1_000  # different texts in a column's statistics

_COMMONEST_WORDS = 1_000
_RARE_IN_A_FILE = 0.1  # a large file always has a few rare cells, so it is warned of only above this share

# What stops the prediction of a file.
_TOLERATED_UNPARSEABLE = 0.1  # of the cells
_FEWEST_UNPARSEABLE = 3  # unless they are in every row, fewer are slips
_FEWEST_FOR_EMPTY = 100  # rows. A smaller file may well be of the rare cases that have no such value
_OFTEN_BLANK = 0.2  # of training's rows. The model has learnt what a blank means, and a file may be of such cases alone
_MOST_CODES = 100  # a column with more categories names things, such as customers, and new ones are ordinary
_OTHER_UNIT = 8  # times as large or small. Prices and counts drift by less, and most units differ by ten or more


@dataclass(frozen=True)
class NumberRange:
    """The numbers that are usual in a column, judged by the quantiles that training stored.

    A few ordinary numbers lie outside `low` to `high`. Hardly any lies beyond `far_low` or `far_high`.
    """

    low: float
    high: float
    far_low: float
    far_high: float
    tiny: float  # a positive number below it is far out too, as a price in dollars is among cents

    @classmethod
    def of(cls, feature: Feature, training_rows: int) -> "NumberRange":
        """Return the range of a number column that has a slot."""
        slot = feature.slots[0]
        steps = len(slot.quantiles) - 1
        low, lower_quartile, median, upper_quartile, high = (slot.quantiles[steps * at // 4] for at in range(5))
        if low == high:  # too few rows had another value for the quantiles to show it
            return cls(-math.inf, math.inf, -math.inf, math.inf, 0)
        widening = min(max(1, math.sqrt(_ROWS_FOR_TAILS / max(1, training_rows))), 4)
        far_low = low - widening * _margin(median - low, median - lower_quartile)
        far_high = high + widening * _margin(high - median, upper_quartile - median)
        # The fewer the rows, the larger the gap that chance leaves between zero and the smallest of them.
        stays_clear_of_zero = low > 0 and low > lower_quartile * max(0.15, 60 / max(1, training_rows))
        return cls(
            low,
            high,
            min(far_low, slot.center - _FEWEST_DEVIATIONS * slot.scale),
            max(far_high, slot.center + _FEWEST_DEVIATIONS * slot.scale),
            low / 4 if stays_clear_of_zero else 0,
        )

    def is_outside(self, numbers: np.ndarray) -> np.ndarray:
        """Return which numbers lie outside the range that training saw."""
        return (numbers < self.low) | (numbers > self.high)

    def is_far_out(self, numbers: Any) -> Any:
        """Return whether one number, or each in an array, lies where hardly any ordinary one would."""
        is_tiny = (numbers > 0) & (numbers < self.tiny)
        return (numbers < self.far_low) | (numbers > self.far_high) | is_tiny


def _margin(to_end: float, to_quartile: float) -> float:
    """Return how far ordinary numbers may pass one end of the range, given two distances from the median.

    A flat distribution gets as much again as it has. One with a long tail gets more.
    """
    tail = to_end / (2 * to_quartile) if to_quartile else _LONGEST_TAIL
    return to_end * math.sqrt(min(max(1, tail), _LONGEST_TAIL))


@dataclass
class ColumnStatistics:
    """Counts of what a column of new data holds, which can be added up over blocks.

    Each cell is filled, blank, or unparseable as the column's type.
    """

    filled: int = 0
    blank: int = 0
    unparseable: Counter[str] = field(default_factory=Counter)

    # Categories
    unseen: Counter[str] = field(default_factory=Counter)
    respelt: dict[str, str | None] = field(default_factory=dict)

    # Numbers
    factor: float | None = None  # that turns percentages into fractions, or the reverse
    outside: int = 0
    far_out: int = 0
    nonzero: int = 0
    log_sizes: float = 0  # the sum of the logarithms of their sizes
    largest: float = 0

    # Texts
    texts: int = 0  # those that were looked into
    foreign: int = 0  # of them, without a known word

    def count_numbers(self, numbers: np.ndarray, usual: NumberRange) -> None:
        """Count numbers, of which none is missing."""
        self.outside += int(np.count_nonzero(usual.is_outside(numbers)))
        self.far_out += int(np.count_nonzero(usual.is_far_out(numbers)))
        sizes = np.abs(numbers[numbers != 0])
        self.nonzero += len(sizes)
        self.log_sizes += float(np.log(sizes).sum())
        self.largest = max(self.largest, float(sizes.max(initial=0)))

    def add(self, later: "ColumnStatistics") -> None:
        """Add the counts of a later block."""
        self.filled += later.filled
        self.blank += later.blank
        for counter, more in ((self.unparseable, later.unparseable), (self.unseen, later.unseen)):
            for text, times in more.items():  # exact in total, and bounded in its keys
                has_room = text in counter or len(counter) < MOST_KEPT
                counter[text if has_room else next(iter(counter))] += times
        if len(self.respelt) < 10:
            self.respelt |= later.respelt
        self.outside += later.outside
        self.far_out += later.far_out
        self.nonzero += later.nonzero
        self.log_sizes += later.log_sizes
        self.largest = max(self.largest, later.largest)
        self.texts += later.texts
        self.foreign += later.foreign


FeatureStatistics = Iterable[tuple[Feature, ColumnStatistics]]


def commonest(counter: Counter[str]) -> str:
    """Return the three commonest texts, for a message."""
    return listing((repr(text) for text, _ in counter.most_common(3)), 3)


def warn_of_request(column_statistics: FeatureStatistics, rows: int) -> None:
    """Warn of each symptom that is rare, or has lately been common. Neither depends on how rows are batched."""
    symptoms = [
        symptom for feature, statistics in column_statistics for symptom in _symptoms(feature, statistics, rows)
    ]
    common = (recent_rows.get() or RecentRows()).add(rows, symptoms)
    for symptom in symptoms:
        if symptom.rare_share or symptom in common:
            events.warn(symptom.claim + symptom.detail)


def warn_of_file(column_statistics: FeatureStatistics, rows: int) -> None:
    """Warn of each symptom that much of a file shows."""
    for feature, statistics in column_statistics:
        for symptom in _symptoms(feature, statistics, rows):
            if symptom.rare_share > _RARE_IN_A_FILE or symptom.is_common(symptom.share, rows):
                events.warn(f"{symptom.claim} in {symptom.share:.0%} of the rows{symptom.detail}")


def _symptoms(feature: Feature, statistics: ColumnStatistics, rows: int) -> Iterator[Symptom]:
    column = f"column '{feature.name}'"
    if statistics.blank:
        share = statistics.blank / rows
        usual = feature.missing_share
        yield Symptom(
            claim=f"{column} is blank",
            detail=f". In training, {usual:.0%} of it was.",
            share=share,
            rare_share=share if usual < 0.001 else 0,
            usual_share=usual,
            limit=min(usual + 0.25, 0.99),
        )
    if statistics.unseen:
        share = statistics.unseen.total() / rows
        usual = feature.unseen_share
        yield Symptom(
            claim=f"{column} holds categories that training never saw",
            detail=f", such as {commonest(statistics.unseen)}. Those that it seldom saw count too.",
            share=share,
            rare_share=share if usual < 0.01 else 0,
            usual_share=usual,
            limit=min(usual + 0.1, 0.99),
        )
    if statistics.foreign:
        share = statistics.foreign / statistics.texts
        usual = foreign_share(feature)
        yield Symptom(
            claim=f"texts in {column} hold no word that training saw",
            detail=". Are they in another language?",
            share=share,
            rare_share=share if usual < 0.01 else 0,
            usual_share=usual,
            limit=0.5,
        )
    if statistics.outside:
        low, *_, high = feature.slots[0].quantiles
        yield Symptom(
            claim=f"{column} lies outside training's range",
            detail=f". That is about {low:.6g} to {high:.6g}. Is it in the same unit?",
            share=statistics.outside / rows,
            rare_share=statistics.far_out / rows,
            usual_share=0,
            limit=0.9 * (1 - feature.missing_share),
        )


def foreign_share(feature: Feature) -> float:
    """Estimate the share of training's texts that held no known word, from how often each word occurred."""
    weights = (weight for term, weight in zip(feature.vocabulary, feature.rarity, strict=False) if term[0].isalpha())
    # A word's weight is at least 1 plus the logarithm of its inverse frequency.
    return math.prod(1 - math.exp(1 - weight) for weight in heapq.nsmallest(_COMMONEST_WORDS, weights))


def refuse_misfits(info: TableManifest, column_statistics: FeatureStatistics) -> None:
    """Raise an error that names each column whose values the model would misread."""
    faults = {}
    for feature, statistics in column_statistics:
        name = feature.name.strip()
        if is_drift_allowed(name):
            continue
        fault = _unreadable(feature, statistics) or _empty(feature, statistics)
        # A forecaster is meant for new series too, and measures the label by each window's own level.
        if not fault and feature.name not in (info.split.group, info.label.name):
            fault = _recoded(feature, statistics) or _rescaled(feature, statistics) or _foreign(feature, statistics)
        if fault:
            faults[name] = f"column '{name}' {fault}."
    if faults:
        raise HeadraceError(
            f"{' '.join(list(faults.values())[:5])} The predictions would be wrong. Correct the data or, if it is as "
            f"you mean it, name {listing(map(repr, faults), 20)} in `allow_drift`."
        )


def _unreadable(feature: Feature, statistics: ColumnStatistics) -> str:
    """Describe the fault if too many cells are unparseable. Training counted such cells in its `missing_share`."""
    unparseable = statistics.unparseable.total()
    if unparseable <= _TOLERATED_UNPARSEABLE * (unparseable + statistics.filled):
        return ""
    rows = statistics.filled + statistics.blank + unparseable
    if unparseable < min(rows, _FEWEST_UNPARSEABLE):
        return ""
    usual = feature.missing_share
    is_all = not statistics.filled and usual**rows < 0.01
    if is_all or is_surely_above(1 - statistics.filled / rows, rows, usual + _TOLERATED_UNPARSEABLE * (1 - usual)):
        cells = count(unparseable, "cell")
        return (
            f"has {cells} without a {feature.type} in {count(rows, 'row')}, such as {commonest(statistics.unparseable)}"
        )
    return ""


def _empty(feature: Feature, statistics: ColumnStatistics) -> str:
    rows = statistics.filled + statistics.blank
    usually_filled = 1 - feature.missing_share
    fewest_rows = _FEWEST_FOR_EMPTY if feature.missing_share else FEWEST_ROWS
    if rows < fewest_rows or feature.missing_share >= _OFTEN_BLANK or statistics.filled / rows >= usually_filled / 10:
        return ""
    return f"is blank in {statistics.blank / rows:.0%} of the rows, against {feature.missing_share:.0%} in training"


def _recoded(feature: Feature, statistics: ColumnStatistics) -> str:
    """Other codes have taken the place of the known ones. A few new ones, such as a new shop's, are no such change."""
    known = len(feature.vocabulary)
    if statistics.filled < FEWEST_ROWS or known > _MOST_CODES or feature.unseen_share > 0.25:
        return ""
    share = statistics.unseen.total() / statistics.filled
    if share <= 0.9 or len(statistics.unseen) < max(2, min(known // 2, 10)):
        return ""
    examples = commonest(statistics.unseen)
    return (
        f"holds categories that training never saw in {share:.0%} of its cells, such as {examples}, "
        f"where training had {listing(map(repr, feature.vocabulary[:3]))}"
    )


def _rescaled(feature: Feature, statistics: ColumnStatistics) -> str:
    """Sizes are compared by their geometric means, which a change of unit multiplies and wild values hardly move."""
    if statistics.nonzero < FEWEST_ROWS:
        return ""
    quantiles = np.array(feature.slots[0].quantiles)
    usual_sizes = np.abs(quantiles[quantiles != 0])
    if not len(usual_sizes):
        return ""
    size = math.exp(statistics.log_sizes / statistics.nonzero)
    usual_size = math.exp(np.log(usual_sizes).mean())
    # Numbers inside the range may be a segment, such as the largest customers, whatever their size.
    has_left_range = (
        statistics.outside > statistics.nonzero / 2 and not 1 / _OTHER_UNIT < size / usual_size < _OTHER_UNIT
    )
    # Fractions, though, lie inside a range of percentages that starts at 0.
    highest = usual_sizes.max()
    is_fraction = 1 < highest <= 100 and statistics.largest <= min(1, highest / 50) and size < min(0.9, usual_size / 30)
    if has_left_range or is_fraction:
        sizes = f"about {_rough(size)} where training had about {_rough(usual_size)}"
        return f"holds numbers of {sizes}, as if in another unit"
    return ""


def _rough(number: float) -> str:
    """Return a number with two significant digits, such as 2,000."""
    return f"{float(f'{number:.2g}'):,g}"


def _foreign(feature: Feature, statistics: ColumnStatistics) -> str:
    if statistics.texts < FEWEST_ROWS or statistics.foreign <= 0.9 * statistics.texts or foreign_share(feature) > 0.1:
        return ""
    return f"holds no word that training saw in {statistics.foreign / statistics.texts:.0%} of its texts"
