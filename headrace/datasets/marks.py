"""A few bytes for each example of a dataset, by which it is known again after its key has changed.

A table has one byte for each of some columns, and a file has a hash of its name. The stored array has a row for each
such byte, and a last one with each example's split.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from headrace.datasets.dataset import Split
from headrace.datasets.keys import hash_texts
from headrace.datasets.splits import Splits

MARKS_FILE = "marks.npy"
MOST_MARKS = 24


def name_marks(names: Iterable[str]) -> np.ndarray:
    return hash_texts(names).view(np.uint8).reshape(-1, 8).T


def with_splits(marks: Iterable[np.ndarray], splits: Splits) -> np.ndarray:
    """To append to the training split as `marks`, since a platform may give `train` no other."""
    return np.stack([*marks, splits.view(np.uint8)])


def copy_marks(training: Split, path: Path) -> None:
    """Each shard has those of one block's examples."""
    if not training.shards:
        shutil.copyfile(training.folder / MARKS_FILE, path)
        return
    marks, done = training.shards.array("marks"), 0
    shape = (marks.stored[0][1].shape[0], sum(each.shape[1] for _, each in marks.stored))
    joined = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
    for part in marks.pieces():
        joined[:, done : done + part.shape[1]] = part
        done += part.shape[1]
    joined.flush()
