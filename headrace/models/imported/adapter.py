"""Calling a model of another make as if it were a stock one.

An `Adapter` records what the model takes and gives, and which of the dataset's classes it means by each of its scores
and labels. An `AdaptedModel` follows that record, from the kind's raw input to the task's outputs.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing, shorten
from headrace.formats.tables.names import find_column
from headrace.kinds.kind import Batch, Kind
from headrace.models.manifest import Training
from headrace.tasks.outcome import Outputs

Takes = Literal["columns", "stored"]
_LEAST_PROBABILITY = 1e-30  # where every class had 0, there would be no answer


class Adapter(Training):
    """How to call an imported model and read its answers. A manifest keeps it in place of a record of training."""

    takes: Takes = "stored"
    columns: list[str] | None = None  # which, and in what order. None is all
    gives: Literal["probabilities", "logits", "values"] = "values"
    classes: list[int] | None = None  # for each of its outputs, the position among the dataset's classes
    unseen_as_missing: bool = False  # it refuses a category that it was not fitted on
    labels: dict[str, int] | None = None  # for each label that it gives, the position among the dataset's classes
    scale: float = 1.0  # what makes logits of a decision function


@dataclass(frozen=True)
class Hints:
    """What the user has said about a model. The rest is found by trying it."""

    columns: Sequence[str] = ()
    takes: Literal["auto", "columns", "stored"] = "auto"
    gives: Literal["auto", "probabilities", "logits"] = "auto"
    classes: Sequence[Any] = ()  # of its scores, in order
    may_differ_in_order: bool = True  # from the dataset's classes

    def __post_init__(self) -> None:
        if self.takes not in ("auto", "columns", "stored") or self.gives not in ("auto", "probabilities", "logits"):
            raise HeadraceError("`takes` is auto, columns or stored, and `gives` is auto, probabilities or logits.")


@dataclass(frozen=True)
class Answers:
    """What an imported model returns for a batch, in its own terms."""

    scores: np.ndarray
    labels: np.ndarray | None = None  # where it chooses a class by itself
    classes: Sequence[Any] | None = None  # where it names the class of each score
    is_ordered: bool = False  # its library promises that the scores are in the order of those classes


# Calls the model, on a frame of named columns or an array of stored features.
Run = Callable[[Any], Answers]


class AdaptedModel:
    """Calls an imported model as a stock SavedModel is called: with the kind's raw input, for the task's outputs."""

    def __init__(self, run: Run, adapter: Adapter, kind: Kind[Any]) -> None:
        self._run = run
        self._adapter = adapter
        self._kind = kind
        self._encoding = kind.encoding()
        self._inputs = kind.inputs()
        self._vocabularies = {feature.name: feature.vocabulary for feature in getattr(kind.info, "features", ())}

    def __call__(self, batch: Batch) -> Outputs:
        label = self._kind.label
        answers = self.answers(batch)
        scores = network_outputs(answers.scores.astype(np.float64), self._adapter, label)
        if self._adapter.takes == "columns":
            tensors = self._kind.task.outputs(scores)
        else:  # the encoding turns a network's outputs into the task's, so it gets a "network" that returns the scores
            tensors = self._encoding.serve(tf.Module(), lambda *_, **__: scores, self._tensors(batch))
        outputs = {name: tensor.numpy() for name, tensor in sorted(tensors.items())}
        if label.has_tags:
            outputs["label"] = np.array([tags.decode() for tags in outputs["label"]], object)
        elif "label" in outputs:
            if answers.labels is None:
                chosen = outputs["probabilities"].argmax(axis=1)
            else:  # with a threshold of its own, the model need not choose the likeliest class
                chosen = self._class_positions(answers.labels.reshape(-1), answers.classes)
                outputs["class"] = chosen
            dtype = object if isinstance(label.classes[0], str) else None
            outputs["label"] = np.array(label.classes, dtype)[chosen]
        return outputs

    def answers(self, batch: Batch) -> Answers:
        """Run the model on a batch of raw input, and turn any failure of its own into a HeadraceError."""
        model_input = self.model_input(batch)
        try:
            return self._run(model_input)
        except HeadraceError:
            raise
        except Exception as error:
            raise HeadraceError(f"the model failed: {type(error).__name__}: {shorten(str(error), 400)}") from error

    def model_input(self, batch: Batch) -> Any:
        """Convert a batch of raw input to what the model takes: an array of stored features, or a frame of columns."""
        if self._adapter.takes == "stored":
            return self._encoding.prepare(tf.Module(), self._tensors(batch)).numpy()
        frame = self._kind.named_columns(batch)
        assert frame is not None
        columns = [frame[name] for name in self._adapter.columns or frame.columns]
        if self._adapter.unseen_as_missing:
            columns = [self._unseen_as_missing(column) for column in columns]
        return pl.DataFrame(columns)

    def _class_positions(self, labels: np.ndarray, model_classes: Sequence[Any] | None) -> np.ndarray:
        classes = self._kind.label.classes
        if self._adapter.labels is None:  # an older model's manifest does not say
            return class_positions(labels, classes, model_classes)
        return look_up(labels, self._adapter.labels, classes)

    def _unseen_as_missing(self, column: pl.Series) -> pl.Series:
        if not isinstance(column.dtype, pl.Enum) or column.name not in self._vocabularies:
            return column
        seen = pl.Enum(sorted(self._vocabularies[column.name]))
        return column.cast(pl.String).cast(seen, strict=False)

    def _tensors(self, batch: Batch) -> Batch:
        return {spec.name: tf.constant(batch[spec.name], spec.dtype) for spec in self._inputs}


def network_outputs(scores: Any, adapter: Adapter, label: Label) -> Any:
    """Convert a model's scores to what a stock network gives: logits in the dataset's order, or standardised values."""
    scores = tf.convert_to_tensor(scores)
    if scores.shape.rank == 1:
        scores = scores[:, None]
    if adapter.gives == "values":
        return (scores - label.mean) / label.std
    if label.has_tags:
        return _tag_logits(scores, adapter)
    return _class_logits(scores, adapter, len(label.classes))


def _tag_logits(scores: Any, adapter: Adapter) -> Any:
    if adapter.classes:
        scores = tf.gather(scores, np.argsort(adapter.classes), axis=-1)
    if adapter.gives != "probabilities":
        return scores
    probabilities = tf.clip_by_value(scores, 0, 1)
    return tf.math.log(probabilities) - tf.math.log1p(-probabilities)


def _class_logits(scores: Any, adapter: Adapter, class_count: int) -> Any:
    are_probabilities = adapter.gives == "probabilities"
    if scores.shape[-1] == 1:  # a single score is that of the second class
        first_class = 1 - scores if are_probabilities else tf.zeros_like(scores)
        scores = tf.concat([first_class, scores], -1)
    logits = tf.math.log(tf.maximum(scores, _LEAST_PROBABILITY)) if are_probabilities else scores * adapter.scale

    # A class that the model has no score for reads one more column, of minus infinity.
    column_of_class = {position: column for column, position in enumerate(adapter.classes or range(class_count))}
    impossible = tf.fill(tf.shape(logits[..., :1]), tf.constant(-np.inf, logits.dtype))
    columns = [column_of_class.get(position, len(column_of_class)) for position in range(class_count)]
    return tf.gather(tf.concat([logits, impossible], -1), columns, axis=-1)


def chosen_columns(names: Sequence[str], kind: Kind[Any], batch: Batch) -> list[str] | None:
    """Find the dataset's column for each name of a model's inputs. Return None, for all, if there are no names."""
    if not len(names):
        return None
    frame = kind.named_columns(batch)
    if frame is None:
        raise HeadraceError(f"the model takes named columns, and data of kind {kind.info.kind} has none.")
    by_identifier = {_as_identifier(column): column for column in frame.columns}
    columns = []
    for name in names:
        column = name if name in frame.columns else by_identifier.get(_as_identifier(name), name)
        try:
            columns.append(find_column(column, frame.columns, "the model's input", "the dataset"))
        except HeadraceError as error:
            raise HeadraceError(f"{error} Compute new columns with `derive`, or inside the model.") from None
    return columns


def _as_identifier(name: str) -> str:
    """Spell a column's name as some libraries do, with underscores for spaces and punctuation."""
    return re.sub(r"\W", "_", name)


