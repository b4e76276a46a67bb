"""A platform's runs, found as those of the local history are."""

from itertools import islice

from headrace.errors import UsageError, listing, suggest
from headrace.runtime.records import RunRecord
from headrace.storage.store import in_parallel
from headrace.targets.client import explaining
from headrace.targets.profile import Profile
from headrace.targets.target import connected

SEARCHED = 1_000  # of the newest runs, for a part of an id


class RemoteHistory:
    """The runs on a profile's platform."""

    def __init__(self, profile: Profile) -> None:
        self.target = profile.target
        with connected(profile) as client:
            self._reader = client.runs()
        self._ids: dict[str, str] | None = None  # as `runs list` shows each: an ARN by its last part

    def recent(self, limit: int) -> list[RunRecord]:
        """Read the newest runs, newest first, without what only their logs tell."""
        with explaining(f"{self.target}: "):
            ids = islice(self._reader.ids(), limit)
            runs = in_parallel(lambda run_id: self._reader.read(run_id, False), ids, "reading runs")
        return [run for run in runs if run]  # one may have been deleted since it was listed

    def find(self, name: str, thorough: bool = True) -> RunRecord:
        """Read a run by its id, by a part of its id that fits no other, or as `last`."""
        with explaining(f"{self.target}: "):
            run = self._reader.read(name, thorough) if name not in ("", "last") else None
            if run:
                return run
            whole = self._whole_id(name)
            run = self._reader.read(whole, thorough)
            if run:
                return run
        raise UsageError(f"run {whole} is no longer on {self.target}.")

    def _whole_id(self, name: str) -> str:
        if name == "last":
            last = next(self._reader.ids(), None)
            if last:
                return last
            raise UsageError(f"there are no runs yet on {self.target}.")
        if self._ids is None:
            self._ids = {run_id: run_id.rpartition("/")[2] for run_id in islice(self._reader.ids(), SEARCHED)}
        fitting = [run_id for run_id, short in self._ids.items() if name in short]
        if len(fitting) > 1:
            raise UsageError(f"'{name}' fits several runs: {listing(self._ids[run_id] for run_id in fitting)}.")
        if fitting:
            return fitting[0]
        if len(self._ids) == SEARCHED:
            raise UsageError(f"none of the {SEARCHED:,} newest runs on {self.target} fits '{name}'. Give a whole id.")
        raise UsageError(f"there is no run '{name}' on {self.target}.{suggest(name, self._ids.values())}")
