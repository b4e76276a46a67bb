"""From whatever an algorithm has fitted to one SavedModel: raw input, the model, its calibration and its decision."""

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


@dataclass(frozen=True)
class Scorer:
    """From stored examples to logits or standardised values, in TensorFlow ops."""

    call: Callable[[Any], Any]
    variables: dict[str, Any]  # all that it reads, under the names that they have in the SavedModel


@dataclass(frozen=True)
class Exported:
    outputs: list[TensorInfo]
    decision: Decision | None

    def fitted(self, training: Training, validation: dict[str, float]) -> Fitted:
        more = {"saved_model": SAVED_MODEL, "signature": SIGNATURE, "decision": self.decision}
        return Fitted(training, self.outputs, validation, {name: each for name, each in more.items() if each})


def validation_rows(examples: int, units: int) -> np.ndarray:
    """All, but for an even part of a large split with thousands of classes."""
    return np.arange(0, examples, 1 + examples * units // _MOST_OUTPUTS)


def on_validation(scorer: Scorer, encoding: Encoding[Any], dataset: StoredDataset) -> Scored:
    if not dataset.has("validation") or not len(split := dataset["validation"]):
        return Scored(np.zeros((0, encoding.units), np.float32), np.zeros(0, np.int64), np.zeros(0))
    examples = encoding.kind.task.examples(split)
    chosen = validation_rows(len(split), encoding.units)
    size = int(np.clip(_BATCH_BYTES // examples.gather(chosen[:1])[0].nbytes, 16, 2_048))
    size = min(size, max(16, _BATCH_OUTPUTS // encoding.units))
    batches = (examples.gather(chosen[start : start + size]) for start in range(0, len(chosen), size))
    outputs, labels = zip(*((scorer.call(tf.constant(x)).numpy(), y) for x, y in batches), strict=True)
    weights = np.ones(len(chosen)) if split.weights is None else split.weights[chosen].astype(np.float64)
    return Scored(np.concatenate(outputs), np.concatenate(labels), weights / weights.mean(), split, chosen)


def mean_loss(task: Task, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.average(task.loss()(labels, outputs).numpy(), weights=weights))


def validation_figures(task: Task, scored: Scored) -> dict[str, float]:
    """As a network's training gives them."""
    if not len(scored.labels):
        return {}
    labels = scored.labels.astype(np.int64) if scored.labels.dtype == np.int32 else scored.labels
    return {
        name: float(np.average(each(labels, scored.outputs).numpy(), weights=scored.weights))
        for name, each in {"loss": task.loss(), **task.running_metrics()}.items()
    }


def export(
    scorer: Scorer, encoding: Encoding[Any], settings: Settings, validation: Callable[[], Scored], folder: Path
) -> Exported:
    task, module = encoding.kind.task, tf.Module()
    events.progress(1, 1, "exporting")
    for name, variables in scorer.variables.items():
        setattr(module, name, variables)
    if decision := task.decide(decision_settings(settings), validation):
        # A model is known by its variables, and one that decides otherwise is another model.
        module.decision = tf.Variable(decision.model_dump_json(), trainable=False)
        if words := decision.in_words():
            events.note(words)

    def model(stored: Any, training: bool) -> Any:
        return decision.calibrated(scorer.call(stored)) if decision else scorer.call(stored)

    def serve(raw: Batch) -> Batch:
        outputs = encoding.serve(module, model, raw)
        return task.decided(outputs, decision) if decision else outputs

    return Exported(saved_model.save(module, serve, encoding.kind.inputs(), folder), decision)
