"""Running a smoke test, on this machine or on a platform, and reading how it went.

The logs of failed steps are kept in a file, since the run itself may be deleted.
"""

import secrets
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from headrace import events
from headrace.errors import HeadraceError, UsageError
from headrace.graph.binding import Binding
from headrace.local.display import Display, log_line, printable, step_line
from headrace.local.history import Home
from headrace.local.runner import Options, Runner
from headrace.runtime.records import RunRecord, StepRecord
from headrace.smoke.cleanup import Created, clean_up
from headrace.smoke.results import CheckResult, Scope, Site, SmokeReport, Steps, all_results, explain_failure
from headrace.targets.client import ArtifactStore, Client, explaining
from headrace.targets.compiler import prepare_run
from headrace.targets.profile import Profile
from headrace.targets.program import Compiled
from headrace.targets.stock import fit_smoke_test
from headrace.targets.target import find_target

_HERE = Site("this machine's credentials", None, "Read the step's log, in the file that is named below.")

_ADVICE = "Run `headrace doctor smoke_test` with the same --profile, to check the platform's settings and rights."


def run_on_this_machine(binding: Binding) -> SmokeReport:
    """Run in a home folder of its own, so that the user's history and cache stay as they are."""
    options = Options(cache=False, jobs=None, containers=False, image=None, output=None)
    with tempfile.TemporaryDirectory(prefix="headrace-") as home:
        run = Runner(binding, Home(home), Display(), options).run()
        report = SmokeReport(interrupted=run.status == "interrupted")
        failed = [] if report.interrupted else [step for step in run.steps.values() if step.error]
        logs = {step.name: list(step.log_lines()) for step in failed}
    failures = [explain_failure(step.name, str(step.error), logs[step.name], _HERE) for step in failed]
    why_stopped = "the test was interrupted" if report.interrupted else ""
    report.results = all_results(run.steps, failures, Scope.of(binding), why_stopped)
    if report.has_failed:
        report.left += _save_logs(run.steps, logs)
    return report


def run_on_a_platform(binding: Binding, profile: Profile, seconds: float, keep: bool) -> SmokeReport:
    """Run the test, and then remove what it made unless told to `keep` it. A run is stopped after `seconds`."""
    profile.mlflow = None  # what steps logged there could not be taken back
    binding, profile = fit_smoke_test(binding, profile)
    scope = Scope.of(binding)
    compiled, values = prepare_run(binding, profile)
    try:
        with explaining():
            client = find_target(profile.target).client(profile)
    except UsageError:
        raise
    except HeadraceError as error:
        return SmokeReport(all_results({}, [_platform_failure(f"the platform does not answer: {error}")], scope))
    test = _PlatformTest(client, scope, compiled)
    report = test.run(values, seconds)
    report.left += clean_up(client, test.created, scope, report.has_failed, keep)
    return report


class _OutOfTime(Exception):
    """The run has not ended within the test's time."""


