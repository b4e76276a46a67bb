"""What a model of another make takes and gives, and calling it accordingly."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
import tensorflow as tf

from headrace.datasets.label import Label
from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.names import find_column
from headrace.kinds.kind import Batch, Kind
from headrace.models.imported.classes import class_positions, look_up
from headrace.models.manifest import Training
from headrace.tasks.outcome import Outputs

Takes = Literal["columns", "stored"]
_NEVER = 1e-30  # a probability. Where every class had 0, there would be no answer


class Adapter(Training):
    takes: Takes = "stored"
    columns: list[str] | None = None  # which, and in what order. None is all
    gives: Literal["probabilities", "logits", "values"] = "values"
    classes: list[int] | None = None  # for each of its outputs, the position among the dataset's classes
    unseen_as_missing: bool = False  # it refuses a category that it was not fitted on
    labels: dict[str, int] | None = None  # for each label that it gives, the position among the dataset's classes
    scale: float = 1.0  # what makes logits of a decision function


@dataclass(frozen=True)
class Hints:
    """What the user has settled. The rest is found by trying the model."""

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
    scores: np.ndarray
    labels: np.ndarray | None = None  # where it chooses a class by itself
    classes: Sequence[Any] | None = None  # where it names the class of each score
    is_ordered: bool = False  # its library promises that the scores are in the order of those classes


# From named columns or stored features.
Run = Callable[[Any], Answers]


class Predictor:
    """From the kind's raw input to the task's outputs, as a stock model's SavedModel."""

    def __init__(self, run: Run, adapter: Adapter, kind: Kind[Any]) -> None:
        self._run, self._adapter, self._kind = run, adapter, kind
        self._encoding, self._inputs = kind.encoding(), kind.inputs()
        self._known = {each.name: each.vocabulary for each in getattr(kind.info, "features", ())}

    def __call__(self, batch: Batch) -> Outputs:
        answers = self.answers(batch)
        scores = network_outputs(answers.scores.astype(np.float64), self._adapter, self._kind.label)
        if self._adapter.takes == "columns":
            tensors = self._kind.task.outputs(scores)
        else:
            tensors = self._encoding.serve(tf.Module(), lambda *_, **__: scores, self._tensors(batch))
        outputs = {name: tensor.numpy() for name, tensor in sorted(tensors.items())}
        if self._kind.label.has_tags:
            outputs["label"] = np.array([each.decode() for each in outputs["label"]], object)
        elif "label" in outputs:
            classes, chosen = self._kind.label.classes, outputs["probabilities"].argmax(axis=1)
            if answers.labels is not None:  # by a threshold of its own, it need not be the likeliest
                chosen = outputs["class"] = self._positions(answers.labels.reshape(-1), answers.classes)
            outputs["label"] = np.array(classes, object if isinstance(classes[0], str) else None)[chosen]
        return outputs

    def _positions(self, labels: np.ndarray, every: Sequence[Any] | None) -> np.ndarray:
        classes = self._kind.label.classes
        if self._adapter.labels is None:  # an older model's manifest does not say
            return class_positions(labels, classes, every)
        return look_up(labels, self._adapter.labels, classes)

    def answers(self, batch: Batch) -> Answers:
        given = self.given(batch)
        try:
            return self._run(given)
        except HeadraceError:
            raise
        except Exception as error:
            raise HeadraceError(f"the model failed: {type(error).__name__}: {shorten(str(error), 400)}") from error

    def given(self, batch: Batch) -> Any:
        if self._adapter.takes == "stored":
            return self._encoding.prepare(tf.Module(), self._tensors(batch)).numpy()
        frame = self._kind.named_columns(batch)
        assert frame is not None
        columns = [frame[name] for name in self._adapter.columns or frame.columns]
        if self._adapter.unseen_as_missing:
            columns = [self._without_unseen(each) for each in columns]
        return pl.DataFrame(columns)

    def _without_unseen(self, values: pl.Series) -> pl.Series:
        if not isinstance(values.dtype, pl.Enum) or values.name not in self._known:
            return values
        return values.cast(pl.String).cast(pl.Enum(sorted(self._known[values.name])), strict=False)

    def _tensors(self, batch: Batch) -> Batch:
        return {each.name: tf.constant(batch[each.name], each.dtype) for each in self._inputs}


def network_outputs(scores: Any, adapter: Adapter, label: Label) -> Any:
    """Logits in the order of the dataset's classes, or standardised values."""
    scores = tf.convert_to_tensor(scores)
    scores = scores[:, None] if scores.shape.rank == 1 else scores
    if adapter.gives == "values":
        return (scores - label.mean) / label.std
    if label.has_tags:
        if adapter.classes:
            scores = tf.gather(scores, np.argsort(adapter.classes), axis=-1)
        chances = tf.clip_by_value(scores, 0, 1)
        return tf.math.log(chances) - tf.math.log1p(-chances) if adapter.gives == "probabilities" else scores
    if scores.shape[-1] == 1:  # of the second class
        scores = tf.concat([1 - scores if adapter.gives == "probabilities" else tf.zeros_like(scores), scores], -1)
    logits = tf.math.log(tf.maximum(scores, _NEVER)) if adapter.gives == "probabilities" else scores * adapter.scale
    own = {position: at for at, position in enumerate(adapter.classes or range(len(label.classes)))}
    never = tf.fill(tf.shape(logits[..., :1]), tf.constant(-np.inf, logits.dtype))
    return tf.gather(
        tf.concat([logits, never], -1), [own.get(at, len(own)) for at in range(len(label.classes))], axis=-1
    )


def chosen_columns(names: Sequence[str], kind: Kind[Any], batch: Batch) -> list[str] | None:
    if not len(names):
        return None
    if (frame := kind.named_columns(batch)) is None:
        raise HeadraceError(f"the model takes named columns, and data of kind {kind.info.kind} has none.")
    plain = {re.sub(r"\W", "_", name): name for name in frame.columns}  # as some libraries spell them
    try:
        spelt = (name if name in frame.columns else plain.get(re.sub(r"\W", "_", name), name) for name in names)
        return [find_column(name, frame.columns, "the model's input", "the dataset") for name in spelt]
    except HeadraceError as error:
        raise HeadraceError(f"{error} Compute new columns with `derive`, or inside the model.") from None
