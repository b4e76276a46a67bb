from typing import Any, NamedTuple

from headrace.graph.artifacts import Dataset, Evaluation, Input, Model, Output, Report
from headrace.graph.component import component

from ..common import TENSORFLOW


class Pooled(NamedTuple):
    metrics: dict[str, float]
    beats_baseline: bool
    folds: list[dict[str, Any]]


@component(preload=TENSORFLOW)
def evaluate_folds(
    datasets: list[Input[Dataset]],
    models: list[Input[Model]],
    evaluation: Output[Evaluation],
    report: Output[Report],
    model: Output[Model],
    slices: list[str] = [],
) -> Pooled:
    """Score each fold of a backtest with its own model, and pool the forecasts.

    Args:
        datasets: What preprocess_series wrote for each fold, the earliest first.
        models: What train wrote for each, in the same order.
        evaluation: The pooled figures and each fold's in manifest.json, and predictions.csv.
        report: One HTML page that needs no network.
        model: A copy of the last fold's model, which has learnt the most.
        slices: Columns to break the metrics down by. Numbers and dates are cut into ranges.

    Returns:
        metrics: As evaluate gives them, over the forecasts of all folds.
        beats_baseline: Whether the lead over the better baseline is beyond noise.
        folds: The period, the number of forecasts and the RMSE of each.
    """
    from .work import pool

    result, folds = pool(list(datasets), list(models), evaluation, report, model, slices)
    return Pooled(result.metrics, result.beats_baseline, folds)
