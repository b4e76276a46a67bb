"""The base classes of the kinds whose examples are files: predicting them in blocks, and knowing them again."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import polars as pl

from headrace import events
from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.datasets.row_identity import name_fingerprints
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.output import PartFile, TableOutput
from headrace.kinds.encoding import Info
from headrace.kinds.files.blocks import FileReader, map_blocks, numbered_blocks
from headrace.kinds.files.listing import FileType, path_text
from headrace.kinds.kind import Identity, Kind, Predictor, PredictRequest
from headrace.kinds.symptoms import is_drift_allowed
from headrace.storage.paths import AnyPath
from headrace.tasks.outcome import Outputs

_FEWEST_TO_STOP = 10
_MOST_RESCALED = 0.9


class InputLog(Protocol):
    """A record of the inputs to predict that are unlike those of training. Each block keeps one."""

    def add(self, other: Self) -> None:
        """Take in the record of later inputs."""

    def stop_or_warn(self) -> None:
        """Tell the user, once all the inputs have been seen."""


@dataclass
class UnusualValues:
    """The `InputLog` of images and arrays. It counts the examples, and names those that the model may misread.

    Attributes:
        noun: image or array, which is also the name of the model's input.
        rescaled: The examples whose values seem to be on another scale.
        cropped: The examples of which the model sees less than half.
    """

    noun: str
    examples: int = 0
    rescaled: list[str] = field(default_factory=list)
    cropped: list[str] = field(default_factory=list)

    def add(self, other: "UnusualValues") -> None:
        """Take in the record of later inputs."""
        self.examples += other.examples
        self.rescaled += other.rescaled
        self.cropped += other.cropped

    def warn(self) -> None:
        """Warn of the unusual examples, however many they are."""
        if self.rescaled:
            events.warn(self._another_scale())
        if self.cropped:
            cropped = count(len(self.cropped), self.noun)
            events.warn(f"the model sees less than the first half of {cropped}: {listing(self.cropped, 3)}.")

    def stop_or_warn(self) -> None:
        """Stop if nearly all are on another scale, which is the fault of an export. One may be a dark frame."""
        is_general = len(self.rescaled) >= max(_FEWEST_TO_STOP, _MOST_RESCALED * self.examples)
        if is_general and not is_drift_allowed(self.noun):
            raise HeadraceError(
                f"{self._another_scale()} The predictions would be wrong. Store them as for training or, if they are "
                f"as you mean them, set `allow_drift` to {self.noun}."
            )
        self.warn()

    def _another_scale(self) -> str:
        rescaled = count(len(self.rescaled), self.noun)
        names = listing(sorted(self.rescaled), 3)
        return f"the values of {rescaled} seem to be on another scale than training's: {names}."


class FileKind(Kind[Info]):
    """A kind of data with a file for each example."""

    @property
    def name_column(self) -> str:
        """The column of a split's rows that names the files."""
        return "file"

    def file_names(self, split: Split) -> pl.Series:
        return split.rows([self.name_column]).to_series()

    def identity_as(self, other: Info, split: Split) -> Identity:
        """Know a file by its key, or by its name if its content has changed."""
        return Identity(self.keys_as(other, split), name_fingerprints(self.file_names(split)))

    def keys_as(self, other: Info, split: Split) -> Keys:
        """Return the keys that the dataset `other` would have given these examples. By default, their own."""
        return split.array("keys")

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        if future:
            self.future(model, request)  # which refuses
        self.predict_data(model, request, output)

    @abstractmethod
    def predict_data(self, model: Predictor, request: PredictRequest, output: TableOutput) -> None:
        """Find the files that the request means, and hand them to `predict_in_blocks`."""

    @abstractmethod
    def new_input_log(self) -> InputLog:
        """Return an empty record of unusual inputs."""

    def predict_in_blocks(
        self,
        output: TableOutput,
        predict: Callable[..., tuple[pl.DataFrame, InputLog]],
        listings: Iterable[Sequence[Sequence[Any] | pl.DataFrame]],
    ) -> None:
        """Write a part of the output for each block of files, and then tell the user of the unusual ones.

        Args:
            predict: Runs on the engine. It takes a `FileReader` and a block's part of each of a listing's columns, and
                returns the block's rows and its record of unusual inputs.
            listings: The files, in one or more listings. Each is some columns, with an item for each file.
        """
        parts = output.parts  # the output itself holds the engine, which work must not

        def write_part(reader: FileReader, block: tuple[Any, ...]) -> tuple[PartFile, InputLog]:
            number, *columns = block
            rows, block_log = predict(reader, *columns)
            return parts.write(number, [rows]), block_log

        log = self.new_input_log()
        blocks_before = 0
        for columns in listings:
            blocks = numbered_blocks(self.most_in_a_batch, *columns, first=blocks_before)
            for part, block_log in map_blocks(output.engine, write_part, blocks, "predicting"):
                output.add(part)
                log.add(block_log)
            blocks_before += len(blocks)
        log.stop_or_warn()

    def prediction_columns(self, outputs: Iterator[Outputs]) -> pl.DataFrame:
        """Join the outputs of a block's batches, as the task's columns."""
        return pl.concat(map(self.task.columns, outputs))


class FolderKind(FileKind[Info]):
    """A kind whose files to predict come as a folder or a glob, and not as a table that names them."""

    file_type: ClassVar[FileType]

    def predict_data(self, model: Predictor, request: PredictRequest, output: TableOutput) -> None:
        files = self.files_to_predict(request, output.engine)

        def predict(reader: FileReader, names: list[str], paths: list[AnyPath]) -> tuple[pl.DataFrame, InputLog]:
            outputs, log = self.predict_files(model, reader, paths)
            return pl.DataFrame({"file": names}).hstack(self.prediction_columns(outputs)), log

        self.predict_in_blocks(output, predict, [(list(map(path_text, files)), list(files.values()))])

    def files_to_predict(self, request: PredictRequest, engine: Engine) -> dict[Path, AnyPath]:
        """Return the request's files, by name."""
        if request.keep:
            noun = self.file_type.noun
            raise HeadraceError(f"`keep` names columns, and {noun}s have none. Each row has its file's name.")
        return self.file_type.find(request.data, engine)

    @abstractmethod
    def predict_files(
        self, model: Predictor, reader: FileReader, files: list[AnyPath]
    ) -> tuple[Iterator[Outputs], InputLog]:
        """Return the files' outputs, and a record of unusual ones that is complete once the outputs have been read."""
