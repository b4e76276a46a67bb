"""How a model's raw outputs are calibrated, and how a classifier then chooses its answer."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split
from headrace.datasets.manifest import Record


@dataclass(frozen=True)
class DecisionSettings:
    """How a user asks a classifier to decide. The fields are the inputs of `train` that have the same names."""

    threshold: str | None = None
    positive: str | None = None
    costs: dict[str, float] = field(default_factory=dict)
    class_weights: str | dict[str, float] = "none"

    @property
    def given(self) -> list[str]:
        """The names of the settings that are not left at their defaults."""
        names = [name for name in ("threshold", "positive", "costs") if getattr(self, name)]
        if self.class_weights != "none":
            names.append("class_weights")
        return names


@dataclass(frozen=True)
class Scored:
    """A model's raw outputs for the validation split, which may be empty."""

    outputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1
    split: Split | None = None
    chosen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the examples of `split` that these are


class Decision(Record):
    """How a model's outputs are calibrated and its answer is chosen, as its manifest stores it.

    Calibrated logits are the raw ones times `scale`, plus `offsets`.
    """

    scale: float = 1.0
    offsets: list[float] = []
    positive: Any = None  # the class that the threshold, precision and recall are about
    threshold: float | None = None
    goal: str | None = None  # what the threshold was chosen for
    costs: dict[str, float] = {}
    factors: list[float] = []  # without a threshold, the class with the largest probability times this is chosen
    widening: float = 1.0  # of the distance of each quantile from the middle
    # A forecast's quantiles are also widened by a power of its window's roughness: see `kinds.series.task`.
    roughness_power: float = 0.0
    roughness_centre: float = 0.0

    def calibrated(self, outputs: Any) -> Any:
        """Apply the scale and the offsets to raw logits, which may be an array or a tensor."""
        return outputs * np.float32(self.scale) + np.array(self.offsets or 0, np.float32)

    def in_words(self) -> str:
        """Describe the rule for a report. It is empty for a model that just gives its likeliest answer."""
        if self.threshold is not None:
            answer = "a tag is given" if self.positive is None else f"'{self.positive}' is predicted"
            rule = f"{answer} from a probability of {self.threshold:.3g}"
            if self.goal:
                return f"{rule}, chosen on the validation split for {self.goal}"
            return f"{rule}, by the costs" if self.costs else rule
        if self.factors:
            factor = "cost" if self.costs else "class weight"
            return f"the class is chosen by its probability times its {factor}"
        return ""


def parse_goal(goal: str | None) -> tuple[str, float] | None:
    """Return the metric and its least value for a goal such as recall>=0.9, and None for any other text."""
    match = re.fullmatch(r"(recall|precision)>=(.+)", goal or "")
    return (match[1], float(match[2])) if match else None
