"""Which steps of a run can start, which are skipped, and what a repeated step gives when its turns end."""

import inspect
from collections.abc import Iterator

from headrace.errors import HeadraceError, count, listing
from headrace.graph.binding import Binding
from headrace.graph.expressions import references_in
from headrace.graph.masking import masker_of
from headrace.graph.model import Step, collect_turns
from headrace.graph.values import as_text
from headrace.runtime.records import RunRecord, StepRecord
from headrace.storage.store import without_secrets


class Scheduler:
    """Decides which steps of a run are `ready`.

    It reads the run's records, so the caller must enter each one that `advance` gives before taking the next.
    """

    def __init__(self, binding: Binding, run: RunRecord) -> None:
        self._binding = binding
        self._run = run
        self._records = run.steps
        self._waiting = dict(binding.graph.steps)
        self._needs = {name: step.needs for name, step in self._waiting.items()}
        self._turns: dict[str, list[str]] = {}  # of each repeated step that has started
        self._unchecked = [step for step in self._waiting.values() if step.component.precheck and self._is_sure(step)]
        self._given_up = False
        self.ready: list[Step] = []

    @property
    def unfinished(self) -> list[str]:
        """The names of the steps that have not started, and of the loops that have not ended."""
        repeating = (name for name in self._turns if not self._ended(name))
        return [*(step.name for step in self.ready), *repeating, *self._waiting]

    @property
    def order(self) -> list[str]:
        """The names of the steps in the pipeline's order, each followed by its turns."""
        return [turn for name in self._binding.graph.steps for turn in (name, *self._turns.get(name, ()))]

    def give_up(self) -> None:
        """Skip every step but `on_exit`, which hears that the run failed."""
        self._given_up = True
        self._unchecked = []

    def advance(self) -> Iterator[StepRecord]:
        """Add to `ready`, and give the records of the steps that end without running."""
        for step in list(self._unchecked):
            yield from self._precheck(step)
        for name, step in self._binding.graph.steps.items():
            record = self._consider(step) if name in self._waiting else None
            if record:
                yield record
            if name in self._turns and not self._ended(name) and all(map(self._ended, self._turns[name])):
                yield self._collect(step)

    def _ended(self, name: str) -> bool:
        return name in self._records and self._records[name].status != "running"

    def _upstream(self, step: Step) -> list[Step]:
        """List the steps that a step waits for, however far back."""
        needed = set(step.needs)
        for name in reversed(self._needs):
            if name in needed:
                needed.update(self._needs[name])
        return [other for name, other in self._binding.graph.steps.items() if name in needed]

    def _is_sure(self, step: Step) -> bool:
        """Whether a step will run, once, if nothing fails."""
        return not (step.loop or step.at_exit or any(other.when for other in (step, *self._upstream(step))))

    def _precheck(self, step: Step) -> Iterator[StepRecord]:
        """Fail a step as soon as it is bound to, and spare the work that would lead up to it."""
        assert step.component.precheck
        names = inspect.signature(step.component.precheck).parameters
        references = references_in([step.inputs.get(name) for name in names])
        sources = {reference.source for reference in references if reference.is_output}
        if not all(name in self._records and self._records[name].status in ("ran", "cached") for name in sources):
            return
        self._unchecked.remove(step)
        outputs = {name: self._records[name].outputs for name in sources}
        try:
            step.component.precheck(**self._binding.arguments(step, outputs, only=names))
        except HeadraceError as error:
            if self._waiting.pop(step.name, None):
                yield StepRecord(step.name, "failed", error=str(error))
                for earlier in self._upstream(step):
                    if self._waiting.pop(earlier.name, None):
                        yield StepRecord(earlier.name, "skipped", reason=f"it leads to {step.name}, which cannot run")

    def _consider(self, step: Step) -> StepRecord | None:
        """Make a waiting step ready if it can start. Return its record if it ends without running."""
        if self._given_up and not step.at_exit:
            del self._waiting[step.name]
            return StepRecord(step.name, "skipped", reason="the run could not start")
        needs = [name for name in self._needs if name != step.name] if step.at_exit else self._needs[step.name]
        statuses = {need: self._records[need].status for need in needs if self._ended(need)}
        lost = [need for need, status in statuses.items() if status in ("failed", "skipped") and not step.at_exit]
        if not lost and len(statuses) < len(needs):
            return None
        del self._waiting[step.name]
        if lost:
            cause = "failed" if statuses[lost[0]] == "failed" else "was skipped"
            return StepRecord(step.name, "skipped", reason=f"{lost[0]} {cause}")
        if step.at_exit:
            self._binding.run |= self._outcome([name for name, status in statuses.items() if status == "failed"])
        outputs = {need: self._records[need].outputs for need in needs}
        try:
            for condition in step.when:
                value = self._binding.value(condition.value, outputs)
                if not condition.holds(value):
                    detail = "" if condition.is_bare else f": it is {as_text(value)}"
                    return StepRecord(step.name, "skipped", reason=f"{condition} is false{detail}")
            turns = self._binding.turns(step, outputs) if step.loop else [step]
        except HeadraceError as error:
            return StepRecord(step.name, "failed", error=str(error))
        if step.loop:
            self._turns[step.name] = [turn.name for turn in turns]
        self.ready += turns
        return None

    def _outcome(self, failed: list[str]) -> dict[str, str]:
        """Tell `on_exit` how the run ended. Of several failures it hears the first in order, as on every target."""
        name = ""
        error = self._run.error or ""
        if failed:
            name = failed[0]
            records = (self._records[turn] for turn in (*self._turns.get(name, ()), name))
            error = next(record.error or "" for record in records if record.status == "failed")
        status = "failed" if failed or self._given_up else "succeeded"
        error = without_secrets(masker_of(self._binding.graph.secrets).text(error))
        return {"status": status, "failed_step": name, "error": error}

    def _collect(self, step: Step) -> StepRecord:
        """Make the record of a repeated step from those of its turns."""
        turns = [self._records[name] for name in self._turns[step.name]]
        seconds = sum(turn.seconds for turn in turns)
        failed = [turn.name for turn in turns if turn.status == "failed"]
        if failed:
            return StepRecord(step.name, "failed", seconds=seconds, error=f"{listing(failed)} failed.")
        outputs = collect_turns([turn.outputs for turn in turns], step.component.outputs)
        reused = bool(turns) and all(turn.status == "cached" for turn in turns)
        summary = count(len(turns), "item")
        return StepRecord(step.name, "cached" if reused else "ran", seconds=seconds, outputs=outputs, summary=summary)
