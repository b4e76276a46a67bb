"""The manifest of a dataset of series."""

from typing import Literal

from headrace.datasets.manifest import Record
from headrace.formats.tables.columns import Column
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.table.features import Feature, TableManifest


class WindowScale(Record):
    """A window is seen in a unit of its own, `factor` times its level or spread plus `floor`."""

    by: Literal["constant", "level", "spread", "both"]
    factor: float
    floor: float = 0.0
    wanders: bool  # its level will leave the range seen in training, so only its changes are learnt from
    units: list[float]  # the least and the most in training
    levels: list[float]


class Window(Record):
    """The shape of an example: `lookback` rows that a model sees, and `horizon` steps that it forecasts."""

    lookback: int
    horizon: int
    typical_change: float  # of the label, from one row to the next
    known: list[str] = []  # the features that are also given for the forecast steps
    scale: WindowScale

    @property
    def rows(self) -> int:
        """The number of rows that a model takes. They include the forecast steps if anything is known of those."""
        return self.lookback + self.horizon if self.known else self.lookback


class SeriesManifest(TableManifest):
    """A table's manifest, with the window and what is known of the time. The first feature is the label's past."""

    window: Window
    time: list[Column]
    learnt_until: float | None = None  # the last time in the training and validation splits
    time_parts: list[str] = []  # what each of `time` holds: see `timeline.time_parts`
    cadence: Cadence | None = None
    season: int = 1  # in steps
    distinct_times: bool = False  # whether a series has one row for each time: see `ordering.Repeats`

    @property
    def key_columns(self) -> dict[str, Column | None]:
        return {column.name: column for column in [*self.raw_features, *self.time]}

    @property
    def raw_columns(self) -> list[Column]:
        """The columns that a forecast from rows reads: the group, the time and the features."""
        group = [Column(self.split.group, "category")] if self.split.group else []
        return list({column.name: column for column in [*group, *self.time, *self.raw_features]}.values())

    @property
    def fill_lag(self) -> int:
        """How many steps back a step without a row takes its label from. With 0, gaps are not filled."""
        return self.cadence.fill_lag if self.cadence else 0

    def rows_of(self, feature: Feature) -> int:
        """Return the number of rows for which a model takes this feature."""
        return self.window.rows if feature.name in self.window.known else self.window.lookback

    @property
    def known_slots(self) -> list[bool]:
        """For each stored slot, whether it is given for the forecast steps too."""
        return [feature.name in self.window.known for feature in self.features for _ in range(feature.width)]
