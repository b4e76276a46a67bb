"""Stopping at columns that copy the label, such as a status that is set once the outcome is known.

A feature may be as strong as it likes. What gives a copy away is a rule without noise, such as a value for each class
or a fixed rate, which measurements of the world do not follow. `_Likeness` grades how closely a column keeps to one.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import Label
from headrace.engines.blocks import Block, Read, uniform_from
from headrace.engines.engine import LOCAL
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TypedTable, concat_rows, detached
from headrace.kinds.table.roles import Roles, words_in

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 4_000_000
_MOST_LEVELS = 50  # a label with no more values is also checked as classes
_EARLIER = re.compile(
    r"\b(prev|previous|prior|past|lag|lagged|ago|before|yesterday|yesterdays|baseline|initial|opening|old|last)\b"
)

_FEWEST_ROWS = 30
_FEWEST_OF_A_CLASS = 5  # with fewer, some column may match them by chance
_MOST_STATUSES = 10
_MOST_RATES = 4


@dataclass(frozen=True)
class LeakRule:
    """The inputs `leaks` and `allow_leaks`, and what they make of a column that gives the label away."""

    stop: bool
    allowed: list[str]

    def enforce(self, names: Sequence[str], fault: str) -> None:
        """Stop or warn if any columns are named. `fault` says what is wrong with them."""
        if not names:
            return
        pronoun = "it" if len(names) == 1 else "them"
        text = (
            f"{fault}, so the scores would mean nothing. Name {pronoun} in `drop`, or in `allow_leaks` if the values "
            "are really known before the label is."
        )
        if self.stop:
            raise HeadraceError(text)
        events.warn(text)


def check_formulas(roles: Roles, features: list[str], rule: LeakRule) -> None:
    """Refuse features that are computed from the label, and those that the label can be computed from."""
    for name in features:
        if roles.label in roles.formulas.behind([name]):
            raise HeadraceError(
                f"the formula of '{name}' uses the label '{roles.label}', which prediction will not have."
            )
    sources = set(roles.raw_columns([roles.label]))
    forbidden = sources - set(rule.allowed)
    learnt = [name for name in features if name not in rule.allowed and forbidden & set(roles.raw_columns([name]))]
    withheld = (sources & set(roles.not_learnt)) - set(roles.raw_columns(features))
    if not withheld:
        rule.enforce(learnt, f"{_subject(learnt)} the label '{roles.label}' away, being part of its formula")
    elif learnt:  # such as the area, for a price per square metre whose price is dropped
        events.note(f"of the columns in the label's formula, the model learns from {listing(learnt)}")


def check_known_columns(table: TypedTable, label: str, known: list[str], rule: LeakRule) -> None:
    """Check what a forecast is told of its own steps. Its other columns only tell it the past."""
    if not known:
        return
    check = LeakCheck(
        Label(label, "regression"),
        [table.columns[name] for name in known],
        lambda block: block.column(label).to_numpy(),
        lambda block: block.column(label).is_not_null().to_numpy(),
        np.array([table.rows]),
    )
    check.judge(table.blocks.reduce(lambda block: check.sample(block, block.frame(known)), operator.add), rule)


@dataclass(frozen=True)
class LeakSample:
    """Some rows' features and their labels. `+` joins later rows."""

    features: pl.DataFrame
    labels: np.ndarray

    def __add__(self, later: "LeakSample") -> "LeakSample":
        return LeakSample(concat_rows(self.features, later.features), np.concatenate([self.labels, later.labels]))


