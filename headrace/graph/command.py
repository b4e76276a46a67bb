"""A program as a component, which is what a step's `command` or an imported Kubeflow component becomes.

Each of the program's arguments is a `Word`: pieces of text, with a `CommandSlot` wherever an input or an output goes.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from headrace.errors import UsageError, shorten, suggest
from headrace.graph import artifacts
from headrace.graph.component import Component, Port
from headrace.graph.spec import PARAM_TYPES
from headrace.graph.values import ValueType, as_text

# Slots that are no port's. A port cannot have such a name.
FILES = "(files)"  # the folder of the local files that travel with the command
VALUES = "(values)"  # a folder for what a Kubeflow executor writes
EXECUTOR_OUTPUT = "executor_output.json"  # in that folder
RUN_ID = "(run)"
TASK_ID = "(task)"  # a text that is new each time that the command starts

_KINDS = {
    name: kind
    for name, kind in vars(artifacts).items()
    if isinstance(kind, type) and issubclass(kind, artifacts.Artifact)
}
_TYPES = {name: kind for name, kind in PARAM_TYPES.items() if name != "uri"}
_SLOT = re.compile(r"\$(\$?)(?:\{(inputs|outputs)\.(\w+)\}|(inputs|outputs)\.(\w+))")
# Neither is a shell's syntax, so it can only be meant as a reference.
_REFERENCE = re.compile(r"^\$(item|\w[\w-]*(\.[\w-]+)+)$|(?<!\$)\$\{\w[\w-]*(\.[\w-]+)+\}")
_ESCAPED = re.compile(r"\$(\$\{\w[\w-]*(?:\.[\w-]+)+\})")


@dataclass(frozen=True)
class CommandSlot:
    """The part of an argument that an input's value or path, or an output's path, fills.

    The form `json` quotes it, and the form `file` is the path of a file that holds the value.
    """

    name: str
    form: Literal["text", "json", "file"] = "text"
    is_output: bool = False  # an input and an output may have the same name


Word = tuple[str | CommandSlot, ...]


class Declared(Component):
    """A component whose ports are listed, and not read from a signature."""

    def __init__(self, name: str, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
        self.name = name
        self.summary = name
        self.inputs = {port.name: port for port in inputs}
        self.outputs = {port.name: port for port in outputs}
        self.preload = ()
        self.cache = None
        self.returns_record = True
        self.function = self.work

    def work(self, /, **arguments: Any) -> Any:
        """Do the step's work, in place of a component's function. A subclass that can be called overrides it."""
        raise UsageError(f"'{self.name}' is a command, and runs only as a step of a pipeline.")


class Command(Declared):
    """A program with its arguments, as a component.

    Attributes:
        words: The program, and then each of its arguments.
        base: The folder in which it starts, and in which the local files that it names lie. An imported component has
            none.
        image: The image that an imported component names.
        env: The variables that an imported component sets.
    """

    def __init__(
        self, name: str, inputs: Iterable[Port], outputs: Iterable[Port], words: Sequence[Word], base: Path | None
    ) -> None:
        super().__init__(name, inputs, outputs)
        self.words = list(words)
        self.base = base
        self.image: str | None = None
        self.env: dict[str, str] = {}
        if any(slot.name in (RUN_ID, TASK_ID) for slot in self.slots):
            self.cache = False

    @property
    def slots(self) -> list[CommandSlot]:
        """The slots in its words, each once."""
        return list(dict.fromkeys(part for word in self.words for part in word if isinstance(part, CommandSlot)))

    def needs_value_of(self, name: str) -> bool:
        """Whether an input stands in the arguments in a form that has no way to say null."""
        return any(slot.name == name and not slot.is_output and slot.form != "json" for slot in self.slots)

    def with_words(self, words: Sequence[Word], base: Path | None) -> "Command":
        """Return a command with the same ports, and other words and another base."""
        return Command(self.name, self.inputs.values(), self.outputs.values(), words, base)

    def with_inputs_renamed(self, new_names: Mapping[str, str]) -> "Command":
        """Return a copy in which some inputs, and their slots, have new names."""

        def renamed(part: str | CommandSlot) -> str | CommandSlot:
            if isinstance(part, str) or part.is_output:
                return part
            return replace(part, name=new_names.get(part.name, part.name))

        inputs = [replace(port, name=new_names.get(name, name)) for name, port in self.inputs.items()]
        words = [tuple(map(renamed, word)) for word in self.words]
        return Command(self.name, inputs, self.outputs.values(), words, self.base)

    def is_list(self, word: Word) -> bool:
        """Whether a word stands for a list of artifacts, each of which becomes an argument."""
        first = word[0]
        if isinstance(first, str) or first.is_output:
            return False
        return first.name in self.inputs and self.inputs[first.name].many

    def dump(self) -> dict[str, Any]:
        """Return the command as JSON data, without its base."""
        return {
            "name": self.name,
            "inputs": dump_ports(self.inputs),
            "outputs": dump_ports(self.outputs),
            "words": [[part if isinstance(part, str) else list(astuple(part)) for part in word] for word in self.words],
        }

    @classmethod
    def load(cls, data: Mapping[str, Any], base: Path | None) -> "Command":
        """Read the data that `dump` gave."""
        words = [
            tuple(part if isinstance(part, str) else CommandSlot(*part) for part in word) for word in data["words"]
        ]
        return cls(data["name"], load_ports(data["inputs"]), load_ports(data["outputs"]), words, base)


def dump_ports(ports: Mapping[str, Port]) -> list[list[Any]]:
    """Return ports as JSON data: the name, the type and, unless it is required, the default of each."""
    return [[port.name, port.type_name, *([] if port.required else [port.default])] for port in ports.values()]


def load_ports(rows: Iterable[Sequence[Any]]) -> list[Port]:
    """Read the data that `dump_ports` gave."""
    return [make_port(*row) for row in rows]


def make_port(name: str, type_name: str, *default: Any) -> Port:
    """Make a port from the name of its type, as a pipeline writes that. Without a `default` it is required.

    A ValueError's text completes a sentence that starts with the port's name.
    """
    if not re.fullmatch(r"[A-Za-z]\w{0,59}", name, re.ASCII):
        raise ValueError("needs a name of letters, digits and '_', starting with a letter.")
    inner = type_name.removeprefix("list[").removesuffix("]")
    if inner in _KINDS:
        return Port(name, _KINDS[inner], required=not default, many=inner != type_name)
    if type_name not in _TYPES:
        known = [*(kind for kind in _KINDS if kind != "Untyped"), *_TYPES]
        raise ValueError(f"has the unknown type '{shorten(type_name)}'.{suggest(type_name, known, 'The types')}")
    kind = ValueType(_TYPES[type_name] | None if default == (None,) else _TYPES[type_name])
    return Port(name, kind, required=not default, default=kind.parse(default[0]) if default else None)


def read_command(
    name: str,
    words: Any,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    base: Path,
    fault: Callable[[tuple[str, ...], str], None],
) -> Command | None:
    """Make a Command from a step's `command`, `inputs` and `outputs`, or return None after reporting its faults.

    `fault` takes the path of a key below the step's, and a message.
    """
    problems: list[tuple[tuple[str, ...], str]] = []
    ports: dict[str, dict[str, Port]] = {"inputs": {}, "outputs": {}}
    for side, declared in (("inputs", inputs), ("outputs", outputs)):
        for key, type_name in declared.items():
            try:
                port = make_port(str(key), as_text(type_name))
                ports[side][key] = port
                if side == "outputs" and port.many:
                    raise ValueError("cannot be a list of artifacts.")
            except ValueError as error:
                problems.append(((side, key), f"{side[:-1]} '{key}' of step '{name}' {error}"))
    parsed = []
    try:
        is_list_of_texts = isinstance(words, list) and all(isinstance(word, str | int | float) for word in words)
        if not (is_list_of_texts and words and words[0]):
            raise ValueError("must be a list of texts, such as [python, clean.py, $inputs.raw]. No shell splits it.")
        parsed = [_read_word(str(as_text(word)), inputs, outputs, ports["inputs"]) for word in words]
        used = {part.name for word in parsed for part in word if isinstance(part, CommandSlot) and part.is_output}
        unused = [key for key in outputs if key not in used]
        if unused:
            raise ValueError(f"must say where the output '{unused[0]}' goes, by $outputs.{unused[0]}.")
    except ValueError as error:
        problems.append((("command",), f"`command` of step '{name}' {error}"))
    for path, message in problems:
        fault(path, message)
    return None if problems else Command(name, ports["inputs"].values(), ports["outputs"].values(), parsed, base)


def _read_word(text: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], ports: Mapping[str, Port]) -> Word:
    """Split one argument into text and slots. `ports` has those of the declared `inputs` that are not faulty."""
    if "\0" in text:
        raise ValueError("holds a NUL character, which no argument can.")
    reference = _REFERENCE.search(_SLOT.sub("x", text))
    if reference:
        raise ValueError(
            f"holds {reference[0]}. Declare an input, give it that in `with`, and write $inputs.NAME here."
        )
    parts: list[str | CommandSlot] = []
    end = 0
    for match in _SLOT.finditer(text):
        parts.append(text[end : match.start()])
        end = match.end()
        is_escaped = bool(match[1])
        if is_escaped:
            parts.append(match[0][1:])
            continue
        side = match[2] or match[4]
        name = match[3] or match[5]
        declared = inputs if side == "inputs" else outputs
        if name not in declared:
            raise ValueError(f"uses ${side}.{name}, which `{side}` lacks.{suggest(name, declared, 'It has')}")
        if side == "inputs" and name in ports and ports[name].many and match[0] != text:
            raise ValueError(f"must give the list $inputs.{name} an argument of its own.")
        parts.append(CommandSlot(name, is_output=side == "outputs"))
    parts.append(text[end:])
    unescaped = [_ESCAPED.sub(r"\1", part) if isinstance(part, str) else part for part in parts]
    return tuple(part for part in unescaped if part != "") or ("",)
