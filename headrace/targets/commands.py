"""A command whose image has no Headrace, as a container that a platform starts directly.

What the step runtime would do around it is done by small steps before and after, and only where it is needed.
"""

from dataclasses import replace
from typing import Any

from headrace.containers.engine import is_own_image
from headrace.errors import HeadraceError
from headrace.graph.binding import Binding
from headrace.graph.command import FILES, VALUES, Command, Declared, Slot, Word, make_port
from headrace.graph.component import Port
from headrace.graph.model import Graph, Step, turn_name
from headrace.graph.nesting import rewritten
from headrace.graph.references import Reference, follow, references_in
from headrace.graph.values import ValueType
from headrace.runtime.command_files import travelling
from headrace.runtime.command_helpers import ALL_VALUES, FOLDER, TURN, CommandInputs, CommandValues, text_name
from headrace.runtime.commands import slot_text
from headrace.targets.profile import Profile
from headrace.targets.program import Unsupported
from headrace.targets.target import Target

MOST_FILE_BYTES = 100_000  # packed; Linux takes 128 KB in one argument
_MOST_COPIES = 50
_FIX = "Build its image on Headrace's, with `headrace image build`, and name that as `image` in the profile too."


class Bare(Declared):
    """Each slot of its words is an artifact's path, or a text that an earlier step computes."""

    def __init__(self, name: str, inputs: list[Port], outputs: list[Port], words: list[Word]) -> None:
        super().__init__(name, inputs, outputs)
        self.words = words


def needs_headrace(step: Step, target: str, what: str) -> Unsupported:
    return Unsupported(
        step, target, f"{what} needs Headrace in the image there, and {step.image} is taken to lack it. {_FIX}"
    )


def lacks_headrace(step: Step, profile: Profile) -> bool:
    return (
        isinstance(step.component, Command)
        and is_own_image(step.image)
        and step.image not in (profile.image, profile.gpu_image)
    )


def file_in_folder(port: Port) -> str:
    """An artifact's name in the folder that carries it, where a platform carries only folders."""
    return "" if getattr(port.type, "layout", "") == "folder" else port.name + getattr(port.type, "extension", "")


def with_bare_commands(
    graph: Graph, binding: Binding, profile: Profile, target: Target[Any], training: set[str]
) -> tuple[Graph, dict[str, str]]:
    """Also the files that travel with each step that is added."""
    if not any(lacks_headrace(step, profile) for step in graph.steps.values()):
        return graph, {}
    graph = _unrolled(graph, profile, target)
    lowering = _Lowering(replace(graph, steps={}), binding, target, training)
    used = [*(each for step in graph.steps.values() for each in step.references), *graph.outputs.values()]
    for step in graph.steps.values():
        step = rewritten(step, lowering.follow)
        if lacks_headrace(step, profile):
            lowering.add_bare(step, {each.field for each in used if each.source == step.name})
        else:
            lowering.graph.steps[step.name] = step
    outputs = {name: lowering.follow(each) for name, each in graph.outputs.items()}
    return replace(lowering.graph, outputs=outputs), lowering.files


