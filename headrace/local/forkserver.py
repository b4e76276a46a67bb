"""Fork servers: processes that import slow modules once, and fork a child for each attempt at a step.

A server must only import: after one TensorFlow op or Polars query, a forked child hangs.

The runner's side is `ForkServers`. It names the modules in one line, and then passes one socket for each attempt. The
child reads its attempt from that socket and writes events to it, and the server adds the child's exit status. When the
runner goes, so do the server and its children.

This module imports little, so that a server can start before the runner has loaded.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module

from headrace.memory import importing
from headrace.usercode import ignore_stale_bytecode


class ForkServers:
    """One fork server for each set of preloaded modules and environment variables."""

    def __init__(self) -> None:
        self._servers: dict[object, _ServerProcess] = {}
        self._spare: _ServerProcess | None = None
        self._started: list[_ServerProcess] = []

    def start_spare(self) -> None:
        """Start a server that imports Headrace while the runner loads. It goes to the first step that it suits."""
        if (os.cpu_count() or 1) > 1:
            self._spare = self._start({})

    def warm(self, preload: tuple[str, ...], env: Mapping[str, str]) -> socket.socket:
        """Start a step's server if need be. It imports while earlier steps run."""
        key = (preload, tuple(sorted(env.items())))
        if key not in self._servers or not self._servers[key].is_alive:
            server = self._take_spare(env) or self._start(env)
            self._servers[key] = server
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

    def _start(self, env: Mapping[str, str]) -> "_ServerProcess":
        server = _ServerProcess(env)
        self._started.append(server)
        return server

    def _take_spare(self, env: Mapping[str, str]) -> "_ServerProcess | None":
        if not (self._spare and self._spare.is_alive and self._spare.surroundings == _surroundings(env)):
            return None
        spare = self._spare
        self._spare = None
        return spare


class _ServerProcess:
    """A fork server as the runner sees it. `control` is the socket to it."""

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
    """Return the variables and the folder that a server would inherit now. Loading a pipeline may change both."""
    return {"PYTHONIOENCODING": "utf-8:backslashreplace", **os.environ, **env}, os.getcwd()


def _serve(control: socket.socket) -> None:
    """Import the modules that the runner names, and fork a child for each socket that it passes, until it goes."""
    with importing():
        from headrace.graph.values import OPTIONAL_TEXT
        from headrace.local.child import run_attempt
        from headrace.runtime.attempts import die_with_parent

    die_with_parent(signal.SIGTERM)
    OPTIONAL_TEXT.parse("")  # pydantic's first use searches every installed package for plug-ins
    with control.makefile("rb", buffering=0) as reader:
        modules = reader.readline()
        if not modules:
            return
    started_ns = time.time_ns()
    ignore_stale_bytecode()
    with importing():
        for module in json.loads(modules):
            try:
                import_module(module)
            except Exception:
                traceback.print_exc()  # the step meets the same error, and reports it
    children: dict[int, socket.socket] = {}
    wakeup, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        while True:
            ready, _, _ = select.select([control, wakeup], [], [])
            if wakeup in ready and signal.SIGTERM in wakeup.recv(4096):
                return
            _reap(children)
            if control in ready:
                _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
                if not descriptors:
                    return
                channel = socket.socket(fileno=descriptors[0])
                channel.set_inheritable(False)
                pid = os.fork()
                if pid == 0:
                    try:
                        die_with_parent(signal.SIGKILL)
                        _detach([control, wakeup, wakeup_writer, *children.values()])
                        run_attempt(channel, started_ns)
                        os._exit(0)  # skips TensorFlow's slow teardown
                    finally:
                        os._exit(1)
                with suppress(OSError):
                    os.setpgid(pid, pid)  # here too, so that no kill comes before the child's own call
                children[pid] = channel
    finally:
        for pid in children:
            kill_group(pid)
            os.waitpid(pid, 0)


def _detach(inherited: list[socket.socket]) -> None:
    """Give a child its own process group, so that whatever it starts can be ended with it."""
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    for connection in inherited:
        connection.close()
    # When memory runs out, the kernel should take the step and spare the runner.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("500")


def _reap(children: dict[int, socket.socket]) -> None:
    """Tell the runner the exit status of each child that has ended, and kill whatever it left running."""
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            kill_group(pid)
            with children.pop(pid) as channel:
                _tell(channel, event="exit", code=os.waitstatus_to_exitcode(status))


def _tell(channel: socket.socket, **event: object) -> None:
    with suppress(OSError):
        # The leading newline ends a line that a killed child left unfinished.
        channel.sendall(b"\n" + json.dumps(event).encode() + b"\n")


def kill_group(pid: int, number: int = signal.SIGKILL) -> None:
    """Send a signal to a step's process and to all that it started, unless they have ended."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
