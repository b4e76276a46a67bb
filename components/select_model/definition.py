"""The `select_model` component, which picks the best of several models."""

from typing import Any, NamedTuple

from headrace.graph.artifacts import Dataset, Input, Model, Output
from headrace.graph.component import component

from ..common import TENSORFLOW, Metric


class Selected(NamedTuple):
    """The values that `select_model` returns."""

    position: int
    best: dict[str, Any]
    scores: list[float]


@component(preload=TENSORFLOW)
def select_model(
    dataset: Input[Dataset],
    models: list[Input[Model]],
    model: Output[Model],
    metric: Metric = "auto",
    settings: list[dict[str, Any]] = [],
) -> Selected:
    """Pick the best of several models on the validation split, which leaves the test split unseen.

    Args:
        dataset: What the models were trained on.
        models: The candidates, such as the output of a train step with `for_each`.
        model: A copy of the best. Of equals, the first wins.
        metric: auto is AUC, accuracy, RMSE or mean IoU, as the task suits.
        settings: What sets each candidate apart, in the same order.

    Returns:
        position: The best one's place in the list, from 0.
        best: Its settings.
        scores: Each candidate's metric.
    """
    from .work import select

    index, scores = select(dataset, list(models), model, metric, settings)
    return Selected(index, settings[index] if settings else {}, scores)
