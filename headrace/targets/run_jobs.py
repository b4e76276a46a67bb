"""From the jobs of a remote run to the steps of the user's pipeline, in the same way for every platform.

A target's reader lists the jobs, with what only the platform knows: their states and times, a kill, and where it has
stored their outputs. Then `complete_jobs` adds what each step's own record says, and `add_steps` undoes the lowering,
by folding turns and the compiler's helpers into the user's steps.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import pairwise
from typing import Any

from headrace.errors import count, listing
from headrace.graph.model import collect_turns, turn_name
from headrace.runtime.command_helpers import ALL_VALUES
from headrace.runtime.plan import PLAN
from headrace.runtime.records import Log, RunRecord, StepRecord, read_records, records_in_log, without_records
from headrace.storage.store import in_parallel
from headrace.targets.client import explained
from headrace.targets.plain_logs import add_printed_outputs, count_retries, record_from_log
from headrace.targets.run_outputs import from_bucket, store_of
from headrace.targets.runs import Names, seconds_between

WHEN_IS_FALSE = "its `when` is false"
# Each platform's words for a step that met a limit, which may be a default that the user has never seen.
_SETTINGS_TO_RAISE = {
    "resources.memory": re.compile(r"OOMKilled|instance type with more memory|ran out of memory"),
    "timeout": re.compile(r"longer than the specified deadline|exceeded its deadline|MaxRuntimeExceeded"),
}
_Records = dict[tuple[str, int | None], StepRecord]  # by job and turn

EXIT = "on_exit"
_HELPER = re.compile(r"(.+?)\.(when(?:-too)*|for_each|inputs|values|[^.]+\.gather)")
_HELPING = {"for_each": "counting its items", "inputs": "preparing its inputs", "values": "reading its values"}
_DONE = ("ran", "cached")


@dataclass
class JobSpec:
    """A job as the platform's definition has it. Several may stand for one step."""

    name: str
    step: str
    needs: list[str] = field(default_factory=list)  # jobs
    plan: dict[str, Any] = field(default_factory=dict)


@dataclass
class JobRun(StepRecord):
    """A job's record while it is being read. Of a repeated job, one without a `turn` stands for the whole loop.

    `name` is the job's, until `add_steps` gives it the step's.
    """

    ended_by_itself: bool = False  # and the platform has not kept its words, so its record has a better `error`
    lacks_outputs: bool = False  # the platform does not tell them
    declared_artifacts: Collection[str] = ()  # the names of those among them that are artifacts
    read_values: Callable[[], dict[str, Any]] | None = None  # from the platform's file, if no record is at hand


def complete_jobs(run: RunRecord, run_id: str, specs: list[JobSpec], jobs: list[JobRun], thorough: bool) -> None:
    """Add each job's record to what the platform says of it. A turn that only a record tells of is added to `jobs`.

    `run_id` is what the steps know the run by.
    """
    run.id_in_steps = run_id
    specs_by_name = {spec.name: spec for spec in specs}
    records = _find_records(run, specs_by_name, jobs, thorough)
    listed = {(job.name, job.turn): job for job in jobs}
    for (name, turn), record in records.items():
        if (name, turn) not in listed and (name, None) in listed:
            jobs.append(_recorded_turn(record, loop=listed[name, None]))

    def complete(job: JobRun) -> None:
        _complete_job(run, job, specs_by_name[job.name].step, records.get((job.name, job.turn)))

    in_parallel(complete, jobs, "reading steps")


def add_steps(run: RunRecord, specs: list[JobSpec], jobs: list[JobRun], names: Names) -> None:
    """Fill a run's `steps` from its jobs. The run's own `error` stays only where no step has one."""
    order = {step: position for position, step in enumerate(names.steps.values())}
    layout = _StepOrder(sorted(specs, key=lambda spec: order.get(spec.step, len(order))))
    turns_by_step: dict[str, dict[int | None, StepRecord]] = defaultdict(dict)
    for job in jobs:
        record_fields = {field.name: getattr(job, field.name) for field in fields(StepRecord)}
        turns_by_step[layout.step_of[job.name]][job.turn] = StepRecord(**record_fields)
    for helper, (owner, role) in layout.helpers.items():
        for turn, record in turns_by_step[helper].items():
            _fold_helper(record, role, turns_by_step[owner], turn)

    for name in layout.order:
        whole = turns_by_step[name].get(None)
        numbered = {turn: record for turn, record in turns_by_step[name].items() if turn is not None}
        turns = [replace(numbered[turn], name=turn_name(name, turn)) for turn in sorted(numbered)]
        if turns and all(turn.status == "skipped" for turn in turns):  # a platform may skip each item by itself
            whole = turns[0]
            turns = []
        run.steps[name] = _collect(name, turns, whole) if turns else _explained(name, whole, layout, run)
        run.steps |= {turn.name: turn for turn in turns}
    _collect_copies(run)

    owners = {helper: owner for helper, (owner, _) in layout.helpers.items()}
    run.sources = {name: [owners.get(source, source), *rest] for name, (source, *rest) in run.sources.items()}
    if run.status == "succeeded" or (run.status == "failed" and any(step.error for step in run.steps.values())):
        run.error = None


