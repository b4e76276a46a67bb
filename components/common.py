"""Types that several components share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import Field

if TYPE_CHECKING:
    from headrace.datasets.manifest import DatasetManifest
    from headrace.engines.destination import Destination
    from headrace.engines.engine import Engine

TestSize = Annotated[float, Field(gt=0, lt=1)]
ValSize = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=8, le=2048)]
MetricName = Literal[
    "auc",
    "accuracy",
    "loss",
    "rmse",
    "mae",
    "r2",
    "mean_iou",
    "foreground_iou",
    "precision",
    "recall",
    "f1",
    "pr_auc",
    "cost",
    "mase",
]
Metric = Literal["auto", MetricName]

EngineName = Literal["local", "ray"]

TENSORFLOW = ("headrace.components.preload", "tensorflow", "keras")


class Prepared(NamedTuple):
    shapes: dict[str, dict[str, list[int]]]
    classes: list[Any]

    @classmethod
    def of(cls, dataset: "DatasetManifest") -> "Prepared":
        return cls(dataset.shapes_as_json(), dataset.label.classes)


def given_data(val_data: Path | None, test_data: Path | None) -> dict[str, Path]:
    return {name: path for name, path in (("val_data", val_data), ("test_data", test_data)) if path}


def read_by_nodes(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """A component's `reads_in_place`: on Ray, the data does not pass through the step."""
    return ("data", "val_data", "test_data", "labels") if arguments["engine"] == "ray" else ()


@contextmanager
def preprocessing(engine: str, dataset: Path, shards: str | None) -> Iterator[tuple["Engine", "Destination"]]:
    from headrace.engines.destination import Destination
    from headrace.engines.opening import open_engine

    destination = Destination.of("dataset", dataset, shards)
    with open_engine(engine, destination.folder) as running:
        yield running, destination
