"""A command whose image has no Headrace, as a container that a platform starts directly.

What the step runtime would do around the command is done by small steps before and after it, and only where needed.

Where a platform would refuse or change an argument, the command is written as a shell script that ends in `exec`. The
shell is thus replaced by the program, which has its own arguments, signals and exit code. The paths that the platform
fills in are the script's arguments.
"""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headrace.containers import is_own_image
from headrace.errors import HeadraceError
from headrace.graph.artifacts import Artifact, Model
from headrace.graph.binding import Binding
from headrace.graph.command import FILES, RUN_ID, TASK_ID, VALUES, Command, CommandSlot, Declared, Word, make_port
from headrace.graph.component import Port
from headrace.graph.expressions import Reference, follow, references_in
from headrace.graph.model import Graph, Step, turn_name
from headrace.graph.nesting import rewritten
from headrace.graph.values import ValueType
from headrace.runtime.bundles import travelling
from headrace.runtime.command_helpers import ALL_VALUES, FOLDER, SCRIPT, TURN, CommandInputs, CommandValues, text_name
from headrace.runtime.commands import slot_text
from headrace.runtime.flags import hazard
from headrace.targets.profile import Profile
from headrace.targets.program import Capabilities, Unsupported, identifier

_LONGEST_ARGUMENT = 128 * 1024 - 1  # in bytes, on Linux
# Azure ML's shell and Kubeflow's driver each get a whole command as one argument, with flags of their own around it.
LONGEST_COMMAND = 125_000
_UNPRINTABLE = r"[\x00-\x1f\x7f\x85\u2028\u2029]"
_CHARACTER = re.compile(r"\\0[0-7]{3}|\\.|.")  # of an escaped script
_SHORT_ESCAPES = {"\\": r"\\", "\n": r"\n", "\t": r"\t"}
MOST_FILE_BYTES = 100_000  # packed; Linux takes 128 KB in one argument
_MOST_COPIES = 50
_MOST_OUTPUTS = 10  # of a SageMaker job
_PATH_LENGTH = 40  # what a platform's path takes at most, besides the port's name, which it may hold twice
_FIX = "Build its image on Headrace's, with `headrace image build`, and name that as `image` in the profile too."


class BareCommand(Declared):
    """A command in an image without Headrace. Each slot is an artifact's path, or a text from an earlier step."""

    def __init__(self, name: str, inputs: list[Port], outputs: list[Port], words: list[Word]) -> None:
        super().__init__(name, inputs, outputs)
        self.words = words


def with_bare_commands(
    graph: Graph, binding: Binding, profile: Profile, target: Capabilities[Any], training: set[str]
) -> tuple[Graph, dict[str, str]]:
    """Rewrite each command without Headrace as a `BareCommand` step between helpers.

    Return the new graph, and by each helper's name the files that travel with it.
    """
    graph = replace(graph, steps={name: _with_distinct_names(step) for name, step in graph.steps.items()})
    if not any(_lacks_headrace(step, profile) for step in graph.steps.values()):
        return graph, {}
    graph = _unrolled(graph, profile, target)
    lowering = _Lowering(replace(graph, steps={}), binding, target, training)
    used = [reference for step in graph.steps.values() for reference in step.references]
    used += graph.outputs.values()
    for step in graph.steps.values():
        step = rewritten(step, lowering.follow)
        if _lacks_headrace(step, profile):
            lowering.add_bare(step, {reference.field for reference in used if reference.source == step.name})
        else:
            lowering.graph.steps[step.name] = step
    outputs = {name: lowering.follow(reference) for name, reference in graph.outputs.items()}
    return replace(lowering.graph, outputs=outputs), lowering.files


def needs_headrace(step: Step, target: str, what: str) -> Unsupported:
    """Make the error for something that a step could do only with Headrace in its image."""
    return Unsupported(
        step, target, f"{what} needs Headrace in the image there, and {step.image} is taken to lack it. {_FIX}"
    )


def file_in_folder(port: Port) -> str:
    """Name an artifact in the folder that carries it. The name is empty for an artifact that is a folder."""
    return "" if getattr(port.type, "layout", "") == "folder" else port.name + getattr(port.type, "extension", "")


def _lacks_headrace(step: Step, profile: Profile) -> bool:
    """Say whether a step is a command in an image that is neither a stock one nor one of the profile's."""
    return (
        isinstance(step.component, Command)
        and is_own_image(step.image)
        and step.image not in (profile.image, profile.gpu_image)
    )