def plan_in(words: Sequence[Any]) -> dict[str, Any]:
    """Find the plan in a container's arguments, where it may be in pieces. An image without Headrace has none."""
    pieces = (word for flag, word in pairwise(words) if flag == f"--{PLAN}")
    try:
        return dict(json.loads("".join(pieces)))
    except (ValueError, TypeError):
        return {}


def own_error(message: str) -> str | None:
    """Find the reason that a step left as its container's last message, inside the platform's words."""
    with suppress(ValueError, KeyError):
        return str(json.JSONDecoder().raw_decode(message, message.index('{"error":'))[0]["error"])
    return None


@contextmanager
def noting_gap(gaps: list[str], what: str) -> Iterator[None]:
    """Note an error among a run's `gaps`, since its states are worth showing even without its bucket or logs."""
    try:
        yield
    except Exception as error:
        gaps.append(f"cannot read {what}: {explained(error)}")


def _find_records(run: RunRecord, specs: dict[str, JobSpec], jobs: list[JobRun], thorough: bool) -> _Records:
    """Read the records in the run's bucket, and look in a job's log for each one that is not there.

    Unless the reading is `thorough`, it looks only for records that the platform's word needs. A record that is needed
    and is in neither place is noted among the run's gaps.
    """
    ours = [job for job in jobs if specs[job.name].plan and job.status in ("ran", "failed", "running")]
    needy = [job for job in ours if _needs_record(job, specs[job.name].plan)]
    roots = [specs[job.name].plan["records"] for job in ours if specs[job.name].plan.get("records")]
    records: _Records = {}
    bucket_gaps: list[str] = []
    if roots and (thorough or needy or any(job.read_values for job in ours)):
        with noting_gap(bucket_gaps, f"the steps' records under {roots[0]}"):
            store_of(roots[0])
            records = {(record.job, record.turn): record for record in read_records(roots[0], run.id_in_steps)}

    def search_log(job: JobRun) -> list[str]:
        gaps: list[str] = []
        with noting_gap(gaps, f"the log of {specs[job.name].step}"):
            for record in _records_of_log(job, job in missing):
                logged[job.name, record.turn] = replace(record, job=job.name)
        return gaps

    ended = [job for job in ours if job.status != "running"]
    wanted = ended if thorough else [job for job in needy if job.status == "ran"]
    missing = [job for job in wanted if not _has_final_record(job, records)]
    # A record has no attempts while its step runs, nor if an earlier release wrote it.
    counted = {key for key, record in records.items() if record.attempts}
    may_have_retried = [job for job in ours if thorough and specs[job.name].plan.get("retries")]
    searched = missing + [job for job in may_have_retried if job not in missing and (job.name, job.turn) not in counted]
    logged: _Records = {}
    gaps_by_job = in_parallel(search_log, searched, "reading logs")
    records |= logged
    for job, log_gaps in zip(searched, gaps_by_job, strict=True):
        if job in needy and not _has_final_record(job, records):
            causes = [*bucket_gaps, *log_gaps] or [f"step '{specs[job.name].step}' has left no record."]
            run.gaps += [cause for cause in causes if cause not in run.gaps]
    return records


def _records_of_log(job: JobRun, lacks_record: bool) -> list[StepRecord]:
    """Give the records in a job's log. From a log without any, count the job's retries and make the record it lacks."""
    lines = list(job.log_lines())
    records = records_in_log(lines)
    if not records:
        job.attempts += count_retries(lines)
        plain = record_from_log(lines, job.status == "failed") if lacks_record else None
        records = [replace(plain, turn=job.turn, is_partial=True)] if plain else []
    for record in records:
        if job.lacks_outputs and record.is_partial:
            add_printed_outputs(record, lines, job.declared_artifacts)
    return [record for record in records if job.turn in (None, record.turn)]  # a container may run a whole loop


