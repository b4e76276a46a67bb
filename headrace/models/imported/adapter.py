"""What a model of another make takes and gives, and finding that out by trying it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing, shorten
from headrace.formats.tables.names import find_column
from headrace.kinds.kind import Batch, Kind
from headrace.models.manifest import Training
from headrace.tasks.outcome import Outputs

Takes = Literal["columns", "stored"]
_IN_WORDS = {"columns": "the columns in their own units", "stored": "the dataset's stored features"}


class Adapter(Training):
    takes: Takes = "stored"
    columns: list[str] | None = None  # which, and in what order. None is all
    gives: Literal["probabilities", "logits", "values"] = "values"
    classes: list[int] | None = None  # for each of its outputs, the position among the dataset's classes
    unseen_as_missing: bool = False  # it refuses a category that it was not fitted on


@dataclass(frozen=True)
class Hints:
    """What the user has settled. The rest is found by trying the model."""

    columns: Sequence[str] = ()
    takes: Literal["auto", "columns", "stored"] = "auto"
    gives: Literal["auto", "probabilities", "logits"] = "auto"

    def __post_init__(self) -> None:
        if self.takes not in ("auto", "columns", "stored") or self.gives not in ("auto", "probabilities", "logits"):
            raise HeadraceError("`takes` is auto, columns or stored, and `gives` is auto, probabilities or logits.")


@dataclass(frozen=True)
class Answers:
    scores: np.ndarray
    labels: np.ndarray | None = None  # where it chooses a class by itself
    classes: Sequence[Any] | None = None  # where it names the class of each score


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
                chosen = outputs["class"] = class_positions(answers.labels.reshape(-1), classes, answers.classes)
            outputs["label"] = np.array(classes, object if isinstance(classes[0], str) else None)[chosen]
        return outputs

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
        chances = tf.clip_by_value(scores, 0, 1)
        return tf.math.log(chances) - tf.math.log1p(-chances) if adapter.gives == "probabilities" else scores
    if scores.shape[-1] == 1:  # of the second class
        scores = tf.concat([1 - scores if adapter.gives == "probabilities" else tf.zeros_like(scores), scores], -1)
    logits = tf.math.log(tf.maximum(scores, 0)) if adapter.gives == "probabilities" else scores
    own = {position: at for at, position in enumerate(adapter.classes or range(len(label.classes)))}
    never = tf.fill(tf.shape(logits[..., :1]), tf.constant(-np.inf, logits.dtype))
    return tf.gather(
        tf.concat([logits, never], -1), [own.get(at, len(own)) for at in range(len(label.classes))], axis=-1
    )


def class_positions(values: Any, classes: list[Any], every: Sequence[Any] | None = None) -> np.ndarray:
    """A model names classes by their values, or by the positions that a split's `labels` hold.

    `every` has all that it can name, so that one batch is read as any other is.
    """
    by_name = {_spelling(each): at for at, each in enumerate(classes)}
    by_position = {str(at): at for at in range(len(classes))}
    distinct, inverse = np.unique(np.asarray(values), return_inverse=True)
    named = {_spelling(each) for each in (distinct if every is None else every)}
    for known in (by_name, by_position):
        if named <= known.keys():
            return np.array([known[_spelling(each)] for each in distinct])[inverse]
    raise HeadraceError(f"the model's classes ({listing(sorted(named))}) are not the dataset's ({listing(classes)}).")


def _spelling(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def sample_of(dataset: StoredDataset, kind: Kind[Any]) -> tuple[Batch, np.ndarray]:
    """Some raw examples, and their stored labels."""
    split = next((dataset[name] for name in ("validation", "test") if dataset.has(name) and len(dataset[name])), None)
    if split is None:
        raise HeadraceError("the dataset has neither validation nor test examples to try the model on.")
    batch = next(kind.raw_batches(split))
    return batch, np.asarray(split.labels[: len(next(iter(batch.values())))])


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


def fit_adapter(run: Run, start: Adapter, hints: Hints, kind: Kind[Any], sample: tuple[Batch, np.ndarray]) -> Adapter:
    """A bare array of numbers may be the columns or the stored features. The model is tried on both."""
    takes = None if hints.takes == "auto" else hints.takes
    if hints.gives != "auto" and kind.label.classes:
        start = start.model_copy(update={"gives": hints.gives})
    has_columns = kind.named_columns(sample[0]) is not None
    if takes == "columns" and not has_columns:
        raise HeadraceError(f"data of kind {kind.info.kind} has no named columns, so the model must take it as stored.")
    forms: list[Takes] = ["columns", "stored"] if has_columns else ["stored"]
    tried, failures = [], []
    for form in [takes] if takes else ["columns"] if start.columns else forms:
        try:
            tried.append(_try(run, start.model_copy(update={"takes": form}), kind, *sample))
        except HeadraceError as error:
            failures.append(f"Given {_IN_WORDS[form]}, {error}")
    if not tried:
        raise HeadraceError(f"the model does not fit the dataset. {' '.join(failures)}")
    adapter = min(tried, key=lambda each: each[1])[0]
    guessed = " (found by trying it; `takes` overrides)" if len(tried) > 1 else ""
    events.note(f"the model takes {_IN_WORDS[adapter.takes]}{guessed}, and gives {adapter.gives}")
    return adapter


def _try(run: Run, adapter: Adapter, kind: Kind[Any], batch: Batch, labels: np.ndarray) -> tuple[Adapter, float]:
    """The adapter with what the model gives, and the model's loss."""
    answers, label = Predictor(run, adapter, kind).answers(batch), kind.label
    scores = np.asarray(answers.scores, np.float64)
    scores = scores[:, None] if scores.ndim == 1 else scores
    if not np.isfinite(scores).all():
        raise HeadraceError("it predicts NaN or infinity. Does it fill in missing values, which are NaN?")
    if not label.classes:
        if answers.classes is not None or scores.size != labels.size:
            raise HeadraceError(
                f"it must give {labels[0].size} number(s) for each example, as the task is {label.task}."
            )
        return adapter, float(np.abs(scores.reshape(labels.shape) - labels).mean())
    are_shares = scores.min() >= -1e-6 and scores.max() <= 1 + 1e-6
    if label.has_tags:
        if scores.shape != labels.shape:
            raise HeadraceError(f"it gives an array of shape {scores.shape}, and its tags need {labels.shape}.")
        if adapter.gives == "values":
            adapter = adapter.model_copy(update={"gives": "probabilities" if are_shares else "logits"})
        return adapter, float(np.abs(tf.sigmoid(network_outputs(scores, adapter, label)).numpy() - labels).mean())
    order = adapter.classes if answers.classes is None else class_positions(answers.classes, label.classes).tolist()
    width = len(order or label.classes)
    if scores.shape[:-1] != labels.shape or scores.shape[-1] not in (width, *([1] if width == 2 else [])):
        wanted = (len(labels), *labels.shape[1:], width)
        raise HeadraceError(f"it gives an array of shape {answers.scores.shape}, and its classes need {wanted}.")
    are_shares &= scores.shape[-1] == 1 or np.allclose(scores.sum(axis=-1), 1, atol=1e-2)
    gives = adapter.gives if adapter.gives != "values" else "probabilities" if are_shares else "logits"
    adapter = adapter.model_copy(update={"gives": gives, "classes": order})
    chances = tf.nn.softmax(network_outputs(scores, adapter, label)).numpy()
    own = np.take_along_axis(chances, np.minimum(labels, len(label.classes) - 1)[..., None].astype(int), -1)
    return adapter, float(-np.log(own.clip(1e-3)).mean())
