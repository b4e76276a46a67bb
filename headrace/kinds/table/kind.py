"""Tables: a row is an example, and each column an input."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from headrace.datasets.dataset import Split
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Batch, Identity, Kind, Predictor, PredictRequest, TensorInfo
from headrace.kinds.table.frames import frames_of
from headrace.kinds.table.identity import row_identity
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.raw_input import describe_inputs, with_kept_columns
from headrace.kinds.table.reader import InputReader

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

COLUMNS_TEMPLATE = Path(__file__).with_name("columns.html")
_SERVING_ROWS = 8_192


class TableKind(Kind[TableManifest]):
    manifest_type = TableManifest
    report_template = COLUMNS_TEMPLATE

    def identity_as(self, other: TableManifest, split: Split) -> Identity:
        return row_identity(other, self.info, split)

    def encoding(self) -> "Encoding[TableManifest]":
        from headrace.kinds.table.encoding import TableEncoding

        return TableEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        return describe_inputs(self.info.features, [None])

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        return self._batches(lambda: split.row_batches(self.info.feature_names, _SERVING_ROWS), checked=False)

    def feed(self, data: Any) -> Iterator[Batch]:
        return self._batches(lambda: frames_of(data, self.info.feature_names), checked=True)

    def _batches(self, frames: Callable[[], Iterator[pl.DataFrame]], checked: bool) -> Iterator[Batch]:
        reader, size = InputReader(self.info.features, frames), min(_SERVING_ROWS, self.most_in_a_batch)
        for frame in frames():
            yield from map(reader.arrays, frame.iter_slices(size))
        reader.warn(of_drift=checked)

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        source = TableSource(request.data, request.encoding, request.skip)
        frames = map(self.task.columns, model.predict_batches(self.feed(source)))
        return with_kept_columns(source, request.keep, frames)
