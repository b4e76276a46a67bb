"""Following a page as its reader would: every block in order, in one shell. CONTRIBUTING.md has the rules."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from helpers import ROOT

NEEDS_PLATFORM = "# Needs a real platform."


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def needs_platform(self):
        return self.text.startswith(NEEDS_PLATFORM)

    @property
    def file(self):
        """The file that its first line names."""
        found = re.match(r"# ([\w/-]+\.(?:py|yaml))\n", self.text)
        return found and found[1]

    @property
    def body(self):
        return self.text.partition("\n")[2]


def blocks_of(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", (ROOT / page).read_text())
    return [Block(language, textwrap.dedent(text)) for language, text in found]


def copy_recipe(name):
    shutil.copytree(ROOT / "examples" / name, ".", dirs_exist_ok=True)
    return f"examples/{name}/README.md"


def follow(page, skip=0):
    """Runs its blocks here, and holds each `output` block to what the one before it printed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    blocks = [Block(each.language, each.text.replace("8080", port)) for each in blocks_of(page)[skip:]]
    (logs := Path(".printed").absolute()).mkdir()
    script = ["set -eo pipefail"]
    for number, block in enumerate(blocks):
        if commands := _commands(block, (ROOT / page).parent):
            script.append(f"{{\n{commands}\n}} >{logs}/{number:02} 2>&1")
    servers = sum(line.endswith("&") for line in "\n".join(script).splitlines())
    script += [f'sleep 2; [ "$(jobs -rp | wc -l)" = {servers} ]; kill $(jobs -rp); wait'] if servers else []
    code = _run("\n".join(script))
    printed = {int(each.name): each.read_text() for each in sorted(logs.iterdir())}
    assert code == 0, "a command failed:\n" + "".join(printed.values())
    for number, block in enumerate(blocks):
        if block.language == "output":
            assert_printed(block, printed[number - 1])


def assert_printed(block, printed):
    for line in filter(None, block.text.splitlines()):
        assert re.search(_pattern(line), printed), f"{line!r} is not in:\n{printed}"


def _commands(block, folder):
    if block.needs_platform or block.language in ("text", "output"):
        return None
    if block.file and (folder / block.file).exists():
        assert block.body in (folder / block.file).read_text(), f"the page differs from {block.file}"
        return None
    if block.file:
        return f"printf %s {shlex.quote(block.body)} >{block.file}"
    if block.language == "python":
        return f"python -c {shlex.quote(block.text)}"
    assert block.language == "sh", f"this block would never run:\n{block.text}"
    return block.text


def _run(script):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    del variables["HEADRACE_HOME"]
    with subprocess.Popen(["bash", "-c", script], env=variables, start_new_session=True) as shell:
        try:
            return shell.wait(900)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def _pattern(line):
    """The words must be the same. Figures differ by machine, and `...` stands for anything."""
    parts = re.split(r"(\.\.\.|\s+|\d(?:[\da-f.,:-]*\d)?(?:[a-f]+\b)?)", line.strip())
    wildcards = [".*" if each == "..." else r"\s+" if each.isspace() else r"[\da-f.,:-]+" for each in parts[1::2]]
    return "".join(re.escape(text) + wildcard for text, wildcard in zip(parts[::2], [*wildcards, ""], strict=True))
