"""The user's own split: from separate inputs, from the names of files or folders, or from a column."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.splits import (
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Assignment,
    Pool,
    Shares,
    Splits,
    count_splits,
    draw_by_key,
    draw_in_order,
    pool_of,
)
from headrace.engines.blocks import Block, Blocks, Read, in_memory, kept, lowest_by_key
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import as_text
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["validation", "valid", "val", "dev", "eval"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
SPLIT_OF_INPUT = {"": TRAIN, "val_data": VALIDATION, "test_data": TEST}
NO_SPLIT = "none"  # as `split`, it ignores the names of files
_EQUAL_BY_CHANCE = 0.005  # so small a share of copies moves a score by less than its noise


def splits_by_name(names: Sequence[str]) -> list[int | None] | None:
    """Return the split that each path names, at the first depth where one says train and another a held-out one."""
    paths = [PurePosixPath(name).parts for name in names]
    for depth in range(max(map(len, paths))):
        splits = [_named_in(parts[depth]) if depth < len(parts) else None for parts in paths]
        if TRAIN in splits and (TEST in splits or VALIDATION in splits):
            return splits
    return None


def _named_in(part: str) -> int | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def partition_that_splits(source: TableSource) -> list[str]:
    """Return the column that folders such as split=train/ and split=test/ add, as a list of one or none."""
    names = [file.name for file in source.files]
    if not names or not splits_by_name(names):
        return []
    for name in names:
        folder = re.search(r"(?i)([^/=]+)=train(?:ing)?/", name)
        if folder and folder[1] in source.columns:
            return [folder[1]]
    return []


def given_splits(source: TableSource, table: TypedTable, column: str | None) -> Read | None:
    """Return each row's split, or None if the user has chosen none. A split that they left out is still to be drawn."""
    if column and column in table.columns:
        if len(source.locations) > 1:
            raise HeadraceError("give either a `split` column, or `test_data` and `val_data`, and not both.")
        table.blocks.run(lambda block: block.keep("given", _from_column(block.column(column), block.rows.start)))
        return kept("given")
    if not column:
        named_splits = _from_file_names(source, table)
        if named_splits is not None:
            return _by_file(named_splits)
    for name in source.locations:
        if not table.rows_by_file[np.array(source.origins) == name].sum():
            raise HeadraceError(f"`{name or 'data'}` has a header but no rows.")
    if len(source.locations) > 1:
        return _by_file(np.array([SPLIT_OF_INPUT[origin] for origin in source.origins], np.int8))
    return None


def _from_file_names(source: TableSource, table: TypedTable) -> Splits | None:
    """Return each file's split, if the names of the files in `data` tell any."""
    names = [file.name for file, origin in zip(source.files, source.origins, strict=True) if not origin]
    named_splits = splits_by_name(names)
    if not named_splits:
        return None
    for name, split in SPLIT_OF_INPUT.items():
        if name and name in source.locations and split in named_splits:
            raise HeadraceError(f"{source.name} holds files of the {SPLITS[split]} split, and `{name}` is given too.")
    others = [name for name, split in zip(names, named_splits, strict=True) if split is None]
    if others:
        events.warn(f"the names of {listing(others, 3)} say nothing of a split, so their rows are trained on.")
    events.note(f"the names of the files give the split. To merge them, set `split` to {NO_SPLIT}")
    by_file = [SPLIT_OF_INPUT[origin] for origin in source.origins]
    by_file[: len(names)] = [split or TRAIN for split in named_splits]
    splits = np.where(table.rows_by_file > 0, by_file, UNUSED).astype(np.int8)
    return with_a_test_split(splits, len(source.locations) == 1)


def _by_file(splits: Splits) -> Read:
    return lambda block: splits[block.file_numbers]


