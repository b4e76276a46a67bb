"""Telling others how a compiled step goes: its record in a bucket, and the user's MLflow server."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from headrace import events
from headrace.graph.component import Component
from headrace.graph.model import turn_name
from headrace.runtime.error_text import explain, masked
from headrace.runtime.plan import SOURCE, Plan
from headrace.runtime.records import StepRecord, now, write_record
from headrace.runtime.step import artifact_outputs
from headrace.runtime.tracking import remember_platform_server
from headrace.runtime.workers import Team

_message_files: list[BinaryIO] = []  # one for each listener. A fork shares them


@dataclass
class Messages:
    """The summary and the warnings that a step has given."""

    summary: str = ""
    warnings: list[str] = field(default_factory=list)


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


def _print_and_keep(event: events.Event) -> None:
    event = event | {"text": masked(str(event["text"]))}
    events.print_event(event)
    if event["event"] in ("summary", "warning"):
        line = json.dumps([event["event"], event["text"]]).encode() + b"\n"
        for file in _message_files:
            with suppress(OSError):  # a full disk must not hide the step's own error
                file.write(line)


@dataclass
class TurnReport:
    """One turn's record, and what MLflow takes besides. The step fills it in as it goes."""

    record: StepRecord
    arguments: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.time)


@contextmanager
def only_a_warning(consequence: str) -> Iterator[None]:
    """Turn an error into a warning, around work that a step can do without."""
    try:
        yield
    except Exception as error:
        events.warn(f"{consequence}: {explain(error, None)}")


class Reporter:
    """Writes a compiled step's record and logs it to MLflow, as far as its plan asks. Only the chief does either."""

    def __init__(self, plan: Plan, flags: dict[str, str]) -> None:
        self._plan = plan
        self._run = flags.get(f"{SOURCE}run_id", "")
        self._is_chief = Team.current().is_chief
        self.component: Component | None = None  # once it is loaded
        remember_platform_server()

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
        record.ended = now()
        self._write(record)

    @contextmanager
    def working(self, turn: int | None) -> Iterator[TurnReport]:
        """Record that a turn has started, and afterwards how it ended."""
        report = self._new_report(turn)
        messages = Messages()
        failure = None
        try:
            self._write(report.record)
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
        return TurnReport(StepRecord(self._plan.step, "running", job=self._plan.job, turn=turn, started=now()))

    def _end(self, report: TurnReport, error: BaseException | None) -> None:
        record = report.record
        record.ended = now()
        if error:
            record.status = "failed"
            record.error = explain(error, self.component)
        self._write(record)
        if self._plan.mlflow and self._is_chief:
            with only_a_warning("MLflow did not get this step"):
                self._track(report)

    def _write(self, record: StepRecord) -> None:
        if self._plan.records and self._run and self._is_chief:
            with only_a_warning("this step's record was not written"):
                write_record(self._plan.records, self._run, record)

    def _track(self, report: TurnReport) -> None:
        from headrace.runtime.tracking import log_step

        record = report.record
        component = self.component
        ports, artifacts = (component.inputs, artifact_outputs(component)) if component else ({}, {})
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
