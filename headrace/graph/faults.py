"""Faults in a pipeline, each with the file and line it stands on."""

from dataclasses import dataclass, field

from headrace.errors import UsageError

# The keys and list positions that lead to a value in a pipeline document.
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, order=True)
class Place:
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Place("--set")


@dataclass(frozen=True)
class Fault:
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
        while path not in self.places:
            path = path[:-1]
        return self.places[path]

    def add(self, path: KeyPath, message: str) -> None:
        self.found.append(Fault(self.place(path), message))

    def raise_any(self) -> None:
        if self.found:
            raise PipelineError(self.found)
