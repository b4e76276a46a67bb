"""A few bytes for each example of a dataset, by which it is known again after its key has changed.

A file is marked by a hash of its name. A table's row has a mark for each of some columns: the cell's hash, cut so
short that several of the column's values share each mark. A column of few values has none, since its marks would give
its cells away. The stored array has a row for each mark, and a last one with each example's split.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys, hash_texts, mix
from headrace.datasets.splits import Splits

MARKS_FILE = "marks.npy"
BYTE_RANGE = 256

_MOST_MARKS = 8
_MOST_BITS = 16
_VALUES_TO_A_MARK = 8
_ROWS_SORTED_AT_ONCE = 1_000_000


def name_marks(names: Iterable[str]) -> np.ndarray:
    return hash_texts(names).view(np.uint8).reshape(-1, 8).T


def choose_mark_ranges(columns: Iterable[pl.Series]) -> dict[str, int]:
    """The most varied of these columns, each with the number of different marks that its cells may get."""
    ranges = {}
    for values in columns:
        counts = values.unique_counts().to_numpy().astype(np.float64)
        # As many equally likely values would make two rows agree as often as they do.
        variety = len(values) * (len(values) - 1) / (counts @ (counts - 1) + 2)
        bits = int(np.log2(max(1, variety / _VALUES_TO_A_MARK)))
        if bits > 1:
            ranges[values.name] = 2 ** min(bits, _MOST_BITS)
    chosen = sorted(ranges, key=lambda name: -ranges[name])[:_MOST_MARKS]
    return {name: size for name, size in ranges.items() if name in chosen}


def cell_marks(cell_keys: Sequence[Keys], ranges: Sequence[int]) -> np.ndarray:
    """From the keys of each marked column's cells."""
    return np.array([keys & np.uint64(size - 1) for keys, size in zip(cell_keys, ranges, strict=True)], np.uint16)


def joined_marks(marks: np.ndarray, chosen: Iterable[int]) -> Keys:
    """One key for each example, from the marks at the `chosen` positions."""
    keys = np.zeros(marks.shape[1], np.uint64)
    for position in chosen:
        keys = mix(keys + marks[position])
    return keys


def with_splits(marks: Iterable[np.ndarray], splits: Splits) -> np.ndarray:
    """To append to the training split as `marks`, since a platform may give `train` no other."""
    return np.stack([*marks, splits.view(np.uint8)])


def copy_marks(training: Split, path: Path) -> None:
    """For a model. They lose the data's order, which may follow a column that has no marks."""
    arrays = [array for _, array in training.shards.array("marks").stored] if training.shards else []
    arrays = arrays or [training.array("marks")]  # type: ignore[list-item]
    shape = (arrays[0].shape[0], sum(array.shape[1] for array in arrays))
    copy = np.lib.format.open_memmap(path, "w+", arrays[0].dtype, shape)
    done = 0
    for piece in training.pieces("marks"):
        copy[:, done : done + piece.shape[1]] = piece
        done += piece.shape[1]
    for start in range(0, done, _ROWS_SORTED_AT_ONCE):
        piece = copy[:, start : start + _ROWS_SORTED_AT_ONCE]
        piece[:] = piece[:, np.argsort(joined_marks(piece, range(len(piece))))]
    copy.flush()
