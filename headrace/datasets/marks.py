"""A few bytes for each example of a dataset, by which it is known again after its key has changed.

A table has one byte for each of some columns, and a file has a hash of its name. The stored array has a row for each
such byte, and a last one with each example's split.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from headrace.datasets.keys import hash_texts
from headrace.datasets.splits import Splits

MARKS_FILE = "marks.npy"
MOST_MARKS = 24


def name_marks(names: Iterable[str]) -> np.ndarray:
    return hash_texts(names).view(np.uint8).reshape(-1, 8).T


def write_marks(dataset: Path, marks: Iterable[np.ndarray], splits: Splits) -> None:
    """In the training split's folder, since a platform may give `train` no other."""
    rows = [*marks, splits.view(np.uint8)]
    with (dataset / "train" / MARKS_FILE).open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(rows), len(splits))}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(np.ascontiguousarray(row).data for row in rows)
