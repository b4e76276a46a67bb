"""The types and helpers that several stock components share. Definitions import them, so they stay light."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from headrace.errors import HeadraceError
from headrace.formats.tables.names import find_slices
from headrace.graph.values import NEVER_SHOWN
from headrace.storage.manifest import MANIFEST, read_manifest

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

# The `preload` of a component that needs TensorFlow.
TENSORFLOW = ("headrace.components.preload", "tensorflow", "keras")


class Prepared(NamedTuple):
    """The values that each preprocessing component returns."""

    shapes: dict[str, dict[str, list[int]]]
    classes: list[Any]

    @classmethod
    def of(cls, dataset: "DatasetManifest") -> "Prepared":
        """Take the values from the manifest of the dataset that was written."""
        return cls(dataset.shapes_as_json(), dataset.label.classes)


def given_data(val_data: Path | None, test_data: Path | None) -> dict[str, Path]:
    """Return the splits that the user brought, by the name of their input."""
    return {name: path for name, path in (("val_data", val_data), ("test_data", test_data)) if path}


def read_by_nodes(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """Name the inputs that Ray's nodes read in their bucket. It serves as a component's `reads_in_place`."""
    return ("data", "val_data", "test_data", "labels") if arguments["engine"] == "ray" else ()


@contextmanager
def preprocessing(engine: str, dataset: Path, shards: str | None) -> Iterator[tuple["Engine", "Destination"]]:
    """Open an engine, and yield it with the destination that it is to write a dataset to."""
    from headrace.engines.destination import Destination
    from headrace.engines.opening import open_engine

    destination = Destination.of("dataset", dataset, shards)
    with open_engine(engine, destination.folder) as running:
        yield running, destination


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, and not the secret itself.")
    return name


# An input that names the environment variable which holds a secret.
Variable = Annotated[str, NEVER_SHOWN, AfterValidator(_check_variable_name)]


def read_secret(variable: str) -> str:
    """Return the secret in an environment variable, or fail with how to set it."""
    secret = os.environ.get(variable, "").rstrip("\r\n")  # one that was stored with `echo` ends in a line break
    if not secret:
        raise HeadraceError(
            f"the variable {variable} is empty or not set. List it in the step's `secrets`, and for a local run "
            "set it in your environment."
        )
    return secret


def slices_exist(dataset: str, slices: list[str]) -> None:
    """Fail if a dataset lacks a column to slice by. As a `precheck`, it lets a local run say so before it trains."""
    if slices and Path(dataset, MANIFEST).is_file():  # one that is remote or packed is left to the step
        find_slices(slices, read_manifest(Path(dataset), "dataset")["columns"])
