"""The nodes of an Argo workflow's status. Kubeflow runs its pipelines as such workflows too."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from headrace.errors import HeadraceError
from headrace.runtime.records import Log, StepStatus
from headrace.targets.run_jobs import JobRun, own_error
from headrace.targets.runs import seconds_between

Node = dict[str, Any]
STATUSES: dict[str, StepStatus] = {
    "Running": "running",
    "Succeeded": "ran",
    "Skipped": "skipped",
    "Omitted": "skipped",
    "Failed": "failed",
    "Error": "failed",
}
_CODEC_MARKS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def nodes_of(workflow: dict[str, Any]) -> list[Node]:
    """List a workflow's nodes, which its status may hold compressed."""
    status = workflow.get("status") or {}
    if not status.get("nodes") and status.get("compressedNodes"):
        return list(json.loads(_decompress(base64.b64decode(status["compressedNodes"]))).values())
    if not status.get("nodes") and status.get("offloadNodeStatusVersion"):
        raise HeadraceError("they are offloaded to a database, and the server did not read them from there.")
    return list((status.get("nodes") or {}).values())


def _decompress(packed: bytes) -> bytes:
    """The controller may be set to any of three codecs. As for Argo itself, what has neither mark is Brotli."""
    codec = next((name for mark, name in _CODEC_MARKS.items() if packed.startswith(mark)), "brotli")
    return bytes(pa.input_stream(pa.py_buffer(packed), compression=codec).read())


def pod_name(workflow: dict[str, Any], node: Node) -> str:
    """Give the name of a node's pod."""
    metadata = workflow["metadata"]
    if (metadata.get("annotations") or {}).get("workflows.argoproj.io/pod-name-format") == "v1":
        return str(node["id"])
    template = node.get("templateName") or node.get("templateRef", {}).get("template")
    return f"{metadata['name']}-{template}-{node['id'].rpartition('-')[2]}"


def pods_in(nodes: Iterable[Node]) -> list[Node]:
    """Pick the nodes that are pods, in the order of their attempts."""

    def order(node: Node) -> tuple[str, list[int]]:
        return node.get("startedAt") or "~", [int(number) for number in re.findall(r"\((\d+)\)", node["name"])]

    return sorted((node for node in nodes if node.get("type") == "Pod"), key=order)


def job_run(name: str, turn: int | None, nodes: list[Node], read_log: Callable[[Node], Iterable[str]]) -> JobRun:
    """Make a job from all the nodes of one turn. The outermost has its state, and the last pod the reason for that."""
    outer = min(nodes, key=lambda node: len(node["name"]))
    pods = pods_in(nodes)
    job = JobRun(name, STATUSES.get(outer.get("phase", ""), "pending"), turn=turn, attempts=len(pods))
    last = pods[-1] if pods else outer
    message = " ".join((last.get("message") or "").split("\n")).strip()
    job.seconds = sum(seconds_between(pod.get("startedAt"), pod.get("finishedAt")) for pod in pods)
    job.notes = [
        f"attempt {number} ended: {_reason(pod.get('message') or pod.get('phase', ''))}"
        for number, pod in enumerate(pods[:-1], 1)
    ]
    job.log = _joined_log(pods, read_log) if pods else None
    if job.status == "failed":
        job.error = _reason(message) or outer.get("message") or "the platform gives no reason."
        job.ended_by_itself = bool(re.search(r"\(exit code [12]\)", message)) and not own_error(message)
    elif job.status in ("pending", "running") and last.get("phase", "Pending") == "Pending":
        job.status = "pending"
        job.reason = message
    elif job.status == "running" and STATUSES.get(last["phase"]) == "failed":
        job.status = "pending"
        job.reason = f"to be tried again, after: {_reason(message)}"
    return job


def _reason(message: str) -> str:
    """A step's own words count only where it ended by itself: one that was stopped leaves a message too."""
    own_words = own_error(message)
    if own_words and re.search(r"Error \(exit code [12]\)", message):
        return own_words
    return message[: message.index('{"error":')] + own_words if own_words else message


def _joined_log(pods: list[Node], read_log: Callable[[Node], Iterable[str]]) -> Log:
    def lines() -> Iterator[str]:
        for number, pod in enumerate(pods, 1):
            if len(pods) > 1:
                yield f"--- attempt {number} of {len(pods)}"
            try:
                if pod.get("phase") != "Pending":
                    yield from read_log(pod)
            except HeadraceError as error:
                if number == len(pods):
                    raise
                yield f"({error})"  # as after a preemption, which takes the pod away

    return lines