def class_positions(values: Any, classes: list[Any], model_classes: Sequence[Any] | None = None) -> np.ndarray:
    """Return the position among `classes` of each value, which is a class's name or else already its position.

    `model_classes` has all the classes that the model can name, so that one batch is read as any other is.
    """
    if model_classes is None:
        model_classes = list(np.unique(np.asarray(values)))
    names = classes if are_names(model_classes, classes) else range(len(classes))
    return look_up(values, positions_by_name(names), classes)


def look_up(values: Any, positions: dict[str, int], classes: list[Any]) -> np.ndarray:
    """Return the position among the dataset's `classes` of each value that a model gave."""
    distinct, inverse = np.unique(np.asarray(values), return_inverse=True)
    names = [_spelling(value) for value in distinct]
    if not positions.keys() >= set(names):
        raise HeadraceError(f"the model's classes ({listing(names)}) are not the dataset's ({listing(classes)}).")
    return np.array([positions[name] for name in names])[inverse]


def positions_by_name(classes: Sequence[Any]) -> dict[str, int]:
    """Return the position of each class, by its spelling."""
    return {_spelling(name): position for position, name in enumerate(classes)}


def are_names(values: Any, classes: list[Any]) -> bool:
    """Say whether all these values are the dataset's own names for its classes."""
    return {_spelling(value) for value in values} <= {_spelling(name) for name in classes}


def _spelling(value: Any) -> str:
    """Return a class as text, in which 1.0 and 1 are the same."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return str(value)
