"""One attempt at one step, in the process that was forked for it."""

import faulthandler
import json
import os
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError
from headrace.local.imports import record_imports
from headrace.local.shipping import unpack
from headrace.runtime.step import execute, explain, output_paths


def run_job(channel: socket.socket, imports_since_ns: int) -> None:
    def send(event: events.Event) -> None:
        channel.sendall(json.dumps(event).encode() + b"\n")

    def send_and_log(event: events.Event) -> None:
        send(event)
        with suppress(OSError):
            events.print_event(event)

    send({"event": "started", "pid": os.getpid()})
    with channel.makefile("rb") as reader:
        job = json.loads(reader.readline())
    component = None
    try:
        _prepare(job)
        with events.sending_to(send_and_log):
            component = unpack(job["component"])
            values = execute(component, job["arguments"], output_paths(component, Path(job["outputs"])))
        outcome = {"event": "result", "values": values, "imports": record_imports(imports_since_ns)}
    except BaseException as error:
        outcome = {"event": "error", "text": explain(error, component)}
        with suppress(OSError):
            if isinstance(error, HeadraceError) and error.__cause__ is None:
                print(f"error: {error}", file=sys.stderr)
            else:
                traceback.print_exc()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    send(outcome)


def _prepare(job: dict[str, Any]) -> None:
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.write(log, os.pread(2, 1 << 20, 0))  # what the preloaded modules printed as they were imported
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    faulthandler.enable()
    sys.path[:] = job["path"]
    # A .pyc file is trusted by size and second, so a quick edit to the user's helper could go unseen.
    sys.dont_write_bytecode = True
    os.environ["TMPDIR"] = tempfile.tempdir = job["scratch"]
    os.environ.update(job["env"])
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or every forked step would draw the same numbers
