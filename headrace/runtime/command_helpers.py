"""Small steps that compilers put around a command whose image has no Headrace, and finding a plan's command."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph.command import (
    EXECUTOR_OUTPUT,
    RUN_ID,
    Command,
    CommandSlot,
    Declared,
    dump_ports,
    load_ports,
    make_port,
)
from headrace.graph.component import Port
from headrace.runtime.bundles import arrived, compress, decompress
from headrace.runtime.commands import read_values, run_facts, slot_text
from headrace.runtime.contract import contract_of
from headrace.runtime.staging import mount_source
from headrace.storage.publish import publish

FOLDER = "headrace_files"
INDEX = "headrace_index"
TURN = "headrace_turn"
ALL_VALUES = "headrace_written"
SCRIPT = "command.sh"
_LONGEST_READABLE = 2_000


def text_name(number: int) -> str:
    """Name the output of `CommandInputs` that holds the computed text of this number."""
    return f"headrace_text_{number}"


class CommandInputs(Declared):
    """The step before a command without Headrace. It gives each of `slots` as a text, and a folder with:

    code/            the command's local files
    inputs/NAME/NAME each artifact, or inputs/NAME/0 and so on for a list
    texts/NUMBER     each text again
    command.sh       the `script`, for a command too long for its own arguments

    With `only_files` the texts are no outputs, so the platform sets no limit on what they hold.
    """

    def __init__(
        self,
        inputs: Iterable[Port],
        slots: list[CommandSlot],
        target: str,
        code: Path = Path(),
        only_files: bool = False,
        script: str = "",
    ) -> None:
        texts = [make_port(text_name(number), "str") for number in range(len(slots)) if not only_files]
        super().__init__("inputs", inputs, [make_port(FOLDER, "Folder"), *texts])
        if TURN in self.inputs:
            self.outputs |= {INDEX: make_port(INDEX, "str")}
        self.slots = slots
        self._target = target
        self._code = code
        self._only_files = only_files
        self._script = script
        if any(slot.name == RUN_ID for slot in slots):
            self.cache = False  # such a step is told the run's id

    def dump(self) -> dict[str, Any]:
        """Describe this step as JSON data for its plan, which `from_plan` reads."""
        data = {"inputs": dump_ports(self.inputs), "slots": [[slot.name, slot.form] for slot in self.slots]}
        extras = {"only_files": self._only_files, "script": self._script and compress(self._script)}
        return data | {key: value for key, value in extras.items() if value}

    def work(self, /, **arguments: Any) -> dict[str, str]:
        """Fill the folder, and return the texts."""
        folder = arguments[FOLDER]
        texts = {INDEX: str(arguments.get(TURN))}
        if self._code.is_dir():
            shutil.copytree(self._code, folder / "code")
        for name, port in self.inputs.items():
            for number, path in enumerate(port.locations(arguments[name]) if port.is_artifact else ()):
                self._copy(port, path, folder / "inputs" / name / (str(number) if port.many else name))
        if self._script:
            (folder / SCRIPT).write_text(self._script, encoding="utf-8")
        (folder / "texts").mkdir()
        known = arguments | run_facts()
        for number, slot in enumerate(self.slots):
            text = slot_text(slot, known[slot.name])
            (folder / "texts" / str(number)).write_text(text, encoding="utf-8")
            if self._only_files:
                continue
            texts[text_name(number)] = "in a file" if slot.form == "file" else text
            reason = self._objection(texts[text_name(number)])
            if reason:
                raise HeadraceError(f"the input '{slot.name}' {reason}, so it cannot reach an image without Headrace.")
        return texts

    def _objection(self, text: str) -> str | None:
        contract = contract_of(self._target)
        if TURN in self.inputs and contract.item_rewrites:
            match = contract.item_rewrites.search(text)
            if match:
                return f"holds {match[0]!r}, which the platform would change in a loop"
        return contract.alters_argument(text, computed=True)

    def _copy(self, port: Port, path: Path, destination: Path) -> None:
        kind: Any = port.type
        with tempfile.TemporaryDirectory() as scratch:
            source = path if kind.companions else mount_source(kind, path, Path(scratch))[0]
            publish(source, str(destination), companions=kind.companions)


class CommandValues(Declared):
    """The step after a command without Headrace. It reads the files in which the command left its values."""

    def __init__(self, values: Iterable[Port], in_one_folder: bool) -> None:
        values = list(values)
        files = [ALL_VALUES] if in_one_folder else [f"file_{port.name}"[:60] for port in values]
        super().__init__("values", [make_port(name, "Artifact") for name in files], values)

    def dump(self) -> dict[str, Any]:
        """Describe this step as JSON data for its plan, which `from_plan` reads."""
        return {"values": dump_ports(self.outputs), "folder": ALL_VALUES in self.inputs}

    def work(self, /, **arguments: Any) -> dict[str, Any]:
        """Read the values from their files."""
        folder = arguments.get(ALL_VALUES)
        if folder:
            return read_values(self.outputs, {name: folder / name for name in self.outputs}, folder / EXECUTOR_OUTPUT)
        files = [arguments[name] for name in self.inputs]
        return read_values(self.outputs, dict(zip(self.outputs, files, strict=True)), Path())


def compressed_if_long(data: dict[str, Any]) -> dict[str, Any]:
    """Compress a plan's command if it is long. As it is, a script takes three characters for each space."""
    text = json.dumps(data)
    return {"compressed": compress(text)} if len(text) > _LONGEST_READABLE else data


def from_plan(data: Mapping[str, Any], target: str, code: Path) -> Declared:
    """Make the component that a plan's `command` describes. `code` is the folder with the files that travelled."""
    if "compressed" in data:
        data = json.loads(decompress(data["compressed"]))
    if "slots" in data:
        slots = [CommandSlot(*fields) for fields in data["slots"]]
        script = decompress(data["script"]) if "script" in data else ""
        return CommandInputs(load_ports(data["inputs"]), slots, target, code, "only_files" in data, script)
    if "values" in data:
        return CommandValues(load_ports(data["values"]), data["folder"])
    return arrived(Command.load(data, None), code, data.get("start"))
