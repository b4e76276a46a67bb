"""Artifact kinds: the files and folders that pass between steps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, TypeVar

# A component receives a plain Path; only type checkers take a kind for one.
if TYPE_CHECKING:
    _Location = Path
else:
    _Location = object


class Artifact(_Location):
    """Any file or folder. An input accepts its own kind and every subclass of it.

    Attributes:
        extension: In a subclass of your own, the extension of its files, such as `.csv`.
    """

    layout: ClassVar[Literal["file", "folder", "any"]] = "any"
    extension: ClassVar[str] = ""
    # Files with this extension, in or below the file's folder, are part of the artifact.
    companions: ClassVar[str] = ""


class Untyped(Artifact):
    """An output of an imported component, which may be given to an input of any kind."""


class Data(Artifact):
    """Raw data: a file, a folder or a glob."""


class File(Data):
    """One file."""

    layout = "file"


class Folder(Data):
    """A folder of files."""

    layout = "folder"


class ArrayManifest(File):
    """A table that names .npy files, together with all those in or below its folder."""

    companions = ".npy"


class Report(File):
    """One self-contained HTML page."""

    extension = ".html"


class Dataset(Artifact):
    """Preprocessed examples, split into train, validation and test."""

    layout = "folder"


class Model(Artifact):
    """A trained model that takes raw input."""

    layout = "folder"


class Evaluation(Artifact):
    """Metrics with intervals, and the predictions behind them."""

    layout = "folder"


_Kind = TypeVar("_Kind", bound=Artifact)

READS = "headrace:input"
WRITES = "headrace:output"

Input = Annotated[_Kind, READS]
"""`Input[KIND]` marks an argument as an artifact that the component reads. It arrives as a `pathlib.Path`."""
Output = Annotated[_Kind, WRITES]
"""`Output[KIND]` marks an argument as an artifact that the component writes. It arrives as a `pathlib.Path`."""
