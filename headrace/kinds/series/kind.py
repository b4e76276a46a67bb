"""Time series: a window of raw rows in, the next steps out."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Split
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Batch, Identity, Kind, Predictor, PredictRequest, TensorInfo, require_unchanged
from headrace.kinds.series.forecasts import Forecast
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import ordered_rows, row_times, split_windows, window_batches
from headrace.kinds.series.windows import Windows, WindowSplit, lag_columns, window_keys
from headrace.kinds.table.decoding import decode, parse_inputs
from headrace.kinds.table.features import encode
from headrace.kinds.table.identity import row_identity
from headrace.kinds.table.kind import COLUMNS_TEMPLATE
from headrace.kinds.table.raw_input import describe_inputs, with_kept_columns
from headrace.kinds.table.reader import InputReader
from headrace.kinds.table.recoding import recoded, with_earlier_features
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
        return WindowSplit(folder, self.info)

    def named_columns(self, batch: Batch) -> pl.DataFrame:
        features, lookback = self.info.features, self.info.window.lookback
        rows = encode(features, parse_inputs(features, batch))
        return lag_columns(decode(features, rows), np.arange(0, len(rows), lookback), lookback)

    def identity_as(self, other: SeriesManifest, split: Split) -> Identity:
        """A window is known by its first forecast step: by its time where there is one."""
        assert isinstance(split, WindowSplit)
        first, rows = split.starts + split.lookback, row_identity(other, self.info, split)
        keys, time = window_keys(rows.keys, first), [each.name for each in other.time]
        if other.learnt_until is None or not set(time) <= set(self.info.columns):
            return Identity(keys, changes=rows.changes)
        return Identity(keys, learnt=row_times(other, split.rows(time))[0] <= other.learnt_until)

    def encoded_as(self, other: SeriesManifest) -> dict[str, Any]:
        require_unchanged("lookback", other.window.lookback, self.info.window.lookback)
        require_unchanged("horizon", other.window.horizon, self.info.window.horizon)
        until = self.info.learnt_until and max(self.info.learnt_until, other.learnt_until or self.info.learnt_until)
        return with_earlier_features(other, self.info) | {"window": other.window, "learnt_until": until}

    def recode(self, split: Split, changed: SeriesManifest, path: Path) -> None:
        assert isinstance(split, WindowSplit)
        if len(split):
            rows = recoded(split.array("features"), self.info.features, changed.features, None, path)
            split.features = Windows(rows, split.starts, split.lookback)

    def encoding(self) -> "Encoding[SeriesManifest]":
        from headrace.kinds.series.encoding import SeriesEncoding

        return SeriesEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        return describe_inputs(self.info, [None, self.info.window.lookback])

    def needed_columns(self) -> list[str]:
        return self.info.raw_names

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        assert isinstance(split, WindowSplit)
        return split_windows(split, self.info)

    def feed(self, data: Any) -> Iterator[Batch]:
        frame, order, starts = ordered_rows(data, self.info)
        reader, lookback = InputReader(self.info, lambda: iter([frame])), self.info.window.lookback
        arrays = reader.arrays(frame)
        reader.warn(of_drift=True)
        for batch, chosen in window_batches(arrays, starts, lookback):
            yield {**batch, "+last_row": order[chosen + lookback - 1]}

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        source = TableSource(request.data, request.encoding, request.skip)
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

    def shuffled_columns(self, split: Split, chosen: np.ndarray, order: np.ndarray) -> Iterator[tuple[str, Batch]]:
        """A window gets another's whole past of a column, and of what is derived from it."""
        pieces, done = [], 0
        for batch in self.raw_batches(split):
            size = len(next(iter(batch.values())))
            inside = chosen[(chosen >= done) & (chosen < done + size)] - done
            pieces.append({name: values[inside] for name, values in batch.items()})
            done += size
        yield "", (plain := {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]})
        for name, fed in self.info.inputs_by_column.items():
            yield name, plain | {each: plain[each][order] for each in fed}
