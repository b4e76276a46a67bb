"""The user's own split: from separate inputs, from the names of files or folders, or from a column."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.splits import SPLITS, TEST, TRAIN, VALIDATION, Shares, Splits, split_by_key, split_in_order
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


def given_splits(source: TableSource, table: TypedTable, column: str | None) -> Splits | None:
    """Each row's split, where the user has chosen any. A split that they left out is still to be drawn."""
    by_file = [SPLIT_OF_INPUT[origin] for origin in source.origins]
    if column and column in table.columns:
        if len(source.locations) > 1:
            raise HeadraceError("give either a `split` column, or `test_data` and `val_data`, and not both.")
        return _from_column(table.column(column))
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
        return with_a_test_split(np.repeat(np.array(by_file, np.int8), table.rows_by_file), len(source.locations) == 1)
    for name in source.locations:
        if not table.rows_by_file[np.array(source.origins) == name].sum():
            raise HeadraceError(f"`{name or 'data'}` has a header but no rows.")
    return np.repeat(np.array(by_file, np.int8), table.rows_by_file) if len(source.locations) > 1 else None


def _from_column(values: pl.Series) -> Splits:
    words = as_text(values).str.strip_chars().str.to_lowercase()
    splits = words.replace_strict(SPLIT_NAMES, default=None, return_dtype=pl.Int8)
    if splits.null_count():
        at = splits.is_null().arg_true()[0]
        found = "is blank" if words[at] is None else f"holds '{as_text(values)[at]}'"
        raise HeadraceError(f"split '{values.name}' {found} in row {at + 1:,}. It takes train, validation and test.")
    return np.array(splits.to_numpy())


def with_a_test_split(splits: Splits, from_validation: bool) -> Splits:
    """Folders for training and validation alone, as many public data sets have, leave the latter to test on."""
    if from_validation and TEST not in splits and VALIDATION in splits:
        events.note("there is no test folder, so the validation folder serves as the test split")
        return np.where(splits == VALIDATION, TEST, splits).astype(np.int8)
    return splits


def complete(given: Splits, shares: Shares, draw: Callable[[np.ndarray, Shares], Splits]) -> Splits:
    """Take each split that is wanted and not given from the training examples. `draw` splits those in a mask."""
    splits, training = given.copy(), given == TRAIN
    if not training.any():
        raise HeadraceError("the split that is given has no training examples.")
    wanted = [split for split in shares.splits if split not in given]
    if len(wanted) == 2:
        splits[training] = draw(training, shares)
    elif wanted:
        share = shares.test if wanted == [TEST] else shares.validation
        splits[training] = np.where(draw(training, Shares(share, 0)) == TEST, wanted[0], TRAIN)
    for split in wanted:
        events.note(f"the {SPLITS[split]} split is drawn from the training examples")
    return splits


def assign_splits(
    given: Splits | None, units: Keys, shares: Shares, seed: int, classes: np.ndarray | None, shuffle: bool = True
) -> Splits:
    """Without `shuffle`, what is drawn is drawn from the end, and `units` are groups, or all different."""

    def draw(chosen: np.ndarray | slice, shares: Shares) -> Splits:
        if not shuffle:
            return split_in_order(len(units[chosen]), shares, units[chosen])
        return split_by_key(units[chosen], shares, seed, None if classes is None else classes[chosen])

    if given is None:
        return draw(slice(None), shares)
    if classes is not None and TEST in given and not np.isin(classes[given == TEST], classes[given == TRAIN]).any():
        raise HeadraceError("the test examples have none of the training classes. Are the labels spelt alike in both?")
    return complete(given, shares, draw)


def report_shared(splits: Splits, keys: Keys, what: str, rows: np.ndarray) -> None:
    """`what` completes "12 test rows …", and `rows` has each example's position in its source."""
    for split in (TEST, VALIDATION):
        if (shared := (splits == split) & np.isin(keys, keys[(splits >= TRAIN) & (splits < split)])).any():
            share, where = (
                shared.sum() / (splits == split).sum(),
                "training or validation" if split == TEST else "training",
            )
            found = count(int(shared.sum()), f"{SPLITS[split]} row")
            events.warn(
                f"found on both sides: {found} ({share:.1%}) {what} in {where}, "
                f"first row {rows[shared][0] + 1:,}. They are kept, and flatter the score."
            )


def rows_in_their_source(source: TableSource, table: TypedTable) -> np.ndarray:
    """Each row's position in the input that it came from."""
    sizes = [table.rows_by_file[np.array(source.origins) == name].sum() for name in source.locations]
    return np.concatenate([np.arange(size) for size in sizes])
