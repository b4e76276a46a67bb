"""What reading a table's file has skipped or assumed."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Remarks:
    skipped: Counter[str] = field(default_factory=Counter)
    said: dict[str, None] = field(default_factory=dict)
    assumed: str = ""  # an encoding other than UTF-8

    def add(self, other: "Remarks") -> None:
        self.skipped.update(other.skipped)
        self.said |= other.said
        self.assumed = self.assumed or other.assumed
