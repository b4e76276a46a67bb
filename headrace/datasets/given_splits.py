"""The user's own split: from separate inputs, from the names of files or folders, or from a column."""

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
    Pool,
    Shares,
    Splits,
    count_splits,
    draw_by_key,
    draw_in_order,
    pool_of,
)
from headrace.engines.blocks import Block, Blocks, Read, in_memory, kept
from headrace.engines.by_key import lowest_by_key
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
    """The split that each path names, at the first depth where one says train and another test or validation."""
    paths = [PurePosixPath(name).parts for name in names]
    for depth in range(max(map(len, paths))):
        found = [_named_in(parts[depth]) if depth < len(parts) else None for parts in paths]
        if TRAIN in found and (TEST in found or VALIDATION in found):
            return found
    return None


def _named_in(part: str) -> int | None:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part).lower())
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def partition_that_splits(source: TableSource) -> list[str]:
    """The column that folders such as split=train/ and split=test/ add, if there is one."""
    names = [file.name for file in source.files]
    keys = (re.search(r"(?i)([^/=]+)=train(?:ing)?/", name) for name in names if splits_by_name(names))
    return next(([key[1]] for key in keys if key and key[1] in source.columns), [])


def given_splits(source: TableSource, table: TypedTable, column: str | None) -> Read | None:
    """Each row's split, where the user has chosen any. A split that they left out is still to be drawn."""
    by_file = [SPLIT_OF_INPUT[origin] for origin in source.origins]
    if column and column in table.columns:
        if len(source.locations) > 1:
            raise HeadraceError("give either a `split` column, or `test_data` and `val_data`, and not both.")
        table.blocks.run(lambda block: block.keep("given", _from_column(block.column(column), block.rows.start)))
        return kept("given")
    own = [file.name for file, origin in zip(source.files, source.origins, strict=True) if not origin]
    if not column and (named := splits_by_name(own)):
        for name, split in SPLIT_OF_INPUT.items():
            if name in source.locations and name and split in named:
                raise HeadraceError(
                    f"{source.name} holds files of the {SPLITS[split]} split, and `{name}` is given too."
                )
        if others := [name for name, split in zip(own, named, strict=True) if split is None]:
            events.warn(f"the names of {listing(others, 3)} say nothing of a split, so their rows are trained on.")
        by_file[: len(own)] = [split or TRAIN for split in named]
        events.note(f"the names of the files give the split. To merge them, set `split` to {NO_SPLIT}")
        splits = np.where(table.rows_by_file > 0, by_file, UNUSED).astype(np.int8)
        return _by_file(with_a_test_split(splits, len(source.locations) == 1))
    for name in source.locations:
        if not table.rows_by_file[np.array(source.origins) == name].sum():
            raise HeadraceError(f"`{name or 'data'}` has a header but no rows.")
    return _by_file(np.array(by_file, np.int8)) if len(source.locations) > 1 else None


def _by_file(splits: Splits) -> Read:
    return lambda block: splits[block.file_numbers]


def _from_column(values: pl.Series, rows_before: int) -> Splits:
    words = as_text(values).str.strip_chars().str.to_lowercase()
    splits = words.replace_strict(SPLIT_NAMES, default=None, return_dtype=pl.Int8)
    if splits.null_count():
        at = splits.is_null().arg_true()[0]
        found = "is blank" if words[at] is None else f"holds '{as_text(values)[at]}'"
        raise HeadraceError(
            f"split '{values.name}' {found} in row {rows_before + at + 1:,}. It takes train, validation and test."
        )
    return np.array(splits.to_numpy())


def with_a_test_split(splits: Splits, from_validation: bool) -> Splits:
    """Folders for training and validation alone, as many public data sets have, leave the latter to test on."""
    if from_validation and TEST not in splits and VALIDATION in splits:
        events.note("there is no test folder, so the validation folder serves as the test split")
        return np.where(splits == VALIDATION, TEST, splits).astype(np.int8)
    return splits


class Lacking(NamedTuple):
    shares: Shares
    meaning: Splits  # the split that each drawn one stands for


