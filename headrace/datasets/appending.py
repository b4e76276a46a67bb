"""Sending examples to their splits, for a whole dataset and for a shard alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow.parquet

from headrace.datasets.dataset import ROWS_FILE
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.formats.tables.coding import spelt_out


class Appender(ABC):
    @abstractmethod
    def append(self, split: str, name: str, values: np.ndarray) -> int:
        """Returns the array's length so far."""

    @abstractmethod
    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None: ...

    def add(self, splits: Splits, arrays: Mapping[str, np.ndarray], rows: pl.DataFrame | None = None) -> None:
        """Send each example to its split. Readable `rows` are kept for validation and test."""
        for number, split in enumerate(SPLITS):
            chosen = np.flatnonzero(is_own := splits == number)
            for name, values in arrays.items():
                self.append(split, name, values.take(chosen, axis=0))
            if rows is not None and number != TRAIN:
                self.append_rows(split, spelt_out(rows.filter(is_own)))

    def append_blob(self, split: str, name: str, content: bytes) -> None:
        """Blobs lie end to end in one array, and another holds where each ends."""
        self.append(split, f"{name}_ends", np.array([self.append(split, name, np.frombuffer(content, np.uint8))]))


def parquet_writer(file: IO[bytes], like: pl.DataFrame) -> Any:
    # Dictionaries and compression for numbers, and statistics that nothing reads, would take most of the time.
    words = [name for name, dtype in like.schema.items() if dtype == pl.String]
    compression = dict.fromkeys(words, "snappy") or "none"
    schema = like.clear().to_arrow().schema
    return pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=words, compression=compression, write_statistics=False
    )