class LeakCheck:
    """Takes a sample from each block during a pass over the table, and then judges each feature by it."""

    def __init__(
        self, label: Label, features: Sequence[Column], labels: Read, labelled: Read, counts: np.ndarray
    ) -> None:
        """`counts` holds the labelled rows of each class, or of the whole table if the label has no classes."""
        self._label = label
        self._names = [feature.name for feature in features]
        self._dates = [feature.name for feature in features if feature.type == "date"]
        self._labels = labels
        self._labelled = labelled
        self._has_classes = bool(label.classes) and not label.has_tags
        rows = np.clip(_SAMPLE_CELLS // len(features), 2_000, _SAMPLE_ROWS)
        # Each class gets the same room, so that a rare one is seen whole.
        self._shares = np.minimum(1, max(5, rows / len(counts)) / np.maximum(counts, 1))

    def sample(self, block: Block, frame: pl.DataFrame) -> LeakSample:
        """Draw from one block, whose cells are in `frame`."""
        labels = self._labels(block)
        share = self._shares[labels] if self._has_classes else self._shares[0]
        chosen = np.flatnonzero(self._labelled(block) & (uniform_from(block.rows.start, len(block)) < share))
        features = pl.DataFrame([frame[name] for name in self._names])
        return LeakSample(detached(features[chosen]), labels[chosen])

    def judge(self, sample: LeakSample, rule: LeakRule) -> None:
        """Stop at copies and near copies, and name the columns that may be either that or very strong features."""
        names = [name for name in self._names if name not in rule.allowed]
        if len(sample.labels) < _FEWEST_ROWS or not names:
            return
        copies = []
        suspects = []
        likenesses = self._likenesses([sample.features[name] for name in names], sample.labels)
        for name, likeness in zip(names, likenesses, strict=True):
            if likeness == _Likeness.COPY or (likeness == _Likeness.NEAR and not self._has_reason_to_agree(name)):
                copies.append(name)
            elif likeness:
                suspects.append(name)
        if suspects:
            events.warn(
                f"{_subject(suspects)} much of the label '{self._label.name}' away. Use `drop` for a column that is "
                "not known before the label is, and `allow_leaks` for one that is."
            )
        rule.enforce(copies, f"{_subject(copies)} the label '{self._label.name}' away")

    def _likenesses(self, columns: list[pl.Series], labels: np.ndarray) -> list[int]:
        if self._has_classes:
            weights = 1 / self._shares[labels]
            by_column = list(LOCAL.map(lambda column: _class_likeness(column, labels, weights), columns))
            return list(np.maximum(by_column, _one_hot_likenesses(columns, labels)))
        if self._label.has_tags:
            likenesses = _tag_likenesses(columns, labels)
            levels, codes = np.unique(np.packbits(labels, axis=1), axis=0, return_inverse=True)
        else:
            likenesses = np.array(list(LOCAL.map(lambda column: _number_likeness(column, labels), columns)))
            levels, codes = np.unique(labels, return_inverse=True)
        if self._label.has_tags or len(levels) <= _MOST_LEVELS:
            as_classes = [_class_likeness(column, codes.ravel(), np.ones(len(labels))) for column in columns]
            likenesses = np.maximum(likenesses, as_classes)
        return list(likenesses)

    def _has_reason_to_agree(self, name: str) -> bool:
        """A slow quantity nearly equals its earlier value, and a growing one follows the date."""
        if name in self._dates and not self._label.classes:
            return True
        own_words = [word for word in words_in(name) if word not in words_in(self._label.name)]
        return _EARLIER.search(" ".join(own_words)) is not None


def _subject(names: list[str]) -> str:
    quoted = listing((f"'{name}'" for name in names), 20)
    return f"column {quoted} gives" if len(names) == 1 else f"columns {quoted} give"


# How like the label a column is


class _Likeness(IntEnum):
    """From no sign of a copy to a certain one."""

    NONE = 0
    CLOSE = 1  # a very strong feature would look the same
    NEAR = 2  # a copy that is stale, rounded or converted, unless it is from an earlier period
    COPY = 3


def _codes(column: pl.Series) -> np.ndarray:
    """Return a number for each distinct value: from 1 without gaps, and 0 for a missing one."""
    if column.dtype == pl.String:
        return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    numbers = column.to_numpy()
    _, ranks = np.unique(numbers, return_inverse=True)  # which is quicker than Polars' ranking
    return np.where(np.isnan(numbers), 0, ranks + 1)


def _by_mistakes(mistakes: float, guessing: float, total: float) -> _Likeness:
    """Mistakes must be few among all rows, and also few beside those of guessing, which a rare class makes small."""
    if mistakes <= 0.01 * guessing:
        return _Likeness.COPY
    if mistakes <= 0.03 * total and mistakes <= 0.25 * guessing:
        return _Likeness.NEAR
    if mistakes <= 0.05 * total and mistakes <= 0.5 * guessing:
        return _Likeness.CLOSE
    return _Likeness.NONE


# To classes and tags


def _class_likeness(column: pl.Series, classes: np.ndarray, weights: np.ndarray) -> _Likeness:
    """Judge a column by the mistakes that a lookup table from its values to the classes would make."""
    class_weights = np.bincount(classes, weights)
    if np.count_nonzero(classes != class_weights.argmax()) < _FEWEST_OF_A_CLASS:
        return _Likeness.NONE
    total = weights.sum()
    guessing = total - class_weights.max()  # the mistakes of always naming the commonest class
    values = _codes(column)
    # A pair is a value and a class that occur together.
    pairs, pair_of_row, pair_rows = np.unique(
        values * len(class_weights) + classes, return_inverse=True, return_counts=True
    )
    pair_values, pair_classes = np.divmod(pairs, len(class_weights))
    pair_weights = np.bincount(pair_of_row, weights)
    value_weights = np.bincount(values, weights)
    class_count = int(np.count_nonzero(class_weights))
    likeness = _Likeness.NONE
    if class_count == 2:
        # One value may stand for a class and all others for the other, as a refund of 0 does for those who stayed.
        either = value_weights[pair_values] + class_weights[pair_classes]
        likeness = _by_mistakes((either - 2 * pair_weights).min(), guessing, total)

    # A value that occurs once is right by construction, so it counts for nothing.
    right_by_value = np.zeros(len(value_weights))
    np.maximum.at(right_by_value, pair_values, pair_weights * (pair_rows > 1))
    right = right_by_value.sum()
    by_lookup = _by_mistakes(total - right, guessing, total)
    limit = _lookup_limit(column, int(np.count_nonzero(value_weights)), class_count, by_lookup)
    return max(likeness, min(by_lookup, limit))


def _lookup_limit(column: pl.Series, value_count: int, class_count: int, by_lookup: _Likeness) -> _Likeness:
    """Return the most that a good lookup table proves: the more values it has, the likelier it is knowledge."""
    is_text = column.dtype == pl.String
    if value_count <= (2 * class_count + 1 if is_text else class_count + 1):
        return _Likeness.COPY
    if value_count <= _MOST_STATUSES:
        return _Likeness.COPY if is_text and by_lookup == _Likeness.COPY else _Likeness.CLOSE
    if is_text and by_lookup == _Likeness.COPY and value_count <= len(column) / 20:
        return _Likeness.CLOSE
    return _Likeness.NONE


def _one_hot_likenesses(columns: list[pl.Series], classes: np.ndarray) -> np.ndarray:
    """Columns that each mark one class are a copy together, if they leave at most one class unmarked."""
    present = np.unique(classes)
    if not 2 < len(present) <= _MOST_LEVELS:
        return np.full(len(columns), _Likeness.NONE)
    flags_class = _flag_likeness(columns, classes[:, None] == present) == _Likeness.COPY
    is_complete = np.count_nonzero(flags_class.any(axis=0)) >= len(present) - 1
    return np.where(flags_class.any(axis=1), _Likeness.COPY if is_complete else _Likeness.CLOSE, _Likeness.NONE)


def _tag_likenesses(columns: list[pl.Series], tags: np.ndarray) -> np.ndarray:
    """A tag may well follow from a column, as "on sale" does. Columns that tell half of the tags are a copy."""
    by_tag = _flag_likeness(columns, tags)
    told_share = (by_tag >= _Likeness.NEAR).any(axis=0).mean()
    limit = _Likeness.COPY if told_share >= 0.5 else _Likeness.CLOSE
    return np.asarray(np.minimum(by_tag.max(axis=1), limit))


def _flag_likeness(columns: list[pl.Series], flags: np.ndarray) -> np.ndarray:
    """Judge, for each column and each flag such as a tag, how well the column's commonest value tells the flag."""
    rows = len(flags)
    codes = map(_codes, columns)
    is_unusual = np.array([values != np.bincount(values).argmax() for values in codes], np.float32)
    set_rows = flags.sum(axis=0, dtype=np.int64)
    differing = is_unusual.sum(axis=1, keepdims=True) + set_rows - 2 * is_unusual @ flags.astype(np.float32)
    mistakes = np.minimum(differing, rows - differing)
    guessing = np.minimum(set_rows, rows - set_rows)
    likeness = np.full(mistakes.shape, _Likeness.NONE)
    for column, flag in np.argwhere((mistakes < guessing) & (guessing >= _FEWEST_OF_A_CLASS)):
        likeness[column, flag] = _by_mistakes(mistakes[column, flag], guessing[flag], rows)
    return likeness


# To a number


def _number_likeness(column: pl.Series, labels: np.ndarray) -> _Likeness:
    """Judge a column against a numeric label."""
    bands = _Likeness.CLOSE if _is_cut_from(column, labels) else _Likeness.NONE
    if column.dtype == pl.String or column.count() < max(_FEWEST_ROWS, len(column) / 10):
        return bands
    values = column.drop_nulls().to_numpy()
    labels = labels[column.is_not_null().to_numpy()]
    if not np.ptp(values) or not np.ptp(labels):
        return _Likeness.NONE
    if np.array_equal(values, labels):
        return _Likeness.COPY
    signed_correlation = _rank_correlation(values, labels)
    correlation = abs(signed_correlation)
    if correlation < 0.5:
        return bands
    rates = _fixed_rates(values, labels)
    # Rates that lie far apart may be quantities, and the column an honest price.
    if rates and (correlation > 0.99 or np.ptp(rates) <= 0.1 * abs(rates[0])):
        return _Likeness.NEAR
    if correlation > 0.99999 or _moves_in_step(values * np.sign(signed_correlation), labels, correlation):
        # Any two quantities that grow from row to row, such as prices and population, rank the rows alike.
        is_trend = abs(_rank_correlation(np.arange(len(labels)), labels)) > 0.99
        return _Likeness.CLOSE if is_trend else _Likeness.NEAR
    return _Likeness.CLOSE if rates or correlation > 0.998 else bands


def _rank_correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(pl.Series(one).rank(), pl.Series(other).rank())[0, 1])


