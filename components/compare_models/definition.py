"""The `compare_models` component, which decides whether a candidate should replace the live model."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from headrace.graph.artifacts import Dataset, File, Input, Model, Output, Report
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import TENSORFLOW, Metric, MetricName, slices_exist

Size = Annotated[float, Field(ge=0)]


class Compared(NamedTuple):
    """The values that `compare_models` returns."""

    promote: bool
    reasons: list[str]
    live_version: int


@component(preload=TENSORFLOW, cache=False)
def compare_models(
    dataset: Input[Dataset],
    model: Input[Model],
    registry: Location,
    verdict: Output[File],
    report: Output[Report],
    metric: Metric = "auto",
    margin: Size | None = None,
    risk: Annotated[float, Field(ge=0.002, le=0.5)] = 0.05,
    floors: dict[Literal[MetricName, "coverage"], float] = {},
    slices: list[str] = [],
    slice_floor: float | None = None,
    slice_drop: Size | None = None,
    check_live: bool = True,
) -> Compared:
    """Decide whether a candidate should replace the live model. A refusal is a success.

    Both are scored on the same raw test examples, less any that the live model trained on. Every candidate,
    the first too, must also beat the trivial baseline beyond noise.

    Args:
        dataset: What the candidate was trained on. Its test split is used.
        model: The candidate.
        registry: Holds the live model, or nothing yet. A model's folder will also do.
        verdict: The decision with its figures, as JSON, for register_model.
        report: The same as one HTML page.
        metric: auto is AUC, accuracy, RMSE or mean IoU, as the task suits.
        margin: If given, the candidate need not be better: only, beyond noise, not worse by this much.
        risk: The most that an equally good candidate's chance of promotion may be.
        floors: The least that each named metric may be; for loss, cost, rmse and mae, the most.
        slices: Columns to break the metric down by. Slices of under 30 examples are not judged.
        slice_floor: The same limit on `metric` in every slice.
        slice_drop: How far `metric` may fall behind the live model's in any slice.
        check_live: Whether to refuse if the live model scores far below chance or far above its record, if it has a
            threshold, costs or quantiles that the candidate lacks, or if the candidate has just been rolled back.

    Returns:
        promote: Whether the candidate should go live.
        reasons: Why, or why not.
        live_version: The version compared against, or 0.
    """
    from headrace.evaluation.gate import Rules, compare

    limits = {str(name): value for name, value in floors.items()}
    rules = Rules(metric, margin, risk, limits, slices, slice_floor, slice_drop, check_live)
    decided = compare(dataset, model, registry, rules, verdict, report)
    return Compared(decided.promote, decided.reasons, decided.live_version)


compare_models.precheck = slices_exist