def _from_column(values: pl.Series, rows_before: int) -> Splits:
    words = as_text(values).str.strip_chars().str.to_lowercase()
    splits = words.replace_strict(SPLIT_NAMES, default=None, return_dtype=pl.Int8)
    if splits.null_count():
        row = splits.is_null().arg_true()[0]
        fault = "is blank" if words[row] is None else f"holds '{as_text(values)[row]}'"
        raise HeadraceError(
            f"split '{values.name}' {fault} in row {rows_before + row + 1:,}. It takes train, validation and test."
        )
    return np.array(splits.to_numpy())


def with_a_test_split(splits: Splits, from_validation: bool) -> Splits:
    """Make the validation split the test split if there is none, as in many public data sets."""
    if from_validation and TEST not in splits and VALIDATION in splits:
        events.note("there is no test folder, so the validation folder serves as the test split")
        return np.where(splits == VALIDATION, TEST, splits).astype(np.int8)
    return splits


class Lacking(NamedTuple):
    """The splits that the user did not give, as the shares with which to draw them from the training examples."""

    shares: Shares
    meaning: Splits  # the split that each drawn one stands for


def still_to_draw(is_given: Sequence[bool], shares: Shares) -> Lacking | None:
    """Return the splits that are wanted and not given, if any. They are taken from the training examples."""
    if not is_given[TRAIN]:
        raise HeadraceError("the split that is given has no training examples.")
    wanted = [split for split in shares.splits if not is_given[split]]
    for split in wanted:
        events.note(f"the {SPLITS[split]} split is drawn from the training examples")
    if len(wanted) == 1:
        share = shares.test if wanted == [TEST] else shares.validation
        return Lacking(Shares(share, 0), np.array([TRAIN, TRAIN, wanted[0]], np.int8))
    return Lacking(shares, np.arange(len(SPLITS), dtype=np.int8)) if wanted else None


def choose_splits(
    blocks: Blocks[Block], given: Read | None, pool: Pool, shares: Shares, seed: int, shuffle: bool = True
) -> Assignment:
    """Keep the splits that are `given`, and draw the others: by key or, without `shuffle`, from the end.

    An example outside the pool is UNUSED.
    """

    def draw(among: Pool, shares: Shares) -> Assignment:
        if shuffle:
            return draw_by_key(blocks, among, shares, seed)
        return count_splits(blocks, among, draw_in_order(blocks, among, shares))

    def within_pool(assignment: Assignment) -> Assignment:
        splits, counts = assignment
        return Assignment(lambda block: np.where(pool.includes(block), splits(block), np.int8(UNUSED)), counts)

    if given is None:
        return within_pool(draw(pool, shares))
    as_given = count_splits(blocks, pool, given)
    counts = as_given.counts.by_class
    if pool.classes and counts[TEST].any() and not (counts[TEST] * counts[TRAIN]).any():
        raise HeadraceError("the test examples have none of the training classes. Are the labels spelt alike in both?")
    lacking = still_to_draw([bool(by_class.any()) for by_class in counts], shares)
    if not lacking:
        return within_pool(as_given)
    training_pool = replace(pool, includes=lambda block: pool.includes(block) & (given(block) == TRAIN))
    drawn = draw(training_pool, lacking.shares).splits

    def given_or_drawn(block: Block) -> Splits:
        splits = given(block)
        return np.where(splits == TRAIN, lacking.meaning[drawn(block)], splits)

    return within_pool(count_splits(blocks, pool, given_or_drawn))


def assign_splits(given: Splits | None, units: Keys, shares: Shares, seed: int, classes: np.ndarray | None) -> Splits:
    """Keep the splits that are `given` and draw the others by key, for examples that are in memory."""
    blocks, pool = pool_of(units, classes)
    read_given = None if given is None else lambda _: given
    return blocks.joined(choose_splits(blocks, read_given, pool, shares, seed).splits)


