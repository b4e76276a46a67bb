"""One step of a compiled pipeline, in its container: what the platform does not do by itself is done here."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, Stopped
from headrace.graph.catalog import check_pin_in_image, find_component
from headrace.graph.component import Component
from headrace.graph.masking import declaring, masking_output, step_masker
from headrace.graph.values import ValueType
from headrace.runtime.attempts import retry_after, run_forked
from headrace.runtime.bucket_cache import PROJECT, READS, BucketCache
from headrace.runtime.bundles import unbundle
from headrace.runtime.command_helpers import CommandInputs, from_plan
from headrace.runtime.contract import contract_of
from headrace.runtime.error_text import explain, masked
from headrace.runtime.failures import check_error
from headrace.runtime.flags import StepCall, encode, read_call
from headrace.runtime.flow import positions
from headrace.runtime.machine import fit_threads_to_cpu_limit
from headrace.runtime.plan import (
    CHECK,
    CHIEF_RECORD,
    DONE,
    ONE_FILE,
    RUN_ID,
    VALUES,
    VALUES_FILE,
    LaunchingContract,
    Plan,
    Sources,
    turn_index,
    with_named_paths,
)
from headrace.runtime.read_watcher import ReadWatcher
from headrace.runtime.records import StepRecord
from headrace.runtime.reporting import Reporter
from headrace.runtime.run_context import GPUS_VARIABLE, RUN_VARIABLE
from headrace.runtime.standalone import run_standalone
from headrace.runtime.step import artifact_outputs
from headrace.runtime.workers import Team
from headrace.storage.manifest import EMPTY
from headrace.storage.publish import explaining_permissions, publish

_LONGEST_ERROR = 1_000  # characters that a platform is given to show
_EMPTY_VALUES = {"bool": "false", "int": "0", "float": "0", "list": "[]", "dict": "{}"}


class CompiledStep:
    """A step that a platform has started with a plan. Making one loads its component, and `run` does the work."""

    def __init__(self, name: str, plan: Plan, flags: dict[str, str], scratch: Path) -> None:
        self._name = name
        self._scratch = scratch
        self._plan = plan
        self._contract = contract_of(plan.target)
        if plan.step and not plan.records and RUN_ID not in flags:
            plan.records, run_id = self._contract.records_and_run()
            flags = flags | {RUN_ID: run_id}
        self._reporter = Reporter(plan, flags)
        self._cache: BucketCache | None = None
        self._watcher = ReadWatcher(scratch)
        self.was_cached = True  # until a turn is computed, or the step is skipped
        fit_threads_to_cpu_limit()
        with self._reporter.printing_records(), self._hiding_secrets(), self._reporter.preparing(turn_index(flags)):
            if PROJECT.is_dir():  # not every platform keeps the image's working directory
                os.chdir(PROJECT)
            if plan.pin:
                check_pin_in_image(plan.pin)
            if plan.code:
                unbundle(plan.code, scratch / "code")
            with self._watcher.watching() if plan.cache else nullcontext():
                self.component = self._load_component()
            self._reporter.component = self.component
            self._flags = with_named_paths(flags, self.component, plan)
            self._sources = Sources(plan, self._flags, scratch)

    def _load_component(self) -> Component:
        plan = self._plan
        code = self._scratch / "code"
        if plan.command:
            return from_plan(plan.command, plan.target, code)
        return find_component(self._name, code if plan.code else Path())

    def run(self) -> Any:
        """Do the work, and return the outputs as they may be printed. A loop gives a list of them."""
        with self._reporter.printing_records():
            if not self._prepare():
                return {}
            with self._hiding_secrets():
                return self._run_turns()

    def _prepare(self) -> bool:
        """Test the step's `when`, make its checks and fetch its secrets. Return whether the step is to run."""
        plan = self._plan
        sources = self._sources
        with self._reporter.preparing(sources.index):
            unmet = sources.unmet()
            if unmet:
                events.note(f"skipped: the condition {unmet} is false")
                self._leave_empty_outputs()
                self._reporter.skipped(sources.index, f"the condition {unmet} is false")
                self.was_cached = False
                return False
            for step, problems in plan.checks.items():
                error = check_error(step, sources.value(problems))
                if error:
                    raise HeadraceError(error)
            if plan.secrets:
                os.environ.update(self._contract.fetch_secrets(plan.secrets))
        return True

    @contextmanager
    def _hiding_secrets(self) -> Iterator[None]:
        """Keep the step's secrets out of its log, and out of any error that leaves the block."""
        with declaring([*self._plan.hidden, *self._plan.secrets]), masking_output():
            try:
                yield
            except (Exception, SystemExit) as error:
                is_plain_exit = isinstance(error, SystemExit) and isinstance(error.code, int | None)
                if is_plain_exit or not step_masker():
                    raise
                if not isinstance(error, HeadraceError):
                    sys.stderr.write(masked(traceback.format_exc()))
                kind = Stopped if isinstance(error, Stopped) else HeadraceError
                replacement = kind(explain(error, self._reporter.component))
                replacement.exit_code = getattr(error, "exit_code", 1)
                raise replacement from None

    def _run_turns(self) -> Any:
        plan = self._plan
        sources = self._sources
        with self._reporter.preparing(sources.index):
            os.environ.update({GPUS_VARIABLE: str(plan.gpus), RUN_VARIABLE: sources.run["id"]})
            if plan.cache and not plan.launch:  # a launcher leaves it to its workers, which have the step's image
                self._cache = BucketCache(self._name, self.component, plan)
            is_loop = plan.items is not None and sources.index is None
            turns = positions(sources.value(plan.items), self.component.name) if is_loop else []
        if not is_loop:
            return self._run_turn("")
        results = []
        for sources.index in turns:
            results.append(self._run_turn(f"{sources.index}/"))
        return results

    def _leave_empty_outputs(self) -> None:
        """Write an empty stand-in for each output of a skipped step, since a platform fails a step that lacks one."""
        for name, port in self.component.outputs.items():
            if not isinstance(port.type, ValueType):
                self._put(EMPTY, "", self._flags[name].rstrip("/") + "/")
            elif name in self._flags:
                self._put(name, _EMPTY_VALUES.get(port.type.families[0], "null"), self._flags[name])
        if VALUES in self._flags:  # the platform may still repeat a step over this one's result, which is skipped too
            self._put(VALUES_FILE, self._contract.values_text({}, [0]), self._flags[VALUES])

    def _attempts(self, work: Callable[[], Any], record: StepRecord, forked: bool) -> Any:
        """Do the work under the plan's `retries` and `timeout`, and count the attempts in the record."""
        plan = self._plan
        if not (forked or plan.retries or plan.timeout):
            record.attempts = 1
            return work()
        while True:
            record.attempts += 1
            try:
                return run_forked([work], self.component, plan.timeout)[0]
            except Stopped:
                raise
            except HeadraceError as error:
                retry = retry_after(record.attempts, plan.retries, error)
                if not retry:
                    raise
            events.note(retry.note)
            time.sleep(retry.pause)

    def _run_turn(self, subfolder: str) -> dict[str, Any]:
        """Run the step once, and hand its outputs to the platform.

        Only the turns of a loop inside this container have a `subfolder`. Each of those needs a process of its own.
        """
        with self._reporter.working(self._sources.index) as report:
            record = report.record
            call, value_files = self._read_call(subfolder)
            report.arguments = call.arguments

            def compute(call: StepCall) -> dict[str, Any]:
                return dict(self._attempts(partial(self._run_once, call), record, forked=bool(subfolder)))

            if self._cache:
                outputs, is_hit = self._cache.run(call, self._sources.index, compute)
            else:
                outputs = compute(call)
                is_hit = False
            if CHIEF_RECORD in outputs:
                chief: StepRecord = outputs.pop(CHIEF_RECORD)
                record.summary = chief.summary
                record.warnings = chief.warnings
                is_hit = chief.status == "cached"
            if Team.current().is_chief:
                self._hand_over(call, outputs, value_files, subfolder)
            values = {name: value for name, value in outputs.items() if name not in call.destinations}
            record.outputs = step_masker().named(values)
            report.outputs = outputs | record.outputs
            uris = self._contract.output_uris(self._flags, call.destinations)
            record.outputs = record.outputs | uris
            record.artifacts = list(uris)
            record.status = "cached" if is_hit else "ran"
        self.was_cached &= is_hit
        if is_hit and subfolder:
            events.note(f"item {self._sources.index} was served from the cache")
        return report.outputs

    def _read_call(self, subfolder: str) -> tuple[StepCall, dict[str, str]]:
        """Work out this turn's call, and the file for each value that the platform takes by itself."""
        component = self.component
        given = self._sources.given(self.component)
        values = (name for name, port in component.outputs.items() if not port.is_artifact)
        value_files = {name: given.pop(name) for name in values if name in given}
        given |= {name: given[name] + subfolder for name in artifact_outputs(component) if name in given}
        for name, kind in artifact_outputs(component).items():
            if kind.companions and name in given:  # a platform carries one path, so that is a folder for them all
                given[name] = given[name].rstrip("/") + "/"
        if "checkpoints" in given and "checkpoints" not in component.inputs:
            given["checkpoints"] += subfolder
        call = read_call(component, given)
        if self._plan.checkpoints:
            call.checkpoints = str(self._sources.value(self._plan.checkpoints))
        return call, value_files

    def _run_once(self, call: StepCall) -> dict[str, Any]:
        if self._plan.launch:
            assert isinstance(self._contract, LaunchingContract)
            return self._contract.launch(self._name, self.component, call, self._plan, self._sources)
        if not (self._cache and Team.current().is_chief):
            return run_standalone(self.component, call, {})
        with self._watcher.watching():
            outputs = run_standalone(self.component, call, {})
        return outputs | {READS: self._watcher.reads()}

    def _hand_over(self, call: StepCall, outputs: dict[str, Any], value_files: dict[str, str], subfolder: str) -> None:
        component = self.component
        values = {name: port.type for name, port in component.outputs.items() if isinstance(port.type, ValueType)}
        for name, destination in call.destinations.items():
            if outputs[name] != destination and not artifact_outputs(component)[name].companions:
                self._put(ONE_FILE, "", destination)
            elif os.path.isdir(destination) and not os.listdir(destination):
                self._put(EMPTY, "", destination)
        for name, path in value_files.items():
            is_plain = isinstance(component, CommandInputs)  # its reader cannot decode
            self._put(name, outputs[name] if is_plain else encode(outputs[name], self._plan.target, values[name]), path)
        if VALUES in self._flags:
            text = self._values_text({name: outputs[name] for name in values})
            self._put(VALUES_FILE, text, self._flags[VALUES] + subfolder)
        if DONE in self._flags:
            self._put("done", "true", self._flags[DONE])
        self._contract.finish(self._flags, component, outputs)

    def _values_text(self, values: dict[str, Any]) -> str:
        """The values as one file, with what the platform needs to repeat a step or to fail the run by itself."""
        plan = self._plan
        turns = values["result"] if self.component is positions else None
        if plan.counted:
            output, loop = plan.counted
            turns = positions(values[output], loop)
        if plan.judged:
            output, check = plan.judged
            error = check_error(check, values[output])
            values = values | {CHECK: {"passed": not error, "error": error[:_LONGEST_ERROR]}}
        return self._contract.values_text(values, turns)

    def _put(self, name: str, text: str, destination: str) -> None:
        (self._scratch / "written").mkdir(exist_ok=True)
        (self._scratch / "written" / name).write_text(text, encoding="utf-8")
        with explaining_permissions(destination):
            publish(self._scratch / "written" / name, destination)
