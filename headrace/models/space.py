"""A search space: for each of some settings, a list of choices or a range."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator

from headrace.models.settings import Settings, checked_overrides
from headrace.models.trees.arguments import main_name

_NETWORK = {
    "learning_rate": {"low": 5e-4, "high": 2e-2, "log": True},
    "weight_decay": {"low": 0.01, "high": 2.0, "log": True},
    "batch_size": [32, 64, 128, 256, 512],
}
_TREES = {
    "tree_args.learning_rate": {"low": 0.02, "high": 0.15, "log": True},
    "tree_args.num_leaves": {"low": 4, "high": 128, "log": True},
    "tree_args.min_data_in_leaf": {"low": 2, "high": 100, "log": True},
    "tree_args.feature_fraction": {"low": 0.2, "high": 1.0},
    "tree_args.lambda_l2": {"low": 0.01, "high": 30.0, "log": True},
    "tree_args.extra_trees": [False, True],
}
_DEFAULTS: dict[str, dict[str, Any]] = {"network": _NETWORK, "trees": _TREES, "auto": _NETWORK | _TREES}
_MAPPINGS = ("model_args", "tree_args", "class_weights", "costs")


def default_space(settings: Settings) -> dict[str, Any]:
    """Without what the user has set."""
    space = dict(_DEFAULTS.get(settings.algorithm, {}))
    given = [*settings.changed(tuple(_NETWORK)), *(f"tree_args.{name}" for name in settings.tree_args)]
    given += [] if settings.optimizer == "adamw" else ["weight_decay"]
    return {name: each for name, each in space.items() if name not in given}


def with_point(settings: Settings, point: dict[str, Any]) -> Settings:
    """A name such as tree_args.num_leaves is one key of a mapping."""
    changes: dict[str, Any] = {}
    for name, value in point.items():
        setting, _, key = name.partition(".")
        if key and setting in _MAPPINGS:
            key = main_name(key) if setting == "tree_args" else key
            before = changes.get(setting, getattr(settings, setting))
            changes[setting] = (before if isinstance(before, dict) else {}) | {key: value}
        else:
            changes[name] = value
    return replace(settings, **checked_overrides(changes))


def _checked(space: dict[str, Any]) -> dict[str, Any]:
    checked = {name: _dimension(name, each) for name, each in space.items()}
    for name, each in checked.items():
        for value in each if isinstance(each, list) else (each["low"], each["high"]):
            with_point(Settings(), {name: value})
    return checked


def is_whole(name: str, span: dict[str, Any]) -> bool:
    """Whether a range is of whole numbers: a weight decay from 0 to 1 is not."""
    if not all(isinstance(span.get(end, 1), int) for end in ("low", "high", "step")):
        return False
    try:
        with_point(Settings(), {name: span["low"] + 0.5})
    except ValueError:
        return True
    return name.startswith("model_args.")  # their types are unknown, so the ends decide


def _dimension(name: str, given: Any) -> list[Any] | dict[str, Any]:
    if isinstance(given, list) and given:
        return given
    if not isinstance(given, dict) or not {"low", "high"} <= given.keys() <= {"low", "high", "log", "step"}:
        raise ValueError(f"must give {name} a list of choices, or a range with low and high, and perhaps log or step")
    low, high, step = given["low"], given["high"], given.get("step", 1)
    if any(type(each) not in (int, float) for each in (low, high, step)) or not low < high or step <= 0:
        raise ValueError(f"must give {name} numbers, with low below high")
    if given.get("log") and (low <= 0 or "step" in given):
        raise ValueError(f"must give {name} a low above 0 and no step, since its range is logarithmic")
    return dict(given)


Space = Annotated[dict[str, Any], AfterValidator(_checked)]
