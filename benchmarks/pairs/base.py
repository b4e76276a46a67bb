from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Side = Callable[[], float]


@dataclass(frozen=True)
class Pair:
    work: str
    baseline: str
    target: float
    # Given a scratch folder, makes the data and returns Headrace's side and the baseline's. Each gives a rate.
    prepare: Callable[[Path], tuple[Side, Side]]
    unit: str = "examples/s"
