"""For runs without records: what a step's ordinary log says of it.

A step that an earlier release ran has no record in its log, and may have none in a bucket. Its log still tells its
retries, a cache hit, a skip and its error, and ends with its outputs.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from headrace.runtime.records import CACHED_LINE, StepRecord

_RETRY = re.compile(r"attempt \d+ of \d+ failed, trying again: ")
_SKIP = re.compile(r"skipped: (the condition .* is false)$")
_ENDS_OF_OUTPUTS = {"}", "]", "{}", "[]"}
_SCHEMES = {"minio": "s3", "s3": "s3", "gcs": "gs"}  # by the folder in which Kubeflow keeps each store's files


def count_retries(lines: list[str]) -> int:
    """Count the attempts that failed inside a container and were followed by another."""
    return sum(bool(_RETRY.match(line)) for line in lines)


def record_from_log(lines: list[str], has_failed: bool) -> StepRecord | None:
    """Make a record of how a step ended, or return None if its log does not tell."""
    if has_failed:
        errors = re.findall(r"(?m)(?:^error: .*\n)+", "\n".join(lines) + "\n")
        return StepRecord("", "failed", error=re.sub(r"(?m)^error: ", "", errors[-1]).strip()) if errors else None
    if CACHED_LINE in lines:
        return StepRecord("", "cached")
    for skip in filter(None, map(_SKIP.match, lines)):
        return StepRecord("", "skipped", skip[1])
    return StepRecord("", "ran") if _ENDS_OF_OUTPUTS.intersection(lines) else None


def add_printed_outputs(record: StepRecord, lines: list[str], artifacts: Collection[str]) -> None:
    """Add to a record the outputs that it lacks, from those that a step on Kubeflow printed last."""
    printed = {}
    with suppress(IndexError, ValueError):
        printed = json.loads(re.findall(r"(?ms)^\{$.*?^\}$", "\n".join(lines))[-1])
    for name in [name for name in printed if name not in record.outputs]:
        if name not in artifacts:
            record.outputs[name] = printed[name]
            continue
        path = re.fullmatch(rf"/(minio|s3|gcs)/(.+/{re.escape(name)})(/[^/]*)?", str(printed[name]))
        if path:
            record.outputs[name] = f"{_SCHEMES[path[1]]}://{path[2]}"
            record.artifacts.append(name)