def _with_distinct_names(step: Step) -> Step:
    """Rename each input of a command that has an output's name. A compiled step has one set of flags for both."""
    command = step.component
    if not isinstance(command, Command):
        return step
    output_names = {name.lower() for name in command.outputs}  # Azure ML ignores letter case
    new_names: dict[str, str] = {}
    for name in command.inputs:
        if name.lower() in output_names:
            taken = [*command.inputs, *command.outputs, *new_names.values()]
            new_names[name] = identifier(f"in_{name[:40]}", taken)
    if not new_names:
        return step
    return replace(
        step,
        component=command.with_inputs_renamed(new_names),
        inputs={new_names.get(name, name): value for name, value in step.inputs.items()},
        mounts={new_names.get(name, name): path for name, path in step.mounts.items()},
    )


def _setting_variables(command: Command, variables: dict[str, str]) -> Command:
    """The command, started by `env` if there are variables to set."""
    if not variables:
        return command
    assignments = [(f"{name}={text}",) for name, text in variables.items()]
    return command.with_words([("env",), *assignments, *command.words], None)


def _unrolled(graph: Graph, profile: Profile, target: Capabilities[Any]) -> Graph:
    """A loop over a literal list, with such a command in it, as a copy of its steps for each item."""
    sizes = {
        step.loop.name: len(step.loop.items)
        for step in graph.steps.values()
        if step.loop and isinstance(step.loop.items, list) and _lacks_headrace(step, profile)
        if step.loop.items and (len(step.loop.items) <= _MOST_COPIES or not target.repeats_commands)
    }
    copies = {
        name: [turn_name(name, index) for index in range(sizes[step.loop.name])]
        for name, step in graph.steps.items()
        if step.loop and step.loop.name in sizes
    }

    def gathered(reference: Reference) -> Any:
        if reference.source not in copies or reference.aligned:
            return reference
        return follow([Reference(copy, reference.field) for copy in copies[reference.source]], reference)

    steps: dict[str, Step] = {}
    for name, step in graph.steps.items():
        step = rewritten(step, gathered)
        step = replace(step, after=[copy for other in step.after for copy in copies.get(other, [other])])
        turns = [replace(step.for_item(index), when=step.when) for index in range(len(copies.get(name, ())))]
        steps |= {turn.name: turn for turn in turns or [step]}
    outputs = {name: output for name, output in graph.outputs.items() if output.source not in copies}
    return replace(graph, steps=steps, outputs=outputs)


