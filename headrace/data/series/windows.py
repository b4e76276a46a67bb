"""Windows over rows, gathered when asked for and never stored."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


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


def window_starts(series: np.ndarray, length: int) -> np.ndarray:
    """Where each window of `length` rows can start without crossing from one series into the next."""
    starts = np.arange(max(0, len(series) - length + 1))
    return starts[series[starts] == series[starts + length - 1]]  # type: ignore[no-any-return]


def last_known(windows: np.ndarray, otherwise: float) -> np.ndarray:
    """The last value in each window that is not NaN."""
    known = ~np.isnan(windows)
    last = windows[np.arange(len(windows)), -1 - known[:, ::-1].argmax(axis=1)]
    return np.where(known.any(axis=1), last, otherwise)
