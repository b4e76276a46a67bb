"""The runner's side of a step that has to run: each attempt's process, and the files that it leaves."""

import json
import os
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.events import Event
from headrace.graph.model import Step
from headrace.local.cache import (
    check_inputs_unchanged,
    files_changed,
    folders_changed,
    import_paths_of,
    output_fingerprint,
)
from headrace.local.child import AttemptSpec, ContainerSpec, remove_container
from headrace.local.forkserver import kill_group
from headrace.local.history import Home, plain_name
from headrace.local.step_code import stamp_reads
from headrace.runtime.attempts import Deadline, explain_exit
from headrace.runtime.error_text import explain
from headrace.runtime.read_watcher import Reads
from headrace.runtime.records import StepRecord
from headrace.runtime.step import output_paths
from headrace.usercode import is_users


class Attempt:
    """A step's process. Once `ended`, it has either a `result` or an `error`."""

    def __init__(self, channel: socket.socket, spec: AttemptSpec, timeout: float | None) -> None:
        self.channel = channel
        self.ended = False
        self.result: Event | None = None
        self.error: str | None = None
        self.deadline = Deadline(None)
        self._spec = spec
        self._timeout = timeout
        self._pid = 0
        self._started = time.monotonic()
        self._unread = b""

    @property
    def seconds(self) -> float:
        """How long the attempt has been running."""
        return time.monotonic() - self._started

    def read(self) -> Iterator[Event]:
        """Take what has arrived, and yield the events that are meant for the user."""
        try:
            received = self.channel.recv(1 << 16)
        except OSError:
            received = b""
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:
                continue  # blank, or cut short by a kill
            if event["event"] == "started":
                self._begin(event["pid"])
            elif event["event"] == "result":
                self.result = event
            elif event["event"] == "error":
                self.error = event["text"]
            elif event["event"] == "exit":
                self._end(explain_exit(event["code"]))
            else:
                yield event
        if not received:
            self.kill()
            self._end("its parent process was killed, or could not start.")

    def enforce_timeout(self) -> None:
        """Ask the process to stop if its time is over, and kill it if it has had its grace."""
        due = self.deadline.signal_due()
        if due:
            kill_group(self._pid, due)

    def kill(self) -> None:
        """Kill the process and all that it started."""
        if self._pid:
            kill_group(self._pid)

    def _begin(self, pid: int) -> None:
        # The clock starts here, so that waiting for the server's imports does not count against a timeout.
        self._pid = pid
        self._started = time.monotonic()
        self.deadline = Deadline(self._timeout)
        with suppress(OSError):
            self.channel.sendall(json.dumps(self._spec).encode() + b"\n")

    def _end(self, cause: str) -> None:
        self.ended = True
        if self.deadline.error:
            self.result = None
            self.error = self.deadline.error
        elif self.result is None:
            self.error = self.error or cause


@dataclass
class RunningStep:
    """A step from its first attempt to its last. Between attempts, `attempt` is None until `retry_at`."""

    step: Step
    record: StepRecord
    arguments: dict[str, Any]
    packed: dict[str, str]
    home: Home
    run: str
    container: ContainerSpec | None
    cache: bool
    attempt: Attempt | None = None
    retry_at: float = 0.0

    def next_attempt(self, every_secret: list[str]) -> AttemptSpec:
        """Count a new attempt, make its folders, and describe it for its process. It is to mask `every_secret`."""
        for folder in ("outputs", "scratch"):
            (self._work / folder).mkdir(parents=True, exist_ok=True)
        self.record.attempts += 1
        self.record.notes = []
        self.record.warnings = []
        return {
            "component": self.packed,
            "pin": self._pin_for_image,
            "arguments": self.arguments,
            "outputs": str(self._work / "outputs"),
            "scratch": str(self._work / "scratch"),
            "log": str(self.record.log_file),
            "path": [os.path.abspath(entry) for entry in sys.path],
            "env": self.step.env,
            "run": self.run,
            "watch": not self.step.why_never_reused,
            "secrets": list(self.step.secrets),
            "hidden": every_secret,
            "workers": self.step.resources.workers,
            "mounts": self.step.mounts,
            "downloads": str(self.home.work(self.run) / ".downloads"),
            "checkpoints": str(self._checkpoints),
            "container": self.container,
            "name": self._container_name,
        }

    @property
    def _pin_for_image(self) -> str:
        """The step's pin, if its component comes from an image. A project's own code is mounted from this machine."""
        if self.container and not is_users(self.step.component.file):
            return self.step.pin
        return ""

    def keep_outputs(self, result: dict[str, Any]) -> str | None:
        """Move a finished step's artifacts into place with one rename. Return the error, if any."""
        final = self.home.outputs(self.run, self.step.name)
        paths = output_paths(self.step.component, final)
        try:
            check_inputs_unchanged(self.step, self.arguments, self.record.key_fields)
            if paths:
                final.parent.mkdir(parents=True, exist_ok=True)
                (self._work / "outputs").rename(final)
            self.record.fingerprints = {name: output_fingerprint(self.step, name, path) for name, path in paths.items()}
        except (HeadraceError, OSError) as error:
            shutil.rmtree(final, ignore_errors=True)
            return explain(error, None)
        key_fields = self.record.key_fields
        if files_changed(self.step, key_fields) or folders_changed(self.step, self.arguments, key_fields):
            self.keep_out_of_the_cache()  # it may write to one itself, so it has not failed
        self.record.outputs = {**{name: str(path) for name, path in paths.items()}, **result["values"]}
        self.record.artifacts = list(paths)
        reads = Reads(**result["reads"]).in_environment(os.environ)
        self.record.imports = (
            result["imports"] | import_paths_of(self.step, self.arguments).stamp() | stamp_reads(reads)
        )
        return None

    def keep_out_of_the_cache(self) -> None:
        """Give the step's record a key that no later run has."""
        self.record.key = f"{self.record.key}-{self.run}"

    def clean_up(self, succeeded: bool) -> None:
        """Remove what an attempt has left, also what a killed step could not remove itself."""
        if self.container and not succeeded:
            remove_container(self.container["engine"], self._container_name)
        for path in map(Path, self.step.mounts.values()):
            if path.is_symlink() and path.readlink().is_relative_to(self._work):
                path.unlink()
        shutil.rmtree(self._work, ignore_errors=True)
        if succeeded:
            shutil.rmtree(self._checkpoints, ignore_errors=True)

    @property
    def _work(self) -> Path:
        return self.home.work(self.run) / plain_name(self.step.name)

    @property
    def _checkpoints(self) -> Path:
        """The folder of the step's checkpoints. Without the cache, only this run's retries may resume from it."""
        if self.cache and self.step.is_cached:
            return self.home.checkpoints(self.record.key)
        return self.home.work(self.run) / ".checkpoints" / self.step.name

    @property
    def _container_name(self) -> str:
        return f"headrace-{self.run}-{plain_name(self.step.name)}-{self.record.attempts}"
