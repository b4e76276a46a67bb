"""The path of an example: raw input → `prepare` → stored form → `encode` → network → outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace.data.dataset import Split
from headrace.data.target import Target
from headrace.storage.manifest import Manifest
from headrace.training.input import Examples
from headrace.training.loop import Augment

_FEW_TO_JUDGE_BY = 200


@dataclass(frozen=True)
class Defaults:
    """Settings for what the user leaves open."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    patience: int = 10


def batch_for(examples: int, smallest: int, largest: int) -> int:
    """About a hundred steps an epoch, within sizes that train well."""
    return int(np.clip(2 ** np.round(np.log2(examples / 100)), smallest, largest))


def epochs_for(examples: int, budget: int, fewest: int, most: int) -> int:
    """Enough epochs to see about `budget` examples."""
    return int(np.clip(round(budget / examples), fewest, most))


def standardise(values: Any, fitted: dict[str, Any]) -> Any:
    # Repeated along a whole row: broadcasting over a last axis of three channels is several times slower.
    row = values.shape[-2:] if len(values.shape) == 4 else values.shape[-1:]
    mean, std = (np.broadcast_to(np.array(fitted[key], np.float32), row).copy() for key in ("mean", "std"))
    return keras.ops.multiply(keras.ops.subtract(values, mean), 1 / std)


class Kind(ABC):
    """Made from a dataset's manifest alone, which a model carries a copy of."""

    dense = False  # small dense networks are the ones that XLA speeds up on a CPU
    on_gpu = False  # while it trains: some ops are then built in another way, to the same result
    label_smoothing = 0.0
    draws = 0  # the random numbers that `augmenter` needs for each example

    def __init__(self, dataset: Manifest) -> None:
        self.dataset = dataset
        self.target = Target(**dataset["target"])
        self.training_examples: int = dataset["shapes"]["train"]["features"][0]

    @property
    def units(self) -> int:
        return len(self.target.classes) or 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Between batch and units."""
        return ()

    @property
    def default_patience(self) -> int:
        """A small validation part picks an epoch by luck, so the decay is then left to run its course."""
        return 0 if self.dataset["shapes"]["validation"]["features"][0] < _FEW_TO_JUDGE_BY else 10

    @abstractmethod
    def defaults(self) -> Defaults: ...

    @abstractmethod
    def stored_input(self) -> Any:
        """A Keras Input for examples as the dataset stores them."""

    @abstractmethod
    def encode(self, stored: Any) -> Any:
        """One float tensor for a network to learn from. Only Keras' own layers may be used."""

    @abstractmethod
    def stock_network(self, encoded: Any, units: int) -> Any: ...

    @abstractmethod
    def inputs(self) -> list[dict[str, Any]]:
        """The SavedModel's inputs, as the manifest lists them: at least `name`, `dtype` and `shape`."""

    @abstractmethod
    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        """Raw tensors to the stored form, in TensorFlow ops. Lookup tables are kept on `module`."""

    @abstractmethod
    def feed(self, data: Any) -> Iterator[dict[str, Any]]:
        """Batches for the SavedModel from what a Python user has. A key such as "+file" is passed on to the outputs."""

    @abstractmethod
    def raw_batches(self, split: Split) -> Iterator[dict[str, Any]]:
        """Batches for the SavedModel that hold a split's examples, in order."""

    def augmenter(self, augment: str) -> Augment | None:
        return None

    def examples(self, split: Split) -> Examples:
        return _Standardised(split, self.target) if self.target.task == "regression" else split

    def readable(self, outputs: Any) -> Any:
        """Keras layers from the network's outputs to probabilities or original units."""
        if self.target.classes:
            return keras.layers.Softmax(name="probabilities")(outputs)
        return keras.layers.Rescaling(self.target.std, self.target.mean, name="value")(outputs)

    def serve(self, module: Any, model: Any, raw: dict[str, Any]) -> dict[str, Any]:
        """The SavedModel's outputs."""
        outputs = model(self.prepare(module, raw), training=False)
        if not self.target.classes:
            return {
                "value": tf.cast(outputs[:, 0] if self.units == 1 else outputs, tf.float64) * self.target.std
                + self.target.mean
            }
        first = self.target.classes[0]
        dtype = {bool: tf.bool, int: tf.int64, float: tf.float64, str: tf.string}[type(first)]
        label = tf.gather(tf.constant(self.target.classes, dtype), tf.argmax(outputs, axis=-1))
        return {"label": label, "probabilities": tf.nn.softmax(outputs)}


class _Standardised:
    def __init__(self, split: Split, target: Target) -> None:
        self._split = split
        self._target = target

    def __len__(self) -> int:
        return len(self._split)

    def gather(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, values = self._split.gather(indices)
        scaled = (values - self._target.mean) / self._target.std
        return features, scaled.reshape(*indices.shape, -1).astype(np.float32)
