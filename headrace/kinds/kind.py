"""The `Kind` protocol, which holds all that differs between kinds of data, apart from what needs TensorFlow.

A dataset's manifest names its kind, so this is also where a stored dataset is opened.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Generic, Protocol

import numpy as np
import polars as pl
from PIL import Image

from headrace import events, migrations, plugins
from headrace.datasets.dataset import Split, StoredDataset, find_manifest, open_remote
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest, Record
from headrace.errors import HeadraceError
from headrace.formats.charts import Figure, gallery
from headrace.formats.tables.columns import UNLESS_EMPTY
from headrace.formats.tables.delimited import Skip
from headrace.formats.tables.names import clean_name
from headrace.formats.tables.output import TableOutput
from headrace.kinds.encoding import Encoding, Info
from headrace.kinds.request import Request, as_tensor
from headrace.storage.downloads import local_folder, local_path
from headrace.storage.manifest import Manifest
from headrace.storage.paths import BucketPath, as_path
from headrace.tasks.outcome import Outcome, Outputs
from headrace.tasks.task import Task

Batch = dict[str, Any]  # raw input, by name. A key such as "+file" is passed on to the outputs, without its plus
Arrays = dict[str, np.ndarray]
ReadRows = Callable[[str, int, int], np.ndarray]  # an array's name, and a range of its rows

_SHOWN_MISTAKES = 12
_OUTPUT_VALUES = 2_000_000  # the most in a batch


class TensorInfo(Record):
    """One of a model's inputs or outputs.

    Attributes:
        name: Its name in the model's signature.
        dtype: Its element type, such as `float32` or `string`.
        shape: Its shape, with the batch first and None for a size that varies.
        column: The table's column that it takes, if any.
    """

    name: str
    dtype: str
    shape: list[int | None]
    type: str = ""  # what it holds, in words
    column: str | None = None
    missing: str | None = None  # how to send a missing value
    derived: Annotated[str | None, UNLESS_EMPTY] = None  # the SQL that a SavedModel's client must compute it by


class Predictor(Protocol):
    """A model, as far as a kind needs one: it turns batches of raw input into outputs."""

    def predict_batches(self, batches: Iterable[Batch]) -> Iterator[Outputs]:
        """Yield the outputs for each batch."""


@dataclass(frozen=True)
class PredictRequest:
    """The `predict` component's inputs.

    Attributes:
        data: The `Path` of the data.
        keep: The columns to copy beside the predictions.
        encoding: The encoding of the text, if the user gave one.
        files: A folder for predictions that are files.
    """

    data: Any  # on Ray, `write_predictions` may be given a BucketPath
    keep: list[str]
    encoding: str | None
    files: Path
    skip: Skip = "headers"  # a blank row or a row of totals gets a prediction, so that none shifts


@dataclass(frozen=True)
class Identity:
    """How an earlier dataset knew some examples, so that the gate can leave out those that its model learnt from.

    Attributes:
        keys: The key that each example would have had in that dataset.
    """

    keys: Keys
    fingerprints: np.ndarray | None = None  # see `datasets.row_identity`
    fingerprint_ranges: Sequence[int] = ()  # how many values each fingerprint has, where that is not a byte's
    learnt: np.ndarray | None = None  # examples that are no later than those it learnt from, whatever their keys
    # For the examples whose keys it did not have: what has visibly changed, by its fingerprint's position or -1.
    changes: Callable[[np.ndarray], dict[int, str]] = lambda _: {}


class ChunkLayout:
    """How a kind's stored arrays make up a chunk of examples. By default, each array has a row for each example."""

    arrays: tuple[str, ...] = ("features", "labels")
    fewest = 1  # examples in a chunk

    def read(self, rows: ReadRows, names: Collection[str], start: int, stop: int) -> Arrays:
        """Read the examples from `start` to `stop`. `names` are `arrays`, and any others with a row for each."""
        return {name: rows(name, start, stop) for name in names}

    def as_examples(self, arrays: Arrays) -> dict[str, Any]:
        """Turn what `read` gave into `features` and `labels`, each with an item for each example."""
        return arrays


