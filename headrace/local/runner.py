"""Running a bound graph on this machine: each step in its own process, as soon as it can start."""

import json
import os
import selectors
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from headrace.containers import is_own_image
from headrace.errors import HeadraceError, UsageError, require
from headrace.graph.artifacts import File
from headrace.graph.binding import Binding
from headrace.graph.command import Command
from headrace.graph.masking import masker_of
from headrace.graph.model import Step
from headrace.graph.values import ValueType
from headrace.local.cache import Cache, import_paths_of, key_fields_of, users_code
from headrace.local.child import AttemptSpec, ContainerSpec, choose_container
from headrace.local.delivery import OutputLocation, check_locations, deliver, output_locations
from headrace.local.display import Display
from headrace.local.forkserver import ForkServers
from headrace.local.history import Home, RunHistory
from headrace.local.running_step import Attempt, RunningStep
from headrace.local.scheduler import Scheduler
from headrace.local.step_code import pack
from headrace.runtime.attempts import retry_after
from headrace.runtime.code_version import UNTRACKED_VARIABLE, all_tracked
from headrace.runtime.error_text import explain
from headrace.runtime.key_fields import KeyFields, artifact_fingerprints, cache_key
from headrace.runtime.records import RunRecord, StepRecord, new_run
from headrace.runtime.run_context import SOURCES_VARIABLE
from headrace.runtime.staging import fit_location, pin_models
from headrace.runtime.step import artifact_inputs, artifact_outputs
from headrace.storage.files import list_remote
from headrace.storage.paths import is_remote
from headrace.usercode import is_users, split_reference


@dataclass(frozen=True)
class Options:
    """How a pipeline is to be run, as the arguments of `headrace.run` say."""

    cache: bool
    jobs: int | None
    containers: bool
    image: str | None  # implies containers
    output: OutputLocation | Mapping[str, OutputLocation] | None
    scheduled: bool = False  # nobody is watching, so a run that cannot start is a failed run


