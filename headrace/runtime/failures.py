"""Telling which step failed, and why.

`$run.failed_step` and `$run.error`, as a compiled `on_exit` finds them out.

How a step of the smoke test words a failure, so that `headrace smoke-test` can tell what failed.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.catalog import find_component
from headrace.graph.values import ValueType
from headrace.runtime.error_text import explain
from headrace.runtime.records import read_records

_KILLED = "it ended without saying why, as a step does that is killed for its memory or its time. See its log."
_UNRECORDED = "no reason was recorded. The platform has one, or else the step's log."
_FAILED_CHECK = re.compile(r"step '(?P<step>[^']+)' stops the run: (?P<error>.*)", re.DOTALL)


@dataclass(frozen=True)
class Failure:
    """The step that made a run fail, and its error."""

    step: str  # empty where nothing tells
    error: str

    def traced_to_check(self) -> "Failure":
        """The failure of the `stop_if` step, if this step only made that one's check."""
        check = _FAILED_CHECK.fullmatch(self.error)
        return Failure(check["step"], check["error"]) if check else self


def check_error(step: str, problems: Any) -> str:
    """The error of a `stop_if` step that has no container of its own. It is empty if there is no problem."""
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


_AZURE_ROLE = "the role Storage Blob Data Contributor"
_RIGHTS = {
    "s3": {
        "write to": "the right s3:PutObject",
        "list": "the right s3:ListBucket",
        "read from": "the right s3:GetObject",
        "delete from": "the right s3:DeleteObject",
    },
    "gs": {
        "write to": "the permission storage.objects.create",
        "list": "the permission storage.objects.list",
        "read from": "the permission storage.objects.get",
        "delete from": "the permission storage.objects.delete",
    },
    "az": {"write to": _AZURE_ROLE, "list": _AZURE_ROLE, "read from": _AZURE_ROLE, "delete from": _AZURE_ROLE},
}


@contextmanager
def checking(subject: str) -> Iterator[None]:
    """Put the name of what is being checked before any error."""
    try:
        yield
    except Exception as error:
        raise HeadraceError(f"check '{subject}' failed: {explain(error, None)}") from error


def failed_check(error: str) -> tuple[str, str] | None:
    """The subject and the cause in a step's error, or None if no check raised it."""
    match = re.search(r"check '(\w+)' failed: (.*)", error, re.DOTALL)
    return (match[1], match[2]) if match else None


def needed_right(scheme: str, action: str) -> str:
    """What an identity must be granted to `write to`, `list`, `read from` or `delete from` a kind of bucket."""
    rights = _RIGHTS.get("s3" if scheme == "minio" else scheme, {})
    return rights.get(action, f"the right to {action} it")


def right_named_in(cause: str) -> str | None:
    """The right that the test of a bucket names in an error."""
    match = re.search(r", which takes (.+?)\. ", cause)
    return match[1] if match else None
