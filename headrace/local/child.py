"""One attempt at one step, in the process that was forked for it, or inside that process's container."""

import faulthandler
import json
import os
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError
from headrace.graph.command import Command
from headrace.graph.component import Component
from headrace.graph.masking import declaring, masking_output
from headrace.graph.pins import check_pin_in_image
from headrace.local.containers import command_in_container, run_in_container
from headrace.local.step_code import ImportWatcher, unpack
from headrace.memory import preload
from headrace.runtime.attempts import run_forked
from headrace.runtime.contract import write_failure
from headrace.runtime.error_text import explain
from headrace.runtime.read_watcher import ReadWatcher
from headrace.runtime.reads import Reads
from headrace.runtime.run_context import RUN_VARIABLE
from headrace.runtime.staging import mounted, stage_inputs
from headrace.runtime.step import execute, output_paths
from headrace.runtime.workers import Team, on_loopback
from headrace.usercode import ignore_stale_bytecode

AttemptJob = dict[str, Any]


def run_job(channel: socket.socket, imports_since_ns: int) -> None:
    """Read an attempt's job from the runner's socket, run it, and send its events and its outcome back."""

    def send(event: events.Event) -> None:
        channel.sendall(json.dumps(event).encode() + b"\n")

    def work(component: Component, read_watcher: ReadWatcher) -> events.Event:
        scratch = Path(job["scratch"])
        mounts = component.inputs if job["container"] else job["mounts"]
        arguments = stage_inputs(component, job["arguments"], Path(job["downloads"]), scratch, mounts)
        if job["container"] and isinstance(component, Command):
            return _execute(*command_in_container(component, {**job, "arguments": arguments}), job, dict, read_watcher)
        if job["container"]:
            return run_in_container(component, {**job, "arguments": arguments}, send)
        with mounted(component, arguments, job["mounts"], scratch) as arguments:
            return _execute(component, arguments, job, partial(watcher.stamps, imports_since_ns), read_watcher)

    send({"event": "started", "pid": os.getpid()})
    with channel.makefile("rb") as reader:
        job = json.loads(reader.readline())
    with suppress(OSError):  # a full disk must not hide the step's own error
        _log_to(job["log"])
    sys.path[:] = job["path"]
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or every forked step would draw the same numbers
    watcher = ImportWatcher()
    with declaring(job["hidden"]), masking_output():
        outcome = _attempt(job, work, send)
    send(outcome)


def run_job_in_container() -> None:
    """Run an attempt inside its image. The job comes on standard input, and events go to standard output."""
    since_ns = time.time_ns()
    job = json.loads(sys.stdin.buffer.readline())
    lifeline = os.dup(0)
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def end_with_the_runner() -> None:
        os.read(lifeline, 1)  # a container outlives a killed client, but its input closes
        os._exit(1)

    threading.Thread(target=end_with_the_runner, daemon=True).start()
    sys.path[:0] = job["path"]
    ignore_stale_bytecode()
    watcher = ImportWatcher()

    def work(component: Component, read_watcher: ReadWatcher) -> events.Event:
        preload(component.preload)
        return _execute(component, job["arguments"], job, partial(watcher.stamps, since_ns), read_watcher)

    def send(event: events.Event) -> None:
        print(json.dumps(event), file=channel)

    with declaring(job["secrets"]):  # what the container prints is masked outside it
        send(_attempt(job, work, send))
    os._exit(0)


def _execute(
    component: Component,
    arguments: dict[str, Any],
    job: AttemptJob,
    stamps: Callable[[], dict[str, str]],
    read_watcher: ReadWatcher,
) -> events.Event:
    def work() -> events.Event:
        team = Team.current()
        folder = Path(job["outputs"]) if team.is_chief else Path(job["scratch"], f"worker-{team.index}")
        with nullcontext() if team.is_chief else events.sending_to(events.print_event):
            values = execute(component, arguments, output_paths(component, folder), Path(job["checkpoints"]))
        reads = read_watcher.reads() if job["watch"] else Reads(unseen="was not watched")
        return {"event": "result", "values": values, "imports": stamps(), "reads": asdict(reads)}

    return dict(run_forked(on_loopback(job["workers"], work), component)[0]) if job["workers"] > 1 else work()


def _attempt(
    job: AttemptJob, work: Callable[[Component, ReadWatcher], events.Event], send: events.Sink
) -> events.Event:
    """Run the job, and return the event with its result or its error."""

    def send_and_log(event: events.Event) -> None:
        send(event)
        with suppress(OSError):
            events.print_event(event)

    faulthandler.enable()
    sys.dont_write_bytecode = True
    os.environ["TMPDIR"] = tempfile.tempdir = job["scratch"]
    os.environ.pop("TF_CONFIG", None)  # it would be the runner's, and no step's
    os.environ.update(job["env"] | {RUN_VARIABLE: job["run"]})
    component = None
    with events.sending_to(send_and_log):
        try:
            if job["pin"]:
                check_pin_in_image(job["pin"])
            read_watcher = ReadWatcher(Path(job["scratch"]))
            with read_watcher.watching() if job["watch"] else nullcontext():
                component = unpack(job["component"])
                outcome = work(component, read_watcher)
        except BaseException as error:
            outcome = {"event": "error", "text": explain(error, component)}
            write_failure(outcome["text"])
            with suppress(OSError):
                if isinstance(error, HeadraceError) and error.__cause__ is None:
                    print(f"error: {error}", file=sys.stderr)
                else:
                    traceback.print_exc()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    return outcome


def _log_to(path: str) -> None:
    noise = os.pread(2, 1 << 20, 0)  # what the preloaded modules printed as they were imported
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.write(2, noise)


if __name__ == "__main__":
    run_job_in_container()
