"""Windows over rows, gathered when asked for and never stored."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys, mix
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.table.decoding import decode
from headrace.kinds.table.features import slot_count


class Windows:
    """Reads like an array of [windows, length, ...]. With `flat`, windows of one value lose that axis."""

    def __init__(self, rows: np.ndarray, starts: np.ndarray, length: int, flat: bool = False) -> None:
        self._starts = starts
        if flat and length == 1:
            self._view = rows
        elif len(rows) < length:
            self._view = np.empty((0, length, *rows.shape[1:]), rows.dtype)
        else:
            self._view = np.moveaxis(sliding_window_view(rows, length, axis=0), -1, 1)
        self.shape = (len(starts), *self._view.shape[1:])
        self.dtype = rows.dtype

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return np.asarray(self[index[0]][(slice(None),) * np.ndim(self._starts[index[0]]) + index[1:]])
        return np.asarray(self._view[self._starts[index]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def take(self, indices: np.ndarray, axis: int = 0) -> np.ndarray:
        return self[indices]


class WindowSplit(Split):
    """A split of a series. `features` and `labels` read like arrays of windows, but only rows are stored."""

    def __init__(self, folder: Path, info: SeriesManifest) -> None:
        lookback, horizon = info.window.lookback, info.window.horizon
        self.folder, self.lookback, self.horizon, self._info = folder, lookback, horizon, info
        self.starts: NDArray[np.int64] = self.array("starts")
        rows = self.array("features") if len(self.starts) else np.zeros((0, 0), np.float32)
        self.features = Windows(rows, self.starts, lookback)
        self.labels = Windows(self.array("values")[lookback:], self.starts, horizon, flat=True)

    def rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        """For each window, the row of its first forecast step."""
        return super().rows(columns)[(self.starts + self.lookback).tolist(), :]

    def to_polars(self) -> tuple[pl.DataFrame, Any]:
        """With a longer horizon than 1, the labels are a frame with a column for each step."""
        info, labels = self._info, self.labels[:]
        rows = self.array("features") if len(self) else np.zeros((0, slot_count(info.features)), np.float32)
        names = [f"{info.label.name}_{step + 1}" for step in range(self.horizon)]
        steps = pl.DataFrame(labels, names, orient="row") if self.horizon > 1 else pl.Series(info.label.name, labels)
        return lag_columns(decode(info.features, rows), self.starts, self.lookback), steps


def lag_columns(rows: pl.DataFrame, starts: np.ndarray, lookback: int) -> pl.DataFrame:
    """A row for each window. NAME_lag1 is its last value."""
    lags = range(1, lookback + 1)
    return pl.DataFrame(
        [each.gather(starts + lookback - lag).alias(f"{each.name}_lag{lag}") for each in rows for lag in lags]
    )


def window_starts(series: np.ndarray, length: int) -> np.ndarray:
    """Where each window of `length` rows can start without crossing from one series into the next."""
    starts = np.arange(max(0, len(series) - length + 1))
    return starts[series[starts] == series[starts + length - 1]]  # type: ignore[no-any-return]


def last_known(windows: np.ndarray, otherwise: float) -> np.ndarray:
    """The last value in each window that is not NaN."""
    known = ~np.isnan(windows)
    last = windows[np.arange(len(windows)), -1 - known[:, ::-1].argmax(axis=1)]
    return np.where(known.any(axis=1), last, otherwise)


def window_keys(row_keys: Keys, first: np.ndarray) -> Keys:
    """From the row of each window's `first` forecast step, and the row before."""
    return np.asarray(mix(row_keys[first]) + row_keys[first - 1])
