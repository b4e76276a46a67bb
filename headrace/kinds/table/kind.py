"""Tables: a row is an example, and each column an input."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import ROWS_FILE, Split
from headrace.formats.tables.output import TableOutput
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Batch, ChunkLayout, Identity, Kind, Predictor, PredictRequest, TensorInfo
from headrace.kinds.request import Request
from headrace.kinds.table.decoding import as_columns, decode, parse_inputs, recoded, with_earlier_features
from headrace.kinds.table.features import RARE_FILE, TableManifest
from headrace.kinds.table.identity import table_identity
from headrace.kinds.table.reader import InputReader, describe_inputs, frames_of, write_predictions
from headrace.kinds.table.requests import PlainRows, describe_fields, frame_of

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

COLUMNS_TEMPLATE = Path(__file__).with_name("columns.html")
_SERVING_ROWS = 8_192
_SERVING_TERMS = 200_000


class TableSplit(Split):
    """A split of a table's dataset, whose stored form can be turned back into named columns."""

    def __init__(self, folder: Path, kind: "TableKind") -> None:
        super().__init__(folder)
        self._kind = kind

    def to_polars(self) -> tuple[pl.DataFrame, Any]:
        """Return the features as named columns, and the labels. Tags are a frame with a column for each."""
        label = self._kind.label
        features = self._kind.info.features
        labels: pl.Series | pl.DataFrame
        if self.labels.ndim > 1:
            labels = pl.DataFrame(self.labels, label.classes, orient="row")
        else:
            values = pl.Series(label.classes).gather(self.labels) if label.classes else pl.Series(self.labels)
            labels = values.alias(label.name)
        if any(self.tables(ROWS_FILE)) and len(self):  # exactly what evaluation will give a model
            typed = pl.concat([parse_inputs(features, batch) for batch in self._kind.raw_batches(self)])
            return as_columns(features, typed), labels
        rare = [pl.read_parquet(file.read_bytes()) for file in self.tables(RARE_FILE)]
        return decode(features, self.features, pl.concat(rare) if rare else None), labels


class TableKind(Kind[TableManifest]):
    """The kind of data whose examples are the rows of a table."""

    manifest_type = TableManifest
    report_template = COLUMNS_TEMPLATE

    def open_split(self, folder: Path) -> Split:
        """Open one split's folder."""
        return TableSplit(folder, self)

    def chunk_layout(self) -> ChunkLayout:
        """Return the plain layout for streaming, in which each stored row is one example."""
        return ChunkLayout()

    def named_columns(self, batch: Batch) -> pl.DataFrame:
        """Turn a batch of raw input into named columns in their own units."""
        return as_columns(self.info.features, parse_inputs(self.info.features, batch))

    def identity_as(self, other: TableManifest, split: Split) -> Identity:
        """Identify a split's rows as the `other` dataset would have."""
        return table_identity(other, self.info, split)

    def records_for_the_gate(self) -> list[str]:
        """Name the arrays that a model keeps for the gate.

        Whoever had a hash of a row's cells could find the cells by trying, so only the keys of ids are kept.
        """
        if self.info.split.by == "time":  # the time tells which rows were learnt
            return []
        is_kept = {"keys": self.info.split.id, "marks": self.info.mark_sizes, "groups": self.info.split.group}
        return [name for name, condition in is_kept.items() if condition]

    def encoded_as(self, other: TableManifest) -> dict[str, Any]:
        """Return the manifest's fields that change if the `other` dataset's statistics are used."""
        changed = with_earlier_features(other, self.info)
        if self.info.learnt_until is not None and other.learnt_until is not None:
            changed["learnt_until"] = max(self.info.learnt_until, other.learnt_until)
        return changed

    def recode(self, split: Split, changed: TableManifest, path: Path) -> None:
        """Replace a split's features with those that the `changed` manifest describes, stored at `path`."""
        # The stored codes do not tell texts or rare categories.
        needs_words = any(feature.type == "text" or feature.unseen_share for feature in self.info.features)
        texts = split.to_polars()[0] if needs_words and len(split) else None
        split.features = recoded(split.features, self.info.features, changed.features, texts, path)

    def encoding(self) -> "Encoding[TableManifest]":
        """Return the table's encoding. This imports TensorFlow."""
        from headrace.kinds.table.encoding import TableEncoding

        return TableEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        """The most rows that the model is given at once, which is fewer for long texts."""
        terms = sum(feature.length for feature in self.info.features)
        return min(super().most_in_a_batch, _SERVING_ROWS, 1 + _SERVING_TERMS // max(1, terms))

    def inputs(self) -> list[TensorInfo]:
        """Describe the exported model's inputs."""
        return describe_inputs(self.info, [None])

    def needed_columns(self) -> list[str]:
        """Name the columns that new data must have."""
        return self.info.raw_names

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        """Yield a split's stored rows as raw input, without a check for drift."""
        return self._batches(lambda: split.row_batches(self.info.raw_names, _SERVING_ROWS), checked=False)

    def feed(self, data: Any) -> Iterator[Batch]:
        """Yield a user's table as raw input, and then report how it differs from training's."""
        return self._batches(lambda: frames_of(data, self.info.raw_names), checked=True)

    def fields(self) -> list[TensorInfo]:
        """Describe the fields that a server's request takes."""
        return describe_fields(self.info.raw_features, self.info)

    def request_batches(self, request: Request) -> Iterator[Batch]:
        """Yield a request as raw input, and refuse any cell that would be read by a guess."""
        frame = frame_of(request, self.info.raw_features)
        return self._batches(lambda: iter([frame]), checked=True, strict=True)

    def plain_batch(self, request: Request) -> Batch | None:
        """Return a request as raw input by the shortcut, or None if its cells are not plain enough."""
        return self._plain_rows.batch(request)

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(self.info)

    def _batches(
        self, frames: Callable[[], Iterator[pl.DataFrame]], checked: bool, strict: bool = False
    ) -> Iterator[Batch]:
        reader = InputReader(self.info, frames, strict)
        size = self.most_in_a_batch
        for frame in frames():
            yield from map(reader.arrays, frame.iter_slices(size))
        reader.warn(of_drift=checked)

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        """Predict every row of a table's files, block by block."""
        if future:
            self.future(model, request)

        def predict(reader: InputReader, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
            arrays = reader.arrays(frame)
            size = self.most_in_a_batch
            starts = range(0, len(frame), size)
            batches = ({name: array[start : start + size] for name, array in arrays.items()} for start in starts)
            return map(self.task.columns, model.predict_batches(batches))

        source = TableSource(request.data, request.encoding, request.skip, engine=output.engine, keep=request.keep)
        write_predictions(self.info, source, predict, output)

    def shuffled_columns(self, split: Split, chosen: np.ndarray, order: np.ndarray) -> Iterator[tuple[str, Batch]]:
        """Yield the `chosen` rows as they are, and then with each column in another `order`.

        What is derived from a column is computed anew.
        """
        frames = []
        rows_before = 0
        for rows in split.row_batches(self.info.raw_names, _SERVING_ROWS):
            frames.append(rows[chosen[(chosen >= rows_before) & (chosen < rows_before + rows.height)] - rows_before])
            rows_before += rows.height
        frame = pl.concat(frames)
        reader = InputReader(self.info, lambda: iter([frame]))
        inputs = self.info.inputs_by_column
        plain = reader.arrays(frame)
        yield "", plain
        for name, input_names in inputs.items():
            if self.info.derive:
                yield name, reader.arrays(frame.with_columns(frame[name].gather(order)))
            else:
                yield name, plain | {input_name: plain[input_name][order] for input_name in input_names}