def _is_cut_from(column: pl.Series, labels: np.ndarray) -> bool:
    """Return whether each of the column's few values covers a range of the label that no other value enters."""
    codes = _codes(column)
    sizes = np.sort(np.bincount(codes))
    value_count = np.count_nonzero(sizes)
    if not 2 <= value_count <= len(codes) / 10 or sizes[-2] < 10:
        return False
    ranges = (
        pl.DataFrame({"code": codes, "label": labels})
        .group_by("code")
        .agg(low=pl.col("label").min(), high=pl.col("label").max())
        .sort("low")
    )
    return bool((ranges["low"][1:] > ranges["high"][:-1]).all())


def _moves_in_step(values: np.ndarray, labels: np.ndarray, correlation: float) -> bool:
    """Return whether the values rise from each label to the next higher one. With any noise, about half would fall."""
    _, first_rows = np.unique(labels, return_index=True)
    steps = np.diff(values[first_rows])
    rises = np.count_nonzero(steps > 0)
    falls = np.count_nonzero(steps < 0)
    is_rounded = falls == 0 and len(steps) >= 100 and correlation > 0.998
    is_stale = rises >= 100 and falls <= 0.05 * rises
    return bool(is_rounded or is_stale)


def _fixed_rates(values: np.ndarray, labels: np.ndarray) -> list[float]:
    """Find the few rates, if any, that turn nearly every label into its value to the last digit, as tax rates do."""
    values = values[labels != 0]
    labels = labels[labels != 0]
    if len(np.unique(labels)) < _FEWEST_ROWS:
        return []
    value_step = _rounding_step(values)
    label_step = _rounding_step(labels)
    spread = np.ptp(np.percentile(values, [25, 75]))

    def fits(rate: float, slack: float) -> np.ndarray:
        rounding = slack * max(value_step, abs(rate) * label_step)
        if rounding > slack * spread / 100:  # so coarse that any rate would fit
            return np.zeros(len(values), bool)
        return np.asarray(np.abs(values - rate * labels) <= rounding + 1e-6 * np.abs(values))

    rates: list[float] = []
    is_open = np.ones(len(values), bool)
    largest_first = np.argsort(-np.abs(labels))
    while len(rates) < _MOST_RATES:
        # Rounding blurs the rate least in the largest rows.
        tried = largest_first[is_open[largest_first]][:20]
        roughly = max((fits(rate, 1.0) & is_open for rate in values[tried] / labels[tried]), key=np.count_nonzero)
        if np.count_nonzero(roughly) < len(values) / 50:
            return []
        rates.append(float(values[roughly] @ labels[roughly] / (labels[roughly] @ labels[roughly])))
        is_open &= ~fits(rates[-1], 0.6)
        if is_open.mean() <= 0.05:
            return rates
    return []


def _rounding_step(numbers: np.ndarray) -> float:
    """0.01 for amounts in cents, and 0 for numbers that were not rounded."""
    for decimals in range(7):
        if np.allclose(numbers, numbers.round(decimals), rtol=1e-12, atol=0):
            return 10.0**-decimals
    return 0.0
