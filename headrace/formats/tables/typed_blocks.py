"""One block of a table, parsed and kept in a scratch folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow
import pyarrow.ipc

from headrace.engines.blocks import Block
from headrace.storage.places import Place, writing

PARSED, DERIVED = "parsed.arrow", "derived.arrow"
_FEW_COLUMNS = 4  # in a bucket each takes requests of its own, so for more the whole file is quicker
Stored = dict[str, tuple[str, int]]  # each column's file, and its position there


class TableBlock(Block):
    folder: Place

    def __init__(self, number: int, rows: slice, folder: Place, stored: Stored, files: list[tuple[int, int]]) -> None:
        super().__init__(number, rows, folder)
        self._stored = stored
        self._files = files  # the number of each that it has rows of, and how many

    def frame(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Its text may be coded."""
        wanted = {name: self._stored[name] for name in columns or self._stored}
        few = len(wanted) <= min(_FEW_COLUMNS, len(self._stored) / 3)
        frames = {
            file: _read(self.folder / file, sorted(at for own, at in wanted.values() if own == file), few)
            for file in {file for file, _ in wanted.values()}
        }
        return pl.DataFrame([frames[file][str(at)].alias(name) for name, (file, at) in wanted.items()])

    def column(self, name: str) -> pl.Series:
        """Never coded."""
        values = self.frame([name]).to_series()
        return values.cast(pl.String) if isinstance(values.dtype, pl.Enum) else values

    @property
    def file_numbers(self) -> np.ndarray:
        """Of each row."""
        return np.repeat(*np.array(self._files).T)


def store(columns: list[pl.Series], file: Place) -> None:
    """Under positions: Polars reads some names, such as *, as patterns."""
    # In one piece, or every reading would copy them.
    table = pyarrow.table(pl.DataFrame([each.alias(str(at)) for at, each in enumerate(columns)]).rechunk())
    with writing(file) as opened, pyarrow.ipc.new_file(opened, table.schema) as writer:
        writer.write_table(table)


def _read(file: Place, positions: list[int], few: bool) -> dict[str, pl.Series]:
    table = _read_arrow(file, positions, few)
    coded = [each.name for each in table.schema if pyarrow.types.is_dictionary(each.type) and each.type.ordered]
    plain = pl.DataFrame(table.drop_columns(coded)).to_dict()
    return plain | {name: _as_enum(table[name].combine_chunks()) for name in coded}


def _read_arrow(file: Place, positions: list[int], few: bool) -> Any:
    if isinstance(file, Path):
        with pyarrow.memory_map(os.fsencode(file)) as mapped:
            return pyarrow.ipc.open_file(mapped).read_all().select(positions)
    if not few:
        return pyarrow.ipc.open_file(file.read_bytes()).read_all().select(positions)
    options = pyarrow.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
    with file.open("rb") as opened:
        reader = pyarrow.ipc.open_file(opened, options=options)
        return pyarrow.Table.from_batches([reader.get_batch(at) for at in range(reader.num_record_batches)])


def _as_enum(coded: Any) -> pl.Series:
    """Polars' own import would look up every cell's word."""
    words = pl.Series(coded.dictionary)
    return words.cast(pl.Enum(words)).gather(pl.Series(coded.indices))
