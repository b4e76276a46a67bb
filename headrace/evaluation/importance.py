"""Permutation importance: how much worse a model does when one raw column's values are dealt out at random."""

from collections.abc import Iterator

import numpy as np

from headrace import events
from headrace.datasets.dataset import SampledSplit
from headrace.datasets.manifest import Record
from headrace.evaluation.bootstrap import LEVEL, Bootstrap, Interval
from headrace.kinds.kind import Batch
from headrace.models.trained import TrainedModel
from headrace.tasks.metrics import Metric, Terms
from headrace.tasks.outcome import Outcome
from headrace.tasks.task import Task

MOST_COLUMNS = 200
_PREDICTIONS = 20_000  # in all, within the next two for each column
_FEWEST, _MOST = 250, 2_000


class Importance(Record):
    column: str
    loss: float  # of the primary metric
    interval: Interval | None


def permutation_importance(outcome: Outcome, task: Task, model: TrainedModel) -> list[Importance]:
    """The most important first. A small split is gone through several times."""
    columns, examples = len(model.kind.needed_columns()), len(outcome.split)
    if columns > MOST_COLUMNS:
        events.note(f"importance is measured for up to {MOST_COLUMNS} columns, and the model has {columns:,}")
    if not 1 < columns <= MOST_COLUMNS:
        return []
    random = np.random.default_rng(0)
    chosen = np.sort(np.resize(random.permutation(examples), np.clip(_PREDICTIONS // columns, _FEWEST, _MOST)))
    sample, metric = SampledSplit(outcome.split, chosen), outcome.primary

    def terms(batch: Batch) -> Terms:
        found = task.outcome(sample, model.classes, model.predict_batches(_pieces(batch, model.kind.most_in_a_batch)))
        found.judge_by(outcome.decision)
        return found.terms()

    batches = model.kind.shuffled_columns(outcome.split, chosen, random.permutation(len(chosen)))
    if (first := next(batches, None)) is None or metric.name not in (plain := terms(first[1])).metrics():
        return []
    bootstrap = Bootstrap(len(chosen), chosen if outcome.groups is None else outcome.groups[chosen])
    value, samples, found = _value(plain, metric), bootstrap.samples(plain)[metric.name], list[Importance]()
    for name, batch in batches:
        events.progress(len(found), columns, "shuffling columns")
        shuffled = terms(batch)
        losses = metric.gain(samples, bootstrap.samples(shuffled)[metric.name])
        ends = np.nanquantile(losses, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() if bootstrap.units > 2 else None
        found.append(Importance(column=name, loss=float(metric.gain(value, _value(shuffled, metric))), interval=ends))
    return sorted(found, key=lambda each: -each.loss)


def _value(terms: Terms, metric: Metric) -> float:
    return terms.metrics()[metric.name]


def _pieces(batch: Batch, size: int) -> Iterator[Batch]:
    for start in range(0, len(next(iter(batch.values()))), size):
        yield {name: values[start : start + size] for name, values in batch.items()}