def _unrolled(graph: Graph, profile: Profile, target: Target[Any]) -> Graph:
    """A loop over a literal list, with such a command in it, as a copy of its steps for each item."""
    sizes = {
        step.loop.name: len(step.loop.items)
        for step in graph.steps.values()
        if step.loop and isinstance(step.loop.items, list) and lacks_headrace(step, profile)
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
        return follow([Reference(each, reference.field) for each in copies[reference.source]], reference)

    steps: dict[str, Step] = {}
    for name, step in graph.steps.items():
        step = rewritten(step, gathered)
        step = replace(step, after=[each for other in step.after for each in copies.get(other, [other])])
        turns = [replace(step.for_item(index), when=step.when) for index in range(len(copies.get(name, ())))]
        steps |= {each.name: each for each in turns or [step]}
    outputs = {name: each for name, each in graph.outputs.items() if each.source not in copies}
    return replace(graph, steps=steps, outputs=outputs)


class _Lowering:
    def __init__(self, graph: Graph, binding: Binding, target: Target[Any], training: set[str]) -> None:
        self.graph, self._binding, self.target, self._training = graph, binding, target, training
        self.files: dict[str, str] = {}
        self._readers: dict[tuple[str, str], str] = {}  # the step that reads each value of a command

    def follow(self, reference: Reference) -> Reference:
        return replace(reference, source=self._readers.get((reference.source, reference.field), reference.source))

    def add_bare(self, step: Step, used: set[str]) -> None:
        assert isinstance(step.component, Command)
        self._check(step)
        try:
            packed = travelling(step.component, True, MOST_FILE_BYTES)
        except HeadraceError as error:
            raise Unsupported(step, self.target.name, str(error)) from None
        if Slot(FILES) in packed.command.words[0]:
            reason = "a file that travels cannot be the program. Name its interpreter first, as in [sh, run.sh]."
            raise Unsupported(step, self.target.name, reason)
        words = _Words(step, packed.command, self)
        helper = f"{step.name}.inputs"
        if words.for_helper or packed.files:
            if step.at_exit:
                raise needs_headrace(step, self.target.name, "anything but literal values for `on_exit`")
            self._add_inputs_step(step, helper, words)
            self.files[helper] = packed.files
        given = words.direct | {name: Reference(helper, name, aligned=bool(step.loop)) for name in words.from_helper}
        ports = [make_port(name, "Artifact" if name in (*words.direct, FOLDER) else "str") for name in given]
        waited_for = self.graph.steps[helper].needs if words.from_helper else []
        after = [need for need in step.needs if need not in waited_for]  # also for an input that no argument uses
        bare = Bare(step.name, ports, words.outputs, words.words)
        self.graph.steps[step.name] = replace(step, component=bare, inputs=given, after=after)
        if values := [port for name, port in step.component.outputs.items() if name in used and not port.is_artifact]:
            reader = CommandValues(values, words.values_in_folder)
            files = [ALL_VALUES] if words.values_in_folder else [port.name for port in values]
            inputs = {
                name: Reference(step.name, file, aligned=bool(step.loop))
                for name, file in zip(reader.inputs, files, strict=True)
            }
            name = f"{step.name}.values"
            self.graph.steps[name] = Step(name, reader, inputs, loop=step.loop)
            self._readers |= {(step.name, port.name): name for port in values}

    def _add_inputs_step(self, step: Step, name: str, words: "_Words") -> None:
        ports = [step.component.inputs[key] for key in words.for_helper]
        inputs = {key: step.inputs[key] for key in words.for_helper if key in step.inputs}
        if step.loop:
            ports, inputs[TURN] = [*ports, make_port(TURN, "int")], Reference("run", "index")
        component = CommandInputs(ports, words.computed, self.target.name)
        self.graph.steps[name] = Step(
            name, component, inputs, step.after, env=step.env, secrets=step.secrets, when=step.when, loop=step.loop
        )

    def _check(self, step: Step) -> None:
        features = {
            "a command": not self.target.runs_commands,
            "`for_each` over anything but a literal list": step.loop and not self.target.repeats_commands,
            "`resources.workers`": step.resources.workers > 1,
            "`mounts`": step.mounts,
        }
        for what in (what for what, is_used in features.items() if is_used):
            raise needs_headrace(step, self.target.name, what)

    def check_text(self, step: Step, what: str, text: str, computed: bool = False) -> None:
        if reason := self.target.contract.alters_argument(text, computed, [*step.env, *step.secrets]):
            raise Unsupported(
                step, self.target.name, f"{what} {reason}, and its image is taken to lack Headrace. {_FIX}"
            )

    def known_value(self, step: Step, port: Port) -> Any:
        """With the parameters as they are now, or None."""
        if not self._binding.knows(step.inputs[port.name]):
            return None
        assert isinstance(port.type, ValueType)
        return port.type.parse(self._binding.value(step.inputs[port.name], {}))

    def path_as_it_comes(self, value: Any) -> str | None:
        """What follows an earlier step's artifact in its path. None if it must be fetched or unpacked first."""
        if not (isinstance(value, Reference) and value.is_output and not value.keys):
            return None
        producer = self.graph.steps[value.source]
        kind: Any = (port := producer.component.outputs[value.field]).type
        is_bare = isinstance(producer.component, Bare)
        if kind.companions and not is_bare:
            return None
        if not self.target.carries_only_folders:
            return ""
        if value.source.partition("[")[0] in self._training or (kind.layout == "any" and not is_bare):
            return None
        return f"/{file_in_folder(port)}".rstrip("/")


class _Words:
    """A command's words, with each input as a literal, as an artifact that comes directly, or from the helper."""

    def __init__(self, step: Step, command: Command, lowering: _Lowering) -> None:
        self._step, self._command, self._lowering = step, command, lowering
        self.direct: dict[str, Reference] = {}
        self.for_helper: dict[str, None] = {}
        self.from_helper: dict[str, None] = {}
        self.computed: list[Slot] = []
        self.values_in_folder = Slot(VALUES) in command.slots
        self.outputs = [port for port in command.outputs.values() if port.is_artifact]
        if self.values_in_folder:
            self.outputs.append(make_port(ALL_VALUES, "Untyped"))
        else:
            self.outputs += [make_port(name, "File") for name, port in command.outputs.items() if not port.is_artifact]
        self.words = [each for word in command.words for each in self._words(word)]
        for number, word in enumerate(self.words):
            text = "".join(part if isinstance(part, str) else "x" for part in word)
            lowering.check_text(step, f"its argument {number}" if number else "its program", text)

    def _words(self, word: Word) -> list[Word]:
        port = self._command.inputs.get(word[0].name) if isinstance(word[0], Slot) else None
        if not (port and port.many):
            return [tuple(each for part in word for each in self._parts(part) if each != "") or ("",)]
        if not isinstance(items := self._step.inputs[port.name], list):
            raise needs_headrace(self._step, self._lowering.target.name, "a list of artifacts of unknown length")
        return [self._in_folder(f"inputs/{port.name}/{number}", port.name) for number in range(len(items))]

    def _parts(self, part: str | Slot) -> Word:
        if isinstance(part, str):
            return (part,)
        if part.name in (FILES, VALUES):
            return self._in_folder("code") if part.name == FILES else (Slot(ALL_VALUES),)
        port = self._command.inputs.get(part.name)
        if port and not port.is_artifact:
            return self._value(part, port)
        path = self._input_path(part.name) if port else self._output_path(part.name)
        return ('"', *path, '"') if part.form == "json" else path

    def _value(self, slot: Slot, port: Port) -> Word:
        assert isinstance(port.type, ValueType)
        value = self._step.inputs.get(port.name, port.default)
        if slot.form != "file" and not any(references_in(value)):
            return (slot_text(slot, port.type.parse(value)),)
        if slot not in self.computed:
            self.computed.append(slot)
        number = self.computed.index(slot)
        if slot.form == "file":
            return self._in_folder(f"texts/{number}", port.name)
        target, is_quoted = self._lowering.target, slot.form == "json" and port.type.families == ["str"]
        if self._step.loop and is_quoted and target.contract.item_rewrites:
            raise needs_headrace(
                self._step, target.name, "a text for a Python component in a loop over a computed list"
            )
        if (known := self._lowering.known_value(self._step, port)) is not None:
            self._lowering.check_text(self._step, f"its input '{port.name}'", slot_text(slot, known), computed=True)
        self.for_helper[port.name] = self.from_helper[text_name(number)] = None
        return (Slot(text_name(number)),)

    def _input_path(self, name: str) -> Word:
        if (inside := self._lowering.path_as_it_comes(self._step.inputs[name])) is None:
            return self._in_folder(f"inputs/{name}/{name}", name)
        self.direct[name] = self._step.inputs[name]
        return Slot(name), inside

    def _output_path(self, name: str) -> Word:
        if self.values_in_folder and not self._command.outputs[name].is_artifact:
            return Slot(ALL_VALUES), f"/{name}"
        return (Slot(name),)

    def _in_folder(self, path: str, *inputs: str) -> Word:
        self.for_helper |= dict.fromkeys(inputs)
        self.from_helper[FOLDER] = None
        return Slot(FOLDER), f"/{path}"
