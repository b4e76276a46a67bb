"""Telling others how a compiled step goes: its record in its log and in a bucket, and the user's MLflow server."""

import json
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from headrace import events
from headrace.errors import HeadraceError
from headrace.graph.component import Component
from headrace.graph.masking import masker_of
from headrace.graph.model import turn_name
from headrace.runtime.error_text import explain, masked
from headrace.runtime.plan import RUN_ID, Plan
from headrace.runtime.records import StepRecord, record_line, write_record
from headrace.runtime.step import artifact_outputs
from headrace.runtime.tracking import remember_platform_server
from headrace.runtime.workers import Team
from headrace.storage.paths import BucketPath

_UPLOAD_SECONDS = 5.0  # that a step waits for a bucket to take its record
_message_files: list[BinaryIO] = []  # one for each listener. A fork shares them


@dataclass
class Messages:
    """The summary and the warnings that a step has given."""

    summary: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass
class TurnReport:
    """One turn's record, and what MLflow takes besides. The step fills it in as it goes."""

    record: StepRecord
    arguments: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.time)


class Reporter:
    """Leaves a compiled step's record, and logs it to MLflow if its plan asks. Only the chief does either."""

    def __init__(self, plan: Plan, flags: dict[str, str]) -> None:
        self._plan = plan
        self._run = flags.get(RUN_ID, "")
        self._is_chief = Team.current().is_chief
        self.component: Component | None = None  # once it is loaded
        self._unprinted: list[StepRecord] = []
        self._upload: threading.Thread | None = None
        remember_platform_server()

    @contextmanager
    def printing_records(self) -> Iterator[None]:
        """Print the records of the turns that end in a block, after it.

        The block must hold all filtering of the log for secrets. A record is masked already, and the filter would
        break one whose JSON or URIs hold a short secret by chance, such as the user name `minio`.
        """
        try:
            yield
        finally:
            with suppress(OSError, ValueError):  # nobody may be reading the log any more
                sys.stderr.write("".join(f"{record_line(record)}\n" for record in self._unprinted))
                sys.stderr.flush()
            self._unprinted.clear()

    @contextmanager
    def preparing(self, turn: int | None) -> Iterator[None]:
        """Report a failure of what comes before the work. Success is no news."""
        report = self._new_report(turn)
        try:
            yield
        except BaseException as error:
            self._end(report, error)
            raise

    def skipped(self, turn: int | None, reason: str) -> None:
        """Record that the step does not run."""
        record = self._new_report(turn).record
        record.status = "skipped"
        record.reason = reason
        self._leave(record)

    @contextmanager
    def working(self, turn: int | None) -> Iterator[TurnReport]:
        """Record that a turn has started, and afterwards how it ended."""
        report = self._new_report(turn)
        messages = Messages()
        failure = None
        try:
            self._put_in_bucket(report.record)
            with listening() as messages:
                yield report
        except BaseException as error:  # a component may call sys.exit
            failure = error
            raise
        finally:
            report.record.summary = report.record.summary or messages.summary
            report.record.warnings += messages.warnings
            self._end(report, failure)

    def _new_report(self, turn: int | None) -> TurnReport:
        return TurnReport(StepRecord(self._plan.step, "running", job=self._plan.job, turn=turn, started=_now()))

    def _end(self, report: TurnReport, error: BaseException | None) -> None:
        record = report.record
        if error:
            record.status = "failed"
            record.error = explain(error, self.component)
        self._leave(record)
        if self._plan.mlflow and self._is_chief:
            with only_a_warning("MLflow did not get this step"):
                self._track(report)

    def _leave(self, record: StepRecord) -> None:
        """Send the record of a turn that has ended on its way to the bucket and the log."""
        record.ended = _now()
        record = record.masked(masker_of([*self._plan.hidden, *self._plan.secrets]), record.artifacts)
        if self._is_chief:
            self._unprinted.append(record)
        self._put_in_bucket(record)

    def _put_in_bucket(self, record: StepRecord) -> None:
        """Upload a record if the plan names a bucket. One that refuses or hangs costs a warning and a few seconds."""
        if not (self._plan.records and self._run and self._is_chief):
            return
        if self._upload and self._upload.is_alive():  # the bucket still hangs, and the older record might arrive last
            return
        errors: list[Exception] = []

        def upload(snapshot: StepRecord) -> None:
            try:
                write_record(self._plan.records, self._run, snapshot)
            except Exception as error:
                errors.append(error)

        with only_a_warning("this step's record is only in its log"):
            # The client is made here, since a fork would hang on a module that an abandoned thread is importing.
            _ = BucketPath.parse(self._plan.records).store
            self._upload = threading.Thread(target=upload, args=[replace(record)], daemon=True)
            self._upload.start()
            self._upload.join(_UPLOAD_SECONDS)
            if self._upload.is_alive():
                raise HeadraceError(f"{self._plan.records} has not answered in {_UPLOAD_SECONDS:g} s.")
            if errors:
                raise errors[0]

    def _track(self, report: TurnReport) -> None:
        from headrace.runtime.tracking import log_step

        record = report.record
        component = self.component
        ports = component.inputs if component else {}
        artifacts = artifact_outputs(component) if component else {}
        log_step(
            self._plan.mlflow,
            pipeline=self._plan.pipeline,
            run=self._run,
            step=record.name if record.turn is None else turn_name(record.name, record.turn),
            inputs={name: value for name, value in report.arguments.items() if not ports[name].is_artifact},
            outputs={name: Path(value) if name in artifacts else value for name, value in report.outputs.items()},
            error=record.error,
            started=report.started,
        )


@contextmanager
def listening() -> Iterator[Messages]:
    """Collect the messages of a block, and of the processes that it forks. They are still printed.

    What this gives is filled in as the block ends, also after a failure.
    """
    messages = Messages()
    with tempfile.TemporaryFile("ab+", buffering=0) as file:
        _message_files.append(file)
        try:
            with events.sending_to(_print_and_keep):
                yield messages
        finally:
            _message_files.remove(file)
            file.seek(0)
            for line in file.read().splitlines():
                with suppress(ValueError):  # cut short by a full disk
                    kind, text = json.loads(line)
                    if kind == "summary":
                        messages.summary = text
                    else:
                        messages.warnings.append(text)


@contextmanager
def only_a_warning(consequence: str) -> Iterator[None]:
    """Turn an error into a warning, around work that a step can do without."""
    try:
        yield
    except Exception as error:
        events.warn(f"{consequence}: {explain(error, None)}")


def _print_and_keep(event: events.Event) -> None:
    event = event | {"text": masked(str(event["text"]))}
    events.print_event(event)
    if event["event"] in ("summary", "warning"):
        line = json.dumps([event["event"], event["text"]]).encode() + b"\n"
        for file in _message_files:
            with suppress(OSError):  # a full disk must not hide the step's own error
                file.write(line)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
