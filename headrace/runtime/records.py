"""The record of a step and of a run, whether it ran on this machine or on a platform.

The local history stores these records, and each target's reader returns them. A platform may keep neither a step's
error nor its values, and none knows that a result came from the cache. So a compiled step leaves its own record:

- Always as one line of its log, which is the only channel that every platform has and that needs no right.
- Where the site gives steps a bucket, also as ROOT/headrace-runs/RUN/JOB.json, or JOB.TURN.json. That copy outlives the
  log, and `on_exit` can read it. It stays `running` if the step is killed.

A step that never started has no record.
"""

import json
import re
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from headrace.errors import HeadraceError, shorten
from headrace.graph.expressions import Reference, follow
from headrace.graph.masking import Masker
from headrace.storage.paths import BucketPath
from headrace.storage.store import Entry, in_parallel

if TYPE_CHECKING:
    from headrace.runtime.key_fields import KeyFields


CACHED_LINE = "headrace: this step was served from the cache"  # a line of such a step's log
_RECORD_MARK = "headrace-record: "  # in a log, before a record's JSON
_FOLDER = "headrace-runs"
_VERSION = 1
# For a record in a log. A platform cuts long lines: CloudWatch at 256 KB.
_MOST_VALUE_BYTES = 32_000
_LONGEST_TEXT = 2_000
_MOST_WARNINGS = 20
_LONGEST_WARNING = 500
_PASSWORD = re.compile(
    r"""(://[^\s/:@]*:)[^\s/]+(?=@)|([?&;](?:password|passwd|pwd|token)=)[^\s&;'"]+""", re.IGNORECASE
)

StepStatus = Literal["pending", "running", "ran", "cached", "skipped", "failed"]
RunStatus = Literal["running", "succeeded", "failed", "interrupted"]
Download = Callable[[Path], Path]  # brings an artifact into an empty folder, and says which file or folder it is
Log = Callable[[], Iterable[str]]  # gives lines, without their ends

# Each status by the word that a stored record has for it.
_STATUSES: dict[str, StepStatus] = {
    "running": "running",
    "succeeded": "ran",
    "cached": "cached",
    "skipped": "skipped",
    "failed": "failed",
}
_STATES = {status: state for state, status in _STATUSES.items()}


@dataclass
class StepRecord:
    """One step of a run.

    Attributes:
        status: `ran`, `cached`, `skipped` or `failed`.
        reason: Why the step ran, or was skipped.
        outputs: The step's values, and its artifacts as absolute paths, by name.
        error: Why the step failed, or None.
    """

    name: str
    status: StepStatus
    reason: str = ""
    seconds: float = 0.0
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    attempts: int = 0

    # How to reach what a step left on a platform.
    downloads: dict[str, Download] = field(default_factory=dict)  # by the artifact's location
    log: Log | None = None

    artifacts: list[str] = field(default_factory=list)  # the names of the outputs that are each one artifact

    # Of one container on a platform.
    job: str = ""  # the platform's name for the step
    turn: int | None = None  # the item's number, under `for_each`
    started: str = ""  # ISO 8601, UTC
    ended: str = ""
    is_partial: bool = False  # it may lack values, as one from a log does if they are large

    # On this machine: the log, and for the cache what went in, what was imported, and what came out.
    log_file: str | None = None
    key: str = ""
    key_fields: "KeyFields" = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # by the artifact's name

    @property
    def values(self) -> dict[str, Any]:
        """The outputs that are not artifacts."""
        return {name: value for name, value in self.outputs.items() if name not in self.artifacts}

    @property
    def has_log(self) -> bool:
        """Whether the step has a log, here or on a platform."""
        return bool(self.log or self.log_file)

    def log_lines(self) -> Iterator[str]:
        """Read the step's log, wherever it is. A file that has been deleted gives no lines."""
        if self.log:
            yield from self.log()
        elif self.log_file and Path(self.log_file).is_file():
            with open(self.log_file, encoding="utf-8", errors="replace", newline="\n") as file:
                for line in file:
                    yield line.removesuffix("\n")

    def add_artifact(self, name: str, location: str, download: Download) -> None:
        """Add an output. `download` brings it into an empty folder, and returns the file or folder that it is."""
        self.outputs[name] = location
        self.artifacts.append(name)
        self.downloads[location] = download

    def masked(self, masker: Masker, paths: Collection[str]) -> "StepRecord":
        """Make a copy without secrets, to show and store. The outputs named in `paths` are our own paths, and stay."""
        values = {name: value for name, value in self.outputs.items() if name not in paths}
        texts = {name: getattr(self, name) for name in ("reason", "error", "summary", "notes", "warnings")}
        key_fields: KeyFields = {}
        for name, key_field in self.key_fields.items():
            key_fields[name] = {**key_field, "label": masker.text(key_field["label"])}
        outputs = self.outputs | masker.named(values)
        return replace(self, outputs=outputs, key_fields=key_fields, **masker.named(texts))

    def as_json(self) -> dict[str, Any]:
        """Give the step as `--json` prints it."""
        always = {"status": self.status, "seconds": round(self.seconds, 3), "outputs": self.outputs}
        return always | _not_empty(
            reason=self.reason,
            attempts=self.attempts,
            error=self.error,
            notes=self.notes,
            warnings=self.warnings,
            log=self.log_file,
        )