class Kind(ABC, Generic[Info]):
    """A kind of data, and an entry point in `headrace.kinds`.

    It is made from a dataset's manifest, which a model carries a copy of.

    Attributes:
        manifest_type: Your subclass of `DatasetManifest`.
        info: The dataset's manifest.
        label: The manifest's `Label`.
    """

    manifest_type: type[Info]
    holds_out_groups = True  # whether each group lies in one split
    has_guessable_keys = False  # whether trying would find what a key was made from
    activity = "Predicting"  # the report's title, before the label's name
    resampled = ""  # what the report's intervals resample, if neither examples nor groups
    report_template: Path | None = None  # more for the report's last section. It is given `dataset`, the manifest

    def __init__(self, info: Info) -> None:
        self.info = info
        self.label = info.label

    @cached_property
    def task(self) -> Task:
        """The task that the label names."""
        task: Task = plugins.load("tasks", self.label.task, f"the task '{self.label.task}'")(self.label)
        return task

    # The stored form

    def open_split(self, folder: Path) -> Split:
        """Open one split of a stored dataset."""
        return Split(folder)

    def chunk_layout(self) -> ChunkLayout:
        """Say how `stream` reads a chunk of a split. A kind that overrides `open_split` must override this too."""
        if type(self).open_split is not Kind.open_split:
            raise HeadraceError(
                f"`stream` does not work for data of kind {self.info.kind}, which is stored in its own way."
            )
        return ChunkLayout()

    def identity_as(self, other: Info, split: Split) -> Identity:
        """Say how the dataset `other`, which an earlier model learnt from, would have known these examples."""
        return Identity(split.array("keys"))

    def records_for_the_gate(self) -> list[str]:
        """Name the dataset's arrays that a model keeps, so that the gate can know its examples again."""
        has_groups = self.info.split.group and self.holds_out_groups
        return ["keys", "marks", "groups"] if has_groups else ["keys", "marks"]  # `marks` holds the row fingerprints

    def encoded_as(self, other: Info) -> dict[str, Any]:
        """Return the manifest's fields that change when a model of the dataset `other` goes on learning from this."""
        raise HeadraceError(f"`start_from` does not work for data of kind {self.info.kind}.")

    def recode(self, split: Split, changed: Info, path: Path) -> None:
        """Give the split the stored features of `changed`, where they differ. An array may be kept at `path`."""
        return

    @abstractmethod
    def encoding(self) -> Encoding[Any]:
        """Return the kind's `Encoding`. Import TensorFlow only in here, so that preprocessing runs without it."""

    # Raw input

    @property
    def most_in_a_batch(self) -> int:
        """The most examples in a batch of raw input, so that the probabilities of thousands of classes stay small."""
        return max(1, _OUTPUT_VALUES // max(1, len(self.label.classes)))

    @abstractmethod
    def inputs(self) -> list[TensorInfo]:
        """Describe the model's raw inputs."""

    def needed_columns(self) -> list[str]:
        """Name the columns that another dataset's kept rows must have for `raw_batches`."""
        return [clean_name(tensor.column) for tensor in self.inputs() if tensor.column]

    @abstractmethod
    def raw_batches(self, split: Split) -> Iterator[Batch]:
        """Yield a split's examples in order, as batches of raw input. A batch maps each input's name to its values."""

    @abstractmethod
    def feed(self, data: Any) -> Iterator[Batch]:
        """Yield batches of raw input, from what a user gives to a model's `predict`."""

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        """Yield the rows that the `predict` component writes."""
        if request.keep:
            raise HeadraceError(f"`keep` names columns, and data of kind {self.info.kind} has none.")
        return map(self.task.columns, model.predict_batches(self.feed(request.data)))

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        """Do the `predict` component's work. A kind that can read blocks overrides this, to use `output.engine`."""
        if not output.engine.is_local:
            events.warn(f"data of kind {self.info.kind} is not read in blocks, so this step predicts it without Ray.")
        local_request = replace(request, data=local_path(request.data))
        frames = self.future(model, local_request) if future else self.predictions(model, local_request)
        output.add(output.parts.write(0, frames))

    def future(self, model: Predictor, data: Any) -> Iterator[pl.DataFrame]:
        """Yield the rows of `predict` with `future`, for a `PredictRequest`, a `Request` or what `feed` takes."""
        raise HeadraceError(f"`future` is for a forecast, and this model is for data of kind {self.info.kind}.")

    def named_columns(self, batch: Batch) -> pl.DataFrame | None:
        """Return raw input as a split's `to_polars` gives it, for an imported model, or None if it has no columns."""
        return None

    # Requests to a server. None of these may go through `feed`, which reads a text as a path

    def fields(self) -> list[TensorInfo]:
        """Describe the fields that a request holds."""
        return self.inputs()

    def request_batches(self, request: Request) -> Iterator[Batch]:
        """Turn a request into batches of raw input."""
        return self.signature_batches(request)

    def signature_batches(self, request: Request) -> Iterator[Batch]:
        """Batch a request that holds the model's `inputs` themselves. Only types and shapes are checked."""
        tensors = {}
        for wanted in self.inputs():
            tensors[wanted.name] = as_tensor(request.field(wanted.name), wanted.name, wanted.dtype, wanted.shape)
        size = self.most_in_a_batch
        for start in range(0, request.size, size):
            yield {name: values[start : start + size] for name, values in tensors.items()}

    def plain_batch(self, request: Request) -> Batch | None:
        """Return the one batch of `request_batches` if it can be made in microseconds, and else None."""
        return None

    def decoding_bytes(self, request: Request) -> int:
        """Estimate how much memory a request's files take once decoded, if that may be far more than their size."""
        return 0

    def looks_back(self, request: Request) -> bool:
        """Tell whether an example's outputs come from earlier examples too, so that the first may have none."""
        return False

    def answer(self, model: Predictor, request: Request) -> Outputs:
        """Return the model's outputs for each of a request's examples."""
        return joined(model.predict_batches(self.request_batches(request)))

    def blank_batch(self) -> Batch:
        """Make up one example, to warm a model up with."""
        batch = {}
        for tensor in self.inputs():
            shape = [size or 1 for size in tensor.shape]
            is_text = tensor.dtype == "string"
            batch[tensor.name] = np.full(shape, "", object) if is_text else np.zeros(shape, tensor.dtype)
        return batch

    def in_batches(self, items: Iterable[Any]) -> Iterator[list[Any]]:
        """Yield the items in lists of up to `most_in_a_batch`."""
        remaining = iter(items)
        while batch := list(islice(remaining, self.most_in_a_batch)):
            yield batch

    # The report

    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        """Set a model's outputs on a split beside the truth. `classes` are the model's."""
        return self.task.outcome(split, classes, batches)

    def shuffled_columns(self, split: Split, chosen: np.ndarray, order: np.ndarray) -> Iterator[tuple[str, Batch]]:
        """Yield batches of the `chosen` examples, for measuring how much each column matters.

        The first has no name and is unchanged. Each other is named after a column, whose values are put in `order`.
        """
        return iter(())

    def file_names(self, split: Split) -> pl.Series | None:
        """Return the name of each example's file, or None if the examples are not files."""
        return None

    def picture(self, split: Split, at: int) -> Image.Image | None:
        """Draw the example at a position, for the gallery of mistakes. Only one that has a file name is asked for."""
        return None

    def figures(self, outcome: Outcome, model: Predictor) -> list[Figure]:
        """Draw the figures of the report. By default they are the outcome's, and any pictures of mistakes."""
        if self.file_names(outcome.split) is None:
            return outcome.figures()
        tiles = []
        for position, caption in outcome.mistakes(_SHOWN_MISTAKES).items():
            picture = self.picture(outcome.split, position)
            if picture:
                name = f"source row {outcome.split.source_rows[position]}"  # a file's name may be a person's
                tiles.append((picture, caption, name))
        if not tiles:
            return outcome.figures()
        return [*outcome.figures(), Figure("The worst mistakes", gallery(tiles), wide=True)]


def joined(batches: Iterable[Batch]) -> Batch:
    """Join one or more batches end to end."""
    batches = list(batches)
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def require_unchanged(what: str, then: object, now: object) -> None:
    """Refuse `start_from` if something that the model's encoding depends on differs in the new dataset."""
    if then != now:
        raise HeadraceError(f"`start_from` keeps the model's encoding, whose {what} is {then}, and here it is {now}.")


# Finding a dataset's kind


def load_dataset(path: str | os.PathLike[str] | BucketPath) -> StoredDataset:
    """Open the `dataset` output of a preprocess step. Shards in a bucket are fetched when they are first used."""
    given = as_path(path)
    folder = local_folder(given if isinstance(given, Path) else open_remote(str(given)))
    manifest = find_manifest(folder)
    # A model carries the manifest, and needs no list of thousands of shards.
    info = parse_dataset(manifest if manifest["version"] == 1 else {**manifest, "files": []})
    return StoredDataset(folder, manifest, info, kind_of(info).open_split)


def parse_dataset(manifest: Manifest) -> DatasetManifest:
    """Parse a dataset's manifest as the type that its kind declares."""
    kind_type = _kind_type(str(manifest.get("kind")))
    upgraded = migrations.upgrade_dataset(manifest)
    info: DatasetManifest = kind_type.manifest_type.parse(upgraded, "the dataset's manifest")
    return info


def kind_of(info: DatasetManifest) -> Kind[Any]:
    """Make the kind of the dataset that has this manifest."""
    return _kind_type(info.kind)(info)


def _kind_type(name: str) -> type[Kind[Any]]:
    kind_type: type[Kind[Any]] = plugins.load("kinds", name, f"data of kind '{name}'")
    return kind_type
