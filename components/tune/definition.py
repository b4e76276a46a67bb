"""The `tune` component, which searches for `train`'s best settings."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from headrace.errors import require
from headrace.graph.artifacts import Dataset, Input, Model, Output
from headrace.graph.component import component, with_fields_as_inputs
from headrace.models.settings import Settings, read_input

from ..common import TENSORFLOW, Metric
from ..train.definition import read_by_shard
from .space import Space


class Tuned(NamedTuple):
    best: dict[str, Any]
    score: float
    tried: list[dict[str, Any]]


@component(preload=TENSORFLOW, size="large")
@with_fields_as_inputs
def tune(
    dataset: Input[Dataset],
    model: Output[Model],
    space: Space = {},
    trials: Annotated[int, Field(ge=1, le=1_000)] = 20,
    metric: Metric = "auto",
    *,
    settings: Settings,
) -> Tuned:
    """Search for train's best settings with Optuna, on the validation split. The test split is never read.

    Trials that fall behind are stopped early, and a step that is killed goes on where it was.

    Args:
        dataset: What a preprocess step wrote.
        model: The best trial's model.
        space: For each of train's inputs, a list of choices or a range, as {"learning_rate": {"low": 0.001, "high":
            0.01, "log": true}, "batch_size": [64, 256]}. By default, one that suits the algorithm.
        trials: How many to run at most. No settings are tried twice.
        metric: What decides. auto is AUC, accuracy, RMSE or mean IoU, as the task suits.

    Returns:
        best: The best trial's settings.
        score: Its metric on the validation split.
        tried: Each trial's settings, state and score.
    """
    require("optuna", "`tune`")
    from .work import search

    return Tuned(*search(dataset, model, read_input("space", Space, space), trials, metric, settings.overridden()))


tune.reads_in_place = read_by_shard
