"""Windows over a series' stored rows: as an array, as a split, and in chunks for streaming.

Only the rows are stored. A window is gathered from them when it is asked for.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys, mix
from headrace.kinds.kind import Arrays, ChunkLayout, ReadRows
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.table.decoding import decode
from headrace.kinds.table.features import by_feature, slot_count

_BY_ROW = ("features", "values")


class Windows:
    """Reads like an array of windows × length × ..., where a window is `length` rows from one of the `starts`.

    With `flat`, windows of one row lose the axis of their length.
    """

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
        """Return the windows at these indices, as NumPy's `take` does along the first axis."""
        return self[indices]


class _WindowsWithFuture(Windows):
    """Windows whose lookback is followed by the forecast steps. What is not known at those steps is zero."""

    def __init__(self, rows: np.ndarray, starts: np.ndarray, info: SeriesManifest) -> None:
        super().__init__(rows, starts, info.window.rows)
        self._shown = (np.arange(info.window.rows) < info.window.lookback)[:, None] | np.array(info.known_slots)

    def __getitem__(self, index: Any) -> np.ndarray:
        windows = super().__getitem__(index)
        return windows if isinstance(index, tuple) else np.where(self._shown, windows, np.float32(0))


def feature_windows(rows: np.ndarray, starts: np.ndarray, info: SeriesManifest) -> Windows:
    """Return the windows that a model takes. They include the forecast steps if any feature is known for those."""
    if info.window.known:
        return _WindowsWithFuture(rows, starts, info)
    return Windows(rows, starts, info.window.lookback)


class WindowSplit(Split):
    """A split of a series. `features` and `labels` read like arrays of windows, but only rows are stored."""

    def __init__(self, folder: Path, info: SeriesManifest) -> None:
        self.folder = folder
        self.lookback = info.window.lookback
        self.horizon = info.window.horizon
        self._info = info
        self.starts: NDArray[np.int64] = self.array("starts")
        self.features = feature_windows(self._feature_rows(), self.starts, info)
        self.labels = Windows(self.array("values")[self.lookback :], self.starts, self.horizon, flat=True)

    def rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        """Return for each window the source's row of its first forecast step."""
        return self.stored_rows(columns)[(self.starts + self.lookback).tolist(), :]

    def stored_rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        """Return all the source's rows that the split keeps. `starts` are positions among these."""
        return super().rows(columns)

    def to_polars(self) -> tuple[pl.DataFrame, Any]:
        """Return the features as `lag_columns`, and the labels. Over several steps, those have a column for each."""
        columns = lag_columns(self._info, self._feature_rows(), self.starts)
        label = self._info.label.name
        if self.horizon == 1:
            return columns, pl.Series(label, self.labels[:])
        names = [f"{label}_{step + 1}" for step in range(self.horizon)]
        return columns, pl.DataFrame(self.labels[:], names, orient="row")

    def _feature_rows(self) -> np.ndarray:
        if len(self.starts):
            return self.array("features")
        return np.zeros((0, slot_count(self._info.features)), np.float32)


class JoinedWindows(WindowSplit):
    """The test splits of a backtest's folds, for scoring them as one."""

    def __init__(self, folds: list[WindowSplit]) -> None:
        self._folds = folds
        self.folder = folds[0].folder
        self.lookback = folds[0].lookback
        self.horizon = folds[0].horizon
        self.starts = self.array("starts")
        self.labels = Windows(self.array("values")[self.lookback :], self.starts, self.horizon, flat=True)

    def array(self, name: str) -> np.ndarray:
        parts = [fold.array(name) for fold in self._folds]
        if name in ("starts", "groups"):  # each fold numbers them from 0
            rows = np.cumsum([0, *(len(fold.array("values")) for fold in self._folds)])
            parts = [part + int(before) for part, before in zip(parts, rows, strict=False)]
        return np.concatenate(parts)

    def stored_rows(self, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.concat([fold.stored_rows(columns) for fold in self._folds], how="vertical_relaxed")


def lag_columns(info: SeriesManifest, stored: np.ndarray, starts: np.ndarray) -> pl.DataFrame:
    """Return a row for each window. NAME_lag1 is a column's last value, and NAME_lead1 a known column's next."""
    lookback = info.window.lookback
    columns = []
    for feature, slots in by_feature(info.features, stored):
        offsets = {f"lag{lag}": lookback - lag for lag in range(1, lookback + 1)}
        offsets |= {f"lead{row - lookback + 1}": row for row in range(lookback, info.rows_of(feature))}
        for values in decode([feature], slots):
            columns += [values.gather(starts + row).alias(f"{values.name}_{name}") for name, row in offsets.items()]
    return pl.DataFrame(columns)


def window_starts(series: np.ndarray, length: int) -> np.ndarray:
    """Return where each window of `length` rows can start without crossing from one series into the next."""
    starts = np.arange(max(0, len(series) - length + 1))
    return starts[series[starts] == series[starts + length - 1]]  # type: ignore[no-any-return]


def last_known(windows: np.ndarray, otherwise: float) -> np.ndarray:
    """Return the last value in each window that is not NaN, or `otherwise` where all are."""
    known = ~np.isnan(windows)
    last = windows[np.arange(len(windows)), -1 - known[:, ::-1].argmax(axis=1)]
    return np.where(known.any(axis=1), last, otherwise)


def window_keys(row_keys: Keys, first: np.ndarray) -> Keys:
    """Return each window's key, made from the keys of its `first` forecast row and of the row before."""
    return np.asarray(mix(row_keys[first]) + row_keys[first - 1])


class WindowChunks(ChunkLayout):
    """How `stream` reads a series: a chunk holds some windows' starts, and the rows that those windows cover."""

    arrays = ("starts", *_BY_ROW)

    def __init__(self, info: SeriesManifest) -> None:
        self._info = info
        self._span = info.window.lookback + info.window.horizon
        self.fewest = 8 * self._span  # neighbouring chunks share a window's length of rows

    def read(self, rows: ReadRows, names: Collection[str], start: int, stop: int) -> Arrays:
        by_window = {name: rows(name, start, stop) for name in names if name not in _BY_ROW}
        starts = by_window["starts"]
        first_row = int(starts.min())
        end_row = int(starts.max()) + self._span
        by_row = {name: rows(name, first_row, end_row) for name in _BY_ROW}
        return by_window | by_row | {"starts": starts - first_row}

    def as_examples(self, arrays: Arrays) -> dict[str, Any]:
        starts = arrays["starts"]
        window = self._info.window
        return {
            "features": feature_windows(arrays["features"], starts, self._info),
            "labels": Windows(arrays["values"][window.lookback :], starts, window.horizon, flat=True),
            **{name: values for name, values in arrays.items() if name not in self.arrays},
        }
