"""The runner's side of the fork servers: starting attempts, hearing from them, and ending them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.events import Event
from headrace.graph.model import Step
from headrace.local.forkserver import kill_group
from headrace.runtime.attempts import GRACE_SECONDS, Deadline
from headrace.runtime.forks import explain_exit


class Servers:
    """One fork server for each set of preloaded modules and environment variables."""

    def __init__(self) -> None:
        self._servers: dict[Any, tuple[subprocess.Popen[bytes], socket.socket]] = {}

    def warm(self, step: Step, preload: tuple[str, ...]) -> socket.socket:
        """Start the step's server if need be. It imports while earlier steps run."""
        key = (preload, tuple(sorted(step.env.items())))
        if key in self._servers and self._servers[key][0].poll() is not None:
            self._servers.pop(key)[1].close()
        if key not in self._servers:
            ours, theirs = socket.socketpair()
            command = [sys.executable, "-P", "-u", "-m", "headrace.local.forkserver", str(theirs.fileno())]
            with theirs, tempfile.TemporaryFile() as noise:
                process = subprocess.Popen(
                    [*command, *preload],
                    env={"PYTHONIOENCODING": "utf-8:backslashreplace", **os.environ, **step.env},
                    stdin=subprocess.DEVNULL,
                    stdout=noise,
                    stderr=noise,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C reaches the runner alone, which ends things in order
                )
            self._servers[key] = (process, ours)
        return self._servers[key][1]

    def start(self, step: Step, preload: tuple[str, ...], job: dict[str, Any]) -> "Attempt":
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # a server that has just died shows as an attempt that ends at once
            socket.send_fds(self.warm(step, preload), [b"j"], [theirs.fileno()])
        return Attempt(ours, job, step.timeout)

    def close(self) -> None:
        for process, control in self._servers.values():
            control.close()
            process.terminate()
        for process, _ in self._servers.values():
            try:
                process.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class Attempt:
    """A step's process. Once `ended`, it has either a `result` or an `error`."""

    def __init__(self, channel: socket.socket, job: dict[str, Any], timeout: float | None) -> None:
        self.channel = channel
        self.ended = False
        self.result: Event | None = None
        self.error: str | None = None
        self.deadline = Deadline(None)
        self._job = job
        self._timeout = timeout
        self._pid = 0
        self._started = time.monotonic()
        self._unread = b""

    @property
    def seconds(self) -> float:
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
        if due := self.deadline.signal_due():
            kill_group(self._pid, due)

    def kill(self) -> None:
        if self._pid:
            kill_group(self._pid)

    def _begin(self, pid: int) -> None:
        # The clock starts here, so that waiting for the server's imports does not count against a timeout.
        self._pid, self._started = pid, time.monotonic()
        self.deadline = Deadline(self._timeout)
        with suppress(OSError):
            self.channel.sendall(json.dumps(self._job).encode() + b"\n")

    def _end(self, cause: str) -> None:
        self.ended = True
        if self.deadline.error:
            self.result, self.error = None, self.deadline.error
        elif self.result is None:
            self.error = self.error or cause
