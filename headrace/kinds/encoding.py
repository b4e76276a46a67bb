"""The `Encoding` protocol, a kind's TensorFlow half.

The path of an example: raw input → `prepare` → stored form → `encode` → network → the task's outputs.
This module imports no TensorFlow; only the subclasses do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from headrace.datasets.dataset import Examples, Split
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.moments import Scaling
from headrace.errors import HeadraceError
from headrace.tasks.task import Task

Info = TypeVar("Info", bound=DatasetManifest)
Info_co = TypeVar("Info_co", bound=DatasetManifest, covariant=True)

# (features, labels, random numbers for each example) -> (features, labels)
Augment = Callable[[Any, Any, Any], tuple[Any, Any]]

MAX_TREE_CODES = 1_024
MODEL_FN = "model_fn"  # the architecture of a user's own network
_FEW_TO_JUDGE_BY = 200


@dataclass(frozen=True)
class Defaults:
    """Training settings for what the user leaves open. Each is an input of `train`."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    patience: int = 10


@dataclass(frozen=True)
class NetworkConfig:
    """What a network is built from and trained with, in plain values. Its checkpoints and its model store it.

    An encoding chooses one from the data, and then builds from it alone. So what is chosen can change, and a stored
    network is still built as it was. A network with other layers needs a new architecture, or a new field.

    Attributes:
        architecture: The name of one of the kind's stock networks, or `MODEL_FN`.
        sized_for: The number of training examples, which decides how finely a table's numbers are encoded.
        defaults: The training settings for what the user leaves open.
        widths: The units or channels of the main hidden layers.
        members: For an ensemble, the length of an axis that its outputs have after the batch's. Otherwise 0.
        label_smoothing: The share of each label that the loss spreads over all classes.
        augmentation: How strongly training examples are varied, by the kind's own names.
        unvaried_share: The share of the epochs, at the end, that are not augmented.
    """

    architecture: str
    sized_for: int
    defaults: Defaults
    widths: list[int] = field(default_factory=list)
    members: int = 0
    label_smoothing: float = 0.0
    augmentation: dict[str, float] = field(default_factory=dict)
    unvaried_share: float = 0.0


@dataclass(frozen=True)
class TreeInput:
    """The columns that trees split on, and how their outputs become the model's."""

    columns: Any  # float32, batch × columns, with NaN where a number is missing
    start: Any = None  # batch × 1: what the trees' outputs are added to
    categorical: tuple[int, ...] = ()  # the columns that hold codes, from 0 and below `MAX_TREE_CODES`
    scale: Any = None  # batch × 1: what the trees' outputs are first multiplied by


def batch_for(examples: int, smallest: int, largest: int) -> int:
    """Choose a batch size for about a hundred steps an epoch, within sizes that train well."""
    return int(np.clip(2 ** np.round(np.log2(examples / 100)), smallest, largest))


def epochs_for(examples: int, budget: int, fewest: int, most: int) -> int:
    """Choose enough epochs to see about `budget` examples."""
    return int(np.clip(round(budget / examples), fewest, most))


def standardise(values: Any, fitted: Scaling) -> Any:
    """Subtract each channel's mean from a tensor of floats, and divide by the channel's spread."""
    # Repeated along a whole row: broadcasting over a last axis of three channels is several times slower.
    row = values.shape[-2:] if len(values.shape) == 4 else values.shape[-1:]
    mean = np.broadcast_to(np.array(fitted.mean, np.float32), row).copy()
    std = np.broadcast_to(np.array(fitted.std, np.float32), row).copy()
    return (values - mean) * (1 / std)


class EncodedKind(Protocol[Info_co]):
    """A kind of data, as far as its encoding needs one."""

    label: Label

    @property
    def info(self) -> Info_co:
        """The dataset's manifest."""

    @property
    def task(self) -> Task:
        """The task that the label names."""

    def inputs(self) -> list[Any]:
        """Describe the model's raw inputs."""


