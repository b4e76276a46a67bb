"""A chunk of a series holds the rows that its windows cover."""

from collections.abc import Collection
from typing import Any

from headrace.kinds.chunks import Arrays, ChunkLayout, ReadRows
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.windows import Windows, feature_windows

_BY_ROW = ("features", "values")


class WindowChunks(ChunkLayout):
    arrays = ("starts", *_BY_ROW)

    def __init__(self, info: SeriesManifest) -> None:
        self._info, self._span = info, info.window.lookback + info.window.horizon
        self.fewest = 8 * self._span  # neighbouring chunks share a window's length of rows

    def read(self, rows: ReadRows, names: Collection[str], start: int, stop: int) -> Arrays:
        own = {name: rows(name, start, stop) for name in names if name not in _BY_ROW}
        first, end = int(own["starts"].min()), int(own["starts"].max()) + self._span
        return own | {name: rows(name, first, end) for name in _BY_ROW} | {"starts": own["starts"] - first}

    def as_examples(self, arrays: Arrays) -> dict[str, Any]:
        starts, window = arrays["starts"], self._info.window
        return {
            "features": feature_windows(arrays["features"], starts, self._info),
            "labels": Windows(arrays["values"][window.lookback :], starts, window.horizon, flat=True),
            **{name: each for name, each in arrays.items() if name not in self.arrays},
        }
