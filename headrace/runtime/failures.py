"""Which step made a run fail, and why: `$run.failed_step` and `$run.error`, as a compiled `on_exit` finds them out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.catalog import find_component
from headrace.graph.values import ValueType

_KILLED = "it ended without saying why, as a step does that is killed for its memory or its time. See its log."
_UNRECORDED = "no reason was recorded. The platform has one, or else the step's log."
_FAILED_CHECK = re.compile(r"step '(?P<step>[^']+)' stops the run: (?P<error>.*)", re.DOTALL)


@dataclass(frozen=True)
class Failure:
    """The step that made a run fail, and its error."""

    step: str  # empty where nothing tells
    error: str

    def traced_to_check(self) -> "Failure":
        """Give the failure of a `stop_if` step if this step only made that one's check, and else this one."""
        check = _FAILED_CHECK.fullmatch(self.error)
        return Failure(check["step"], check["error"]) if check else self


def check_error(step: str, problems: Any) -> str:
    """Give the error of a `stop_if` step that has no container of its own, or "" if there is no problem."""
    try:
        find_component("stop_if").function(ValueType(list[str]).parse(problems))
    except (HeadraceError, ValueError) as error:
        return f"step '{step}' stops the run: {error}"
    return ""


def recorded_failure(records_root: str, run: str, steps: Mapping[str, str], is_known: bool) -> Failure:
    """Find the first failure, in the pipeline's order, in a run's records.

    `steps` has each job's step. With `is_known`, it holds no job but the one that failed. Records that cannot be read
    are no error, since `on_exit` must still report.
    """
    from headrace.runtime.records import read_records  # which a step without a plan has no use for

    known_step = next(iter(steps.values()), "") if is_known else ""
    try:
        records = read_records(records_root, run) if records_root else []
    except HeadraceError as error:
        return Failure(known_step, f"the reason is not known, as the steps' records cannot be read: {error}")
    jobs = list(steps)
    records = [record for record in records if record.job in steps]
    records.sort(key=lambda record: (jobs.index(record.job), record.turn or 0))
    # A platform may stop other steps after a failure, so one that gave a reason comes first.
    for status in ("failed", "running"):
        for record in records:
            if record.status == status:
                return Failure(steps[record.job], record.error or _KILLED)
    return Failure(known_step, _UNRECORDED)
