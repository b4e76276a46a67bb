"""A dataset's manifest, as named fields."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from headrace.datasets.label import Label
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import UNLESS_EMPTY


class Record(BaseModel):
    """Stored JSON. Keys that it does not know are kept, and it is written again as it was read."""

    model_config = ConfigDict(extra="allow", frozen=True, validate_by_name=True, defer_build=True)

    @classmethod
    def parse(cls, content: dict[str, Any], what: str) -> Self:
        """Parse stored JSON, and say where it is damaged. `what` names it in that message."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise HeadraceError(f"{what} is damaged at '{place}': {first['msg'].lower()}.") from None

    def dump(self) -> dict[str, Any]:
        """Return the JSON that is stored."""
        return self.model_dump(by_alias=True, exclude_unset=True)


class Shapes(Record):
    """The shapes of one split's features and labels, with the number of examples first."""

    features: list[int]
    labels: list[int]


class SplitRule(Record):
    """How examples were assigned to splits.

    Attributes:
        by: What decided an example's split, such as `key` or `time`.
        group: The column whose examples stay in one split, if any.
        seed: The seed of the split.
    """

    by: str
    group: str | None = None
    id: str | None = None  # the column that keys are made from, in place of the example's content
    time: Annotated[str | None, UNLESS_EMPTY] = None  # a table's column of periods
    test_size: float | None = None
    seed: int = 0
    shuffle_training: bool = True


class DatasetManifest(Record):
    """What every dataset has. A kind adds its own fields in a subclass.

    Attributes:
        kind: The name of the kind's entry point.
        shapes: Each split's shapes, from `DatasetWriter.shapes`.
        label: What is to be predicted.
        split: How examples were assigned to splits.
        columns: The columns of the rows that are kept for slices.
        warnings: What preprocessing warned of.
    """

    kind: str
    shapes: dict[str, Shapes]
    label: Label = Field(validation_alias="target", serialization_alias="target")
    split: SplitRule
    columns: list[str]
    warnings: list[str]
    weight: Annotated[str | None, UNLESS_EMPTY] = None  # the column of sample weights

    def examples(self, split: str) -> int:
        """Return how many examples a split has."""
        return self.shapes[split].features[0]

    def shapes_as_json(self) -> dict[str, dict[str, list[int]]]:
        """Return each split's shapes as plain values."""
        return {split: shapes.dump() for split, shapes in self.shapes.items()}
