"""The command in the test's own process, for tests whose subject is not that process. Steps still get their own."""

import io
import json
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from headrace.cli.main import run_command
from headrace.usercode import MODULE_PREFIX

_CLEAN_PATH = list(sys.path)  # before any test has loaded a file, which puts its folder there


def cli(*arguments, code=0):
    """Like `helpers.cli`. The user's files are loaded afresh by the next call, as they would be in a new process."""
    path = list(sys.path)
    sys.path[:] = _CLEAN_PATH
    modules = set(sys.modules)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    stdout = io.StringIO()
    stderr = io.StringIO()
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as ended:
            run_command(list(map(str, arguments)))
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        sys.path[:] = path
        for name in sys.modules.keys() - modules:
            if name.startswith(MODULE_PREFIX):
                del sys.modules[name]
    assert ended.value.code == code, stderr.getvalue()
    return SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())


def run_json(*arguments, code=0):
    return json.loads(cli("run", *arguments, "--json", code=code).stdout)
