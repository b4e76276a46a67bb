"""A search space: for each of some settings, a list of choices or a range."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator

from headrace.models.settings import Settings, checked_overrides, main_tree_name

_NETWORK_SPACE = {
    "learning_rate": {"low": 5e-4, "high": 2e-2, "log": True},
    "weight_decay": {"low": 0.01, "high": 2.0, "log": True},
    "batch_size": [32, 64, 128, 256, 512],
}
_TREES_SPACE = {
    "tree_args.learning_rate": {"low": 0.02, "high": 0.15, "log": True},
    "tree_args.num_leaves": {"low": 4, "high": 128, "log": True},
    "tree_args.min_data_in_leaf": {"low": 2, "high": 100, "log": True},
    "tree_args.feature_fraction": {"low": 0.2, "high": 1.0},
    "tree_args.lambda_l2": {"low": 0.01, "high": 30.0, "log": True},
    "tree_args.extra_trees": [False, True],
}
_DEFAULT_SPACES: dict[str, dict[str, Any]] = {
    "network": _NETWORK_SPACE,
    "trees": _TREES_SPACE,
    "auto": _NETWORK_SPACE | _TREES_SPACE,
}
_MAPPINGS = ("model_args", "tree_args", "class_weights", "costs")


def default_space(settings: Settings) -> dict[str, Any]:
    """Return the algorithm's usual search space, without the settings that the user has fixed."""
    fixed = settings.changed(tuple(_NETWORK_SPACE))
    fixed += [f"tree_args.{name}" for name in settings.tree_args]
    if settings.optimizer != "adamw":
        fixed.append("weight_decay")
    space = _DEFAULT_SPACES.get(settings.algorithm, {})
    return {name: dimension for name, dimension in space.items() if name not in fixed}


def with_point(settings: Settings, point: dict[str, Any]) -> Settings:
    """Apply one point of a space to the settings. A name such as tree_args.num_leaves is one key of a mapping."""
    changes: dict[str, Any] = {}
    for name, value in point.items():
        setting, _, key = name.partition(".")
        if key and setting in _MAPPINGS:
            if setting == "tree_args":
                key = main_tree_name(key)
            current = changes.get(setting, getattr(settings, setting))
            mapping = current if isinstance(current, dict) else {}
            changes[setting] = mapping | {key: value}
        else:
            changes[name] = value
    return replace(settings, **checked_overrides(changes))


def _checked_space(space: dict[str, Any]) -> dict[str, Any]:
    """Raise ValueError unless every choice, and both ends of every range, is a valid value of its setting."""
    checked = {name: _checked_dimension(name, dimension) for name, dimension in space.items()}
    for name, dimension in checked.items():
        values = dimension if isinstance(dimension, list) else [dimension["low"], dimension["high"]]
        for value in values:
            with_point(Settings(), {name: value})
    return checked


def is_whole(name: str, bounds: dict[str, Any]) -> bool:
    """Say whether a range is of whole numbers. Its ends alone do not tell: a weight decay from 0 to 1 is not."""
    if not all(isinstance(bounds.get(end, 1), int) for end in ("low", "high", "step")):
        return False
    try:
        with_point(Settings(), {name: bounds["low"] + 0.5})
    except ValueError:
        return True
    return name.startswith("model_args.")  # their types are unknown, so the ends decide


def _checked_dimension(name: str, given: Any) -> list[Any] | dict[str, Any]:
    if isinstance(given, list) and given:
        return given
    if not isinstance(given, dict) or not {"low", "high"} <= given.keys() <= {"low", "high", "log", "step"}:
        raise ValueError(f"must give {name} a list of choices, or a range with low and high, and perhaps log or step")
    low = given["low"]
    high = given["high"]
    step = given.get("step", 1)
    if any(type(number) not in (int, float) for number in (low, high, step)) or not low < high or step <= 0:
        raise ValueError(f"must give {name} numbers, with low below high")
    if given.get("log") and (low <= 0 or "step" in given):
        raise ValueError(f"must give {name} a low above 0 and no step, since its range is logarithmic")
    return dict(given)


Space = Annotated[dict[str, Any], AfterValidator(_checked_space)]