class _Lowering:
    """Builds the graph in which each command without Headrace lies between its helpers."""

    def __init__(self, graph: Graph, binding: Binding, target: Capabilities[Any], training: set[str]) -> None:
        self.graph = graph
        self._binding = binding
        self.target = target
        self._training = training
        self.files: dict[str, str] = {}
        self._readers: dict[tuple[str, str], str] = {}  # the step that reads each value of a command

    def follow(self, reference: Reference) -> Reference:
        """Point a reference to a command's value at the step that reads that value."""
        return replace(reference, source=self._readers.get((reference.source, reference.field), reference.source))

    def add_bare(self, step: Step, used: set[str]) -> None:
        """Add a command with its helpers. `used` names the outputs that the pipeline refers to."""
        self._check(step)
        assert isinstance(step.component, Command)
        try:
            packed = travelling(step.component, True, MOST_FILE_BYTES)
        except HeadraceError as error:
            raise Unsupported(step, self.target.name, str(error)) from None
        if CommandSlot(FILES) in packed.command.words[0]:
            reason = "a file that travels cannot be the program. Name its interpreter first, as in [sh, run.sh]."
            raise Unsupported(step, self.target.name, reason)
        awkward = {name: text for name, text in step.env.items() if self._alters_variable(text)}
        step = replace(step, env={name: text for name, text in step.env.items() if name not in awkward})
        words = _Words(step, _setting_variables(packed.command, awkward), self)
        helper = f"{step.name}.inputs"
        if words.from_helper or packed.files:
            if step.at_exit:
                raise needs_headrace(step, self.target.name, "anything but literal values for `on_exit`")
            self._add_inputs_step(step, helper, words)
            self.files[helper] = packed.files
        given = words.direct | {name: Reference(helper, name, aligned=bool(step.loop)) for name in words.from_helper}
        ports = [make_port(name, "Artifact" if name in (*words.direct, FOLDER) else "str") for name in given]
        waited_for = self.graph.steps[helper].needs if words.from_helper else []
        after = [need for need in step.needs if need not in waited_for]  # also for an input that no argument uses
        bare = BareCommand(step.name, ports, words.outputs, words.words)
        self.graph.steps[step.name] = replace(step, component=bare, inputs=given, after=after)
        values = [port for name, port in step.component.outputs.items() if name in used and not port.is_artifact]
        if values:
            self._add_values_step(step, values, words.values_in_folder)

    def _add_values_step(self, step: Step, values: list[Port], in_folder: bool) -> None:
        """Add the step after a command that reads its values from the files that it wrote."""
        reader = CommandValues(values, in_folder)
        files = [ALL_VALUES] if in_folder else [port.name for port in values]
        inputs = {
            name: Reference(step.name, file, aligned=bool(step.loop))
            for name, file in zip(reader.inputs, files, strict=True)
        }
        name = f"{step.name}.values"
        self.graph.steps[name] = Step(name, reader, inputs, loop=step.loop)
        self._readers |= {(step.name, port.name): name for port in values}

    def _add_inputs_step(self, step: Step, name: str, words: "_Words") -> None:
        """Add the step before a command that fetches its inputs and works out its texts."""
        ports = [self._port_for_helper(step, key) for key in words.for_helper]
        inputs = {key: step.inputs[key] for key in words.for_helper if key in step.inputs}
        if step.loop:
            ports = [*ports, make_port(TURN, "int")]
            inputs[TURN] = Reference("run", "index")
        component = CommandInputs(
            ports, words.computed, self.target.name, only_files=words.needs_shell, script=words.script
        )
        self.graph.steps[name] = Step(
            name, component, inputs, step.after, env=step.env, secrets=step.secrets, when=step.when, loop=step.loop
        )

    def _alters_variable(self, text: str) -> bool:
        """Whether the platform would refuse or change this value of a variable."""
        is_too_long = self.target.longest_argument and len(text) > self.target.longest_argument
        return bool(is_too_long or hazard(self.target.variable_as_sent(text), self.target.name))

    def _port_for_helper(self, step: Step, name: str) -> Port:
        """An input that takes any artifact becomes a Model if it is given one, since a platform may pack those."""
        port = step.component.inputs[name]
        value = step.inputs.get(name)
        if port.type is not Artifact or not (isinstance(value, Reference) and value.is_output):
            return port
        given = self.graph.steps[value.source].component.outputs[value.field]
        return replace(port, type=Model) if given.type is Model else port

    def _check(self, step: Step) -> None:
        features = {
            "a command": not self.target.runs_commands,
            "`for_each` over anything but a literal list": step.loop and not self.target.repeats_commands,
            "`resources.workers`": step.resources.workers > 1,
            "`mounts`": step.mounts,
        }
        for what, is_used in features.items():
            if is_used:
                raise needs_headrace(step, self.target.name, what)

    def known_value(self, step: Step, port: Port) -> Any:
        """Give an input's value with the parameters as they are now, or None if only a run will know it."""
        if not self._binding.knows(step.inputs[port.name]):
            return None
        assert isinstance(port.type, ValueType)
        return port.type.parse(self._binding.value(step.inputs[port.name], {}))

    def path_as_it_comes(self, value: Any) -> str | None:
        """Give what follows an earlier step's artifact in its path, or None if it must be fetched or unpacked."""
        if not (isinstance(value, Reference) and value.is_output and not value.keys):
            return None
        producer = self.graph.steps[value.source]
        port = producer.component.outputs[value.field]
        kind: Any = port.type
        is_bare = isinstance(producer.component, BareCommand)
        if kind.companions and not is_bare:
            return None
        if not self.target.carries_only_folders:
            return ""
        if value.source.partition("[")[0] in self._training or (kind.layout == "any" and not is_bare):
            return None
        return f"/{file_in_folder(port)}".rstrip("/")