def _needs_record(job: JobRun, plan: dict[str, Any]) -> bool:
    """Say whether the platform alone would give a job the wrong status, no outputs, or an error that says nothing."""
    if job.status == "ran":
        return bool(job.lacks_outputs or plan.get("when") or plan.get("cache"))
    return job.ended_by_itself


def _has_final_record(job: JobRun, records: _Records) -> bool:
    """Say whether there is a record of how a job ended, or for a whole loop of how each of its known turns did."""
    statuses = [
        record.status for (name, turn), record in records.items() if name == job.name and job.turn in (None, turn)
    ]
    return bool(statuses) and "running" not in statuses


def _complete_job(run: RunRecord, job: JobRun, step: str, record: StepRecord | None) -> None:
    if record:
        _apply_record(job, record)
    if job.log:
        job.log = partial(_for_people, job.log)
    if job.status not in _DONE:
        job.outputs = {}
        job.artifacts = []
        job.downloads = {}
    elif job.read_values:
        with noting_gap(run.gaps, f"the values of {step}"):
            job.outputs |= job.read_values()
    if job.error:
        job.error = _with_setting_to_raise(job.error)


def _for_people(log: Log) -> Iterator[str]:
    return without_records(log())


def _with_setting_to_raise(error: str) -> str:
    for setting, words in _SETTINGS_TO_RAISE.items():
        if words.search(error):
            return f"{error.rstrip('.')}. Give the step a higher `{setting}`."
    return error


def _recorded_turn(record: StepRecord, loop: JobRun) -> JobRun:
    """Make the job of a turn that the platform does not list. `loop` is what it says of all the turns together."""
    job = JobRun(record.job, "ran", turn=record.turn, attempts=1, ended_by_itself=record.status == "failed")
    if record.status == "running":
        job.status = "failed" if loop.status == "failed" else "running"  # in a failed loop, it was killed
    elif record.status == "failed":
        job.status = "failed"
    if job.status == "failed":
        job.error = loop.error
    elif job.status == "running":
        job.seconds = seconds_between(record.started, None)
    return job


def _apply_record(job: JobRun, record: StepRecord) -> None:
    """Take a job's outcome from its record.

    The platform's word on a failure stands: a record may be an earlier attempt's, or end before the outputs' upload.
    """
    job.warnings = record.warnings
    if record.attempts:  # those in the last container, and the platform counts any containers before it
        job.attempts = max(job.attempts - 1, 0) + record.attempts
    if record.ended and job.status in ("ran", "failed") and not job.seconds:
        job.seconds = seconds_between(record.started, record.ended)
    is_cut_short = job.error and (record.error or "").startswith(job.error)  # a container's last message has 1 KB
    if record.error and (job.ended_by_itself or is_cut_short):
        job.error = record.error
    if job.status != "ran" or record.status not in ("ran", "cached", "skipped"):
        return
    job.status = record.status
    job.reason = record.reason
    job.summary = record.summary
    job.outputs |= record.values
    if not record.is_partial:
        job.read_values = None
    for name in record.artifacts:
        if name not in job.outputs:
            location = _readable_uri(record.outputs[name])
            job.add_artifact(name, location, from_bucket(location))


def _readable_uri(uri: str) -> str:
    """Spell an artifact's URI as Headrace's stores take it: Kubeflow's minio:// as s3://, and without a query."""
    return re.sub("^minio://", "s3://", uri.partition("?")[0])


class _StepOrder:
    """The user's steps, each after those it needs, and the helpers that the compiler put around them."""

    def __init__(self, specs: list[JobSpec]) -> None:
        self.step_of = {spec.name: spec.step for spec in specs}
        self._needs = {spec.step: [self.step_of[need] for need in spec.needs if need in self.step_of] for spec in specs}
        self.helpers: dict[str, tuple[str, str]] = {}  # each one's step and role
        for name in self._needs:
            step_and_role = _helped(name, self._needs)
            if step_and_role:
                self.helpers[name] = step_and_role
        self.order: list[str] = []
        for name in sorted(self._needs, key=lambda step: step == EXIT):
            self._place(name)

    def needs(self, name: str) -> list[str]:
        """List the user's steps that a step waits for, also through helpers. `on_exit` depends on none."""
        direct = [] if name == EXIT else self._needs[name]
        steps = []
        for need in direct:
            steps += self.needs(need) if need in self.helpers else [need]
        return steps

    def _place(self, name: str) -> None:
        if name not in self.order and name not in self.helpers:
            for need in self.needs(name):
                self._place(need)
            self.order.append(name)


