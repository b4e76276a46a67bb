"""Turning `threshold`, `positive`, `costs` and `class_weights` into a classifier's decision.

The logits are first calibrated, so that the probabilities say how often a class is right. A threshold for a goal such
as recall>=0.9 is then chosen on those probabilities. Both use the validation split.
"""

from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.label import Label, spelt_as
from headrace.errors import HeadraceError, suggest
from headrace.tasks.classification.curves import Ranking
from headrace.tasks.decision import Decision, DecisionSettings, Scored, parse_goal


def check_settings(label: Label, settings: DecisionSettings, validation_examples: int) -> None:
    """Raise if the settings do not suit the label or each other."""
    if len(label.classes) != 2 and (settings.threshold or settings.positive):
        raise HeadraceError(
            f"`{settings.given[0]}` is for two classes, and '{label.name}' has {len(label.classes):,}. Use `costs`."
        )
    if settings.threshold and settings.costs:
        raise HeadraceError("`costs` decides the threshold, so give either it or `threshold`.")
    require_validation(settings.threshold, validation_examples)
    # Both raise if a class is unknown.
    positive_class(label, settings.positive)
    _by_class(label, settings.costs, "costs")


def decide(label: Label, settings: DecisionSettings, scored: Scored) -> Decision:
    """Calibrate a classifier on the validation split, and fix its threshold or its factors for each class."""
    positive = positive_class(label, settings.positive)
    weights = None
    if settings.class_weights != "none":
        weights = class_weights(label, settings.class_weights if isinstance(settings.class_weights, dict) else None)
    fields = _calibration(label, scored, weights)
    if positive is not None:
        fields["positive"] = label.classes[positive]

    if settings.threshold and is_goal(settings.threshold):
        logits = Decision(**fields).calibrated(scored.outputs)
        probabilities = np.exp(_log_softmax(logits))[:, positive]
        is_positive = scored.labels == positive
        fields["threshold"] = choose_threshold(settings.threshold, is_positive, probabilities, scored.weights)
        fields["goal"] = settings.threshold
    elif settings.threshold:
        fields["threshold"] = float(settings.threshold)
    elif settings.costs:
        costs = _by_class(label, settings.costs, "costs")
        fields["costs"] = dict(zip(map(str, label.classes), costs.tolist(), strict=True))
        if positive is None:
            fields["factors"] = costs.tolist()
        else:
            fields["threshold"] = 1 - costs[positive] / costs.sum()
    elif weights is not None:
        fields["factors"] = weights.tolist()
    return Decision(**fields)


def _calibration(label: Label, scored: Scored, class_weights: np.ndarray | None) -> dict[str, Any]:
    """Fit a decision's `scale` and `offsets`."""
    if class_weights is not None:  # training with them has added their logarithms to the logits
        direction = np.log(class_weights) - np.log(class_weights).mean()
        shift = -1.0
    else:
        direction = np.array([0.0, 1.0]) if len(label.classes) == 2 else np.zeros(len(label.classes))
        shift = 0.0
    scale, shift = fit_calibration(scored, direction, shift)
    return {"scale": scale, "offsets": (shift * direction).tolist() if shift else []}


# The classes that settings name


def positive_class(label: Label, name: Any = None) -> int | None:
    """Return the position of the named class, or else of the rarer one. It is None unless there are two classes."""
    if len(label.classes) != 2:
        return None
    if name is None:
        return int(label.sizes[1] <= label.sizes[0])
    return _find_class(label, str(name), "positive")


def class_weights(label: Label, weights: dict[str, float] | None) -> np.ndarray:
    """Return each class's weight, scaled to a mean of 1 over the examples.

    Without `weights`, every class counts the same in total.
    """
    counts = label.sizes
    values = 1 / np.where(counts > 0, counts, 1) if weights is None else _by_class(label, weights, "class_weights")
    return np.asarray(values * counts.sum() / (values @ counts))


def _by_class(label: Label, given: dict[str, float], setting: str) -> np.ndarray:
    """Turn a setting's numbers by class name into an array in the classes' order, with 1 for any that it omits."""
    values = np.ones(len(label.classes))
    for name, value in given.items():
        values[_find_class(label, name, setting)] = value
    return values


def _find_class(label: Label, name: str, setting: str) -> int:
    """Return the position of the class that a setting names, in any of its spellings."""
    names = [str(value) for value in label.classes]
    (meant,) = spelt_as([name], names)
    if meant not in names:
        raise HeadraceError(f"`{setting}` names no class '{name}'.{suggest(name, names, 'The classes')}")
    return names.index(meant)


# Choosing a threshold

# A threshold that just meets its goal on the validation split misses it on new data every second time. With this many
# standard errors to spare, that is one time in five.
_MARGIN = 0.84


def is_goal(threshold: str | None) -> bool:
    """Tell whether a `threshold` setting is a goal, such as f1 or recall>=0.9, and not a number."""
    return threshold == "f1" or parse_goal(threshold) is not None


def require_validation(threshold: str | None, examples: int) -> None:
    """Raise if a threshold is to be chosen for a goal, and the validation split has no examples."""
    if is_goal(threshold) and not examples:
        raise HeadraceError(
            f"a threshold for {threshold} is chosen on the validation split, and there is none. Raise `val_size`."
        )


