"""The runner's side of the fork servers. It imports little, so that one can start before the runner has loaded."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress


class _Server:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.surroundings = _surroundings(env)
        self.control, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as noise:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "headrace.local.forkserver", str(theirs.fileno())],
                env=self.surroundings[0],
                stdin=subprocess.DEVNULL,
                stdout=noise,
                stderr=noise,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the runner alone, which ends things in order
            )

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None


def _surroundings(env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """What a process inherits, and a pipeline's files may change as they load."""
    return {"PYTHONIOENCODING": "utf-8:backslashreplace", **os.environ, **env}, os.getcwd()


class Servers:
    """One fork server for each set of preloaded modules and environment variables."""

    def __init__(self) -> None:
        self._servers: dict[object, _Server] = {}
        self._spare: _Server | None = None
        self._started: list[_Server] = []

    def start_spare(self) -> None:
        """Start a server that imports Headrace while the runner loads. It goes to the first step that it suits."""
        if (os.cpu_count() or 1) > 1:
            self._spare = self._start({})

    def warm(self, preload: tuple[str, ...], env: Mapping[str, str]) -> socket.socket:
        """Start a step's server if need be. It imports while earlier steps run."""
        key = (preload, tuple(sorted(env.items())))
        if key not in self._servers or not self._servers[key].is_alive:
            server = self._servers[key] = self._take_spare(env) or self._start(env)
            with suppress(OSError):
                server.control.sendall(json.dumps(preload).encode() + b"\n")
        return self._servers[key].control

    def fork(self, preload: tuple[str, ...], env: Mapping[str, str]) -> socket.socket:
        """Have a server fork a child, and return the socket to it."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # a server that has just died shows as an attempt that ends at once
            socket.send_fds(self.warm(preload, env), [b"j"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        """End every server, and with it any step that still runs."""
        from headrace.runtime.attempts import GRACE_SECONDS

        for server in self._started:
            server.control.close()
            server.process.terminate()
        for server in self._started:
            try:
                server.process.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                server.process.kill()
                server.process.wait()

    def _start(self, env: Mapping[str, str]) -> _Server:
        server = _Server(env)
        self._started.append(server)
        return server

    def _take_spare(self, env: Mapping[str, str]) -> _Server | None:
        if not (self._spare and self._spare.is_alive and self._spare.surroundings == _surroundings(env)):
            return None
        spare = self._spare
        self._spare = None
        return spare
