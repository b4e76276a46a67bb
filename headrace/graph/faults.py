"""Faults in a pipeline or a profile, each with the file and line that it stands on."""

from dataclasses import dataclass, field

from headrace.errors import UsageError

# The keys and list positions that lead to a value in a pipeline document.
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, order=True)
class Origin:
    """Where a part of a pipeline was written: a file and, unless it is 0, a line."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


COMMAND_LINE = Origin("--set")


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a pipeline, and where it was written."""

    origin: Origin
    message: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.message}"


class PipelineError(UsageError):
    """Every fault found in a pipeline."""

    def __init__(self, faults: list[Fault]) -> None:
        self.faults = sorted(dict.fromkeys(faults), key=lambda fault: fault.origin)
        super().__init__("\n".join(map(str, self.faults)))


@dataclass
class Faults:
    """Gathers faults, and knows where each part of the document was written."""

    origins: dict[KeyPath, Origin]
    found: list[Fault] = field(default_factory=list)

    def origin(self, path: KeyPath) -> Origin:
        """Return where the value at `path` was written, or else its nearest parent whose origin is known."""
        while path not in self.origins:
            path = path[:-1]
        return self.origins[path]

    def add(self, path: KeyPath, message: str) -> None:
        """Record a fault in the value at `path`."""
        self.found.append(Fault(self.origin(path), message))

    def raise_any(self) -> None:
        """Raise a PipelineError with all the faults so far, if there are any."""
        if self.found:
            raise PipelineError(self.found)
