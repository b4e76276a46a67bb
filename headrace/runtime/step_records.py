"""What each step of a remote run says of itself, in a bucket: ROOT/headrace-runs/RUN/JOB.json, or JOB.TURN.json.

A platform may keep neither a step's error nor its values, and none knows that a result came from the cache.
"""

import json
import tempfile
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from headrace.errors import HeadraceError
from headrace.storage.locations import Remote
from headrace.storage.retries import in_parallel
from headrace.storage.store import Entry

VERSION = 1
FOLDER = "headrace-runs"
CACHED_LINE = "headrace: this step was served from the cache"  # the last line of such a step's log

State = Literal["running", "succeeded", "failed", "cached", "skipped"]


@dataclass
class StepRecord:
    """A step that was killed stays `running`, and one that never started has no record."""

    step: str  # as the pipeline names it. A step that the compiler added is named like `train.when`
    job: str  # as the platform names it
    turn: int | None = None  # of a step with `for_each`
    state: State = "running"
    error: str = ""
    summary: str = ""  # of a skipped step, the reason
    warnings: list[str] = field(default_factory=list)
    started: str = ""  # ISO 8601, UTC
    ended: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)  # URIs, where the platform tells a step of them


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def records_folder(root: str) -> str:
    return f"{root.rstrip('/')}/{FOLDER}"


def write_record(root: str, run: str, record: StepRecord) -> None:
    """In the place of any earlier one for the same job and turn."""
    remote = Remote.parse(f"{records_folder(root)}/{run}")
    name = record.job if record.turn is None else f"{record.job}.{record.turn}"
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        (path := Path(scratch, "record.json")).write_text(json.dumps({"version": VERSION, **asdict(record)}))
        remote.store.upload(path, f"{remote.folder}{name}.json")


def read_records(root: str, run: str) -> list[StepRecord]:
    """A run's records, in the order in which its steps started. `root` is the profile's `records_root`.

    `run` is what `$run.id` gives: on Argo the workflow's uid, and on SageMaker the execution's id.
    """
    remote = Remote.parse(f"{records_folder(root)}/{run}")
    entries = [each for each in remote.store.list(remote.folder) if each.key.endswith(".json") and each.size]
    records = in_parallel(lambda entry: _read(remote, entry), entries, "reading the steps' records")
    return sorted(records, key=lambda each: (each.started, each.job, each.turn or 0))


def _read(remote: Remote, entry: Entry) -> StepRecord:
    try:
        content = remote.store.read(entry, 0, entry.size)
    except HeadraceError:
        if (newer := remote.store.stat(entry.key)) in (None, entry):
            raise
        assert newer  # the step has ended since the listing
        content = remote.store.read(newer, 0, newer.size)
    uri = f"{remote.scheme}://{remote.bucket}/{entry.key}"
    try:
        data = json.loads(content)
        if data["version"] > VERSION:
            raise HeadraceError(f"{uri} was written by a newer Headrace. Upgrade this one to read it.")
        return StepRecord(**{each.name: data[each.name] for each in fields(StepRecord) if each.name in data})
    except (ValueError, KeyError, TypeError):
        raise HeadraceError(f"{uri} is not a step's record.") from None