def choose_threshold(goal: str, positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> float:
    """Return the threshold that best meets a goal on some examples, halfway between two of their probabilities."""
    if not positive @ weights:
        raise HeadraceError(f"the validation split has no positive example to choose a threshold for {goal} by.")
    ranking = Ranking(positive, probabilities, weights)
    parsed = parse_goal(goal)
    if parsed:
        metric, least = parsed
        level = _level_for(ranking, metric, least, effective_share=1 / (weights**2).mean())
    else:
        half_f1 = ranking.true_positives / (ranking.flagged + ranking.true_positives[-1])
        level = int(np.argmax(half_f1))
    lowest_in, highest_out = np.append(ranking.scores, 0)[level : level + 2].astype(np.float32)
    halfway = (lowest_in + highest_out) / 2
    return float(halfway if halfway > highest_out else lowest_in)


def _level_for(ranking: Ranking, metric: str, least: float, effective_share: float) -> int:
    """Return the level of the ranking at which the recall or the precision is at least `least`, with a margin.

    `effective_share` is how much an example says under uneven weights, against one under even weights.
    """
    if metric == "recall":
        shares = ranking.recall
        trials = ranking.true_positives[-1] * effective_share
    else:
        shares = ranking.precision
        trials = ranking.flagged * effective_share
    # Half an example more, as counts are whole: it matters for a rare class.
    enough = shares >= least + _MARGIN * np.sqrt(least * (1 - least) / trials) + 0.5 / trials
    if not enough.any():
        # With too few positives for a margin, the safest threshold finds them all.
        enough = shares >= (1 if metric == "recall" else least)
        if not enough.any():
            raise HeadraceError(
                f"no threshold gives a precision of {least:g} on the validation split: the most is {shares.max():.3g}. "
                "Ask for less, or improve the model."
            )
        events.warn(f"the validation split leaves no margin for a {metric} of {least:g}, so new data may miss it.")
    levels = np.flatnonzero(enough)
    if metric == "recall":
        return int(levels[0])
    return int(levels[np.argmax(ranking.recall[levels])])


# Calibrating

_NEWTON_STEPS = 20
_SIGNIFICANT = 3.3  # in log-likelihood: what a parameter gains by chance one time in a hundred
_MOST_VALUES = 1_000_000  # with more logits than this, only every so many examples are used
# The positions of the two parameters.
_SCALE = 0
_SHIFT = 1


def fit_calibration(scored: Scored, direction: np.ndarray, shift: float) -> tuple[float, float]:
    """Return the scale and the shift for which `scale * logits + shift * direction` is likeliest.

    Each stays at 1 or the given `shift` unless the validation split shows that to be wrong, so a small split cannot
    spoil a model that is calibrated already.
    """
    if not len(scored.labels):
        return 1.0, shift
    likelihood = _Likelihood(scored, direction, start=np.array([1.0, shift]))
    choices: list[list[int]] = [[], [_SCALE]]  # of the parameters that may move
    if direction.any():
        choices += [[_SHIFT], [_SCALE, _SHIFT]]
    fits = []
    for free in choices:
        parameters = likelihood.maximise(free)
        if parameters[_SCALE] > 0:
            fits.append((likelihood.loss(parameters) + _SIGNIFICANT * len(free), parameters))
    _, best = min(fits, key=lambda fit: fit[0])
    return float(best[_SCALE]), float(best[_SHIFT])


class _Likelihood:
    """How likely the validation labels are under a scale and a shift, with a penalty for leaving those at `start`."""

    def __init__(self, scored: Scored, direction: np.ndarray, start: np.ndarray) -> None:
        sample = slice(None, None, 1 + scored.outputs.size // _MOST_VALUES)
        self._labels = scored.labels[sample]
        self._weights = scored.weights[sample]
        self._examples = np.arange(len(self._labels))
        self._start = start
        # Classes × examples: NumPy is many times slower along a short last axis.
        logits = np.ascontiguousarray(scored.outputs[sample].T, np.float64)
        # What each parameter multiplies.
        self._inputs = np.stack([logits, np.broadcast_to(direction[:, None], logits.shape)])

    def loss(self, parameters: np.ndarray) -> float:
        """Return the negative log-likelihood, plus a penalty that keeps the scale finite if every example is right."""
        of_labels = self._log_probabilities(parameters)[self._labels, self._examples]
        penalty = ((parameters - self._start) ** 2).sum() / 2
        return float(-(self._weights * of_labels).sum() + penalty)

    def maximise(self, free: list[int]) -> np.ndarray:
        """Return the likeliest parameters by Newton's method, moving only those at the positions in `free`."""
        parameters = self._start
        if not free:
            return parameters
        for _ in range(_NEWTON_STEPS):
            step = self._newton_step(parameters, free)
            if np.abs(step).max() < 1e-4:
                break
            parameters = self._downhill(parameters, step)
        return parameters

    def _log_probabilities(self, parameters: np.ndarray) -> np.ndarray:
        logits = parameters[_SCALE] * self._inputs[_SCALE] + parameters[_SHIFT] * self._inputs[_SHIFT]
        return _log_softmax(logits, axis=0)

    def _newton_step(self, parameters: np.ndarray, free: list[int]) -> np.ndarray:
        probabilities = np.exp(self._log_probabilities(parameters))
        inputs = self._inputs[free]
        centred = inputs - (probabilities * inputs).sum(axis=1, keepdims=True)
        of_labels = centred[:, self._labels, self._examples]
        slope = (parameters - self._start)[free] - (self._weights * of_labels).sum(axis=1)
        curvature = np.einsum("icn,jcn->ij", centred * (probabilities * self._weights), centred)
        step = np.zeros(2)
        step[free] = np.linalg.solve(curvature + np.eye(len(free)), slope)
        return step

    def _downhill(self, parameters: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Take a step, halved until the loss does not rise. Newton's overshoots on logits that are far too sure."""
        loss = self.loss(parameters)
        for halvings in range(30):
            moved: np.ndarray = parameters - step / 2**halvings
            if self.loss(moved) <= loss:
                return moved
        return parameters


def _log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the logarithms of the probabilities that logits stand for."""
    shifted = logits - logits.max(axis=axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True)))
