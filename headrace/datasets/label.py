"""What a model is to predict: its `Label`, the spellings that name the same one of its classes, and sample weights."""

import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from headrace import events
from headrace.datasets.splits import SPLITS, Splits
from headrace.engines.blocks import Block, Blocks, Read, in_memory, kept
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.columns import UNLESS_EMPTY
from headrace.formats.tables.parsing import MOST_COUNTED
from headrace.formats.tables.spelling import BOOLEAN_SPELLINGS
from headrace.formats.tables.typed import TableBlock, TypedTable

MAX_CLASSES = MOST_COUNTED
_LARGEST_VALUE = 1e100  # so that squares stay finite
_LARGEST_WEIGHT = 1e30
_FEWEST_LETTERS = 10  # so many letters in both cases are an alphabet, as in handwriting


@dataclass(frozen=True)
class Label:
    """What a model is to predict. All statistics are the training split's.

    Attributes:
        name: The label's name.
        task: The name of a task, such as `classification` or `regression`.
        classes: The classes, if the task has any.
    """

    name: str
    task: str
    classes: list[Any] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # by class
    mean: float = 0.0
    std: float = 1.0
    weights: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # by class, where examples have any
    # Where an example has any number of the classes as tags: what parts them in text, and how often each is there.
    separator: Annotated[str, UNLESS_EMPTY] = ""
    shares: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)
    stops_at_zero: Annotated[bool, UNLESS_EMPTY] = False  # as sales do, so that no prediction is negative
    quantiles: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # that a model gives beside the mean

    @property
    def has_tags(self) -> bool:
        """Whether an example has any number of the classes, and not exactly one."""
        return bool(self.separator)

    @property
    def sizes(self) -> np.ndarray:
        """How much of the training split each class is."""
        return np.array(self.weights or self.counts)

    def fitted(self, labels: np.ndarray, weights: np.ndarray | None = None) -> "Label":
        """Return a copy with the statistics of these training labels. A class is given as its position."""
        return self.with_sums([self.sums(labels, weights)])

    def sums(self, labels: np.ndarray, weights: np.ndarray | None) -> "LabelSums":
        """Sum up the labels of some training examples, such as one block's, for `with_sums`."""
        sums = LabelSums(len(labels), None if weights is None else float(weights.sum()))
        if self.has_tags:
            counts = labels.sum(axis=0)
            weighted = counts if weights is None else np.array([weights[has_tag > 0].sum() for has_tag in labels.T])
            return replace(sums, counts=counts, weighted=weighted)
        if self.classes:
            counts = np.bincount(labels, None, len(self.classes))
            weighted = np.bincount(labels, weights, len(self.classes))
            return replace(sums, counts=counts, weighted=weighted)
        if not len(labels):
            return sums
        if np.abs(labels).max() > _LARGEST_VALUE:
            raise HeadraceError(f"label '{self.name}' has values beyond {_LARGEST_VALUE:g}. Rescale or mend them.")
        weighted = (labels if weights is None else labels * weights).sum()
        return replace(sums, weighted=weighted, mean=float(labels.mean()), variance=float(labels.var()))

    def with_sums(self, sums: Sequence["LabelSums"]) -> "Label":
        """Return a copy with the statistics of the training split, from the sums of all its parts."""
        sizes = np.array([part.examples for part in sums])
        has_weights = sums[0].weight is not None
        total = sum(part.weight or 0 for part in sums) if has_weights else sizes.sum()
        counts = np.sum([part.counts for part in sums], axis=0)
        shares = np.sum([part.weighted for part in sums], axis=0) / total
        if self.has_tags:
            return replace(self, counts=counts.tolist(), shares=shares.tolist())
        if self.classes:
            return replace(self, counts=counts.tolist(), weights=(shares * sizes.sum()).tolist() if has_weights else [])
        fractions = sizes / sizes.sum()
        means = np.array([part.mean for part in sums])
        variance = fractions @ (np.array([part.variance for part in sums]) + (means - fractions @ means) ** 2)
        return replace(self, mean=float(shares), std=float(np.sqrt(variance)) or 1.0)


@dataclass(frozen=True)
class LabelSums:
    """The sums over some training labels, from which a label's statistics are put together."""

    examples: int
    weight: float | None
    counts: Any = 0  # by class
    weighted: Any = 0.0  # by class, or of the values
    mean: float = 0.0
    variance: float = 0.0


# Spellings of a class


def merge_spellings(rows: Mapping[str, int], label: str) -> dict[str, str]:
    """Give each spelling the name of its class. `rows` tells how often each spelling occurs."""
    groups = _grouped_by_key(rows)
    letter_pairs = [key for key, spellings in groups.items() if len(key) == 1 and len(spellings) > 1]
    names: dict[str, str] = {}
    for key, spellings in groups.items():
        if len(key) == 1 and len(letter_pairs) >= _FEWEST_LETTERS:
            names |= {spelling: spelling for spelling in spellings}
            continue
        _refuse_meaningful_case(key, {spelling: rows[spelling] for spelling in spellings}, label)
        # Among common spellings the choice is fixed, so that it does not follow each export's counts.
        most = max(rows[spelling] for spelling in spellings)
        common = [spelling for spelling in spellings if rows[spelling] >= most / 5]
        name = max(common, key=lambda spelling: (spelling.lower() == _plain(spelling), spelling))
        names |= dict.fromkeys(spellings, name)
    respelt = [f"'{spelling}' as '{name}'" for spelling, name in sorted(names.items()) if spelling != name]
    if respelt:
        events.note(f"label '{label}' has other spellings, and reads {listing(respelt)}")
    return names


