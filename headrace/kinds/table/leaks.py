"""Stopping at columns that copy the label, such as a status that is set once the outcome is known."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import Label
from headrace.engines.blocks import Block, Read, uniform_from
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.table.column_names import words_in
from headrace.kinds.table.likeness import FEWEST_ROWS, Likeness, class_likeness, flag_likeness, number_likeness
from headrace.kinds.table.roles import Roles

_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 4_000_000
_MOST_LEVELS = 50  # a label with no more values is also checked as classes
_EARLIER = re.compile(
    r"\b(prev|previous|prior|past|lag|lagged|ago|before|yesterday|yesterdays|baseline|initial|opening|old|last)\b"
)

LeakSample = tuple[pl.DataFrame, np.ndarray]  # some rows' features, and their labels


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


class LeakCheck:
    """Takes a sample from each block during a pass over the table, and then judges each feature by it."""

    def __init__(
        self, label: Label, features: Sequence[Column], labels: Read, labelled: Read, counts: np.ndarray
    ) -> None:
        """`counts` holds the labelled rows of each class, or of the whole table if the label has no classes."""
        self._label = label
        self._features = features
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
        chosen = self._labelled(block) & (uniform_from(block.rows.start, len(block)) < share)
        features = pl.DataFrame([frame[feature.name] for feature in self._features])
        return spelt_out(features.filter(chosen)), labels[chosen]

    def judge(self, samples: Sequence[LeakSample], rule: LeakRule) -> None:
        """Stop at copies and near copies, and name the columns that may be either that or very strong features."""
        frame = pl.concat(features for features, _ in samples)
        labels = np.concatenate([labels for _, labels in samples])
        features = [feature for feature in self._features if feature.name not in rule.allowed]
        if frame.height < FEWEST_ROWS or not features:
            return
        copies = []
        suspects = []
        likenesses = self._likenesses([frame[feature.name] for feature in features], labels)
        for feature, likeness in zip(features, likenesses, strict=True):
            if likeness == Likeness.COPY or (likeness == Likeness.NEAR and not self._has_reason_to_agree(feature)):
                copies.append(feature.name)
            elif likeness:
                suspects.append(feature.name)
        if suspects:
            events.warn(
                f"{_subject(suspects)} much of the label '{self._label.name}' away. Use `drop` for a column that is "
                "not known before the label is, and `allow_leaks` for one that is."
            )
        rule.enforce(copies, f"{_subject(copies)} the label '{self._label.name}' away")

    def _likenesses(self, columns: list[pl.Series], labels: np.ndarray) -> list[int]:
        if self._has_classes:
            weights = 1 / self._shares[labels]
            by_column = [class_likeness(column, labels, weights) for column in columns]
            return list(np.maximum(by_column, _one_hot_likenesses(columns, labels)))
        if self._label.has_tags:
            likenesses = _tag_likenesses(columns, labels)
            levels, codes = np.unique(np.packbits(labels, axis=1), axis=0, return_inverse=True)
        else:
            likenesses = np.array([number_likeness(column, labels) for column in columns])
            levels, codes = np.unique(labels, return_inverse=True)
        if self._label.has_tags or len(levels) <= _MOST_LEVELS:
            as_classes = [class_likeness(column, codes.ravel(), np.ones(len(labels))) for column in columns]
            likenesses = np.maximum(likenesses, as_classes)
        return list(likenesses)

    def _has_reason_to_agree(self, feature: Column) -> bool:
        """A slow quantity nearly equals its earlier value, and a growing one follows the date."""
        if feature.type == "date" and not self._label.classes:
            return True
        own_words = [word for word in words_in(feature.name) if word not in words_in(self._label.name)]
        return _EARLIER.search(" ".join(own_words)) is not None


def _tag_likenesses(columns: list[pl.Series], tags: np.ndarray) -> np.ndarray:
    """A tag may well follow from a column, as "on sale" does. Columns that tell half of the tags are a copy."""
    by_tag = flag_likeness(columns, tags)
    told_share = (by_tag >= Likeness.NEAR).any(axis=0).mean()
    limit = Likeness.COPY if told_share >= 0.5 else Likeness.CLOSE
    return np.asarray(np.minimum(by_tag.max(axis=1), limit))


def _one_hot_likenesses(columns: list[pl.Series], classes: np.ndarray) -> np.ndarray:
    """Columns that each mark one class are a copy together, if they leave at most one class unmarked."""
    present = np.unique(classes)
    if not 2 < len(present) <= _MOST_LEVELS:
        return np.full(len(columns), Likeness.NONE)
    marks = flag_likeness(columns, classes[:, None] == present) == Likeness.COPY
    is_complete = np.count_nonzero(marks.any(axis=0)) >= len(present) - 1
    return np.where(marks.any(axis=1), Likeness.COPY if is_complete else Likeness.CLOSE, Likeness.NONE)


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
    check.judge(list(table.blocks.map(lambda block: check.sample(block, block.frame(known)))), rule)


def _subject(names: list[str]) -> str:
    quoted = listing((f"'{name}'" for name in names), 20)
    return f"column {quoted} gives" if len(names) == 1 else f"columns {quoted} give"
