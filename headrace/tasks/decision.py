"""How a model's raw outputs become calibrated probabilities or quantiles, and the former a class."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split
from headrace.datasets.manifest import Record


@dataclass(frozen=True)
class DecisionSettings:
    """`train`'s inputs of the same names."""

    threshold: str | None = None
    positive: str | None = None
    costs: dict[str, float] = field(default_factory=dict)
    class_weights: str | dict[str, float] = "none"

    @property
    def given(self) -> list[str]:
        named = [name for name in ("threshold", "positive", "costs") if getattr(self, name)]
        return named if self.class_weights == "none" else [*named, "class_weights"]


@dataclass(frozen=True)
class Scored:
    """A model's raw outputs for the validation split, which may be empty."""

    outputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1
    split: Split | None = None
    chosen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the examples of `split` that these are


class Decision(Record):
    """In a model's manifest. Calibrated logits are the raw ones times `scale`, plus `offsets`."""

    scale: float = 1.0
    offsets: list[float] = []
    positive: Any = None  # the class that the threshold, precision and recall are about
    threshold: float | None = None
    goal: str | None = None  # what the threshold was chosen for
    costs: dict[str, float] = {}
    factors: list[float] = []  # without a threshold, the class with the largest probability times this is chosen
    widening: float = 1.0  # of the distance of each quantile from the middle
    # A forecast's quantiles are also widened by a power of its window's roughness: see `kinds.series.intervals`.
    roughness_power: float = 0.0
    roughness_centre: float = 0.0

    def calibrated(self, outputs: Any) -> Any:
        return outputs * np.float32(self.scale) + np.array(self.offsets or 0, np.float32)

    def in_words(self) -> str:
        if self.threshold is not None:
            said = "a tag is given" if self.positive is None else f"'{self.positive}' is predicted"
            why = ", by the costs" if self.costs else ""
            why = f", chosen on the validation split for {self.goal}" if self.goal else why
            return f"{said} from a probability of {self.threshold:.3g}{why}"
        if self.factors:
            return f"the class is chosen by its probability times its {'cost' if self.costs else 'class weight'}"
        return ""


def least_of(goal: str | None) -> tuple[str, float] | None:
    """The metric and its least value, for a goal such as recall>=0.9."""
    found = re.fullmatch(r"(recall|precision)>=(.+)", goal or "")
    return (found[1], float(found[2])) if found else None
