"""From `threshold`, `positive`, `costs` and `class_weights` to a classifier's decision."""

from typing import Any

import numpy as np

from headrace.datasets.class_names import spelt_as
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, suggest
from headrace.tasks.classification.calibration import fit_calibration, log_softmax
from headrace.tasks.classification.thresholds import choose_threshold, is_goal, require_validation
from headrace.tasks.decision import Decision, DecisionSettings, Scored


def find_class(label: Label, name: str, setting: str) -> int:
    """The position of the class that a setting names, in any of its spellings."""
    names = [str(each) for each in label.classes]
    (meant,) = spelt_as([name], names)
    if meant not in names:
        raise HeadraceError(f"`{setting}` names no class '{name}'.{suggest(name, names, 'The classes')}")
    return names.index(meant)


def by_class(label: Label, given: dict[str, float], setting: str) -> np.ndarray:
    """1 for a class that is not named."""
    values = np.ones(len(label.classes))
    for name, value in given.items():
        values[find_class(label, name, setting)] = value
    return values


def class_weights(label: Label, weights: dict[str, float] | None) -> np.ndarray:
    """With a mean of 1 over the examples. Without `weights`, every class counts the same in total."""
    counts = label.sizes
    values = 1 / np.where(counts > 0, counts, 1) if weights is None else by_class(label, weights, "class_weights")
    return np.asarray(values * counts.sum() / (values @ counts))


def positive_class(label: Label, name: Any = None) -> int | None:
    """Of two classes, the one that is named, else the rarer."""
    if len(label.classes) != 2:
        return None
    return int(label.sizes[1] <= label.sizes[0]) if name is None else find_class(label, str(name), "positive")


def check(label: Label, settings: DecisionSettings, validation_examples: int) -> None:
    if len(label.classes) != 2 and (settings.threshold or settings.positive):
        raise HeadraceError(
            f"`{settings.given[0]}` is for two classes, and '{label.name}' has {len(label.classes):,}. Use `costs`."
        )
    if settings.threshold and settings.costs:
        raise HeadraceError("`costs` decides the threshold, so give either it or `threshold`.")
    require_validation(settings.threshold, validation_examples)
    positive_class(label, settings.positive)
    by_class(label, settings.costs, "costs")


def decide(label: Label, settings: DecisionSettings, scored: Scored) -> Decision:
    positive, weights = positive_class(label, settings.positive), None
    direction, shift = np.array([0.0, 1.0]) if positive is not None else np.zeros(len(label.classes)), 0.0
    if settings.class_weights != "none":  # they have added their logarithms to the logits
        weights = class_weights(label, settings.class_weights if isinstance(settings.class_weights, dict) else None)
        direction, shift = np.log(weights) - np.log(weights).mean(), -1.0
    scale, shift = fit_calibration(scored, direction, shift)
    found: dict[str, Any] = {"scale": scale, "offsets": (shift * direction).tolist() if shift else []}
    if positive is not None:
        found["positive"] = label.classes[positive]
    if settings.threshold and is_goal(settings.threshold):
        chances = np.exp(log_softmax(Decision(**found).calibrated(scored.outputs)))[:, positive]
        threshold = choose_threshold(settings.threshold, scored.labels == positive, chances, scored.weights)
        found |= {"threshold": threshold, "goal": settings.threshold}
    elif settings.threshold:
        found["threshold"] = float(settings.threshold)
    elif settings.costs:
        costs = by_class(label, settings.costs, "costs")
        found["costs"] = dict(zip(map(str, label.classes), costs.tolist(), strict=True))
        found |= {"factors": costs.tolist()} if positive is None else {"threshold": 1 - costs[positive] / costs.sum()}
    elif weights is not None:
        found["factors"] = weights.tolist()
    return Decision(**found)
