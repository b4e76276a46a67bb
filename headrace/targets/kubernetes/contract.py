"""How a step runs in a pod, on Argo and on Kubeflow.

A step with several workers is a launcher: the pipeline's own pod starts them as a Job, and inputs and outputs pass
between it and them through a bucket.

Argo tells `on_exit` what failed in `workflow.failures`. That is a JSON list in Go's quotes, in no order, of every node
that failed: the DAG, a task, a turn of a task as `task(INDEX:ITEM)`, and each attempt at either as `...(NUMBER)`, even
where a later one succeeded.
"""

import ast
import json
import os
import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, count, require
from headrace.graph.component import Component
from headrace.runtime.contract import FailureSource, Flags, read_failure
from headrace.runtime.failures import Failure
from headrace.runtime.flags import StepCall, encode
from headrace.runtime.plan import (
    CHIEF_RECORD,
    FAILURES,
    ONE_FILE,
    PLAN,
    RUN_ID,
    VALUES,
    VALUES_FILE,
    LaunchingContract,
    Plan,
    Sources,
    write_expression,
)
from headrace.runtime.records import read_records
from headrace.runtime.reporting import only_a_warning
from headrace.runtime.run_context import RUN_VARIABLE
from headrace.runtime.step import artifact_inputs
from headrace.runtime.workers import join_hosts
from headrace.storage.downloads import download
from headrace.storage.files import list_remote
from headrace.storage.paths import BucketPath, is_remote
from headrace.storage.publish import publish
from headrace.targets.kubernetes.worker_job import HOSTS_VARIABLE, WorkerJob

RECORDS_VARIABLE = "HEADRACE_RECORDS"
_NODE = re.compile(r"(?P<job>[^(]*)(\((?P<turn>\d+):[^()]*\))?(\((?P<attempt>\d+)\))?")
_ENDED = re.compile(r"(\w+: )?[\w ]* \(exit code \d+\): (?P<message>\{.*\})\s*", re.DOTALL)


class KubernetesContract(LaunchingContract):
    """A step in a pod of an Argo workflow."""

    rewrites = re.compile(r"\{\{|\$[($]")  # Argo's tags, and Kubernetes' variables
    item_rewrites: re.Pattern[str] | None = re.compile(r'["\\\x00-\x1f\u2028\u2029]')  # Argo leaves JSON's escapes in
    failure_source: FailureSource = "platform"

    def alters_argument(self, text: str, computed: bool = False, variables: Collection[str] = ()) -> str | None:
        """Kubernetes leaves $(name) alone unless the container has that variable. A platform's own are in capitals."""
        for match in re.finditer(r"\{\{|\$\$|\$\(([^()]*)\)", text):
            if match[1] is None or match[1] in variables or re.fullmatch(r"[A-Z_][A-Z0-9_]*|.*(\{\{|\$\$).*", match[1]):
                return f"holds {match[0]!r}, which the platform would replace"
        return "ends in a line break, which the platform would drop" if computed and text.endswith("\n") else None

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        hosts = os.environ.get(HOSTS_VARIABLE)
        if hosts:  # one of a launcher's workers
            join_hosts(hosts.split(","), int(os.environ["JOB_COMPLETION_INDEX"]))
        yield flags

    def records_and_run(self) -> tuple[str, str]:
        """They are variables, which the steps of a compiled file can share."""
        return os.environ.get(RECORDS_VARIABLE, ""), os.environ.get(RUN_VARIABLE, "")

    def reported_failure(self, flags: Flags, steps: Mapping[str, str]) -> Failure:
        return first_failure(Path(flags[FAILURES]).read_text(encoding="utf-8", errors="replace").strip(), steps)

    def launch(self, use: str, component: Component, call: StepCall, plan: Plan, sources: Sources) -> dict[str, Any]:
        return _launch(use, component, call, plan, sources)


