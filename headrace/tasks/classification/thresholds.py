"""Choosing a threshold for a goal, on the validation split."""

import numpy as np

from headrace import events
from headrace.errors import HeadraceError
from headrace.tasks.classification.ranking import Ranking
from headrace.tasks.decision import least_of

# A threshold that just meets its goal on the validation split misses it on new data every second time. With this many
# standard errors to spare, that is one time in five.
_MARGIN = 0.84


def is_goal(threshold: str | None) -> bool:
    return threshold == "f1" or least_of(threshold) is not None


def require_validation(threshold: str | None, examples: int) -> None:
    if is_goal(threshold) and not examples:
        raise HeadraceError(
            f"a threshold for {threshold} is chosen on the validation split, and there is none. Raise `val_size`."
        )


def choose_threshold(goal: str, positive: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> float:
    if not positive @ weights:
        raise HeadraceError(f"the validation split has no positive example to choose a threshold for {goal} by.")
    ranking = Ranking(positive, chances, weights)
    if least := least_of(goal):
        level = _level_for(ranking, *least, worth=1 / (weights**2).mean())
    else:
        level = int(np.argmax(ranking.true / (ranking.said + ranking.true[-1])))
    lowest_in, highest_out = np.append(ranking.scores, 0)[level : level + 2].astype(np.float32)
    halfway = (lowest_in + highest_out) / 2
    return float(halfway if halfway > highest_out else lowest_in)


def _level_for(ranking: Ranking, metric: str, least: float, worth: float) -> int:
    """`worth` is what an example says under uneven weights, against even ones."""
    shares, trials = (ranking.recall, ranking.true[-1]) if metric == "recall" else (ranking.precision, ranking.said)
    trials = trials * worth
    # Half an example more, as counts are whole: it matters for a rare class.
    enough = shares >= least + _MARGIN * np.sqrt(least * (1 - least) / trials) + 0.5 / trials
    if not enough.any():
        # With too few positives for a margin, the safest threshold finds them all.
        if not (enough := shares >= (1 if metric == "recall" else least)).any():
            raise HeadraceError(
                f"no threshold gives a precision of {least:g} on the validation split: the most is {shares.max():.3g}. "
                "Ask for less, or improve the model."
            )
        events.warn(f"the validation split leaves no margin for a {metric} of {least:g}, so new data may miss it.")
    levels = np.flatnonzero(enough)
    if metric == "recall":
        return int(levels[0])
    return int(levels[np.argmax(ranking.recall[levels])])
