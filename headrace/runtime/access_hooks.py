"""Hearing of each file, variable, connection and process that Python code turns to.

Python's audit events tell of most. For the rest, three of its functions are wrapped for as long as a step runs.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any, Literal

# The first three are the uses of a path that is read. "code" is a module that is run.
Access = Literal[
    "file", "names", "all", "write", "append", "temporary", "variable", "network", "program", "database", "code"
]
Listener = Callable[[Access, Any, FrameType], None]  # takes what was accessed, and the frame that did it

_AUDIT_EVENTS: dict[str, Access] = {
    "os.listdir": "names",
    "os.scandir": "names",
    "tempfile.mkdtemp": "temporary",
    "tempfile.mkstemp": "temporary",
    "socket.connect": "network",
    "socket.sendto": "network",
    "sqlite3.connect": "database",
    "subprocess.Popen": "program",
    "os.posix_spawn": "program",
    "os.system": "program",
    "exec": "code",
}
_TABLE_LIBRARIES = ("polars", "pyarrow", "pandas")

_listener: Listener | None = None
_usual_stat = os.stat
_usual_expanduser = os.path.expanduser
_UsualEnvironment: Any = type(os.environ)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Call `listener` before each access, in any thread of this process."""
    global _listener
    _install()
    _listener = listener
    os.stat = _stat
    os.path.expanduser = _expanduser
    os.environ.__class__ = _Environment
    try:
        yield
    finally:
        stop_reporting()


def stop_reporting() -> None:
    """End the reports, and give Python its own functions back."""
    global _listener
    _listener = None
    os.stat = _usual_stat
    os.path.expanduser = _usual_expanduser
    os.environ.__class__ = _UsualEnvironment


@cache
def _install() -> None:
    """Do what cannot be undone, once for a process."""
    sys.addaudithook(_audit)
    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if _usual_stat in functions:  # shutil asks these sets what `os.stat` can do
            functions.add(_stat)


def _report(access: Access, subject: Any) -> None:
    if _listener and not isinstance(subject, int):  # a file descriptor was heard of when it was opened
        with suppress(OSError, TypeError, ValueError):  # the access itself will fail in the usual way
            _listener(access, subject, sys._getframe(2))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDIT_EVENTS:
        _report(_AUDIT_EVENTS[event], "." if arguments[0] is None else arguments[0])
    elif event == "os.fork":
        _report("program", "")
    elif event == "os.rename":
        _report("write", arguments[1])
    elif event == "open":
        path, _, flags = arguments
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            _report("file", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            _report("append" if flags & os.O_APPEND else "write", path)


def _stat(path: Any, **options: Any) -> os.stat_result:
    """Stands in for `os.stat`, by which code learns whether a file exists and how large it is."""
    _report("file", path)
    return _usual_stat(path, **options)


def _expanduser(path: Any) -> Any:
    """Stands in for `os.path.expanduser`, which table libraries call on each path that their compiled code reads."""
    expanded = _usual_expanduser(path)
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if caller.startswith(_TABLE_LIBRARIES):
        _report("all", expanded)
    return expanded


class _Environment(_UsualEnvironment):  # type: ignore[misc]
    def __getitem__(self, name: str) -> str:
        _report("variable", os.fsdecode(name))  # subprocess also tries a name as bytes
        return str(super().__getitem__(name))
