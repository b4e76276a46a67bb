"""The figures of an evaluation, as its manifest holds them."""

from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.manifest import Record
from headrace.datasets.privacy import MIN_ROWS
from headrace.evaluation.bootstrap import LEVEL, RESAMPLES, Bootstrap, Interval
from headrace.evaluation.comparison import paired_lead
from headrace.evaluation.slices import slices_of
from headrace.tasks.decision import least_of
from headrace.tasks.outcome import ALL, Chosen, Outcome


class Assessment(Record):
    """A task adds its own keys, such as `confusion_matrix`."""

    primary_metric: str
    baseline_name: str
    examples: int
    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    baseline: dict[str, float]
    lead_interval: Interval | None
    beats_baseline: bool
    bootstrap: dict[str, Any]
    by_class: list[dict[str, Any]]
    slices: dict[str, list[dict[str, Any]]]


def assess(outcome: Outcome, slice_columns: list[str]) -> Assessment:
    columns = outcome.split.rows(slice_columns).get_columns() if slice_columns else []
    keys = outcome.split.array("keys") if columns and outcome.split.has("keys") else None
    slices = {
        values.name: [
            {"value": name, **_figures(outcome, chosen, len(chosen))} for name, chosen in slices_of(values, keys)
        ]
        for values in columns
    }
    found = Assessment(
        primary_metric=outcome.primary.name,
        baseline_name=outcome.baseline_name,
        **_figures(outcome, ALL, len(outcome.split)),
        bootstrap={"resamples": RESAMPLES, "level": LEVEL, "grouped": outcome.groups is not None},
        by_class=outcome.by_class(),
        slices=slices,
        **outcome.details(),
    )
    _warn_of_weakness(found, outcome)
    return found


def _figures(outcome: Outcome, chosen: Chosen, examples: int) -> dict[str, Any]:
    if chosen is not ALL and examples < MIN_ROWS:  # their figures would give their labels away
        return {"examples": examples, "metrics": {}, "intervals": {}, "baseline": {}}
    groups = None if outcome.groups is None else outcome.groups[chosen]
    # One group says nothing of how groups vary; its examples still say how sure its own figure is.
    groups = groups if groups is not None and len(np.unique(groups)) > 1 else None
    bootstrap = Bootstrap(examples, groups)
    model, baseline = outcome.terms(chosen), outcome.baseline_terms(chosen)
    metrics, trivial, samples = model.metrics(), baseline.metrics(), bootstrap.samples(model)
    figures: dict[str, Any] = {
        "examples": examples,
        "metrics": metrics,
        "intervals": {
            each.name: bootstrap.interval(each, model, samples[each.name], metrics[each.name])
            for each in outcome.metrics
            if each.name in metrics
        },
        "baseline": trivial,
    }
    if chosen is ALL:
        lead = paired_lead(outcome.primary, model, baseline, groups, 1 - LEVEL)
        ends = None if lead.low is None else (lead.low, lead.high)
        figures |= {"lead_interval": ends, "beats_baseline": lead.is_above(0)}
    return figures


def _warn_of_weakness(found: Assessment, outcome: Outcome) -> None:
    metric = outcome.primary
    own, trivial = found.metrics[metric.name], found.baseline[metric.name]
    if not found.beats_baseline:
        end = ", a lead that chance could give." if metric.gain(own, trivial) > 0 else "."
        events.warn(
            f"THE MODEL DOES NOT BEAT THE TRIVIAL BASELINE ({found.baseline_name}): {metric.title} "
            f"{own:.4g} against {trivial:.4g}{end}"
        )
    elif caveat := outcome.caveat(found.metrics, found.baseline):
        events.warn(caveat)
    for text in outcome.cautions():
        events.warn(text)
    if least := least_of(outcome.decision.goal):
        name, goal = least
        if (interval := found.intervals.get(name)) and interval[1] < goal:
            events.warn(f"the threshold was chosen for a {name} of {goal:g}, and gives {found.metrics[name]:.3g} here.")