def first_failure(text: str, steps: Mapping[str, str]) -> Failure:
    """Find the first failure in Argo's list, in the order of `steps`, which has each job's step, and of the turns."""
    try:
        nodes: list[dict[str, Any]] = json.loads(ast.literal_eval(text) if text.startswith('"') else text) or []
    except (ValueError, SyntaxError):
        return Failure("", "Argo's list of failures cannot be read. `argo get` shows the reason.")
    # For each job, each turn's messages by attempt. -1 stands for a node that is no turn, or no attempt.
    messages: dict[str, dict[int, dict[int, str]]] = {job: {} for job in steps}
    for node in nodes:
        name = _NODE.fullmatch(node["displayName"])
        if name and name["job"] in steps:
            attempts = messages[name["job"]].setdefault(int(name["turn"] or -1), {})
            attempts[int(name["attempt"] or -1)] = node["message"]
    for job, turns in messages.items():
        # The task of a loop only says that a turn failed, and the node above attempts that none is left.
        lost = sorted((turn for turn in turns if -1 in turns[turn]), key=lambda turn: (turn < 0, turn))
        if lost:
            attempts = turns[lost[0]]
            return Failure(steps[job], _reason(attempts[max(attempts)] or attempts[-1]))
    return Failure("", _reason(next(filter(None, (node["message"] for node in nodes)), "")))


def _reason(message: str) -> str:
    """A step's own words, where it left any, and else Argo's."""
    ended = _ENDED.fullmatch(message)
    return (ended and read_failure(ended["message"])) or message or "Argo gives no reason."


def _launch(use: str, component: Component, call: StepCall, plan: Plan, sources: Sources) -> dict[str, Any]:
    """Do what `run_standalone` does, but by workers in pods of their own."""
    require("kubernetes", "`resources.workers` on Kubernetes")
    scratch = sources.scratch
    exchange = f"{sources.value(plan.launch['exchange'])}/{plan.launch['name']}-{secrets.token_hex(4)}"

    def upload(key: str, location: str) -> str:
        if is_remote(location):
            return location
        number = secrets.token_hex(4)  # an input may be a list
        return publish(Path(location), f"{exchange}/in/{key}/{number}/")

    with ExitStack() as cleanup:
        cleanup.callback(_clear, BucketPath.parse(exchange))
        arguments = dict(call.arguments)
        for key in artifact_inputs(component):
            arguments[key] = component.inputs[key].map(partial(upload, key), arguments[key])
        inputs = {key: write_expression(value, lambda _: []) for key, value in arguments.items()}
        worker_plan = Plan(
            plan.target,
            inputs,
            gpus=plan.gpus,
            checkpoints=call.checkpoints,
            code=plan.code,
            command=plan.command,
            hidden=plan.hidden,
            trusted=plan.trusted,
            cache=plan.cache,
            setup=plan.setup,
            records=f"{exchange}/out",
            job="chief",
        )
        flags = {PLAN: worker_plan.dump(), VALUES: f"{exchange}/out/values/", RUN_ID: sources.run["id"]}
        flags |= {key: f"{exchange}/out/{key}/" for key in call.destinations}
        if call.mounts:
            flags["mounts"] = encode(call.mounts, plan.target)
        words = ["step", use, *(word for key, value in flags.items() for word in (f"--{key}", value))]
        _run_workers(plan.launch, words)
        outputs = json.loads(download(list_remote(f"{exchange}/out/values/{VALUES_FILE}"), scratch).read_bytes())
        for key, destination in call.destinations.items():
            made = download(list_remote(f"{exchange}/out/{key}/"), scratch)
            if (made / ONE_FILE).exists():
                made = next(file for file in made.iterdir() if file.name != ONE_FILE)
            outputs[key] = publish(made, destination)
        with only_a_warning("the workers' record cannot be read"):
            for record in read_records(worker_plan.records, sources.run["id"]):
                outputs[CHIEF_RECORD] = record
    return dict(outputs)


def _run_workers(launch: dict[str, Any], words: list[str]) -> None:
    restarts = 0
    while True:
        job = WorkerJob(launch, words)
        if job.run():
            return
        if restarts == launch["restarts"]:
            raise HeadraceError(f"a worker was preempted or lost {count(restarts + 1, 'time')}.")
        restarts += 1
        events.note("a worker was preempted or lost, so all start again, from any checkpoint")
        job.wait_until_ended()


def _clear(remote: BucketPath) -> None:
    with suppress(HeadraceError):
        for entry in list(remote.store.list(remote.prefix)):
            remote.store.delete(entry.key)