@dataclass
class RunRecord:
    """The result of a run. As the value of a notebook's cell, it shows the steps, the metrics and the report.

    Attributes:
        id: The run's id, which `headrace runs show` takes.
        status: `succeeded`, or `failed` in a `RunFailed`.
        steps: Each step's `StepRecord`, by name.
        mlflow: For a run that was logged to MLflow, the `server`, and any `run`, `url` and `warning`.
    """

    id: str
    pipeline: str
    status: RunStatus
    started: str  # ISO 8601, UTC
    seconds: float = 0.0
    params: dict[str, Any] = field(default_factory=dict)
    # Each pipeline output as [step, output], or ["params", name], and then any keys.
    sources: dict[str, list[Any]] = field(default_factory=dict)
    steps: dict[str, StepRecord] = field(default_factory=dict)
    error: str | None = None  # one that is no step's

    # On a platform.
    link: str = ""  # the address of the run's page
    gaps: list[str] = field(default_factory=list)  # what could not be read, and why
    id_in_steps: str = ""  # what `$run.id` gives, which names the run's folders in a bucket

    # On this machine.
    delivered: dict[str, str] = field(default_factory=dict)  # where outputs were copied to
    mlflow: dict[str, str] = field(default_factory=dict)

    @property
    def outputs(self) -> dict[str, Any]:
        """The pipeline's outputs by name, as far as their steps succeeded. An artifact is its absolute path."""
        by_source = {"params": self.params} | {name: step.outputs for name, step in self.steps.items()}
        outputs = {}
        for name, (source, output, *keys) in self.sources.items():
            with suppress(KeyError, HeadraceError):
                outputs[name] = follow(by_source[source][output], Reference(source, output, tuple(keys)))
        return outputs

    def as_json(self) -> dict[str, Any]:
        """Give the run as `--json` prints it."""
        always = {
            "run": self.id,
            "status": self.status,
            "pipeline": self.pipeline,
            "started": self.started,
            "seconds": round(self.seconds, 3),
            "params": self.params,
            "steps": {name: step.as_json() for name, step in self.steps.items()},
            "outputs": self.outputs,
        }
        return always | _not_empty(
            delivered=self.delivered, error=self.error, mlflow=self.mlflow, link=self.link, gaps=self.gaps
        )

    def _repr_html_(self) -> str:
        """Render the run for a notebook: its steps, its metrics and its reports."""
        from jinja2 import Environment  # which a step in a container has no use for

        outputs = self.outputs or {name: value for step in self.steps.values() for name, value in step.outputs.items()}
        metrics = outputs.get("metrics") if isinstance(outputs.get("metrics"), dict) else {}
        reports = {
            name: Path(value).read_text("utf-8", "replace")
            for name, value in outputs.items()
            if isinstance(value, str) and value.endswith(".html") and Path(value).is_file()
        }
        summaries = {name: step.summary for name, step in self.steps.items()}
        source = Path(__file__).with_name("notebook.html").read_text("utf-8")
        template = Environment(autoescape=True).from_string(source)
        return template.render(run=self.as_json(), summaries=summaries, metrics=metrics, reports=reports)


def new_run(pipeline: str) -> RunRecord:
    """Make the record of a run that starts now on this machine, with a new id."""
    now = datetime.now(UTC)
    run_id = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    return RunRecord(run_id, pipeline, "running", now.isoformat(timespec="seconds"))


def _not_empty(**parts: Any) -> dict[str, Any]:
    return {name: value for name, value in parts.items() if value}


def record_line(record: StepRecord) -> str:
    """Write a step's record as one line for its log, without passwords, long texts and the values that do not fit."""
    values = _without_passwords(record.values)
    sizes = {name: len(json.dumps(value)) for name, value in values.items()}
    left_out = []
    while sum(sizes.values()) > _MOST_VALUE_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        left_out.append(largest)
        del sizes[largest]
    warnings = [shorten(_without_passwords(text), _LONGEST_WARNING) for text in record.warnings[:_MOST_WARNINGS]]
    if len(record.warnings) > _MOST_WARNINGS:
        warnings.append(f"its log has {len(record.warnings) - _MOST_WARNINGS:,} more.")
    texts: dict[str, Any] = {
        name: shorten(_without_passwords(getattr(record, name) or ""), _LONGEST_TEXT)
        for name in ("reason", "error", "summary")
    }
    outputs = {name: value for name, value in (record.outputs | values).items() if name not in left_out}
    return _RECORD_MARK + _dump(replace(record, outputs=outputs, is_partial=bool(left_out), warnings=warnings, **texts))


