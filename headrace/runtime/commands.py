"""Running a command as a process, and reading the values that it wrote."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from headrace.errors import HeadraceError
from headrace.graph.command import EXECUTOR_OUTPUT, RUN_ID, TASK_ID, VALUES, Command, CommandSlot
from headrace.graph.component import Port
from headrace.graph.masking import step_masker
from headrace.graph.values import Text, ValueType, as_text
from headrace.runtime.error_text import condense, last_error
from headrace.runtime.run_context import RUN_VARIABLE

MAX_VALUE_BYTES = 1_000_000
_GRACE_SECONDS = 20
_LAST_LINES = 300  # of standard error: enough for a Python traceback


def run_command(command: Command, inputs: Mapping[str, Any], artifacts: Mapping[str, Path]) -> dict[str, Any]:
    """Run a command and return its value outputs. `artifacts` has a path for every artifact that it writes."""
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
        values = {name: Path(scratch, name) for name, port in command.outputs.items() if not port.is_artifact}
        outputs = {**artifacts, **values}
        known = {**inputs, **run_facts(), VALUES: Path(scratch)}

        def filled(part: str | CommandSlot) -> str:
            if isinstance(part, str):
                return part
            if part.is_output:
                return slot_text(part, outputs[part.name])
            text = slot_text(part, known[part.name])
            if part.form == "file":
                path = Path(scratch, f"input-{part.name}")
                path.write_text(text, encoding="utf-8")
                return str(path)
            return text

        words: list[str] = []
        for word in command.words:
            if isinstance(word[0], CommandSlot) and command.is_list(word):
                words += map(str, inputs[word[0].name])
            else:
                words.append("".join(map(filled, word)))
        _run(words, command.base)
        return read_values(command.outputs, values, Path(scratch, EXECUTOR_OUTPUT))


def run_facts() -> dict[str, str]:
    """Give the values of the slots that name the run, and this start of the command."""
    return {RUN_ID: os.environ.get(RUN_VARIABLE, ""), TASK_ID: uuid.uuid4().hex}


def slot_text(slot: CommandSlot, value: Any) -> str:
    """Write a value as the text that fills a slot in a command."""
    if value is None and slot.form != "json":
        raise HeadraceError(f"its command needs the input '{slot.name}', which is null.")
    value = str(value) if isinstance(value, Path) else value
    return json.dumps(value) if slot.form == "json" else as_text(value)


def read_values(ports: Mapping[str, Port], files: Mapping[str, Path], executor_output: Path) -> dict[str, Any]:
    """Read a command's value outputs from their files, or from the one file that a Kubeflow executor writes."""
    values = json.loads(executor_output.read_bytes()).get("parameterValues", {}) if executor_output.is_file() else {}
    for name, path in files.items():
        kind = ports[name].type
        assert isinstance(kind, ValueType)
        if name in values:
            continue
        if not path.is_file():
            raise HeadraceError(f"its command ended without writing the output '{name}' ({kind}).")
        if path.stat().st_size > MAX_VALUE_BYTES:
            raise HeadraceError(f"its output '{name}' is larger than a value may be. Declare it as a File.")
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise HeadraceError(f"its output '{name}' is not UTF-8 text. Declare it as a File.") from None
        values[name] = text.removesuffix("\n") if kind.families == ["str"] else Text(text.strip())
        if kind.families == ["list"] and not text.lstrip().startswith("["):  # as a shell writes a list
            values[name] = [Text(line) for line in text.splitlines() if line]
    return {name: values[name] for name in files}


def _run(words: list[str], folder: Path | None) -> None:
    # `python` is the one that has Headrace, here as in its images.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    program = words[0]
    if folder and "/" not in program and (folder / program).is_file():
        path += f"{os.pathsep}{folder}"
    env = {"PYTHONUNBUFFERED": "1", **os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    # Passed on in whole lines, the two streams cannot break into each other in the middle of a secret.
    stdout = subprocess.PIPE if step_masker() else None
    sys.stdout.flush()
    try:
        process = subprocess.Popen(
            words, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
        )
    except FileNotFoundError:
        hint = " Give each argument as an item of the list." if " " in program else ""
        raise HeadraceError(f"there is no program '{program}', or its first line names no interpreter.{hint}") from None
    except (OSError, ValueError) as error:
        hint = f" Name its interpreter first, as in [sh, {program}]." if getattr(error, "errno", 0) in (8, 13) else ""
        raise HeadraceError(f"cannot start '{program}': {getattr(error, 'strerror', error)}.{hint}") from None
    last: deque[bytes] = deque(maxlen=_LAST_LINES)
    readers = [threading.Thread(target=_pass_on, args=(process.stderr, 2, last), daemon=True)]
    if process.stdout:
        readers.append(threading.Thread(target=_pass_on, args=(process.stdout, 1, deque(maxlen=0)), daemon=True))
    for reader in readers:
        reader.start()
    try:
        code = process.wait()
    except BaseException:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        process.kill()
        raise
    for reader in readers:
        reader.join(1)  # a child that it left running may hold the pipe open
    if code:
        ending = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        lines = [line.decode(errors="replace").rstrip() for line in list(last)]
        cause = f": {condense(last_error(lines), 600)}" if lines else "."
        raise HeadraceError(f"its command {ending}{cause}")


def _pass_on(stream: IO[bytes], descriptor: int, last: deque[bytes]) -> None:
    for line in iter(lambda: stream.readline(1 << 16), b""):
        with suppress(OSError):
            os.write(descriptor, line)
        if line.strip():
            last.append(line)
