"""Time series: a window of raw rows in, the next steps out."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Batch, Kind, Predictor, PredictRequest, TensorInfo
from headrace.kinds.series.forecasts import Forecast
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import ordered_rows, split_windows, window_batches
from headrace.kinds.series.windows import WindowSplit, window_keys
from headrace.kinds.table.kind import COLUMNS_TEMPLATE, row_keys_as
from headrace.kinds.table.raw_input import as_spelt_in, column_arrays, describe_inputs, with_kept_columns
from headrace.tasks.outcome import Outcome, Outputs

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding


class SeriesKind(Kind[SeriesManifest]):
    manifest_type = SeriesManifest
    holds_out_groups = False  # each series is split in time
    activity = "Forecasting"
    resampled = "runs of neighbouring windows"
    report_template = COLUMNS_TEMPLATE

    def open_split(self, folder: Path) -> Split:
        return WindowSplit(folder, self.info.window.lookback, self.info.window.horizon)

    def keys_as(self, other: SeriesManifest, split: Split) -> Keys | None:
        keys = row_keys_as(other, self.info, split)
        return None if keys is None else window_keys(keys, split.array("starts") + self.info.window.lookback)

    def encoding(self) -> "Encoding[SeriesManifest]":
        from headrace.kinds.series.encoding import SeriesEncoding

        return SeriesEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        return describe_inputs(self.info.features, [None, self.info.window.lookback])

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        assert isinstance(split, WindowSplit)
        return split_windows(split, self.info)

    def feed(self, data: Any) -> Iterator[Batch]:
        frame, order, starts = ordered_rows(data, self.info)
        features, lookback = as_spelt_in(self.info.features, frame), self.info.window.lookback
        for batch, chosen in window_batches(column_arrays(features, frame), starts, lookback):
            yield {**batch, "+last_row": order[chosen + lookback - 1]}

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        source = TableSource(request.data, request.encoding)
        return with_kept_columns(source, request.keep, self._in_row_order(model, source))

    def _in_row_order(self, model: Predictor, source: TableSource) -> Iterator[pl.DataFrame]:
        """Windows come in time order. A row with too short a past has no forecast."""
        made = [(batch["last_row"], batch["value"]) for batch in model.predict_batches(self.feed(source))]
        values = np.full((sum(batch.frame.height for batch in source.batches()), self.info.window.horizon), np.nan)
        for rows, forecasts in made:
            values[rows] = forecasts.reshape(len(rows), -1)
        yield self.task.columns({"value": values}).fill_nan(None)

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        return Forecast(self.info, split, batches)
