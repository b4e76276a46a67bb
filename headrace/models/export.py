"""What every stock algorithm does with a fitted model: score the validation split, weigh its parts, and export it.

A network, a forest and a blend are all given as a `Scorer`. `export` writes one as a SavedModel that takes raw input,
with its calibration and its decision built in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.kinds.encoding import Encoding
from headrace.kinds.kind import Batch, TensorInfo
from headrace.models import saved_model
from headrace.models.algorithm import Fitted, decision_settings
from headrace.models.manifest import SAVED_MODEL, SIGNATURE, Training
from headrace.models.settings import Settings
from headrace.tasks.decision import Decision, Scored
from headrace.tasks.task import Task

_BATCH_BYTES = 1 << 20
_BATCH_OUTPUTS = 100_000
_MOST_OUTPUTS = 20_000_000

_BLEND_STEPS = 40
_NEGLIGIBLE_SHARE = 0.06  # a model with no larger share is not worth its time at every prediction


@dataclass(frozen=True)
class Scorer:
    """A fitted model as TensorFlow ops, from stored examples to logits or standardised values."""

    call: Callable[[Any], Any]
    variables: dict[str, Any]  # all that it reads, under the names that they have in the SavedModel


@dataclass(frozen=True)
class Exported:
    """The outputs of a SavedModel that has been written, and the decision that is built into it."""

    outputs: list[TensorInfo]
    decision: Decision | None

    def fitted(self, training: Training, validation: dict[str, float]) -> Fitted:
        """Return what an algorithm's `fit` gives for this SavedModel."""
        more: dict[str, Any] = {"saved_model": SAVED_MODEL, "signature": SIGNATURE}
        if self.decision:
            more["decision"] = self.decision
        return Fitted(training, self.outputs, validation, more)


def export(
    scorer: Scorer, encoding: Encoding[Any], settings: Settings, validation: Callable[[], Scored], folder: Path
) -> Exported:
    """Have the task calibrate and decide, and write the SavedModel. `validation` is called if the task needs it."""
    task = encoding.kind.task
    module = tf.Module()
    events.progress(1, 1, "exporting")
    for name, variables in scorer.variables.items():
        setattr(module, name, variables)
    decision = task.decide(decision_settings(settings), validation)
    if decision:
        # A model is known by its variables, and one that decides otherwise is another model.
        module.decision = tf.Variable(decision.model_dump_json(), trainable=False)
        description = decision.in_words()
        if description:
            events.note(description)

    def model(stored: Any, training: bool) -> Any:
        scores = scorer.call(stored)
        return decision.calibrated(scores) if decision else scores

    def serve(raw: Batch) -> Batch:
        outputs = encoding.serve(module, model, raw)
        return task.decided(outputs, decision) if decision else outputs

    output_infos = saved_model.save(module, serve, encoding.kind.inputs(), folder)
    return Exported(output_infos, decision)


def score_validation(scorer: Scorer, encoding: Encoding[Any], dataset: StoredDataset) -> Scored:
    """Run `scorer` on the validation split. The result is empty if there is none."""
    split = dataset["validation"] if dataset.has("validation") else None
    if split is None or not len(split):
        return Scored(np.zeros((0, encoding.units), np.float32), np.zeros(0, np.int64), np.zeros(0))
    examples = encoding.kind.task.examples(split)
    rows = validation_rows(len(split), encoding.units)
    first_features, _ = examples.gather(rows[:1])
    batch_size = int(np.clip(_BATCH_BYTES // first_features.nbytes, 16, 2_048))
    batch_size = min(batch_size, max(16, _BATCH_OUTPUTS // encoding.units))
    outputs = []
    labels = []
    for start in range(0, len(rows), batch_size):
        features, batch_labels = examples.gather(rows[start : start + batch_size])
        outputs.append(scorer.call(tf.constant(features)).numpy())
        labels.append(batch_labels)
    weights = np.ones(len(rows)) if split.weights is None else split.weights[rows].astype(np.float64)
    return Scored(np.concatenate(outputs), np.concatenate(labels), weights / weights.mean(), split, rows)


def validation_rows(examples: int, units: int) -> np.ndarray:
    """Choose the validation examples to score: all, or an even sample of a large split with thousands of classes."""
    return np.arange(0, examples, 1 + examples * units // _MOST_OUTPUTS)


def validation_metrics(task: Task, scored: Scored) -> dict[str, float]:
    """Compute the same loss and metrics that a network's training reports for the validation split."""
    if not len(scored.labels):
        return {}
    labels = scored.labels.astype(np.int64) if scored.labels.dtype == np.int32 else scored.labels
    metrics = {"loss": task.loss(), **task.running_metrics()}
    return {
        name: float(np.average(metric(labels, scored.outputs).numpy(), weights=scored.weights))
        for name, metric in metrics.items()
    }


def mean_loss(task: Task, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the weighted mean of the task's loss for these outputs."""
    return float(np.average(task.loss()(labels, outputs).numpy(), weights=weights))


def blend_weights(outputs: list[np.ndarray], loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """Choose a weight for each model's outputs, so that the weights add up to 1 and their blend has a low `loss`.

    Each model starts with one vote, and each step gives another to the model that helps most. The weights are pulled
    towards equal shares, which matters where there are few examples to choose by.
    """
    stacked = np.stack(outputs, axis=-1)
    examples = len(outputs[0])

    def cost(votes: np.ndarray) -> float:
        shares = votes / votes.sum()
        blend = (stacked @ shares).astype(np.float32)
        misfit = examples / 2 * np.log(loss(blend) + 1e-12)
        return float(misfit - np.log(shares).sum())

    best = np.ones(len(outputs))
    if examples and len(outputs) > 1:
        tried = [best]
        for _ in range(_BLEND_STEPS):
            candidates = tried[-1] + np.eye(len(outputs))
            tried.append(min(candidates, key=cost))
        best = min(tried, key=cost)
    kept = np.where(best > _NEGLIGIBLE_SHARE * best.sum(), best, 0)
    return np.asarray(kept / kept.sum())
