"""Images and arrays to predict that are unlike those of training."""

from dataclasses import dataclass, field

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.allowed_drift import is_drift_allowed

_FEWEST_TO_STOP = 10
_MOST_RESCALED = 0.9


@dataclass
class Unusual:
    """Counts the examples, and names those that the model may misread.

    Attributes:
        noun: image or array, which is also the name of the model's input.
        rescaled: Those whose values seem to be on another scale.
        cropped: Those of which the model sees less than half.
    """

    noun: str
    examples: int = 0
    rescaled: list[str] = field(default_factory=list)
    cropped: list[str] = field(default_factory=list)

    def add(self, other: "Unusual") -> None:
        self.examples += other.examples
        self.rescaled += other.rescaled
        self.cropped += other.cropped

    def warn(self) -> None:
        if self.rescaled:
            events.warn(self._another_scale())
        if self.cropped:
            cropped = count(len(self.cropped), self.noun)
            events.warn(f"the model sees less than the first half of {cropped}: {listing(self.cropped, 3)}.")

    def stop_or_warn(self) -> None:
        """One may be a dark frame or a spike. Nearly all are the fault of an export."""
        is_general = len(self.rescaled) >= max(_FEWEST_TO_STOP, _MOST_RESCALED * self.examples)
        if is_general and not is_drift_allowed(self.noun):
            raise HeadraceError(
                f"{self._another_scale()} The predictions would be wrong. Store them as for training or, if they are "
                f"as you mean them, set `allow_drift` to {self.noun}."
            )
        self.warn()

    def _another_scale(self) -> str:
        rescaled = count(len(self.rescaled), self.noun)
        names = listing(sorted(self.rescaled), 3)
        return f"the values of {rescaled} seem to be on another scale than training's: {names}."
