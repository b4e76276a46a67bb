"""The `Task` protocol: all that training, export and evaluation need to know about a sort of label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.dataset import Examples, Split
from headrace.datasets.label import Label
from headrace.errors import HeadraceError
from headrace.tasks.decision import Decision, DecisionSettings, Scored
from headrace.tasks.outcome import Outcome, Outputs

# (labels, the network's outputs) -> one number for each example
PerExample = Callable[[Any, Any], Any]


class Task(ABC):
    """A sort of label, and an entry point in `headrace.tasks`, which a dataset's label names.

    Attributes:
        label: The dataset's `Label`.
    """

    loss_name = ""  # in the report, if `loss` is among the metrics
    loss_caption = ""  # under its learning curve
    objective = ""  # what trees learn it by: softmax, sigmoid or squared_error
    takes_quantiles = False

    def __init__(self, label: Label) -> None:
        self.label = label

    def examples(self, split: Split) -> Examples:
        """Return a split's examples, with the labels in the form that the loss takes."""
        return split

    @abstractmethod
    def loss(self, smoothing: float = 0.0) -> PerExample:
        """Return a function from the labels and the network's outputs to a loss for each example."""

    def user_loss(self, checked_on: Callable[[np.ndarray], PerExample], labels: np.ndarray) -> PerExample:
        """Adapt a user's loss to the labels that `examples` gives, of which `labels` is a batch.

        `checked_on` tries the user's loss on some labels, and returns it if it works.
        """
        return checked_on(labels)

    def class_weights(self, given: dict[str, float] | None) -> np.ndarray:
        """Return each class's weight in the loss. Without `given` ones, every class counts the same in total."""
        raise HeadraceError(f"`class_weights` is for classification, and this task is {self.label.task}.")

    def running_metrics(self) -> dict[str, PerExample]:
        """Return the metrics that training shows for each epoch, beside the loss."""
        return {}

    def check_decision(self, settings: DecisionSettings, validation_examples: int) -> None:
        """Refuse, before training, the settings that `decide` could not follow."""
        if settings.given:
            raise HeadraceError(f"`{settings.given[0]}` is for classification, and this task is {self.label.task}.")

    def decide(self, settings: DecisionSettings, validation: Callable[[], Scored]) -> Decision | None:
        """Calibrate a trained model and fix how it decides, or return None if the task needs neither.

        `validation` runs the model on the validation split.
        """
        return None

    def decided(self, outputs: dict[str, Any], decision: Decision) -> dict[str, Any]:
        """Return the SavedModel's outputs, with the decision in place of the likeliest answer."""
        return outputs

    @abstractmethod
    def last_layer(self) -> Any:
        """Return a Keras layer from the network's outputs to probabilities or original units."""

    def keras_outputs(self, outputs: Any) -> Any:
        """Return what the Keras file gives, from the network's calibrated outputs."""
        return self.last_layer()(outputs)

    @abstractmethod
    def outputs(self, outputs: Any) -> dict[str, Any]:
        """Compute the SavedModel's outputs from the network's."""

    @abstractmethod
    def columns(self, batch: Outputs) -> pl.DataFrame:
        """Return what `predict` writes for a batch of the SavedModel's outputs."""

    @abstractmethod
    def outcome(self, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> Outcome:
        """Return the `Outcome` of a split, from the outputs of a model that has these classes."""
