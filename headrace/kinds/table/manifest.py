"""What a table's dataset says of itself."""

from headrace.datasets.manifest import DatasetManifest
from headrace.formats.tables.columns import Column
from headrace.kinds.table.features import Feature
from headrace.kinds.table.reporting import CONSTANT


class TableManifest(DatasetManifest):
    features: list[Feature]
    left_out: dict[str, str]  # the reason for each column
    marked: list[str] = []  # the columns in `datasets.marks`
    repeats_apart: bool = False  # equal rows were given keys of their own

    @property
    def feature_names(self) -> list[str]:
        return [each.name for each in self.features]

    @property
    def key_columns(self) -> dict[str, Column | None]:
        """Keys also cover the columns that then turned out to be constant."""
        constant = [name for name, reason in self.left_out.items() if reason == CONSTANT]
        return dict.fromkeys(constant) | {each.name: each for each in self.features}
