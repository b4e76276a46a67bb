"""Where the blocks of a step's output are written, so that a cluster's nodes need not send them through the step."""

from dataclasses import dataclass
from pathlib import Path

from headrace.runtime.run_context import context
from headrace.storage.paths import AnyPath, as_path


@dataclass(frozen=True)
class Destination:
    """One output of a step, and the other places that its blocks may be written to.

    Attributes:
        path: The output itself.
        shards: Where the user wants the output's bulk, apart from it.
        bucket: Where the output will be published, if that is a bucket.
    """

    path: Path
    shards: AnyPath | None = None
    bucket: AnyPath | None = None

    @classmethod
    def of(cls, name: str, path: Path, shards: str | None) -> "Destination":
        """Return the destination of the running step's output of this name."""
        bucket = context().buckets.get(name) if context().outputs.get(name) == path else None
        shards_place = as_path(shards) if shards else None
        if isinstance(shards_place, Path):
            shards_place = shards_place.absolute()
        return cls(path, shards_place, as_path(bucket) if bucket else None)

    @property
    def folder(self) -> AnyPath:
        """The folder for the blocks of an output that is itself a folder."""
        return self.shards or self.bucket or self.path.absolute()

    @property
    def beside(self) -> AnyPath:
        """The folder for the blocks of an output that is a file."""
        if self.bucket and str(self.bucket).endswith("/"):
            return self.shards or self.bucket
        return self.shards or (self.bucket or self.path.absolute()).parent
