"""The `evaluate` component, which scores a model on a split and writes its report."""

from typing import Literal, NamedTuple

from headrace.graph.artifacts import Dataset, Evaluation, Input, Model, Output, Report
from headrace.graph.component import component

from ..common import TENSORFLOW, slices_exist


class Evaluated(NamedTuple):
    """The values that `evaluate` returns."""

    metrics: dict[str, float]
    beats_baseline: bool


@component(preload=TENSORFLOW)
def evaluate(
    dataset: Input[Dataset],
    model: Input[Model],
    evaluation: Output[Evaluation],
    report: Output[Report],
    slices: list[str] = [],
    split: Literal["test", "validation"] = "test",
    importance: bool = True,
) -> Evaluated:
    """Score a model's SavedModel on raw examples, beside a trivial baseline.

    Args:
        dataset: What a preprocess step wrote.
        model: What train wrote.
        evaluation: Every figure with its interval in manifest.json, and predictions.csv.
        report: One HTML page that needs no network.
        slices: Columns to break the metrics down by. Numbers and dates are cut into ranges.
        split: The split to score. Choose between models on validation, and keep test for the last.
        importance: Whether to measure how much the model needs each column, by shuffling it.

    Returns:
        metrics: loss, and what fits the task of accuracy, auc, precision, recall, f1, pr_auc, cost, rmse, mae, r2,
            mase, coverage, quantile_loss, mean_iou and foreground_iou.
        beats_baseline: Whether the model's lead over the baseline is beyond noise.
    """
    from headrace.evaluation.assessment import evaluate_and_report

    result = evaluate_and_report(dataset, model, evaluation, report, slices, split, importance)
    return Evaluated(result.metrics, result.beats_baseline)


evaluate.precheck = slices_exist