class _PlatformTest:
    """One run of the test. `created` holds what it has made so far, however it ends."""

    def __init__(self, client: Client, scope: Scope, compiled: Compiled) -> None:
        self._client = client
        self._scope = scope
        # A name of its own replaces no pipeline of the user's. The compiled files keep the stock name, since the
        # rights that `compile` writes are for that name's folder in the bucket.
        program = compiled.program
        name = f"{program.name}-{secrets.token_hex(4)}"
        self._compiled = replace(compiled, program=replace(program, graph=replace(program.graph, name=name)))
        self.created = Created(pipeline=name)
        self._shown: dict[str, str] = {}

    def run(self, values: dict[str, object], seconds: float) -> SmokeReport:
        report = SmokeReport()
        failures: list[CheckResult] = []
        try:
            failures = self._submit_and_follow(values, seconds, report)
        except KeyboardInterrupt:
            report.interrupted = True
        except HeadraceError as error:
            if isinstance(error, UsageError) and not self.created.started:
                raise  # a fault in the profile, which is found before anything is uploaded
            failures = [_platform_failure(str(error))]
        steps = self.created.run.steps if self.created.run else {}
        why_stopped = "the test was interrupted" if report.interrupted else ""
        report.results = all_results(steps, failures, self._scope, why_stopped)
        return report

    def _submit_and_follow(self, values: dict[str, object], seconds: float, report: SmokeReport) -> list[CheckResult]:
        with explaining("the platform did not start the run: "):
            started = self._client.start(self._compiled, values)
            self.created.started = started
        events.note(f"Run {started.id}\n{started.link}")
        deadline = time.monotonic() + seconds

        def between_polls() -> None:
            self._show_steps(started.id)
            if time.monotonic() > deadline:
                raise _OutOfTime

        progress = None
        with suppress(_OutOfTime):
            progress = self._client.wait(started.id, between_polls)
            self.created.has_ended = True
        run = self._read(started.id, thorough=True)
        if progress and progress.succeeded:
            return []
        errors = _errors_of_steps(run, seconds if progress is None else None)
        logs = {name: _log(run.steps[name]) for name in errors}
        report.left += _save_logs(run.steps, logs)
        site = Site(self._client.profile.storage_identity, self._artifact_store(started.id), _ADVICE)
        failures = [explain_failure(name, error, logs[name], site) for name, error in errors.items()]
        state = f"{progress.state}. {run.error or progress.message}" if progress else f"not done after {seconds:g} s."
        return failures or [_platform_failure(f"the run is {state}".strip())]

    def _read(self, run_id: str, thorough: bool) -> RunRecord:
        with explaining(f"run {run_id} cannot be read: "):
            run = self._client.runs().read(run_id, thorough)
        if run is None or not run.steps:
            raise HeadraceError(f"the platform tells nothing of the steps of run {run_id}.")
        self.created.run = run
        return run

    def _show_steps(self, run_id: str) -> None:
        """Print each change, so that a step that waits for an image or a machine says so at once."""
        with suppress(HeadraceError):
            for name, step in self._read(run_id, thorough=False).steps.items():
                state = f"{step.status} ({step.reason})" if step.reason else step.status
                if self._shown.get(name) != state and not _waits_for_a_step(step):
                    events.note(printable(f"{name}: {state}"))
                self._shown[name] = state

    def _artifact_store(self, run_id: str) -> ArtifactStore:
        try:
            with explaining():
                return self._client.artifact_store(run_id)
        except HeadraceError:
            return ArtifactStore("its own store", "the identity that the platform uploads with")


def _save_logs(steps: Steps, logs: Mapping[str, list[str]]) -> list[str]:
    """Write every step's state and the failed steps' logs to a new file, and give a sentence for what is left."""
    lines = [f"{name}: {step_line(step)}" for name, step in steps.items()]
    for name, log in logs.items():
        lines += ["", f"--- the log of {name}", *log]
    text = "".join(f"{log_line(line)}\n" for line in lines)
    path = Home().root / "logs" / f"smoke-test-{secrets.token_hex(4)}.log"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        events.note(f"cannot write {path} ({error.strerror}), so here are the logs:\n{text}")
        return []
    return [f"{path} has each step's state, and the logs of those that failed."]


def _errors_of_steps(run: RunRecord, seconds_waited: float | None) -> dict[str, str]:
    """The error of each step that failed. If the test ran out of time, the steps that held it up count too."""
    errors = {}
    for name, step in run.steps.items():
        if f"{name}[0]" in run.steps:  # a loop only sums up its items
            continue
        if step.status == "failed":
            errors[name] = step.error or "the platform gives no reason."
        elif seconds_waited is not None and step.status in ("pending", "running") and not _waits_for_a_step(step):
            errors[name] = f"it was still {step.status} after {seconds_waited:g} s. {step.reason}".strip()
    return errors


def _waits_for_a_step(step: StepRecord) -> bool:
    """Whether the platform has not yet been asked to start it."""
    return step.status == "pending" and not step.attempts


def _log(step: StepRecord) -> list[str]:
    try:
        with explaining():
            return list(step.log_lines())
    except HeadraceError as error:
        return [f"(it cannot be read: {error})"]


def _platform_failure(cause: str) -> CheckResult:
    return CheckResult("steps", "failed", cause, _ADVICE)