def spelt_as(names: Sequence[Any], classes: Sequence[Any]) -> list[Any]:
    """Give each name the spelling that it has in `classes`. A name that matches none, or several, stays as it is."""
    known = set(classes)
    if known.issuperset(names):
        return list(names)
    by_text = {str(name): name for name in classes}
    key_of = _spelling_keys([*by_text, *map(str, names)])
    by_key = defaultdict(list)
    for text, name in by_text.items():
        by_key[key_of[text]].append(name)
    respelt = []
    for name in names:
        key = key_of[str(name)]
        matches = by_key[key]
        is_told_apart = name in known or (_is_code(key) and any(match in names for match in matches))
        respelt.append(matches[0] if len(matches) == 1 and not is_told_apart else name)
    return respelt


def _grouped_by_key(spellings: Collection[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for spelling, key in _spelling_keys(spellings).items():
        groups[key].append(spelling)
    return groups


def _spelling_keys(spellings: Iterable[str]) -> dict[str, str]:
    """Give all spellings of a class the same key. Y, yes, true and 1 are one class if the others all mean no."""
    keys = {spelling: _plain(spelling) for spelling in spellings}
    words = set(keys.values())
    has_third_class = {"f", "n"} <= words and not {"t", "y"} <= words  # true, false and neutral
    if words <= BOOLEAN_SPELLINGS.keys() and not has_third_class:
        return {spelling: BOOLEAN_SPELLINGS[key] for spelling, key in keys.items()}
    return keys


def _plain(spelling: str) -> str:
    """Return the spelling without differences of case, width and spacing, or a final full stop."""
    text = unicodedata.normalize("NFKC", spelling).casefold()
    text = re.sub("[\u200b\ufeff]", "", text)
    text = re.sub(r"(?<=[^\W\d_])[_-](?=[^\W\d_])", " ", text)
    text = " ".join(text.split())
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
    return re.sub(r"(?<=\w)\.$", "", text)


def _is_code(key: str) -> bool:
    """In so short a name the case may be all that tells two classes apart, as in CO and Co, or AA and Aa."""
    return sum(map(str.isalpha, key)) <= 2 and key not in BOOLEAN_SPELLINGS and key != "ok"


def _refuse_meaningful_case(key: str, rows: Mapping[str, int], label: str) -> None:
    """A rare spelling of a code is a slip. Two common ones may be two classes."""
    common = sorted(spelling for spelling, count in rows.items() if count >= sum(rows.values()) / 10)
    casings = {"".join(filter(str.isalpha, unicodedata.normalize("NFKC", spelling))) for spelling in common}
    if _is_code(key) and len(casings) > 1:
        raise HeadraceError(
            f"label '{label}' has both '{common[0]}' and '{common[-1]}'. If they mean the same, spell them alike. "
            f"If not, rename one or, for a table, set `types` to {label}=text, which keeps every spelling apart."
        )


# Sample weights


def checked_weights(name: str, used: Read) -> Read:
    """Return each row's weight, checked as its block is read. Only the rows in the mask `used` need to have one."""

    def weights_of(block: TableBlock) -> np.ndarray:
        weights = block.column(name).to_numpy()
        wrong = first_wrong_weight(weights, used(block), block.positions)
        if wrong:
            raise wrong_weight(name, *wrong)
        return weights

    return weights_of


def read_weights(table: TypedTable, name: str, used: Read) -> Read:
    """Check every row's weight now, and return them. Only the rows in the mask `used` need to have one."""
    weights = checked_weights(name, used)
    table.blocks.run(lambda block: len(weights(block)))  # so that no block sends its weights back
    return weights


def first_wrong_weight(weights: np.ndarray, used: np.ndarray, rows: np.ndarray) -> tuple[int, float] | None:
    """Return the row and the value of the earliest used weight that is missing, negative or huge, if there is one."""
    is_valid = (weights >= 0) & (weights < _LARGEST_WEIGHT)
    wrong = np.flatnonzero(used & ~is_valid)
    if not len(wrong):
        return None
    first = wrong[rows[wrong].argmin()]
    return int(rows[first]), float(weights[first])


def wrong_weight(name: str, row: int, weight: float) -> HeadraceError:
    """Return the error for a weight that `first_wrong_weight` found."""
    shown = "missing" if np.isnan(weight) else f"{weight:g}"
    return HeadraceError(
        f"weight '{name}' is {shown} in row {row + 1:,}. Each must be a number from 0 to {_LARGEST_WEIGHT:g}."
    )


def require_some_weight(blocks: Blocks[Block], weights: Read, splits: Read, name: str) -> None:
    """Refuse a split that has examples, all of which weigh nothing."""

    def summarise(block: Block) -> np.ndarray:
        assigned = splits(block)
        is_positive = weights(block) > 0
        masks = [assigned == split for split in range(len(SPLITS))]
        return np.array([(in_split.any(), is_positive[in_split].any()) for in_split in masks])

    by_split = blocks.reduce(summarise, operator.or_)
    for split, (has_examples, has_weight) in zip(SPLITS, by_split, strict=True):
        if has_examples and not has_weight:
            raise HeadraceError(f"weight '{name}' is 0 throughout the {split} split.")


def check_weights(weights: np.ndarray, splits: Splits, name: str) -> None:
    """Refuse a split whose examples all weigh nothing, for examples that are in memory."""
    require_some_weight(in_memory(weights=weights, splits=splits), kept("weights"), kept("splits"), name)
