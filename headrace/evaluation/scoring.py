"""Running a model over a split, whatever the kind of data."""

from collections.abc import Iterator

import numpy as np

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError, listing
from headrace.kinds.kind import kind_of
from headrace.models.trained import TrainedModel
from headrace.tasks.decision import Decision
from headrace.tasks.metrics import Metric
from headrace.tasks.outcome import Outcome, Outputs
from headrace.training.devices import share_gpu_memory


def require_same_task(dataset: StoredDataset, model: TrainedModel) -> None:
    """Raise unless the model was made for the dataset's kind of data and task."""
    made_for = (model.info.kind, model.task)
    given = (dataset.kind, dataset.task)
    if made_for != given:
        raise HeadraceError(f"the model is for {' '.join(made_for)}, but the dataset is for {' '.join(given)}.")


def score(dataset: StoredDataset, split: Split, model: TrainedModel, rival: TrainedModel | None = None) -> Outcome:
    """Run a model over a split, and return its outcome. The model decides as it would when served.

    With a `rival`, the metrics take the rival's positive class and costs, so that the two can be compared.
    """
    require_same_task(dataset, model)
    share_gpu_memory()
    outcome = kind_of(dataset.info).outcome(split, model.classes, _predict(model, split))
    outcome.judge_by((rival or model).info.decision or Decision())
    return outcome


def _predict(model: TrainedModel, split: Split) -> Iterator[Outputs]:
    done = 0
    for batch in model.predict_batches(model.kind.raw_batches(split)):
        if not all(np.isfinite(output).all() for output in batch.values() if output.dtype.kind == "f"):
            raise HeadraceError("the model predicts NaN or infinity for some examples, so it cannot be scored.")
        done += len(next(iter(batch.values())))
        events.progress(done, len(split), "predicting")
        yield batch


def choose_metric(outcome: Outcome, name: str) -> Metric:
    """Return the metric of a name, or the primary one for "auto". Raise if it is not defined on this outcome."""
    if name == "auto":
        return outcome.primary
    defined = outcome.terms().metrics()
    if name not in defined:
        raise HeadraceError(f"there is no {name} for this task and data. There are: {listing(defined, 12)}.")
    return next(metric for metric in outcome.metrics if metric.name == name)