class Runner:
    """Runs one pipeline once, and records it in the history."""

    def __init__(
        self, binding: Binding, home: Home, display: Display, options: Options, servers: ForkServers | None = None
    ) -> None:
        self._options = options
        self._containers: dict[str, ContainerSpec] = {}
        self._binding = binding
        graph = binding.graph
        self._graph = graph
        self._home = home
        self._display = display
        self._history = RunHistory(home)
        self._masker = masker_of(graph.secrets)
        self._code = set(filter(is_users, graph.files))  # the user's files that the run has used so far
        self._lineage = _Lineage()
        self._cache = Cache(self._history, graph.name, options.cache)
        self._jobs = options.jobs or max(4, os.cpu_count() or 1)
        self._servers = servers or ForkServers()
        self._running: dict[str, RunningStep] = {}
        sources = {name: [output.source, output.field, *output.keys] for name, output in graph.outputs.items()}
        self._run = replace(new_run(graph.name), params=binding.params, sources=sources)
        binding.run["id"] = self._run.id
        self._scheduler = Scheduler(binding, self._run)

    def run(self) -> RunRecord:
        """Run to the end. Ctrl-C ends the steps and gives the status `interrupted`."""
        locations = output_locations(self._graph, self._options.output)
        check_locations(self._binding, self._history, self._run, locations)
        try:
            self._check()
        except HeadraceError as error:
            if not self._options.scheduled:
                error.args = (self._masker.text(str(error)),)
                raise
            self._run.error = f"the run could not start: {error}"
            self._scheduler.give_up()
        run = self._run
        began = time.monotonic()
        names = [f"{name}[0]" if step.loop else name for name, step in self._graph.steps.items()]
        with (
            self._home.working_on(run.id),
            self._display.showing(run, names),
        ):
            self._history.save_run(self._masked_run())
            try:
                while self._scheduler.unfinished or self._running:
                    self._start_ready_steps()
                    self._wait_for_events()
                run.status = "failed" if run.error or any(step.error for step in run.steps.values()) else "succeeded"
                if run.status == "succeeded":
                    self._deliver(locations)
            except KeyboardInterrupt:
                run.status = "interrupted"
            finally:
                self._servers.close()
            self._abandon_the_rest()
            run.seconds = time.monotonic() - began
            run.steps = {name: run.steps[name] for name in self._scheduler.order if name in run.steps}
            run = self._masked_run()
            self._history.save_run(run)
        return run

    def _masked_run(self) -> RunRecord:
        """Return the run as it is shown and stored. Only the steps get the true values."""
        run = self._run
        steps = {name: self._masked(record) for name, record in run.steps.items()}
        return replace(run, params=self._masker.named(run.params), steps=steps, error=self._masker.data(run.error))

    def _masked(self, record: StepRecord) -> StepRecord:
        step = self._graph.steps[record.name.partition("[")[0]]
        return record.masked(self._masker, artifact_outputs(step.component))

    def _check(self) -> None:
        """Choose the containers, and raise if an input, a module or a secret is missing."""
        steps = sorted(self._graph.steps.values(), key=lambda step: not step.at_exit)
        for step in steps:  # `on_exit` first, to report
            needs_its_image = isinstance(step.component, Command) and is_own_image(step.image)
            if needs_its_image or self._options.containers or self._options.image:
                self._containers[step.name] = choose_container(step, self._options.image)
        self._binding.check_known_arguments(self._check_files)
        for step in steps:
            for module in self._preload(step):
                require(module, f"step '{step.name}'")
            unset = [variable for variable in step.secrets if variable not in os.environ]
            if unset:
                raise UsageError(
                    f"step '{step.name}' needs the secret {unset[0]}. Here, set it as an environment variable."
                )

    def _deliver(self, locations: dict[str, str]) -> None:
        try:
            check_locations(self._binding, self._history, self._run, locations)
            self._run.delivered = deliver(self._run, self._graph, locations)
        except (HeadraceError, OSError) as error:
            self._run.status = "failed"
            self._run.error = f"cannot copy the outputs: {explain(error, None)}"

    def _preload(self, step: Step) -> tuple[str, ...]:
        return () if step.name.partition("[")[0] in self._containers else step.component.preload

    def _check_files(self, step: Step, name: str, value: Any) -> None:
        """Raise a UsageError if an argument names a file that is absent or of the wrong sort."""
        wanted = step.component.inputs[name].type
        try:
            if isinstance(wanted, ValueType):
                if not wanted.names_code(value):
                    return
                wanted = File
                value = split_reference(value)[0]
            for location in step.component.inputs[name].locations(value):
                if is_remote(location):
                    list_remote(location)
                else:
                    fit_location(wanted, Path(location))
        except HeadraceError as error:
            raise UsageError(f"{self._binding.describe(step, name)}: {error}") from None

    def _start_ready_steps(self) -> None:
        """Start steps until none is ready or enough are running, and start each attempt that is due."""
        while True:
            for record in self._scheduler.advance():
                self._finish(record)
            if not self._scheduler.ready or len(self._running) >= self._jobs:
                break
            while self._scheduler.ready and len(self._running) < self._jobs:
                with self._home.stable():
                    self._start_or_reuse(self._scheduler.ready.pop(0))
        for running in self._running.values():
            if running.attempt is None and time.monotonic() >= running.retry_at:
                step = running.step
                spec = self._next_attempt(running)
                running.attempt = Attempt(self._servers.fork(self._preload(step), step.env), spec, step.timeout)

    def _next_attempt(self, running: RunningStep) -> AttemptSpec:
        """Describe a step's next attempt, with what only the run as a whole knows."""
        spec = running.next_attempt(self._graph.secrets)
        if "code_version" in running.arguments:  # the step records where a model came from
            sources = self._masker.data(self._lineage.sources(running.step.name))
            spec["env"] = spec["env"] | {SOURCES_VARIABLE: json.dumps(sources)}
            if not all_tracked(self._code):
                spec["env"][UNTRACKED_VARIABLE] = "true"
        return spec

    def _start_or_reuse(self, step: Step) -> None:
        """Finish a step with an earlier result if the cache has one, and otherwise add it to those that run."""
        record = StepRecord(step.name, "running")
        done = self._run.steps
        declared = step.name.partition("[")[0]
        known = {ended.outputs[name]: value for ended in done.values() for name, value in ended.fingerprints.items()}
        try:
            given = self._binding.arguments(step, {name: ended.outputs for name, ended in done.items()})
            arguments = pin_models(step.component, given)
            packed = pack(step.component)
            record.key_fields = key_fields_of(step, packed, arguments, known, self._containers.get(declared))
        except HeadraceError as error:
            self._finish(replace(record, status="failed", error=str(error)))
            return
        self._lineage.add(step, arguments, record.key_fields, done)
        record.key = cache_key(record.key_fields)
        if arguments == given:
            earlier, record.reason = self._cache.find(step, record, import_paths_of(step, arguments))
        else:
            earlier = None
            record.reason = "reads a registry"
        if earlier:
            self._code |= users_code(step, arguments, earlier)
            reused = replace(earlier, name=step.name, status="cached", key_fields=record.key_fields)
            self._finish(replace(reused, reason="", seconds=0.0, attempts=0, imports={}))
            return
        # Slow imports first: they get the server that has a head start.
        for later in sorted(self._graph.downstream(declared), key=lambda other: not self._preload(other)):
            if later.name == declared or self._preload(later):
                self._servers.warm(self._preload(later), later.env)
        log = self._home.log(self._run.id, step.name)
        log.parent.mkdir(parents=True, exist_ok=True)
        record.log_file = str(log)
        done[step.name] = record
        self._running[step.name] = RunningStep(
            step,
            record,
            arguments,
            packed,
            self._home,
            self._run.id,
            self._containers.get(declared),
            self._options.cache,
        )
        self._history.save_step(self._run.id, self._masked(record))
        self._display.started(self._masked(record))

    def _wait_for_events(self) -> None:
        """Wait until a step has something to say, or a deadline or a retry is due."""
        if not self._running:
            return
        steps = list(self._running.values())
        due = min(running.attempt.deadline.due if running.attempt else running.retry_at for running in steps)
        with selectors.DefaultSelector() as selector:
            for running in steps:
                if running.attempt:
                    selector.register(running.attempt.channel, selectors.EVENT_READ, running)
            ready = selector.select(min(max(due - time.monotonic(), 0), 60))
        for key, _ in ready:
            self._handle_events(key.data)
        for running in self._running.values():
            if running.attempt:
                running.attempt.enforce_timeout()

    def _handle_events(self, running: RunningStep) -> None:
        """Show a step's new events. If its attempt has ended, retry the step or finish it."""
        attempt = running.attempt
        record = running.record
        assert attempt
        for event in attempt.read():
            event["text"] = self._masker.text(str(event["text"]))
            if event["event"] == "summary":
                record.summary = event["text"]
            elif event["event"] == "warning":
                record.warnings.append(event["text"])
            elif event["event"] != "progress":
                record.notes.append(event["text"])
            self._display.event(record.name, event)
        if not attempt.ended:
            return
        attempt.channel.close()
        running.attempt = None
        record.seconds += attempt.seconds
        error = running.keep_outputs(attempt.result) if attempt.result else attempt.error
        running.clean_up(succeeded=not error)
        retry = retry_after(record.attempts, running.step.retries, error) if error else None
        if retry:
            running.retry_at = time.monotonic() + retry.pause
            self._display.event(record.name, {"event": "note", "text": self._masker.text(retry.note)})
            return
        del self._running[record.name]
        if not error:
            self._code |= users_code(running.step, running.arguments, record)
        if self._masked(record).outputs != record.outputs:
            running.keep_out_of_the_cache()  # the history will not have the true values
        self._finish(replace(record, status="failed" if error else "ran", error=error))

    def _abandon_the_rest(self) -> None:
        for running in self._running.values():
            if running.attempt:
                running.attempt.channel.close()
            running.clean_up(succeeded=False)
            self._finish(replace(running.record, status="failed", error="interrupted."))
        for name in self._scheduler.unfinished:
            self._finish(StepRecord(name, "skipped", reason="the run was interrupted"))

    def _finish(self, record: StepRecord) -> None:
        self._run.steps[record.name] = record
        self._history.save_step(self._run.id, self._masked(record))
        self._display.finished(self._masked(record))


class _Lineage:
    """Knows which files from outside a run each of its artifacts was made from."""

    def __init__(self) -> None:
        self._sources: dict[str, dict[str, str]] = {}  # for each step, each source's fingerprint by its location

    def add(
        self, step: Step, arguments: Mapping[str, Any], key_fields: KeyFields, done: Mapping[str, StepRecord]
    ) -> None:
        """Give a step its own outside inputs, and those of the steps whose artifacts it takes."""
        makers = {record.outputs[name]: record.name for record in done.values() for name in record.artifacts}
        sources: dict[str, str] = {}
        for name in artifact_inputs(step.component):
            port = step.component.inputs[name]
            locations = port.locations(arguments[name])
            fingerprints = artifact_fingerprints(port, key_fields)
            for location, fingerprint in zip(locations, fingerprints, strict=False):
                if location in makers:
                    sources |= self._sources[makers[location]]
                else:
                    sources[str(location)] = fingerprint
        self._sources[step.name] = sources

    def sources(self, step_name: str) -> list[dict[str, str]]:
        """List the location and fingerprint of each outside input that led to a step."""
        sources = sorted(self._sources[step_name].items())
        return [{"location": location, "fingerprint": fingerprint} for location, fingerprint in sources]
