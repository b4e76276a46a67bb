"""A process that imports slow modules once and forks a child for each step.

It must only import: after one TensorFlow op or Polars query, a forked child hangs.

The runner names the modules in one line, and then passes one socket for each attempt at a step. The child reads its job
from that socket and writes events to it; the server adds the child's exit status. When the runner goes, so does
everything here.
"""

import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module

from headrace.memory import freeze_later_imports, importing
from headrace.usercode import ignore_stale_bytecode


def kill_group(pid: int, number: int = signal.SIGKILL) -> None:
    """Send a signal to a step's process and to all that it started, unless they have ended."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def _tell(channel: socket.socket, **event: object) -> None:
    with suppress(OSError):
        # The leading newline ends a line that a killed child left unfinished.
        channel.sendall(b"\n" + json.dumps(event).encode() + b"\n")


def serve(control: socket.socket) -> None:
    """Import the modules that the runner names, and fork a child for each socket that it passes, until it goes."""
    with importing():
        from headrace.graph.values import OPTIONAL_TEXT
        from headrace.local.child import run_job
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
    freeze_later_imports()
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
                        run_job(channel, started_ns)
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
    for each in inherited:
        each.close()
    # When memory runs out, the kernel should take the step and spare the runner.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("500")


def _reap(children: dict[int, socket.socket]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            kill_group(pid)
            with children.pop(pid) as channel:
                _tell(channel, event="exit", code=os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
