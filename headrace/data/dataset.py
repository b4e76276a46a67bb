"""Reading a dataset that a preprocess component wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headrace.data.splits import SPLITS
from headrace.data.target import Target
from headrace.errors import HeadraceError, require, suggest
from headrace.storage.manifest import Manifest, read_manifest

if TYPE_CHECKING:
    import polars as pl

ROWS_FILE = "rows.parquet"


class Split:
    """One side of a dataset. Its arrays are memory-mapped, so it may be larger than memory."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self._manifest = manifest
        self.features = self.array("features")
        self.labels = self.array("labels")

    def __len__(self) -> int:
        return len(self.labels)

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.npy").is_file()

    def array(self, name: str) -> np.ndarray:
        path = self.folder / f"{name}.npy"
        try:
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise HeadraceError(f"the dataset is damaged: cannot read {path} ({error}).") from None

    def gather(self, indices: NDArray[np.int64]) -> tuple[np.ndarray, np.ndarray]:
        """Features and labels for an array of example numbers, of any shape."""
        return self.features.take(indices, axis=0), self.labels.take(indices, axis=0)

    def rows(self, columns: list[str] | None = None) -> "pl.DataFrame":
        """The source's rows for these examples, with every column. Kept for validation and test."""
        import polars as pl

        with self._rows_file() as file:
            return pl.DataFrame(file.read(columns))

    def row_batches(self, columns: list[str], size: int) -> Iterator["pl.DataFrame"]:
        import polars as pl
        import pyarrow

        with self._rows_file() as file:
            for batch in file.iter_batches(size, columns=columns):
                yield pl.DataFrame(pyarrow.Table.from_batches([batch]))

    @contextmanager
    def _rows_file(self) -> Iterator[Any]:
        import pyarrow.parquet

        if not (self.folder / ROWS_FILE).is_file():
            raise HeadraceError(
                f"rows are not kept for {self.folder.name}. Its `source_rows` gives their numbers in the source."
            )
        with (self.folder / ROWS_FILE).open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file)

    @property
    def source_rows(self) -> np.ndarray:
        """Each example's position in the source, from 0."""
        return self.array("source_rows")

    def tf_dataset(self, batch_size: int = 256, shuffle: bool = False, seed: int = 0) -> Any:
        """Batches of (features, labels) as a `tf.data.Dataset`, in the form that the Keras model takes."""
        require("tensorflow", "tf_dataset")
        import tensorflow as tf

        samples = self.gather(np.zeros(0, np.int64))

        def batch(indices: Any) -> Any:
            arrays = tf.numpy_function(self.gather, [indices], [each.dtype for each in samples], stateful=False)
            return tuple(tf.ensure_shape(a, (None, *s.shape[1:])) for a, s in zip(arrays, samples, strict=True))

        indices = tf.data.Dataset.range(len(self))
        if shuffle:
            indices = indices.shuffle(max(1, len(self)), seed=seed)
        return indices.batch(batch_size).map(batch).prefetch(2)


class StoredDataset:
    """`dataset["train"]`, `dataset["validation"]` and `dataset["test"]` are its splits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder, "dataset")
        self.kind: str = self.manifest["kind"]
        self.shapes: dict[str, dict[str, list[int]]] = self.manifest["shapes"]
        self.target = Target(**self.manifest["target"])
        self.task = self.target.task
        self.classes = self.target.classes

    def __getitem__(self, split: str) -> Split:
        if split not in SPLITS:
            raise HeadraceError(f"a dataset has no split '{split}'.{suggest(split, SPLITS, 'Its splits')}")
        return Split(self.folder / split, self.manifest)


def load_dataset(path: str | os.PathLike[str]) -> StoredDataset:
    """Open the `dataset` output of a preprocess step."""
    return StoredDataset(Path(path))
