"""Writing one shard of each split, from work on a block."""

import io
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl
import xxhash

from headrace.datasets.appending import Appender, parquet_writer
from headrace.datasets.dataset import ROWS_FILE
from headrace.datasets.shards import Shard, StoredArray
from headrace.datasets.splits import SPLITS
from headrace.engines.blocks import as_npy
from headrace.storage.places import Place, write_file

Written = dict[str, Shard]  # by split


@dataclass(frozen=True)
class ShardPlace:
    """What work needs to know of the dataset's writer."""

    root: Place
    is_whole: bool  # the dataset has one shard, whose files lie in the splits' own folders

    def new(self, number: int) -> "ShardWriter":
        return ShardWriter(self, number)


class ShardWriter(Appender):
    """It holds its examples in memory until `write`."""

    def __init__(self, place: ShardPlace, number: int) -> None:
        self._place, self._number = place, number
        self._arrays: dict[str, dict[str, list[np.ndarray]]] = {split: defaultdict(list) for split in SPLITS}
        self._tables: dict[str, dict[str, list[pl.DataFrame]]] = {split: defaultdict(list) for split in SPLITS}
        self._lengths: dict[tuple[str, str], int] = defaultdict(int)

    def append(self, split: str, name: str, values: np.ndarray) -> int:
        self._arrays[split][name].append(values)
        self._lengths[split, name] += len(values)
        return self._lengths[split, name]

    def append_rows(self, split: str, rows: pl.DataFrame, name: str = ROWS_FILE) -> None:
        if rows.height or not self._number:  # the first shard keeps the columns of a split that is empty
            self._tables[split][name].append(rows)

    def write(self) -> Written:
        return {split: self._write(split) for split in SPLITS}

    def _write(self, split: str) -> Shard:
        files: dict[str, tuple[bytes | memoryview, ...]] = {}
        arrays, digest = {}, xxhash.xxh3_64()
        for name, pieces in self._arrays[split].items():
            values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, dtype=pieces[0].dtype)
            header, content = as_npy(values)
            arrays[name] = StoredArray(dtype=values.dtype.str, shape=list(values.shape), offset=len(header))
            if values.size or self._place.is_whole:
                files[f"{name}.npy"] = header, content
        for name, frames in self._tables[split].items():
            with parquet_writer(buffer := io.BytesIO(), frames[0]) as writer:
                for frame in frames:
                    writer.write_table(frame.to_arrow())
            files[name] = (buffer.getbuffer(),)
        for name, parts in files.items():
            for part in (name.encode(), *parts):
                digest.update(part)
        shard = Shard(name=f"{self._number:05}-{digest.hexdigest()}", arrays=arrays, tables=list(self._tables[split]))
        folder = self._place.root / (split if self._place.is_whole else f"{split}/{shard.name}")
        for name, parts in files.items():
            write_file(folder / name, *parts)
        return shard