def _helped(name: str, steps: Collection[str]) -> tuple[str, str] | None:
    """Give the step that a helper was added for and the helper's role, or None if the name is no helper's.

    A nested pipeline's step has a dot in its name too, but what comes before that dot is no step.
    """
    match = _HELPER.fullmatch(name)
    if not match:
        return None
    owner, role = match.groups()
    if role == "for_each" and owner not in steps:  # a nested pipeline's loop
        inner = (step for step in steps if step.startswith(f"{owner}.") and not _HELPER.fullmatch(step))
        owner = next(inner, owner)
    return (owner, role) if owner in steps else None


def _fold_helper(helper: StepRecord, role: str, turns: dict[int | None, StepRecord], turn: int | None) -> None:
    """Put what a helper did into the turns of the step that it was added for."""
    owner = turns.get(turn)
    if helper.status == "failed" and helper.error:
        doing = _HELPING.get(role, "deciding its `when`" if role.startswith("when") else "gathering its outputs")
        turns[turn] = replace(helper, error=f"{doing} failed: {helper.error}")
    elif helper.status == "pending" and not owner:
        turns[turn] = helper
    elif role == "values" and helper.status in _DONE and owner:
        owner.outputs = {name: value for name, value in owner.outputs.items() if name != ALL_VALUES} | helper.outputs


def _explained(name: str, step: StepRecord | None, layout: _StepOrder, run: RunRecord) -> StepRecord:
    """Give a step its name, and one that did not run the reason that a local run would give."""
    if step and step.status != "skipped":
        return replace(step, name=name)
    needs = [run.steps[need] for need in layout.needs(name)]
    log = step.log if step else None
    lost = next((need for need in needs if need.status in ("failed", "skipped")), None)
    if lost:
        cause = "failed" if lost.status == "failed" else "was skipped"
        return StepRecord(name, "skipped", f"{lost.name} {cause}", log=log)
    if step and step.reason:
        return StepRecord(name, "skipped", step.reason, log=log)
    if run.status != "running":
        return StepRecord(name, "skipped", "the run ended before it started")
    awaited = dict.fromkeys(need.name for need in needs if need.status not in _DONE)
    return StepRecord(name, "pending", f"it waits for {listing(awaited)}" if awaited else "")


def _collect(name: str, turns: list[StepRecord], loop: StepRecord | None) -> StepRecord:
    """Sum up a repeated step's turns. `loop` is what the platform says of them all, which it may not have started."""
    step = StepRecord(name, "ran", log=loop.log if loop else None)
    step.seconds = sum(turn.seconds for turn in turns) or (loop.seconds if loop else 0.0)
    statuses = {turn.status for turn in turns}
    failed = [turn.name for turn in turns if turn.status == "failed"]
    if statuses & {"pending", "running"} or (loop and loop.status in ("pending", "running")):
        step.status = "running"
    elif failed:
        step.status = "failed"
        step.error = f"{listing(failed)} failed."
    elif loop and loop.status == "failed":
        step.status = "failed"
        step.error = loop.error or "not all of its items ran."
    elif "skipped" in statuses or turns[-1].name != turn_name(name, len(turns) - 1):
        step.status = "skipped"
        step.reason = "not all of its items ran"
    else:
        shared = [output for output in turns[0].outputs if all(output in turn.outputs for turn in turns)]
        step.outputs = collect_turns([turn.outputs for turn in turns], shared)
        step.status = "cached" if statuses == {"cached"} else "ran"
        step.summary = count(len(turns), "item")
    return step


def _collect_copies(run: RunRecord) -> None:
    """Add the step for each loop that the compiler wrote out, and that therefore has only its turns as jobs."""
    copies: dict[str, dict[int, StepRecord]] = defaultdict(dict)
    for name, step in run.steps.items():
        match = re.fullmatch(r"(.+)\[(\d+)\]", name)
        if match and match[1] not in run.steps:
            copies[match[1]][int(match[2])] = step
    steps: dict[str, StepRecord] = {}
    for name, step in run.steps.items():
        loop = name.rpartition("[")[0]
        if loop not in copies:
            steps[name] = step
        elif loop not in steps:
            turns = [copies[loop][turn] for turn in sorted(copies[loop])]
            if all(turn.status == "skipped" for turn in turns):
                steps[loop] = replace(turns[0], name=loop)
            else:
                steps |= {record.name: record for record in (_collect(loop, turns, None), *turns)}
    run.steps = steps