def _without_passwords(value: Any) -> Any:
    """Copy JSON data without the credentials that are known by their form, though no step has declared them."""
    if isinstance(value, str):
        return _PASSWORD.sub(r"\1\2***", value)
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    if isinstance(value, dict):
        return {_without_passwords(key): _without_passwords(item) for key, item in value.items()}
    return value


def records_in_log(lines: Iterable[str]) -> list[StepRecord]:
    """Find the records in a step's log, in their order. A line that the platform has cut short is passed over."""
    records = []
    for line in lines:
        _, mark, text = line.partition(_RECORD_MARK)  # what the step printed before may lack a line break
        if mark:
            with suppress(ValueError, KeyError, TypeError):
                records.append(_load(text, "the record in the log"))
    return records


def without_records(lines: Iterable[str]) -> Iterator[str]:
    """Give the lines of a step's log that are meant for people."""
    for line in lines:
        text, mark, _ = line.partition(_RECORD_MARK)
        if text or not mark:
            yield text


def records_folder(root: str) -> str:
    """Give the prefix under which the records of all runs lie, below a plan's `records`."""
    return f"{root.rstrip('/')}/{_FOLDER}"


def write_record(root: str, run: str, record: StepRecord) -> None:
    """Upload a step's record, in the place of any earlier one for the same job and turn."""
    remote = BucketPath.parse(f"{records_folder(root)}/{run}")
    name = record.job if record.turn is None else f"{record.job}.{record.turn}"
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        path = Path(scratch, "record.json")
        path.write_text(_dump(record))
        remote.store.upload(path, f"{remote.prefix}{name}.json")


def read_records(root: str, run: str) -> list[StepRecord]:
    """Download a run's records, in the order in which its steps started.

    `run` is what `$run.id` gives: on Argo the workflow's uid, and on SageMaker the execution's id.
    """
    remote = BucketPath.parse(f"{records_folder(root)}/{run}")
    entries = [entry for entry in remote.store.list(remote.prefix) if entry.key.endswith(".json") and entry.size]
    records = in_parallel(lambda entry: _read(remote, entry), entries, "reading the steps' records")
    return sorted(records, key=lambda record: (record.started, record.job, record.turn or 0))


def _read(remote: BucketPath, entry: Entry) -> StepRecord:
    try:
        content = remote.store.read(entry, 0, entry.size)
    except HeadraceError:
        newer = remote.store.stat(entry.key)  # the step may have ended since the listing
        if newer is None or newer == entry:
            raise
        content = remote.store.read(newer, 0, newer.size)
    uri = f"{remote.scheme}://{remote.bucket}/{entry.key}"
    try:
        return _load(content, uri)
    except (ValueError, KeyError, TypeError):
        raise HeadraceError(f"{uri} is not a step's record.") from None


def _dump(record: StepRecord) -> str:
    stored = {
        "version": _VERSION,
        "step": record.name,
        "job": record.job,
        "turn": record.turn,
        "state": _STATES[record.status],
        "error": record.error or "",
        "summary": record.reason if record.status == "skipped" else record.summary,
        "warnings": record.warnings,
        "attempts": record.attempts,
        "started": record.started,
        "ended": record.ended,
        "values": record.values,
        "artifacts": {name: record.outputs[name] for name in record.artifacts},
    }
    return json.dumps(stored | _not_empty(partial=record.is_partial), separators=(",", ":"))


def _load(text: str | bytes, source: str) -> StepRecord:
    """Read what `_dump` wrote. A key that is absent has its default, and an unknown one is ignored."""
    stored = json.loads(text)
    if stored["version"] > _VERSION:
        raise HeadraceError(f"{source} was written by a newer Headrace. Upgrade this one to read it.")
    artifacts = stored.get("artifacts", {})
    record = StepRecord(
        stored["step"],
        _STATUSES[stored.get("state", "running")],
        outputs=stored.get("values", {}) | artifacts,
        artifacts=list(artifacts),
        error=stored.get("error") or None,
        warnings=stored.get("warnings", []),
        attempts=stored.get("attempts", 0),
        job=stored["job"],
        turn=stored.get("turn"),
        started=stored.get("started", ""),
        ended=stored.get("ended", ""),
        is_partial=stored.get("partial", False),
    )
    if record.status == "skipped":
        record.reason = stored.get("summary", "")
    else:
        record.summary = stored.get("summary", "")
    return record