@dataclass(frozen=True)
class _Overlap:
    """The examples of one held-out split whose key an earlier split has too. `+` joins those of later blocks."""

    split: int
    split_size: int
    examples: int
    first_row: int  # of those examples, if there are any

    def __add__(self, later: "_Overlap") -> "_Overlap":
        first_row = self.first_row if self.examples else later.first_row
        return _Overlap(self.split, self.split_size + later.split_size, self.examples + later.examples, first_row)

    @property
    def share(self) -> float:
        return self.examples / self.split_size

    def in_words(self, what: str) -> str:
        where = "training or validation" if self.split == TEST else "training"
        return (
            f"found on both sides: {count(self.examples, f'{SPLITS[self.split]} row')} ({self.share:.1%}) {what} in "
            f"{where}, first row {self.first_row + 1:,}."
        )


def _find_overlaps(blocks: Blocks[Block], splits: Read, keys: Read, rows: Read) -> list[_Overlap]:
    lowest_by_key(blocks, keys, lambda block: np.where(splits(block) == UNUSED, TEST, splits(block)), "lowest")

    def overlaps_in(block: Block) -> list[_Overlap]:
        assigned = splits(block)
        overlaps = []
        for split in (TEST, VALIDATION):
            in_split = assigned == split
            is_shared = in_split & (block["lowest"] < split)
            first_row = int(rows(block)[is_shared.argmax()])
            overlaps.append(_Overlap(split, int(in_split.sum()), int(is_shared.sum()), first_row))
        return overlaps

    overlaps = blocks.reduce(overlaps_in, lambda earlier, later: list(map(operator.add, earlier, later)))
    return [overlap for overlap in overlaps if overlap.examples]


def warn_of_shared(blocks: Blocks[Block], splits: Read, keys: Read, what: str, rows: Read) -> None:
    """Warn of held-out examples whose key an earlier split has too.

    `what` completes "12 test rows …", and `rows` reads each example's position in its source.
    """
    for overlap in _find_overlaps(blocks, splits, keys, rows):
        events.warn(f"{overlap.in_words(what)} They are kept, so the score is not that of new groups.")


def without_copies(blocks: Blocks[Block], splits: Read, keys: Read, what: str, rows: Read) -> Read:
    """Leave out of training the copies of held-out examples, unless they are as few as chance makes them."""
    overlaps = _find_overlaps(blocks, splits, keys, rows)
    if all(overlap.share <= _EQUAL_BY_CHANCE for overlap in overlaps):
        for overlap in overlaps:
            events.warn(f"{overlap.in_words(what)} So few are kept.")
        return splits
    for overlap in overlaps:
        events.warn(f"{overlap.in_words(what)} Their copies are not learnt from.")
    # Counted back from the test split, the lowest number is the latest split that has the key.
    lowest_by_key(blocks, keys, lambda block: TEST - np.maximum(splits(block), TRAIN), "before_test")

    def in_the_latest_split_only(block: Block) -> Splits:
        assigned = splits(block)
        return np.where(assigned == TEST - block["before_test"], assigned, np.int8(UNUSED))

    if not blocks.reduce(lambda block: TRAIN in in_the_latest_split_only(block), operator.or_):
        raise HeadraceError(
            f"every training row is held out too: {overlaps[0].in_words(what)} "
            "Give other rows; or, if these are snapshots of the same customers, set `time`."
        )
    return in_the_latest_split_only


def report_shared(splits: Splits, keys: Keys, what: str, rows: np.ndarray) -> None:
    """Warn of held-out examples whose key an earlier split has too, for examples that are in memory."""
    warn_of_shared(in_memory(splits=splits, keys=keys, rows=rows), kept("splits"), kept("keys"), what, kept("rows"))


def rows_in_their_source(source: TableSource, table: TypedTable) -> Read:
    """Return each row's position in the input that it came from: `data`, `val_data` or `test_data`."""
    sizes = [table.rows_by_file[np.array(source.origins) == name].sum() for name in source.locations]
    starts = np.cumsum([0, *sizes])
    return lambda block: block.positions - starts[np.searchsorted(starts, block.positions, "right") - 1]
