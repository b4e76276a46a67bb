"""What a dataset of windows says of itself."""

from headrace.datasets.manifest import Record
from headrace.formats.tables.columns import Column
from headrace.kinds.table.manifest import TableManifest


class Window(Record):
    lookback: int
    horizon: int
    typical_change: float  # of the label, from one row to the next


class SeriesManifest(TableManifest):
    window: Window
    time: list[Column]
    learnt_until: float | None = None  # the last time in the training and validation splits

    @property
    def key_columns(self) -> dict[str, Column | None]:
        return {each.name: each for each in [*self.raw_features, *self.time]}