class _Words:
    """A command's words, with each input as a literal, as an artifact that comes directly, or from the helper.

    If the platform would refuse or change one of them, the words are those of a shell that starts the command.
    """

    def __init__(self, step: Step, command: Command, lowering: _Lowering) -> None:
        self._step = step
        self._command = command
        self._lowering = lowering
        self.direct: dict[str, Reference] = {}  # the artifacts that come straight from earlier steps
        self.for_helper: dict[str, None] = {}  # the inputs that the helper takes, as an ordered set
        self.from_helper: dict[str, None] = {}  # the helper's outputs that the command takes, likewise
        self.computed: list[CommandSlot] = []  # the texts that the helper works out
        self._text_lengths: dict[str, int] = {}  # of the computed texts, with the parameters as they are now
        self.needs_shell = False
        self.script = ""  # for that shell, if the helper must bring it as a file
        self.outputs = [port for port in command.outputs.values() if port.is_artifact]
        values = [name for name, port in command.outputs.items() if not port.is_artifact]
        has_too_many_outputs = lowering.target.carries_only_folders and len(command.outputs) > _MOST_OUTPUTS
        self.values_in_folder = CommandSlot(VALUES) in command.slots or (has_too_many_outputs and bool(values))
        if self.values_in_folder:
            self.outputs.append(make_port(ALL_VALUES, "Folder"))
        else:
            self.outputs += [make_port(name, "File") for name in values]
        self.words = [filled for word in command.words for filled in self._words(word)]
        for number, word in enumerate(self.words):
            self._check_word(number, word)
        if self.needs_shell or not _fits_as_command(self.words, lowering.target):
            self._start_with_shell()

    def _check_word(self, number: int, word: Word) -> None:
        text = "".join(map(self._sample, word))
        if len(text.encode()) > _LONGEST_ARGUMENT:
            reason = (
                f"its argument {number} takes {len(text.encode()):,} bytes, and Linux allows {_LONGEST_ARGUMENT:,}."
            )
            raise Unsupported(self._step, self._lowering.target.name, f"{reason} Put a long script in its image.")
        self._check_text(text)

    def _sample(self, part: str | CommandSlot) -> str:
        """What a part may become. A platform's placeholder starts with a brace, which could pair with one before it."""
        if isinstance(part, str):
            return part
        length = self._text_lengths.get(part.name, _PATH_LENGTH + 2 * len(part.name))
        return "{".ljust(length, "x")

    def _check_text(self, text: str, computed: bool = False) -> None:
        variables = [*self._step.env, *self._step.secrets]
        if self._lowering.target.contract.alters_argument(text, computed, variables):
            self.needs_shell = True

    def _start_with_shell(self) -> None:
        """The shell reads computed texts from the helper's folder, so they may hold anything."""
        self.needs_shell = True
        text_files: dict[str, Word] = {}
        for number in range(len(self.computed)):
            if text_name(number) in self.from_helper:
                del self.from_helper[text_name(number)]
                text_files[text_name(number)] = self._in_folder(f"texts/{number}")
        script, paths = _shell_script(self.words, text_files)
        self.words = _inline_command(script, paths, self._lowering.target)
        if not _fits_as_command(self.words, self._lowering.target):
            self.script = script
            self.words = _script_command(self._in_folder(SCRIPT), paths)

    def _words(self, word: Word) -> list[Word]:
        if not (isinstance(word[0], CommandSlot) and self._command.is_list(word)):
            return [tuple(filled for part in word for filled in self._parts(part) if filled != "") or ("",)]
        port = self._command.inputs[word[0].name]
        items = self._step.inputs[port.name]
        if not isinstance(items, list):
            raise needs_headrace(self._step, self._lowering.target.name, "a list of artifacts of unknown length")
        return [self._in_folder(f"inputs/{port.name}/{number}", port.name) for number in range(len(items))]

    def _parts(self, part: str | CommandSlot) -> Word:
        if isinstance(part, str):
            return (part,)
        if part.name in (FILES, VALUES):
            return self._in_folder("code") if part.name == FILES else (CommandSlot(ALL_VALUES),)
        if part.name in (RUN_ID, TASK_ID):
            return (self._computed_text(part),)
        if part.is_output:
            path = self._output_path(part.name)
        elif self._command.inputs[part.name].is_artifact:
            path = self._input_path(part.name)
        else:
            return self._value(part, self._command.inputs[part.name])
        return ('"', *path, '"') if part.form == "json" else path

    def _value(self, slot: CommandSlot, port: Port) -> Word:
        assert isinstance(port.type, ValueType)
        value = self._step.inputs.get(port.name, port.default)
        if slot.form != "file" and not any(references_in(value)):
            return (slot_text(slot, port.type.parse(value)),)
        self.for_helper[port.name] = None
        if slot.form == "file":
            return self._in_folder(f"texts/{self._number_of(slot)}")
        is_quoted = slot.form == "json" and port.type.families == ["str"]
        if self._step.loop and is_quoted and self._lowering.target.contract.item_rewrites:
            self.needs_shell = True
        text = self._computed_text(slot)
        known = self._lowering.known_value(self._step, port)
        known_text = "" if known is None else slot_text(slot, known)
        self._text_lengths[text.name] = len(known_text)
        self._check_text(known_text, computed=True)
        return (text,)

    def _computed_text(self, slot: CommandSlot) -> CommandSlot:
        name = text_name(self._number_of(slot))
        self.from_helper[name] = None
        return CommandSlot(name)

    def _number_of(self, slot: CommandSlot) -> int:
        if slot not in self.computed:
            self.computed.append(slot)
        return self.computed.index(slot)

    def _input_path(self, name: str) -> Word:
        inside = self._lowering.path_as_it_comes(self._step.inputs[name])
        if inside is None:
            return self._in_folder(f"inputs/{name}/{name}", name)
        self.direct[name] = self._step.inputs[name]
        return CommandSlot(name), inside

    def _output_path(self, name: str) -> Word:
        if self.values_in_folder and not self._command.outputs[name].is_artifact:
            return CommandSlot(ALL_VALUES), f"/{name}"
        return (CommandSlot(name),)

    def _in_folder(self, path: str, *inputs: str) -> Word:
        self.for_helper |= dict.fromkeys(inputs)
        self.from_helper[FOLDER] = None
        return CommandSlot(FOLDER), f"/{path}"


