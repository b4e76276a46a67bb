"""A run's metrics, and the headline among them. A run is what its `as_json` gives."""

from dataclasses import dataclass
from typing import Any

Run = dict[str, Any]


@dataclass(frozen=True)
class Headline:
    name: str
    value: float


def metrics_of(run: Run) -> dict[str, float]:
    """The pipeline's output `metrics`, and those of other steps with the step before their name."""
    main, steps = _numbers(run["outputs"].get("metrics")), _by_step(run)
    if own := next((name for name, numbers in steps.items() if numbers == main), None):
        del steps[own]
    return main | {f"{step}.{name}": value for step, numbers in steps.items() for name, value in numbers.items()}


def headline(run: Run) -> Headline | None:
    """Without an output `metrics` it is the last step's that has one, which is named unless there can be no other."""
    metrics, prefix = _numbers(run["outputs"].get("metrics")), ""
    if not metrics:
        if not (steps := _by_step(run)):
            return None
        step, metrics = steps.popitem()
        prefix = f"{step}." if steps or run["status"] != "succeeded" else ""
    # More than two classes have an AUC too, and tags have none.
    ranked = ["mean_iou", "rmse", *(["accuracy"] if "auc" in metrics and _has_many_classes(run) else [])]
    ranked += ["auc", "pr_auc", "accuracy", *(name for name in metrics if name != "loss"), "loss"]
    name = next(name for name in ranked if name in metrics)
    return Headline(prefix + name, metrics[name])


def _by_step(run: Run) -> dict[str, dict[str, float]]:
    found = {name: _numbers(step["outputs"].get("metrics")) for name, step in run["steps"].items()}
    return {name: numbers for name, numbers in found.items() if numbers}


def _numbers(metrics: Any, name: str = "") -> dict[str, float]:
    """A nested mapping's by their paths."""
    if isinstance(metrics, dict):
        parts = (_numbers(value, f"{name}.{key}" if name else key) for key, value in metrics.items())
        return {key: value for part in parts for key, value in part.items()}
    return {name or "metrics": metrics} if type(metrics) in (int, float) else {}


def _has_many_classes(run: Run) -> bool:
    """By the output `classes`, which each stock preprocess step has."""
    given = [run["outputs"], *(step["outputs"] for step in reversed(run["steps"].values()))]
    classes = next((each["classes"] for each in given if isinstance(each.get("classes"), int | list)), 0)
    return (classes if isinstance(classes, int) else len(classes)) > 2
