"""The figures of an evaluation, as its manifest holds them."""

from typing import Any

import numpy as np

from headrace import events
from headrace.evaluation.bootstrap import LEVEL, RESAMPLES, Bootstrap, gain
from headrace.evaluation.outcomes import ALL, Chosen, Outcome
from headrace.evaluation.scores import LABELS
from headrace.evaluation.slices import slices_of


def assess(outcome: Outcome, slice_columns: list[str]) -> dict[str, Any]:
    overall = _figures(outcome, ALL, len(outcome.split))
    columns = outcome.split.rows(slice_columns).get_columns() if slice_columns else []
    slices = {
        values.name: [{"value": name, **_figures(outcome, chosen, len(chosen))} for name, chosen in slices_of(values)]
        for values in columns
    }
    found = {
        "primary_metric": outcome.primary,
        "baseline_name": outcome.baseline_name,
        **overall,
        "bootstrap": {"resamples": RESAMPLES, "level": LEVEL, "grouped": outcome.groups is not None},
        "by_class": outcome.by_class(),
        "slices": slices,
        **outcome.details(),
    }
    _warn_of_weakness(found)
    return found


def _figures(outcome: Outcome, chosen: Chosen, examples: int) -> dict[str, Any]:
    groups = None if outcome.groups is None else outcome.groups[chosen]
    # One group says nothing of how groups vary; its examples still say how sure its own figure is.
    bootstrap = Bootstrap(examples, groups if groups is not None and len(np.unique(groups)) > 1 else None)
    model, baseline = outcome.terms(chosen), outcome.baseline_terms(chosen)
    metrics, trivial, samples = model.metrics(), baseline.metrics(), bootstrap.samples(model)
    figures: dict[str, Any] = {
        "examples": examples,
        "metrics": metrics,
        "intervals": {name: bootstrap.interval(samples[name]) for name in metrics},
        "baseline": trivial,
    }
    if chosen is ALL:
        name = outcome.primary
        lead = bootstrap.interval(gain(name, samples[name], bootstrap.samples(baseline)[name]))
        figures |= {"lead_interval": lead, "beats_baseline": bool(lead and lead[0] > 0)}
    return figures


def _warn_of_weakness(found: dict[str, Any]) -> None:
    name, metrics, baseline = found["primary_metric"], found["metrics"], found["baseline"]
    if not found["beats_baseline"]:
        ahead = gain(name, metrics[name], baseline[name]) > 0
        events.warn(
            f"THE MODEL DOES NOT BEAT THE TRIVIAL BASELINE ({found['baseline_name']}): {LABELS[name]} "
            f"{metrics[name]:.4g} against {baseline[name]:.4g}" + (", a lead that chance could give." if ahead else ".")
        )
    elif name == "auc" and metrics["accuracy"] <= baseline["accuracy"]:
        events.warn(
            f"the model ranks better than chance, but its accuracy of {metrics['accuracy']:.4g} does not beat the "
            f"baseline's {baseline['accuracy']:.4g}. Use its probabilities with a threshold of your own."
        )