def _shell_script(words: Sequence[Word], text_files: Mapping[str, Word]) -> tuple[str, list[CommandSlot]]:
    """A script that starts the command, and the paths that it takes as its arguments.

    `text_files` has the file of each slot that is a computed text, by the slot's name.
    """
    paths: list[CommandSlot] = []

    def quoted(part: str | CommandSlot) -> str:
        if isinstance(part, str):
            return shlex.quote(part)
        if part.name in text_files:
            return f'"${{{part.name}%.}}"'
        if part not in paths:
            paths.append(part)
        return f'"${{{paths.index(part) + 1}}}"'

    def written(word: Word) -> str:
        return "".join(map(quoted, word))

    # Without the dot after it, a text would lose the line breaks at its end.
    lines = [f"{name}=$(cat {written(file)} && echo .) || exit" for name, file in text_files.items()]
    lines.append(" ".join(["exec", *map(written, words)]))
    return "\n".join(lines), paths


def _inline_command(script: str, paths: Sequence[CommandSlot], target: Capabilities[Any]) -> list[Word]:
    """A command that carries the script in its last arguments, escaped for `printf %b`."""
    start = ["sh", "-c", f'eval "$(shift {len(paths)}; printf %b "$@")"', "sh"]
    pieces = _pieces(_escaped(script, target), target.longest_argument or _LONGEST_ARGUMENT)
    parts: list[str | CommandSlot] = [*start, *paths, *pieces]
    return [(part,) for part in parts]


def _script_command(file: Word, paths: Sequence[CommandSlot]) -> list[Word]:
    """A command that finds the script in a file."""
    return [("sh",), file, *((path,) for path in paths)]


def _fits_as_command(words: Sequence[Word], target: Capabilities[Any]) -> bool:
    """Whether the platform takes a command of so many words, and so long."""
    if target.most_arguments:
        return len(words) <= target.most_arguments
    texts = [part for word in words for part in word if isinstance(part, str)]
    # A platform quotes them once more: as JSON, in which Go writes <, > and & in six characters, or for its shell.
    as_json = re.sub("[<>&]", "x" * 6, json.dumps(texts))
    return max(len(as_json), len(shlex.join(texts).encode())) <= LONGEST_COMMAND


def _escaped(script: str, target: Capabilities[Any]) -> str:
    """The script on one line, and without anything that the platform would replace."""
    patterns = [r"\\", _UNPRINTABLE]
    if target.contract.rewrites:
        patterns.append(f"(?={target.contract.rewrites.pattern}).")
    return re.sub("|".join(patterns), lambda match: _escape(match[0]), script)


def _escape(character: str) -> str:
    return _SHORT_ESCAPES.get(character) or "".join(f"\\0{byte:03o}" for byte in character.encode())


def _pieces(escaped: str, most_bytes: int) -> list[str]:
    """Cut an escaped script into arguments, but never inside an escape."""
    pieces: list[list[str]] = [[]]
    size = 0
    for character in _CHARACTER.findall(escaped):
        length = len(character.encode())
        if size + length > most_bytes:
            pieces.append([])
            size = 0
        pieces[-1].append(character)
        size += length
    return ["".join(piece) for piece in pieces]
