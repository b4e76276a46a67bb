"""Writing a dataset: .npy files that grow by appending, rows for reports, and the manifest last."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow.parquet

from headrace import events
from headrace.datasets.dataset import ROWS_FILE
from headrace.datasets.manifest import DatasetManifest, Shapes
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.formats.tables.coding import spelt_out
from headrace.storage.manifest import write_manifest

Dealt = dict[str, tuple[dict[str, np.ndarray], pl.DataFrame | None]]


def deal(splits: Splits, arrays: Mapping[str, np.ndarray], rows: pl.DataFrame | None) -> Dealt:
    """Each split's share of the examples. Readable `rows` are kept for validation and test."""
    dealt = {}
    for number, split in enumerate(SPLITS):
        chosen = splits == number
        own = {name: values.compress(chosen, axis=0) for name, values in arrays.items()}
        dealt[split] = own, None if rows is None or number == TRAIN else spelt_out(rows.filter(chosen))
    return dealt


class DatasetWriter(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._arrays: dict[Path, _GrowingArray] = {}
        self._rows: dict[Path, pyarrow.parquet.ParquetWriter] = {}
        self.counts = dict.fromkeys(SPLITS, 0)
        for split in SPLITS:
            (folder / split).mkdir(parents=True, exist_ok=True)

    def add(self, splits: Splits, arrays: Mapping[str, np.ndarray], rows: pl.DataFrame | None = None) -> None:
        """Send each example to its split."""
        self.add_dealt(deal(splits, arrays, rows))

    def add_dealt(self, dealt: Dealt) -> None:
        for split, (arrays, rows) in dealt.items():
            self.counts[split] += len(arrays.get("features", ()))
            for name, values in arrays.items():
                self.append(split, name, values)
            if rows is not None:
                self.append_rows(split, rows)

    def append(self, split: str, name: str, values: np.ndarray) -> None:
        path = self._folder / split / f"{name}.npy"
        if path not in self._arrays:
            self._arrays[path] = _GrowingArray(self.enter_context(path.open("wb")), values)
        self._arrays[path].append(values)

    def append_blob(self, split: str, name: str, content: bytes) -> None:
        """Blobs lie end to end in one array, and another holds where each ends."""
        self.append(split, name, np.frombuffer(content, np.uint8))
        self.append(split, f"{name}_ends", np.array([self._arrays[self._folder / split / f"{name}.npy"].length]))

    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None:
        table, path = rows.to_arrow(), self._folder / split / name
        if path not in self._rows:
            file = self.enter_context(path.open("wb"))
            # Dictionaries and compression for numbers, and statistics that nothing reads, would take most of the time.
            words = [name for name, dtype in rows.schema.items() if dtype == pl.String]
            writer = pyarrow.parquet.ParquetWriter(
                file,
                table.schema,
                use_dictionary=words,
                compression=dict.fromkeys(words, "snappy") or "none",
                write_statistics=False,
            )
            self._rows[path] = self.enter_context(writer)
        self._rows[path].write_table(table)

    def shapes(self, features: list[int], labels: list[int]) -> dict[str, Shapes]:
        """Each split's, from one example's shapes as the user would count them."""
        return {split: Shapes(features=[n, *features], labels=[n, *labels]) for split, n in self.counts.items()}

    def finish(self, manifest: DatasetManifest) -> DatasetManifest:
        for array in self._arrays.values():
            array.write_header()
        self.close()
        (self._folder / "shapes.json").write_text(json.dumps(manifest.shapes_as_json()))
        write_manifest(self._folder, "dataset", manifest.dump(), copies=[self._folder / split for split in SPLITS])
        sizes = {split: "×".join(f"{size:,}" for size in each.features) for split, each in manifest.shapes.items()}
        events.summarize(", ".join(map(" ".join, sizes.items())))
        return manifest


class _GrowingArray:
    """NumPy pads a header so that the first dimension can grow in place."""

    def __init__(self, file: BinaryIO, like: np.ndarray) -> None:
        self._file, self._dtype, self._shape, self.length = file, like.dtype, like.shape[1:], 0
        self.write_header()

    def append(self, values: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).reshape(-1).data)
        self.length += len(values)

    def write_header(self) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.length, *self._shape)}
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)