def still_to_draw(is_given: Sequence[bool], shares: Shares) -> Lacking | None:
    """Each split that is wanted and not given is taken from the training examples."""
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
) -> Read:
    """Without `shuffle`, what is drawn is drawn from the end. An example outside the pool is UNUSED."""

    def draw(among: Pool, shares: Shares) -> Read:
        return draw_by_key(blocks, among, shares, seed) if shuffle else draw_in_order(blocks, among, shares)

    def within_pool(splits: Read) -> Read:
        return lambda block: np.where(pool.chosen(block), splits(block), np.int8(UNUSED))

    if given is None:
        return within_pool(draw(pool, shares))
    counts = count_splits(blocks, pool, given)
    if pool.classes and counts[TEST].any() and not (counts[TEST] * counts[TRAIN]).any():
        raise HeadraceError("the test examples have none of the training classes. Are the labels spelt alike in both?")
    if not (lacking := still_to_draw([bool(each.any()) for each in counts], shares)):
        return within_pool(given)
    drawn = draw(replace(pool, chosen=lambda block: pool.chosen(block) & (given(block) == TRAIN)), lacking.shares)
    return within_pool(lambda block: np.where((own := given(block)) == TRAIN, lacking.meaning[drawn(block)], own))


def assign_splits(given: Splits | None, units: Keys, shares: Shares, seed: int, classes: np.ndarray | None) -> Splits:
    """As `choose_splits`, for examples that are at hand."""
    blocks, pool = pool_of(units, classes)
    return blocks.joined(choose_splits(blocks, None if given is None else lambda _: given, pool, shares, seed))


@dataclass(frozen=True)
class _Shared:
    """The examples of one held-out split whose key an earlier split has too."""

    split: int
    examples: int
    share: float
    first_row: int

    def in_words(self, what: str) -> str:
        where = "training or validation" if self.split == TEST else "training"
        return (
            f"found on both sides: {count(self.examples, f'{SPLITS[self.split]} row')} ({self.share:.1%}) {what} in "
            f"{where}, first row {self.first_row + 1:,}."
        )


def _find_shared(blocks: Blocks[Block], splits: Read, keys: Read, rows: Read) -> list[_Shared]:
    lowest_by_key(blocks, keys, lambda block: np.where(splits(block) == UNUSED, TEST, splits(block)), "lowest")

    def look(block: Block) -> dict[int, tuple[int, int, np.ndarray]]:
        assigned = splits(block)
        summary = {}
        for split in (TEST, VALIDATION):
            shared = (assigned == split) & (block["lowest"] < split)
            summary[split] = int((assigned == split).sum()), int(shared.sum()), rows(block)[shared][:1]
        return summary

    summaries = list(blocks.map(look))
    shared = []
    for split in (TEST, VALIDATION):
        sizes, counts, firsts = zip(*(summary[split] for summary in summaries), strict=True)
        if sum(counts):
            shared.append(_Shared(split, sum(counts), sum(counts) / sum(sizes), int(np.concatenate(firsts)[0])))
    return shared


def warn_of_shared(blocks: Blocks[Block], splits: Read, keys: Read, what: str, rows: Read) -> None:
    """`what` completes "12 test rows …", and `rows` has each example's position in its source."""
    for shared in _find_shared(blocks, splits, keys, rows):
        events.warn(f"{shared.in_words(what)} They are kept, so the score is not that of new groups.")


def without_copies(blocks: Blocks[Block], splits: Read, keys: Read, what: str, rows: Read) -> Read:
    """Leave out of training the copies of held-out examples, unless they are as few as chance makes them."""
    found = _find_shared(blocks, splits, keys, rows)
    if all(shared.share <= _EQUAL_BY_CHANCE for shared in found):
        for shared in found:
            events.warn(f"{shared.in_words(what)} So few are kept.")
        return splits
    for shared in found:
        events.warn(f"{shared.in_words(what)} Their copies are not learnt from.")
    lowest_by_key(blocks, keys, lambda block: TEST - np.maximum(splits(block), TRAIN), "before_test")

    def in_the_latest_split_only(block: Block) -> Splits:
        assigned = splits(block)
        return np.where(assigned == TEST - block["before_test"], assigned, np.int8(UNUSED))

    if not any(blocks.map(lambda block: (in_the_latest_split_only(block) == TRAIN).any())):
        raise HeadraceError(
            f"every training row is held out too: {found[0].in_words(what)} "
            "Give other rows; or, if these are snapshots of the same customers, set `time`."
        )
    return in_the_latest_split_only


def report_shared(splits: Splits, keys: Keys, what: str, rows: np.ndarray) -> None:
    """As `warn_of_shared`, for examples that are at hand."""
    warn_of_shared(in_memory(splits=splits, keys=keys, rows=rows), kept("splits"), kept("keys"), what, kept("rows"))


def rows_in_their_source(source: TableSource, table: TypedTable) -> Read:
    """Each row's position in the input that it came from."""
    starts = np.cumsum([0, *(table.rows_by_file[np.array(source.origins) == name].sum() for name in source.locations)])
    return lambda block: block.positions - starts[np.searchsorted(starts, block.positions, "right") - 1]
