"""Faults in a pipeline or a profile, each with the file and line that it stands on."""

from dataclasses import dataclass, field

from headrace.errors import UsageError

# The keys and list positions that lead to a value in a pipeline document.
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, order=True)
class Place:
    """Where a part of a pipeline was written: a file and, unless it is 0, a line."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Place("--set")


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a pipeline, and where it was written."""

    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class PipelineError(UsageError):
    """Every fault found in a pipeline."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = sorted(dict.fromkeys(faults), key=lambda fault: fault.place)
        super().__init__("\n".join(map(str, self.faults)))


@dataclass
class Faults:
    """Gathers faults, and knows where each part of the document was written."""

    places: dict[KeyPath, Place]
    found: list[Fault] = field(default_factory=list)

    def place(self, path: KeyPath) -> Place:
        """Return where the value at `path` was written, or else its nearest parent whose place is known."""
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def add(self, path: KeyPath, message: str) -> None:
        """Record a fault in the value at `path`."""
        self.found.append(Fault(self.place(path), message))

    def raise_any(self) -> None:
        """Raise a PipelineError with all the faults so far, if there are any."""
        if self.found:
            raise PipelineError(self.found)
