"""The runner's side of an attempt at a step: hearing from its process, and ending it."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.events import Event
from headrace.local.forkserver import kill_group
from headrace.runtime.attempts import Deadline
from headrace.runtime.forks import explain_exit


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
