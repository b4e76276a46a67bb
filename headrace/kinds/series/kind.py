"""Time series: a window of raw rows in, the next steps out."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.errors import HeadraceError
from headrace.formats.charts import Figure
from headrace.formats.tables.output import TableOutput
from headrace.formats.tables.source import TableSource
from headrace.kinds.encoding import Encoding
from headrace.kinds.kind import (
    Batch,
    ChunkLayout,
    Identity,
    Kind,
    Predictor,
    PredictRequest,
    TensorInfo,
    require_unchanged,
)
from headrace.kinds.request import Request
from headrace.kinds.series.evaluation import Forecast, forecast_figures
from headrace.kinds.series.future import future_rows
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.predictions import write_forecasts, write_future
from headrace.kinds.series.raw_input import (
    check_windows,
    holds_windows,
    read_rows,
    row_batches,
    row_times,
    sent_windows,
    split_windows,
    windows_in_a_batch,
)
from headrace.kinds.series.timeline import is_dated
from headrace.kinds.series.windows import WindowChunks, WindowSplit, feature_windows, lag_columns, window_keys
from headrace.kinds.table.decoding import parse_inputs, recoded, with_earlier_features
from headrace.kinds.table.features import encode
from headrace.kinds.table.identity import row_identity
from headrace.kinds.table.kind import COLUMNS_TEMPLATE
from headrace.kinds.table.reader import describe_inputs
from headrace.kinds.table.requests import describe_fields
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.task import Task


class SeriesKind(Kind[SeriesManifest]):
    """The kind `series`. An example is a window of one series' rows, and its label is the steps that follow."""

    manifest_type = SeriesManifest
    has_guessable_keys = True  # a window's is made from two rows
    holds_out_groups = False  # each series is split in time
    activity = "Forecasting"
    resampled = "runs of neighbouring windows"
    report_template = COLUMNS_TEMPLATE

    @cached_property
    def task(self) -> Task:
        from headrace.kinds.series.task import Forecasting

        return Forecasting(self.label, self.info)

    def open_split(self, folder: Path) -> Split:
        return WindowSplit(folder, self.info)

    def chunk_layout(self) -> ChunkLayout:
        return WindowChunks(self.info)

    def named_columns(self, batch: Batch) -> pl.DataFrame:
        features = self.info.features
        length = self.info.window.rows
        # Padded to one length. No column is made of the padding.
        padded = {
            name: np.pad(values, [(0, 0), (0, length - values.shape[1])], "edge")
            for name, values in batch.items()
            if name[0] != "+"
        }
        rows = encode(features, parse_inputs(features, padded))
        return lag_columns(self.info, rows, np.arange(0, len(rows), length))

    def identity_as(self, other: SeriesManifest, split: Split) -> Identity:
        """A window is known by its first forecast step: by its time where there is one."""
        assert isinstance(split, WindowSplit)
        if other.learnt_until is not None:
            times = row_times(other, split.rows([column.name for column in other.time])).moments
            return Identity(split.array("keys"), learnt=times <= other.learnt_until)
        rows = row_identity(other, self.info, split)
        keys = window_keys(rows.keys, split.starts + split.lookback)
        return Identity(keys, changes=rows.changes)

    def records_for_the_gate(self) -> list[str]:
        """Where the time tells which windows were learnt, a model needs no hashes of their cells."""
        return ["keys"] if self.info.learnt_until is None else []

    def encoded_as(self, other: SeriesManifest) -> dict[str, Any]:
        require_unchanged("lookback", other.window.lookback, self.info.window.lookback)
        require_unchanged("horizon", other.window.horizon, self.info.window.horizon)
        require_unchanged("`known`", sorted(other.window.known), sorted(self.info.window.known))
        kept = {"window": other.window, "season": other.season}
        if other.time_parts == ["number"] and is_dated(self.info.time_parts):  # its times are in another unit
            return with_earlier_features(other, self.info) | kept
        until = self.info.learnt_until and max(self.info.learnt_until, other.learnt_until or self.info.learnt_until)
        timing = {"time_parts": other.time_parts, "cadence": other.cadence, "learnt_until": until}
        return with_earlier_features(other, self.info) | kept | timing

    def recode(self, split: Split, changed: SeriesManifest, path: Path) -> None:
        assert isinstance(split, WindowSplit)
        if len(split):
            rows = recoded(split.array("features"), self.info.features, changed.features, None, path)
            split.features = feature_windows(rows, split.starts, changed)

    def encoding(self) -> Encoding[SeriesManifest]:
        from headrace.kinds.series.encoding import SeriesEncoding

        return SeriesEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        inputs = zip(describe_inputs(self.info, []), self.info.features, strict=True)
        return [tensor.model_copy(update={"shape": [None, self.info.rows_of(feature)]}) for tensor, feature in inputs]

    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.info.raw_names, *(column.name for column in self.info.time)]))

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        assert isinstance(split, WindowSplit)
        return split_windows(split, self.info)

    def feed(self, data: Any) -> Iterator[Batch]:
        rows = read_rows(data, self.info)
        check_windows(rows.extents, self.info)
        yield from row_batches(rows, self.info)

    def future(self, model: Predictor, data: Any) -> Iterator[pl.DataFrame]:
        if isinstance(data, Request) and holds_windows(data, self.info):
            raise HeadraceError("`future` takes rows. An example of lists gets the forecast that follows it anyway.")
        return future_rows(model, data, self.info)

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        source = TableSource(request.data, request.encoding, request.skip, engine=output.engine, keep=request.keep)
        write = write_future if future else write_forecasts
        write(model, self.info, source, output)

    def _in_row_order(self, model: Predictor, data: Any, rows: int) -> Outputs:
        """Return the forecast that follows each row of the data, or NaN where its past is too short."""
        outputs: Outputs = {}
        for batch in model.predict_batches(self.feed(data)):
            last_rows = batch.pop("last_row")
            for name, values in batch.items():
                if name not in outputs:
                    outputs[name] = np.full((rows, *values.shape[1:]), np.nan)
                outputs[name][last_rows] = values
        return outputs

    @property
    def most_in_a_batch(self) -> int:
        return windows_in_a_batch(self.info)

    def fields(self) -> list[TensorInfo]:
        return describe_fields(self.info.raw_columns, self.info)

    def request_batches(self, request: Request) -> Iterator[Batch]:
        return sent_windows(request, self.info)

    def looks_back(self, request: Request) -> bool:
        return not holds_windows(request, self.info)

    def answer(self, model: Predictor, request: Request) -> Outputs:
        if self.looks_back(request):
            return self._in_row_order(model, request, request.size)
        return super().answer(model, request)

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        assert isinstance(split, WindowSplit)
        return Forecast(self.info, split, batches)

    def figures(self, outcome: Outcome, model: Predictor) -> list[Figure]:
        assert isinstance(outcome, Forecast)
        return forecast_figures(outcome, self.info)

    def shuffled_columns(self, split: Split, chosen: np.ndarray, order: np.ndarray) -> Iterator[tuple[str, Batch]]:
        """A window gets another's whole past of a column, and of what is derived from it."""
        batches = []
        done = 0
        for batch in self.raw_batches(split):
            size = len(next(iter(batch.values())))
            inside = chosen[(chosen >= done) & (chosen < done + size)] - done
            batches.append({name: values[inside] for name, values in batch.items()})
            done += size
        plain = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        yield "", plain
        for column, inputs in self.info.inputs_by_column.items():
            yield column, plain | {name: plain[name][order] for name in inputs}
