"""Tables: a row is an example, and each column an input."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.rows import hash_cells
from headrace.formats.tables.columns import Column
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Batch, Kind, Predictor, PredictRequest, TensorInfo
from headrace.kinds.table.features import Feature
from headrace.kinds.table.raw_input import as_spelt_in, column_arrays, describe_inputs, frames_of, with_kept_columns
from headrace.kinds.table.reporting import CONSTANT

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

COLUMNS_TEMPLATE = Path(__file__).with_name("columns.html")
_SERVING_ROWS = 8_192
_CHUNK_ROWS = 200_000


class TableManifest(DatasetManifest):
    features: list[Feature]
    left_out: dict[str, str]  # the reason for each column

    @property
    def feature_names(self) -> list[str]:
        return [each.name for each in self.features]

    @property
    def key_columns(self) -> dict[str, Column | None]:
        """Keys also cover the columns that then turned out to be constant."""
        constant = [name for name, reason in self.left_out.items() if reason == CONSTANT]
        return dict.fromkeys(constant) | {each.name: each for each in self.features}


class TableKind(Kind[TableManifest]):
    manifest_type = TableManifest
    report_template = COLUMNS_TEMPLATE

    def keys_as(self, other: TableManifest, split: Split) -> Keys | None:
        return row_keys_as(other, self.info, split)

    def encoding(self) -> "Encoding[TableManifest]":
        from headrace.kinds.table.encoding import TableEncoding

        return TableEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        return describe_inputs(self.info.features, [None])

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        for rows in split.row_batches(self.info.feature_names, _SERVING_ROWS):
            yield column_arrays(self.info.features, rows)

    def feed(self, data: Any) -> Iterator[Batch]:
        features = None
        for frame in frames_of(data, self.info.feature_names):
            features = features or as_spelt_in(self.info.features, frame)
            for rows in frame.iter_slices(_SERVING_ROWS):
                yield column_arrays(features, rows)

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        source = TableSource(request.data, request.encoding)
        frames = map(self.task.columns, model.predict_batches(self.feed(source)))
        return with_kept_columns(source, request.keep, frames)


def row_keys_as(other: TableManifest, own: TableManifest, split: Split) -> Keys | None:
    """A key depends on the columns that were learnt from, and those may have changed."""
    if other.key_columns.keys() == own.key_columns.keys():
        return None
    columns = {name: column for name, column in other.key_columns.items() if name in own.columns}
    pieces = []
    for frame in split.row_batches(list(columns), _CHUNK_ROWS):
        pieces.append(np.zeros(frame.height, np.uint64))
        for cells in frame:
            usual = Column(
                cells.name,
                "category" if cells.dtype == pl.String else "date" if cells.dtype.is_temporal() else "number",
            )
            pieces[-1] += hash_cells((columns[cells.name] or usual).parse(cells))
    return np.concatenate(pieces)