class Encoding(ABC, Generic[Info]):
    """A kind's TensorFlow half: the way from raw input, through the stored form, to a network.

    Attributes:
        info: The dataset's manifest.
    """

    dense = False  # small dense networks are the ones that XLA speeds up on a CPU
    gains_from_bfloat16 = False  # on a CPU that has it
    on_gpu = False  # while it trains: some ops are then built in another way, to the same result
    tree_columns = "stored"  # names what `tree_input` gives. Trees can be continued only on columns of the same name
    augments = False  # whether the `augment` setting applies
    draws = 0  # the random numbers that `augmenter` needs for each example
    learns_to_encode = False  # whether `encode` holds a network, which then computes in the chosen precision

    def __init__(self, kind: EncodedKind[Info]) -> None:
        self.kind = kind
        self.label = kind.label
        self.info: Info = kind.info
        self.training_examples = kind.info.examples("train")

    @property
    def units(self) -> int:
        """The network's outputs: one for each class, or one for a number and one for each of its quantiles."""
        return len(self.label.classes) or 1 + len(self.label.quantiles)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The axes of the network's output that lie between the batch and the units."""
        return ()

    @property
    def default_patience(self) -> int:
        """The `patience` to default to. It is 0 where so few validation examples would pick an epoch by luck."""
        return 0 if self.info.examples("validation") < _FEW_TO_JUDGE_BY else 10

    @abstractmethod
    def defaults(self) -> Defaults:
        """Choose the training settings that suit the stock network on this dataset."""

    def stock_config(self) -> NetworkConfig:
        """Choose the configuration of the stock network for this dataset."""
        return NetworkConfig("stock", self.training_examples, self.defaults())

    def model_fn_defaults(self) -> Defaults:
        """Choose the training settings for a user's own network."""
        return self.defaults()

    def model_fn_config(self) -> NetworkConfig:
        """Choose the configuration of a user's own network. It has the stock network's loss and augmentation."""
        defaults = self.model_fn_defaults()
        return replace(self.stock_config(), architecture=MODEL_FN, defaults=defaults, widths=[], members=0)

    @cached_property
    def config(self) -> NetworkConfig:
        """The configuration that layers are built from. Training replaces it, to build a user's or a stored network."""
        return self.stock_config()

    @abstractmethod
    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        """Turn raw tensors into the stored form, in TensorFlow ops. Lookup tables are kept on `module`."""

    @abstractmethod
    def stored_input(self) -> Any:
        """Return a Keras Input for examples as the dataset stores them."""

    @abstractmethod
    def encode(self, stored: Any) -> Any:
        """Turn the stored form into one float tensor for a network to learn from. Use only Keras' own layers."""

    def stock_input(self, stored: Any) -> Any:
        """Return what `stock_network` is given. A user's own network is always given what `encode` returns."""
        return self.encode(stored)

    @abstractmethod
    def stock_network(self, encoded: Any, units: int) -> Any:
        """Apply Keras layers to the encoded tensor, and return `units` outputs without an activation."""

    def for_prediction(self, model: Any, augment: str) -> Any:
        """Return the trained Keras model as it is to be exported."""
        return model

    def tree_input(self, stored: Any) -> TreeInput | None:
        """Turn the stored form into columns for trees, in TensorFlow ops. Return None if trees do not suit the kind."""
        return None

    def serve(self, module: Any, model: Any, raw: dict[str, Any]) -> dict[str, Any]:
        """Compute the SavedModel's outputs from raw input."""
        return self.kind.task.outputs(model(self.prepare(module, raw), training=False))

    def named_tensors(self, stored: Any, raw: dict[str, Any], names: list[str] | None) -> list[Any]:
        """Compute the kind's `named_columns` in TensorFlow ops, for a Keras model that was fitted on them."""
        raise HeadraceError(
            f"a Keras model of {self.info.kind} must take the stored features, as `tf_dataset` has them."
        )

    @contextmanager
    def examples(self, split: Split, augment: str) -> Iterator[Examples]:
        """Open a split as the examples that training reads."""
        yield self.kind.task.examples(split)

    def encoded_input(self) -> Any:
        """Return a Keras Input for the encoded form if `examples` gives that, and None if it gives the stored form."""
        return None

    def augmenter(self, augment: str) -> Augment | None:
        """Return the function that varies a training batch under this `augment` setting, if there is one."""
        return None

    def with_backbone(self, preset: str) -> "Encoding[Info]":
        """Return an encoding on the pretrained backbone `preset`, frozen."""
        raise HeadraceError(f"`backbone` is for images, and this dataset is of {self.info.kind}.")

    def unfrozen(self) -> "Encoding[Info]":
        """Return the encoding for `finetune`, whose network ends with the variables of this one's."""
        raise HeadraceError("`finetune` trains a `backbone`, and none is given.")
